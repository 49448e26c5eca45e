// The processes tab: the process tree, or a flat list once it is sorted.

import { profile } from '../model/profile.js';
import { change, state } from '../model/state.js';
import { processPreorder, threadsOfFamily } from '../model/threads.js';
import { make } from '../ui/dom.js';
import { costColumns, valueColumn } from '../ui/figures.js';
import { time } from '../ui/format.js';
import { Table } from '../ui/table.js';

const PROCESSES_HELP =
  'Click a process for its whole command. Double-click or Enter shows what it and its children ran.';

/** @typedef {import('../model/sums.js').Cost & {process: import('../model/profile.js').Process, index: number, depth: number}} ProcessRow */

/**
 * @param {import('../model/sums.js').Sums} sums
 * @returns {ProcessRow[]}
 */
function processRows(sums) {
  const { processes, threads } = profile;
  const selfValues = new Float64Array(processes.length);
  const order = processPreorder();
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
  return rows.filter((row) => row.total > 0 || ranInSelection(row));
}

/** @returns {import('../ui/tabs.js').Panel} */
export function processesPanel() {
  const wall = (/** @type {ProcessRow} */ { process }) =>
    (process.end ?? profile.duration) - (process.start ?? 0);
  /** @type {(row: ProcessRow, pixels: number) => string[]} */
  const fittedCommand = ({ process: { command, shortCommand, subject }, depth }, pixels) => {
    const indent = '\u2003'.repeat(table.sort ? 0 : Math.min(depth, 8));
    if (7 * (command.length + 2 * indent.length) < pixels) return [indent + command];
    // The subject comes early, since it is what tells the rows of a build apart.
    const [program, ...rest] = shortCommand.split(' ');
    const words = subject
      ? [program, subject, ...rest.map((word) => (word === subject ? '…' : word))]
      : [shortCommand];
    return [indent + words.filter((word, index) => word !== words[index - 1]).join(' ')];
  };
  /** @type {Table<ProcessRow>} */
  const table = new Table('Processes', [
    {
      title: 'PID',
      width: '76px',
      ascends: true,
      text: (row) => String(row.process.pid),
      value: (row) => row.process.pid,
    },
    {
      title: 'Start',
      width: '80px',
      ascends: true,
      text: ({ process: { start } }) => (start === null ? 'before' : time(start)),
      value: (row) => row.process.start ?? 0,
    },
    {
      title: 'Wall',
      width: '84px',
      text: (row) => `${row.process.start === null || row.process.end === null ? '>' : ''}${time(wall(row))}`,
      value: wall,
    },
    ...costColumns('Self', 'selfValue'),
    { ...valueColumn('+Children', (/** @type {ProcessRow} */ row) => row.total), width: '100px' },
    { title: 'Command', width: 'minmax(0, 1fr)', text: (row) => row.process.command, content: fittedCommand },
  ]);
  const hint = make('div', 'hint', PROCESSES_HELP);
  table.onSelect = ({ process }) => hint.replaceChildren(make('span', 'code', process.command));
  table.onActivate = ({ index }) => {
    const threads = threadsOfFamily(index);
    if (threads.length > 0) change({ threads, tab: 'flame', zoom: [] });
  };
  return {
    element: make('div', 'column', table.element, hint),
    update({ sums, search }) {
      const selected = table.rows[table.selected]?.index;
      const rows = processRows(sums).filter((row) => search.matches(row.process.command));
      table.setRows(
        rows,
        'No process is in the selection and matches the search.',
        (row) => row.index === selected,
      );
      if (table.selected < 0) hint.textContent = PROCESSES_HELP;
    },
  };
}
