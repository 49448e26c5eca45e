// The source tab has the lines, the instructions and the costs of `syscap annotate`.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { pageOf, sandbox, withCapture } from './captures.js';
import {
  ROUNDING_MICROS,
  assertSameFigures,
  cell,
  doubleClick,
  drag,
  goTo,
  grid,
  rowsOf,
  textOf,
} from './page.js';

async function assertAnnotation(page, name, options) {
  const { sources, listings } = JSON.parse(sandbox.run(`syscap annotate ${name} ${options} --json`));
  const lines = sources
    .flatMap((block) => block.lines)
    .map((it) => [`${it.line} ${it.source}`, it.self, it.total]);
  const instructions = listings
    .flatMap((listing) => listing.instructions)
    .map((it) => [
      `${it.address.toString(16)} ${it.text}${it.target ? `  <${it.target}>` : ''}`,
      it.self,
      it.total,
    ]);
  assert.ok(lines.some(([, , total]) => total > 0));
  for (const [table, expected] of [
    ['Source', lines],
    ['Instructions', instructions],
  ]) {
    const rows = (await rowsOf(page, table)).filter(({ texts }) => texts[0] !== '');
    const shown = rows.map(({ texts, values }) => [texts.join(' '), ...values]);
    assert.deepEqual(
      shown.map(([text]) => text),
      expected.map(([text]) => text),
    );
    assertSameFigures(shown, expected, ROUNDING_MICROS, table);
  }
  return instructions.length;
}

export function annotationTests() {
  test('a native function’s lines and instructions have the costs of the selection', () =>
    withCapture('server', async (page) => {
      for (const [name, metric] of [
        ['scan_table', 'cpu'],
        ['query', 'wall'],
      ]) {
        await goTo(page, { tab: 'functions', metric, search: name });
        await cell(page, 'Functions', name).click();
        await page.keyboard.press('s');
        assert.ok((await assertAnnotation(page, name, `server.syscap --metric ${metric}`)) > 5);
        await assertAnnotation(page, name, `server.syscap --metric ${metric} ${await drag(page, 500, 1000)}`);
      }
      await page.locator('#frames').selectOption('own');
      const calls = (await rowsOf(page, 'Instructions')).filter(({ texts }) =>
        texts[1].includes('mutex_lock'),
      );
      assert.ok(calls.some(({ values }) => values[1] > 0));
      await page.locator('#search').fill('mutex');
      await grid(page, 'Source').getByText('pthread_mutex_lock').click();
      await grid(page, 'Instructions').locator('.linked', { hasText: 'call' }).first().waitFor();
    }));

  test('a script function’s lines have their costs', () =>
    withCapture('python', async (page, report) => {
      const { name } = report().functions[0];
      await page.keyboard.press('3');
      await doubleClick(cell(page, 'Functions', name));
      assert.equal(await assertAnnotation(page, name, 'python.syscap'), 0);
    }));

  test('source that may differ from what ran is flagged', async () => {
    pageOf('empty');
    sandbox.run(`cp $ROOT/crates/cli/tests/fixtures/{split.c,spin.h} .; gcc -O2 -g split.c -o edited
      syscap record -qf -o edited.syscap ./edited 100; touch -d '+1 hour' split.c
      syscap export edited.syscap -o edited.html`);
    await sandbox.open('edited.html#tab=source', async (page) => {
      assert.match(await textOf(page, '.notes'), /split\.c: .*may differ from what ran/);
    });
  });
}
