// speedscope reads the speedscope and Chrome trace exports, and shows the same totals as the report.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { Sandbox, ROOT } from './sandbox.js';

const sandbox = new Sandbox();
before(async () => {
  await sandbox.start();
  sandbox.run(`gcc -O2 -g $ROOT/crates/cli/tests/fixtures/split.c -o split; syscap record -q ./split 600`);
});
after(() => sandbox.close());

for (const name of ['out.speedscope.json', 'out.trace.json']) {
  test(`${name} has the time of each function`, async () => {
    sandbox.run(`syscap export -o ${name}`);
    await sandbox.withPage(async (page) => {
      await sandbox.context.setOffline(true);
      await page.goto(`file://${ROOT}/node_modules/speedscope/dist/release/index.html`);
      await page.locator('input[type=file]').setInputFiles(join(sandbox.folder, name));
      await page.getByText('Sandwich').click();
      for (const functionName of ['heavy', 'light']) {
        const { total } = sandbox.report().functions.find((entry) => entry.name === functionName);
        const row = await page.locator('tr', { hasText: functionName }).textContent();
        // speedscope rounds to 10 µs, and a total that lies just between two steps may go either way.
        assert.ok(/^[\d.]+ms/.test(row) && Math.abs(parseFloat(row) * 1000 - total) < 5.5, row);
      }
    });
  });
}
