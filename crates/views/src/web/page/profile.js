// Decodes the profile that is embedded in the page. Times are microseconds from the capture's start.

import { find } from './dom.js';

/**
 * The rows of one metric, sorted by thread and then by time. If a row has a length, its value is spread
 * evenly over that time.
 * @typedef {object} Metric
 * @property {string} name
 * @property {import('./format.js').Unit} unit
 * @property {boolean} isTimed
 * @property {number} step Times are rounded down to a multiple of this.
 * @property {string[]} header The lines of the header of a text report on this metric.
 * @property {Int32Array} firstRow The index of each thread's first row, followed by the number of rows.
 * @property {Float64Array} start
 * @property {Float64Array} length
 * @property {Float64Array} value
 * @property {Int32Array} leaf
 * @property {Int32Array} cause An index into `causes`, or -1.
 * @property {string[]} causes
 */

/** @typedef {{name: string, shortNames?: string[], library: string, hue: number | null, isProgram: boolean}} FunctionInfo */
/** @typedef {{pid: number, name: string, command: string, parent: number | null, start: number | null, end: number | null, startedOrExited: boolean}} Process */
/** @typedef {{name: string, isBytes: boolean, isSystemWide: boolean, time: Float64Array, value: Float64Array}} Counter */
/** @typedef {{kind: 'heading' | 'detail' | 'omission', figures: string[], text: string, span: number[] | null}} ExplanationRow */
/** @typedef {[pid: number, tid: number]} Sender The TID is 0 if the thread is unknown. */
/** @typedef {{time: number, sender: Sender, level: string, domain: string, message: string}} Log */

/**
 * The marks, sorted by kind and then by length. A row stands for `count` similar marks.
 * @typedef {object} Marks
 * @property {string[]} kinds
 * @property {Sender[]} senders
 * @property {Int32Array} kind
 * @property {Int32Array} sender
 * @property {Int32Array} count
 * @property {Float64Array} start
 * @property {Float64Array} length
 * @property {string[]} messages The marks' messages, or an empty list if there are too many marks.
 */

/**
 * The call tree in preorder, so that each subtree is a contiguous range.
 * @typedef {object} Calls
 * @property {Int32Array} parent The caller's index, or -1 for an outermost call.
 * @property {Int32Array} function
 * @property {Int32Array} end The index just past the call's subtree.
 */

/**
 * @typedef {object} Profile
 * @property {number} duration
 * @property {[string, string][]} details
 * @property {boolean} isFiltered
 * @property {string} defaultMetric
 * @property {Metric[]} metrics
 * @property {FunctionInfo[]} functions
 * @property {Calls} calls
 * @property {{call: Int32Array, line: Int32Array}} leaves
 * @property {{function: number, file: string | null, line: number, text: string | null}[]} lines
 * @property {Process[]} processes
 * @property {{process: number, tid: number, name: string, isIdle: boolean}[]} threads
 * @property {Record<string, {notes: string[], titles: string[], rows: ExplanationRow[]}[]>} explanations
 * @property {Marks} marks
 * @property {{rows: Log[], omitted: number}} logs
 * @property {Counter[]} counters
 */

/** @returns {Promise<Profile>} */
export async function loadProfile() {
  const text = atob(find('#data').textContent ?? '');
  const compressed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) compressed[at] = text.charCodeAt(at);
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream('gzip'));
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
 * Returns the index and depth of each process, with parents before their children.
 * @param {Profile} profile
 */
export function processPreorder({ processes }) {
  /** @type {number[][]} */
  const children = processes.map(() => []);
  for (const [index, { parent }] of processes.entries()) {
    if (parent !== null) children[parent].push(index);
  }
  const all = [...processes.keys()];
  const visited = new Set();
  const order = [];
  // Reused PIDs can form a cycle of parents that no root reaches, so every process is tried too.
  for (const root of [...all.filter((index) => processes[index].parent === null), ...all]) {
    const pending = [{ index: root, depth: 0 }];
    for (let next = pending.pop(); next; next = pending.pop()) {
      if (visited.has(next.index)) continue;
      visited.add(next.index);
      order.push(next);
      for (const index of children[next.index].toReversed()) pending.push({ index, depth: next.depth + 1 });
    }
  }
  return order;
}
