// The timeline. Dragging selects a time range, and clicking a track's name selects its threads.

import { palette } from './colour.js';
import { find, drawLabel, make, resetCanvas, tooltip } from './dom.js';
import { timestamp } from './format.js';
import { change, state } from './state.js';
import { TRACK_HEIGHT, allTracks } from './tracks.js';

const NAMES_WIDTH = 210;
const AXIS_HEIGHT = 22;
const MIN_VIEW_MICROS = 20;

export class Timeline {
  #element = find('#timeline');
  #scroller = find('#tracks');
  #canvas = find('#tracks canvas', HTMLCanvasElement);
  /** @type {import('./tracks.js').Track[]} */
  #tracks = [];
  /** @type {import('./tracks.js').Viewport | undefined} Tracks cache their histograms for as long as this is the same object. */
  #viewport;
  /** The inputs from which the tracks, the viewport and the drawing were last built. */
  #cacheKeys = { tracks: '', viewport: '', drawing: '' };
  /** @type {number | undefined} The x coordinate at which the current drag began. */
  #dragStartX;
  /** The index of the track that has the keyboard cursor. */
  #cursor = -1;

  /**
   * @param {import('./profile.js').Profile} profile
   * @param {() => import('./profile.js').Metric} metric
   */
  constructor(profile, metric) {
    this.profile = profile;
    this.metric = metric;
    this.#element.hidden = !profile.metrics.some((candidate) => candidate.isTimed);
    this.#scroller.addEventListener('scroll', () => this.update());
    this.#element.addEventListener('pointerdown', (event) => this.#onPointerDown(event));
    this.#element.addEventListener('pointermove', (event) => this.#onPointerMove(event));
    this.#element.addEventListener('pointerup', (event) => this.#onPointerUp(event));
    this.#element.addEventListener('pointerleave', () => tooltip(null));
    this.#element.addEventListener('wheel', (event) => this.#onWheel(event), { passive: false });
    this.#element.addEventListener('keydown', (event) => this.#onKeyDown(event));
    new ResizeObserver(() => this.update()).observe(this.#scroller);
  }

  get #view() {
    return state.view.length > 0 ? state.view : [0, this.profile.duration];
  }

  get #width() {
    return Math.max(1, this.#scroller.clientWidth - NAMES_WIDTH);
  }

  /** @param {number} clientX */
  #timeAt(clientX) {
    const [from, to] = this.#view;
    return from + (to - from) * Math.max(0, Math.min(1, (clientX - NAMES_WIDTH) / this.#width));
  }

  /** @param {MouseEvent} event */
  #trackAt({ clientY }) {
    const y = clientY - this.#canvas.getBoundingClientRect().top;
    return y < 0 ? undefined : this.#tracks[Math.floor((y + this.#scroller.scrollTop) / TRACK_HEIGHT)];
  }

  /**
   * Widens a range to multiples of the metric's step, so that the sums for the range are exact.
   * @param {number[]} ends
   */
  #snapToSteps(ends) {
    const { step } = this.metric();
    return [Math.floor(Math.min(...ends) / step) * step, Math.floor(Math.max(...ends) / step + 1) * step];
  }

  /** @param {PointerEvent} event */
  #onPointerDown(event) {
    if (event.button !== 0 || !(event.target instanceof HTMLCanvasElement)) return;
    if (event.clientX < NAMES_WIDTH)
      return this.#toggleThreads(this.#trackAt(event), event.ctrlKey || event.metaKey || event.shiftKey);
    this.#dragStartX = event.clientX;
    this.#element.setPointerCapture(event.pointerId);
  }

  /**
   * @param {import('./tracks.js').Track | undefined} track
   * @param {boolean} isAdditive
   */
  #toggleThreads(track, isAdditive) {
    if (!track || track.threads.length === 0) return;
    const ofTrack = new Set(track.threads);
    const previous = new Set(state.threads);
    const others = state.threads.filter((thread) => !ofTrack.has(thread));
    const wasSelected =
      track.threads.every((thread) => previous.has(thread)) && (isAdditive || others.length === 0);
    change({ threads: [...(isAdditive ? others : []), ...(wasSelected ? [] : track.threads)] });
  }

  /** @param {PointerEvent} event */
  #onPointerMove(event) {
    if (this.#dragStartX !== undefined) {
      tooltip(null);
      return this.#showRange(
        [this.#timeAt(this.#dragStartX), this.#timeAt(event.clientX)].sort((a, b) => a - b),
      );
    }
    const track = this.#trackAt(event);
    const x = Math.floor(event.clientX - NAMES_WIDTH);
    const [from, to] = this.#view;
    this.#canvas.style.cursor = x >= 0 ? 'crosshair' : track?.threads.length ? 'pointer' : '';
    if (!track || !this.#viewport) return tooltip(null);
    if (x < 0)
      return tooltip(event, [
        `${track.name} ${track.note}`,
        track.threads.length > 0 ? 'Click to select, and with Ctrl to add' : '',
      ]);
    tooltip(event, [
      `${track.name} at ${timestamp(this.#timeAt(event.clientX), (to - from) / this.#width)}`,
      ...track.describe(this.#viewport, x),
    ]);
  }

  /** @param {PointerEvent} event */
  #onPointerUp({ clientX }) {
    if (this.#dragStartX === undefined) return;
    const isDrag = Math.abs(clientX - this.#dragStartX) > 2;
    const ends = [this.#timeAt(this.#dragStartX), this.#timeAt(clientX)];
    this.#dragStartX = undefined;
    change({ range: isDrag ? this.#snapToSteps(ends) : [] });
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
    if (down !== undefined) {
      this.#cursor = Math.max(0, Math.min(this.#tracks.length - 1, this.#cursor + down));
      const top = this.#cursor * TRACK_HEIGHT;
      const { scrollTop, clientHeight } = this.#scroller;
      this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + TRACK_HEIGHT - clientHeight));
      this.update();
    } else if (event.key === 'ArrowLeft' || event.key === 'ArrowRight')
      this.zoomAndPan(1, event.key === 'ArrowLeft' ? -0.2 : 0.2);
    else if (event.key === ' ') this.#toggleThreads(this.#tracks[this.#cursor], true);
    else if (event.key === 'Enter') change({ range: this.#snapToSteps(this.#view) });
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
    const [from, to] = this.#view;
    const { duration } = this.profile;
    const length = Math.min(duration, Math.max(MIN_VIEW_MICROS, (to - from) * factor));
    const around = fixed ?? (from + to) / 2;
    const start = Math.max(
      0,
      Math.min(duration - length, around - ((around - from) * length) / (to - from) + share * length),
    );
    change({ view: length < duration ? [Math.round(start), Math.round(start + length)] : [] }, false);
  }

  /** @param {number[]} range */
  #showRange(range) {
    const overlay = find('#range');
    const [from, to] = this.#view;
    const [left, right] = range.map(
      (end) => this.#width * Math.max(0, Math.min(1, (end - from) / (to - from))),
    );
    overlay.hidden = !(left < right);
    Object.assign(overlay.style, { left: `${NAMES_WIDTH + left}px`, width: `${right - left}px` });
  }

  update() {
    if (this.#element.hidden) return;
    const [from, to] = this.#view;
    const keys = this.#cacheKeys;
    if (keys.tracks !== String(state.hideIdle)) {
      keys.tracks = String(state.hideIdle);
      this.#tracks = allTracks(this.profile, state.hideIdle);
      find('#tracks div').style.height = `${this.#tracks.length * TRACK_HEIGHT}px`;
      const wanted = this.#tracks.findLastIndex((track) => track.threads.length > 0) + 1;
      this.#scroller.style.height ||= `${TRACK_HEIGHT * Math.min(Math.max(wanted, 3), Math.floor(window.innerHeight / 3 / TRACK_HEIGHT))}px`;
    }
    const viewport = { from, to, width: this.#width, metric: this.metric() };
    const viewportKey = [
      from,
      to,
      viewport.width,
      viewport.metric.name,
      document.documentElement.dataset.theme,
    ].join();
    if (keys.viewport !== viewportKey) {
      keys.viewport = viewportKey;
      this.#viewport = { ...viewport, colours: palette() };
    }
    const { scrollTop, clientHeight } = this.#scroller;
    const drawing = [keys.tracks, keys.viewport, scrollTop, clientHeight, this.#cursor, state.threads].join();
    if (this.#viewport && keys.drawing !== drawing) {
      keys.drawing = drawing;
      this.#draw(this.#viewport);
    }
    this.#showRange(state.range);
  }

  /** @param {import('./tracks.js').Viewport} viewport */
  #draw(viewport) {
    const { scrollTop, clientHeight, clientWidth } = this.#scroller;
    const { colours } = viewport;
    const context = resetCanvas(this.#canvas, clientWidth, clientHeight);
    const selectedThreads = new Set(state.threads);
    this.#drawAxis(viewport);
    this.#showLegend(viewport);
    const first = Math.floor(scrollTop / TRACK_HEIGHT);
    this.#tracks.slice(first, first + clientHeight / TRACK_HEIGHT + 2).forEach((track, offset) => {
      const selectedCount = track.threads.filter((thread) => selectedThreads.has(thread)).length;
      context.save();
      context.translate(0, (first + offset) * TRACK_HEIGHT - scrollTop);
      context.fillStyle =
        selectedCount > 0 && selectedCount === track.threads.length ? colours.selected : colours.surface;
      context.fillRect(0, 0, NAMES_WIDTH, TRACK_HEIGHT);
      context.fillStyle = colours.accent;
      if (first + offset === this.#cursor) context.fillRect(0, 0, 4, TRACK_HEIGHT);
      context.fillStyle = colours.border;
      context.fillRect(0, TRACK_HEIGHT - 1, clientWidth, 1);
      const indent = 12 + 14 * track.depth;
      const noteWidth = context.measureText(track.note).width;
      context.fillStyle = colours.muted;
      context.fillText(track.note, NAMES_WIDTH - 8 - noteWidth, TRACK_HEIGHT / 2);
      context.fillStyle = colours.foreground;
      drawLabel(context, track.name, indent, TRACK_HEIGHT / 2, NAMES_WIDTH - 14 - noteWidth - indent);

      context.translate(NAMES_WIDTH, 0);
      context.beginPath();
      context.rect(0, 0, viewport.width, TRACK_HEIGHT);
      context.clip();
      context.globalAlpha =
        selectedThreads.size > 0 && track.threads.length > 0 && selectedCount === 0 ? 0.3 : 1;
      track.draw(context, viewport);
      context.restore();
    });
  }

  /** @param {import('./tracks.js').Viewport} viewport */
  #showLegend({ metric, colours }) {
    const waits = this.profile.metrics.find(
      ({ name, isTimed }) => name === 'wait' && isTimed && metric.unit === 'microseconds',
    );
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

  /** @param {import('./tracks.js').Viewport} viewport */
  #drawAxis({ from, to, width, colours }) {
    const context = resetCanvas(find('#axis', HTMLCanvasElement), NAMES_WIDTH + width, AXIS_HEIGHT);
    const minStep = (100 * (to - from)) / width;
    const step =
      [1, 2, 5, 10]
        .map((factor) => factor * 10 ** Math.floor(Math.log10(minStep)))
        .find((size) => size >= minStep) ?? minStep;
    context.fillStyle = colours.border;
    context.fillRect(0, AXIS_HEIGHT - 1, NAMES_WIDTH + width, 1);
    for (
      let tick = Math.ceil(from / step), remaining = 100;
      tick * step < to && remaining > 0;
      tick++, remaining--
    ) {
      const x = NAMES_WIDTH + Math.floor(((tick * step - from) * width) / (to - from));
      context.fillStyle = colours.border;
      context.fillRect(x, 0, 1, AXIS_HEIGHT);
      context.fillStyle = colours.muted;
      context.fillText(timestamp(tick * step, step), x + 5, AXIS_HEIGHT / 2);
    }
    context.fillText('Drag to select, Ctrl+wheel zooms', 12, AXIS_HEIGHT / 2, NAMES_WIDTH - 20);
  }
}
