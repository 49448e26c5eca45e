// The lines tab: source lines by self value.

import { state } from './state.js';
import { matcher } from './sums.js';
import { Table, valueColumns } from './table.js';

/** @typedef {{line: import('./profile.js').Profile['lines'][0], selfValue: number}} LineRow */

/** @returns {import('./main.js').Panel} */
export function linesPanel() {
  /** @type {import('./sums.js').Sums} */
  let sums;
  const name = (/** @type {LineRow} */ { line }) => sums.profile.functions[line.function].name;
  const fileAndLine = (/** @type {LineRow} */ { line }) => {
    // A script's library is the end of its path, with as many folders as tell it from other scripts.
    const { library } = sums.profile.functions[line.function];
    const file = library && line.file?.endsWith(library) ? library : line.file?.split('/').pop();
    return line.line > 0 ? `${file}:${line.line}` : `${file}`;
  };
  /** @type {Table<LineRow>} */
  const table = new Table(
    'Lines',
    [
      ...valueColumns(
        'Self',
        (/** @type {LineRow} */ row) => row.selfValue,
        () => sums,
      ),
      { title: 'Line', width: 'minmax(0, 18%)', text: fileAndLine },
      { title: 'Function', width: 'minmax(0, 28%)', text: name },
      {
        title: 'Source',
        width: '1fr',
        text: ({ line }) => line.text ?? line.file ?? '',
        style: ({ line }) => (line.text ? 'code' : 'muted'),
      },
    ],
    'Self',
  );

  /** @param {import('./main.js').PanelData} data */
  function update(data) {
    ({ sums } = data);
    /** @type {Map<string, LineRow>} A line's inlined and called copies share one row. */
    const rows = new Map();
    const selfValues = new Float64Array(sums.profile.lines.length);
    for (let leaf = 0; leaf < sums.leaves.length; leaf++)
      selfValues[sums.profile.leaves.line[leaf]] += sums.leaves[leaf];
    sums.profile.lines.forEach((line, index) => {
      if (selfValues[index] === 0 || line.file === null) return;
      const key = [line.function, line.line, line.file].join();
      rows.set(key, {
        line: rows.get(key)?.line.text ? /** @type {LineRow} */ (rows.get(key)).line : line,
        selfValue: selfValues[index] + (rows.get(key)?.selfValue ?? 0),
      });
    });
    const matches = matcher(state.search);
    const empty =
      rows.size > 0
        ? 'No line matches the search.'
        : 'No leaf frame in the selection has a source line. Build with debug information (-g) to get them.';
    table.setRows(
      [...rows.values()].filter((row) => matches(name(row)) || matches(fileAndLine(row))),
      empty,
    );
  }
  return { element: table.element, update, needsStacks: true };
}
