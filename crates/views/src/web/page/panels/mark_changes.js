// The marks tab of a comparison: how the count and the durations of each kind of mark changed.

import { profile } from '../model/profile.js';
import { count, relativeChange, time } from '../ui/format.js';
import { Table } from '../ui/table.js';

/** @typedef {import('../model/profile.js').MarkChange} MarkChange */

/**
 * @param {string} title
 * @param {'count' | 'median' | 'p99'} figure
 * @param {(value: number) => string} format
 * @returns {import('../ui/table.js').Column<MarkChange>}
 */
function beforeAndAfter(title, figure, format) {
  return {
    title,
    width: '210px',
    value: (row) => row[figure].after - row[figure].before,
    text: ({ [figure]: { before, after } }) =>
      `${format(before)} → ${format(after)} (${relativeChange(before, after)})`,
  };
}

/** @returns {import('../ui/tabs.js').Panel} */
export function markChangesPanel() {
  const table = new Table('Marks', [
    beforeAndAfter('Count', 'count', count),
    beforeAndAfter('Median', 'median', time),
    beforeAndAfter('p99', 'p99', time),
    { title: 'Verdict', width: '120px', text: (row) => row.median.verdict ?? '' },
    { title: 'Mark', width: 'minmax(0, 1fr)', text: (row) => row.name },
  ]);
  return {
    element: table.element,
    update({ search }) {
      const marks = profile.comparison?.report.marks ?? [];
      table.setRows(
        marks.filter((row) => search.matches(row.name)),
        'No mark matches the search.',
      );
    },
  };
}
