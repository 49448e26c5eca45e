// What the user has chosen. All of it is in the URL, so a link shows the same, and Back undoes.

const DEFAULTS = {
  metric: '',
  tab: 'flame',
  /** The selected time, and the time that the timeline shows: a start and an end, or nothing. */
  range: /** @type {number[]} */ ([]),
  view: /** @type {number[]} */ ([]),
  /** Indices of the selected threads; none stands for all. */
  threads: /** @type {number[]} */ ([]),
  hideIdle: false,
  search: '',
  inverted: false,
  /** The functions from the flame graph's root to the frame that fills its width. */
  zoom: /** @type {number[]} */ ([]),
  /** The function whose callers and callees are shown, or nothing. */
  function: /** @type {number[]} */ ([]),
  theme: '',
};

/** @typedef {typeof DEFAULTS} State */

/** @returns {State} */
function readUrl() {
  const given = new URLSearchParams(window.location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, usual]) => {
    const text = given.get(key);
    if (text === null) return [key, usual];
    if (Array.isArray(usual)) return [key, text.split('_').map(Number).filter(Number.isFinite)];
    return [key, typeof usual === 'boolean' ? text === 'true' : text];
  });
  const read = /** @type {State} */ (Object.fromEntries(entries));
  const span = (/** @type {number[]} */ ends) => (ends.length === 2 && ends[0] < ends[1] ? ends : []);
  return { ...read, range: span(read.range), view: span(read.view) };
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
 * @param {boolean} isStep Whether Back should undo it by itself.
 */
export function change(changes, isStep = true) {
  Object.assign(state, changes);
  const text = (/** @type {unknown} */ value) => (Array.isArray(value) ? value.join('_') : String(value));
  const keys = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));
  const changed = keys.filter((key) => text(state[key]) !== text(DEFAULTS[key]));
  const hash = `#${new URLSearchParams(changed.map((key) => [key, text(state[key])]))}`;
  window.clearTimeout(pendingWrite);
  // Browsers limit how often the URL may change.
  if (!isStep) pendingWrite = window.setTimeout(() => window.history.replaceState(null, '', hash), 150);
  else if (hash !== (window.location.hash || '#')) window.history.pushState(null, '', hash);
  onChange();
}
