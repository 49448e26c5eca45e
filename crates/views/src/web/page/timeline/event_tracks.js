// The tracks of counters and logs.

import { profile } from '../model/profile.js';
import { bytes, count } from '../ui/format.js';
import { PLOT_HEIGHT, TRACK_HEIGHT } from './track.js';

/** @typedef {import('./track.js').Track} Track */
/** @typedef {import('./track.js').Viewport} Viewport */

/**
 * @param {import('../model/profile.js').Counter} counter
 * @returns {Track}
 */
export function counterTrack({ name, isBytes, time: times, value }) {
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
 * @returns {Track[]}
 */
export function logTracks() {
  const { rows } = profile.logs;
  /** @type {(viewport: Viewport, log: import('../model/profile.js').Log) => number} */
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
