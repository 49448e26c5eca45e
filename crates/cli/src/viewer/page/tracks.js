// The timeline's tracks: what each is, and how it is drawn.

import { label } from './dom.js';
import { bytes, count, percent, show, time } from './format.js';
import { family } from './profile.js';

/** @typedef {import('./profile.js').Profile} Profile */
/** @typedef {import('./profile.js').Metric} Metric */

/**
 * The time that is shown, over so many pixels.
 * @typedef {{from: number, to: number, width: number, metric: Metric, colours: import('./colour.js').Palette}} Stage
 */

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string} note
 * @property {number} depth
 * @property {number[]} threads Those that a click on it selects.
 * @property {(context: CanvasRenderingContext2D, stage: Stage) => void} draw From 0 to the stage's width.
 * @property {(stage: Stage, x: number) => string[]} describe
 */

export const TRACK_HEIGHT = 22;
const PLOT_HEIGHT = TRACK_HEIGHT - 4;
const MOST_MARK_TRACKS = 12;
const MOST_LANES = 6;

/**
 * Adds `value` to the pixels from `left` to `right`, evenly.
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
 * For each cause, with none first, how much of `metric` falls on each pixel.
 * @param {Metric} metric
 * @param {number[]} threads
 * @param {Stage} stage
 */
function histograms(metric, threads, { from, to, width }) {
  const [all, scale] = [
    ['', ...metric.causes].map(() => new Float64Array(Math.ceil(width))),
    width / (to - from),
  ];
  const { start, length, value, cause, firstRow, step } = metric;
  const isTime = metric.unit === 'microseconds';
  for (const thread of threads) {
    let busyUntil = -Infinity;
    for (let row = firstRow[thread]; row < firstRow[thread + 1]; row++) {
      let [left, right] = [start[row], start[row] + (length[row] || Math.max(step, isTime ? 0 : 1 / scale))];
      // A sample stands for the time before it.
      if (isTime && length[row] === 0 && value[row] > step) {
        left = Math.max(right - value[row], Math.min(busyUntil, start[row]));
        right = Math.max(right, left + value[row] / 2);
        busyUntil = right;
      }
      if (right > from && left < to)
        spread(all[cause[row] + 1], (left - from) * scale, (right - from) * scale, value[row]);
    }
  }
  return all;
}

/**
 * @param {Profile} profile
 * @param {number[]} threads
 * @returns {Pick<Track, 'draw' | 'describe'>}
 */
function activity(profile, threads) {
  const timed = (/** @type {string} */ name) => profile.metrics.find((it) => it.name === name && it.isTimed);
  /** @type {{stage?: Stage, shown?: Metric, bars: Float64Array, waits: Float64Array[]}} */
  let known = { bars: new Float64Array(), waits: [] };
  const measure = (/** @type {Stage} */ stage) => {
    if (known.stage === stage) return known;
    const { metric } = stage;
    const isAboutTime = metric.unit === 'microseconds' || metric.name === 'samples';
    const shown = (isAboutTime && timed('cpu')) || (metric.isTimed ? metric : timed('allocated'));
    const waits = isAboutTime && timed('wait');
    const bars = shown ? histograms(shown, threads, stage)[0] : new Float64Array();
    return (known = { stage, shown, bars, waits: waits ? histograms(waits, threads, stage).slice(1) : [] });
  };
  const causes = timed('wait')?.causes ?? [];
  /** @type {(waits: Float64Array[], x: number) => number} */
  const mainCause = (waits, x) =>
    waits.reduce((best, it, index) => (it[x] > (waits[best]?.[x] ?? 0) ? index : best), -1);
  return {
    draw(context, stage) {
      const [{ shown, bars, waits }, pixel] = [measure(stage), (stage.to - stage.from) / stage.width];
      for (let x = 0; x < stage.width && waits.length > 0; x++) {
        const cause = mainCause(waits, x);
        if (cause < 0) continue;
        context.fillStyle = stage.colours.cause(causes[cause]);
        context.fillRect(x, TRACK_HEIGHT - 2, 1, -PLOT_HEIGHT * Math.min(1, waits[cause][x] / pixel));
      }
      const most = bars.reduce((a, b) => Math.max(a, b), 0);
      const isTime = shown?.unit === 'microseconds';
      const full = isTime ? pixel * Math.max(1, Math.min(threads.length, Math.round(most / pixel))) : most;
      context.fillStyle = stage.colours.strong(isTime || shown?.name.endsWith('samples') ? 150 : 262);
      bars.forEach(
        (value, x) =>
          value > 0 &&
          context.fillRect(x, TRACK_HEIGHT - 2, 1, -Math.max(1, PLOT_HEIGHT * Math.min(1, value / full))),
      );
    },
    describe(stage, x) {
      const [{ shown, bars, waits }, pixel] = [measure(stage), (stage.to - stage.from) / stage.width];
      const cause = causes[mainCause(waits, x)];
      const running = () => `Running: ${percent(Math.min(bars[x], pixel * threads.length), pixel)} of a CPU`;
      const amount =
        !shown || !(bars[x] > 0)
          ? ''
          : shown.name === 'cpu'
            ? running()
            : `${shown.name}: ${show(bars[x], shown.unit)}`;
      return [amount, cause ? `Waiting: ${cause}` : ''];
    },
  };
}

/**
 * @param {import('./profile.js').Counter} counter
 * @returns {Track}
 */
function counterTrack({ name, isBytes, time: times, value }) {
  const [least, most] = [
    value.reduce((a, b) => Math.min(a, b), 0),
    value.reduce((a, b) => Math.max(a, b), 0),
  ];
  const figure = (/** @type {number} */ it) =>
    isBytes ? bytes(it) : Math.abs(it) >= 1000 ? count(it) : String(Number(it.toPrecision(3)));
  return {
    ...{ name, note: figure(most), depth: 0, threads: [] },
    draw(context, { from, to, width, colours }) {
      const x = (/** @type {number} */ moment) =>
        Math.max(-2, Math.min(width + 2, ((moment - from) * width) / (to - from)));
      const y = (/** @type {number} */ it) =>
        TRACK_HEIGHT - 2 - (PLOT_HEIGHT * (it - least)) / (most - least || 1);
      const line = new Path2D();
      value.forEach((it, index) =>
        [times[index], times[index + 1] ?? to].forEach((moment) => line.lineTo(x(moment), y(it))),
      );
      Object.assign(context, {
        strokeStyle: colours.strong(isBytes ? 262 : 205),
        fillStyle: colours.pale(isBytes ? 262 : 205, -6),
      });
      const area = new Path2D(line);
      [to, times[0]].forEach((moment) => area.lineTo(x(moment), y(0)));
      context.fill(area);
      context.stroke(line);
    },
    describe({ from, to, width }, x) {
      const index = times.findLastIndex((moment) => moment <= from + ((x + 1) * (to - from)) / width);
      return index < 0 ? [] : [figure(value[index])];
    },
  };
}

/**
 * @param {import('./profile.js').Marks} marks
 * @returns {Track[]}
 */
function markTracks({ kinds, kind, sender, start, length, count: counts, messages }) {
  /** Each thread that sends a kind of mark has a lane in its track, since their marks overlap. */
  const groups = kinds.map((name) => ({ name, first: -1, end: 0, total: 0, marks: 0, lanes: new Map() }));
  kind.forEach((index, row) => {
    const group = groups[index];
    [group.first, group.end] = [group.first < 0 ? row : group.first, row + 1];
    [group.total, group.marks] = [group.total + length[row] * counts[row], group.marks + counts[row]];
    if (!group.lanes.has(sender[row])) group.lanes.set(sender[row], group.lanes.size % MOST_LANES);
  });
  const largest = groups.filter((it) => it.marks > 0).sort((a, b) => b.total - a.total);
  return largest.slice(0, MOST_MARK_TRACKS).map(({ name, first, end, marks, lanes }) => ({
    ...{ name, note: count(marks), depth: 0, threads: [] },
    draw(context, { from, to, width, colours }) {
      const [scale, thin] = [width / (to - from), new Uint8Array(Math.ceil(width))];
      const height = Math.floor(PLOT_HEIGHT / Math.min(MOST_LANES, lanes.size));
      // The longest come first, so that those inside them show.
      for (let row = end - 1; row >= first; row--) {
        const [left, right] = [
          Math.max(0, (start[row] - from) * scale),
          Math.min(width, (start[row] + length[row] - from) * scale),
        ];
        const lane = lanes.get(sender[row]);
        if (right < left || (right - left < 2 && thin[Math.floor(left)] & (1 << lane))) continue;
        thin[Math.floor(left)] |= 1 << lane;
        const hasLabel = lanes.size === 1 && right - left > 50;
        context.fillStyle = hasLabel ? colours.pale(35, 4) : colours.strong(35);
        context.fillRect(left, 2 + lane * height, Math.max(1, right - left - 1), height - 1);
        context.fillStyle = colours.ink;
        if (hasLabel)
          label(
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
  /** @type {(stage: Stage, log: import('./profile.js').Log) => number} */
  const place = ({ from, to, width }, log) => Math.floor(((log.time - from) * width) / (to - from));
  /** @type {Track} */
  const track = {
    ...{ name: 'Logs', note: count(rows.length), depth: 0, threads: [] },
    draw(context, stage) {
      for (const isAlarming of [false, true]) {
        context.fillStyle = isAlarming ? stage.colours.strong(355) : stage.colours.faint;
        const logs = rows.filter(
          (log) => ['error', 'critical', 'warning'].includes(log.level) === isAlarming,
        );
        for (const x of new Set(logs.map((log) => place(stage, log))))
          context.fillRect(x, 7, 2, TRACK_HEIGHT - 14);
      }
    },
    describe: (stage, x) =>
      rows
        .filter((log) => Math.abs(place(stage, log) - x) <= 2)
        .slice(0, 5)
        .map((log) => log.message),
  };
  return rows.length > 0 ? [track] : [];
}

/**
 * A process is one track if it has one thread, and otherwise one with a track for each below it.
 * @param {Profile} profile
 * @param {boolean} hidesIdle
 */
function processTracks(profile, hidesIdle) {
  /** @type {Map<number, number[]>[]} For each process and id, the threads: one for each program that it ran. */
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
  return family(profile).flatMap(({ index }) => {
    const [{ name, pid }, threads] = [
      profile.processes[index],
      [...members[index]].sort((a, b) => a[0] - b[0]),
    ];
    const whole =
      threads.length > 0
        ? [
            track(
              name,
              pid,
              0,
              threads.flatMap((it) => it[1]),
            ),
          ]
        : [];
    const each = threads.map(([tid, all]) => track(profile.threads[all[all.length - 1]].name, tid, 1, all));
    return threads.length > 1 ? [...whole, ...each] : whole;
  });
}

/**
 * @param {Profile} profile
 * @param {boolean} hidesIdle
 * @returns {Track[]}
 */
export function allTracks(profile, hidesIdle) {
  const counters = (/** @type {boolean} */ ofMachine) =>
    profile.counters.filter((it) => it.isMachines === ofMachine).map(counterTrack);
  const processes = processTracks(profile, hidesIdle);
  const threads = processes.filter((it) => it.depth === 0).flatMap((it) => it.threads);
  const isSeveral = processes.filter((it) => it.depth === 0).length > 1;
  const whole = isSeveral
    ? [{ name: 'All processes', note: '', depth: 0, threads, ...activity(profile, threads) }]
    : [];
  return [
    ...whole,
    ...counters(false),
    ...markTracks(profile.marks),
    ...logTracks(profile),
    ...processes,
    ...counters(true),
  ];
}
