// Assembles the page. Every change of state redraws it, from sums that are cached for the selection.

import { callsPanel } from './calls.js';
import { detailsPanel } from './details.js';
import { find, make, tooltip } from './dom.js';
import { logsPanel, processesPanel } from './events.js';
import { explanationPanel } from './explanations.js';
import { flamePanel } from './flame.js';
import { count, timestamp, percent, formatMetric, time } from './format.js';
import { functionsPanel } from './functions.js';
import { linesPanel } from './lines.js';
import { marksPanel } from './marks.js';
import { loadProfile } from './profile.js';
import { change, state, watchState } from './state.js';
import { matcher, sumRows, totalsBy } from './sums.js';
import { Timeline } from './timeline.js';

/** @typedef {{sums: import('./sums.js').Sums, isMatch?: boolean[]}} PanelData During a search, `isMatch` says which functions match. */
/** @typedef {{element: HTMLElement, update: (data: PanelData) => void, needsStacks?: boolean, canInvert?: boolean}} Panel */

/** @type {Record<string, string>} */
const METRIC_TITLES = {
  cpu: 'CPU time',
  samples: 'Samples',
  'own-samples': 'Own samples',
  wait: 'Waiting',
  wall: 'Wall time',
  allocated: 'Bytes allocated',
  allocations: 'Allocations',
  'short-lived': 'Short-lived blocks',
  peak: 'Live at the peak',
  leaked: 'Not freed at exit',
};

const EXPLANATION_TITLES = {
  syscalls: 'System calls',
  locks: 'Locks',
  slowest: 'Slowest',
  'critical-path': 'Critical path',
};

const profile = await loadProfile().catch((error) => {
  find('#total').textContent = 'This page is truncated, or the browser is too old to read it.';
  throw error;
});

const TABS = [
  { id: 'flame', title: 'Flame graph', panel: flamePanel() },
  { id: 'tree', title: 'Call tree', panel: callsPanel() },
  { id: 'functions', title: 'Functions', panel: functionsPanel() },
  { id: 'lines', title: 'Lines', panel: linesPanel() },
  { id: 'marks', title: 'Marks', panel: marksPanel() },
  { id: 'logs', title: 'Logs', panel: logsPanel() },
  { id: 'processes', title: 'Processes', panel: processesPanel() },
  { id: 'details', title: 'Details', panel: detailsPanel() },
  ...Object.entries(EXPLANATION_TITLES)
    .filter(([id]) => id in profile.explanations)
    .map(([id, title]) => ({ id, title, panel: explanationPanel(id) })),
].map((tab) => ({ ...tab, button: make('button', '', tab.title) }));

const controls = {
  metric: find('#metric', HTMLSelectElement),
  search: find('#search', HTMLInputElement),
  inverted: find('#inverted input', HTMLInputElement),
  idle: find('#idle input', HTMLInputElement),
};
const systemIsDark = window.matchMedia('(prefers-color-scheme: dark)');
const timeline = new Timeline(profile, currentMetric);
/** @type {{key: string, sums: import('./sums.js').Sums} | undefined} */
let cachedSums;

function currentMetric() {
  const named = (/** @type {string} */ name) => profile.metrics.find((metric) => metric.name === name);
  return named(state.metric) ?? named(profile.defaultMetric) ?? profile.metrics[0];
}

function currentSums() {
  const key = JSON.stringify([state.metric, state.range, state.threads, state.hideIdle]);
  if (cachedSums?.key !== key) {
    const selectedThreads = new Set(state.threads);
    const isKept = profile.threads.map(
      ({ isIdle }, index) =>
        (selectedThreads.size === 0 || selectedThreads.has(index)) && !(isIdle && state.hideIdle),
    );
    cachedSums = { key, sums: sumRows(profile, currentMetric(), state.range, isKept) };
  }
  return cachedSums.sums;
}

/** @param {import('./sums.js').Sums} sums */
function showSelection({ total, metric, from, to }) {
  const hasRange = state.range.length > 0;
  const threads = new Set(state.threads.map((thread) => profile.threads[thread]?.tid)).size;
  const precision = (to - from) / 200;
  const range = `from ${timestamp(from, precision || 1)} to ${timestamp(to, precision || 1)} (${time(to - from)})`;
  let period = '';
  if (metric.isTimed)
    period = hasRange ? range : `${profile.isFiltered ? 'out of' : 'in'} ${time(profile.duration)}`;
  else if (hasRange) period = 'over the whole capture, since this metric has no timestamps';
  const scope = [
    period,
    profile.isFiltered ? 'in what passed the filters of this page' : '',
    threads > 0 ? `in ${count(threads)} selected thread${threads === 1 ? '' : 's'}` : '',
  ];
  find('#total').textContent =
    `${METRIC_TITLES[metric.name] ?? metric.name}: ${formatMetric(total, metric.unit)}`;
  find('#total').dataset.value = String(total);
  find('#scope').textContent = scope.filter(Boolean).join(', ');
  find('#zoom-in').hidden = !hasRange || state.range.join() === state.view.join();
  find('#zoom-out').hidden = state.view.length === 0;
  find('#clear').hidden = !hasRange && threads === 0;
  find('#idle').hidden = !profile.threads.some((thread) => thread.isIdle);
  const warnings = metric.header.filter((line) => line.startsWith('! '));
  find('#warnings').replaceChildren(...warnings.map((line) => make('p', '', line.slice(2))));
}

/** @param {import('./sums.js').Sums} sums */
function searchFunctions(sums) {
  const output = find('#matched');
  const matches = matcher(state.search);
  output.hidden = state.search === '';
  if (output.hidden) return undefined;
  const isMatch = profile.functions.map(({ name, isProgram }) => !isProgram && matches(name));
  const matched = totalsBy(sums, (call) => (isMatch[profile.calls.function[call]] ? 0 : -1))[0] ?? 0;
  output.textContent = `Matched: ${percent(matched, sums.total)}, ${formatMetric(matched, sums.metric.unit)}`;
  output.dataset.value = String(matched);
  return isMatch;
}

function render() {
  document.documentElement.dataset.theme = state.theme || (systemIsDark.matches ? 'dark' : 'light');
  const sums = currentSums();
  const { panel, button } = TABS.find((tab) => tab.id === state.tab) ?? TABS[0];
  controls.metric.value = sums.metric.name;
  controls.search.value = state.search;
  controls.inverted.checked = state.inverted;
  controls.idle.checked = state.hideIdle;
  for (const tab of TABS) tab.button.ariaSelected = String(tab.button === button);
  find('#inverted').hidden = !panel.canInvert;
  showSelection(sums);
  timeline.update();

  const data = { sums, isMatch: searchFunctions(sums) };
  find('#matched').hidden ||= !panel.needsStacks;
  if (panel.needsStacks && sums.total === 0) {
    const where =
      sums.metric.value.length > 0
        ? 'in the selection. Esc selects everything again.'
        : 'in the capture under this metric.';
    find('#panel').replaceChildren(make('p', 'empty', `There is nothing ${where}`));
    return;
  }
  if (!panel.element.isConnected) {
    tooltip(null);
    find('#panel').replaceChildren(panel.element);
  }
  panel.update(data);
}

const toggleTheme = () =>
  change({ theme: document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark' });
const invert = () => change({ inverted: !state.inverted, zoom: [] });
const clearSelection = () => change({ range: [], threads: [] });

/** @type {Record<string, () => void>} */
const SHORTCUTS = {
  '/': () => controls.search.focus(),
  '?': () => change({ tab: 'details' }),
  '+': () => timeline.zoomAndPan(0.5, 0),
  '=': () => timeline.zoomAndPan(0.5, 0),
  '-': () => timeline.zoomAndPan(2, 0),
  0: () => change({ view: [] }),
  z: () => change({ view: state.range }),
  m: () =>
    change({
      metric: profile.metrics[(profile.metrics.indexOf(currentMetric()) + 1) % profile.metrics.length].name,
    }),
  i: invert,
  t: toggleTheme,
  Escape: () => {
    if (state.search !== '') change({ search: '' });
    else if (state.zoom.length > 0) change({ zoom: [] });
    else clearSelection();
  },
  ...Object.fromEntries(TABS.map(({ id }, index) => [index + 1, () => change({ tab: id })])),
};

window.addEventListener('keydown', (event) => {
  if (event.target === controls.search) {
    if (event.key === 'Escape' || event.key === 'Enter') controls.search.blur();
    if (event.key !== 'Escape') return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(SHORTCUTS, event.key)) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
});
for (const { id, button } of TABS) {
  button.role = 'tab';
  button.addEventListener('click', () => change({ tab: id }));
  find('#tabs').append(button);
}
controls.metric.append(...profile.metrics.map(({ name }) => new Option(METRIC_TITLES[name] ?? name, name)));
controls.metric.addEventListener('change', () => change({ metric: controls.metric.value }));
controls.search.addEventListener('input', () => change({ search: controls.search.value }, false));
controls.inverted.addEventListener('change', invert);
controls.idle.addEventListener('change', () => change({ hideIdle: controls.idle.checked }));
find('#theme').addEventListener('click', toggleTheme);
find('#zoom-in').addEventListener('click', SHORTCUTS.z);
find('#zoom-out').addEventListener('click', SHORTCUTS[0]);
find('#clear').addEventListener('click', clearSelection);
systemIsDark.addEventListener('change', render);
watchState(render);
render();
