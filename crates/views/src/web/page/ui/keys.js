// The keyboard shortcuts that work everywhere, and the description of all keys.

import { functionActions, undoTransform } from '../model/actions.js';
import { profile } from '../model/profile.js';
import { currentMetric } from '../model/scope.js';
import { FRAME_CHOICES, currentFrames } from '../model/shown.js';
import { change, state } from '../model/state.js';
import { find } from './dom.js';

export const KEY_HELP = [
  ['1 to 9', 'The first nine tabs'],
  ['/', 'Search for text. The button .* beside it takes a regular expression'],
  ['m, v, i, t', 'Next metric; next choice of frames; inverted; light or dark'],
  ['s, c', 'The chosen function’s source and instructions; its callers and callees'],
  ['f, x', 'Focus on the stacks of the chosen function; ignore them'],
  ['h, r, l', 'Hide the chosen function; collapse its recursion; collapse its library'],
  ['u', 'Undo the last focus, ignore, hide or collapse'],
  ['*', 'In the call tree, open everything below the selected row'],
  ['+, -, z, 0', 'Zoom the timeline in, out, to the selection, and to everything'],
  ['Esc', 'Clear the search, then the flame graph’s zoom, then the selection'],
  [
    'In the timeline',
    'Left and right move, Enter selects what is in view, up and down choose a track, Space selects it, e unfolds it',
  ],
  [
    'In a graph or table',
    'Arrows move, and Enter zooms or opens. In a table, o sorts by the next column and O reverses the order',
  ],
];

/**
 * @template Item
 * @param {Item[]} items
 * @param {Item} current
 */
function nextAfter(items, current) {
  return items[(items.indexOf(current) + 1) % items.length];
}

export const clearSelection = () => change({ range: [], threads: [] });

/** @type {Record<string, () => void>} */
export const SHORTCUTS = {
  '/': () => find('#search').focus(),
  '?': () => change({ tab: 'details' }),
  0: () => change({ view: [] }),
  z: () => change({ view: state.range }),
  m: () => change({ metric: nextAfter(profile.metrics, currentMetric()).name }),
  v: () => change({ frames: nextAfter(FRAME_CHOICES, currentFrames()), zoom: [] }),
  i: () => change({ inverted: !state.inverted, zoom: [] }),
  t: () => change({ theme: document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark' }),
  u: () => state.transforms.length > 0 && undoTransform(state.transforms[state.transforms.length - 1]),
  Escape: () => {
    if (state.search !== '') change({ search: '' });
    else if (state.zoom.length > 0) change({ zoom: [] });
    else clearSelection();
  },
};

/**
 * @param {Record<string, () => void>} further The shortcuts of the tabs and the timeline.
 * @param {() => void} leaveField Moves the focus out of a text field.
 */
export function listenToKeys(further, leaveField) {
  window.addEventListener('keydown', (event) => {
    const { key, target } = event;
    if (target instanceof HTMLInputElement && target.type !== 'checkbox') {
      if (key === 'Escape' || key === 'Enter') leaveField();
      if (key !== 'Escape' || target.id !== 'search' || state.search === '') return;
    }
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const all = { ...SHORTCUTS, ...further };
    const run = Object.hasOwn(all, key) ? all[key] : functionActions().find((it) => it.key === key)?.run;
    if (!run) return;
    event.preventDefault();
    run();
  });
}
