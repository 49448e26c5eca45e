// The tables of functions, with the callers and callees of one, and of source lines.

import { make } from './dom.js';
import { change, state } from './state.js';
import { matcher, totalsBy } from './sums.js';
import { Table, valueColumns } from './table.js';

/** @typedef {{code: number, own: number, total: number}} FunctionRow */
/** @typedef {{line: import('./profile.js').Profile['lines'][0], own: number}} LineRow */

/** @returns {import('./main.js').Panel} */
export function functionsPanel() {
  /** @type {import('./main.js').Scene} */
  let scene;
  const code = (/** @type {FunctionRow} */ row) => scene.sums.profile.functions[row.code];
  const totalColumns = valueColumns(
    'Total',
    (/** @type {FunctionRow} */ row) => row.total,
    () => scene.sums,
  );
  const nameColumn = (/** @type {string} */ title) => ({
    title,
    width: '1fr',
    text: (/** @type {FunctionRow} */ row) => code(row).name,
  });
  const ownColumns = valueColumns(
    'Self',
    (/** @type {FunctionRow} */ row) => row.own,
    () => scene.sums,
  );
  const libraryColumn = {
    title: 'Library',
    width: 'minmax(0, 18%)',
    text: (/** @type {FunctionRow} */ row) => code(row).library,
    style: () => 'faint',
  };
  const all = new Table(
    'Functions',
    [...ownColumns, ...totalColumns, nameColumn('Function'), libraryColumn],
    'Self',
  );
  const [callers, callees] = ['Callers', 'Callees'].map(
    (name) => new Table(name, [...totalColumns, nameColumn(name)], 'Total'),
  );
  all.onChoose = (row) => change({ function: [row.code] }, false);
  callers.onAct = callees.onAct = (row, key) => key === 'Enter' && change({ function: [row.code] });

  /** @type {(totals: Float64Array, own?: Float64Array) => FunctionRow[]} */
  const rowsOf = (totals, own) => {
    const rows = Array.from(totals, (total, index) => ({ code: index, total, own: own?.[index] ?? 0 }));
    return rows.filter((row) => row.total > 0 && !code(row).isProgram).sort((a, b) => b.total - a.total);
  };
  /** @type {FunctionRow[]} */
  let rows = [];

  /** @param {import('./main.js').Scene} next */
  function update(next) {
    const [isNew, { sums }] = [next.sums !== scene?.sums, next];
    const { function: codeOf, parent } = sums.profile.calls;
    scene = next;
    if (isNew) {
      const own = new Float64Array(sums.profile.functions.length);
      sums.own.forEach((value, call) => (own[codeOf[call]] += value));
      rows = rowsOf(
        totalsBy(sums, (call) => codeOf[call]),
        own,
      );
    }
    const found = rows.filter((row) => next.isMatch?.[row.code] ?? true);
    all.show(found, 'No function matches the search.', (row) => row.code === state.function[0]);
    const chosen = state.function[0] ?? all.rows[0]?.code;
    const name = sums.profile.functions[chosen]?.name ?? '';
    const outer = (/** @type {number} */ call) => codeOf[parent[call]] ?? -1;
    callers.show(
      rowsOf(totalsBy(sums, (call) => (codeOf[call] === chosen ? outer(call) : -1))),
      'Nothing calls it here.',
    );
    callees.show(
      rowsOf(totalsBy(sums, (call) => (outer(call) === chosen ? codeOf[call] : -1))),
      'It calls nothing here.',
    );
    callers.titles.children[2].textContent = `Callers of ${name}`;
    callees.titles.children[2].textContent = `Called by ${name}`;
  }
  const aside = make('div', 'column aside', callers.element, callees.element);
  return { element: make('main', '', all.element, aside), update, needsStacks: true };
}

/** @returns {import('./main.js').Panel} */
export function linesPanel() {
  /** @type {import('./sums.js').Sums} */
  let sums;
  const name = (/** @type {LineRow} */ { line }) => sums.profile.functions[line.function].name;
  const place = (/** @type {LineRow} */ { line }) => `${line.file?.split('/').pop()}:${line.line}`;
  /** @type {Table<LineRow>} */
  const table = new Table(
    'Lines',
    [
      ...valueColumns(
        'Self',
        (/** @type {LineRow} */ row) => row.own,
        () => sums,
      ),
      { title: 'Line', width: 'minmax(0, 18%)', text: place },
      { title: 'Function', width: 'minmax(0, 28%)', text: name },
      {
        title: 'Source',
        width: '1fr',
        text: ({ line }) => line.text ?? line.file ?? '',
        style: ({ line }) => (line.text ? 'code' : 'faint'),
      },
    ],
    'Self',
  );

  /** @param {import('./main.js').Scene} scene */
  function update(scene) {
    ({ sums } = scene);
    /** @type {Map<string, LineRow>} A line that is both inlined and called is one. */
    const rows = new Map();
    const own = new Float64Array(sums.profile.lines.length);
    sums.leaves.forEach((value, leaf) => (own[sums.profile.leaves.line[leaf]] += value));
    sums.profile.lines.forEach((line, index) => {
      if (own[index] === 0 || line.file === null) return;
      const key = [line.function, line.line, line.file].join();
      rows.set(key, {
        line: rows.get(key)?.line.text ? /** @type {LineRow} */ (rows.get(key)).line : line,
        own: own[index] + (rows.get(key)?.own ?? 0),
      });
    });
    const matches = matcher(state.search);
    const empty =
      rows.size > 0
        ? 'No line matches the search.'
        : 'No innermost frame has a source line here. Those come from debug information, as with -g.';
    table.show(
      [...rows.values()].filter((row) => matches(name(row)) || matches(place(row))),
      empty,
    );
  }
  return { element: table.element, update, needsStacks: true };
}
