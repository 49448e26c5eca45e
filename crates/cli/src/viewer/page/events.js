// The tables of marks, logs and processes.

import { make } from './dom.js';
import { count, moment, show, time } from './format.js';
import { family } from './profile.js';
import { change, state } from './state.js';
import { matcher, senderTest } from './sums.js';
import { Table, valueColumns } from './table.js';

/** @typedef {{name: string, count: number, total: number, median: number, p99: number, max: number, longest: number[]}} MarkRow */
/** @typedef {{process: import('./profile.js').Process, index: number, depth: number, own: number, total: number}} ProcessRow */

/**
 * Of the marks that start inside the selection. Percentiles go by nearest rank.
 * @param {import('./sums.js').Sums} sums
 * @returns {MarkRow[]}
 */
function markRows(sums) {
  const { kinds, senders, kind, sender, count: counts, start, length } = sums.profile.marks;
  const isWanted = senders.map(senderTest(sums));
  /** @type {number[][]} */
  const kept = kinds.map(() => []);
  for (let row = 0; row < kind.length; row++) {
    if (isWanted[sender[row]] && start[row] >= sums.from && start[row] < sums.to) kept[kind[row]].push(row);
  }
  return kept.flatMap((rows, index) => {
    const [all, last] = [rows.reduce((sum, row) => sum + counts[row], 0), rows[rows.length - 1]];
    const rank = (/** @type {number} */ percentile) => {
      let left = Math.ceil((all * percentile) / 100);
      return length[rows.find((row) => (left -= counts[row]) <= 0) ?? last];
    };
    const total = rows.reduce((sum, row) => sum + counts[row] * length[row], 0);
    const longest = [Math.floor(start[last]), Math.ceil(start[last] + length[last]) + 1];
    return all > 0
      ? [
          {
            name: kinds[index],
            count: all,
            total,
            median: rank(50),
            p99: rank(99),
            max: length[last],
            longest,
          },
        ]
      : [];
  });
}

/** @returns {import('./main.js').Panel} */
export function marksPanel() {
  /** @type {(title: string, value: (row: MarkRow) => number, shown?: typeof time) => import('./table.js').Column<MarkRow>} */
  const figure = (title, value, shown = time) => ({
    title,
    width: '100px',
    value,
    text: (row) => shown(value(row)),
  });
  const table = new Table(
    'Marks',
    [
      figure('Count', (row) => row.count, count),
      figure('Total', (row) => row.total),
      figure('Median', (row) => row.median),
      figure('p99', (row) => row.p99),
      figure('Max', (row) => row.max),
      { title: 'Mark', width: '1fr', text: (/** @type {MarkRow} */ row) => row.name },
    ],
    'Total',
  );
  table.onAct = ({ longest: [from, to] }, key) => {
    const view = [Math.max(0, 3 * from - 2 * to), 3 * to - 2 * from];
    if (key === 'Enter') change({ range: [from, to], view, tab: 'flame' });
  };
  return {
    element: make(
      'div',
      'column',
      table.element,
      make('div', 'hint', 'Double-click or Enter shows what ran during the longest.'),
    ),
    update({ sums }) {
      const [matches, hasAny] = [matcher(state.search), sums.profile.marks.kind.length > 0];
      const none =
        'The capture has no marks. A program sends them with the syscap crate, its C library or Sysprof’s collector.';
      table.show(
        markRows(sums).filter((row) => matches(row.name)),
        hasAny ? 'No mark starts inside the selection and matches the search.' : none,
      );
    },
  };
}

/** @returns {import('./main.js').Panel} */
export function logsPanel() {
  /** @type {Table<import('./profile.js').Log>} */
  const table = new Table('Logs', [
    { title: 'Time', width: '110px', text: (log) => moment(log.time, 10), value: (log) => log.time },
    {
      title: 'Thread',
      width: '80px',
      text: ({ sender: [pid, tid] }) => String(tid || pid),
      style: () => 'faint',
    },
    {
      title: 'Level',
      width: '80px',
      text: (log) => log.level,
      style: (log) => (['error', 'critical', 'warning'].includes(log.level) ? 'alarm' : 'faint'),
    },
    { title: 'Domain', width: 'minmax(0, 14%)', text: (log) => log.domain },
    { title: 'Message', width: '1fr', text: (log) => log.message.replaceAll('\n', ' ↵ ') },
  ]);
  const hint = make('div', 'hint');
  return {
    element: make('div', 'column', table.element, hint),
    update({ sums }) {
      const [{ rows, leftOut }, isWanted, matches] = [
        sums.profile.logs,
        senderTest(sums),
        matcher(state.search),
      ];
      const inside = rows.filter(
        (log) => log.time >= sums.from && log.time < sums.to && isWanted(log.sender),
      );
      const found = inside.filter((log) => [log.message, log.domain, log.level].some(matches));
      table.show(
        found,
        rows.length > 0
          ? 'No log lies inside the selection and matches the search.'
          : 'The capture has no logs.',
      );
      Object.assign(hint, {
        hidden: leftOut === 0,
        textContent: `The last ${count(leftOut)} are not in this page; syscap report --view logs has them.`,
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
      (/** @type {ProcessRow} */ row) => row.own,
      () => sums,
    ),
    {
      title: '+Children',
      width: '92px',
      text: (row) => show(row.total, sums.metric.unit),
      value: (row) => row.total,
    },
    {
      title: 'Command',
      width: '1fr',
      text: (row) => '\u2003'.repeat(Math.min(row.depth, 30)) + row.process.command,
    },
  ]);
  table.onAct = ({ index }, key) => {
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
    update(scene) {
      ({ sums } = scene);
      const { processes, threads } = sums.profile;
      const [own, order] = [new Float64Array(processes.length), family(sums.profile)];
      threads.forEach(({ process }, thread) => (own[process] += sums.threads[thread]));
      const totals = own.slice();
      for (const { index, depth } of order.toReversed())
        if (depth > 0) totals[processes[index].parent ?? index] += totals[index];
      const rows = order.map(({ index, depth }) => ({
        process: processes[index],
        index,
        depth,
        own: own[index],
        total: totals[index],
      }));
      const lived = (/** @type {ProcessRow} */ { process: it }) =>
        it.cameOrWent &&
        state.threads.length === 0 &&
        (it.start ?? -Infinity) < sums.to &&
        (it.end ?? Infinity) >= sums.from;
      const matches = matcher(state.search);
      table.show(
        rows.filter((row) => (row.total > 0 || lived(row)) && matches(row.process.command)),
        'No process is in the selection and matches the search.',
      );
    },
  };
}
