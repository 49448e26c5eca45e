// Works out which metric, time and threads the state selects.

import { markWindows, selectedMark } from './marks.js';
import { profile } from './profile.js';
import { state } from './state.js';

/**
 * @typedef {object} Scope
 * @property {import('./profile.js').Metric} metric
 * @property {number} from
 * @property {number} to
 * @property {boolean} isWidened Whether the time is longer than the selected one, because of the metric's step.
 * @property {(thread: number) => number[][]} windowsOf The sorted times that count for a thread.
 */

export function currentMetric() {
  const named = (/** @type {string} */ name) => profile.metrics.find((metric) => metric.name === name);
  return named(state.metric) ?? named(profile.defaultMetric) ?? profile.metrics[0];
}

export function selectedRange() {
  return state.range.length > 0 ? state.range : [-Infinity, Infinity];
}

/** The part of the capture that the timeline shows. */
export function visibleRange() {
  const from = Math.max(0, state.view[0]);
  const to = Math.min(profile.duration, state.view[1]);
  return from < to ? [from, to] : [0, profile.duration];
}

/**
 * Widens a range to the nearest times at which the metric's sums are exact.
 * @param {import('./profile.js').Metric} metric
 * @param {number[]} range
 */
export function widenToSteps({ step }, [from, to]) {
  if (step === 0) return [from, to];
  const { markEnds } = profile;
  return [
    Math.max(Math.floor(from / step) * step, markEnds.findLast((end) => end <= from) ?? -Infinity),
    Math.min(Math.ceil(to / step) * step, markEnds.find((end) => end >= to) ?? Infinity),
  ];
}

/** @returns {Scope} */
export function currentScope() {
  const metric = currentMetric();
  const range = metric.isTimed ? selectedRange() : [-Infinity, Infinity];
  const [from, to] = widenToSteps(metric, range);
  const mark = selectedMark();
  const windows = mark !== undefined && metric.isTimed ? markWindows(mark) : undefined;
  let isWidened = from !== range[0] || to !== range[1];
  for (const spans of windows?.values() ?? []) {
    const widened = spans.splice(0).map((span) => ({ span, wide: widenToSteps(metric, span) }));
    for (const { span, wide } of widened) {
      isWidened ||= wide.join() !== span.join();
      const last = spans.at(-1);
      if (last && wide[0] <= last[1]) last[1] = Math.max(last[1], wide[1]);
      else spans.push(wide);
    }
  }
  const selected = new Set(state.threads);
  /** @type {Scope['windowsOf']} */
  const windowsOf = (thread) => {
    if (state.hideIdle && profile.threads[thread]?.isIdle) return [];
    if (windows) return windows.get(thread) ?? [];
    return selected.size === 0 || selected.has(thread) ? [[from, to]] : [];
  };
  return { metric, from, to, isWidened, windowsOf };
}

/**
 * Returns the fraction of a row's value that lies inside sorted windows.
 * @param {number[][]} windows
 * @param {number} start
 * @param {number} length
 */
export function shareInside(windows, start, length) {
  let first = 0;
  for (let end = windows.length; first < end;) {
    const middle = (first + end) >> 1;
    if (windows[middle][1] <= start) first = middle + 1;
    else end = middle;
  }
  if (length === 0) return Number(first < windows.length && windows[first][0] <= start);
  let inside = 0;
  for (let index = first; index < windows.length && windows[index][0] < start + length; index++)
    inside += Math.min(windows[index][1] - start, length) - Math.max(windows[index][0] - start, 0);
  return inside / length;
}

/**
 * Returns a predicate for whether the sender of a mark or log is selected. A sender with an unknown
 * thread passes if any thread of its process is selected. Hiding idle threads hides none of their events.
 * @returns {(sender: import('./profile.js').Sender) => boolean}
 */
export function senderFilter() {
  if (state.threads.length === 0) return () => true;
  const kept = state.threads.flatMap((index) => profile.threads[index] ?? []);
  const ids = new Set(
    kept.flatMap((thread) => [thread.tid, 0].map((tid) => `${profile.processes[thread.process].pid},${tid}`)),
  );
  const mark = selectedMark();
  if (mark !== undefined) ids.add(profile.marks.senders[profile.marks.sender[mark]].join());
  return (sender) => ids.has(sender.join());
}
