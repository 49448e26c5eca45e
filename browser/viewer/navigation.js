// The menu, the keys and the history work as a user expects.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { withCapture } from './captures.js';
import {
  SMALL_WINDOW,
  assertFunctions,
  cell,
  doubleClick,
  goBack,
  goTo,
  grid,
  reload,
  rowsOf,
  sortBy,
  stateOf,
  textOf,
} from './page.js';

const names = async (page, table) => (await rowsOf(page, table)).map(({ texts }) => texts[0]);
const hasFocusInPanel = (page) => page.evaluate(() => Boolean(document.activeElement.closest('#panel')));

export function navigationTests() {
  test('the menu and the keys transform stacks, and the trail undoes each step', () =>
    withCapture('evaluator', async (page, report) => {
      await page.keyboard.press('3');
      await page.locator('#search').fill('evaluate');
      await cell(page, 'Functions', 'evaluate_sum').click({ button: 'right' });
      await page.getByRole('menuitem', { name: 'Focus' }).click();
      await cell(page, 'Functions', 'evaluate_product').click();
      await page.keyboard.press('h');
      await cell(page, 'Functions', 'evaluate_sum').click();
      await page.keyboard.type('rl');
      const steps = page.locator('#trail button');
      assert.deepEqual(await steps.allTextContents(), [
        'Focus on evaluate_sum ✕',
        'Hide evaluate_product ✕',
        'Collapse recursion of evaluate_sum ✕',
        'Collapse evaluator ✕',
      ]);
      await page.keyboard.press('u');
      await page.keyboard.press('Escape');
      await assertFunctions(page, report('--focus evaluate_sum --hide evaluate_product'));
      await steps.first().click();
      await assertFunctions(page, report('--hide evaluate_product'));
      await page.keyboard.type('uu');
      await assertFunctions(page, report());
      assert.ok(await page.locator('#trail').isHidden());
    }));

  test('the table is near for the keyboard, and keeps the focus', () =>
    withCapture(
      'server',
      async (page) => {
        assert.ok(await hasFocusInPanel(page));
        await page.getByRole('tab', { name: 'Flame graph' }).focus();
        await page.keyboard.press('ArrowRight');
        await page.keyboard.press('ArrowRight');
        await page.keyboard.press('Tab');
        assert.ok(await hasFocusInPanel(page));
        await page.keyboard.press('ArrowDown');
        assert.equal(await textOf(page, '#function .name'), (await names(page, 'Functions'))[0]);
        await page.keyboard.press('Enter');
        assert.equal((await stateOf(page)).get('tab'), 'source');
        assert.ok(await hasFocusInPanel(page));
        for (const key of ['7', 'ArrowDown', 'Enter']) await page.keyboard.press(key);
        assert.ok((await stateOf(page)).has('mark'));
        assert.ok(await hasFocusInPanel(page));
      },
      SMALL_WINDOW,
    ));

  test('a reload keeps the order, the open rows and the scroll position, and Back undoes one step', () =>
    withCapture(
      'evaluator',
      async (page) => {
        await page.keyboard.type('2*');
        await sortBy(page, 'Call tree', 'Function');
        const scroller = grid(page, 'Call tree').locator('.scroller');
        const scrollTop = () => scroller.evaluate((element) => Math.round(element.scrollTop));
        await scroller.evaluate((element) => (element.scrollTop = 220));
        const rows = await names(page, 'Call tree');
        await reload(page);
        assert.deepEqual(await names(page, 'Call tree'), rows);
        assert.equal(await scrollTop(), 220);

        await page.keyboard.type('3/look');
        await goBack(page);
        assert.deepEqual(
          [await page.locator('#search').inputValue(), (await stateOf(page)).get('tab')],
          ['', 'functions'],
        );
        await goBack(page);
        assert.deepEqual(await names(page, 'Call tree'), rows);
        assert.equal(await scrollTop(), 220);
      },
      SMALL_WINDOW,
    ));

  test('the call tree opens at an arrow and at a match, and the callers follow the table', () =>
    withCapture('server', async (page) => {
      await goTo(page, { tab: 'tree', frames: 'own' });
      const arrow = grid(page, 'Call tree').locator('.arrow').first();
      await arrow.click();
      assert.deepEqual(await names(page, 'Call tree'), ['server']);
      await page.locator('#search').fill('parse_headers');
      await grid(page, 'Call tree').locator('.match').waitFor();
      await page.locator('#inverted').click();
      await page.locator('#search').fill('render');
      await grid(page, 'Call tree').locator('.match').first().waitFor();

      await goTo(page, { tab: 'functions', frames: 'own' });
      await cell(page, 'Functions', 'compress').click();
      assert.deepEqual(await names(page, 'Callers'), ['render']);
      await page.locator('#search').fill('scan_table');
      assert.deepEqual(await names(page, 'Callers'), ['query']);
      await doubleClick(cell(page, 'Callers', 'query'));
      assert.deepEqual(await names(page, 'Callers'), ['handle_request']);
    }));

  test('no label is cut off or overlaps another in a small window', () =>
    withCapture(
      'server',
      async (page) => {
        await goTo(page, { tab: 'marks', search: 'e', transforms: 'hide-3' });
        await doubleClick(cell(page, 'Marks', 'http/request'));
        const faults = await page.evaluate(() => {
          const selector = 'header > :not(h1), #selection > :not(#legend), #legend > *, #tabs > *';
          const shown = [...document.querySelectorAll(selector)].filter((element) => element.offsetWidth > 0);
          const boxes = shown.map((element) => element.getBoundingClientRect());
          const overlap = (a, b) =>
            a.left + 1 < b.right && b.left + 1 < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
          const isFaulty = (box) =>
            box.right > innerWidth || boxes.some((other) => other !== box && overlap(box, other));
          return shown.filter((_, index) => isFaulty(boxes[index])).map((element) => element.textContent);
        });
        assert.deepEqual(faults, []);
      },
      SMALL_WINDOW,
    ));

  test('the theme follows the system until it is chosen', () =>
    withCapture('server', async (page) => {
      const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
      assert.equal(await background(), 'rgb(20, 23, 28)');
      await page.keyboard.press('t');
      assert.equal(await background(), 'rgb(255, 255, 255)');
    }));
}
