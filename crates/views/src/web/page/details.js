// The details tab: how far the capture can be trusted, how it was recorded, and the keyboard shortcuts.

import { make } from './dom.js';
import { time } from './format.js';

const SHORTCUT_HELP = [
  ['1 to 9', 'The first nine tabs'],
  ['/', 'Search: text or a regular expression'],
  ['m, i, t', 'Next metric; inverted; light or dark'],
  ['+, -, z, 0', 'Zoom the timeline in, out, to the selection, and to everything'],
  ['Esc', 'Clear the search, then the flame graph’s zoom, then the selection'],
  [
    'In the timeline',
    'Left and right move, Enter selects what is in view, up and down choose a track, Space selects it',
  ],
  ['In a graph or table', 'Arrows move, and Enter zooms or opens'],
];

/** @param {string[][]} rows */
function definitionList(rows) {
  return make('dl', '', ...rows.flatMap(([title, text]) => [make('dt', '', title), make('dd', '', text)]));
}

/** @returns {import('./main.js').Panel} */
export function detailsPanel() {
  const element = make('div', 'details');
  element.tabIndex = 0;
  return {
    element,
    update({ sums: { profile, metric } }) {
      // The header's pointers to other command-line views do not apply to this page.
      const lines = metric.header
        .filter((line) => !/^(See also|Also \d|Below )/.test(line))
        .flatMap((line) => line.split('   '));
      const resolutionNote =
        metric.step > 1 && metric.isTimed
          ? [`This page keeps times to ${time(metric.step)}; totals are exact.`]
          : [];
      element.replaceChildren(
        make('h2', '', `How far to trust ${metric.name}`),
        ...[...lines, ...resolutionNote].map((line) =>
          make('p', line.startsWith('! ') ? 'warning' : '', line),
        ),
        make('h2', '', 'The capture'),
        definitionList(profile.details),
        make('h2', '', 'Keys'),
        definitionList(SHORTCUT_HELP),
      );
    },
  };
}
