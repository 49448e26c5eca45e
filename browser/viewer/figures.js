// Each tab shows the figures of its report.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertNear } from '../sandbox.js';
import { pageOf, sandbox, withCapture } from './captures.js';
import {
  FRAME_HEIGHT,
  ROUNDING_MICROS,
  assertFunctions,
  cell,
  drag,
  goBack,
  goTo,
  grid,
  openTab,
  pressOnTrack,
  reload,
  rowsOf,
  sortBy,
  stateOf,
  textOf,
  valueOf,
} from './page.js';

export function figureTests() {
  test('the timeline zooms and picks threads, and the URL keeps all of it', () =>
    withCapture('server', async (page, report) => {
      await drag(page, 500, 900);
      await page.keyboard.press('z');
      const view = (await stateOf(page)).get('view').split('_').map(Number);
      const range = await drag(page, 400, 1100);
      const [from, to] = (await stateOf(page)).get('range').split('_').map(Number);
      assert.ok(view[0] < from && to < view[1]);

      await pressOnTrack(page, 'worker-0', 'Space');
      const selected = report(`${range} --thread worker-0`);
      await assertFunctions(page, selected);
      await reload(page);
      await assertFunctions(page, selected);
      await page.keyboard.press('Escape');
      await assertFunctions(page, report());
      await goBack(page);
      await assertFunctions(page, selected);
    }));

  test('the flame graph zooms and inverts', () =>
    withCapture('server', async (page, report) => {
      await page.locator('#frames').selectOption('own');
      const flame = page.locator('#flame canvas');
      await flame.click({ position: { x: 5, y: 3 * FRAME_HEIGHT + 9 } });
      assert.match(await textOf(page, '#function'), /Total.*server\.c:\d+handle_request/);
      assert.equal((await stateOf(page)).get('zoom').split('_').length, 3);
      await flame.hover({ position: { x: 1200, y: 3 * FRAME_HEIGHT + 9 } });
      assert.match(await textOf(page, '#tooltip'), /^handle_request/);
      await page.keyboard.press('i');
      await flame.click({ position: { x: 5, y: FRAME_HEIGHT + 9 } });
      assert.equal(await textOf(page, '#function .name'), report('--frames own').functions[0].name);
    }));

  test('marks, logs, processes and callers agree with their reports', () =>
    withCapture('server', async (page, report) => {
      const range = await drag(page, 300, 1100);
      const shown = async (name) => {
        await openTab(page, name);
        return rowsOf(page, name);
      };
      const { marks } = report(`--view marks ${range}`);
      const markRows = await shown('Marks');
      assert.ok(marks.length > 0);
      assert.equal(markRows.length, marks.length);
      for (const [row, { values }] of markRows.entries()) {
        for (const [column, key] of ['count', 'total', 'median', 'p99', 'max'].entries())
          assertNear(values[column], marks[row][key], 1e-3);
      }
      const logs = report(`--view logs ${range}`).logs.map((log) => log.message);
      assert.deepEqual(
        (await shown('Logs')).map(({ texts }) => texts[3]),
        logs,
      );
      assertNear((await shown('Processes'))[0].values[3], report(range).total, ROUNDING_MICROS);

      await openTab(page, 'Functions');
      await cell(page, 'Functions', 'scan_table').click();
      const [caller] = await rowsOf(page, 'Callers');
      assert.equal(caller.texts[0], 'query');
      assertNear(caller.values[0], report(`${range} --focus ^scan_table$`).total, ROUNDING_MICROS);
      await openTab(page, 'Details');
      const details = await textOf(page, '#panel');
      // A stray sample in the start-up code may be truncated. From 0.5% on, that would get a warning.
      const { trust } = report();
      const truncatedPercent = (100 * trust.truncated_samples) / trust.samples;
      assert.ok(truncatedPercent < 0.5, `${truncatedPercent}% of the stacks are truncated`);
      assertNear(Number(/Stacks cut short: <?([\d.]+)%/.exec(details)?.[1]), truncatedPercent, 0.1);
      assert.doesNotMatch(details, /See also|see --view/);
    }));

  test('the tabs that explain elapsed time have the rows of their reports, sort, and say what they ignore', () =>
    withCapture('server', async (page, report) => {
      const headings = async (tab) => {
        await openTab(page, tab);
        return page.locator('#panel tr.heading td:last-child').allTextContents();
      };
      const names = (view, key) => report(`--view ${view}`)[view].map((row) => row[key]);
      assert.deepEqual(
        (await headings('Locks')).map((text) => text.split(',')[0]),
        names('locks', 'name'),
      );
      assert.match((await headings('Critical path'))[0], /server/);
      assert.deepEqual(await headings('System calls'), names('syscalls', 'call'));
      await page.locator('#panel th button').last().click();
      assert.deepEqual(await headings('System calls'), names('syscalls', 'call').sort());
      assert.doesNotMatch(await textOf(page, '#panel'), /This tab ignores/);
      await drag(page, 300, 600);
      assert.match(await textOf(page, '#panel'), /This tab ignores the selected time/);
    }));

  test('a line that only waits has its total', () =>
    withCapture('slow_request', async (page, report) => {
      await goTo(page, { metric: 'wall', tab: 'lines' });
      const expected = report('--metric wall --view lines --sort total').lines.find(
        (row) => row.name === 'load_account',
      );
      const line = (await rowsOf(page, 'Lines')).find(
        ({ texts }) => texts[0] === `slow_request.c:${expected.line}`,
      );
      assert.ok(expected.total > 300_000);
      assertNear(line.values[1], expected.total, ROUNDING_MICROS);
      assert.match(line.texts[2], /pthread_mutex_lock/);
    }));

  test('each peak is an amount that was live, and is given to the byte', () =>
    withCapture('two_peaks', async (page, report) => {
      const { blocks, mappings } = report('--metric peak').heap;
      assertNear(blocks.peak, 30e6, 1e5);
      await page.locator('#metric').selectOption('peak');
      await assertFunctions(page, report(String.raw`--metric peak --ignore '^\[mmap\]$'`));
      assert.ok((await textOf(page, '#total')).includes(`${blocks.peak.toLocaleString('en-US')} bytes`));
      await cell(page, 'Functions', 'hold_block').click();
      assert.match(await textOf(page, '#function'), /Total 28\.6 MiB \(30,000,000 bytes\)/);
      await page.locator('#metric').selectOption('mapped-peak');
      assert.equal(await valueOf(page, '#total'), mappings.peak);
    }));

  test('the filters of the export still apply when the page changes its frames', async () => {
    pageOf('evaluator');
    const options = "--ignore sort_keys --hide evaluate_product --collapse 'lib:^libc' --collapse-recursion";
    sandbox.run(`syscap export evaluator.syscap ${options} --frames own -o filtered.html`);
    await sandbox.open('filtered.html', async (page) => {
      for (const frames of ['own', 'default']) {
        const expected = (view) =>
          sandbox.report(`evaluator.syscap ${options} --frames ${frames} --view ${view}`);
        await assertFunctions(page, expected('functions'));
        await page.keyboard.type('2*');
        assert.equal((await rowsOf(page, 'Call tree')).length, expected('tree').tree.length);
        await page.keyboard.press('v');
      }
    });
  });

  test('every table sorts by every column, in both directions', () =>
    withCapture('server', async (page) => {
      for (const [tab, table, title, keyOf] of [
        ['functions', 'Functions', 'Function', (row) => row.texts[0]],
        ['lines', 'Lines', 'Total', (row) => -row.values[1]],
        ['marks', 'Single marks', 'Start', (row) => row.values[1]],
        ['logs', 'Logs', 'Message', (row) => row.texts[3]],
      ]) {
        await goTo(page, { tab });
        for (const sign of [1, -1]) {
          await sortBy(page, table, title);
          const keys = (await rowsOf(page, table)).map(keyOf);
          assert.ok(new Set(keys).size > 1, table);
          assert.deepEqual(
            keys,
            keys.toSorted((a, b) => sign * (a < b ? -1 : Number(a > b))),
            table,
          );
        }
      }
      await goTo(page, { tab: 'tree', frames: 'own' });
      await sortBy(page, 'Call tree', 'Function');
      const callees = (await rowsOf(page, 'Call tree'))
        .filter((row) => row.level === 4)
        .map((row) => row.texts[0]);
      assert.ok(callees.length > 2);
      assert.deepEqual(callees, callees.toSorted());
      await page.keyboard.press('O');
      assert.match(await grid(page, 'Call tree').locator('[aria-sort=descending]').textContent(), /Function/);
    }));

  test('an empty capture says so in every tab', () =>
    sandbox.open(
      `${pageOf('empty')}#zoom=9_x&range=5_1&threads=77&metric=none&mark=3&transforms=hide-99_x&sorts=Lines.44.up`,
      async (page) => {
        assert.equal(await valueOf(page, '#total'), 0);
        for (const key of '12345') {
          await page.keyboard.press(key);
          assert.match(await textOf(page, '.empty'), /nothing/);
        }
      },
    ));
}
