// The flame graph tab, with its root at the top.

import { chooseFunction } from '../model/actions.js';
import { profile } from '../model/profile.js';
import { change, state } from '../model/state.js';
import { rootOf } from '../model/trees.js';
import { palette } from '../ui/colour.js';
import { drawLabel, make, resetCanvas, tooltip } from '../ui/dom.js';
import { describeFigure, nameWithin } from '../ui/figures.js';
import { makeScroller, scrollToShow } from '../ui/scroll.js';

export const FRAME_HEIGHT = 19;
/** A frame narrower than this many pixels is not drawn, and neither are its descendants. */
const MIN_FRAME_WIDTH = 0.75;

/** @typedef {{node: import('../model/trees.js').TreeNode, x: number, width: number, depth: number, parent?: Box}} Box */

/** @param {Box} box */
function pathTo(box) {
  const functionIds = [];
  for (let child = box; child.parent; child = child.parent) functionIds.push(child.node.functionId);
  return functionIds.reverse();
}

/** @param {Box} box */
function describeBox({ node }) {
  const info = profile.functions[node.functionId];
  return [
    info?.name ?? 'all',
    info?.library ?? '',
    `Total ${describeFigure(node, 'total')}`,
    node.selfValue > 0 ? `Self ${describeFigure(node, 'selfValue')}` : '',
  ];
}

/**
 * @param {import('../ui/colour.js').Palette} colours
 * @param {Box} box
 */
function boxColour(colours, { node: { sides, functionId } }) {
  if (sides) return colours.change(sides[0].total, sides[1].total);
  return functionId < 0 ? colours.pale(null) : colours.frame(profile.functions[functionId]);
}

/** @returns {import('../ui/tabs.js').Panel} */
export function flamePanel() {
  const canvas = make('canvas');
  const spacer = make('div');
  const scroller = makeScroller('Flame graph', canvas, spacer);
  Object.assign(scroller, { id: 'flame', ariaLabel: 'Flame graph: arrows move, Enter zooms' });
  /** @type {import('../ui/tabs.js').PanelData} */
  let data;
  /** @type {Box[][]} The visible boxes at each depth, from left to right. */
  let levels = [];
  /** @type {Box | undefined} The box that has the keyboard cursor. */
  let cursor;
  /** The depth of the frame that fills the width. */
  let zoomDepth = 0;

  function layOut() {
    const path = rootOf(data.sums, state.inverted).follow(state.zoom);
    const fullWidth = scroller.clientWidth;
    zoomDepth = path.length - 1;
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

  function draw() {
    const { clientWidth, clientHeight, scrollTop } = scroller;
    const colours = palette();
    const context = resetCanvas(canvas, clientWidth, clientHeight);
    const first = Math.floor(scrollTop / FRAME_HEIGHT);
    for (const box of levels.slice(first, first + clientHeight / FRAME_HEIGHT + 2).flat()) {
      const { functionId } = box.node;
      const y = box.depth * FRAME_HEIGHT - scrollTop;
      const isMatch = data.search.isMatch?.[functionId];
      context.globalAlpha = box.depth < zoomDepth || (data.search.isMatch && !isMatch) ? 0.5 : 1;
      context.fillStyle = isMatch ? colours.match : boxColour(colours, box);
      context.fillRect(box.x, y, box.width - Math.min(1, box.width / 4), FRAME_HEIGHT - 1);
      Object.assign(context, {
        globalAlpha: 1,
        fillStyle: colours.foreground,
        strokeStyle: colours.foreground,
      });
      if (box.width > 24)
        drawLabel(context, nameWithin(functionId, box.width), box.x + 4, y + FRAME_HEIGHT / 2, box.width - 8);
      context.lineWidth = box === cursor ? 2 : 1;
      if (box === cursor || (functionId === state.function[0] && box.width > 4))
        context.strokeRect(box.x + 0.5, y + 0.5, box.width - 2, FRAME_HEIGHT - 2);
    }
  }

  /** @param {MouseEvent} event */
  function boxAt({ offsetX, offsetY }) {
    const level = levels[Math.floor((offsetY + scroller.scrollTop) / FRAME_HEIGHT)];
    return level?.find(({ x, width }) => x <= offsetX && offsetX < x + width);
  }

  /** @param {Box} box */
  function zoomTo(box) {
    const zoom = pathTo(box);
    change({ zoom, function: zoom.slice(-1) });
  }

  canvas.addEventListener('mousemove', (event) => {
    const box = boxAt(event);
    canvas.style.cursor = box ? 'pointer' : '';
    tooltip(event, box && describeBox(box));
  });
  canvas.addEventListener('mouseleave', () => tooltip(null));
  canvas.addEventListener('click', (event) => {
    cursor = boxAt(event);
    if (cursor) zoomTo(cursor);
  });
  canvas.addEventListener('mousedown', (event) => {
    if (event.button !== 2) return;
    cursor = boxAt(event);
    chooseFunction(cursor?.node.functionId ?? -1);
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
    if (!(event.key in moves) || event.altKey) return;
    event.preventDefault();
    cursor = moves[/** @type {keyof moves} */ (event.key)] ?? from;
    const { depth, node } = cursor;
    if (event.key === 'Enter') zoomTo(cursor);
    else chooseFunction(node.functionId);
    scrollToShow(scroller, depth * FRAME_HEIGHT, (depth + 1) * FRAME_HEIGHT);
  });

  /** @param {import('../ui/tabs.js').PanelData} next */
  function update(next) {
    data = next;
    layOut();
    draw();
  }
  new ResizeObserver(() => scroller.isConnected && update(data)).observe(scroller);
  const colouring = profile.comparison
    ? 'Red has grown and blue has shrunk. Widths use the larger of before and after, so removed code still shows.'
    : 'Each library has a colour: the kernel is orange, scripts are yellow.';
  const functionHelp = `Click a frame to zoom, and right-click for more. ${colouring}`;
  return { element: make('div', 'column', scroller), update, functionHelp, canInvert: true };
}
