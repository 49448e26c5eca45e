// Measures the viewer for the benchmark. Usage: node measure.js PAGE
//
// This prints four times in milliseconds, each of which ends with a paint: the time until the page is
// usable, and the longest time that a new selection takes in the flame graph, in the inverted flame
// graph and in the table of functions.

import { resolve } from 'node:path';
import { Sandbox } from './sandbox.js';

const sandbox = await new Sandbox().start();
const page = await sandbox.browser.newPage({ viewport: { width: 1600, height: 1000 } });
await page.addInitScript(() => {
  window.painted = () =>
    new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  const startTiming = (event) =>
    (window.selectionTime = window.painted().then((end) => end - event.timeStamp));
  window.addEventListener('pointerup', startTiming, true);
});
await page.goto(`file://${resolve(process.argv[2])}`);
await page.locator('#total[data-value]').waitFor();
const figures = [await page.evaluate(() => window.painted())];
for (const key of ['1', 'i', '3']) {
  await page.keyboard.press(key);
  const times = [];
  for (const [from, to] of [
    [240, 1550],
    [400, 1100],
    [900, 1000],
  ]) {
    const { y } = await page.locator('#axis').boundingBox();
    await page.mouse.move(from, y + 10);
    await page.mouse.down();
    await page.mouse.move(to, y + 10);
    await page.mouse.up();
    times.push(await page.evaluate(() => window.selectionTime));
  }
  figures.push(Math.max(...times));
}
console.log(figures.join(' '));
await sandbox.close();
