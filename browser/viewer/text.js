// Names from a capture stay text, and can be searched for and read in full.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pageOf, sandbox } from './captures.js';
import { SMALL_WINDOW, doubleClick, rowsOf, stateOf, textOf, valueOf } from './page.js';

/** Writes folded stacks in which `main` calls each name for 10 samples, and exports them as a page. */
function exportNames(file, names, page) {
  writeFileSync(join(sandbox.folder, file), names.map((name) => `main;${name} 10\n`).join(''));
  sandbox.run(`syscap export '${file}' -o ${page}`);
}

export function textTests() {
  test('the search is literal unless it is told otherwise, and no pattern freezes the page', async () => {
    exportNames(
      'search.folded',
      ['[lock]', 'expand()', 'expand_all', 'clock', `${'a'.repeat(200)}!`],
      'search.html',
    );
    await sandbox.open('search.html', async (page) => {
      const matched = async (text) => {
        await page.locator('#search').fill(text);
        return valueOf(page, '#matched');
      };
      assert.deepEqual(
        [await matched('[lock]'), await matched('expand()'), await matched('lock|expand')],
        [10, 10, 0],
      );
      await page.locator('#regex').click();
      assert.deepEqual(
        [await matched('lock|expand'), await matched('^(a+)+$'), await matched('^(a|aa)+!')],
        [40, 0, 10],
      );
      await page.locator('#search').fill('(lock');
      assert.match(await textOf(page, '#matched'), /not closed/);
    });
  });

  test('a long name is shortened to its end in a table, and whole in the bar', async () => {
    const name = `compiler::query::plumbing::try_execute<${'compiler::cache::Entry<compiler::Key>, '.repeat(8)}bool>`;
    exportNames('long.folded', [name], 'long.html');
    await sandbox.open(
      'long.html',
      async (page) => {
        await page.keyboard.press('3');
        await page.keyboard.press('ArrowDown');
        assert.match(await textOf(page, '[aria-selected=true].row'), /try_execute/);
        assert.equal(await textOf(page, '#function .name'), name);
        const fits = (element) =>
          element.scrollHeight <= element.clientHeight && element.scrollWidth <= element.clientWidth;
        assert.ok(await page.locator('#function-text').evaluate(fits));
        await page.locator('#search').fill('try_execute<…>');
        assert.match(await textOf(page, '#matched'), /100\.0%/);
      },
      SMALL_WINDOW,
    );
  });

  test('a double click works on a row that the bar covers after the first click', async () => {
    const names = Array.from({ length: 60 }, (_, number) => `run_${number}<${'Argument, '.repeat(60)}bool>`);
    exportNames('covered.folded', names, 'covered.html');
    await sandbox.open(
      'covered.html#tab=functions',
      async (page) => {
        const lowest = await page.evaluate(() => {
          const { top } = document.querySelector('#function').getBoundingClientRect();
          const rows = [...document.querySelectorAll('[aria-label=Functions] .scroller .row')];
          return rows.findLastIndex((row) => row.getBoundingClientRect().bottom <= top);
        });
        await doubleClick(page.locator('[aria-label=Functions] .scroller .row').nth(lowest));
        assert.notEqual((await stateOf(page)).get('tab'), 'functions');
      },
      SMALL_WINDOW,
    );
  });

  test('markup in names is shown as text in the pages and the SVGs', async () => {
    const names = ['</script><script>alert(1)</script>', '<img src=x onerror=alert(2)>', ']]>&amp"\'<!--'];
    const all = [...names, 'main'].sort();
    const file = '<b>&.folded';
    exportNames(file, names, 'names.html');
    sandbox.run(
      `syscap export '${file}' -o names.svg; for to in html svg; do syscap diff '${file}' '${file}' -o diff.$to; done`,
    );
    for (const name of ['names.html', 'diff.html']) {
      await sandbox.open(`${name}#tab=functions`, async (page) => {
        assert.ok((await textOf(page, 'h1')).startsWith(file));
        assert.deepEqual((await rowsOf(page, 'Functions')).map(({ texts }) => texts[0]).sort(), all);
        for (const key of ['ArrowDown', 'ArrowDown', 'f']) await page.keyboard.press(key);
        assert.ok(names.includes(await textOf(page, '#function .name')));
        assert.equal(await page.locator('script, img, b').count(), 2);
      });
    }
    for (const name of ['names.svg', 'diff.svg']) {
      await sandbox.open(name, async (page) => {
        const titles = await page.evaluate(() =>
          [...document.querySelectorAll('#frames title')].map((title) => title.textContent.split('\n')[0]),
        );
        assert.deepEqual(titles.sort(), all);
        assert.equal(await page.evaluate(() => document.querySelectorAll('script, img, b').length), 1);
      });
    }
  });

  test('the SVG zooms and searches', async () => {
    pageOf('server');
    sandbox.run('syscap export server.syscap -o flame.svg');
    await sandbox.open('flame.svg', async (page) => {
      const share =
        (100 * sandbox.report('server.syscap --focus query').total) / sandbox.report('server.syscap').total;
      page.on('dialog', (dialog) => dialog.accept('query'));
      await page.keyboard.press('/');
      await page.waitForFunction(() => document.querySelector('.match'));
      assert.equal(
        await page.evaluate(() => document.getElementById('search').textContent),
        `query: ${share.toFixed(1)}%`,
      );
      const width = await page.evaluate(() => {
        const frame = document.querySelector('.match');
        frame.dispatchEvent(new MouseEvent('click', { bubbles: true }));
        return frame.getAttribute('width');
      });
      assert.equal(width, '100%');
    });
  });
}
