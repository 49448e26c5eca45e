// One track for each kind of mark. Marks from different threads overlap, so each thread has its own lane.

import { selectedMark } from '../model/marks.js';
import { profile } from '../model/profile.js';
import { drawLabel } from '../ui/dom.js';
import { count, time } from '../ui/format.js';
import { PLOT_HEIGHT, TRACK_HEIGHT, xOfTime } from './track.js';

const MAX_MARK_TRACKS = 12;
const MAX_LANES = 6;
const LANES_TOP = 2;

/** @typedef {{name: string, first: number, end: number, total: number, marks: number, lanes: Map<number, number>}} MarkKind */

/**
 * @param {MarkKind} kind
 * @returns {import('./track.js').Track}
 */
function markTrack({ name, first, end, marks, lanes }) {
  const { sender, start, length, messages } = profile.marks;
  const laneCount = Math.min(MAX_LANES, lanes.size);
  const height = Math.floor(PLOT_HEIGHT / laneCount);
  return {
    name,
    note: count(marks),
    depth: 0,
    threads: [],
    draw(context, viewport) {
      const { width, colours } = viewport;
      const drawnLanes = new Uint8Array(Math.ceil(width));
      const selected = selectedMark();
      // The longest marks are drawn first, so that the marks nested in them stay visible.
      for (let row = end - 1; row >= first; row--) {
        const left = Math.max(0, xOfTime(viewport, start[row]));
        const right = Math.min(width, xOfTime(viewport, start[row] + length[row]));
        const lane = lanes.get(sender[row]) ?? 0;
        if (right < left || (right - left < 2 && drawnLanes[Math.floor(left)] & (1 << lane))) continue;
        drawnLanes[Math.floor(left)] |= 1 << lane;
        const hasLabel = laneCount === 1 && right - left > 50;
        const hue = row === selected ? 220 : 35;
        context.fillStyle = hasLabel ? colours.pale(hue, 4) : colours.strong(hue);
        context.fillRect(left, LANES_TOP + lane * height, Math.max(1, right - left - 1), height - 1);
        context.fillStyle = colours.foreground;
        if (hasLabel)
          drawLabel(
            context,
            `${time(length[row])} ${messages[row]}`,
            left + 4,
            TRACK_HEIGHT / 2,
            right - left - 8,
          );
      }
    },
    describe: () => [],
    markAt(viewport, x, y) {
      const lane = Math.max(0, Math.min(laneCount - 1, Math.floor((y - LANES_TOP) / height)));
      // The shortest mark is on top. One that is merely near the pointer counts only if none is under it.
      for (const reach of [0, 2]) {
        for (let row = first; row < end; row++) {
          const left = xOfTime(viewport, start[row]);
          const right = xOfTime(viewport, start[row] + length[row]);
          if (left < x + 1 + reach && right >= x - reach && lanes.get(sender[row]) === lane) return row;
        }
      }
      return undefined;
    },
  };
}

/** Returns the tracks of the kinds that take the most time. */
export function markTracks() {
  const { kinds, kind, sender, length, count: counts } = profile.marks;
  /** @type {MarkKind[]} */
  const groups = kinds.map((name) => ({ name, first: -1, end: 0, total: 0, marks: 0, lanes: new Map() }));
  for (let row = 0; row < kind.length; row++) {
    const group = groups[kind[row]];
    if (group.first < 0) group.first = row;
    group.end = row + 1;
    group.total += length[row] * counts[row];
    group.marks += counts[row];
    group.lanes.set(sender[row], 0);
  }
  const tidOf = (/** @type {number} */ index) => profile.marks.senders[index][1];
  for (const { lanes } of groups) {
    const senders = [...lanes.keys()].sort((a, b) => tidOf(a) - tidOf(b));
    for (const [lane, index] of senders.entries()) lanes.set(index, lane % MAX_LANES);
  }
  const largest = groups.filter((group) => group.marks > 0).sort((a, b) => b.total - a.total);
  return largest.slice(0, MAX_MARK_TRACKS).map(markTrack);
}
