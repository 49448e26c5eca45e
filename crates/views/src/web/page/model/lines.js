// The costs of source lines.

import { profile } from './profile.js';
import { frameCosts, oncePerSums } from './sums.js';

/** @typedef {import('./sums.js').Cost & {functionId: number, file: number, line: number}} LineCost */

/** @type {Int32Array | undefined} For each frame, the first one with its function, file and line, or -1 without a file. */
let firstFrameOfLine;

function groupFramesByLine() {
  const { function: functionOf, file, line } = profile.frames;
  /** @type {Map<string, number>} */
  const known = new Map();
  return functionOf.map((functionId, frame) => {
    if (file[frame] < 0) return -1;
    const key = `${functionId},${file[frame]},${line[frame]}`;
    if (!known.has(key)) known.set(key, frame);
    return known.get(key) ?? -1;
  });
}

/** Returns the lines that have a cost. A line's inlined and called copies count together. */
export const lineCosts = oncePerSums((sums) => {
  const { function: functionOf, file, line } = profile.frames;
  const costOf = frameCosts(sums, (firstFrameOfLine ??= groupFramesByLine()));
  /** @type {LineCost[]} */
  const lines = [];
  for (let frame = 0; frame < firstFrameOfLine.length; frame++) {
    if (firstFrameOfLine[frame] !== frame) continue;
    const { selfValue, total } = costOf(frame);
    if (total > 0)
      lines.push({ selfValue, total, functionId: functionOf[frame], file: file[frame], line: line[frame] });
  }
  return lines;
});

/**
 * Returns the text of a line, if the page has it and it is known to be what ran.
 * @param {LineCost} cost
 */
export function lineText({ functionId, file, line }) {
  const blocks =
    profile.annotations[functionId]?.sources.filter((it) => it.file === profile.files[file]) ?? [];
  if (blocks.some((block) => block.warning)) return undefined;
  const annotated = () => blocks.flatMap((block) => block.lines).find(([number]) => number === line)?.[1];
  return profile.lineTexts[`${file}:${line}`] ?? annotated()?.trim();
}
