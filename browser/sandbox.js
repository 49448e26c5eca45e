// A temporary directory in which to run syscap, and a browser in which to open its pages.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { chromium, firefox } from 'playwright-core';

export const ROOT = resolve(fileURLToPath(new URL('.', import.meta.url)), '..');
const TARGET = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target');

// These limits catch hangs, and say nothing about speed. All are in milliseconds.
const SCRIPT_TIME_LIMIT = 180_000;
const PAGE_ACTION_TIME_LIMIT = Number(process.env.ACTION_TIME_LIMIT ?? 60_000);
const PAGE_TIME_LIMIT = 300_000;

/** The browsers to test in. `BROWSERS=firefox npm test` chooses one. */
export const BROWSERS = (process.env.BROWSERS ?? 'chromium,firefox').split(',');

export class Sandbox {
  folder = mkdtempSync(join(tmpdir(), 'syscap-'));

  /** Starts a browser, in place of the previous one. */
  async start(name = 'chromium') {
    await this.browser?.close();
    const locate = (...names) => this.run(names.map((it) => `command -v ${it}`).join(' || ')).trim();
    if (name === 'chromium') {
      const executablePath = process.env.CHROMIUM ?? locate('chromium', 'google-chrome');
      this.browser = await chromium.launch({ executablePath });
    } else {
      // This channel drives a stock Firefox through WebDriver BiDi. Playwright 1.66 sends a command that
      // Firefox 153 lacks, so `package.json` asks for an earlier version.
      this.browser = await firefox.launch({
        channel: 'moz-firefox',
        executablePath: process.env.FIREFOX ?? locate('firefox-esr', 'firefox'),
        // The channel cannot emulate a colour scheme, so the system's is always dark.
        firefoxUserPrefs: { 'layout.css.prefers-color-scheme.content-override': 0 },
      });
    }
    this.context = await this.browser.newContext({ colorScheme: 'dark' });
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

  /** Calls `use` with a new page, under a time limit, and then closes the page. */
  async withPage(use, viewport = { width: 1280, height: 800 }) {
    const page = await this.context.newPage();
    await page.setViewportSize(viewport);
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
  async open(name, use, viewport) {
    const url = `file://${join(this.folder, name)}`;
    const faults = [];
    try {
      await this.withPage(async (page) => {
        page.on('request', (request) => {
          if (![url.split('#')[0], 'data:,'].includes(request.url().split('#')[0]))
            faults.push(request.url());
        });
        page.on('console', (message) => {
          if (message.type() === 'error') faults.push(message.text());
        });
        page.on('pageerror', (error) => faults.push(error.stack));
        await page.goto(url);
        if (name.includes('.html')) await page.locator('#total[data-value]').waitFor();
        await use(page);
      }, viewport);
    } finally {
      assert.deepEqual(faults, []);
    }
  }
}

export function assertNear(value, expected, tolerance, subject = 'the value') {
  assert.ok(
    Math.abs(value - expected) <= tolerance,
    `${subject}, ${value}, is not within ${tolerance} of ${expected}`,
  );
}
