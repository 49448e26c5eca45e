// Assembles the page. Every change of state redraws it, from sums that are cached for the selection.

import { measuresTime, profile } from './model/profile.js';
import { currentSearch } from './model/search.js';
import { FRAME_CHOICES, currentFrames } from './model/shown.js';
import { change, state, watchState } from './model/state.js';
import { callCosts, currentSums } from './model/sums.js';
import { annotationPanel } from './panels/annotation.js';
import { callsPanel } from './panels/calls.js';
import { chartPanel } from './panels/chart.js';
import { detailsPanel } from './panels/details.js';
import { explanationPanel } from './panels/explanations.js';
import { flamePanel } from './panels/flame.js';
import { functionsPanel } from './panels/functions.js';
import { linesPanel } from './panels/lines.js';
import { logsPanel } from './panels/logs.js';
import { markChangesPanel } from './panels/mark_changes.js';
import { marksPanel } from './panels/marks.js';
import { processesPanel } from './panels/processes.js';
import { Timeline } from './timeline/timeline.js';
import { find } from './ui/dom.js';
import { formatMetric, formatSigned, percent } from './ui/format.js';
import { showFunctionBar } from './ui/function_bar.js';
import { SHORTCUTS, clearSelection, listenToKeys } from './ui/keys.js';
import { openMenu } from './ui/menu.js';
import { metricTitle, showSelection, showWarnings } from './ui/selection_bar.js';
import { Tabs } from './ui/tabs.js';
import { showTrail } from './ui/trail.js';

const EXPLANATION_TITLES = {
  syscalls: 'System calls',
  locks: 'Locks',
  slowest: 'Slowest',
  'critical-path': 'Critical path',
};

/** @type {Record<string, string>} */
const FRAMES_TITLES = {
  default: 'Default frames',
  all: 'All frames',
  script: 'Script frames',
  native: 'Native frames',
  own: 'Own code',
};

/**
 * Returns the tab if the page has data for it.
 * @param {string} id
 * @param {string} title
 * @param {(id: string) => import('./ui/tabs.js').Panel} makePanel
 * @param {unknown} hasData
 */
function tabIf(id, title, makePanel, hasData = true) {
  return hasData ? [{ id, title, panel: makePanel(id) }] : [];
}

const tabs = new Tabs([
  ...tabIf('flame', 'Flame graph', flamePanel),
  ...tabIf('tree', 'Call tree', callsPanel),
  ...tabIf('functions', 'Functions', functionsPanel),
  ...tabIf('lines', 'Lines', linesPanel, !profile.comparison),
  ...tabIf('source', 'Source', annotationPanel, !profile.comparison),
  ...tabIf(
    'chart',
    'Flame chart',
    chartPanel,
    profile.metrics.some((it) => it.isTimed && measuresTime(it)),
  ),
  ...tabIf('marks', 'Marks', marksPanel, profile.marks.kind.length),
  ...tabIf('marks', 'Marks', markChangesPanel, profile.comparison?.report.marks ?? false),
  ...tabIf('logs', 'Logs', logsPanel, profile.logs.rows.length),
  ...tabIf('processes', 'Processes', processesPanel, !profile.comparison),
  ...Object.entries(EXPLANATION_TITLES).flatMap(([id, title]) =>
    tabIf(id, title, explanationPanel, id in profile.explanations),
  ),
  ...tabIf('details', 'Details', detailsPanel),
]);
const timeline = new Timeline();
const controls = {
  metric: find('#metric', HTMLSelectElement),
  frames: find('#frames', HTMLSelectElement),
  search: find('#search', HTMLInputElement),
  inverted: find('#inverted input', HTMLInputElement),
  idle: find('#idle input', HTMLInputElement),
};
const systemIsDark = window.matchMedia('(prefers-color-scheme: dark)');

/**
 * @param {import('./ui/tabs.js').PanelData} data
 * @param {boolean} showsStacks
 */
function showMatched({ sums, search: { isMatch, error } }, showsStacks) {
  const output = find('#matched');
  output.hidden = !error && !(isMatch && showsStacks);
  output.className = error ? 'warning' : 'muted';
  output.textContent = error ?? '';
  delete output.dataset.value;
  if (!isMatch || output.hidden) return;
  const { total, sides } = callCosts(sums, (call) => (isMatch[sums.tree.key[call]] ? 0 : -1))(0);
  const value = sides ? sides[1].total - sides[0].total : total;
  const { unit } = sums.metric;
  output.textContent = `Matched: ${sides ? formatSigned(value, unit) : `${percent(value, sums.total)}, ${formatMetric(value, unit)}`}`;
  output.dataset.value = String(value);
}

/** @param {boolean} isRestored */
function render(isRestored) {
  document.documentElement.dataset.theme = state.theme || (systemIsDark.matches ? 'dark' : 'light');
  const data = { sums: currentSums(), search: currentSearch() };
  const { panel } = tabs.current;
  controls.metric.value = data.sums.metric.name;
  controls.frames.value = currentFrames();
  controls.search.value = state.search;
  controls.inverted.checked = state.inverted;
  controls.idle.checked = state.hideIdle;
  find('#regex').ariaPressed = String(state.isRegex);
  find('#inverted').hidden = !panel.canInvert;
  showWarnings(data.sums.metric);
  showSelection(data.sums);
  showTrail();
  showMatched(data, panel.functionHelp !== undefined);
  showFunctionBar(data.sums, panel.functionHelp);
  timeline.update();
  tabs.update(data, isRestored);
}

listenToKeys(
  {
    '+': () => timeline.zoomAndPan(0.5, 0),
    '=': () => timeline.zoomAndPan(0.5, 0),
    '-': () => timeline.zoomAndPan(2, 0),
    ...Object.fromEntries(tabs.tabs.map(({ id }, index) => [index + 1, () => tabs.open(id)])),
  },
  () => tabs.focusPanel(),
);
controls.metric.append(...profile.metrics.map((metric) => new Option(metricTitle(metric), metric.name)));
controls.frames.append(...FRAME_CHOICES.map((choice) => new Option(FRAMES_TITLES[choice], choice)));
controls.frames.hidden = FRAME_CHOICES.length === 1;
controls.metric.addEventListener('change', () => change({ metric: controls.metric.value }));
controls.frames.addEventListener('change', () => change({ frames: controls.frames.value, zoom: [] }));
controls.search.addEventListener('input', () =>
  change({ search: controls.search.value, function: state.tab === 'source' ? state.function : [] }, 'search'),
);
controls.inverted.addEventListener('change', SHORTCUTS.i);
controls.idle.addEventListener('change', () => change({ hideIdle: controls.idle.checked }));
find('#regex').addEventListener('click', () => change({ isRegex: !state.isRegex }));
find('#theme').addEventListener('click', SHORTCUTS.t);
find('#zoom-in').addEventListener('click', SHORTCUTS.z);
find('#zoom-out').addEventListener('click', SHORTCUTS[0]);
find('#clear').addEventListener('click', clearSelection);
find('#panel').addEventListener('contextmenu', (event) => {
  if (tabs.current.panel.functionHelp !== undefined) openMenu(event);
});
systemIsDark.addEventListener('change', () => render(false));
watchState(render);
render(true);
// A link has no scroll positions.
if (window.history.state === null && currentSums().total > 0) tabs.current.panel.reveal?.();
