// Groups the selected marks, and summarises the durations in each group.

import { markTitle } from '../model/marks.js';
import { profile } from '../model/profile.js';
import { selectedRange, senderFilter } from '../model/scope.js';
import { state } from '../model/state.js';

const HISTOGRAM_BUCKETS = 16;
const HISTOGRAM_BARS = '·▁▂▃▄▅▆▇█';

/** @typedef {{name: string, count: number, total: number, median: number, p99: number, max: number, histogram: string, rows: number[]}} MarkGroup */

/**
 * The part of a message by which marks are grouped: all of it, or the value of one field.
 * @param {string} message
 * @param {string} field
 */
function groupingKey(message, field) {
  if (field === 'message') return message;
  const start = ` ${message}`.lastIndexOf(` ${field}=`);
  if (start < 0) return '';
  const value = message.slice(start + field.length + 1);
  return /^"((?:\\.|[^"\\])*)/.exec(value)?.[1] ?? value.split(/ [\w.]+=/)[0];
}

/**
 * The rows of the marks that start inside the selection and match the search, by their titles. Each list is sorted by length.
 * @param {import('../model/search.js').Search} search
 */
function groupMarks(search) {
  const { kinds, senders, kind, sender, start, messages } = profile.marks;
  const isWanted = senders.map(senderFilter());
  const [from, to] = selectedRange();
  /** @type {Map<string, number[]>} */
  const groups = new Map();
  for (let row = 0; row < kind.length; row++) {
    if (!isWanted[sender[row]] || start[row] < from || start[row] >= to) continue;
    if (search.isMatch && !search.matches(markTitle(row))) continue;
    const key =
      state.groupBy === '' || !profile.marks.hasAllMessages ? '' : groupingKey(messages[row], state.groupBy);
    const title = key === '' ? kinds[kind[row]] : `${kinds[kind[row]]} ${key}`;
    if (!groups.get(title)?.push(row)) groups.set(title, [row]);
  }
  return [...groups];
}

/**
 * Summarises each group of marks. Percentiles use the nearest rank, and histograms share one log scale.
 * @param {import('../model/search.js').Search} search
 */
export function summariseMarks(search) {
  const { count: counts, length } = profile.marks;
  const groups = groupMarks(search);
  const extremes = groups.flatMap(([, rows]) => [length[rows[0]], length[rows[rows.length - 1]]]);
  const longest = extremes.reduce((most, value) => Math.max(most, value), 0);
  const shortest = extremes.reduce((least, value) => (value > 0 ? Math.min(least, value) : least), longest);
  const bucketOf = (/** @type {number} */ value) => {
    const position = Math.log(value / shortest) / Math.log(longest / shortest);
    return Math.max(0, Math.min(HISTOGRAM_BUCKETS - 1, Math.floor(position * HISTOGRAM_BUCKETS) || 0));
  };
  /** @type {MarkGroup[]} */
  const summaries = groups.map(([name, rows]) => {
    const markCount = rows.reduce((sum, row) => sum + counts[row], 0);
    const last = rows[rows.length - 1];
    const durationAt = (/** @type {number} */ percentile) => {
      let remaining = Math.ceil((markCount * percentile) / 100);
      return length[rows.find((row) => (remaining -= counts[row]) <= 0) ?? last];
    };
    const buckets = new Float64Array(HISTOGRAM_BUCKETS);
    for (const row of rows) buckets[bucketOf(length[row])] += counts[row];
    const step = Math.max(...buckets) / (HISTOGRAM_BARS.length - 1);
    return {
      name,
      count: markCount,
      total: rows.reduce((sum, row) => sum + counts[row] * length[row], 0),
      median: durationAt(50),
      p99: durationAt(99),
      max: length[last],
      histogram: Array.from(buckets, (value) => HISTOGRAM_BARS[Math.ceil(value / step)]).join(''),
      rows,
    };
  });
  return { summaries, shortest, longest };
}
