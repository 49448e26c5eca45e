// The viewer shows the figures of `report --json`, whatever is selected.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { Sandbox, assertNear } from './sandbox.js';

const sandbox = new Sandbox();
before(async () => {
  (await sandbox.start()).recordServer();
  sandbox.run('syscap export -o page.html');
});
after(() => sandbox.close());

const valueOf = async (page, selector) =>
  Number(await page.locator(`${selector}[data-value]`).getAttribute('data-value'));
const stateOf = async (page) => new URLSearchParams(await page.evaluate(() => location.hash.slice(1)));
const openTab = (page, name) => page.getByRole('tab', { name }).click();

/** Returns the figures and the texts of each visible row of a table. */
function rowsOf(page, table) {
  const rows = page.getByRole('grid', { name: table, exact: true }).locator('.scroller .row');
  return rows.evaluateAll((all) =>
    all.map((row) => ({
      values: [...row.querySelectorAll('[data-value]')].map((cell) => Number(cell.dataset.value)),
      texts: [...row.querySelectorAll('[title]')].map((cell) => cell.textContent),
    })),
  );
}

/** A report rounds each stack's waits, and its CPU time that has no sample, to a microsecond. */
const ROUNDING_MICROS = 50;

/** Compares the table of functions with the report for `options`. */
async function assertFunctions(page, options, tolerance = ROUNDING_MICROS) {
  const report = sandbox.report(`--view functions ${options}`);
  assertNear(await valueOf(page, '#total'), report.total, tolerance);
  await openTab(page, 'Functions');
  const rows = await rowsOf(page, 'Functions');
  assert.ok(rows.length >= Math.min(10, report.functions.length - 1) && rows.length > 0);
  for (const { values, texts } of rows) {
    const expected = report.functions.find((row) => row.name === texts[0] && row.library === texts[1]) ?? {
      self: 0,
      total: 0,
    };
    assertNear(values[0], expected.self, tolerance);
    assertNear(values[1], expected.total, tolerance);
  }
}

/** Selects a range by dragging along the time axis, and returns the report options for that range. */
async function drag(page, from, to) {
  const { y } = await page.locator('#axis').boundingBox();
  await page.mouse.move(from, y + 10);
  await page.mouse.down();
  await page.mouse.move(to, y + 40, { steps: 3 });
  await page.mouse.up();
  const [start, end] = (await stateOf(page)).get('range').split('_');
  return `--from ${start}us --to ${end}us`;
}

test('every metric has the figures of a report, also in a range', () =>
  sandbox.open('page.html', async (page) => {
    const metrics = {
      cpu: ROUNDING_MICROS,
      samples: 0,
      wait: ROUNDING_MICROS,
      wall: ROUNDING_MICROS,
      allocated: 0,
      allocations: 0,
      leaked: 0,
      peak: 0,
    };
    for (const [metric, tolerance] of Object.entries(metrics)) {
      await page.locator('#metric').selectOption(metric);
      await assertFunctions(page, `--metric ${metric}`, tolerance);
    }
    await page.locator('#metric').selectOption('cpu');
    const range = await drag(page, 500, 900);
    for (const [metric, tolerance] of Object.entries(metrics).slice(0, -1)) {
      await page.locator('#metric').selectOption(metric);
      await assertFunctions(page, `--metric ${metric} ${range}`, tolerance);
    }
  }));

test('the timeline zooms and picks threads, and the URL keeps all of it', () =>
  sandbox.open('page.html', async (page) => {
    await valueOf(page, '#total');
    await drag(page, 500, 900);
    await page.keyboard.press('z');
    const view = (await stateOf(page)).get('view').split('_').map(Number);
    const range = await drag(page, 400, 1100);
    const [from, to] = (await stateOf(page)).get('range').split('_').map(Number);
    assert.ok(view[0] < from && to < view[1]);

    // Three counters, two kinds of marks, the logs, the process and its first thread come before worker-0.
    for (let track = 0; track < 9; track++) await page.keyboard.press('ArrowDown');
    await page.keyboard.press('Space');
    await assertFunctions(page, `${range} --thread worker-0`);
    await page.reload();
    await assertFunctions(page, `${range} --thread worker-0`);
    await page.keyboard.press('Escape');
    await assertFunctions(page, '');
    await page.goBack();
    await assertFunctions(page, `${range} --thread worker-0`);
  }));

test('the flame graph zooms, inverts, and shows the share that a search matches', () =>
  sandbox.open('page.html', async (page) => {
    await valueOf(page, '#total');
    await page.keyboard.press('/');
    await page.keyboard.type('query|render');
    assertNear(
      await valueOf(page, '#matched'),
      sandbox.report('--focus "query|render"').total,
      ROUNDING_MICROS,
    );
    await page.keyboard.press('Escape');

    const flame = page.locator('#flame canvas');
    const hint = page.locator('.hint');
    await flame.click({ position: { x: 5, y: 5 * 19 + 9 } });
    assert.match(await hint.textContent(), /^handle_request · server/);
    assert.equal((await stateOf(page)).get('zoom').split('_').length, 5);
    await flame.hover({ position: { x: 1200, y: 5 * 19 + 9 } });
    assert.match(await page.locator('#tooltip').textContent(), /^handle_request/);

    await page.keyboard.press('i');
    await page.locator('#flame').press('ArrowDown');
    await page.keyboard.press('ArrowUp');
    await flame.click({ position: { x: 5, y: 19 + 9 } });
    assert.ok((await hint.textContent()).startsWith(sandbox.report().functions[0].name));
  }));

test('the other tables agree with their reports', () =>
  sandbox.open('page.html', async (page) => {
    await valueOf(page, '#total');
    const range = await drag(page, 300, 1000);
    const shown = async (name) => {
      await openTab(page, name);
      return rowsOf(page, name);
    };

    const { tree } = sandbox.report(`--view tree ${range}`);
    const rows = await shown('Call tree');
    for (let index = 0; index < 5; index++) {
      assertNear(rows[index].values[0], tree[index].total, ROUNDING_MICROS);
      assertNear(rows[index].values[1], tree[index].self, ROUNDING_MICROS);
    }
    const [line] = await shown('Lines');
    assertNear(line.values[0], sandbox.report(`--view lines ${range}`).lines[0].self, ROUNDING_MICROS);
    assert.match(line.texts[2], /BURN/);
    const marks = sandbox.report(`--view marks ${range}`).marks;
    const markRows = await shown('Marks');
    assert.ok(marks.length > 0);
    assert.equal(markRows.length, marks.length);
    for (const [row, { values }] of markRows.entries()) {
      for (const [column, key] of ['count', 'total', 'median', 'p99', 'max'].entries()) {
        assertNear(values[column], marks[row][key], 1e-3);
      }
    }
    const logs = sandbox.report(`--view logs ${range}`).logs.map((log) => log.message);
    assert.deepEqual(
      (await shown('Logs')).map(({ texts }) => texts[3]),
      logs,
    );
    assertNear((await shown('Processes'))[0].values[3], sandbox.report(range).total, ROUNDING_MICROS);

    await openTab(page, 'Functions');
    await page.getByRole('grid', { name: 'Functions' }).getByText('scan_table', { exact: true }).click();
    const [caller] = await rowsOf(page, 'Callers');
    assert.equal(caller.texts[0], 'query');
    assertNear(caller.values[0], sandbox.report(`${range} --focus ^scan_table$`).total, ROUNDING_MICROS);
    await openTab(page, 'Details');
    assert.match(await page.locator('#panel').textContent(), /Stacks cut short: 0%/);
  }));

test('the tabs that explain elapsed time have the rows of their reports', () =>
  sandbox.open('page.html', async (page) => {
    await valueOf(page, '#total');
    const headings = async (tab) => {
      await openTab(page, tab);
      return page.locator('#panel tr.heading td:last-child').allTextContents();
    };
    const names = (view, key) => sandbox.report(`--view ${view}`)[view].map((row) => row[key]);
    assert.deepEqual(await headings('System calls'), names('syscalls', 'call'));
    assert.deepEqual(
      (await headings('Locks')).map((text) => text.split(',')[0]),
      names('locks', 'name'),
    );
    assert.match((await headings('Critical path'))[0], /server/);
    const [slowest] = sandbox.report('--view slowest').slowest;
    assert.ok((await headings('Slowest'))[0].includes(slowest.message));
    await page.locator('#panel tr.heading button').first().click();
    assertNear(Number((await stateOf(page)).get('range').split('_')[0]), slowest.start, 2);

    await page.keyboard.press('Escape');
    await openTab(page, 'Marks');
    await page.locator('#group-by').fill('message');
    await page.getByRole('grid', { name: 'Marks' }).getByText(slowest.message).first().waitFor();
  }));

test('the theme follows the system until it is chosen', () =>
  sandbox.open(
    'page.html',
    async (page) => {
      await valueOf(page, '#total');
      const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
      assert.equal(await background(), 'rgb(20, 23, 28)');
      await page.keyboard.press('t');
      assert.equal(await background(), 'rgb(255, 255, 255)');
    },
    { colorScheme: 'dark' },
  ));

test('an empty capture says so in every tab', async () => {
  sandbox.run('syscap record -q --sampler none -o empty true; syscap export empty -o empty.html');
  await sandbox.open('empty.html#zoom=9_x&range=5_1&threads=77&metric=none', async (page) => {
    assert.equal(await valueOf(page, '#total'), 0);
    for (const key of '123456') {
      await page.keyboard.press(key);
      assert.match(await page.locator('.empty').textContent(), /nothing|no marks|no logs/);
    }
  });
});

test('markup in names is shown as text in the page and the SVG', async () => {
  const names = ['</script><script>alert(1)</script>', '<img src=x onerror=alert(2)>', ']]>&amp"\'<!--'];
  const file = '<b>&.folded';
  writeFileSync(
    join(sandbox.folder, file),
    `${names.map((name) => `main;${name} 10\n`).join('')}main;plain 10\n`,
  );
  sandbox.run(
    `for to in html svg; do syscap export '${file}' -o names.$to; syscap diff '${file}' '${file}' -o diff.$to; done`,
  );
  await sandbox.open('names.html#tab=functions', async (page) => {
    assert.equal(await valueOf(page, '#total'), 40);
    assert.equal(await page.locator('h1').textContent(), file);
    assert.deepEqual(
      (await rowsOf(page, 'Functions')).map(({ texts }) => texts[0]).sort(),
      [...names, 'main', 'plain'].sort(),
    );
  });
  for (const name of ['names.svg', 'diff.svg', 'diff.html']) {
    await sandbox.open(name, async (page) => {
      const titles = await page.evaluate(() =>
        [...document.querySelectorAll('#frames title')].map((title) => title.textContent.split('\n')[0]),
      );
      assert.deepEqual(titles.sort(), [...names, 'main', 'plain'].sort());
      assert.equal(await page.evaluate(() => document.querySelectorAll('script, img, b').length), 1);
    });
  }
});

test('the SVG zooms and searches', async () => {
  sandbox.run('syscap export -o flame.svg');
  await sandbox.open('flame.svg', async (page) => {
    const share = (100 * sandbox.report('--focus query').total) / sandbox.report().total;
    page.on('dialog', (dialog) => dialog.accept('query'));
    await page.keyboard.press('/');
    assert.equal(
      await page.evaluate(() => document.getElementById('search').textContent),
      `query: ${share.toFixed(1)}%`,
    );
    const frame = await page.evaluateHandle(() => document.querySelector('.match'));
    await frame.dispatchEvent('click');
    assert.equal(await frame.getAttribute('width'), '100%');
  });
});
