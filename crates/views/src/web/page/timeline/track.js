// What all of the timeline's tracks have in common.

/**
 * The visible time range, its width in pixels, and the metric and colours to draw it with.
 * @typedef {{from: number, to: number, width: number, metric: import('../model/profile.js').Metric, colours: import('../ui/colour.js').Palette}} Viewport
 */

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string} note
 * @property {string} [details] A further line for the tooltip of the name.
 * @property {number} depth
 * @property {number[]} threads The threads that a click on the track selects.
 * @property {{id: number, isOpen: boolean}} [fold] A track with an arrow has this. The ID is for the state's `refolded`.
 * @property {(context: CanvasRenderingContext2D, viewport: Viewport) => void} draw Draws from x = 0 to the viewport's width.
 * @property {(viewport: Viewport, x: number) => string[]} describe
 * @property {(viewport: Viewport, x: number, y: number) => number | undefined} [markAt] Returns the row of a mark.
 */

export const TRACK_HEIGHT = 22;
export const PLOT_HEIGHT = TRACK_HEIGHT - 4;

/**
 * @param {{from: number, to: number, width: number}} viewport
 * @param {number} micros
 */
export function xOfTime({ from, to, width }, micros) {
  return ((micros - from) * width) / (to - from);
}
