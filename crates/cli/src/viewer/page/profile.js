// The profile that the page holds. Times are microseconds from the capture's start.

import { find } from './dom.js';

/**
 * The rows of one metric, by thread and then by time. One with a length is spread over it.
 * @typedef {object} Metric
 * @property {string} name
 * @property {import('./format.js').Unit} unit
 * @property {boolean} isTimed
 * @property {number} step Times are rounded down to a multiple of this.
 * @property {string[]} opening What a report on it opens with.
 * @property {Int32Array} firstRow For each thread, and one more.
 * @property {Float64Array} start
 * @property {Float64Array} length
 * @property {Float64Array} value
 * @property {Int32Array} leaf
 * @property {Int32Array} cause An index into `causes`, or -1.
 * @property {string[]} causes
 */

/** @typedef {{name: string, shortNames?: string[], library: string, hue: number | null, isProgram: boolean}} Code */
/** @typedef {{pid: number, name: string, command: string, parent: number | null, start: number | null, end: number | null, cameOrWent: boolean}} Process */
/** @typedef {{name: string, isBytes: boolean, isMachines: boolean, time: Float64Array, value: Float64Array}} Counter */
/** @typedef {[pid: number, tid: number]} Sender The thread is 0 where it is not known. */
/** @typedef {{time: number, sender: Sender, level: string, domain: string, message: string}} Log */

/**
 * By kind, and then by length. A row may stand for several.
 * @typedef {object} Marks
 * @property {string[]} kinds
 * @property {Sender[]} senders
 * @property {Int32Array} kind
 * @property {Int32Array} sender
 * @property {Int32Array} count
 * @property {Float64Array} start
 * @property {Float64Array} length
 * @property {string[]} messages Empty if the marks are many.
 */

/**
 * The call tree. Each call comes just before those inside it.
 * @typedef {object} Calls
 * @property {Int32Array} parent -1 for an outermost one.
 * @property {Int32Array} function
 * @property {Int32Array} end The first call after it that is not inside it.
 */

/**
 * @typedef {object} Profile
 * @property {number} duration
 * @property {[string, string][]} details
 * @property {boolean} isFiltered
 * @property {string} defaultMetric
 * @property {Metric[]} metrics
 * @property {Code[]} functions
 * @property {Calls} calls
 * @property {{call: Int32Array, line: Int32Array}} leaves
 * @property {{function: number, file: string | null, line: number, text: string | null}[]} lines
 * @property {Process[]} processes
 * @property {{process: number, tid: number, name: string, isIdle: boolean}[]} threads
 * @property {Marks} marks
 * @property {{rows: Log[], leftOut: number}} logs
 * @property {Counter[]} counters
 */

/** @returns {Promise<Profile>} */
export async function loadProfile() {
  const text = atob(find('#data').textContent ?? '');
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream('gzip'));
  const buffer = await new Response(stream).arrayBuffer();

  const end = buffer.byteLength - 4;
  const json = new Uint8Array(buffer).subarray(end - new DataView(buffer).getUint32(end, true), end);
  /** @type {Profile} */
  const profile = JSON.parse(new TextDecoder().decode(json), (_, value) => {
    if (!value?.$column) return value;
    const [kind, start, length] = value.$column;
    return kind === 'f64' ? new Float64Array(buffer, start, length) : new Int32Array(buffer, start, length);
  });

  const { parent } = profile.calls;
  const ends = parent.map((_, call) => call + 1);
  for (let call = parent.length - 1; call >= 0; call--) {
    if (parent[call] >= 0) ends[parent[call]] = Math.max(ends[parent[call]], ends[call]);
  }
  profile.calls.end = ends;
  return profile;
}

/**
 * The index and the depth of each process, parents before their children.
 * @param {Profile} profile
 */
export function family({ processes }) {
  /** @type {number[][]} */
  const children = processes.map(() => []);
  processes.forEach(({ parent }, index) => parent !== null && children[parent].push(index));
  const [all, placed] = [[...processes.keys()], new Set()];
  const order = [];
  // Ids that were reused can make a ring of parents, which no root leads to.
  for (const root of [...all.filter((index) => processes[index].parent === null), ...all]) {
    const waiting = [{ index: root, depth: 0 }];
    for (let next = waiting.pop(); next; next = waiting.pop()) {
      if (placed.has(next.index)) continue;
      placed.add(next.index);
      order.push(next);
      for (const index of children[next.index].toReversed()) waiting.push({ index, depth: next.depth + 1 });
    }
  }
  return order;
}
