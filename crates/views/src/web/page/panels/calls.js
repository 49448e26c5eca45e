// The call tree tab: the call tree as an expandable table.

import { chooseFunction } from '../model/actions.js';
import { profile } from '../model/profile.js';
import { positions, state, updateHistory } from '../model/state.js';
import { pathsToMatches, rootOf } from '../model/trees.js';
import { make } from '../ui/dom.js';
import { changeColumns, costColumns, functionColumn, libraryColumns, nameWithin } from '../ui/figures.js';
import { Table } from '../ui/table.js';

const INDENT_PIXELS = 12;
/** Indentation takes at most this share of its column. */
const MAX_INDENT_SHARE = 0.5;
/** A search opens the paths to this many matches. */
const MAX_REVEALED = 100;
/** The key `*` opens at most this many rows. */
const MAX_OPENED = 5000;

/** @typedef {import('../model/sums.js').Cost & {functionId: number, node: import('../model/trees.js').TreeNode, depth: number, path: string, parent?: CallRow}} CallRow */

/**
 * Returns a short key for a path of functions, which stays the same when the selection changes.
 * @param {string} parent
 * @param {number} functionId
 */
function childPath(parent, functionId) {
  const [first, second] = parent.split(',').map(Number);
  const mix = (/** @type {number} */ hash) => hash ^ (hash >>> 15);
  return [
    mix(Math.imul(first + functionId + 1, 0x9e3779b1)),
    mix(Math.imul(second ^ first, 0x85ebca6b)) + functionId,
  ].join();
}

const rootPath = () => `${Number(state.inverted) << 30},1`;

/** @returns {import('../ui/tabs.js').Panel} */
export function callsPanel() {
  /** @type {import('../ui/tabs.js').PanelData} */
  let data;
  /** @type {{key: string, sums?: unknown, opened: Record<string, boolean>}} The rows that the search has opened. */
  let revealed = { key: '', opened: {} };
  /** The depth of the first row that is indented. It follows the rows in view, so that deep names stay readable. */
  let baseDepth = 0;
  /** By default, the paths to the hottest functions are open. During a search, those to the matches are. */
  const isOpen = (/** @type {CallRow} */ { path, total }) =>
    data.search.isMatch
      ? (revealed.opened[path] ?? false)
      : (positions.opened[path] ?? (!state.inverted && total > data.sums.total / 5));

  /** @type {(row: CallRow, pixels: number) => (Node | string)[]} */
  const indentedName = (row, pixels) => {
    const indent = Math.min(Math.max(0, row.depth - baseDepth) * INDENT_PIXELS, MAX_INDENT_SHARE * pixels);
    const arrow = make('span', 'arrow', row.node.children.length === 0 ? '·' : isOpen(row) ? '▾' : '▸');
    arrow.style.marginLeft = `${indent}px`;
    return [arrow, nameWithin(row.functionId, pixels - indent - 34)];
  };
  const table = new Table(
    'Call tree',
    /** @type {import('../ui/table.js').Column<CallRow>[]} */ ([
      ...costColumns('Total', 'total'),
      ...(profile.comparison ? changeColumns('Self change', 'selfValue') : costColumns('Self', 'selfValue')),
      {
        ...functionColumn('Function'),
        content: indentedName,
        style: (row) => (data.search.isMatch?.[row.functionId] ? 'match' : ''),
      },
      ...libraryColumns(),
    ]),
    profile.comparison ? 'Total change' : 'Total',
  );
  table.isPresorted = true;
  table.decorate = (element, row) => (element.ariaLevel = String(row.depth + 1));
  table.onDraw = (visible) => {
    baseDepth = visible.reduce((least, row) => Math.min(least, row.depth), Infinity);
  };

  /** Returns whether the search is new. */
  function openMatches() {
    const { key, isMatch } = data.search;
    const isNew = revealed.key !== `${state.inverted},${key}`;
    if (!isNew && revealed.sums === data.sums) return false;
    revealed = { key: `${state.inverted},${key}`, sums: data.sums, opened: {} };
    for (const functionIds of isMatch
      ? pathsToMatches(data.sums, state.inverted, isMatch, MAX_REVEALED)
      : []) {
      let path = rootPath();
      for (const functionId of functionIds.slice(0, -1))
        revealed.opened[(path = childPath(path, functionId))] = true;
    }
    return isNew && Boolean(isMatch);
  }

  const revealMatch = () =>
    table.reveal(table.rows.findIndex((row) => data.search.isMatch?.[row.functionId]));

  /** @param {import('../ui/tabs.js').PanelData} next */
  function update(next) {
    data = next;
    const isNewSearch = openMatches();
    const { comparator } = table;
    /** @type {(node: import('../model/trees.js').TreeNode, parent?: CallRow) => CallRow[]} */
    const childRows = ({ children }, parent) => {
      const rows = children.map((node) => {
        const { functionId, selfValue, total, sides } = node;
        const path = childPath(parent?.path ?? rootPath(), functionId);
        return { functionId, selfValue, total, sides, node, parent, path, depth: (parent?.depth ?? -1) + 1 };
      });
      return rows.sort(comparator).reverse();
    };
    const rows = [];
    const pending = childRows(rootOf(data.sums, state.inverted));
    for (let row = pending.pop(); row; row = pending.pop()) {
      rows.push(row);
      for (const child of isOpen(row) ? childRows(row.node, row) : []) pending.push(child);
    }
    // Several rows may have the chosen function, and the one that the user chose stays selected.
    const candidates = rows.filter((row) => row.functionId === state.function[0]);
    const selected = candidates.find((row) => row.path === table.rows[table.selected]?.path) ?? candidates[0];
    table.setRows(rows, '', (row) => row === selected);
    if (isNewSearch) revealMatch();
  }

  table.scroller.addEventListener('keydown', ({ key }) => {
    if (key !== '*') return;
    const { node, path } = table.rows[table.selected] ?? {
      node: rootOf(data.sums, state.inverted),
      path: rootPath(),
    };
    const pending = [{ node, path }];
    for (const parent of pending) {
      (data.search.isMatch ? revealed.opened : positions.opened)[parent.path] = true;
      for (const child of parent.node.children.slice(0, MAX_OPENED - pending.length))
        pending.push({ node: child, path: childPath(parent.path, child.functionId) });
    }
    updateHistory();
    update(data);
  });
  table.onSelect = (row) => chooseFunction(row.functionId);
  table.onActivate = (row) => table.onToggle(row);
  table.onToggle = (row, opens = !isOpen(row)) => {
    if (opens && isOpen(row)) return table.select(table.selected + 1);
    if (!opens && (!isOpen(row) || row.node.children.length === 0))
      return table.select(row.parent ? table.rows.indexOf(row.parent) : table.selected);
    (data.search.isMatch ? revealed.opened : positions.opened)[row.path] = opens;
    updateHistory();
    update(data);
  };
  return {
    element: table.element,
    update,
    reveal: () => data.search.isMatch && revealMatch(),
    functionHelp: 'Click a row to choose its function, and its arrow to open it. Right-click for more.',
    canInvert: true,
  };
}
