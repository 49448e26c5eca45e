// The source tab: the chosen function's source and instructions, each line with its cost in the selection.

import { chosenFunction } from '../model/actions.js';
import { profile } from '../model/profile.js';
import { functionCosts } from '../model/sums.js';
import { make } from '../ui/dom.js';
import { costColumns, nameWithin, valueColumn } from '../ui/figures.js';
import { Table } from '../ui/table.js';
import { instructionRows, sourceRows } from './annotation_rows.js';

const NOTE_PIXELS = 700;

/** @typedef {import('./annotation_rows.js').CodeRow} CodeRow */

/**
 * @param {string} name
 * @param {import('../ui/table.js').Column<CodeRow>} label
 */
function codeTable(name, label) {
  /** @type {import('../ui/table.js').Column<CodeRow>[]} */
  const columns = [
    valueColumn('Self', (row) => row.selfValue),
    ...costColumns('Total', 'total'),
    { ...label, ascends: true, style: () => 'muted code figure' },
    {
      title: name,
      width: 'minmax(0, 1fr)',
      text: (row) => row.text,
      style: (row) => (row.isHeading ? 'muted' : 'code'),
    },
  ];
  return new Table(name, columns);
}

/**
 * Returns the sentences that say what is missing, or may differ from what ran.
 * @param {number} functionId
 */
function annotationNotes(functionId) {
  const annotation = profile.annotations[functionId];
  if (annotation) {
    const warnings = annotation.sources.filter((it) => it.warning).map((it) => `${it.file}: ${it.warning}`);
    return [...annotation.notes, ...new Set(warnings)];
  }
  const { function: functionOf, file, address } = profile.frames;
  const hasCode = functionOf.some(
    (id, frame) => id === functionId && (file[frame] >= 0 || address[frame] >= 0),
  );
  return hasCode
    ? ['This page embeds the code of only the hottest functions; syscap annotate shows this one.']
    : ['The capture has neither lines nor instructions for this frame.'];
}

/** @param {import('../model/sums.js').Sums} sums */
function hottestAnnotated(sums) {
  const costOf = functionCosts(sums);
  const candidates = Object.keys(profile.annotations).map(Number);
  return candidates.sort(
    (a, b) => costOf(b).selfValue - costOf(a).selfValue || costOf(b).total - costOf(a).total,
  )[0];
}

/** @returns {import('../ui/tabs.js').Panel} */
export function annotationPanel() {
  const text = (/** @type {CodeRow} */ row) => row.label;
  const tables = [
    codeTable('Source', { title: 'Line', width: '58px', text, order: (row) => Number(row.label) }),
    codeTable('Instructions', {
      title: 'Address',
      width: '82px',
      text,
      order: (row) => parseInt(row.label, 16),
    }),
  ];
  const notes = make('div', 'notes');
  let shownFunction = -1;
  /** The source line whose rows are highlighted in both tables. */
  let place = '';

  /**
   * Scrolls to the hottest row that passes `isWanted`.
   * @param {Table<CodeRow>} table
   * @param {(row: CodeRow) => boolean} isWanted
   */
  function revealHottest(table, isWanted) {
    let best = -1;
    for (const [index, row] of table.rows.entries())
      if (isWanted(row) && (best < 0 || row.total > table.rows[best].total)) best = index;
    table.reveal(best);
  }

  for (const [index, table] of tables.entries()) {
    table.decorate = (element, row) =>
      element.classList.toggle('linked', place !== '' && row.place === place);
    table.onSelect = (row) => {
      ({ place } = row);
      revealHottest(tables[1 - index], (other) => place !== '' && other.place === place);
    };
  }

  let isNewFunction = false;
  return {
    element: make(
      'div',
      'column',
      notes,
      make('div', 'split listings', ...tables.map((table) => table.element)),
    ),
    update({ sums, search }) {
      const functionId = chosenFunction() ?? hottestAnnotated(sums) ?? -1;
      isNewFunction = functionId !== shownFunction;
      shownFunction = functionId;
      if (isNewFunction) place = '';
      const sentences = functionId < 0 ? ['Choose a function in another tab.'] : annotationNotes(functionId);
      notes.replaceChildren(...sentences.map((sentence) => make('p', 'warning', sentence)));
      if (chosenFunction() === undefined && functionId >= 0)
        notes.prepend(make('p', '', `The hottest function is ${nameWithin(functionId, NOTE_PIXELS)}.`));
      for (const [index, rows] of [
        sourceRows(sums, functionId),
        instructionRows(sums, functionId),
      ].entries()) {
        const table = tables[index];
        const selectedLabel = isNewFunction ? '' : table.rows[table.selected]?.label;
        table.columns[4].style = (row) =>
          row.isHeading ? 'muted' : search.isMatch && search.matches(row.text) ? 'code match' : 'code';
        table.element.hidden = rows.length === 0;
        const shown = table.sort ? rows.filter((row) => !row.isHeading) : rows;
        table.setRows(shown, '', (row) => Boolean(selectedLabel) && row.label === selectedLabel);
      }
    },
    reveal() {
      for (const table of isNewFunction ? tables : []) {
        table.scroller.scrollTop = 0;
        revealHottest(table, () => true);
      }
    },
    functionHelp:
      'Choose a function in another tab and press s to see its code here. A click on a line finds its instructions.',
  };
}
