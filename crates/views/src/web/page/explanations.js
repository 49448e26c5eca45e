// The tabs that explain elapsed time. Their tables come ready-made with the page.

import { make } from './dom.js';
import { showSpan, state } from './state.js';
import { matcher } from './sums.js';

/**
 * Keeps each heading that matches, or that has a matching row below it, together with those rows.
 * @param {import('./profile.js').ExplanationRow[]} rows
 * @param {(text: string) => boolean} matches
 */
function matchingRows(rows, matches) {
  /** @type {import('./profile.js').ExplanationRow[][]} */
  const groups = [];
  for (const row of rows) {
    if (row.kind === 'heading' || groups.length === 0) groups.push([]);
    groups[groups.length - 1].push(row);
  }
  return groups.filter((group) => group.some((row) => matches(row.text))).flat();
}

/**
 * @param {import('./profile.js').ExplanationRow} row
 * @param {number} figureCount
 */
function explanationRow({ kind, figures, text, span }, figureCount) {
  const cells = Array.from({ length: figureCount }, (_, index) => make('td', 'figure', figures[index] ?? ''));
  const button = span && make('button', '', text);
  button?.addEventListener('click', () => showSpan(span ?? []));
  return make('tr', kind, ...cells, make('td', '', button ?? text));
}

/**
 * @param {string} view The name of the view, as `syscap report --view` has it.
 * @returns {import('./main.js').Panel}
 */
export function explanationPanel(view) {
  const element = make('div', 'details explanation');
  element.tabIndex = 0;
  return {
    element,
    update({ sums: { profile } }) {
      const hasSelection = state.range.length > 0 || state.threads.length > 0;
      const caveat = hasSelection ? ['This tab covers the whole page, and not only the selection.'] : [];
      element.replaceChildren(...caveat.map((text) => make('p', 'warning', text)));
      for (const { notes, titles, rows } of profile.explanations[view] ?? []) {
        element.append(...notes.map((note) => make('p', '', note)));
        if (rows.length === 0) continue;
        const figureCount = titles.length - 1;
        const header = titles.map((title, index) => make('th', index < figureCount ? 'figure' : '', title));
        const body = matchingRows(rows, matcher(state.search)).map((row) => explanationRow(row, figureCount));
        element.append(make('table', '', make('tr', '', ...header), ...body));
      }
    },
  };
}
