// The profile that is embedded in the page. Times are microseconds from the capture's start.

import { find } from '../ui/dom.js';
import { unpack } from './columns.js';

/**
 * The rows of one metric, sorted by thread and then by time. If a row has a length, its value is spread
 * evenly over that time.
 * @typedef {object} Metric
 * @property {string} name
 * @property {import('../ui/format.js').Unit} unit
 * @property {boolean} isTimed
 * @property {number} step If this is not 0, each time is rounded down to a multiple of it or to one of the profile's `markEnds`.
 * @property {{notes: string[], warnings: string[]}} header
 * @property {Int32Array} firstRow The index of each thread's first row, followed by the number of rows.
 * @property {Float64Array} start
 * @property {Float64Array} length
 * @property {Float64Array} value
 * @property {Int32Array} stack
 * @property {Int32Array} cause An index into `causes`, or -1.
 * @property {string[]} causes
 */

/**
 * The distinct frames of all stacks. The first is `[hidden]`. An index that is unknown is -1.
 * @typedef {object} Frames
 * @property {Int32Array} function
 * @property {Int32Array} file
 * @property {Int32Array} line
 * @property {Int32Array} address A number that the frames in the same machine instruction share.
 * @property {Int32Array} isRemovable Programs and reserved markers such as `[truncated]` are never removed.
 * @property {Record<string, Int32Array | undefined>} hiddenBy The frames that each choice of `--frames` hides.
 * @property {Int32Array | null} [collapses] The frames that matched `--collapse` when the page was written.
 * @property {Int32Array | null} [collapsesRecursion] The same for `--collapse-recursion`.
 */

/**
 * The stacks as they were recorded. Node 0 is the root, and parents come before their children.
 * @typedef {object} Stacks
 * @property {Int32Array} parent
 * @property {Int32Array} frame
 * @property {Int32Array | null} [withoutInterpreter] For each row's stack, the same without an interpreter's own frames.
 */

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
 * @property {string[]} messages
 * @property {boolean} hasAllMessages If there are too many marks, only the longest have their messages.
 * @property {Int32Array} stretchCount The number of stretches in which a suspended span ran, or -1 for a plain mark.
 * @property {{sender: Int32Array, start: Float64Array, length: Float64Array}} stretches
 */

/**
 * A function's source and instructions, without costs.
 * @typedef {object} Annotation
 * @property {string[]} notes
 * @property {{file: string, warning: string | null, lines: [number, string | null][]}[]} sources
 * @property {{name: string, file: string | null, line: number}[]} places
 * @property {{name: string, instructions: Instruction[]}[]} listings
 */

/**
 * `places` has the annotated function and then those inlined into it. `sampled` has addresses of `Frames`.
 * @typedef {[address: string, text: string, target: string | null, places: number[], sampled: number[]]} Instruction
 */

/**
 * What `syscap diff --json` prints.
 * @typedef {object} ChangeReport
 * @property {{before: number, after: number}} runs
 * @property {number} confidence
 * @property {Change} total
 * @property {Change | null} elapsed
 * @property {string[]} warnings
 * @property {{name: string, self: Change, total: Change}[]} functions
 * @property {MarkChange[] | null} marks
 */

/** @typedef {{before: number, after: number, margin?: number | null, verdict?: string | null}} Change */
/** @typedef {{name: string, count: Change, median: Change, p99: Change}} MarkChange */
/** @typedef {{name: string, shortNames?: string[], library: string, hue: number | null, isProgram?: boolean}} FunctionInfo */
/** @typedef {{pid: number, name: string, subject: string | null, command: string, shortCommand: string, parent: number | null, start: number | null, end: number | null, startedOrExited: boolean}} Process */
/** @typedef {{name: string, isBytes: boolean, isSystemWide: boolean, time: Float64Array, value: Float64Array}} Counter */
/** @typedef {{kind: 'heading' | 'detail' | 'omission', figures: string[], text: string, span: number[] | null}} ExplanationRow */
/** @typedef {[pid: number, tid: number]} Sender The TID is 0 if the thread is unknown. */
/** @typedef {{time: number, sender: Sender, level: string, domain: string, message: string}} Log */

/**
 * @typedef {object} Profile
 * @property {{sides: string[], summary: string, noiseNote: string, report: ChangeReport}} [comparison] In a comparison, the rows of threads 0 and 1 are those before and after.
 * @property {number} duration
 * @property {[string, string][]} details
 * @property {boolean} isFiltered
 * @property {string} defaultMetric
 * @property {string} defaultFrames
 * @property {Metric[]} metrics
 * @property {Float64Array} markEnds
 * @property {FunctionInfo[]} functions
 * @property {string[]} files
 * @property {Frames} frames
 * @property {Stacks} stacks
 * @property {Record<string, string | undefined>} lineTexts The text of the hottest lines, by `FILE:LINE`.
 * @property {Record<number, Annotation | undefined>} annotations
 * @property {Process[]} processes
 * @property {{process: number, tid: number, name: string, isIdle: boolean}[]} threads
 * @property {Record<string, {notes: string[], titles: string[], rows: ExplanationRow[]}[]>} explanations
 * @property {Marks} marks
 * @property {{rows: Log[], omitted: number}} logs
 * @property {Counter[]} counters
 */

/** The parts of a profile that a comparison does not have. */
const ABSENT_PARTS = {
  duration: 0,
  details: [],
  defaultFrames: 'default',
  files: [],
  processes: [],
  threads: [],
  explanations: {},
  marks: { kinds: [], senders: [], kind: [], sender: [], count: [] },
  logs: { rows: [], omitted: 0 },
  counters: [],
};

async function loadProfile() {
  /** @type {Profile} */
  const loaded = { ...ABSENT_PARTS, ...(await unpack(find('#data').textContent ?? '')) };
  for (const { length, value } of loaded.metrics) {
    // The value of a wait is left out if it is its length.
    for (let row = 0; row < value.length; row++) value[row] ||= length[row];
  }
  return loaded;
}

export const profile = await loadProfile().catch((error) => {
  find('#total').textContent = 'This page is truncated, or the browser is too old to read it.';
  throw error;
});

/** @param {string} name */
export function timedMetric(name) {
  return profile.metrics.find((metric) => metric.name === name && metric.isTimed);
}

/**
 * Whether a metric measures where time went, as opposed to memory.
 * @param {Metric} metric
 */
export function measuresTime({ name, unit }) {
  return unit === 'microseconds' || name.endsWith('samples');
}
