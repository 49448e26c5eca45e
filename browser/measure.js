// For the benchmark: prints the milliseconds until the page in the given file is usable, and the most that
// a new selection takes in the flame graph, the inverted one and the table of functions. Each ends with a paint.

import { resolve } from 'node:path';
import { Lab } from './lab.js';

const lab = await new Lab().start();
const page = await lab.browser.newPage({ viewport: { width: 1600, height: 1000 } });
await page.addInitScript(() => {
  window.painted = () =>
    new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  const time = (event) => (window.taken = window.painted().then((end) => end - event.timeStamp));
  window.addEventListener('pointerup', time, true);
});
await page.goto(`file://${resolve(process.argv[2])}`);
await page.locator('#total[data-value]').waitFor();
const figures = [await page.evaluate(() => window.painted())];
for (const key of ['1', 'i', '3']) {
  await page.keyboard.press(key);
  const times = [];
  for (const [from, to] of [
    [230, 1550],
    [400, 1100],
    [900, 1000],
  ]) {
    const { y } = await page.locator('#axis').boundingBox();
    await page.mouse.move(from, y + 10);
    await page.mouse.down();
    await page.mouse.move(to, y + 10);
    await page.mouse.up();
    times.push(await page.evaluate(() => window.taken));
  }
  figures.push(Math.max(...times));
}
console.log(figures.join(' '));
await lab.end();
