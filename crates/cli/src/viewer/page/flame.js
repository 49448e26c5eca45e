// The flame graph, with its root at the top.

import { palette } from './colour.js';
import { label, make, pen, tooltip } from './dom.js';
import { percent, show } from './format.js';
import { change, state } from './state.js';
import { rootOf } from './trees.js';

const FRAME_HEIGHT = 19;
/** In pixels. Narrower frames, and all inside them, are not drawn. */
const NARROWEST_FRAME = 0.75;

/** @typedef {{branch: import('./trees.js').Branch, x: number, width: number, depth: number, outer?: Box}} Box */

/** @param {Box} box */
function codesTo(box) {
  const codes = [];
  for (let inner = box; inner.outer; inner = inner.outer) codes.push(inner.branch.code);
  return codes.reverse();
}

/**
 * The longest of its names that is likely to fit.
 * @param {import('./profile.js').Code | undefined} code
 * @param {number} width
 */
function nameWithin(code, width) {
  const names = code ? [code.name, ...(code.shortNames ?? [])] : ['all'];
  return names.find((name) => 6.5 * name.length < width) ?? names[names.length - 1];
}

/** @returns {import('./main.js').Panel} */
export function flamePanel() {
  const [canvas, spacer] = [make('canvas'), make('div')];
  const [scroller, hint] = [make('div', 'scroller', canvas, spacer), make('div', 'hint')];
  Object.assign(scroller, { tabIndex: 0, id: 'flame', ariaLabel: 'Flame graph: arrows move, Enter zooms' });
  hint.ariaLive = 'polite';
  /** @type {import('./main.js').Scene} */
  let scene;
  /** @type {Box[][]} By depth, from the left. */
  let levels = [];
  /** @type {Box | undefined} Where the keyboard is. */
  let cursor;

  function layOut() {
    const [path, full] = [rootOf(scene.sums, state.inverted).follow(state.zoom), scroller.clientWidth];
    levels = [];
    path.forEach((branch, depth) =>
      levels.push([{ branch, x: 0, width: full, depth, outer: levels[depth - 1]?.[0] }]),
    );
    const scale = full / path[path.length - 1].total;
    for (let depth = path.length; levels[depth - 1].length > 0; depth++) {
      levels.push([]);
      for (const outer of levels[depth - 1]) {
        let x = outer.x;
        for (const branch of outer.branch.children) {
          const width = branch.total * scale;
          if (!(width >= NARROWEST_FRAME)) break;
          levels[depth].push({ branch, x, width, depth, outer });
          x += width;
        }
      }
    }
    spacer.style.height = `${levels.length * FRAME_HEIGHT}px`;
    const codes = cursor && codesTo(cursor).join();
    cursor = cursor && levels[cursor.depth]?.find((box) => codesTo(box).join() === codes);
  }

  /** @param {Box} box */
  function describe({ branch }) {
    const { sums } = scene;
    const figure = (/** @type {number} */ value) =>
      `${show(value, sums.metric.unit)}, ${percent(value, sums.total)}`;
    const code = sums.profile.functions[branch.code];
    return [
      code?.name ?? 'all',
      code?.library ?? '',
      `Total ${figure(branch.total)}`,
      branch.own > 0 ? `Self ${figure(branch.own)}` : '',
    ];
  }

  function draw() {
    const [{ clientWidth, clientHeight, scrollTop }, colours] = [scroller, palette()];
    const context = pen(canvas, clientWidth, clientHeight);
    const first = Math.floor(scrollTop / FRAME_HEIGHT);
    for (const box of levels.slice(first, first + clientHeight / FRAME_HEIGHT + 2).flat()) {
      const [code, y] = [scene.sums.profile.functions[box.branch.code], box.depth * FRAME_HEIGHT - scrollTop];
      const isMatch = scene.isMatch?.[box.branch.code];
      context.globalAlpha = box.depth < state.zoom.length || (scene.isMatch && !isMatch) ? 0.5 : 1;
      context.fillStyle = isMatch ? colours.match : code ? colours.code(code) : colours.pale(null);
      context.fillRect(box.x, y, box.width - Math.min(1, box.width / 4), FRAME_HEIGHT - 1);
      Object.assign(context, { globalAlpha: 1, fillStyle: colours.ink, strokeStyle: colours.ink });
      if (box.width > 24)
        label(context, nameWithin(code, box.width), box.x + 4, y + FRAME_HEIGHT / 2, box.width - 8);
      if (box === cursor) context.strokeRect(box.x + 0.5, y + 0.5, box.width - 2, FRAME_HEIGHT - 2);
    }
    const help =
      'Click a frame to zoom, and one above it to go back. Colours go by library: the kernel is orange, scripts are yellow.';
    hint.textContent = cursor ? describe(cursor).filter(Boolean).join(' · ') : help;
  }

  /** @param {MouseEvent} event */
  function under({ offsetX, offsetY }) {
    const level = levels[Math.floor((offsetY + scroller.scrollTop) / FRAME_HEIGHT)];
    return level?.find(({ x, width }) => x <= offsetX && offsetX < x + width);
  }

  canvas.addEventListener('mousemove', (event) => {
    const box = under(event);
    canvas.style.cursor = box ? 'pointer' : '';
    tooltip(event, box && describe(box));
  });
  canvas.addEventListener('mouseleave', () => tooltip(null));
  canvas.addEventListener('click', (event) => {
    cursor = under(event);
    if (cursor) change({ zoom: codesTo(cursor) });
  });
  scroller.addEventListener('scroll', draw);
  scroller.addEventListener('keydown', (event) => {
    const from = cursor ?? levels[0][0];
    const beside = (/** @type {number} */ by) => levels[from.depth][levels[from.depth].indexOf(from) + by];
    const inner = levels[from.depth + 1].find((box) => box.outer === from);
    const moves = {
      ArrowUp: from.outer,
      ArrowDown: inner,
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
      Enter: from,
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    cursor = moves[/** @type {keyof moves} */ (event.key)] ?? from;
    const top = cursor.depth * FRAME_HEIGHT;
    scroller.scrollTop = Math.min(
      top,
      Math.max(scroller.scrollTop, top + FRAME_HEIGHT - scroller.clientHeight),
    );
    if (event.key === 'Enter') change({ zoom: codesTo(cursor) });
    else draw();
  });

  /** @param {import('./main.js').Scene} next */
  function update(next) {
    scene = next;
    layOut();
    draw();
  }
  new ResizeObserver(() => scroller.isConnected && update(scene)).observe(scroller);
  return { element: make('div', 'column', scroller, hint), update, needsStacks: true, inverts: true };
}
