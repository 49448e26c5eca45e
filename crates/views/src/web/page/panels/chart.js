// The flame chart tab: one thread's stacks in time order, below its marks.

import { chooseFunction, selectMark } from '../model/actions.js';
import { describeMark, markSpan, markTitle } from '../model/marks.js';
import { measuresTime, profile, timedMetric } from '../model/profile.js';
import { visibleRange } from '../model/scope.js';
import { change, state } from '../model/state.js';
import { TASKS, processLabel, threadTotals } from '../model/threads.js';
import { AXIS_HEIGHT, drawAxis } from '../timeline/axis.js';
import { selectTime } from '../timeline/timeline.js';
import { xOfTime } from '../timeline/track.js';
import { palette } from '../ui/colour.js';
import { drawLabel, make, resetCanvas, tooltip } from '../ui/dom.js';
import { nameWithin } from '../ui/figures.js';
import { formatMetric, time, timestamp } from '../ui/format.js';
import { makeScroller } from '../ui/scroll.js';
import { chartMarks, chartSlices } from './chart_layout.js';
import { FRAME_HEIGHT } from './flame.js';

/** @typedef {{start: number, end: number, mark?: number, call?: number, value?: number}} ChartBox */

/**
 * Returns the threads that have something in the selection, with the busiest first.
 * @param {import('../model/sums.js').Sums} sums
 */
function chartTasks(sums) {
  const totals = threadTotals(timedMetric('cpu') ?? sums.metric);
  const busy = (/** @type {import('../model/threads.js').Task} */ task) =>
    task.threads.reduce((sum, thread) => sum + totals[thread], 0);
  return TASKS.filter((task) => task.threads.some((thread) => sums.threads[thread] > 0)).sort(
    (a, b) => busy(b) - busy(a),
  );
}

/** @returns {import('../ui/tabs.js').Panel} */
export function chartPanel() {
  const [axis, canvas] = [make('canvas'), make('canvas')];
  const spacer = make('div');
  const scroller = makeScroller('Flame chart', canvas, spacer);
  const threadChoice = make('select');
  const note = make('span', 'muted');
  Object.assign(scroller, { id: 'chart', ariaLabel: 'Flame chart' });
  threadChoice.ariaLabel = 'Thread';
  /** @type {import('../ui/tabs.js').PanelData} */
  let data;
  /** @type {ChartBox[][]} */
  let levels = [];
  /** @type {{sums?: unknown, key?: string}} What `levels` was computed from. */
  let laidOut = {};
  /** @type {number | undefined} */
  let dragStartX;

  const viewport = () => {
    const [from, to] = state.range.length > 0 ? state.range : visibleRange();
    return { from, to, width: scroller.clientWidth, metric: data.sums.metric, colours: palette() };
  };

  function layOut() {
    const { sums } = data;
    const canChart = sums.metric.isTimed && measuresTime(sums.metric);
    const tasks = canChart ? chartTasks(sums) : [];
    const task = tasks.find((it) => it.threads.includes(state.chartThread[0])) ?? tasks[0];
    const options = tasks.map(({ name, tid, process, threads }) => {
      const owner = profile.processes.length > 1 ? ` in ${processLabel(profile.processes[process])}` : '';
      return new Option(`${name} (${tid})${owner}`, String(threads[0]));
    });
    threadChoice.replaceChildren(...options);
    Object.assign(threadChoice, { hidden: !task, value: String(task?.threads[0]) });
    const { step } = sums.metric;
    note.textContent =
      step > 0
        ? `Within each ${time(step)}, this page does not know the order.`
        : 'Drag or double-click to zoom in.';
    if (!canChart) note.textContent = 'The flame chart shows time. Choose a metric of time above.';
    const { from, to } = viewport();
    const marks = (task ? chartMarks(task, [from, to]) : []).map((rows) =>
      rows.map((mark) => ({ mark, start: markSpan(mark)[0], end: markSpan(mark)[1] })),
    );
    levels = task ? [...marks, ...chartSlices(sums, task, to - from)] : [];
    spacer.style.height = `${levels.length * FRAME_HEIGHT}px`;
  }

  function draw() {
    const view = viewport();
    const { width, colours } = view;
    const { clientHeight, scrollTop } = scroller;
    drawAxis(resetCanvas(axis, width, AXIS_HEIGHT), view);
    const context = resetCanvas(canvas, width, clientHeight);
    const first = Math.floor(scrollTop / FRAME_HEIGHT);
    for (const [offset, level] of levels.slice(first, first + clientHeight / FRAME_HEIGHT + 2).entries()) {
      const y = (first + offset) * FRAME_HEIGHT - scrollTop;
      let drawnTo = 0;
      for (const { start, end, mark, call } of level) {
        const left = Math.max(0, xOfTime(view, start));
        const size = Math.min(width, xOfTime(view, end)) - left;
        // Of the boxes that share a pixel, only the first is drawn.
        if (size < 0 || (size < 1 && left < drawnTo)) continue;
        drawnTo = left + Math.max(1, size);
        const functionId = call === undefined ? -1 : data.sums.tree.key[call];
        const isMatch = data.search.isMatch?.[functionId];
        context.fillStyle =
          mark !== undefined
            ? colours.pale(35, 8)
            : isMatch
              ? colours.match
              : colours.frame(profile.functions[functionId]);
        context.fillRect(left, y, size > 3 ? size - 1 : Math.max(1, size), FRAME_HEIGHT - 1);
        context.fillStyle = context.strokeStyle = colours.foreground;
        if (functionId === state.function[0] && size > 3)
          context.strokeRect(left + 0.5, y + 0.5, size - 2, FRAME_HEIGHT - 2);
        if (size <= 24) continue;
        const label =
          mark === undefined ? nameWithin(functionId, size) : `${markTitle(mark)} (${time(end - start)})`;
        drawLabel(context, label, left + 4, y + FRAME_HEIGHT / 2, size - 8);
      }
    }
  }

  /** @param {number} x */
  function timeAt(x) {
    const { from, to, width } = viewport();
    return from + (to - from) * Math.max(0, Math.min(1, x / width));
  }

  /** @param {MouseEvent} event */
  function boxAt({ offsetX, offsetY }) {
    const level = levels[Math.floor((offsetY + scroller.scrollTop) / FRAME_HEIGHT)];
    const [left, right] = [timeAt(offsetX), timeAt(offsetX + 1)];
    return level?.find(({ start, end }) => start < right && end > left);
  }

  /** @param {ChartBox} box */
  function describe({ start, end, mark, call = 0, value = 0 }) {
    if (mark !== undefined) return describeMark(mark);
    const { name, library } = profile.functions[data.sums.tree.key[call]];
    const [from, to] = [start, end].map((moment) => timestamp(moment, (end - start) / 100 || 1));
    return [name, library, `${formatMetric(value, data.sums.metric.unit)} between ${from} and ${to}`];
  }

  canvas.addEventListener('pointermove', (event) => {
    const box = boxAt(event);
    canvas.style.cursor = box ? 'pointer' : '';
    if (dragStartX === undefined) return tooltip(event, box && describe(box));
    draw();
    const context = canvas.getContext('2d');
    if (context) context.fillStyle = palette().selected;
    context?.fillRect(dragStartX, 0, event.offsetX - dragStartX, scroller.clientHeight);
  });
  canvas.addEventListener('pointerleave', () => tooltip(null));
  canvas.addEventListener('pointerdown', (event) => {
    const call = boxAt(event)?.call;
    if (event.button !== 0) return chooseFunction(call === undefined ? -1 : data.sums.tree.key[call]);
    dragStartX = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener('pointerup', (event) => {
    const startX = dragStartX;
    const { mark, call } = boxAt(event) ?? {};
    dragStartX = undefined;
    if (startX === undefined) return;
    if (Math.abs(event.offsetX - startX) > 3) selectTime([timeAt(startX), timeAt(event.offsetX)]);
    else if (mark !== undefined) selectMark(mark);
    else chooseFunction(call === undefined ? -1 : data.sums.tree.key[call]);
  });
  canvas.addEventListener('dblclick', (event) => {
    const box = boxAt(event);
    if (box?.call !== undefined)
      selectTime([Math.max(box.start, timeAt(0)), Math.min(box.end, timeAt(Infinity))]);
  });
  threadChoice.addEventListener('change', () => change({ chartThread: [Number(threadChoice.value)] }));
  scroller.addEventListener('scroll', draw);
  new ResizeObserver(() => scroller.isConnected && draw()).observe(scroller);
  return {
    element: make('div', 'column', make('div', 'toolbar', threadChoice, note), axis, scroller),
    update(next) {
      data = next;
      const key = JSON.stringify([state.chartThread, state.view]);
      if (laidOut.sums !== next.sums || laidOut.key !== key) layOut();
      laidOut = { sums: next.sums, key };
      draw();
    },
    functionHelp: 'Click a frame to choose its function, or a mark to select it. Right-click for more.',
  };
}
