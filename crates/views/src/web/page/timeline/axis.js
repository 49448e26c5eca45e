// The time axis, and the legend of the colours of waits.

import { measuresTime, timedMetric } from '../model/profile.js';
import { find, make } from '../ui/dom.js';
import { timestamp } from '../ui/format.js';
import { xOfTime } from './track.js';

export const AXIS_HEIGHT = 20;
const MIN_TICK_PIXELS = 100;

/**
 * Draws an axis from x = 0 to the viewport's width.
 * @param {CanvasRenderingContext2D} context
 * @param {import('./track.js').Viewport} viewport
 */
export function drawAxis(context, viewport) {
  const { from, to, width, colours } = viewport;
  const minStep = (MIN_TICK_PIXELS * (to - from)) / width;
  const steps = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(minStep)));
  const step = steps.find((size) => size >= minStep) ?? minStep;
  context.fillStyle = colours.border;
  context.fillRect(0, AXIS_HEIGHT - 1, width, 1);
  const first = Math.ceil(from / step);
  for (let offset = 0; offset <= width / MIN_TICK_PIXELS && (first + offset) * step < to; offset++) {
    const x = Math.floor(xOfTime(viewport, (first + offset) * step));
    const label = timestamp((first + offset) * step, step);
    context.fillStyle = colours.border;
    context.fillRect(x, 0, 1, AXIS_HEIGHT);
    context.fillStyle = colours.muted;
    if (x + 5 + context.measureText(label).width <= width) context.fillText(label, x + 5, AXIS_HEIGHT / 2);
  }
}

/** @param {import('./track.js').Viewport} viewport */
export function showLegend({ metric, colours }) {
  const waits = measuresTime(metric) && timedMetric('wait');
  const entries = waits
    ? [['running', colours.strong(150)], ...waits.causes.map((cause) => [cause, colours.cause(cause)])]
    : [];
  const swatches = entries.map(([name, colour]) => {
    const swatch = make('span', '', name);
    swatch.style.borderColor = colour;
    return swatch;
  });
  find('#legend').replaceChildren(...swatches);
}
