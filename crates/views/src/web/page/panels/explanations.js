// The tabs that explain elapsed time. Their tables come ready-made with the page.

import { selectMark, showSpan } from '../model/actions.js';
import { markSpan, markTitle } from '../model/marks.js';
import { profile } from '../model/profile.js';
import { state } from '../model/state.js';
import { make, makeButton } from '../ui/dom.js';
import { rememberScroll } from '../ui/scroll.js';
import { chosenSort, compareBy, cycleSort, showSort } from '../ui/sorting.js';

/** @typedef {import('../model/profile.js').ExplanationRow} ExplanationRow */

/** @type {Record<string, number>} */
const MICROS_PER_UNIT = { ns: 1e-3, µs: 1, ms: 1e3, s: 1e6 };

/**
 * Reads a formatted time, count or percentage, in order to sort by it.
 * @param {string} text
 */
function figureValue(text = '') {
  const [, number = '0', unit] = /([\d.]+) ?(\S*)/.exec(text.replaceAll(',', '')) ?? [];
  return Number(number) * (MICROS_PER_UNIT[unit] ?? 1);
}

/**
 * Returns each heading together with the rows below it.
 * @param {ExplanationRow[]} rows
 */
function headingGroups(rows) {
  /** @type {ExplanationRow[][]} */
  const groups = [];
  for (const row of rows) {
    if (row.kind === 'heading' || groups.length === 0) groups.push([]);
    groups[groups.length - 1].push(row);
  }
  return groups;
}

/**
 * Shows the mark that a row of the slowest marks is about.
 * @param {ExplanationRow} row
 * @param {number[]} span
 */
function showSlowMark({ text }, span) {
  const rows = [...profile.marks.start.keys()].filter((row) => markSpan(row).join() === span.join());
  const mark = rows.find((row) => text.startsWith(markTitle(row))) ?? rows[0];
  if (mark === undefined) showSpan(span);
  else selectMark(mark, { tab: 'flame' });
}

/**
 * @param {string} view
 * @param {ExplanationRow} row
 * @param {number} figureCount
 */
function explanationRow(view, row, figureCount) {
  const { kind, figures, text, span } = row;
  const cells = Array.from({ length: figureCount }, (_, index) => make('td', 'figure', figures[index] ?? ''));
  const button =
    span &&
    makeButton(text, 'Select this time', () =>
      view === 'slowest' ? showSlowMark(row, span) : showSpan(span),
    );
  return make('tr', kind, ...cells, make('td', '', button ?? text));
}

/**
 * @param {string} view
 * @param {number} section
 * @param {(text: string) => boolean} matches
 */
function explanationTable(view, section, matches) {
  const { titles, rows } = profile.explanations[view][section];
  const name = `${view}${section}`;
  const figureCount = titles.length - 1;
  const sort = chosenSort(name);
  const header = titles.map((title, column) => {
    const isFigure = column < figureCount;
    const button = makeButton(title, 'Sort', () => cycleSort(name, sort, { column, isDescending: isFigure }));
    const cell = make('th', isFigure ? 'figure' : '', button);
    showSort(cell, sort, column);
    return cell;
  });
  const groups = headingGroups(rows).filter((group) => group.some((row) => matches(row.text)));
  if (sort) {
    const keyOf = (/** @type {ExplanationRow[]} */ [heading]) =>
      sort.column < figureCount ? figureValue(heading.figures[sort.column]) : heading.text;
    groups.sort(compareBy(keyOf, sort.isDescending));
  }
  return make(
    'table',
    '',
    make('tr', '', ...header),
    ...groups.flat().map((row) => explanationRow(view, row, figureCount)),
  );
}

/**
 * @param {string} view The name of the view, as `syscap report --view` has it.
 * @returns {import('../ui/tabs.js').Panel}
 */
export function explanationPanel(view) {
  const element = rememberScroll(view, make('div', 'details explanation'));
  element.tabIndex = 0;
  return {
    element,
    update({ search }) {
      const hasChoices =
        [state.range, state.threads, state.transforms, state.frames].some((it) => it.length > 0) ||
        state.hideIdle;
      const caveat = `This tab ignores the selected time, threads, frames and transforms; syscap report --view ${view} takes them as filters.`;
      const sections = profile.explanations[view].flatMap(({ notes, rows }, section) => [
        ...notes.map((note) => make('p', '', note)),
        ...(rows.length > 0 ? [explanationTable(view, section, search.matches)] : []),
      ]);
      element.replaceChildren(...(hasChoices ? [make('p', 'warning', caveat)] : []), ...sections);
    },
  };
}
