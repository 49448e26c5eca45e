// The viewer's state. All of it is kept in the URL, so a link restores it and Back undoes a change.

const DEFAULTS = {
  metric: '',
  tab: 'flame',
  /** The selected time range and the visible time range. Each is a start and an end, or empty. */
  range: /** @type {number[]} */ ([]),
  view: /** @type {number[]} */ ([]),
  /** The indices of the selected threads. An empty list selects all threads. */
  threads: /** @type {number[]} */ ([]),
  hideIdle: false,
  search: '',
  /** `message`, the name of a field by which to divide each kind of mark, or nothing. */
  groupBy: '',
  inverted: false,
  /** The functions from the flame graph's root to the frame that fills its width. */
  zoom: /** @type {number[]} */ ([]),
  /** The function whose callers and callees are shown, as a list of at most one index. */
  function: /** @type {number[]} */ ([]),
  theme: '',
};

/** @typedef {typeof DEFAULTS} State */

/** @returns {State} */
function readUrl() {
  const parameters = new URLSearchParams(window.location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, defaultValue]) => {
    const text = parameters.get(key);
    if (text === null) return [key, defaultValue];
    if (Array.isArray(defaultValue)) return [key, text.split('_').map(Number).filter(Number.isFinite)];
    return [key, typeof defaultValue === 'boolean' ? text === 'true' : text];
  });
  const parsed = /** @type {State} */ (Object.fromEntries(entries));
  const validRange = (/** @type {number[]} */ ends) => (ends.length === 2 && ends[0] < ends[1] ? ends : []);
  return { ...parsed, range: validRange(parsed.range), view: validRange(parsed.view) };
}

export const state = readUrl();

let onChange = () => {};
let pendingWrite = 0;

/** @param {() => void} listener */
export function watchState(listener) {
  onChange = listener;
  window.addEventListener('popstate', () => {
    window.clearTimeout(pendingWrite);
    Object.assign(state, readUrl());
    listener();
  });
}

/**
 * @param {Partial<State>} changes
 * @param {boolean} addsHistoryEntry Whether the change gets its own entry in the browser history.
 */
export function change(changes, addsHistoryEntry = true) {
  Object.assign(state, changes);
  const text = (/** @type {unknown} */ value) => (Array.isArray(value) ? value.join('_') : String(value));
  const keys = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));
  const changed = keys.filter((key) => text(state[key]) !== text(DEFAULTS[key]));
  const hash = `#${new URLSearchParams(changed.map((key) => [key, text(state[key])]))}`;
  window.clearTimeout(pendingWrite);
  // Browsers limit how often the URL may change.
  if (!addsHistoryEntry)
    pendingWrite = window.setTimeout(() => window.history.replaceState(null, '', hash), 150);
  else if (hash !== (window.location.hash || '#')) window.history.pushState(null, '', hash);
  onChange();
}

/**
 * Selects a range of time, and shows its flame graph.
 * @param {number[]} span
 */
export function showSpan([start, end]) {
  const from = Math.floor(start);
  const to = Math.ceil(end) + 1;
  change({ range: [from, to], view: [Math.max(0, 3 * from - 2 * to), 3 * to - 2 * from], tab: 'flame' });
}
