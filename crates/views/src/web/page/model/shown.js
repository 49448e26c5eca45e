// Applies the choice of frames and the transforms to the recorded stacks, and builds the call tree of the result.
//
// The filters apply in the order of the command line's, whatever the order in which they were chosen: the
// interpreter's frames, focus, ignore, frames, hide, collapse, and collapse-recursion.

import { inPreorder } from './preorder.js';
import { profile } from './profile.js';
import { FrameTree, recursionCollapser } from './recursion.js';
import { state } from './state.js';

const TRANSFORM_KINDS = ['focus', 'ignore', 'hide', 'library', 'recursion'];
const HIDDEN_FRAME = 0;

/** @typedef {{step: string, kind: string, functionId: number}} Transform */
/** @typedef {ReturnType<typeof showStacks>} Shown */

/** The choices of `--frames` that this profile offers. */
export const FRAME_CHOICES = ['default', 'all', 'script', 'native', 'own'].filter(
  (choice) =>
    choice === 'default' ||
    choice === profile.defaultFrames ||
    profile.frames.hiddenBy[choice] ||
    (choice === 'all' && profile.frames.hiddenBy.script),
);

export function currentFrames() {
  return FRAME_CHOICES.includes(state.frames) ? state.frames : profile.defaultFrames;
}

/** @returns {Transform[]} */
export function currentTransforms() {
  const parsed = state.transforms.map((step) => {
    const [kind, functionId] = step.split('-');
    return { step, kind, functionId: Number(functionId) };
  });
  return parsed.filter((it) => TRANSFORM_KINDS.includes(it.kind) && it.functionId in profile.functions);
}

/**
 * Returns for each node of the recorded stacks whether a focus or an ignore drops it.
 * @param {Transform[]} transforms
 */
function droppedStacks(transforms) {
  const { parent, frame } = profile.stacks;
  const isDropped = new Uint8Array(parent.length);
  for (const { kind, functionId } of transforms) {
    if (kind !== 'focus' && kind !== 'ignore') continue;
    const hasFunction = new Uint8Array(parent.length);
    for (let node = 1; node < parent.length; node++)
      hasFunction[node] =
        hasFunction[parent[node]] || Number(profile.frames.function[frame[node]] === functionId);
    for (let node = 0; node < parent.length; node++)
      isDropped[node] |= hasFunction[node] ^ Number(kind === 'focus');
  }
  return isDropped;
}

/**
 * Returns the tree of the frames that remain, and its node for each node of the recorded stacks.
 * @param {string} choice
 * @param {Transform[]} transforms
 */
function remainingFrames(choice, transforms) {
  const { frames, functions } = profile;
  const { parent, frame: frameOf } = profile.stacks;
  const functionsOf = (/** @type {string} */ kind) =>
    transforms.filter((it) => it.kind === kind).map((it) => it.functionId);
  /** @type {(kind: string, preset?: Int32Array | null) => Int32Array} */
  const flagged = (kind, preset) => {
    const chosen = new Set(functionsOf(kind));
    return frames.function.map(
      (id, frame) => preset?.[frame] || (chosen.has(id) ? frames.isRemovable[frame] : 0),
    );
  };
  const isHidden = flagged('hide', frames.hiddenBy[choice]);
  const isRecursive = flagged('recursion', frames.collapsesRecursion);
  const libraries = functionsOf('library').map((id) => functions[id].library);
  const libraryOf = frames.function.map((id) =>
    functions[id].library ? libraries.indexOf(functions[id].library) : -1,
  );

  const tree = new FrameTree();
  const add = isRecursive.includes(1) ? recursionCollapser(tree, isRecursive) : tree.add.bind(tree);
  const nodeOf = new Int32Array(parent.length);
  const lastUnhidden = new Int32Array(parent.length).fill(HIDDEN_FRAME);
  for (let node = 1; node < parent.length; node++) {
    const frame = frameOf[node];
    const caller = lastUnhidden[parent[node]];
    const isCollapsed =
      (libraryOf[frame] >= 0 && libraryOf[frame] === libraryOf[caller]) ||
      (frames.collapses?.[frame] && frames.collapses[caller]);
    lastUnhidden[node] = isHidden[frame] ? caller : frame;
    nodeOf[node] = isHidden[frame] || isCollapsed ? nodeOf[parent[node]] : add(nodeOf[parent[node]], frame);
  }
  return { tree, nodeOf };
}

/**
 * Merges the nodes that have the same path of functions. Returns the call tree, and its node for each of `tree`.
 * @param {FrameTree} tree
 */
function mergeByFunction(tree) {
  const parents = [0];
  const functionIds = [0];
  const callOf = new Int32Array(tree.parent.length);
  // An open-addressed hash table of the calls, by their parents and functions.
  const slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * callOf.length)));
  for (let node = 1; node < callOf.length; node++) {
    const parent = callOf[tree.parent[node]];
    const functionId = profile.frames.function[tree.frame[node]];
    const hash = Math.imul(Math.imul(parent, 0x9e3779b1) + functionId, 0x85ebca6b);
    let slot = (hash ^ (hash >>> 15)) & (slots.length - 1);
    while (slots[slot] > 0 && (parents[slots[slot]] !== parent || functionIds[slots[slot]] !== functionId))
      slot = (slot + 1) & (slots.length - 1);
    if (slots[slot] === 0) {
      parents.push(parent);
      slots[slot] = functionIds.push(functionId) - 1;
    }
    callOf[node] = slots[slot];
  }
  const { tree: calls, indexOf } = inPreorder(parents, functionIds);
  return { calls, callOf: callOf.map((call) => indexOf[call]) };
}

/**
 * @param {string} choice
 * @param {Transform[]} transforms
 */
function showStacks(choice, transforms) {
  const stripped = choice === 'all' || choice === 'native' ? null : profile.stacks.withoutInterpreter;
  const isDropped = droppedStacks(transforms);
  const { tree, nodeOf } = remainingFrames(choice, transforms);
  const isProgram = profile.frames.function.map((id) => Number(profile.functions[id].isProgram ?? false));
  /** @type {Map<number, number>} The node of `[hidden]` below the root and below each program. */
  const hiddenNodes = new Map();
  /** For each recorded stack, its node in `tree`, or -1 if it is dropped. */
  const leafOf = nodeOf.map((_, stack) => {
    const base = stripped?.[stack] ?? stack;
    const node = nodeOf[base];
    if (isDropped[base]) return -1;
    if (node > 0 && !isProgram[tree.frame[node]]) return node;
    if (!hiddenNodes.has(node)) hiddenNodes.set(node, tree.add(node, HIDDEN_FRAME));
    return hiddenNodes.get(node) ?? -1;
  });
  const { calls, callOf } = mergeByFunction(tree);
  /** @type {{tree: import('./preorder.js').PreorderTree, nodeOfStack: Int32Array} | undefined} */
  let byFrame;
  return {
    /** The call tree, whose keys are functions. */
    calls,
    /** For each recorded stack, its node in the call tree, or -1 if it is dropped. */
    callOfStack: leafOf.map((node) => (node < 0 ? -1 : callOf[node])),
    dropsStacks: isDropped.includes(1),
    /** The same for the tree whose keys are frames, which tells lines and instructions apart. */
    byFrame() {
      if (byFrame) return byFrame;
      const ordered = inPreorder(tree.parent, tree.frame);
      const nodeOfStack = leafOf.map((node) => (node < 0 ? -1 : ordered.indexOf[node]));
      return (byFrame = { tree: ordered.tree, nodeOfStack });
    },
  };
}

/** @type {{key: string, shown: Shown} | undefined} */
let cachedShown;

export function currentShown() {
  const key = [currentFrames(), state.transforms].join();
  if (cachedShown?.key !== key)
    cachedShown = { key, shown: showStacks(currentFrames(), currentTransforms()) };
  return cachedShown.shown;
}
