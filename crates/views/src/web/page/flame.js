// The flame graph tab, with its root at the top.

import { palette } from './colour.js';
import { drawLabel, make, resetCanvas, tooltip } from './dom.js';
import { percent, formatMetric } from './format.js';
import { change, state } from './state.js';
import { rootOf } from './trees.js';

const FRAME_HEIGHT = 19;
/** A frame narrower than this many pixels is not drawn, and neither are its descendants. */
const MIN_FRAME_WIDTH = 0.75;

/** @typedef {{node: import('./trees.js').TreeNode, x: number, width: number, depth: number, parent?: Box}} Box */

/** @param {Box} box */
function pathTo(box) {
  const functionIds = [];
  for (let child = box; child.parent; child = child.parent) functionIds.push(child.node.functionId);
  return functionIds.reverse();
}

/**
 * Returns the longest form of the function's name that is likely to fit in `width` pixels.
 * @param {import('./profile.js').FunctionInfo | undefined} info
 * @param {number} width
 */
function nameWithin(info, width) {
  const names = info ? [info.name, ...(info.shortNames ?? [])] : ['all'];
  return names.find((name) => 6.5 * name.length < width) ?? names[names.length - 1];
}

/** @returns {import('./main.js').Panel} */
export function flamePanel() {
  const canvas = make('canvas');
  const spacer = make('div');
  const scroller = make('div', 'scroller', canvas, spacer);
  const hint = make('div', 'hint');
  Object.assign(scroller, { tabIndex: 0, id: 'flame', ariaLabel: 'Flame graph: arrows move, Enter zooms' });
  hint.ariaLive = 'polite';
  /** @type {import('./main.js').PanelData} */
  let data;
  /** @type {Box[][]} The visible boxes at each depth, from left to right. */
  let levels = [];
  /** @type {Box | undefined} The box that has the keyboard cursor. */
  let cursor;

  function layOut() {
    const path = rootOf(data.sums, state.inverted).follow(state.zoom);
    const fullWidth = scroller.clientWidth;
    levels = [];
    for (const [depth, node] of path.entries()) {
      levels.push([{ node, x: 0, width: fullWidth, depth, parent: levels[depth - 1]?.[0] }]);
    }
    const scale = fullWidth / path[path.length - 1].total;
    for (let depth = path.length; levels[depth - 1].length > 0; depth++) {
      levels.push([]);
      for (const parent of levels[depth - 1]) {
        let x = parent.x;
        for (const node of parent.node.children) {
          const width = node.total * scale;
          if (!(width >= MIN_FRAME_WIDTH)) break;
          levels[depth].push({ node, x, width, depth, parent });
          x += width;
        }
      }
    }
    spacer.style.height = `${levels.length * FRAME_HEIGHT}px`;
    const functionIds = cursor && pathTo(cursor).join();
    cursor = cursor && levels[cursor.depth]?.find((box) => pathTo(box).join() === functionIds);
  }

  /** @param {Box} box */
  function describe({ node }) {
    const { sums } = data;
    const formatValue = (/** @type {number} */ value) =>
      `${formatMetric(value, sums.metric.unit)}, ${percent(value, sums.total)}`;
    const info = sums.profile.functions[node.functionId];
    return [
      info?.name ?? 'all',
      info?.library ?? '',
      `Total ${formatValue(node.total)}`,
      node.selfValue > 0 ? `Self ${formatValue(node.selfValue)}` : '',
    ];
  }

  function draw() {
    const { clientWidth, clientHeight, scrollTop } = scroller;
    const colours = palette();
    const context = resetCanvas(canvas, clientWidth, clientHeight);
    const first = Math.floor(scrollTop / FRAME_HEIGHT);
    for (const box of levels.slice(first, first + clientHeight / FRAME_HEIGHT + 2).flat()) {
      const info = data.sums.profile.functions[box.node.functionId];
      const y = box.depth * FRAME_HEIGHT - scrollTop;
      const isMatch = data.isMatch?.[box.node.functionId];
      context.globalAlpha = box.depth < state.zoom.length || (data.isMatch && !isMatch) ? 0.5 : 1;
      context.fillStyle = isMatch ? colours.match : info ? colours.frame(info) : colours.pale(null);
      context.fillRect(box.x, y, box.width - Math.min(1, box.width / 4), FRAME_HEIGHT - 1);
      Object.assign(context, {
        globalAlpha: 1,
        fillStyle: colours.foreground,
        strokeStyle: colours.foreground,
      });
      if (box.width > 24)
        drawLabel(context, nameWithin(info, box.width), box.x + 4, y + FRAME_HEIGHT / 2, box.width - 8);
      if (box === cursor) context.strokeRect(box.x + 0.5, y + 0.5, box.width - 2, FRAME_HEIGHT - 2);
    }
    const help =
      'Click a frame to zoom, and one above it to go back. Each library has a colour: the kernel is orange, scripts are yellow.';
    hint.textContent = cursor ? describe(cursor).filter(Boolean).join(' · ') : help;
  }

  /** @param {MouseEvent} event */
  function boxAt({ offsetX, offsetY }) {
    const level = levels[Math.floor((offsetY + scroller.scrollTop) / FRAME_HEIGHT)];
    return level?.find(({ x, width }) => x <= offsetX && offsetX < x + width);
  }

  canvas.addEventListener('mousemove', (event) => {
    const box = boxAt(event);
    canvas.style.cursor = box ? 'pointer' : '';
    tooltip(event, box && describe(box));
  });
  canvas.addEventListener('mouseleave', () => tooltip(null));
  canvas.addEventListener('click', (event) => {
    cursor = boxAt(event);
    if (cursor) change({ zoom: pathTo(cursor) });
  });
  scroller.addEventListener('scroll', draw);
  scroller.addEventListener('keydown', (event) => {
    const from = cursor ?? levels[0][0];
    const neighbour = (/** @type {number} */ by) => levels[from.depth][levels[from.depth].indexOf(from) + by];
    const child = levels[from.depth + 1].find((box) => box.parent === from);
    const moves = {
      ArrowUp: from.parent,
      ArrowDown: child,
      ArrowLeft: neighbour(-1),
      ArrowRight: neighbour(1),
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
    if (event.key === 'Enter') change({ zoom: pathTo(cursor) });
    else draw();
  });

  /** @param {import('./main.js').PanelData} next */
  function update(next) {
    data = next;
    layOut();
    draw();
  }
  new ResizeObserver(() => scroller.isConnected && update(data)).observe(scroller);
  return { element: make('div', 'column', scroller, hint), update, needsStacks: true, canInvert: true };
}
