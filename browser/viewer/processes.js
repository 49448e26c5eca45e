// The processes of a build can be told apart, sorted and selected.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { withCapture } from './captures.js';
import {
  SMALL_WINDOW,
  assertFunctions,
  grid,
  openTab,
  pressOnTrack,
  rowsOf,
  sortBy,
  textOf,
  trackNames,
} from './page.js';

/** The page folds away a track with less than this share of the busiest one. */
const QUIET_SHARE = 0.03;

export function processTests() {
  test('the busy tracks are named by their files, and the quiet ones fold away', () =>
    withCapture('build', async (page, report) => {
      const tracks = await trackNames(page);
      const compilers = ['checker', 'emitter', 'lexer', 'parser'].map((unit) => `cc1 ${unit}.c`);
      assert.deepEqual(tracks.filter((name) => name.startsWith('cc1')).sort(), compilers);
      // Time that a hypervisor takes away counts as CPU time, and can make one run of `true` busy.
      const { processes } = report('--view processes');
      const minBusy = QUIET_SHARE * Math.max(...processes.map((row) => row.self));
      const quietRuns = processes.filter((row) => row.name === 'true' && row.self < minBusy);
      assert.ok(quietRuns.length > 0);
      assert.equal(tracks.filter((name) => name === 'true').length, 4 - quietRuns.length);
      await pressOnTrack(page, /quiet tracks/, 'e');
      assert.equal((await trackNames(page)).filter((name) => name === 'true').length, 4);
    }));

  test('the table sorts, shows each file, and selects a driver with its children', () =>
    withCapture(
      'build',
      async (page, report) => {
        const { processes } = report('--view processes');
        await openTab(page, 'Processes');
        await sortBy(page, 'Processes', 'Self');
        const values = (await rowsOf(page, 'Processes')).map((row) => row.values[3]);
        assert.deepEqual(
          values,
          processes.map((row) => row.self).sort((a, b) => b - a),
        );

        await page.locator('#search').fill('parser.c');
        const driver = processes.find((row) => row.name === 'gcc' && row.command.endsWith('parser.c'));
        const command = grid(page, 'Processes').locator(`[title="${driver.command}"]`);
        assert.match(await command.textContent(), /^gcc parser\.c/);
        await command.click();
        assert.equal(await textOf(page, '.hint'), driver.command);
        await page.locator('#search').fill('');
        await grid(page, 'Processes').locator('.scroller').press('Enter');
        const family = processes.filter((row) => row.pid === driver.pid || row.parent === driver.pid);
        assert.ok(family.some((row) => row.name === 'cc1'));
        await assertFunctions(page, report(`--pid ${family.map((row) => row.pid)}`));
      },
      SMALL_WINDOW,
    ));
}
