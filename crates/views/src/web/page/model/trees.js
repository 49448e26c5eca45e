// Builds the top-down and the inverted call tree. A node's children are computed when first needed.

import { profile } from './profile.js';
import { oncePerSums } from './sums.js';

/** @typedef {import('./sums.js').Sums} Sums */

export class TreeNode {
  /** @type {TreeNode[] | undefined} */
  #children;
  /** @type {TreeNode[] | undefined} In a comparison, the same node before and after. */
  sides;

  /**
   * @param {number} functionId An index into the profile's functions, or -1 for the root.
   * @param {number} total
   * @param {number} selfValue
   * @param {() => TreeNode[]} buildChildren
   */
  constructor(functionId, total, selfValue, buildChildren) {
    this.functionId = functionId;
    this.total = total;
    this.selfValue = selfValue;
    this.buildChildren = buildChildren;
  }

  /** The child nodes, largest first. */
  get children() {
    if (this.#children) return this.#children;
    this.#children = this.buildChildren().sort((a, b) => b.total - a.total);
    const sides = this.sides?.map((side) => new Map(side.children.map((child) => [child.functionId, child])));
    for (const child of sides ? this.#children : [])
      child.sides = sides?.map((side) => side.get(child.functionId) ?? new TreeNode(-1, 0, 0, () => []));
    return this.#children;
  }

  /**
   * Returns the path from this node along `functionIds`, for as long as matching children exist.
   * @param {number[]} functionIds
   */
  follow(functionIds) {
    /** @type {TreeNode[]} */
    const path = [this];
    for (const functionId of functionIds) {
      const next = path[path.length - 1].children.find((child) => child.functionId === functionId);
      if (!next) break;
      path.push(next);
    }
    return path;
  }
}

/** @param {Sums} sums */
function topDown({ tree: calls, totals, selfValues, total }) {
  /** @type {(first: number, end: number) => TreeNode[]} */
  const nodesIn = (first, end) => {
    const nodes = [];
    for (let call = first; call < end; call = calls.end[call]) {
      const buildChildren = nodesIn.bind(null, call + 1, calls.end[call]);
      if (totals[call] > 0)
        nodes.push(new TreeNode(calls.key[call], totals[call], selfValues[call], buildChildren));
    }
    return nodes;
  };
  return new TreeNode(-1, total, 0, () => nodesIn(0, totals.length));
}

/**
 * Builds the inverted tree. Each node owns a range of one shared list of stacks. To compute its
 * children, a node groups its range by caller with a counting sort.
 * @param {Sums} sums
 */
function bottomUp({ tree: calls, selfValues, total }) {
  let count = 0;
  // For each stack, the call that the walk outward has reached, or -1 once it is past the root.
  const reached = new Int32Array(selfValues.length);
  const values = new Float64Array(selfValues.length);
  for (let call = 0; call < selfValues.length; call++) {
    if (selfValues[call] > 0) {
      reached[count] = call;
      values[count++] = selfValues[call];
    }
  }
  const nextReached = new Int32Array(count);
  const nextValues = new Float64Array(count);
  const buckets = new Int32Array(profile.functions.length);
  const totals = new Float64Array(profile.functions.length);

  /** @type {(first: number, end: number, areLeaves: boolean) => TreeNode[]} */
  const groupByFunction = (first, end, areLeaves) => {
    const functionIds = [];
    for (let stack = first; stack < end; stack++) {
      if (reached[stack] < 0) continue;
      const functionId = calls.key[reached[stack]];
      if (buckets[functionId]++ === 0) functionIds.push(functionId);
      totals[functionId] += values[stack];
    }
    let used = first;
    const nodes = functionIds.map((functionId) => {
      const buildChildren = groupByFunction.bind(null, used, used + buckets[functionId], false);
      // From here on, `buckets` holds the position at which each group is filled, instead of its size.
      const size = buckets[functionId];
      buckets[functionId] = used;
      used += size;
      return new TreeNode(functionId, totals[functionId], areLeaves ? totals[functionId] : 0, buildChildren);
    });
    for (let stack = first; stack < end; stack++) {
      if (reached[stack] < 0) continue;
      const position = buckets[calls.key[reached[stack]]]++;
      nextReached[position] = calls.parent[reached[stack]];
      nextValues[position] = values[stack];
    }
    for (let stack = first; stack < used; stack++) {
      reached[stack] = nextReached[stack];
      values[stack] = nextValues[stack];
    }
    for (const functionId of functionIds) buckets[functionId] = totals[functionId] = 0;
    return nodes;
  };
  return new TreeNode(-1, total, 0, () => groupByFunction(0, count, true));
}

/** @type {(sums: Sums) => TreeNode[]} */
const cachedRoots = oncePerSums(() => []);

/**
 * @param {Sums} sums
 * @param {boolean} isInverted
 * @returns {TreeNode}
 */
export function rootOf(sums, isInverted) {
  const root = (cachedRoots(sums)[Number(isInverted)] ??= isInverted ? bottomUp(sums) : topDown(sums));
  root.sides = sums.sides?.map((side) => rootOf(side, isInverted));
  return root;
}

/**
 * Returns the paths of functions from the root of a tree to its largest matches.
 * @param {Sums} sums
 * @param {boolean} isInverted
 * @param {boolean[]} isMatch
 * @param {number} maxPaths
 */
export function pathsToMatches({ tree, totals, selfValues }, isInverted, isMatch, maxPaths) {
  const matches = [];
  for (let call = 0; call < totals.length;) {
    const isFound = totals[call] > 0 && isMatch[tree.key[call]];
    if (isFound) matches.push(call);
    call = isFound || totals[call] === 0 ? tree.end[call] : call + 1;
  }
  matches.sort((a, b) => totals[b] - totals[a]);
  return matches.slice(0, maxPaths).map((match) => {
    // The inverted tree reaches a match from the hottest leaf below it.
    let leaf = match;
    for (let call = match; isInverted && call < tree.end[match]; call++)
      if (selfValues[call] > selfValues[leaf]) leaf = call;
    const path = [];
    for (let call = leaf; call !== (isInverted ? tree.parent[match] : -1); call = tree.parent[call])
      path.push(tree.key[call]);
    return isInverted ? path : path.reverse();
  });
}
