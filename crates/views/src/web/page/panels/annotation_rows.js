// Puts the costs of the selection beside a function's source lines and instructions.

import { lineCosts, lineText } from '../model/lines.js';
import { profile } from '../model/profile.js';
import { addressCosts } from '../model/sums.js';

/**
 * A line, an instruction, or a heading above some of those. `place` names the source line that the row belongs to.
 * @typedef {import('../model/sums.js').Cost & {label: string, text: string, place: string, isHeading?: boolean}} CodeRow
 */

const NO_COST = { selfValue: 0, total: 0 };

/** @type {(text: string, place?: string) => CodeRow} */
const headingRow = (text, place = '') => ({ ...NO_COST, label: '', text, place, isHeading: true });

/**
 * @param {import('../model/sums.js').Sums} sums
 * @param {number} functionId
 * @returns {CodeRow[]}
 */
export function sourceRows(sums, functionId) {
  const own = lineCosts(sums).filter((cost) => cost.functionId === functionId && cost.line > 0);
  const costs = new Map(own.map((cost) => [`${profile.files[cost.file]}:${cost.line}`, cost]));
  // A function that the page does not embed still has the costs of its lines.
  const blocks =
    profile.annotations[functionId]?.sources ??
    [...new Set(own.map(({ file }) => file))].map((file) => ({
      file: profile.files[file],
      lines: own
        .filter((cost) => cost.file === file)
        .sort((a, b) => a.line - b.line)
        .map((cost) => /** @type {const} */ ([cost.line, lineText(cost)])),
    }));
  return blocks.flatMap(({ file, lines }) => [
    headingRow(file),
    ...lines.map(([number, text]) => {
      const place = `${file}:${number}`;
      const { selfValue, total } = costs.get(place) ?? NO_COST;
      return { selfValue, total, label: String(number), text: text ?? '', place };
    }),
  ]);
}

/**
 * Returns the instructions, under the lines and the inlined functions that they belong to.
 * @param {import('../model/sums.js').Sums} sums
 * @param {number} functionId
 */
export function instructionRows(sums, functionId) {
  const { listings = [], places = [] } = profile.annotations[functionId] ?? {};
  /** @type {CodeRow[]} */
  const rows = [];
  for (const { name, instructions } of listings) {
    const costOf = addressCosts(sums);
    if (listings.length > 1 || name !== profile.functions[functionId].name)
      rows.push(headingRow(`In ${name}`));
    let previous = '';
    for (const [address, text, target, frames, sampled] of instructions) {
      const [outer, ...inlined] = frames.map((index) => places[index]);
      const place = outer?.file ? `${outer.file}:${outer.line}` : '';
      if (place && frames.join() !== previous) {
        const short = (/** @type {typeof outer} */ it) => `${it.file?.split('/').pop() ?? '?'}:${it.line}`;
        const inlining = inlined.map((it) => ` › ${it.name} (${short(it)})`);
        rows.push(headingRow(short(outer) + inlining.join(''), place));
      }
      previous = frames.join();
      const costs = sampled.map(costOf);
      rows.push({
        selfValue: costs.reduce((sum, cost) => sum + cost.selfValue, 0),
        total: costs.reduce((sum, cost) => sum + cost.total, 0),
        label: address,
        text: target ? `${text}  <${target}>` : text,
        place,
      });
    }
  }
  return rows;
}
