// Reads and operates the viewer, as a user does.

import assert from 'node:assert/strict';
import { assertNear } from '../sandbox.js';

/** A report rounds each stack's waits, and its CPU time that has no sample, to a microsecond. */
export const ROUNDING_MICROS = 50;
export const SMALL_WINDOW = { width: 1000, height: 600 };
/** The sizes of the page's drawings, in pixels. */
export const TRACK_HEIGHT = 22;
export const NAMES_WIDTH = 220;
export const FRAME_HEIGHT = 19;

export const textOf = (page, selector) => page.locator(selector).textContent();
export const valueOf = async (page, selector) =>
  Number(await page.locator(selector).getAttribute('data-value'));
export const stateOf = async (page) => new URLSearchParams(await page.evaluate(() => location.hash.slice(1)));
export const openTab = (page, name) => page.getByRole('tab', { name, exact: true }).click();
export const grid = (page, name) => page.getByRole('grid', { name, exact: true });
export const cell = (page, table, text) => grid(page, table).locator(`.scroller [title="${text}"]`).first();
export const sortBy = (page, table, name) =>
  grid(page, table).getByRole('columnheader', { name }).first().click();

/** Waits until a whole frame has been rendered, and so until its scroll and resize handlers have run. */
function waitForFrame(page) {
  return page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
}

/** Firefox's driver counts each click as a first one, so there the second is dispatched by a script. */
export async function doubleClick(locator) {
  const page = locator.page();
  if (page.context().browser().browserType().name() !== 'firefox') return locator.dblclick();
  // A table replaces its rows in the frame after it appears, resizes or scrolls. Unlike a click, scrolling
  // and measuring fail if their element is replaced.
  await waitForFrame(page);
  await locator.scrollIntoViewIfNeeded();
  await waitForFrame(page);
  const { x, y, width, height } = await locator.boundingBox();
  await locator.click();
  await page.evaluate(
    (at) =>
      document
        .elementFromPoint(at.clientX, at.clientY)
        .dispatchEvent(new MouseEvent('mousedown', { ...at, bubbles: true, detail: 2 })),
    { clientX: x + width / 2, clientY: y + height / 2 },
  );
}

/** Goes to the state that a link with these parameters has. */
export function goTo(page, parameters) {
  const navigate = (hash) =>
    new Promise((done) => {
      if (location.hash.slice(1) === hash) return done();
      addEventListener('popstate', () => done(), { once: true });
      location.hash = hash;
    });
  return page.evaluate(navigate, String(new URLSearchParams(parameters)));
}

export function goBack(page) {
  return page.evaluate(
    () =>
      new Promise((done) => {
        addEventListener('popstate', () => done(), { once: true });
        history.back();
      }),
  );
}

export async function reload(page) {
  // The page limits how often it writes the history, so it is given the time for one last write.
  // A timer in the page fires after that write's timer, however long the page waits for a CPU.
  await page.evaluate(() => new Promise((done) => setTimeout(done, 300)));
  await page.reload();
  await page.locator('#total[data-value]').waitFor();
}

/** Scrolls through a table, and returns the figures, the whole texts and the level of each row. */
export function rowsOf(page, table) {
  return page.evaluate((name) => {
    const scroller = document.querySelector(`[role=grid][aria-label="${name}"] .scroller`);
    if (!scroller?.clientHeight) return [];
    const scrollTo = (top) => {
      scroller.scrollTop = top;
      scroller.dispatchEvent(new Event('scroll'));
    };
    const start = scroller.scrollTop;
    const rows = new Map();
    for (let top = 0; top < scroller.scrollHeight; top += scroller.clientHeight) {
      scrollTo(top);
      for (const row of scroller.querySelectorAll('.row')) {
        rows.set(row.style.top, {
          values: [...row.querySelectorAll('[data-value]')].map((it) => Number(it.dataset.value)),
          texts: [...row.querySelectorAll('[title]:not([data-value])')].map((it) => it.title),
          level: Number(row.ariaLevel),
        });
      }
    }
    scrollTo(start);
    return [...rows.values()];
  }, table);
}

/** Compares two lists of keys with figures. Equal keys are summed, and a missing key has zeros. */
export function assertSameFigures(shown, expected, tolerance, subject) {
  const sums = new Map();
  for (const [side, rows] of [shown, expected].entries()) {
    for (const [key, ...figures] of rows) {
      if (!sums.has(key))
        sums.set(
          key,
          [0, 1].map(() => figures.map(() => 0)),
        );
      for (const [index, figure] of figures.entries()) sums.get(key)[side][index] += figure;
    }
  }
  for (const [key, [values, wanted]] of sums) {
    for (const [index, value] of values.entries())
      assertNear(value, wanted[index], tolerance, `${key} in ${subject}`);
  }
}

/** Compares the total and the table of functions with a report. */
export async function assertFunctions(page, report, subject = 'the functions') {
  const tolerance = report.unit === 'microseconds' ? ROUNDING_MICROS : 0;
  assertNear(await valueOf(page, '#total'), report.total, tolerance, `the total of ${subject}`);
  await page.keyboard.press('3');
  const shown = (await rowsOf(page, 'Functions')).map(({ texts, values }) => [texts.join(), ...values]);
  const expected = report.functions.map((row) => [`${row.name},${row.library}`, row.self, row.total]);
  assertSameFigures(shown, expected, tolerance, subject);
}

/** Selects a range by dragging along the time axis, and returns the report options for that range. */
export async function drag(page, from, to) {
  const { y } = await page.locator('#axis').boundingBox();
  await page.mouse.move(from, Math.round(y) + 10);
  await page.mouse.down();
  await page.mouse.move(to, Math.round(y) + 40, { steps: 3 });
  await page.mouse.up();
  const [start, end] = (await stateOf(page)).get('range').split('_');
  return `--from ${start}us --to ${end}us`;
}

export async function trackNames(page) {
  const label = await page.locator('#tracks canvas').getAttribute('aria-label');
  return label.replace('Tracks: ', '').split(', ');
}

/** Moves the timeline's keyboard cursor from the top to a track, and presses a key there. */
export async function pressOnTrack(page, name, key) {
  const index = (await trackNames(page)).findIndex((track) => track.match(name));
  assert.ok(index >= 0, `there is no track ${name}`);
  await page.locator('#timeline').focus();
  for (let step = 0; step <= index; step++) await page.keyboard.press('ArrowDown');
  await page.keyboard.press(key);
}
