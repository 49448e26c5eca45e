// How the capture was recorded, how far it can be trusted, and the keys.

import { make } from './dom.js';
import { time } from './format.js';

const KEYS = [
  ['1 to 8', 'Tabs'],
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
function definitions(rows) {
  return make('dl', '', ...rows.flatMap(([title, text]) => [make('dt', '', title), make('dd', '', text)]));
}

/** @returns {import('./main.js').Panel} */
export function detailsPanel() {
  const element = make('div', 'details');
  element.tabIndex = 0;
  return {
    element,
    update({ sums: { profile, metric } }) {
      const lines = metric.opening
        .filter((line) => !/^(See also|Also \d|Below )/.test(line))
        .flatMap((line) => line.split('   '));
      const coarse =
        metric.step > 1 && metric.isTimed
          ? [`This page keeps times to ${time(metric.step)}; totals are exact.`]
          : [];
      element.replaceChildren(
        make('h2', '', `How far to trust ${metric.name}`),
        ...[...lines, ...coarse].map((line) => make('p', line.startsWith('! ') ? 'alarm' : '', line)),
        ...[
          make('h2', '', 'The capture'),
          definitions(profile.details),
          make('h2', '', 'Keys'),
          definitions(KEYS),
        ],
      );
    },
  };
}
