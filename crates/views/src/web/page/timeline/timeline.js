// The timeline. Dragging selects a time range, and a click selects a mark or the threads of a track.

import { selectMark } from '../model/actions.js';
import { describeMark } from '../model/marks.js';
import { profile } from '../model/profile.js';
import { currentMetric, visibleRange, widenToSteps } from '../model/scope.js';
import { change, state } from '../model/state.js';
import { palette } from '../ui/colour.js';
import { find, resetCanvas, tooltip } from '../ui/dom.js';
import { timestamp } from '../ui/format.js';
import { rememberScroll, scrollToShow } from '../ui/scroll.js';
import { AXIS_HEIGHT, drawAxis, showLegend } from './axis.js';
import { counterTrack, logTracks } from './event_tracks.js';
import { markTracks } from './mark_tracks.js';
import { ARROW_WIDTH, NAMES_WIDTH, drawTrackName, toggleFold, toggleThreads } from './names.js';
import { processTracks } from './process_tracks.js';
import { TRACK_HEIGHT, xOfTime } from './track.js';

const MIN_VIEW_MICROS = 20;
/** The share of the window's height that the tracks take at most, until the user resizes them. */
const MAX_HEIGHT_SHARE = 0.27;

/**
 * Selects the time between two points, in whole microseconds.
 * @param {number[]} ends
 */
export function selectTime(ends) {
  const range = [Math.floor(Math.min(...ends)), Math.floor(Math.max(...ends)) + 1];
  const [from, to] = widenToSteps(currentMetric(), range);
  change({ range: [from, Math.min(to, profile.duration)] });
}

export class Timeline {
  #element = find('#timeline');
  #scroller = rememberScroll('Timeline', find('#tracks'));
  #canvas = find('#tracks canvas', HTMLCanvasElement);
  #markTracks = markTracks();
  /** @type {import('./track.js').Track[]} */
  #tracks = [];
  /** @type {import('./track.js').Viewport | undefined} Tracks cache their histograms for as long as this is the same object. */
  #viewport;
  /** The inputs from which the tracks, the viewport and the drawing were last built. */
  #cacheKeys = { tracks: '', viewport: '', drawing: '' };
  /** @type {number | undefined} The x coordinate at which the current drag began. */
  #dragStartX;
  /** The index of the track that has the keyboard cursor. */
  #cursor = -1;

  constructor() {
    this.#element.hidden = !profile.metrics.some((metric) => metric.isTimed);
    this.#scroller.tabIndex = -1;
    this.#scroller.addEventListener('scroll', () => this.update());
    this.#element.addEventListener('pointerdown', (event) => this.#onPointerDown(event));
    this.#element.addEventListener('pointermove', (event) => this.#onPointerMove(event));
    this.#element.addEventListener('pointerup', (event) => this.#onPointerUp(event));
    this.#element.addEventListener('pointerleave', () => tooltip(null));
    this.#element.addEventListener('wheel', (event) => this.#onWheel(event), { passive: false });
    this.#element.addEventListener('keydown', (event) => this.#onKeyDown(event));
    new ResizeObserver(() => this.update()).observe(this.#scroller);
  }

  get #width() {
    return Math.max(1, this.#scroller.clientWidth - NAMES_WIDTH);
  }

  /** @param {number} clientX */
  #timeAt(clientX) {
    const [from, to] = visibleRange();
    return from + (to - from) * Math.max(0, Math.min(1, (clientX - NAMES_WIDTH) / this.#width));
  }

  /**
   * Returns the track and the mark under the pointer, and its distance from the start of the plots.
   * @param {MouseEvent} event
   */
  #hitTest({ clientX, clientY }) {
    const x = Math.floor(clientX - NAMES_WIDTH);
    const offset = clientY - this.#canvas.getBoundingClientRect().top;
    const y = offset + this.#scroller.scrollTop;
    const track = offset < 0 ? undefined : this.#tracks[Math.floor(y / TRACK_HEIGHT)];
    const mark = x >= 0 && this.#viewport ? track?.markAt?.(this.#viewport, x, y % TRACK_HEIGHT) : undefined;
    return { x, track, mark };
  }

  /** @param {PointerEvent} event */
  #onPointerDown(event) {
    if (event.button !== 0 || !(event.target instanceof HTMLCanvasElement)) return;
    const { x, track } = this.#hitTest(event);
    if (event.clientX < ARROW_WIDTH && track?.fold) return toggleFold(track);
    if (x < 0) return toggleThreads(track, event.ctrlKey || event.metaKey || event.shiftKey);
    this.#dragStartX = event.clientX;
    this.#element.setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  #onPointerMove(event) {
    if (this.#dragStartX !== undefined) {
      tooltip(null);
      return this.#showRange(
        [this.#timeAt(this.#dragStartX), this.#timeAt(event.clientX)].sort((a, b) => a - b),
      );
    }
    const { x, track, mark } = this.#hitTest(event);
    const isClickable = x < 0 ? track?.threads.length || track?.fold : mark !== undefined;
    this.#canvas.style.cursor = isClickable ? 'pointer' : x >= 0 ? 'crosshair' : '';
    if (!track || !this.#viewport) return tooltip(null);
    if (mark !== undefined) return tooltip(event, describeMark(mark));
    const help = track.threads.length > 0 ? 'Click to select, and with Ctrl to add' : '';
    if (x < 0) return tooltip(event, [`${track.name} ${track.note}`, track.details ?? '', help]);
    const { from, to, width } = this.#viewport;
    const moment = timestamp(this.#timeAt(event.clientX), (to - from) / width);
    tooltip(event, [`${track.name} at ${moment}`, ...track.describe(this.#viewport, x)]);
  }

  /** @param {PointerEvent} event */
  #onPointerUp(event) {
    const startX = this.#dragStartX;
    this.#dragStartX = undefined;
    if (startX === undefined) return;
    if (Math.abs(event.clientX - startX) > 2)
      return selectTime([this.#timeAt(startX), this.#timeAt(event.clientX)]);
    // A click on nothing keeps the selection, so that missing a thin mark loses nothing.
    const { mark } = this.#hitTest(event);
    if (mark !== undefined) selectMark(mark, { view: state.view });
    this.#showRange(state.range);
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    let sideways = 0;
    if (event.shiftKey) sideways = event.deltaX || event.deltaY;
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) sideways = event.deltaX;
    if (event.ctrlKey || event.metaKey)
      this.zoomAndPan(
        Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 120),
        0,
        this.#timeAt(event.clientX),
      );
    else if (sideways !== 0) this.zoomAndPan(1, sideways / this.#width);
    else return;
    event.preventDefault();
  }

  /** @param {KeyboardEvent} event */
  #onKeyDown(event) {
    const down = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (down !== undefined) {
      this.#cursor = Math.max(0, Math.min(this.#tracks.length - 1, this.#cursor + down));
      scrollToShow(this.#scroller, this.#cursor * TRACK_HEIGHT, (this.#cursor + 1) * TRACK_HEIGHT);
      this.update();
    } else if (event.key === 'ArrowLeft' || event.key === 'ArrowRight')
      this.zoomAndPan(1, event.key === 'ArrowLeft' ? -0.2 : 0.2);
    else if (event.key === ' ') toggleThreads(this.#tracks[this.#cursor], true);
    else if (event.key === 'e') toggleFold(this.#tracks[this.#cursor]);
    else if (event.key === 'Enter') selectTime(visibleRange());
    else return;
    event.preventDefault();
  }

  /**
   * Scales the visible range by `factor` around the time `fixed`, and pans it by `share` of its length.
   * @param {number} factor
   * @param {number} share
   * @param {number} [fixed]
   */
  zoomAndPan(factor, share, fixed) {
    const [from, to] = visibleRange();
    const { duration } = profile;
    const length = Math.min(duration, Math.max(MIN_VIEW_MICROS, (to - from) * factor));
    const around = fixed ?? (from + to) / 2;
    const start = Math.max(
      0,
      Math.min(duration - length, around - ((around - from) * length) / (to - from) + share * length),
    );
    change({ view: length < duration ? [Math.round(start), Math.round(start + length)] : [] }, 'view');
  }

  /**
   * Fades the time outside the range. The time inside keeps its colours, which tell the causes of waits.
   * @param {number[]} range
   */
  #showRange(range) {
    const [before, after] = [find('#before-range'), find('#after-range')];
    const [from, to] = visibleRange();
    const width = this.#width;
    const [left, right] = range.map((end) => Math.max(0, Math.min(width, xOfTime({ from, to, width }, end))));
    before.hidden = after.hidden = range.length === 0;
    Object.assign(before.style, { left: `${NAMES_WIDTH}px`, width: `${left}px` });
    Object.assign(after.style, { left: `${NAMES_WIDTH + right}px`, width: `${width - right}px` });
  }

  #buildTracks() {
    const main = [...this.#markTracks, ...processTracks(currentMetric(), visibleRange()), ...logTracks()];
    const counters = (/** @type {boolean} */ isSystemWide) =>
      profile.counters.filter((counter) => counter.isSystemWide === isSystemWide).map(counterTrack);
    main.push(...counters(false));
    this.#tracks = [...main, ...counters(true)];
    find('#tracks div').style.height = `${this.#tracks.length * TRACK_HEIGHT}px`;
    const fitting = Math.floor((MAX_HEIGHT_SHARE * window.innerHeight) / TRACK_HEIGHT);
    this.#scroller.style.height ||= `${TRACK_HEIGHT * Math.max(3, Math.min(main.length, fitting))}px`;
    const names = this.#tracks.map(({ name }) => name);
    Object.assign(this.#canvas, { role: 'img', ariaLabel: `Tracks: ${names.slice(0, 100).join(', ')}` });
  }

  update() {
    if (this.#element.hidden) return;
    const [from, to] = visibleRange();
    const metric = currentMetric();
    const keys = this.#cacheKeys;
    const tracks = JSON.stringify([state.hideIdle, state.refolded, metric.name, from, to]);
    if (keys.tracks !== tracks) this.#buildTracks();
    const viewport = [tracks, this.#width, document.documentElement.dataset.theme].join();
    if (keys.viewport !== viewport)
      this.#viewport = { from, to, width: this.#width, metric, colours: palette() };
    const { scrollTop, clientHeight } = this.#scroller;
    const drawing = JSON.stringify([
      viewport,
      scrollTop,
      clientHeight,
      this.#cursor,
      state.threads,
      state.mark,
    ]);
    if (this.#viewport && keys.drawing !== drawing) this.#draw(this.#viewport);
    this.#cacheKeys = { tracks, viewport, drawing };
    this.#showRange(state.range);
  }

  /** @param {import('./track.js').Viewport} viewport */
  #draw(viewport) {
    const { scrollTop, clientHeight, clientWidth } = this.#scroller;
    const { colours } = viewport;
    const axis = resetCanvas(find('#axis', HTMLCanvasElement), clientWidth, AXIS_HEIGHT);
    axis.fillStyle = colours.muted;
    axis.fillText('Drag to select, Ctrl+wheel zooms', 12, AXIS_HEIGHT / 2, NAMES_WIDTH - 20);
    axis.translate(NAMES_WIDTH, 0);
    drawAxis(axis, viewport);
    showLegend(viewport);

    const context = resetCanvas(this.#canvas, clientWidth, clientHeight);
    const selectedThreads = new Set(state.threads);
    const first = Math.floor(scrollTop / TRACK_HEIGHT);
    for (const [offset, track] of this.#tracks
      .slice(first, first + clientHeight / TRACK_HEIGHT + 2)
      .entries()) {
      const selectedCount = track.threads.filter((thread) => selectedThreads.has(thread)).length;
      context.save();
      context.translate(0, (first + offset) * TRACK_HEIGHT - scrollTop);
      drawTrackName(context, track, colours, selectedCount > 0 && selectedCount === track.threads.length);
      context.fillStyle = colours.accent;
      if (first + offset === this.#cursor) context.fillRect(0, 0, 4, TRACK_HEIGHT);
      context.fillStyle = colours.border;
      context.fillRect(0, TRACK_HEIGHT - 1, clientWidth, 1);

      context.translate(NAMES_WIDTH, 0);
      context.beginPath();
      context.rect(0, 0, viewport.width, TRACK_HEIGHT);
      context.clip();
      context.globalAlpha =
        selectedThreads.size > 0 && track.threads.length > 0 && selectedCount === 0 ? 0.3 : 1;
      track.draw(context, viewport);
      context.restore();
    }
  }
}
