// A folder in which to run syscap, and a browser that notes what a page should never do.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { chromium } from 'playwright-core';

export const ROOT = resolve(fileURLToPath(new URL('.', import.meta.url)), '..');
const TARGET = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target');

export class Lab {
  folder = mkdtempSync(join(tmpdir(), 'syscap-'));

  async start() {
    const executablePath =
      process.env.CHROMIUM ?? this.run('command -v chromium || command -v google-chrome').trim();
    this.browser = await chromium.launch({ executablePath });
    return this;
  }

  async end() {
    await this.browser?.close();
    rmSync(this.folder, { recursive: true });
  }

  /** Runs a script with the debug build on the path. */
  run(script) {
    const env = { ...process.env, ROOT, TARGET, PATH: `${TARGET}/debug:${process.env.PATH}` };
    return execFileSync('bash', ['-ec', script], {
      cwd: this.folder,
      env,
      encoding: 'utf8',
      stdio: 'pipe',
      maxBuffer: 1 << 28,
    });
  }

  report(options = '') {
    return JSON.parse(this.run(`syscap report --json ${options}`));
  }

  /** Records the fixture that has something for every view. */
  recordServer() {
    this.run(`prefix=$TARGET/tmp/libraries/prefix
      (cd $ROOT; CARGO_TARGET_DIR=$TARGET/tmp/libraries scripts/install-c-library $prefix)
      flags=$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs syscap)
      gcc -O2 -g -pthread $ROOT/crates/cli/tests/fixtures/server.c -o server $flags
      syscap record -q --waits --heap=all ./server`);
  }

  /** Lets `use` work with a file of the folder, which must ask for nothing and log no error. */
  async open(name, use, options = {}) {
    const page = await this.browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
    const [url, faults] = [`file://${join(this.folder, name)}`, []];
    page.on(
      'request',
      (request) => request.url().split('#')[0] !== url.split('#')[0] && faults.push(request.url()),
    );
    page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));
    page.on('pageerror', (error) => faults.push(error.stack));
    page.setDefaultTimeout(20_000);
    try {
      await page.goto(url);
      await use(page);
    } finally {
      await page.close();
      assert.deepEqual(faults, []);
    }
  }
}

export function assertNear(value, expected, tolerance) {
  assert.ok(Math.abs(value - expected) <= tolerance, `${value} is not within ${tolerance} of ${expected}`);
}
