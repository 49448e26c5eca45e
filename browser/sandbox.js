// A temporary directory in which to run syscap, and a browser in which to open its pages.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { chromium } from 'playwright-core';

export const ROOT = resolve(fileURLToPath(new URL('.', import.meta.url)), '..');
const TARGET = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target');

// These limits catch hangs, and say nothing about speed. All are in milliseconds.
const SCRIPT_TIME_LIMIT = 180_000;
const LIBRARY_BUILD_TIME_LIMIT = 30 * 60_000;
const PAGE_ACTION_TIME_LIMIT = 60_000;
const PAGE_TIME_LIMIT = 300_000;

export class Sandbox {
  folder = mkdtempSync(join(tmpdir(), 'syscap-'));

  async start() {
    const executablePath =
      process.env.CHROMIUM ?? this.run('command -v chromium || command -v google-chrome').trim();
    this.browser = await chromium.launch({ executablePath });
    return this;
  }

  async close() {
    await this.browser?.close();
    rmSync(this.folder, { recursive: true });
  }

  /**
   * Runs a script with the debug build on the path, and returns its standard output. The script must
   * succeed. If it passes the time limit, it is killed with its process group.
   */
  run(script, timeLimit = SCRIPT_TIME_LIMIT) {
    const env = { ...process.env, ROOT, TARGET, PATH: `${TARGET}/debug:${process.env.PATH}` };
    // `timeout` creates the process group, and kills all of it.
    const command = ['--signal=KILL', `${timeLimit / 1000}`, 'bash', '-ec', script];
    const { status, signal, error, stdout, stderr } = spawnSync('timeout', command, {
      cwd: this.folder,
      env,
      encoding: 'utf8',
      stdio: 'pipe',
      maxBuffer: 1 << 28,
      // This second limit covers a process that outlives the script and keeps its output open.
      timeout: timeLimit + 5000,
    });
    const problem = signal === 'SIGKILL' ? `was killed (its time limit is ${timeLimit} ms)` : 'failed';
    assert.ok(status === 0 && !error, `this script ${problem}:\n${script}\n${error ?? stderr}`);
    return stdout;
  }

  report(options = '') {
    return JSON.parse(this.run(`syscap report --json ${options}`));
  }

  /** Records the fixture that has something for every view. */
  recordServer() {
    const prefix = '$TARGET/tmp/libraries/prefix';
    this.run(
      `cd $ROOT; CARGO_TARGET_DIR=$TARGET/tmp/libraries scripts/install-c-library ${prefix}`,
      LIBRARY_BUILD_TIME_LIMIT,
    );
    this.run(`flags=$(PKG_CONFIG_PATH=${prefix}/lib/pkgconfig pkg-config --cflags --libs syscap)
      gcc -O2 -g -pthread $ROOT/crates/cli/tests/fixtures/server.c -o server $flags
      syscap record -q --waits --heap=all ./server`);
  }

  /** Calls `use` with a new page, under a time limit, and then closes the page. */
  async withPage(options, use) {
    const page = await this.browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
    page.setDefaultTimeout(PAGE_ACTION_TIME_LIMIT);
    // Playwright has no limit on `evaluate`, which waits forever if the page's script hangs.
    let timer;
    const timeout = new Promise((_, reject) => {
      timer = setTimeout(
        reject,
        PAGE_TIME_LIMIT,
        new Error(`the test did not finish within ${PAGE_TIME_LIMIT} ms`),
      );
    });
    try {
      await Promise.race([use(page), timeout]);
    } finally {
      clearTimeout(timer);
      await page.close();
    }
  }

  /** Opens a file of the sandbox and calls `use`. The page must make no request and log no error. */
  async open(name, use, options = {}) {
    const url = `file://${join(this.folder, name)}`;
    const faults = [];
    try {
      await this.withPage(options, async (page) => {
        page.on('request', (request) => {
          if (request.url().split('#')[0] !== url.split('#')[0]) faults.push(request.url());
        });
        page.on('console', (message) => {
          if (message.type() === 'error') faults.push(message.text());
        });
        page.on('pageerror', (error) => faults.push(error.stack));
        await page.goto(url);
        await use(page);
      });
    } finally {
      assert.deepEqual(faults, []);
    }
  }
}

export function assertNear(value, expected, tolerance) {
  assert.ok(Math.abs(value - expected) <= tolerance, `${value} is not within ${tolerance} of ${expected}`);
}
