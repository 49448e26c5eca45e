// Single marks: their time, their threads and their descriptions.

import { count, time } from '../ui/format.js';
import { profile } from './profile.js';
import { state } from './state.js';
import { senderName, threadsOfSender } from './threads.js';

/** Adds a length to a time, and removes the rounding error, so that equal times compare equal. */
const timeAfter = (/** @type {number} */ start, /** @type {number} */ length) =>
  Math.round((start + length) * 1e3) / 1e3;

/** @param {number} row */
export function markSpan(row) {
  const { start, length } = profile.marks;
  return [start[row], timeAfter(start[row], length[row])];
}

/** The row of the selected mark, if there is one. */
export function selectedMark() {
  return profile.marks.count[state.mark[0]] === 1 ? state.mark[0] : undefined;
}

/**
 * Returns the times in which each thread worked on a mark, or nothing if the mark's thread is unknown. A span of
 * an asynchronous task may have run on several threads.
 * @param {number} row
 */
export function markWindows(row) {
  const { senders, sender, stretchCount, stretches } = profile.marks;
  if (senders[sender[row]][1] === 0) return undefined;
  /** @type {Map<number, number[][]>} */
  const windows = new Map();
  /** @type {(from: number, span: number[]) => void} */
  const add = (from, span) => {
    for (const thread of threadsOfSender(senders[from]))
      if (!windows.get(thread)?.push(span)) windows.set(thread, [span]);
  };
  if (stretchCount[row] < 0) add(sender[row], markSpan(row));
  const first = stretchCount.subarray(0, row).reduce((sum, length) => sum + Math.max(0, length), 0);
  for (let index = first; index < first + stretchCount[row]; index++) {
    const start = stretches.start[index];
    add(stretches.sender[index], [start, timeAfter(start, stretches.length[index])]);
  }
  for (const spans of windows.values()) spans.sort((a, b) => a[0] - b[0]);
  return windows;
}

/** @param {number} row */
export function markTitle(row) {
  const { kinds, kind, messages } = profile.marks;
  return `${kinds[kind[row]]} ${messages[row]}`.trimEnd();
}

/**
 * Returns the lines of a mark's tooltip.
 * @param {number} row
 */
export function describeMark(row) {
  const { senders, sender, length, count: counts } = profile.marks;
  const thread = senderName(senders[sender[row]]);
  if (counts[row] > 1)
    return [markTitle(row), `${count(counts[row])} marks of about ${time(length[row])} on ${thread}`];
  return [markTitle(row), `${time(length[row])} on ${thread}`, length[row] > 0 ? 'Click to select' : ''];
}
