// The timeline: a drag selects time, and a click on a name selects threads.

import { palette } from './colour.js';
import { find, label, make, pen, tooltip } from './dom.js';
import { moment } from './format.js';
import { change, state } from './state.js';
import { TRACK_HEIGHT, allTracks } from './tracks.js';

const NAMES_WIDTH = 210;
const AXIS_HEIGHT = 22;
/** In microseconds. */
const SHORTEST_VIEW = 20;

export class Timeline {
  #element = find('#timeline');
  #scroller = find('#tracks');
  #canvas = find('#tracks canvas', HTMLCanvasElement);
  /** @type {import('./tracks.js').Track[]} */
  #tracks = [];
  /** @type {import('./tracks.js').Stage | undefined} Tracks keep what they have measured while it stays the same. */
  #stage;
  /** What the tracks, the stage and the canvas were made for. */
  #keys = { tracks: '', stage: '', drawing: '' };
  /** @type {number | undefined} Where a drag began. */
  #anchor;
  /** The track that the keyboard is on. */
  #cursor = -1;

  /**
   * @param {import('./profile.js').Profile} profile
   * @param {() => import('./profile.js').Metric} metric
   */
  constructor(profile, metric) {
    this.profile = profile;
    this.metric = metric;
    this.#element.hidden = !profile.metrics.some((it) => it.isTimed);
    this.#scroller.addEventListener('scroll', () => this.update());
    this.#element.addEventListener('pointerdown', (event) => this.#press(event));
    this.#element.addEventListener('pointermove', (event) => this.#move(event));
    this.#element.addEventListener('pointerup', (event) => this.#release(event));
    this.#element.addEventListener('pointerleave', () => tooltip(null));
    this.#element.addEventListener('wheel', (event) => this.#turn(event), { passive: false });
    this.#element.addEventListener('keydown', (event) => this.#type(event));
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
   * Its ends are whole steps, so that figures for it are exact.
   * @param {number[]} ends
   */
  #rangeOf(ends) {
    const { step } = this.metric();
    return [Math.floor(Math.min(...ends) / step) * step, Math.floor(Math.max(...ends) / step + 1) * step];
  }

  /** @param {PointerEvent} event */
  #press(event) {
    if (event.button !== 0 || !(event.target instanceof HTMLCanvasElement)) return;
    if (event.clientX < NAMES_WIDTH)
      return this.#pick(this.#trackAt(event), event.ctrlKey || event.metaKey || event.shiftKey);
    this.#anchor = event.clientX;
    this.#element.setPointerCapture(event.pointerId);
  }

  /**
   * @param {import('./tracks.js').Track | undefined} track
   * @param {boolean} adds
   */
  #pick(track, adds) {
    if (!track || track.threads.length === 0) return;
    const [own, had] = [new Set(track.threads), new Set(state.threads)];
    const others = state.threads.filter((thread) => !own.has(thread));
    const wasPicked = track.threads.every((thread) => had.has(thread)) && (adds || others.length === 0);
    change({ threads: [...(adds ? others : []), ...(wasPicked ? [] : track.threads)] });
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (this.#anchor !== undefined) {
      tooltip(null);
      return this.#showRange([this.#timeAt(this.#anchor), this.#timeAt(event.clientX)].sort((a, b) => a - b));
    }
    const [track, x, [from, to]] = [
      this.#trackAt(event),
      Math.floor(event.clientX - NAMES_WIDTH),
      this.#view,
    ];
    this.#canvas.style.cursor = x >= 0 ? 'crosshair' : track?.threads.length ? 'pointer' : '';
    if (!track || !this.#stage) return tooltip(null);
    if (x < 0)
      return tooltip(event, [
        `${track.name} ${track.note}`,
        track.threads.length > 0 ? 'Click to select, and with Ctrl to add' : '',
      ]);
    tooltip(event, [
      `${track.name} at ${moment(this.#timeAt(event.clientX), (to - from) / this.#width)}`,
      ...track.describe(this.#stage, x),
    ]);
  }

  /** @param {PointerEvent} event */
  #release({ clientX }) {
    if (this.#anchor === undefined) return;
    const [isDrag, ends] = [
      Math.abs(clientX - this.#anchor) > 2,
      [this.#timeAt(this.#anchor), this.#timeAt(clientX)],
    ];
    this.#anchor = undefined;
    change({ range: isDrag ? this.#rangeOf(ends) : [] });
  }

  /** @param {WheelEvent} event */
  #turn(event) {
    const sideways = event.shiftKey
      ? event.deltaX || event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY)
        ? event.deltaX
        : 0;
    if (event.ctrlKey || event.metaKey)
      this.shift(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 120), 0, this.#timeAt(event.clientX));
    else if (sideways !== 0) this.shift(1, sideways / this.#width);
    else return;
    event.preventDefault();
  }

  /** @param {KeyboardEvent} event */
  #type(event) {
    const down = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (down !== undefined) {
      this.#cursor = Math.max(0, Math.min(this.#tracks.length - 1, this.#cursor + down));
      const [top, { scrollTop, clientHeight }] = [this.#cursor * TRACK_HEIGHT, this.#scroller];
      this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + TRACK_HEIGHT - clientHeight));
      this.update();
    } else if (event.key === 'ArrowLeft' || event.key === 'ArrowRight')
      this.shift(1, event.key === 'ArrowLeft' ? -0.2 : 0.2);
    else if (event.key === ' ') this.#pick(this.#tracks[this.#cursor], true);
    else if (event.key === 'Enter') change({ range: this.#rangeOf(this.#view) });
    else return;
    event.preventDefault();
  }

  /**
   * Stretches the view around `fixed`, and moves it by a share of its length.
   * @param {number} factor
   * @param {number} share
   * @param {number} [fixed]
   */
  shift(factor, share, fixed) {
    const [[from, to], { duration }] = [this.#view, this.profile];
    const [length, around] = [
      Math.min(duration, Math.max(SHORTEST_VIEW, (to - from) * factor)),
      fixed ?? (from + to) / 2,
    ];
    const start = Math.max(
      0,
      Math.min(duration - length, around - ((around - from) * length) / (to - from) + share * length),
    );
    change({ view: length < duration ? [Math.round(start), Math.round(start + length)] : [] }, false);
  }

  /** @param {number[]} range */
  #showRange(range) {
    const [overlay, [from, to]] = [find('#range'), this.#view];
    const [left, right] = range.map(
      (end) => this.#width * Math.max(0, Math.min(1, (end - from) / (to - from))),
    );
    overlay.hidden = !(left < right);
    Object.assign(overlay.style, { left: `${NAMES_WIDTH + left}px`, width: `${right - left}px` });
  }

  update() {
    if (this.#element.hidden) return;
    const [[from, to], keys] = [this.#view, this.#keys];
    if (keys.tracks !== (keys.tracks = String(state.hideIdle))) {
      this.#tracks = allTracks(this.profile, state.hideIdle);
      find('#tracks div').style.height = `${this.#tracks.length * TRACK_HEIGHT}px`;
      const wanted = this.#tracks.findLastIndex((track) => track.threads.length > 0) + 1;
      this.#scroller.style.height ||= `${TRACK_HEIGHT * Math.min(Math.max(wanted, 3), Math.floor(window.innerHeight / 3 / TRACK_HEIGHT))}px`;
    }
    const stage = { from, to, width: this.#width, metric: this.metric() };
    if (
      keys.stage !==
      (keys.stage = [from, to, stage.width, stage.metric.name, document.documentElement.dataset.theme].join())
    ) {
      this.#stage = { ...stage, colours: palette() };
    }
    const { scrollTop, clientHeight } = this.#scroller;
    const drawing = [keys.tracks, keys.stage, scrollTop, clientHeight, this.#cursor, state.threads].join();
    if (this.#stage && keys.drawing !== (keys.drawing = drawing)) this.#draw(this.#stage);
    this.#showRange(state.range);
  }

  /** @param {import('./tracks.js').Stage} stage */
  #draw(stage) {
    const [{ scrollTop, clientHeight, clientWidth }, { colours }] = [this.#scroller, stage];
    const [context, picked] = [pen(this.#canvas, clientWidth, clientHeight), new Set(state.threads)];
    this.#drawAxis(stage);
    this.#showLegend(stage);
    const first = Math.floor(scrollTop / TRACK_HEIGHT);
    this.#tracks.slice(first, first + clientHeight / TRACK_HEIGHT + 2).forEach((track, offset) => {
      const pickedThreads = track.threads.filter((thread) => picked.has(thread)).length;
      context.save();
      context.translate(0, (first + offset) * TRACK_HEIGHT - scrollTop);
      context.fillStyle =
        pickedThreads > 0 && pickedThreads === track.threads.length ? colours.chosen : colours.shade;
      context.fillRect(0, 0, NAMES_WIDTH, TRACK_HEIGHT);
      context.fillStyle = colours.accent;
      if (first + offset === this.#cursor) context.fillRect(0, 0, 4, TRACK_HEIGHT);
      context.fillStyle = colours.rule;
      context.fillRect(0, TRACK_HEIGHT - 1, clientWidth, 1);
      const [indent, noteWidth] = [12 + 14 * track.depth, context.measureText(track.note).width];
      context.fillStyle = colours.faint;
      context.fillText(track.note, NAMES_WIDTH - 8 - noteWidth, TRACK_HEIGHT / 2);
      context.fillStyle = colours.ink;
      label(context, track.name, indent, TRACK_HEIGHT / 2, NAMES_WIDTH - 14 - noteWidth - indent);

      context.translate(NAMES_WIDTH, 0);
      context.beginPath();
      context.rect(0, 0, stage.width, TRACK_HEIGHT);
      context.clip();
      context.globalAlpha = picked.size > 0 && track.threads.length > 0 && pickedThreads === 0 ? 0.3 : 1;
      track.draw(context, stage);
      context.restore();
    });
  }

  /** @param {import('./tracks.js').Stage} stage */
  #showLegend({ metric, colours }) {
    const waits = this.profile.metrics.find(
      (it) => it.name === 'wait' && it.isTimed && metric.unit === 'microseconds',
    );
    const entries = waits
      ? [['running', colours.strong(150)], ...waits.causes.map((it) => [it, colours.cause(it)])]
      : [];
    const swatches = entries.map(([name]) => make('span', '', name));
    swatches.forEach((swatch, index) => (swatch.style.borderColor = entries[index][1]));
    find('#legend').replaceChildren(...swatches);
  }

  /** @param {import('./tracks.js').Stage} stage */
  #drawAxis({ from, to, width, colours }) {
    const context = pen(find('#axis', HTMLCanvasElement), NAMES_WIDTH + width, AXIS_HEIGHT);
    const least = (100 * (to - from)) / width;
    const step =
      [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((it) => it >= least) ??
      least;
    context.fillStyle = colours.rule;
    context.fillRect(0, AXIS_HEIGHT - 1, NAMES_WIDTH + width, 1);
    for (let tick = Math.ceil(from / step), left = 100; tick * step < to && left > 0; tick++, left--) {
      const x = NAMES_WIDTH + Math.floor(((tick * step - from) * width) / (to - from));
      context.fillStyle = colours.rule;
      context.fillRect(x, 0, 1, AXIS_HEIGHT);
      context.fillStyle = colours.faint;
      context.fillText(moment(tick * step, step), x + 5, AXIS_HEIGHT / 2);
    }
    context.fillText('Drag to select, Ctrl+wheel zooms', 12, AXIS_HEIGHT / 2, NAMES_WIDTH - 20);
  }
}
