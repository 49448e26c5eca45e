// Shows costs and functions in the same way in every panel. In a comparison, a cost is a change.

import { profile } from '../model/profile.js';
import { currentSums } from '../model/sums.js';
import { formatExactly, formatMetric, formatSigned, percent, relativeChange } from './format.js';

/** @typedef {import('../model/sums.js').Cost} Cost */
/** @typedef {'selfValue' | 'total'} Figure */

/** The mean width of a character of a name, in pixels. */
const CHARACTER_WIDTH = 6.9;
const CELL_PADDING = 16;

/**
 * Returns the longest form of a function's name that is likely to fit in `pixels`.
 * @param {number} functionId
 * @param {number} pixels
 */
export function nameWithin(functionId, pixels) {
  const { name, shortNames = [] } = profile.functions[functionId] ?? { name: 'all' };
  return (
    [name, ...shortNames].find((form) => CHARACTER_WIDTH * form.length < pixels) ?? shortNames.at(-1) ?? name
  );
}

/**
 * @param {string} title
 * @param {string} width
 * @returns {import('./table.js').Column<{functionId: number}>}
 */
export function functionColumn(title, width = 'minmax(0, 1fr)') {
  return {
    title,
    width,
    text: ({ functionId }) => profile.functions[functionId].name,
    content: ({ functionId }, pixels) => [nameWithin(functionId, pixels - CELL_PADDING)],
  };
}

/** @returns {import('./table.js').Column<{functionId: number}>[]} A comparison knows no libraries. */
export function libraryColumns() {
  const text = (/** @type {{functionId: number}} */ row) => profile.functions[row.functionId].library;
  return profile.comparison
    ? []
    : [{ title: 'Library', width: 'minmax(0, 15%)', text, style: () => 'muted' }];
}

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} value
 * @returns {import('./table.js').Column<Row>}
 */
export function valueColumn(title, value) {
  return {
    title,
    width: '84px',
    value,
    text: (row) => (value(row) > 0 ? formatMetric(value(row), currentSums().metric.unit) : ''),
    exact: (row) => formatExactly(value(row), currentSums().metric.unit),
  };
}

/**
 * Returns the columns for the change in a figure: relative, and absolute. They sort by the size of the change.
 * @param {string} title
 * @param {Figure} figure
 * @returns {import('./table.js').Column<Cost>[]}
 */
export function changeColumns(title, figure) {
  const sides = (/** @type {Cost} */ cost) =>
    /** @type {[number, number]} */ (cost.sides?.map((side) => side[figure]));
  const value = (/** @type {Cost} */ cost) => sides(cost)[1] - sides(cost)[0];
  const style = (/** @type {Cost} */ cost) =>
    ['shrunk', 'muted', 'grown'][Math.sign(Math.round(value(cost) * 1e3)) + 1];
  return [
    { title: '', width: '72px', value, style, text: (cost) => relativeChange(...sides(cost)) },
    {
      title,
      width: '122px',
      value,
      style,
      order: (cost) => Math.abs(value(cost)),
      text: (cost) => formatSigned(value(cost), currentSums().metric.unit),
      exact: (cost) => formatExactly(value(cost), currentSums().metric.unit),
    },
  ];
}

/**
 * Returns the columns for a figure: its share of the total and its value, or before, after and the change.
 * @param {string} title
 * @param {Figure} figure
 * @returns {import('./table.js').Column<Cost>[]}
 */
export function costColumns(title, figure) {
  if (profile.comparison) {
    const sides = ['before', 'after'].map((name, side) => ({
      ...valueColumn(`${title} ${name}`, (/** @type {Cost} */ cost) => cost.sides?.[side][figure] ?? 0),
      width: '104px',
    }));
    return [...sides, ...changeColumns(`${title} change`, figure)];
  }
  const value = (/** @type {Cost} */ cost) => cost[figure];
  return [
    {
      title: '',
      width: '66px',
      value,
      text: (cost) => (cost[figure] > 0 ? percent(cost[figure], currentSums().total) : ''),
      share: (cost) => cost[figure] / currentSums().total,
    },
    valueColumn(title, value),
  ];
}

/**
 * Describes a figure in words. An amount of memory is also given to the byte.
 * @param {Cost} cost
 * @param {Figure} figure
 */
export function describeFigure(cost, figure) {
  const { metric, total } = currentSums();
  if (cost.sides) {
    const [before, after] = cost.sides.map((side) => side[figure]);
    const sides = `${formatMetric(before, metric.unit)} before, ${formatMetric(after, metric.unit)} after`;
    return `${sides}, ${formatSigned(after - before, metric.unit)} (${relativeChange(before, after)})`;
  }
  return `${formatAmount(cost[figure])}, ${percent(cost[figure], total)}`;
}

/** @param {number} value */
export function formatAmount(value) {
  const { unit } = currentSums().metric;
  const exact = unit === 'bytes' && value >= 1024 ? ` (${formatExactly(value, unit)})` : '';
  return formatMetric(value, unit) + exact;
}
