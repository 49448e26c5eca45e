// The order of each table, and the column titles that change it.

import { change, state } from '../model/state.js';

/** @typedef {{column: number, isDescending: boolean}} Sort */

/**
 * Returns the order that the user has chosen for a table.
 * @param {string} table
 * @returns {Sort | undefined}
 */
export function chosenSort(table) {
  const [, column, direction] = state.sorts.find((sort) => sort.startsWith(`${table}.`))?.split('.') ?? [];
  return column ? { column: Number(column), isDescending: direction === 'down' } : undefined;
}

/**
 * @param {string} table
 * @param {Sort | undefined} sort Without one, the table has its default order.
 */
export function chooseSort(table, sort) {
  const others = state.sorts.filter((other) => !other.startsWith(`${table}.`));
  change({
    sorts: sort ? [...others, `${table}.${sort.column}.${sort.isDescending ? 'down' : 'up'}`] : others,
  });
}

/**
 * Handles a click on a title. The first sorts by it, the second reverses that, and the third restores the default.
 * @param {string} table
 * @param {Sort | undefined} current
 * @param {Sort} first
 */
export function cycleSort(table, current, first) {
  if (current?.column !== first.column) chooseSort(table, first);
  else if (current.isDescending !== first.isDescending) chooseSort(table, undefined);
  else chooseSort(table, { ...first, isDescending: !first.isDescending });
}

/**
 * @param {Element} title
 * @param {Sort | undefined} sort
 * @param {number} column
 */
export function showSort(title, sort, column) {
  title.ariaSort = sort?.column !== column ? null : sort.isDescending ? 'descending' : 'ascending';
}

/**
 * @template Row
 * @param {(row: Row) => number | string} keyOf
 * @param {boolean} isDescending
 * @returns {(a: Row, b: Row) => number}
 */
export function compareBy(keyOf, isDescending) {
  const sign = isDescending ? -1 : 1;
  return (a, b) => {
    const [first, second] = [keyOf(a), keyOf(b)];
    return first < second ? -sign : first > second ? sign : 0;
  };
}
