// Draws when threads ran, and what they waited for.

import { measuresTime, timedMetric } from '../model/profile.js';
import { formatMetric, percent } from '../ui/format.js';
import { PLOT_HEIGHT, TRACK_HEIGHT } from './track.js';

/** @typedef {import('../model/profile.js').Metric} Metric */
/** @typedef {import('./track.js').Track} Track */
/** @typedef {import('./track.js').Viewport} Viewport */

/**
 * Returns the metric that the bars show while `metric` is chosen.
 * @param {Metric} metric
 */
export function barMetric(metric) {
  return (measuresTime(metric) && timedMetric('cpu')) || (metric.isTimed ? metric : timedMetric('allocated'));
}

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
  const { start, length, value, cause, firstRow } = metric;
  const step = metric.step || 1;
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
 * @param {number[]} threads
 * @returns {Pick<Track, 'draw' | 'describe'>}
 */
export function activity(threads) {
  /** @type {{viewport?: Viewport, shown?: Metric, bars: Float64Array, waits: Float64Array[]}} */
  let cached = { bars: new Float64Array(), waits: [] };
  const measure = (/** @type {Viewport} */ viewport) => {
    if (cached.viewport === viewport) return cached;
    const { metric } = viewport;
    const shown = barMetric(metric);
    const waits = measuresTime(metric) && timedMetric('wait');
    const bars = shown ? histograms(shown, threads, viewport)[0] : new Float64Array();
    return (cached = {
      viewport,
      shown,
      bars,
      waits: waits ? histograms(waits, threads, viewport).slice(1) : [],
    });
  };
  const causes = timedMetric('wait')?.causes ?? [];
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
