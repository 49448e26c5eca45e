// The functions tab, which also lists the callers and callees of the chosen function.

import { chooseFunction } from '../model/actions.js';
import { profile } from '../model/profile.js';
import { change, state } from '../model/state.js';
import { callCosts, functionCosts, oncePerSums } from '../model/sums.js';
import { make } from '../ui/dom.js';
import { changeColumns, costColumns, functionColumn, libraryColumns } from '../ui/figures.js';
import { formatMetric } from '../ui/format.js';
import { Table } from '../ui/table.js';

/** @typedef {import('../model/sums.js').Cost & {functionId: number}} FunctionRow */
/** @typedef {import('../ui/table.js').Column<FunctionRow>} FunctionColumn */

/**
 * Returns the functions that have a cost, with the largest total first.
 * @param {(functionId: number) => import('../model/sums.js').Cost} costOf
 */
function functionRows(costOf) {
  /** @type {FunctionRow[]} */
  const rows = [];
  for (let functionId = 0; functionId < profile.functions.length; functionId++) {
    const { selfValue, total, sides } = costOf(functionId);
    if (total > 0 && !profile.functions[functionId].isProgram)
      rows.push({ functionId, selfValue, total, sides });
  }
  return rows.sort((a, b) => b.total - a.total);
}

const allFunctionRows = oncePerSums((sums) => functionRows(functionCosts(sums)));

/** @returns {FunctionColumn[]} The verdicts were computed for the stacks as they were exported. */
function verdictColumns() {
  const report = profile.comparison?.report;
  if (!report?.total.verdict) return [];
  const changes = new Map(report.functions.map((entry) => [entry.name, entry.self]));
  const changeOf = (/** @type {FunctionRow} */ row) =>
    state.transforms.length > 0 ? undefined : changes.get(profile.functions[row.functionId].name);
  const text = (/** @type {FunctionRow} */ row) => {
    const { verdict, margin } = changeOf(row) ?? {};
    return verdict ? `${verdict} (±${formatMetric(margin ?? 0, profile.metrics[0].unit)})` : '';
  };
  return [{ title: 'Verdict on self', width: 'minmax(0, 0.8fr)', text, style: () => 'muted' }];
}

/** @returns {import('../ui/tabs.js').Panel} */
export function functionsPanel() {
  const totalColumns = profile.comparison
    ? changeColumns('Total change', 'total')
    : costColumns('Total', 'total');
  /** @type {FunctionColumn[]} */
  const columns = [
    ...costColumns('Self', 'selfValue'),
    ...totalColumns,
    functionColumn('Function'),
    ...libraryColumns(),
    ...verdictColumns(),
  ];
  const table = new Table('Functions', columns, profile.comparison ? 'Self change' : 'Self');
  table.onSelect = (row) => chooseFunction(row.functionId);
  table.onActivate = () => profile.comparison || change({ tab: 'source' });
  const [callers, callees] = ['Callers', 'Callees'].map((name) => {
    /** @type {FunctionColumn[]} */
    const relatedColumns = [...totalColumns, functionColumn(name)];
    const related = new Table(name, relatedColumns, totalColumns[1].title);
    related.onActivate = (row) => {
      change({ function: [row.functionId], search: '' });
      table.reveal(table.selected);
    };
    // The context menu acts on the chosen function, so the row under the pointer must become that.
    related.scroller.addEventListener('contextmenu', () => {
      if (related.selected >= 0) related.onActivate(related.rows[related.selected]);
    });
    return related;
  });
  const heading = make('div', 'heading');
  const aside = make('div', 'column aside', heading, callers.element, callees.element);

  /** @param {import('../ui/tabs.js').PanelData} data */
  function update({ sums, search }) {
    const { key: functionOf, parent } = sums.tree;
    const found = allFunctionRows(sums).filter((row) => search.isMatch?.[row.functionId] ?? true);
    table.setRows(found, 'No function matches the search.', (row) => row.functionId === state.function[0]);
    const subject = table.rows[Math.max(0, table.selected)]?.functionId ?? -2;
    const callerOf = (/** @type {number} */ call) => (parent[call] < 0 ? -1 : functionOf[parent[call]]);
    heading.textContent = heading.title = profile.functions[subject]?.name ?? '';
    callers.setRows(
      functionRows(callCosts(sums, (call) => (functionOf[call] === subject ? callerOf(call) : -1))),
      'No callers in the selection.',
    );
    callees.setRows(
      functionRows(callCosts(sums, (call) => (callerOf(call) === subject ? functionOf[call] : -1))),
      'No callees in the selection.',
    );
  }
  return {
    element: make('div', `split ${profile.comparison ? 'wide' : ''}`, table.element, aside),
    update,
    reveal: () => table.reveal(table.selected),
    functionHelp:
      'Click a row to choose its function. Double-click a caller or a callee to go to it. Right-click for more.',
  };
}
