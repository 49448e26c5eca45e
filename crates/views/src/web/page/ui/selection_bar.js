// The bar that says what is selected and how much that is, and the warnings above the timeline.

import { markTitle, selectedMark } from '../model/marks.js';
import { profile } from '../model/profile.js';
import { state } from '../model/state.js';
import { TASKS, senderName } from '../model/threads.js';
import { find, make } from './dom.js';
import { describeFigure, formatAmount } from './figures.js';
import { count, formatExactly, relativeChange, time, timestamp } from './format.js';

/** @type {Record<string, string>} */
const METRIC_TITLES = {
  cpu: 'CPU time',
  samples: 'Samples',
  'own-samples': 'Own samples',
  events: 'Events',
  wait: 'Waiting',
  wall: 'Wall time',
  allocated: 'Bytes allocated',
  allocations: 'Allocations',
  'short-lived': 'Short-lived blocks',
  peak: 'Live at the peak',
  'mapped-peak': 'Mappings at their peak',
  leaked: 'Not freed at exit',
};

/** @param {import('../model/profile.js').Metric} metric */
export function metricTitle({ name }) {
  return METRIC_TITLES[name] ?? name;
}

/** @param {import('../model/sums.js').Sums} sums */
function describeTime({ metric, from, to, isWidened }) {
  const mark = selectedMark();
  if (!metric.isTimed)
    return state.range.length > 0 ? 'not limited to the selected time, since this metric has no times' : '';
  if (state.range.length === 0) return `${profile.isFiltered ? 'out of' : 'in'} ${time(profile.duration)}`;
  const precision = (to - from) / 200 || 1;
  const range = `from ${timestamp(from, precision)} to ${timestamp(to, precision)} (${time(to - from)})`;
  const widening = isWidened ? `, widened to this page’s steps of ${time(metric.step)}` : '';
  if (mark === undefined) return range + widening;
  const suspension = profile.marks.stretchCount[mark] < 0 ? '' : ' while it ran';
  return `in ${markTitle(mark)} (${time(profile.marks.length[mark])})${suspension}${widening}`;
}

function describeThreads() {
  const selected = new Set(state.threads);
  const tasks = TASKS.filter((task) => task.threads.some((thread) => selected.has(thread)));
  const mark = selectedMark();
  if (tasks.length === 1) return `on ${tasks[0].name} (${tasks[0].tid})`;
  if (tasks.length > 1) return `on ${count(tasks.length)} threads`;
  if (mark === undefined) return '';
  const sender = profile.marks.senders[profile.marks.sender[mark]];
  return sender[1] === 0 ? 'on all threads, since the mark names none' : `on ${senderName(sender)}`;
}

/** @param {import('../model/profile.js').Metric} metric */
function describeOtherPeak({ name }) {
  const mapped = name === 'peak' && profile.metrics.find((it) => it.name === 'mapped-peak');
  if (!mapped) return '';
  const total = mapped.value.reduce((sum, value) => sum + value, 0);
  return `without the ${formatAmount(total)} under “${metricTitle(mapped)}”`;
}

/** @param {import('../model/profile.js').Change} change */
function describeElapsed({ before, after, verdict }) {
  const figures = `${time(before)} before, ${time(after)} after (${relativeChange(before, after)})`;
  return `Elapsed: ${figures}${verdict ? `, ${verdict}` : ''}`;
}

/** @param {import('../model/sums.js').Sums} sums */
export function showSelection(sums) {
  const { metric, sides } = sums;
  const total = find('#total');
  const costOf = (/** @type {{total: number}} */ side) => ({ total: side.total, selfValue: 0 });
  let scope = [
    describeTime(sums),
    describeThreads(),
    describeOtherPeak(metric),
    profile.isFiltered ? 'in what passed the filters of this page' : '',
  ];
  if (sides && profile.comparison) {
    const { elapsed, total: change } = profile.comparison.report;
    const noise = `noise ±${formatAmount(change.margin ?? 0)}`;
    const verdict = change.verdict && !sums.shown.dropsStacks ? `, ${noise}: ${change.verdict}` : '';
    const figures = describeFigure({ ...costOf(sums), sides: sides.map(costOf) }, 'total');
    total.textContent = `${metricTitle(metric)}: ${figures}${verdict}`;
    total.dataset.value = String(sides[1].total - sides[0].total);
    scope = elapsed ? [describeElapsed(elapsed)] : [];
  } else {
    total.textContent = `${metricTitle(metric)}: ${formatAmount(sums.total)}`;
    total.title = formatExactly(sums.total, metric.unit);
    total.dataset.value = String(sums.total);
  }
  find('#scope').textContent = scope.filter(Boolean).join(', ');
  find('#zoom-in').hidden = state.range.length === 0 || state.range.join() === state.view.join();
  find('#zoom-out').hidden = state.view.length === 0;
  find('#clear').hidden = state.range.length === 0 && state.threads.length === 0;
  find('#idle').hidden = !profile.threads.some((thread) => thread.isIdle);
}

/** @param {import('../model/profile.js').Metric} metric */
export function warningsOf(metric) {
  return profile.comparison?.report.warnings ?? metric.header.warnings;
}

/**
 * Shows the first warning in one line, which opens to show all of them.
 * @param {import('../model/profile.js').Metric} metric
 */
export function showWarnings(metric) {
  const [first, ...others] = warningsOf(metric);
  find('#warnings').hidden = first === undefined;
  find('#warnings summary').textContent =
    others.length > 0 ? `${others.length + 1} warnings: ${first}` : first;
  find('#warnings div').replaceChildren(...others.map((text) => make('p', '', text)));
}
