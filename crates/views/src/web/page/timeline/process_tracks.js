// The tracks of processes and threads. Those that are empty, idle or out of view fold into one track.

import { measuresTime, profile, timedMetric } from '../model/profile.js';
import { state } from '../model/state.js';
import { TASKS, processLabel, processPreorder, threadTotals, threadsOfSender } from '../model/threads.js';
import { count, time } from '../ui/format.js';
import { activity, barMetric } from './activity.js';
import { TRACK_HEIGHT, xOfTime } from './track.js';

/** With at most this many threads, only the empty ones fold away. */
const MAX_UNFOLDED_THREADS = 6;
/** With more processes on show than this, the threads of each are folded into it. */
const MAX_OPEN_PROCESSES = 3;
/** A track is quiet if it has less than this share of the busiest track beside it. */
const QUIET_SHARE = 0.03;
/** The ID in the state's `refolded` of the track that stands for the quiet ones. */
const QUIET_FOLD = -1;

/** @typedef {import('./track.js').Track} Track */
/** @typedef {import('../model/threads.js').Task} Task */

/** @type {{index: number, tasks: Task[], threads: number[]}[]} */
const PROCESS_ROWS = (() => {
  const tasks = profile.processes.map(() => /** @type {Task[]} */ ([]));
  for (const task of TASKS) tasks[task.process].push(task);
  const rows = processPreorder().map(({ index }) => ({
    index,
    tasks: tasks[index],
    threads: tasks[index].flatMap((task) => task.threads),
  }));
  return rows.filter(({ index, threads }) => threads.length > 0 || profile.processes[index].startedOrExited);
})();

/** The threads that matter even if they hardly run, because they send marks or wait for locks. */
const NOTABLE_THREADS = (() => {
  const notable = new Set(
    [...new Set(profile.marks.sender)].flatMap((it) => threadsOfSender(profile.marks.senders[it])),
  );
  const waits = timedMetric('wait');
  const lock = waits?.causes.indexOf('lock') ?? -1;
  for (let thread = 0; waits && lock >= 0 && thread < profile.threads.length; thread++) {
    let locked = 0;
    for (let row = waits.firstRow[thread]; row < waits.firstRow[thread + 1]; row++)
      if (waits.cause[row] === lock) locked += waits.value[row];
    if (locked > QUIET_SHARE * profile.duration) notable.add(thread);
  }
  return notable;
})();

/**
 * Divides processes, or the threads of one, into the busy and the quiet ones.
 * @template {{threads: number[]}} Owner
 * @param {Owner[]} owners
 * @param {import('../model/profile.js').Metric} metric
 */
function splitByActivity(owners, metric) {
  const measure = metric.name === 'wait' ? metric : (barMetric(metric) ?? metric);
  const sumOf = (/** @type {number[]} */ totals) =>
    owners.map(({ threads }) => threads.reduce((sum, thread) => sum + totals[thread], 0));
  const amounts = sumOf(threadTotals(measure));
  const waiting = sumOf(threadTotals((measuresTime(metric) && timedMetric('wait')) || measure));
  const busiest = amounts.reduce((most, amount) => Math.max(most, amount), 0);
  const isQuiet = owners.map(({ threads }, index) => {
    if (threads.some((thread) => NOTABLE_THREADS.has(thread))) return false;
    if (amounts[index] === 0 && waiting[index] === 0) return true;
    if (TASKS.length <= MAX_UNFOLDED_THREADS) return false;
    return (
      amounts[index] < QUIET_SHARE * busiest || threads.every((thread) => profile.threads[thread].isIdle)
    );
  });
  return {
    busy: owners.filter((_, index) => !isQuiet[index]),
    quiet: owners.filter((_, index) => isQuiet[index]),
  };
}

/**
 * @param {Task} task
 * @returns {Track}
 */
function threadTrack({ name, tid, threads }) {
  return { name, note: String(tid), depth: 1, threads, ...activity(threads) };
}

/**
 * A process's activity is drawn over a bar for its lifetime.
 * @param {number} index
 * @param {number[]} threads
 * @returns {Track}
 */
function processTrack(index, threads) {
  const process = profile.processes[index];
  const [start, end] = [process.start ?? 0, process.end ?? profile.duration];
  const bound = process.start === null || process.end === null ? 'over ' : '';
  const bars = activity(threads);
  return {
    name: processLabel(process),
    note: process.subject ? '' : String(process.pid),
    details: `PID ${process.pid}, alive for ${bound}${time(end - start)}: ${process.command}`,
    depth: 0,
    threads,
    draw(context, viewport) {
      const left = Math.max(-2, xOfTime(viewport, start));
      const width = Math.max(1, Math.min(viewport.width + 2, xOfTime(viewport, end)) - left);
      context.fillStyle = viewport.colours.border;
      context.fillRect(left, 2, width, TRACK_HEIGHT - 4);
      bars.draw(context, viewport);
    },
    describe: bars.describe,
  };
}

/**
 * @param {import('../model/profile.js').Metric} metric
 * @param {number[]} view
 * @returns {Track[]}
 */
export function processTracks(metric, [from, to]) {
  const isShown = (/** @type {{threads: number[]}} */ { threads }) =>
    !state.hideIdle || threads.length === 0 || threads.some((thread) => !profile.threads[thread].isIdle);
  const rows = PROCESS_ROWS.filter(isShown);
  const inView = rows.filter(({ index }) => {
    const { start, end } = profile.processes[index];
    return (start ?? 0) < to && (end ?? Infinity) > from;
  });
  const busy = new Set(splitByActivity(inView, metric).busy);
  const showsQuiet = state.refolded.includes(QUIET_FOLD);

  /** @type {Track[]} */
  const tracks = [];
  /** @type {{threads: number[]}[]} */
  const quiet = rows.filter((row) => !busy.has(row));
  for (const row of rows.filter((it) => showsQuiet || busy.has(it))) {
    const tasks = row.tasks.filter(isShown);
    const isOpen = busy.size <= MAX_OPEN_PROCESSES !== state.refolded.includes(row.index);
    const fold = tasks.length > 1 ? { id: row.index, isOpen } : undefined;
    tracks.push({ ...processTrack(row.index, row.threads), fold });
    if (!fold?.isOpen) continue;
    const split = splitByActivity(tasks, metric);
    if (busy.has(row)) quiet.push(...split.quiet);
    tracks.push(...(showsQuiet ? tasks : split.busy).map(threadTrack));
  }
  if (quiet.length > 0) {
    const threads = quiet.flatMap((owner) => owner.threads);
    const name = `${count(quiet.length)} quiet track${quiet.length === 1 ? '' : 's'}`;
    const details = 'These processes and threads are empty, idle or out of view. They count in all figures.';
    tracks.push({
      name,
      note: '',
      details,
      depth: 0,
      threads: [],
      fold: { id: QUIET_FOLD, isOpen: showsQuiet },
      ...activity(threads),
    });
  }
  const threads = rows.flatMap((row) => row.threads);
  return busy.size > 1
    ? [{ name: 'All processes', note: '', depth: 0, threads, ...activity(threads) }, ...tracks]
    : tracks;
}
