// Sums the selected rows of a metric. Every panel draws from the result.

import { costsBy, inPreorder, withTotals } from './preorder.js';
import { profile } from './profile.js';
import { currentScope, shareInside } from './scope.js';
import { currentShown } from './shown.js';
import { state } from './state.js';

/**
 * In a comparison, `sides` has the costs before and after. The other figures are then only widths to draw with.
 * @typedef {{selfValue: number, total: number, sides?: Cost[]}} Cost
 */

/**
 * The sums over the call tree. `stackValues` has the sum of each recorded stack, and `threads` that of each thread.
 * @typedef {import('./preorder.js').TreeSums & import('./scope.js').Scope & {shown: import('./shown.js').Shown, stackValues: Float64Array, threads: Float64Array, total: number, sides?: Sums[]}} Sums
 */

/**
 * @param {import('./preorder.js').PreorderTree} tree
 * @param {Int32Array} nodeOfStack
 * @param {Float64Array} stackValues
 */
function sumOnto(tree, nodeOfStack, stackValues) {
  const selfValues = new Float64Array(tree.key.length);
  for (let stack = 0; stack < stackValues.length; stack++)
    if (stackValues[stack] > 0) selfValues[nodeOfStack[stack]] += stackValues[stack];
  return withTotals(tree, selfValues);
}

/**
 * @param {import('./scope.js').Scope} scope
 * @param {import('./shown.js').Shown} shown
 * @returns {Sums}
 */
function sumRows(scope, shown) {
  const { start, length, value, stack, firstRow } = scope.metric;
  const { callOfStack, dropsStacks } = shown;
  const stackValues = new Float64Array(callOfStack.length);
  const threads = new Float64Array(firstRow.length - 1).map((_, thread) => {
    const windows = scope.windowsOf(thread);
    if (windows.length === 0) return 0;
    const from = windows[0][0];
    const to = windows[windows.length - 1][1];
    const endRow = firstRow[thread + 1];
    let sum = 0;
    for (let row = firstRow[thread]; row < endRow && start[row] < to; row++) {
      let kept = value[row];
      if (length[row] > 0 || windows.length > 1) kept *= shareInside(windows, start[row], length[row]);
      else if (start[row] < from) continue;
      if (dropsStacks && callOfStack[stack[row]] < 0) continue;
      stackValues[stack[row]] += kept;
      sum += kept;
    }
    return sum;
  });
  const total = threads.reduce((sum, threadSum) => sum + threadSum, 0);
  return { ...scope, ...sumOnto(shown.calls, callOfStack, stackValues), shown, stackValues, threads, total };
}

/**
 * Each stack is as wide as the larger of its two values, so that code that has disappeared is still visible.
 * @param {import('./scope.js').Scope} scope
 * @param {import('./shown.js').Shown} shown
 * @returns {Sums}
 */
function sumComparison(scope, shown) {
  const sides = [0, 1].map((side) =>
    sumRows({ ...scope, windowsOf: (thread) => (thread === side ? [[-Infinity, Infinity]] : []) }, shown),
  );
  const widths = sides[0].selfValues.map((before, call) => Math.max(before, sides[1].selfValues[call]));
  const total = widths.reduce((sum, width) => sum + width, 0);
  return { ...sides[1], ...withTotals(shown.calls, widths), total, sides };
}

/** @type {{key: string, sums: Sums} | undefined} */
let cachedSums;

export function currentSums() {
  const key = JSON.stringify([state.metric, state.range, state.threads, state.mark, state.hideIdle]);
  const shown = currentShown();
  if (cachedSums?.key !== key || cachedSums.sums.shown !== shown)
    cachedSums = { key, sums: (profile.comparison ? sumComparison : sumRows)(currentScope(), shown) };
  return cachedSums.sums;
}

/**
 * Returns a function that computes its result only once for each `Sums`.
 * @template Result
 * @param {(sums: Sums) => Result} compute
 * @returns {(sums: Sums) => Result}
 */
export function oncePerSums(compute) {
  const results = new WeakMap();
  return (sums) => results.get(sums) ?? results.set(sums, compute(sums)).get(sums);
}

/**
 * Sums the calls by group, and returns a function that gives a group's cost.
 * @param {Sums} sums
 * @param {(call: number) => number} groupOf Returns an index below the number of functions, or -1 for no group.
 * @returns {(group: number) => Cost}
 */
export function callCosts(sums, groupOf) {
  const { selfValues, totals } = costsBy(sums, profile.functions.length, groupOf);
  const sides = sums.sides?.map((side) => callCosts(side, groupOf));
  return (group) => ({
    selfValue: selfValues[group],
    total: totals[group],
    sides: sides?.map((costOf) => costOf(group)),
  });
}

export const functionCosts = oncePerSums((sums) => callCosts(sums, (call) => sums.tree.key[call]));

const frameSums = oncePerSums(({ shown, stackValues }) => {
  const { tree, nodeOfStack } = shown.byFrame();
  return sumOnto(tree, nodeOfStack, stackValues);
});

/** @type {ReturnType<typeof inPreorder> | undefined} */
let recordedStacks;

/** The costs of addresses. They come from the recorded stacks, since a hidden inline frame may hold the address. */
export const addressCosts = oncePerSums(({ stackValues }) => {
  const { tree, indexOf } = (recordedStacks ??= inPreorder(profile.stacks.parent, profile.stacks.frame));
  return groupCosts(sumOnto(tree, indexOf, stackValues), profile.frames.address);
});

/** @type {(sums: Sums, groupOfFrame: Int32Array) => (group: number) => Cost} */
export const frameCosts = (sums, groupOfFrame) => groupCosts(frameSums(sums), groupOfFrame);

/**
 * Sums the frames by group, and returns a function that gives a group's cost.
 * @param {import('./preorder.js').TreeSums} byFrame
 * @param {Int32Array} groupOfFrame An index below the number of frames, or -1 for no group.
 * @returns {(group: number) => Cost}
 */
function groupCosts(byFrame, groupOfFrame) {
  const { selfValues, totals } = costsBy(
    byFrame,
    groupOfFrame.length,
    (node) => groupOfFrame[byFrame.tree.key[node]],
  );
  return (group) => ({ selfValue: selfValues[group], total: totals[group] });
}
