// The page of `syscap diff` is the viewer, with the figures of `diff --json`.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertNear } from '../sandbox.js';
import { sandbox } from './captures.js';
import {
  FRAME_HEIGHT,
  SMALL_WINDOW,
  assertSameFigures,
  cell,
  grid,
  rowsOf,
  textOf,
  valueOf,
} from './page.js';

const diff = (options) => JSON.parse(sandbox.run(`syscap diff before.syscap after.syscap --json ${options}`));

async function assertChanges(page, { total, functions }) {
  assertNear(await valueOf(page, '#total'), total.change, 1e-3);
  const shown = (await rowsOf(page, 'Functions')).map(({ texts, values }) => [texts[0], ...values]);
  const expected = functions.map((it) => [
    it.name,
    it.self.before,
    it.self.after,
    it.self.change,
    it.total.change,
  ]);
  assertSameFigures(shown, expected, 1e-3, 'the comparison');
  assert.equal(shown[0][0], expected[0][0]);
}

export function comparisonTests() {
  test('a comparison has before, after and change in the viewer’s own tables', async () => {
    sandbox.run(`[ ! -e after.syscap ] || exit 0; gcc -O2 -g $ROOT/crates/cli/tests/fixtures/split.c -o split
      syscap record -q --repeat 3 -o before.syscap ./split 60; syscap record -q --repeat 3 -o after.syscap ./split 180`);
    const report = diff('-o comparison.html');
    await sandbox.open(
      'comparison.html',
      async (page) => {
        assert.match(
          await textOf(page, '#total'),
          new RegExp(`before, .* after, \\+.*%\\), noise ±.*: ${report.total.verdict}`),
        );
        assert.match(await textOf(page, '#scope'), /^Elapsed/);
        await page.locator('#flame canvas').hover({ position: { x: 5, y: FRAME_HEIGHT + 9 } });
        assert.match(await textOf(page, '#tooltip'), /Total .* before, .* after, \+/);

        await page.keyboard.press('2');
        const heavy = report.functions.find(({ name }) => name === 'heavy');
        const call = (await rowsOf(page, 'Call tree')).find(({ texts }) => texts[0] === 'heavy');
        assertSameFigures(
          [['heavy', ...call.values.slice(0, 2)]],
          [['heavy', heavy.total.before, heavy.total.after]],
          1e-3,
          'the tree',
        );

        await page.keyboard.press('3');
        await assertChanges(page, report);
        assert.ok((await grid(page, 'Functions').boundingBox()).y < SMALL_WINDOW.height / 3);
        assert.ok((await rowsOf(page, 'Functions'))[0].texts[1].startsWith(report.functions[0].self.verdict));
        await cell(page, 'Functions', 'heavy').click();
        await page.keyboard.press('h');
        await assertChanges(page, diff("--hide '^heavy$'"));
      },
      SMALL_WINDOW,
    );
  });
}
