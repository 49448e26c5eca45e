// The call tree tab: the call tree as an expandable table.

import { state } from './state.js';
import { Table, valueColumns } from './table.js';
import { rootOf } from './trees.js';

/** Rows deeper than this are not indented any further. */
const MAX_INDENT = 40;

/** @typedef {{node: import('./trees.js').TreeNode, depth: number, pathId: number, parent?: CallRow}} CallRow */

/** @returns {import('./main.js').Panel} */
export function callsPanel() {
  /** @type {import('./main.js').PanelData} */
  let data;
  /** @type {Map<string, number>} An ID for each path of functions, which stays the same when the selection changes. */
  const pathIds = new Map();
  /** @type {Map<number, boolean>} The paths that the user has expanded or collapsed. */
  const opened = new Map();
  /** By default, the paths to the hottest functions are expanded. */
  const isOpen = (/** @type {CallRow} */ { pathId, node }) =>
    opened.get(pathId) ?? (!state.inverted && node.total > data.sums.total / 5);
  const functionOf = (/** @type {CallRow} */ row) => data.sums.profile.functions[row.node.functionId];
  const arrow = (/** @type {CallRow} */ row) =>
    row.node.children.length === 0 ? '·' : isOpen(row) ? '▾' : '▸';

  /** @type {Table<CallRow>} */
  const table = new Table('Call tree', [
    ...valueColumns(
      'Total',
      (/** @type {CallRow} */ row) => row.node.total,
      () => data.sums,
    ),
    ...valueColumns(
      'Self',
      (/** @type {CallRow} */ row) => row.node.selfValue,
      () => data.sums,
    ),
    {
      title: 'Function (double-click or arrows open it)',
      width: '1fr',
      text: (row) =>
        `${'\u2002\u2009'.repeat(Math.min(row.depth, MAX_INDENT))}${arrow(row)} ${functionOf(row).name}`,
      style: (row) => (data.isMatch?.[row.node.functionId] ? 'match' : ''),
    },
    {
      title: 'Library',
      width: 'minmax(0, 16%)',
      text: (row) => functionOf(row).library,
      style: () => 'muted',
    },
  ]);

  /** @param {import('./main.js').PanelData} next */
  function update(next) {
    data = next;
    const rows = [];
    /** @type {CallRow[]} */
    const pending = [
      { node: rootOf(data.sums, state.inverted), depth: -1, pathId: -1 - Number(state.inverted) },
    ];
    for (let parent = pending.pop(); parent; parent = pending.pop()) {
      if (parent.depth >= 0) rows.push(parent);
      for (const node of parent.depth < 0 || isOpen(parent) ? parent.node.children.toReversed() : []) {
        const key = `${parent.pathId},${node.functionId}`;
        if (!pathIds.has(key)) pathIds.set(key, pathIds.size);
        pending.push({ node, depth: parent.depth + 1, pathId: pathIds.get(key) ?? 0, parent });
      }
    }
    const selectedPath = table.rows[table.selected]?.pathId;
    table.setRows(rows, '', (row) => row.pathId === selectedPath);
  }

  table.onActivate = (row, key) => {
    const isLeaf = row.node.children.length === 0;
    const wasOpen = isOpen(row);
    if (key === 'ArrowLeft' && (isLeaf || !wasOpen))
      return table.select(row.depth > 0 && row.parent ? table.rows.indexOf(row.parent) : table.selected);
    if (key === 'ArrowRight' && wasOpen) return table.select(table.selected + 1);
    opened.set(row.pathId, !wasOpen);
    update(data);
  };
  return { element: table.element, update, needsStacks: true, canInvert: true };
}
