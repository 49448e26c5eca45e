// The functions tab, which also lists the callers and callees of the selected function.

import { make } from './dom.js';
import { change, state } from './state.js';
import { totalsBy } from './sums.js';
import { Table, valueColumns } from './table.js';

/** @typedef {{functionId: number, selfValue: number, total: number}} FunctionRow */

/** @returns {import('./main.js').Panel} */
export function functionsPanel() {
  /** @type {import('./main.js').PanelData} */
  let data;
  const functionOf = (/** @type {FunctionRow} */ row) => data.sums.profile.functions[row.functionId];
  const totalColumns = valueColumns(
    'Total',
    (/** @type {FunctionRow} */ row) => row.total,
    () => data.sums,
  );
  const nameColumn = (/** @type {string} */ title) => ({
    title,
    width: '1fr',
    text: (/** @type {FunctionRow} */ row) => functionOf(row).name,
  });
  const selfColumns = valueColumns(
    'Self',
    (/** @type {FunctionRow} */ row) => row.selfValue,
    () => data.sums,
  );
  const libraryColumn = {
    title: 'Library',
    width: 'minmax(0, 18%)',
    text: (/** @type {FunctionRow} */ row) => functionOf(row).library,
    style: () => 'muted',
  };
  const table = new Table(
    'Functions',
    [...selfColumns, ...totalColumns, nameColumn('Function'), libraryColumn],
    'Self',
  );
  const [callers, callees] = ['Callers', 'Callees'].map(
    (name) => new Table(name, [...totalColumns, nameColumn(name)], 'Total'),
  );
  table.onSelect = (row) => change({ function: [row.functionId] }, false);
  callers.onActivate = callees.onActivate = (row, key) =>
    key === 'Enter' && change({ function: [row.functionId] });

  /** @type {(totals: Float64Array, selfValues?: Float64Array) => FunctionRow[]} */
  const rowsOf = (totals, selfValues) => {
    const rows = Array.from(totals, (total, index) => ({
      functionId: index,
      total,
      selfValue: selfValues?.[index] ?? 0,
    }));
    return rows
      .filter((row) => row.total > 0 && !functionOf(row).isProgram)
      .sort((a, b) => b.total - a.total);
  };
  /** @type {FunctionRow[]} */
  let rows = [];

  /** @param {import('./main.js').PanelData} next */
  function update(next) {
    const isNew = next.sums !== data?.sums;
    const { sums } = next;
    const { function: functionOfCall, parent } = sums.profile.calls;
    data = next;
    if (isNew) {
      const selfValues = new Float64Array(sums.profile.functions.length);
      for (let call = 0; call < sums.selfValues.length; call++)
        selfValues[functionOfCall[call]] += sums.selfValues[call];
      rows = rowsOf(
        totalsBy(sums, (call) => functionOfCall[call]),
        selfValues,
      );
    }
    const found = rows.filter((row) => next.isMatch?.[row.functionId] ?? true);
    table.setRows(found, 'No function matches the search.', (row) => row.functionId === state.function[0]);
    const selectedId = state.function[0] ?? table.rows[0]?.functionId;
    const name = sums.profile.functions[selectedId]?.name ?? '';
    const callerOf = (/** @type {number} */ call) => functionOfCall[parent[call]] ?? -1;
    callers.setRows(
      rowsOf(totalsBy(sums, (call) => (functionOfCall[call] === selectedId ? callerOf(call) : -1))),
      'This function has no callers in the selection.',
    );
    callees.setRows(
      rowsOf(totalsBy(sums, (call) => (callerOf(call) === selectedId ? functionOfCall[call] : -1))),
      'This function calls nothing in the selection.',
    );
    callers.titles.children[2].textContent = `Callers of ${name}`;
    callees.titles.children[2].textContent = `Called by ${name}`;
  }
  const aside = make('div', 'column aside', callers.element, callees.element);
  return { element: make('main', '', table.element, aside), update, needsStacks: true };
}
