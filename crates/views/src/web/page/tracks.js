// Builds and draws the timeline's tracks.

import { drawLabel } from './dom.js';
import { bytes, count, percent, formatMetric, time } from './format.js';
import { processPreorder } from './profile.js';

/** @typedef {import('./profile.js').Profile} Profile */
/** @typedef {import('./profile.js').Metric} Metric */

/**
 * The visible time range, its width in pixels, and the metric and colours to draw it with.
 * @typedef {{from: number, to: number, width: number, metric: Metric, colours: import('./colour.js').Palette}} Viewport
 */

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string} note
 * @property {number} depth
 * @property {number[]} threads The threads that a click on the track selects.
 * @property {(context: CanvasRenderingContext2D, viewport: Viewport) => void} draw Draws from x = 0 to the viewport's width.
 * @property {(viewport: Viewport, x: number) => string[]} describe
 */

export const TRACK_HEIGHT = 22;
const PLOT_HEIGHT = TRACK_HEIGHT - 4;
const MAX_MARK_TRACKS = 12;
const MAX_LANES = 6;

/**
 * Distributes `value` evenly over the pixels from `left` to `right`.
 * @param {Float64Array} pixels
 * @param {number} left
 * @param {number} right
 * @param {number} value
 */
function spread(pixels, left, right, value) {
  for (let x = Math.max(0, Math.floor(left)); x < Math.min(pixels.length, right); x++) {
    pixels[x] += (value * (Math.min(right, x + 1) - Math.max(left, x))) / (right - left);
  }
}

/**
 * Sums `metric` by pixel. The first histogram is for rows without a wait cause, and one for each cause
 * follows.
 * @param {Metric} metric
 * @param {number[]} threads
 * @param {Viewport} viewport
 */
function histograms(metric, threads, { from, to, width }) {
  const byCause = ['', ...metric.causes].map(() => new Float64Array(Math.ceil(width)));
  const scale = width / (to - from);
  const { start, length, value, cause, firstRow, step } = metric;
  const isTime = metric.unit === 'microseconds';
  for (const thread of threads) {
    let busyUntil = -Infinity;
    for (let row = firstRow[thread]; row < firstRow[thread + 1]; row++) {
      let left = start[row];
      let right = start[row] + (length[row] || Math.max(step, isTime ? 0 : 1 / scale));
      // A sample stands for the time before it.
      if (isTime && length[row] === 0 && value[row] > step) {
        left = Math.max(right - value[row], Math.min(busyUntil, start[row]));
        right = Math.max(right, left + value[row] / 2);
        busyUntil = right;
      }
      if (right > from && left < to)
        spread(byCause[cause[row] + 1], (left - from) * scale, (right - from) * scale, value[row]);
    }
  }
  return byCause;
}

/**
 * Draws the activity of `threads` as bars, over a background that shows the main cause of their waits.
 * @param {Profile} profile
 * @param {number[]} threads
 * @returns {Pick<Track, 'draw' | 'describe'>}
 */
function activity(profile, threads) {
  const timed = (/** @type {string} */ name) =>
    profile.metrics.find((metric) => metric.name === name && metric.isTimed);
  /** @type {{viewport?: Viewport, shown?: Metric, bars: Float64Array, waits: Float64Array[]}} */
  let cached = { bars: new Float64Array(), waits: [] };
  const measure = (/** @type {Viewport} */ viewport) => {
    if (cached.viewport === viewport) return cached;
    const { metric } = viewport;
    const showsTime = metric.unit === 'microseconds' || metric.name === 'samples';
    const shown = (showsTime && timed('cpu')) || (metric.isTimed ? metric : timed('allocated'));
    const waits = showsTime && timed('wait');
    const bars = shown ? histograms(shown, threads, viewport)[0] : new Float64Array();
    return (cached = {
      viewport,
      shown,
      bars,
      waits: waits ? histograms(waits, threads, viewport).slice(1) : [],
    });
  };
  const causes = timed('wait')?.causes ?? [];
  /** @type {(waits: Float64Array[], x: number) => number} */
  const mainCause = (waits, x) =>
    waits.reduce((best, pixels, index) => (pixels[x] > (waits[best]?.[x] ?? 0) ? index : best), -1);
  return {
    draw(context, viewport) {
      const { shown, bars, waits } = measure(viewport);
      const microsPerPixel = (viewport.to - viewport.from) / viewport.width;
      for (let x = 0; x < viewport.width && waits.length > 0; x++) {
        const cause = mainCause(waits, x);
        if (cause < 0) continue;
        context.fillStyle = viewport.colours.cause(causes[cause]);
        context.fillRect(
          x,
          TRACK_HEIGHT - 2,
          1,
          -PLOT_HEIGHT * Math.min(1, waits[cause][x] / microsPerPixel),
        );
      }
      const max = bars.reduce((a, b) => Math.max(a, b), 0);
      const isTime = shown?.unit === 'microseconds';
      const fullScale = isTime
        ? microsPerPixel * Math.max(1, Math.min(threads.length, Math.round(max / microsPerPixel)))
        : max;
      context.fillStyle = viewport.colours.strong(isTime || shown?.name.endsWith('samples') ? 150 : 262);
      for (let x = 0; x < bars.length; x++) {
        if (bars[x] > 0)
          context.fillRect(
            x,
            TRACK_HEIGHT - 2,
            1,
            -Math.max(1, PLOT_HEIGHT * Math.min(1, bars[x] / fullScale)),
          );
      }
    },
    describe(viewport, x) {
      const { shown, bars, waits } = measure(viewport);
      const microsPerPixel = (viewport.to - viewport.from) / viewport.width;
      const cause = causes[mainCause(waits, x)];
      const running = () =>
        `Running: ${percent(Math.min(bars[x], microsPerPixel * threads.length), microsPerPixel)} of a CPU`;
      let amount = '';
      if (shown && bars[x] > 0)
        amount = shown.name === 'cpu' ? running() : `${shown.name}: ${formatMetric(bars[x], shown.unit)}`;
      return [amount, cause ? `Waiting: ${cause}` : ''];
    },
  };
}

/**
 * @param {import('./profile.js').Counter} counter
 * @returns {Track}
 */
function counterTrack({ name, isBytes, time: times, value }) {
  const min = value.reduce((a, b) => Math.min(a, b), 0);
  const max = value.reduce((a, b) => Math.max(a, b), 0);
  const formatValue = (/** @type {number} */ amount) => {
    if (isBytes) return bytes(amount);
    return Math.abs(amount) >= 1000 ? count(amount) : String(Number(amount.toPrecision(3)));
  };
  return {
    name,
    note: formatValue(max),
    depth: 0,
    threads: [],
    draw(context, { from, to, width, colours }) {
      const x = (/** @type {number} */ micros) =>
        Math.max(-2, Math.min(width + 2, ((micros - from) * width) / (to - from)));
      const y = (/** @type {number} */ amount) =>
        TRACK_HEIGHT - 2 - (PLOT_HEIGHT * (amount - min)) / (max - min || 1);
      const line = new Path2D();
      for (let index = 0; index < value.length; index++) {
        line.lineTo(x(times[index]), y(value[index]));
        line.lineTo(x(times[index + 1] ?? to), y(value[index]));
      }
      Object.assign(context, {
        strokeStyle: colours.strong(isBytes ? 262 : 205),
        fillStyle: colours.pale(isBytes ? 262 : 205, -6),
      });
      const area = new Path2D(line);
      area.lineTo(x(to), y(0));
      area.lineTo(x(times[0]), y(0));
      context.fill(area);
      context.stroke(line);
    },
    describe({ from, to, width }, x) {
      const index = times.findLastIndex((micros) => micros <= from + ((x + 1) * (to - from)) / width);
      return index < 0 ? [] : [formatValue(value[index])];
    },
  };
}

/**
 * @param {import('./profile.js').Marks} marks
 * @returns {Track[]}
 */
function markTracks({ kinds, kind, sender, start, length, count: counts, messages }) {
  /** Marks from different threads overlap, so each thread has its own lane in a kind's track. */
  const groups = kinds.map((name) => ({ name, first: -1, end: 0, total: 0, marks: 0, lanes: new Map() }));
  kind.forEach((index, row) => {
    const group = groups[index];
    if (group.first < 0) group.first = row;
    group.end = row + 1;
    group.total += length[row] * counts[row];
    group.marks += counts[row];
    if (!group.lanes.has(sender[row])) group.lanes.set(sender[row], group.lanes.size % MAX_LANES);
  });
  const largest = groups.filter((group) => group.marks > 0).sort((a, b) => b.total - a.total);
  return largest.slice(0, MAX_MARK_TRACKS).map(({ name, first, end, marks, lanes }) => ({
    name,
    note: count(marks),
    depth: 0,
    threads: [],
    draw(context, { from, to, width, colours }) {
      const scale = width / (to - from);
      const drawnLanes = new Uint8Array(Math.ceil(width));
      const height = Math.floor(PLOT_HEIGHT / Math.min(MAX_LANES, lanes.size));
      // The longest marks are drawn first, so that the marks nested in them stay visible.
      for (let row = end - 1; row >= first; row--) {
        const left = Math.max(0, (start[row] - from) * scale);
        const right = Math.min(width, (start[row] + length[row] - from) * scale);
        const lane = lanes.get(sender[row]);
        if (right < left || (right - left < 2 && drawnLanes[Math.floor(left)] & (1 << lane))) continue;
        drawnLanes[Math.floor(left)] |= 1 << lane;
        const hasLabel = lanes.size === 1 && right - left > 50;
        context.fillStyle = hasLabel ? colours.pale(35, 4) : colours.strong(35);
        context.fillRect(left, 2 + lane * height, Math.max(1, right - left - 1), height - 1);
        context.fillStyle = colours.foreground;
        if (hasLabel)
          drawLabel(
            context,
            `${time(length[row])} ${messages[row] ?? ''}`,
            left + 4,
            TRACK_HEIGHT / 2,
            right - left - 8,
          );
      }
    },
    describe({ from, to, width }, x) {
      const [left, right] = [x - 1, x + 2].map((edge) => from + (edge * (to - from)) / width);
      for (let row = first; row < end; row++) {
        if (start[row] < right && start[row] + length[row] >= left)
          return [time(length[row]), messages[row] ?? ''];
      }
      return [];
    },
  }));
}

/**
 * @param {Profile} profile
 * @returns {Track[]}
 */
function logTracks({ logs: { rows } }) {
  /** @type {(viewport: Viewport, log: import('./profile.js').Log) => number} */
  const xOf = ({ from, to, width }, log) => Math.floor(((log.time - from) * width) / (to - from));
  /** @type {Track} */
  const track = {
    name: 'Logs',
    note: count(rows.length),
    depth: 0,
    threads: [],
    draw(context, viewport) {
      for (const isSevere of [false, true]) {
        context.fillStyle = isSevere ? viewport.colours.strong(355) : viewport.colours.muted;
        const logs = rows.filter((log) => ['error', 'critical', 'warning'].includes(log.level) === isSevere);
        for (const x of new Set(logs.map((log) => xOf(viewport, log))))
          context.fillRect(x, 7, 2, TRACK_HEIGHT - 14);
      }
    },
    describe: (viewport, x) =>
      rows
        .filter((log) => Math.abs(xOf(viewport, log) - x) <= 2)
        .slice(0, 5)
        .map((log) => log.message),
  };
  return rows.length > 0 ? [track] : [];
}

/**
 * Each process gets a track. If it has several threads, each of them gets a track below that.
 * @param {Profile} profile
 * @param {boolean} hidesIdle
 */
function processTracks(profile, hidesIdle) {
  /** @type {Map<number, number[]>[]} Thread indices by process and TID. A TID has one for each program that it executed. */
  const members = profile.processes.map(() => new Map());
  profile.threads.forEach(({ process, tid, isIdle }, index) => {
    const hasRows = profile.metrics.some(({ firstRow }) => firstRow[index] < firstRow[index + 1]);
    if (hasRows && !(hidesIdle && isIdle))
      members[process].set(tid, [...(members[process].get(tid) ?? []), index]);
  });
  /** @type {(name: string, id: number, depth: number, threads: number[]) => Track} */
  const track = (name, id, depth, threads) => ({
    name,
    note: String(id),
    depth,
    threads,
    ...activity(profile, threads),
  });
  return processPreorder(profile).flatMap(({ index }) => {
    const { name, pid } = profile.processes[index];
    const threads = [...members[index]].sort((a, b) => a[0] - b[0]);
    const summary =
      threads.length > 0
        ? [
            track(
              name,
              pid,
              0,
              threads.flatMap(([, indices]) => indices),
            ),
          ]
        : [];
    const threadTracks = threads.map(([tid, all]) =>
      track(profile.threads[all[all.length - 1]].name, tid, 1, all),
    );
    return threads.length > 1 ? [...summary, ...threadTracks] : summary;
  });
}

/**
 * @param {Profile} profile
 * @param {boolean} hidesIdle
 * @returns {Track[]}
 */
export function allTracks(profile, hidesIdle) {
  const counters = (/** @type {boolean} */ isSystemWide) =>
    profile.counters.filter((counter) => counter.isSystemWide === isSystemWide).map(counterTrack);
  const processes = processTracks(profile, hidesIdle);
  const threads = processes.filter((track) => track.depth === 0).flatMap((track) => track.threads);
  const hasSeveralProcesses = processes.filter((track) => track.depth === 0).length > 1;
  const summary = hasSeveralProcesses
    ? [{ name: 'All processes', note: '', depth: 0, threads, ...activity(profile, threads) }]
    : [];
  return [
    ...summary,
    ...counters(false),
    ...markTracks(profile.marks),
    ...logTracks(profile),
    ...processes,
    ...counters(true),
  ];
}
