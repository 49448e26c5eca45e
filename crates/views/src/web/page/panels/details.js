// The details tab: how far the capture can be trusted, how it was recorded, and the keyboard shortcuts.

import { profile } from '../model/profile.js';
import { make } from '../ui/dom.js';
import { count, time } from '../ui/format.js';
import { KEY_HELP } from '../ui/keys.js';
import { rememberScroll } from '../ui/scroll.js';
import { warningsOf } from '../ui/selection_bar.js';

/** @param {string[][]} rows */
function definitionList(rows) {
  return make('dl', '', ...rows.flatMap(([title, text]) => [make('dt', '', title), make('dd', '', text)]));
}

/** @param {NonNullable<typeof profile.comparison>} comparison */
function comparisonDetails({ sides, summary, noiseNote, report: { runs } }) {
  const side = (/** @type {number} */ runCount, /** @type {string} */ title) =>
    `${count(runCount)} run${runCount === 1 ? '' : 's'} of ${title}`;
  const verdicts =
    'Verdicts are left out once you focus, ignore, hide or collapse. More runs narrow the intervals.';
  return {
    notes: [summary, runs.before > 1 && runs.after > 1 ? `${noiseNote} ${verdicts}` : noiseNote],
    facts: [
      ['Before', side(runs.before, sides[0])],
      ['After', side(runs.after, sides[1])],
    ],
  };
}

/** @param {import('../model/profile.js').Metric} metric */
function captureDetails({ header, step }) {
  const resolution = `This page sums values in steps of ${time(step)}. The totals and the figures of the longest marks are exact.`;
  return { notes: [...header.notes, ...(step > 0 ? [resolution] : [])], facts: profile.details };
}

/** @returns {import('../ui/tabs.js').Panel} */
export function detailsPanel() {
  const element = rememberScroll('Details', make('div', 'details'));
  element.tabIndex = 0;
  return {
    element,
    update({ sums: { metric } }) {
      const { notes, facts } = profile.comparison
        ? comparisonDetails(profile.comparison)
        : captureDetails(metric);
      element.replaceChildren(
        make('h2', '', 'How far to trust the figures'),
        ...notes.map((note) => make('p', '', note)),
        ...warningsOf(metric).map((warning) => make('p', 'warning', warning)),
        make('h2', '', 'What was recorded'),
        definitionList(facts),
        make('h2', '', 'Keys'),
        definitionList(KEY_HELP),
      );
    },
  };
}
