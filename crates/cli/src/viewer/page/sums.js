// Adds up the rows that are selected. Every panel draws from the result.

/** @typedef {import('./profile.js').Profile} Profile */
/** @typedef {import('./profile.js').Metric} Metric */
/** @typedef {ReturnType<typeof sumUp>} Sums */

/**
 * @param {Profile} profile
 * @param {Metric} metric
 * @param {number[]} range
 * @param {boolean[]} isKept For each thread.
 */
export function sumUp(profile, metric, range, isKept) {
  const [from, to] = range.length > 0 ? range : [-Infinity, Infinity];
  const { start, length, value, leaf, firstRow, isTimed } = metric;
  const [leaves, threads] = [new Float64Array(profile.leaves.call.length), new Float64Array(isKept.length)];
  isKept.forEach((keeps, thread) => {
    let sum = 0;
    for (let row = firstRow[thread]; keeps && row < firstRow[thread + 1]; row++) {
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
  const own = new Float64Array(parent.length);
  for (let index = 0; index < leaves.length; index++) own[profile.leaves.call[index]] += leaves[index];
  const totals = own.slice();
  for (let call = parent.length - 1; call >= 0; call--)
    if (parent[call] >= 0) totals[parent[call]] += totals[call];
  const total = threads.reduce((sum, more) => sum + more, 0);
  return { profile, metric, from, to, isKept, leaves, threads, own, totals, total };
}

/**
 * For each group, the value of the stacks that have a call of it. A stack counts once, however many it has.
 * @param {Sums} sums
 * @param {(call: number) => number} groupOf Below the number of functions, or -1 for none.
 */
export function totalsBy({ profile, totals }, groupOf) {
  const { end } = profile.calls;
  const [result, countedTo] = [
    new Float64Array(profile.functions.length),
    new Int32Array(profile.functions.length),
  ];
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
 * A test of texts. A search is a pattern, or plain text, and minds case only if it has a capital.
 * @param {string} search
 * @returns {(text: string) => boolean}
 */
export function matcher(search) {
  const fold = (/** @type {string} */ text) => (search === search.toLowerCase() ? text.toLowerCase() : text);
  try {
    const pattern = new RegExp(search);
    return (text) => fold(text).includes(search) || pattern.test(fold(text));
  } catch {
    return (text) => fold(text).includes(search);
  }
}

/**
 * A test of who sent a mark or a log. One whose thread is not known passes with any of its process.
 * @param {Sums} sums
 * @returns {(sender: import('./profile.js').Sender) => boolean}
 */
export function senderTest({ profile, isKept }) {
  if (isKept.every(Boolean)) return () => true;
  const kept = profile.threads.filter((_, index) => isKept[index]);
  const ids = new Set(
    kept.flatMap((it) => [it.tid, 0].map((tid) => `${profile.processes[it.process].pid},${tid}`)),
  );
  return (sender) => ids.has(sender.join());
}
