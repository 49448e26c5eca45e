// Puts the page together. Each change of state draws it anew, from sums that are kept while the selection stays.

import { callsPanel } from './calls.js';
import { detailsPanel } from './details.js';
import { find, make, tooltip } from './dom.js';
import { logsPanel, marksPanel, processesPanel } from './events.js';
import { flamePanel } from './flame.js';
import { count, moment, percent, show, time } from './format.js';
import { functionsPanel, linesPanel } from './functions.js';
import { loadProfile } from './profile.js';
import { change, state, watchState } from './state.js';
import { matcher, sumUp, totalsBy } from './sums.js';
import { Timeline } from './timeline.js';

/** @typedef {{sums: import('./sums.js').Sums, isMatch?: boolean[]}} Scene With a search, it says which functions match. */
/** @typedef {{element: HTMLElement, update: (scene: Scene) => void, needsStacks?: boolean, inverts?: boolean}} Panel */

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

const TABS = [
  { id: 'flame', title: 'Flame graph', panel: flamePanel() },
  { id: 'tree', title: 'Call tree', panel: callsPanel() },
  { id: 'functions', title: 'Functions', panel: functionsPanel() },
  { id: 'lines', title: 'Lines', panel: linesPanel() },
  { id: 'marks', title: 'Marks', panel: marksPanel() },
  { id: 'logs', title: 'Logs', panel: logsPanel() },
  { id: 'processes', title: 'Processes', panel: processesPanel() },
  { id: 'details', title: 'Details', panel: detailsPanel() },
].map((tab) => ({ ...tab, button: make('button', '', tab.title) }));

const loaded = await loadProfile().catch((error) => {
  find('#total').textContent = 'This page is cut short, or the browser is too old to read it.';
  throw error;
});
const controls = {
  metric: find('#metric', HTMLSelectElement),
  search: find('#search', HTMLInputElement),
  inverted: find('#inverted input', HTMLInputElement),
  idle: find('#idle input', HTMLInputElement),
};
const systemIsDark = window.matchMedia('(prefers-color-scheme: dark)');
const timeline = new Timeline(loaded, currentMetric);
/** @type {{key: string, sums: import('./sums.js').Sums} | undefined} */
let summed;

function currentMetric() {
  const named = (/** @type {string} */ name) => loaded.metrics.find((metric) => metric.name === name);
  return named(state.metric) ?? named(loaded.defaultMetric) ?? loaded.metrics[0];
}

function currentSums() {
  const key = JSON.stringify([state.metric, state.range, state.threads, state.hideIdle]);
  if (summed?.key !== key) {
    const picked = new Set(state.threads);
    const isKept = loaded.threads.map(
      ({ isIdle }, index) => (picked.size === 0 || picked.has(index)) && !(isIdle && state.hideIdle),
    );
    summed = { key, sums: sumUp(loaded, currentMetric(), state.range, isKept) };
  }
  return summed.sums;
}

/** @param {import('./sums.js').Sums} sums */
function showSelection({ total, metric, from, to }) {
  const [hasRange, threads] = [
    state.range.length > 0,
    new Set(state.threads.map((thread) => loaded.threads[thread]?.tid)).size,
  ];
  const precision = (to - from) / 200;
  const range = `from ${moment(from, precision || 1)} to ${moment(to, precision || 1)} (${time(to - from)})`;
  const scope = [
    !metric.isTimed
      ? hasRange
        ? 'over the whole capture, since it has no times'
        : ''
      : hasRange
        ? range
        : `${loaded.isFiltered ? 'out of' : 'in'} ${time(loaded.duration)}`,
    loaded.isFiltered ? 'in what passed the filters of this page' : '',
    threads > 0 ? `in ${count(threads)} selected thread${threads === 1 ? '' : 's'}` : '',
  ];
  find('#total').textContent = `${METRIC_TITLES[metric.name] ?? metric.name}: ${show(total, metric.unit)}`;
  find('#total').dataset.value = String(total);
  find('#scope').textContent = scope.filter(Boolean).join(', ');
  find('#zoom-in').hidden = !hasRange || state.range.join() === state.view.join();
  find('#zoom-out').hidden = state.view.length === 0;
  find('#clear').hidden = !hasRange && threads === 0;
  find('#idle').hidden = !loaded.threads.some((thread) => thread.isIdle);
  const warnings = metric.opening.filter((line) => line.startsWith('! '));
  find('#warnings').replaceChildren(...warnings.map((line) => make('p', '', line.slice(2))));
}

/** @param {import('./sums.js').Sums} sums */
function searchFunctions(sums) {
  const [output, matches] = [find('#matched'), matcher(state.search)];
  output.hidden = state.search === '';
  if (output.hidden) return undefined;
  const isMatch = loaded.functions.map(({ name, isProgram }) => !isProgram && matches(name));
  const matched = totalsBy(sums, (call) => (isMatch[loaded.calls.function[call]] ? 0 : -1))[0] ?? 0;
  output.textContent = `Matched: ${percent(matched, sums.total)}, ${show(matched, sums.metric.unit)}`;
  output.dataset.value = String(matched);
  return isMatch;
}

function render() {
  document.documentElement.dataset.theme = state.theme || (systemIsDark.matches ? 'dark' : 'light');
  const [sums, { panel, button }] = [currentSums(), TABS.find((tab) => tab.id === state.tab) ?? TABS[0]];
  [controls.metric.value, controls.search.value] = [sums.metric.name, state.search];
  [controls.inverted.checked, controls.idle.checked] = [state.inverted, state.hideIdle];
  for (const tab of TABS) tab.button.ariaSelected = String(tab.button === button);
  find('#inverted').hidden = !panel.inverts;
  showSelection(sums);
  timeline.update();

  const scene = { sums, isMatch: searchFunctions(sums) };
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
  panel.update(scene);
}

const flipTheme = () =>
  change({ theme: document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark' });
const invert = () => change({ inverted: !state.inverted, zoom: [] });
const clearSelection = () => change({ range: [], threads: [] });

/** @type {Record<string, () => void>} */
const SHORTCUTS = {
  '/': () => controls.search.focus(),
  '?': () => change({ tab: 'details' }),
  '+': () => timeline.shift(0.5, 0),
  '=': () => timeline.shift(0.5, 0),
  '-': () => timeline.shift(2, 0),
  0: () => change({ view: [] }),
  z: () => change({ view: state.range }),
  m: () =>
    change({
      metric: loaded.metrics[(loaded.metrics.indexOf(currentMetric()) + 1) % loaded.metrics.length].name,
    }),
  i: invert,
  t: flipTheme,
  Escape: () =>
    state.search !== ''
      ? change({ search: '' })
      : state.zoom.length > 0
        ? change({ zoom: [] })
        : clearSelection(),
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
controls.metric.append(...loaded.metrics.map(({ name }) => new Option(METRIC_TITLES[name] ?? name, name)));
controls.metric.addEventListener('change', () => change({ metric: controls.metric.value }));
controls.search.addEventListener('input', () => change({ search: controls.search.value }, false));
controls.inverted.addEventListener('change', invert);
controls.idle.addEventListener('change', () => change({ hideIdle: controls.idle.checked }));
find('#theme').addEventListener('click', flipTheme);
find('#zoom-in').addEventListener('click', SHORTCUTS.z);
find('#zoom-out').addEventListener('click', SHORTCUTS[0]);
find('#clear').addEventListener('click', clearSelection);
systemIsDark.addEventListener('change', render);
watchState(render);
render();
