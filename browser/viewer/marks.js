// Marks can be read, listed and selected, and a selected mark has the figures of its own thread.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertNear } from '../sandbox.js';
import { withCapture } from './captures.js';
import {
  FRAME_HEIGHT,
  NAMES_WIDTH,
  TRACK_HEIGHT,
  assertFunctions,
  cell,
  doubleClick,
  drag,
  goTo,
  openTab,
  rowsOf,
  stateOf,
  textOf,
  trackNames,
  valueOf,
} from './page.js';

/** The report options that select the slowest mark on its own thread. */
function onlySlowest(report) {
  const [, second] = report('--view slowest').slowest;
  return `--slower-than ${Math.ceil(second.duration)}us --own-thread`;
}

export function markTests() {
  test('the slowest mark opens on its own thread, by wall time, without the old zoom', () =>
    withCapture('slow_request', async (page, report) => {
      const [slowest] = report('--view slowest').slowest;
      const expected = report(`--metric wall ${onlySlowest(report)}`);
      assert.ok(!expected.functions.some(({ name }) => name === 'compact'));
      for (const [tab, open] of [
        ['marks', () => doubleClick(cell(page, 'Marks', 'http/request'))],
        ['slowest', () => page.locator('#panel tr.heading button').first().click()],
      ]) {
        await goTo(page, { tab, zoom: '1_2' });
        await open();
        const state = await stateOf(page);
        assert.deepEqual([state.get('zoom'), state.get('tab'), state.get('metric')], [null, null, 'wall']);
        assert.match(
          await textOf(page, '#scope'),
          new RegExp(`path=/account.* on slow_request \\(${slowest.tid}\\)`),
        );
        await assertFunctions(page, expected);
      }
    }));

  test('the timeline ends with the capture, and keeps the colours of the selected time', () =>
    withCapture('slow_request', async (page, report) => {
      const { wall, start } = report('--view processes').processes[0];
      await goTo(page, { view: `${start + wall / 2}_${100 * wall}` });
      await drag(page, 600, 1275);
      const end = Number((await stateOf(page)).get('range').split('_')[1]);
      // The drag stops a few pixels short of the timeline's end.
      assert.ok(end >= start + 0.99 * wall && end < 2 * (start + wall), `the range ends at ${end}`);
      const [before, after] = await Promise.all(
        ['#before-range', '#after-range'].map((it) => page.locator(it).boundingBox()),
      );
      assertNear(before.x + before.width, 600, 2);
      assert.ok(after.x > 1250);
    }));

  test('each mark in the timeline is described and selected in its own lane', () =>
    withCapture('server', async (page, report) => {
      const marks = report('--view slowest --during request --limit 0').slowest.filter(
        ({ name }) => name === 'request',
      );
      const tids = [...new Set(marks.map(({ tid }) => tid))].sort((a, b) => a - b);
      const { y, width } = await page.locator('#tracks canvas').boundingBox();
      const top = y + TRACK_HEIGHT * (await trackNames(page)).indexOf('http/request');
      // The longest marks of the three threads overlap, since they wait for the same lock.
      for (const [lane, tid] of tids.entries()) {
        const { start, duration, message } = marks.find((mark) => mark.tid === tid);
        await goTo(page, { view: `${Math.floor(start)}_${Math.ceil(start + duration)}` });
        await page.mouse.move(Math.round((NAMES_WIDTH + width) / 2), Math.round(top + 5 + 6 * lane));
        assert.match(await textOf(page, '#tooltip'), new RegExp(`${message}\\d.*\\(${tid}\\)`));
        await page.mouse.down();
        await page.mouse.up();
        assert.match(await textOf(page, '#scope'), new RegExp(`${message} .*\\(${tid}\\)`));
        assertNear(Number((await stateOf(page)).get('range').split('_')[0]), start, 1);
      }
      const selected = await textOf(page, '#scope');
      await page.locator('#axis').click({ position: { x: 700, y: 10 } });
      assert.equal(await textOf(page, '#scope'), selected);
    }));

  test('single marks are listed, grouped and searched', () =>
    withCapture('server', async (page, report) => {
      await openTab(page, 'Marks');
      await cell(page, 'Marks', 'http/request').click();
      const expected = report('--view slowest --limit 0').slowest.filter(({ name }) => name === 'request');
      const listed = await rowsOf(page, 'Single marks');
      assert.equal(listed.length, 36);
      assert.deepEqual(
        listed.map(({ texts }) => texts[1]),
        expected.map(({ message }) => `http/request ${message}`),
      );
      await page.locator('#group-by').fill('message');
      await page.locator('#search').fill('/item/7');
      assert.deepEqual(
        (await rowsOf(page, 'Marks')).map(({ values }) => values[0]),
        [3],
      );
    }));

  test('a mark has its exact allocations even where the page sums them in steps', () =>
    withCapture('slow_frame', async (page, report) => {
      await goTo(page, { metric: 'allocated', tab: 'details' });
      assert.match(await textOf(page, '#panel'), /sums values in steps/);
      await openTab(page, 'Marks');
      await doubleClick(cell(page, 'Marks', 'ui/frame'));
      assert.ok((await valueOf(page, '#total')) >= 8_100_000);
      await assertFunctions(page, report(`--metric allocated ${onlySlowest(report)}`));
      await goTo(page, { metric: 'allocated', range: '20001_90001' });
      assert.match(await textOf(page, '#scope'), /widened/);
      await assertFunctions(
        page,
        report(
          `--metric allocated ${await drag(page, 300, 500)}`.replace(
            /(\d+)\.(\d+)us/g,
            (_, whole, part) => `${whole}${part.padEnd(3, '0')}ns`,
          ),
        ),
      );
    }));

  test('hiding idle threads keeps their marks', () =>
    withCapture('two_peaks', async (page, report) => {
      await goTo(page, { metric: 'wall', tab: 'marks' });
      await page.locator('#idle').click();
      assert.deepEqual(
        (await rowsOf(page, 'Marks')).map(({ texts }) => texts[1]),
        ['pool/park'],
      );
      await assertFunctions(page, report('--metric wall --hide-idle'));
    }));

  test('the flame chart has a thread’s marks above its stacks, in time order', () =>
    withCapture('slow_request', async (page, report) => {
      const [account, image] = report('--view slowest').slowest;
      const [from, to] = [Math.floor(image.start), Math.ceil(account.start + account.duration)];
      await goTo(page, { tab: 'chart', metric: 'wall', frames: 'own', range: `${from}_${to}` });
      await page
        .getByRole('combobox', { name: 'Thread' })
        .selectOption({ label: `slow_request (${image.tid})` });
      const canvas = page.locator('#chart canvas');
      const { width } = await canvas.boundingBox();
      const positionOf = (mark, level, share = 0.5) => ({
        x: Math.round((width * (mark.start + share * mark.duration - from)) / (to - from)),
        y: level * FRAME_HEIGHT + 9,
      });
      for (const [mark, handler] of [
        [image, 'resize'],
        [account, 'load_account'],
      ]) {
        await canvas.hover({ position: positionOf(mark, 0) });
        assert.ok((await textOf(page, '#tooltip')).includes(mark.message));
        // The program, `main` and `serve` lie between the marks and the handlers. Where the thread waited for
        // a CPU, there is no frame.
        const { x: left, y: top } = await canvas.boundingBox();
        const seen = new Set();
        for (let share = 0.1; share < 0.9; share += 0.04) {
          const { x, y } = positionOf(mark, 4, share);
          await page.mouse.move(left + x, Math.round(top + y));
          seen.add(
            await page.evaluate(() => document.querySelector('#tooltip:not([hidden]) div')?.textContent),
          );
        }
        seen.delete(undefined);
        assert.deepEqual([...seen], [handler]);
      }
      await canvas.click({ position: positionOf(account, 0) });
      assert.match(await textOf(page, '#scope'), /path=\/account/);
    }));
}
