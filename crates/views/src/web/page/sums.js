// Sums the selected rows of a metric. Every panel draws from the result.

/** @typedef {import('./profile.js').Profile} Profile */
/** @typedef {import('./profile.js').Metric} Metric */
/** @typedef {ReturnType<typeof sumRows>} Sums */

/**
 * @param {Profile} profile
 * @param {Metric} metric
 * @param {number[]} range
 * @param {boolean[]} isKept Whether each thread is selected.
 */
export function sumRows(profile, metric, range, isKept) {
  const [from, to] = range.length > 0 ? range : [-Infinity, Infinity];
  const { start, length, value, leaf, firstRow, isTimed } = metric;
  const leaves = new Float64Array(profile.leaves.call.length);
  const threads = new Float64Array(isKept.length);
  isKept.forEach((isSelected, thread) => {
    let sum = 0;
    for (let row = firstRow[thread]; isSelected && row < firstRow[thread + 1]; row++) {
      let kept = value[row];
      if (length[row] > 0) {
        kept *=
          Math.max(0, Math.min(to, start[row] + length[row]) - Math.max(from, start[row])) / length[row];
      } else if (isTimed && (start[row] < from || start[row] >= to)) {
        continue;
      }
      leaves[leaf[row]] += kept;
      sum += kept;
    }
    threads[thread] = sum;
  });

  const { parent } = profile.calls;
  const selfValues = new Float64Array(parent.length);
  for (let index = 0; index < leaves.length; index++) selfValues[profile.leaves.call[index]] += leaves[index];
  const totals = selfValues.slice();
  for (let call = parent.length - 1; call >= 0; call--)
    if (parent[call] >= 0) totals[parent[call]] += totals[call];
  const total = threads.reduce((sum, threadSum) => sum + threadSum, 0);
  return { profile, metric, from, to, isKept, leaves, threads, selfValues, totals, total };
}

/**
 * For each group, sums the stacks that contain a call in that group. A stack counts once, even if it
 * contains several such calls.
 * @param {Sums} sums
 * @param {(call: number) => number} groupOf Returns an index below the number of functions, or -1 for no group.
 */
export function totalsBy({ profile, totals }, groupOf) {
  const { end } = profile.calls;
  const result = new Float64Array(profile.functions.length);
  const countedTo = new Int32Array(profile.functions.length);
  for (let call = 0; call < end.length; call = totals[call] > 0 ? call + 1 : end[call]) {
    const group = groupOf(call);
    if (group >= 0 && call >= countedTo[group]) {
      result[group] += totals[call];
      countedTo[group] = end[call];
    }
  }
  return result;
}

/**
 * Returns a predicate that matches `search` as plain text or as a regular expression. It is
 * case-sensitive only if `search` contains a capital letter.
 * @param {string} search
 * @returns {(text: string) => boolean}
 */
export function matcher(search) {
  const foldCase = (/** @type {string} */ text) =>
    search === search.toLowerCase() ? text.toLowerCase() : text;
  try {
    const pattern = new RegExp(search);
    return (text) => foldCase(text).includes(search) || pattern.test(foldCase(text));
  } catch {
    return (text) => foldCase(text).includes(search);
  }
}

/**
 * Returns a predicate for whether the sender of a mark or log is selected. A sender with an unknown
 * thread passes if any thread of its process is selected.
 * @param {Sums} sums
 * @returns {(sender: import('./profile.js').Sender) => boolean}
 */
export function senderFilter({ profile, isKept }) {
  if (isKept.every(Boolean)) return () => true;
  const kept = profile.threads.filter((_, index) => isKept[index]);
  const ids = new Set(
    kept.flatMap((thread) => [thread.tid, 0].map((tid) => `${profile.processes[thread.process].pid},${tid}`)),
  );
  return (sender) => ids.has(sender.join());
}
