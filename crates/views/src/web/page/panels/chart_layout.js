// Lays out one thread's stacks and marks in time order.

import { markSpan } from '../model/marks.js';
import { profile } from '../model/profile.js';
import { shareInside } from '../model/scope.js';

/** A gap of up to this many sampling periods comes from sampling itself, and ends no slice. */
const MAX_GAP_SAMPLES = 1.5;
/** Nor does a gap of up to this share of the time in view, so that preemptions do not shred the chart. */
const MAX_GAP_SHARE = 0.01;

/**
 * A stretch of time in which a call stayed on the stack. `value` is the metric's sum in it.
 * @typedef {{call: number, start: number, end: number, value: number}} Slice
 */

/**
 * Returns the time that one unit of the metric stands for. For a count of samples, that is the median gap.
 * @param {import('../model/profile.js').Metric} metric
 * @param {number[]} rows
 */
function microsPerUnit({ unit, start, value }, rows) {
  if (unit === 'microseconds') return 1;
  const gaps = Float64Array.from(rows.slice(1, 2000), (row, index) => start[row] - start[rows[index]]).sort();
  const mean =
    (start[rows[rows.length - 1]] - start[rows[0]]) / rows.reduce((sum, row) => sum + value[row], 0);
  return gaps[gaps.length >> 1] || mean || 1;
}

/**
 * Returns the slices at each depth, from left to right.
 * @param {import('../model/sums.js').Sums} sums
 * @param {import('../model/threads.js').Task} task
 * @param {number} viewMicros
 */
export function chartSlices({ metric, shown, tree, windowsOf }, task, viewMicros) {
  const { start, length, value, stack, firstRow, step, cause, causes } = metric;
  const smallGap = MAX_GAP_SHARE * viewMicros;
  /** @type {{row: number, kept: number}[]} */
  const rows = [];
  for (const thread of task.threads) {
    const windows = windowsOf(thread);
    for (let row = firstRow[thread]; row < firstRow[thread + 1]; row++) {
      const kept = value[row] * shareInside(windows, start[row], length[row]);
      const isPreemption = causes[cause[row]] === 'waiting for a CPU' && length[row] <= smallGap;
      if (kept > 0 && !isPreemption && shown.callOfStack[stack[row]] >= 0) rows.push({ row, kept });
    }
  }
  rows.sort((a, b) => start[a.row] - start[b.row]);
  const scale = microsPerUnit(
    metric,
    rows.map(({ row }) => row),
  );

  /** @type {Slice[][]} */
  const levels = [];
  /** @type {Slice[]} The slices of the previous row, outermost first. */
  const open = [];
  let previousEnd = -Infinity;
  const firstSample = rows.find(({ row }) => length[row] === 0);
  const maxGap = step || MAX_GAP_SAMPLES * scale * (firstSample ? value[firstSample.row] : 0);
  for (const { row, kept } of rows) {
    const duration = length[row] || value[row] * scale;
    // A sample stands for the time before it. The sums of one step have no order, and follow each other.
    const isSample = length[row] === 0 && step === 0;
    const left = Math.max(previousEnd, isSample ? start[row] - duration : start[row]);
    const right = Math.max(
      left,
      isSample ? start[row] : length[row] > 0 ? start[row] + duration : left + duration,
    );
    const leaf = shown.callOfStack[stack[row]];
    const isOpen = (/** @type {Slice} */ { call }) => call <= leaf && leaf < tree.end[call];
    if (left - previousEnd > Math.max(maxGap, smallGap)) open.length = 0;
    while (open.length > 0 && !isOpen(open[open.length - 1])) open.pop();
    const entered = [];
    for (let call = leaf; call !== (open.at(-1)?.call ?? -1); call = tree.parent[call]) entered.push(call);
    for (const call of entered.reverse()) {
      const slice = { call, start: left, end: right, value: 0 };
      (levels[open.length] ??= []).push(slice);
      open.push(slice);
    }
    for (const slice of open) {
      slice.end = right;
      slice.value += kept;
    }
    previousEnd = right;
  }
  return levels;
}

/** The most rows of marks above the chart. */
const MAX_MARK_LEVELS = 8;

/**
 * Returns the rows of the thread's marks at each level of nesting.
 * @param {import('../model/threads.js').Task} task
 * @param {number[]} range
 */
export function chartMarks(task, [from, to]) {
  const { senders, sender, start, length } = profile.marks;
  const { pid } = profile.processes[task.process];
  const isOwn = senders.map((it) => it[0] === pid && (it[1] === task.tid || it[1] === 0));
  const rows = [];
  for (let row = 0; row < sender.length; row++)
    if (isOwn[sender[row]] && start[row] < to && start[row] + length[row] >= from) rows.push(row);
  rows.sort((a, b) => start[a] - start[b] || length[b] - length[a]);
  /** @type {number[][]} */
  const levels = [];
  for (const row of rows) {
    const free = levels.findIndex((level) => markSpan(level[level.length - 1])[1] <= start[row]);
    (levels[free >= 0 ? free : Math.min(levels.length, MAX_MARK_LEVELS - 1)] ??= []).push(row);
  }
  return levels;
}
