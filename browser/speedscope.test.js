// speedscope reads its own format and the trace, and finds the report's totals.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { Lab, ROOT } from './lab.js';

const lab = new Lab();
before(async () => {
  await lab.start();
  lab.run(`gcc -O2 -g $ROOT/crates/cli/tests/fixtures/split.c -o split; syscap record -q ./split 600`);
});
after(() => lab.end());

for (const name of ['out.speedscope.json', 'out.trace.json']) {
  test(`${name} has the time of each function`, async () => {
    lab.run(`syscap export -o ${name}`);
    const page = await lab.browser.newPage({ offline: true });
    await page.goto(`file://${ROOT}/node_modules/speedscope/dist/release/index.html`);
    await page.locator('input[type=file]').setInputFiles(join(lab.folder, name));
    await page.getByText('Sandwich').click();
    for (const function_ of ['heavy', 'light']) {
      const { total } = lab.report().functions.find((it) => it.name === function_);
      const row = await page.locator('tr', { hasText: function_ }).textContent();
      assert.ok(row.startsWith(`${(total / 1000).toFixed(2)}ms`), row);
    }
  });
}
