// The call tree, as a table.

import { state } from './state.js';
import { Table, valueColumns } from './table.js';
import { rootOf } from './trees.js';

/** Deeper rows are not indented further. */
const MOST_INDENTS = 40;

/** @typedef {{branch: import('./trees.js').Branch, depth: number, place: number, outer?: CallRow}} CallRow */

/** @returns {import('./main.js').Panel} */
export function callsPanel() {
  /** @type {import('./main.js').Scene} */
  let scene;
  /** @type {Map<string, number>} A number for each path of functions, which lasts from one selection to the next. */
  const places = new Map();
  /** @type {Map<number, boolean>} What the user has opened or closed. */
  const opened = new Map();
  /** Until the user says otherwise, the way to the hottest code is open. */
  const isOpen = (/** @type {CallRow} */ { place, branch }) =>
    opened.get(place) ?? (!state.inverted && branch.total > scene.sums.total / 5);
  const code = (/** @type {CallRow} */ row) => scene.sums.profile.functions[row.branch.code];
  const arrow = (/** @type {CallRow} */ row) =>
    row.branch.children.length === 0 ? '·' : isOpen(row) ? '▾' : '▸';

  /** @type {Table<CallRow>} */
  const table = new Table('Call tree', [
    ...valueColumns(
      'Total',
      (/** @type {CallRow} */ row) => row.branch.total,
      () => scene.sums,
    ),
    ...valueColumns(
      'Self',
      (/** @type {CallRow} */ row) => row.branch.own,
      () => scene.sums,
    ),
    {
      ...{ title: 'Function (double-click or arrows open it)', width: '1fr' },
      text: (row) =>
        `${'\u2002\u2009'.repeat(Math.min(row.depth, MOST_INDENTS))}${arrow(row)} ${code(row).name}`,
      style: (row) => (scene.isMatch?.[row.branch.code] ? 'match' : ''),
    },
    { title: 'Library', width: 'minmax(0, 16%)', text: (row) => code(row).library, style: () => 'faint' },
  ]);

  /** @param {import('./main.js').Scene} next */
  function update(next) {
    scene = next;
    const rows = [];
    /** @type {CallRow[]} */
    const waiting = [
      { branch: rootOf(scene.sums, state.inverted), depth: -1, place: -1 - Number(state.inverted) },
    ];
    for (let outer = waiting.pop(); outer; outer = waiting.pop()) {
      if (outer.depth >= 0) rows.push(outer);
      for (const branch of outer.depth < 0 || isOpen(outer) ? outer.branch.children.toReversed() : []) {
        const key = `${outer.place},${branch.code}`;
        if (!places.has(key)) places.set(key, places.size);
        waiting.push({ branch, depth: outer.depth + 1, place: places.get(key) ?? 0, outer });
      }
    }
    const chosen = table.rows[table.chosen]?.place;
    table.show(rows, '', (row) => row.place === chosen);
  }

  table.onAct = (row, key) => {
    const [isLeaf, wasOpen] = [row.branch.children.length === 0, isOpen(row)];
    if (key === 'ArrowLeft' && (isLeaf || !wasOpen))
      return table.choose(row.depth > 0 && row.outer ? table.rows.indexOf(row.outer) : table.chosen);
    if (key === 'ArrowRight' && wasOpen) return table.choose(table.chosen + 1);
    opened.set(row.place, !wasOpen);
    update(scene);
  };
  return { element: table.element, update, needsStacks: true, inverts: true };
}
