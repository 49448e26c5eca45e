// Collapses recursion as `--collapse-recursion` does. Where a stack has the same sequence of functions twice in
// a row, the outer copy is removed.

import { profile } from './profile.js';

const MAX_CYCLE_LENGTH = 16;

/** A tree of frames that only grows. Node 0 is the root. */
export class FrameTree {
  parent = [0];
  frame = [0];

  /**
   * @param {number} parent
   * @param {number} frame
   */
  add(parent, frame) {
    this.parent.push(parent);
    return this.frame.push(frame) - 1;
  }
}

/**
 * Returns a function that adds a frame to `tree`, and collapses the cycle that the frame completes if one of its
 * frames matches.
 * @param {FrameTree} tree
 * @param {Int32Array} matches
 * @returns {(parent: number, frame: number) => number}
 */
export function recursionCollapser(tree, matches) {
  const functionOf = profile.frames.function;
  // The innermost frames of the stack and their callers' nodes, leaf first.
  const frames = new Int32Array(2 * MAX_CYCLE_LENGTH);
  const callers = new Int32Array(2 * MAX_CYCLE_LENGTH);
  return (parent, frame) => {
    frames[0] = frame;
    callers[0] = parent;
    let depth = 1;
    for (let node = parent; node > 0 && depth < frames.length; depth++) {
      frames[depth] = tree.frame[node];
      node = callers[depth] = tree.parent[node];
    }
    let hasMatch = false;
    for (let length = 1; 2 * length <= depth; length++) {
      hasMatch ||= matches[frames[length - 1]] !== 0;
      let equal = 0;
      while (equal < length && functionOf[frames[equal]] === functionOf[frames[equal + length]]) equal++;
      if (equal < length || !hasMatch) continue;
      let node = callers[2 * length - 1];
      for (let index = length - 1; index >= 0; index--) node = tree.add(node, frames[index]);
      return node;
    }
    return tree.add(parent, frame);
  };
}
