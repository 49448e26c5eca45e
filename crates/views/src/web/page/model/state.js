// The viewer's state. The user's choices are kept in the URL, so a link restores them and Back undoes one.
// Scroll positions and open rows are kept beside the URL, in the browser's history.

const DEFAULTS = {
  metric: '',
  frames: '',
  /** The steps that filter or change stacks, each as its kind and a function, such as `hide-12`. */
  transforms: /** @type {string[]} */ ([]),
  tab: 'flame',
  /** The selected time range and the visible time range. Each is a start and an end, or empty. */
  range: /** @type {number[]} */ ([]),
  view: /** @type {number[]} */ ([]),
  /** The indices of the selected threads. An empty list selects all threads. */
  threads: /** @type {number[]} */ ([]),
  /** The mark that `range` and `threads` stand for, as a list of at most one row. */
  mark: /** @type {number[]} */ ([]),
  hideIdle: false,
  /** The processes whose threads are not folded as they are by default. -1 stands for the quiet tracks. */
  refolded: /** @type {number[]} */ ([]),
  search: '',
  isRegex: false,
  /** `message`, the name of a field by which to divide each kind of mark, or nothing. */
  groupBy: '',
  /** The group of marks that is listed one by one. */
  markGroup: '',
  inverted: false,
  /** The functions from the flame graph's root to the frame that fills its width. */
  zoom: /** @type {number[]} */ ([]),
  /** The chosen function, and the thread of the flame chart. Each is a list of at most one index. */
  function: /** @type {number[]} */ ([]),
  chartThread: /** @type {number[]} */ ([]),
  /** The order of each table that the user has sorted, as in `Lines.2.down`. */
  sorts: /** @type {string[]} */ ([]),
  theme: '',
};
const TEXT_LISTS = ['transforms', 'sorts'];
/** Browsers limit how often the history may change. */
const HISTORY_INTERVAL_MS = 120;

/** @typedef {typeof DEFAULTS} State */

/** @returns {State} */
function readUrl() {
  const parameters = new URLSearchParams(window.location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, defaultValue]) => {
    const text = parameters.get(key);
    if (!text) return [key, defaultValue];
    if (TEXT_LISTS.includes(key)) return [key, text.split('_')];
    if (Array.isArray(defaultValue)) return [key, text.split('_').map(Number).filter(Number.isFinite)];
    return [key, typeof defaultValue === 'boolean' ? text === 'true' : text];
  });
  const parsed = /** @type {State} */ (Object.fromEntries(entries));
  const validRange = (/** @type {number[]} */ ends) => (ends.length === 2 && ends[0] < ends[1] ? ends : []);
  return { ...parsed, range: validRange(parsed.range), view: validRange(parsed.view) };
}

function stateAsHash() {
  const text = (/** @type {unknown} */ value) => (Array.isArray(value) ? value.join('_') : String(value));
  const keys = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));
  const changed = keys.filter((key) => text(state[key]) !== text(DEFAULTS[key]));
  return `#${new URLSearchParams(changed.map((key) => [key, text(state[key])]))}`;
}

/** @returns {{scroll: Record<string, number>, opened: Record<string, boolean>}} */
function readPositions() {
  return { scroll: {}, opened: {}, ...window.history.state };
}

export const state = readUrl();
/** The scroll position of each view, and the rows of the call tree that the user has opened or closed. */
export const positions = readPositions();

/** @type {(isRestored: boolean) => void} */
let onChange = () => {};
let lastGesture = '';
let historyTimer = 0;
let isHistoryStale = false;

function flushHistory() {
  if (isHistoryStale) window.history.replaceState(positions, '', stateAsHash());
  isHistoryStale = false;
}

/** Stores the state and the positions in the current entry of the history. */
export function updateHistory() {
  isHistoryStale = true;
  if (historyTimer !== 0) return;
  flushHistory();
  historyTimer = window.setTimeout(() => {
    historyTimer = 0;
    if (isHistoryStale) updateHistory();
  }, HISTORY_INTERVAL_MS);
}

/** @param {(isRestored: boolean) => void} listener Its argument says whether the state came from the history. */
export function watchState(listener) {
  onChange = listener;
  window.addEventListener('beforeunload', flushHistory);
  window.addEventListener('popstate', () => {
    isHistoryStale = false;
    lastGesture = '';
    Object.assign(state, readUrl());
    Object.assign(positions, readPositions());
    listener(true);
  });
}

/**
 * @param {Partial<State>} changes
 * @param {string} [gesture] Consecutive changes of one gesture, such as typing, share an entry in the history.
 */
export function change(changes, gesture = '') {
  const continues = gesture !== '' && gesture === lastGesture;
  if (!continues) flushHistory();
  const previous = stateAsHash();
  // A mark is no longer what is selected once its time or its threads have changed.
  Object.assign(state, 'range' in changes || 'threads' in changes ? { mark: [] } : {}, changes);
  if (stateAsHash() !== previous) {
    lastGesture = gesture;
    if (continues) updateHistory();
    else window.history.pushState(positions, '', stateAsHash());
  }
  onChange(false);
}
