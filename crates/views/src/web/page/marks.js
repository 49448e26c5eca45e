// The marks tab: the count and the durations of each kind of mark.

import { make } from './dom.js';
import { count, time } from './format.js';
import { change, showSpan, state } from './state.js';
import { matcher, senderFilter } from './sums.js';
import { Table } from './table.js';

const HISTOGRAM_BUCKETS = 16;
const HISTOGRAM_BARS = '·▁▂▃▄▅▆▇█';

/** @typedef {{name: string, count: number, total: number, median: number, p99: number, max: number, histogram: string, longest: number[]}} MarkRow */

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
 * The rows of the marks that start inside the selection, by their titles. Each list is sorted by length.
 * @param {import('./sums.js').Sums} sums
 */
function groupMarks(sums) {
  const { kinds, senders, kind, sender, start, messages } = sums.profile.marks;
  const isWanted = senders.map(senderFilter(sums));
  /** @type {Map<string, number[]>} */
  const groups = new Map();
  for (let row = 0; row < kind.length; row++) {
    if (!isWanted[sender[row]] || start[row] < sums.from || start[row] >= sums.to) continue;
    const key = state.groupBy === '' ? '' : groupingKey(messages[row] ?? '', state.groupBy);
    const title = key === '' ? kinds[kind[row]] : `${kinds[kind[row]]} ${key}`;
    if (!groups.get(title)?.push(row)) groups.set(title, [row]);
  }
  return [...groups];
}

/**
 * Summarises each group of marks. Percentiles use the nearest rank, and histograms share one log scale.
 * @param {import('./sums.js').Sums} sums
 */
function markRows(sums) {
  const { count: counts, start, length } = sums.profile.marks;
  const groups = groupMarks(sums);
  const extremes = groups.flatMap(([, rows]) => [length[rows[0]], length[rows[rows.length - 1]]]);
  const longest = extremes.reduce((most, value) => Math.max(most, value), 0);
  const shortest = extremes.reduce((least, value) => (value > 0 ? Math.min(least, value) : least), longest);
  const bucketOf = (/** @type {number} */ value) => {
    const position = Math.log(value / shortest) / Math.log(longest / shortest);
    return Math.max(0, Math.min(HISTOGRAM_BUCKETS - 1, Math.floor(position * HISTOGRAM_BUCKETS) || 0));
  };
  /** @type {MarkRow[]} */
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
      longest: [start[last], start[last] + length[last]],
    };
  });
  return { summaries, shortest, longest };
}

/** @returns {import('./main.js').Panel} */
export function marksPanel() {
  /** @type {(title: string, value: (row: MarkRow) => number, format?: typeof time) => import('./table.js').Column<MarkRow>} */
  const numericColumn = (title, value, format = time) => ({
    title,
    width: '100px',
    value,
    text: (row) => format(value(row)),
  });
  const table = new Table(
    'Marks',
    [
      numericColumn('Count', (row) => row.count, count),
      numericColumn('Total', (row) => row.total),
      numericColumn('Median', (row) => row.median),
      numericColumn('p99', (row) => row.p99),
      numericColumn('Max', (row) => row.max),
      { title: 'Histogram', width: '150px', text: (row) => row.histogram, style: () => 'histogram' },
      { title: 'Mark', width: '1fr', text: (/** @type {MarkRow} */ row) => row.name },
    ],
    'Total',
  );
  table.onActivate = ({ longest }, key) => {
    if (key === 'Enter') showSpan(longest);
  };
  const hint = make('span');
  const groupBy = make('input');
  Object.assign(groupBy, { id: 'group-by', placeholder: 'message, or a field', spellcheck: false });
  groupBy.addEventListener('input', () => change({ groupBy: groupBy.value }, false));
  groupBy.addEventListener('keydown', (event) => event.stopPropagation());
  const label = make('label', '', 'Group by ', groupBy, ' ');
  return {
    element: make('div', 'column', table.element, make('div', 'hint', label, hint)),
    update({ sums }) {
      const matches = matcher(state.search);
      const hasAny = sums.profile.marks.kind.length > 0;
      const noMarksText =
        'The capture has no marks. A program sends them with the syscap crate, its C library or Sysprof’s collector.';
      const { summaries, shortest, longest } = markRows(sums);
      groupBy.value = state.groupBy;
      label.hidden = sums.profile.marks.messages.length === 0;
      hint.textContent = `Histograms go from ${time(shortest)} to ${time(longest)}, on a log scale. Double-click or Enter shows what ran during the longest mark of a row.`;
      table.setRows(
        summaries.filter((row) => matches(row.name)),
        hasAny ? 'No mark starts inside the selection and matches the search.' : noMarksText,
      );
    },
  };
}
