// The logs and processes tabs.

import { make } from './dom.js';
import { count, timestamp, formatMetric, time } from './format.js';
import { processPreorder } from './profile.js';
import { change, state } from './state.js';
import { matcher, senderFilter } from './sums.js';
import { Table, valueColumns } from './table.js';

/** @typedef {{process: import('./profile.js').Process, index: number, depth: number, selfValue: number, total: number}} ProcessRow */

/** @returns {import('./main.js').Panel} */
export function logsPanel() {
  /** @type {Table<import('./profile.js').Log>} */
  const table = new Table('Logs', [
    { title: 'Time', width: '110px', text: (log) => timestamp(log.time, 10), value: (log) => log.time },
    {
      title: 'Thread',
      width: '80px',
      text: ({ sender: [pid, tid] }) => String(tid || pid),
      style: () => 'muted',
    },
    {
      title: 'Level',
      width: '80px',
      text: (log) => log.level,
      style: (log) => (['error', 'critical', 'warning'].includes(log.level) ? 'warning' : 'muted'),
    },
    { title: 'Domain', width: 'minmax(0, 14%)', text: (log) => log.domain },
    { title: 'Message', width: '1fr', text: (log) => log.message.replaceAll('\n', ' ↵ ') },
  ]);
  const hint = make('div', 'hint');
  return {
    element: make('div', 'column', table.element, hint),
    update({ sums }) {
      const { rows, omitted } = sums.profile.logs;
      const isWanted = senderFilter(sums);
      const matches = matcher(state.search);
      const inside = rows.filter(
        (log) => log.time >= sums.from && log.time < sums.to && isWanted(log.sender),
      );
      const found = inside.filter((log) => [log.message, log.domain, log.level].some(matches));
      table.setRows(
        found,
        rows.length > 0
          ? 'No log lies inside the selection and matches the search.'
          : 'The capture has no logs.',
      );
      Object.assign(hint, {
        hidden: omitted === 0,
        textContent: `The last ${count(omitted)} logs are not in this page; syscap report --view logs has them.`,
      });
    },
  };
}

/** @returns {import('./main.js').Panel} */
export function processesPanel() {
  /** @type {import('./sums.js').Sums} */
  let sums;
  const wall = (/** @type {ProcessRow} */ { process }) =>
    (process.end ?? sums.profile.duration) - (process.start ?? 0);
  /** @type {Table<ProcessRow>} */
  const table = new Table('Processes', [
    { title: 'PID', width: '80px', text: (row) => String(row.process.pid), value: (row) => row.process.pid },
    {
      title: 'Start',
      width: '90px',
      text: ({ process: { start } }) => (start === null ? 'before' : time(start)),
      value: (row) => row.process.start ?? 0,
    },
    {
      title: 'Wall',
      width: '90px',
      text: (row) => `${row.process.start === null || row.process.end === null ? '>' : ''}${time(wall(row))}`,
      value: wall,
    },
    ...valueColumns(
      'Self',
      (/** @type {ProcessRow} */ row) => row.selfValue,
      () => sums,
    ),
    {
      title: '+Children',
      width: '92px',
      text: (row) => formatMetric(row.total, sums.metric.unit),
      value: (row) => row.total,
    },
    {
      title: 'Command',
      width: '1fr',
      text: (row) => '\u2003'.repeat(Math.min(row.depth, 30)) + row.process.command,
    },
  ]);
  table.onActivate = ({ index }, key) => {
    const threads = [...sums.profile.threads.keys()].filter(
      (thread) => sums.profile.threads[thread].process === index,
    );
    if (key === 'Enter' && threads.length > 0) change({ threads, tab: 'flame' });
  };
  return {
    element: make(
      'div',
      'column',
      table.element,
      make('div', 'hint', 'Double-click or Enter shows what a process ran.'),
    ),
    update(data) {
      ({ sums } = data);
      const { processes, threads } = sums.profile;
      const selfValues = new Float64Array(processes.length);
      const order = processPreorder(sums.profile);
      for (const [thread, { process }] of threads.entries()) selfValues[process] += sums.threads[thread];
      const totals = selfValues.slice();
      for (const { index, depth } of order.toReversed())
        if (depth > 0) totals[processes[index].parent ?? index] += totals[index];
      const rows = order.map(({ index, depth }) => ({
        process: processes[index],
        index,
        depth,
        selfValue: selfValues[index],
        total: totals[index],
      }));
      const ranInSelection = (/** @type {ProcessRow} */ { process }) =>
        process.startedOrExited &&
        state.threads.length === 0 &&
        (process.start ?? -Infinity) < sums.to &&
        (process.end ?? Infinity) >= sums.from;
      const matches = matcher(state.search);
      table.setRows(
        rows.filter((row) => (row.total > 0 || ranInSelection(row)) && matches(row.process.command)),
        'No process is in the selection and matches the search.',
      );
    },
  };
}
