// The lines tab: source lines by their self and total values.

import { chooseFunction } from '../model/actions.js';
import { lineCosts, lineText } from '../model/lines.js';
import { profile } from '../model/profile.js';
import { change, state } from '../model/state.js';
import { costColumns, functionColumn } from '../ui/figures.js';
import { Table } from '../ui/table.js';

/** @typedef {import('../model/lines.js').LineCost} LineCost */

/** @param {LineCost} cost */
function fileAndLine({ functionId, file, line }) {
  // A script's library is the end of its path, with as many folders as tell it from other scripts.
  const { library } = profile.functions[functionId];
  const path = profile.files[file];
  const name = library && path.endsWith(library) ? library : path.split('/').pop();
  return line > 0 ? `${name}:${line}` : `${name}`;
}

/** @returns {import('../ui/tabs.js').Panel} */
export function linesPanel() {
  /** @type {import('../ui/table.js').Column<LineCost>[]} */
  const columns = [
    ...costColumns('Self', 'selfValue'),
    ...costColumns('Total', 'total'),
    { title: 'Line', width: 'minmax(0, 16%)', text: fileAndLine },
    functionColumn('Function', 'minmax(0, 22%)'),
    {
      title: 'Source',
      width: 'minmax(0, 1fr)',
      text: (row) => lineText(row) ?? profile.files[row.file],
      style: (row) => (lineText(row) ? 'code' : 'muted'),
    },
  ];
  const table = new Table('Lines', columns, 'Self');
  table.onSelect = (row) => chooseFunction(row.functionId);
  table.onActivate = () => change({ tab: 'source' });
  return {
    element: table.element,
    update({ sums, search }) {
      const lines = lineCosts(sums);
      const found = lines.filter(
        (row) =>
          (search.isMatch?.[row.functionId] ?? true) ||
          search.matches(fileAndLine(row)) ||
          search.matches(lineText(row) ?? ''),
      );
      const empty =
        lines.length > 0
          ? 'No line matches the search.'
          : 'No frame in the selection has a source line. Build with debug information (-g) to get them.';
      const previous = table.rows[table.selected];
      const isSelected = (/** @type {LineCost} */ row) =>
        row === previous && row.functionId === state.function[0];
      table.setRows(
        found.sort((a, b) => b.total - a.total),
        empty,
        isSelected,
      );
    },
    functionHelp:
      'Frames without a source line are left out. Click a line to choose its function, and double-click for its source.',
  };
}
