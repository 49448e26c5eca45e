// The changes of state that several controls share.

import { markSpan, markWindows } from './marks.js';
import { measuresTime, profile, timedMetric } from './profile.js';
import { currentMetric } from './scope.js';
import { change, state } from './state.js';

/** A list of threads that selects none, since an empty list selects all. */
const NO_THREADS = [-1];

/**
 * The state that selects a span, with some time around it in view.
 * @param {number[]} span
 */
function spanState([from, to]) {
  const margin = Math.max(2 * (to - from), 10);
  const view = [Math.max(0, Math.floor(from - margin)), Math.min(profile.duration, Math.ceil(to + margin))];
  const metric = (measuresTime(currentMetric()) && timedMetric('wall')?.name) || state.metric;
  return { range: [from, to], view: view[1] - view[0] < profile.duration ? view : [], metric, zoom: [] };
}

/**
 * Shows the flame graph of all threads in a span, by wall time if the capture has it.
 * @param {number[]} span
 */
export function showSpan(span) {
  if (span[0] < span[1]) change({ ...spanState(span), threads: [], tab: 'flame' });
}

/**
 * Selects a mark's time on its own thread, by wall time if the capture has it.
 * @param {number} row
 * @param {Partial<import('./state.js').State>} alongWith
 */
export function selectMark(row, alongWith = {}) {
  if (profile.marks.count[row] > 1 || profile.marks.length[row] === 0) return;
  const windows = markWindows(row);
  const threads = windows?.size === 0 ? NO_THREADS : [...(windows?.keys() ?? [])];
  change({ ...spanState(markSpan(row)), threads, mark: [row], hideIdle: false, ...alongWith });
}

/** The function that the keys and the menu act on, if there is one. */
export function chosenFunction() {
  return state.function[0] in profile.functions ? state.function[0] : undefined;
}

/** @param {number} functionId */
export function chooseFunction(functionId) {
  change({ function: functionId < 0 ? [] : [functionId] }, 'function');
}

/** @param {string} step */
export function undoTransform(step) {
  change({ transforms: state.transforms.filter((other) => other !== step), zoom: [] });
}

/**
 * @param {string} kind
 * @returns {(functionId: number) => void}
 */
function transformer(kind) {
  return (functionId) => {
    const transforms = [...new Set([...state.transforms, `${kind}-${functionId}`])];
    change({ transforms, zoom: [], function: kind === 'hide' || kind === 'ignore' ? [] : [functionId] });
  };
}

const FUNCTION_ACTIONS = [
  { key: 's', label: 'Source and instructions', run: () => change({ tab: 'source' }) },
  { key: 'c', label: 'Callers and callees', run: () => change({ tab: 'functions', search: '' }) },
  { key: 'f', label: 'Focus on its stacks', run: transformer('focus') },
  { key: 'x', label: 'Ignore its stacks', run: transformer('ignore') },
  { key: 'h', label: 'Hide it', run: transformer('hide') },
  { key: 'r', label: 'Collapse its recursion', run: transformer('recursion') },
  { key: 'l', label: 'Collapse its library', run: transformer('library') },
];

/** The things that can be done with the chosen function. */
export function functionActions() {
  const functionId = chosenFunction();
  if (functionId === undefined || profile.functions[functionId].isProgram) return [];
  const isRemovable = profile.frames.isRemovable[profile.frames.function.indexOf(functionId)];
  /** @type {Record<string, unknown>} */
  const applies = {
    s: !profile.comparison,
    h: isRemovable,
    r: isRemovable,
    l: profile.functions[functionId].library,
  };
  return FUNCTION_ACTIONS.filter(({ key }) => applies[key] ?? true).map((action) => ({
    ...action,
    label: action.key === 'l' ? `Collapse all of ${profile.functions[functionId].library}` : action.label,
    run: () => action.run(functionId),
  }));
}
