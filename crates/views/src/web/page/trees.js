// Builds the top-down and the inverted call tree. A node's children are computed when first needed.

/** @typedef {import('./sums.js').Sums} Sums */

export class TreeNode {
  /** @type {TreeNode[] | undefined} */
  #children;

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
    return (this.#children ??= this.buildChildren().sort((a, b) => b.total - a.total));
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
function topDown({ profile: { calls }, totals, selfValues, total }) {
  /** @type {(first: number, end: number) => TreeNode[]} */
  const nodesIn = (first, end) => {
    const nodes = [];
    for (let call = first; call < end; call = calls.end[call]) {
      const buildChildren = nodesIn.bind(null, call + 1, calls.end[call]);
      if (totals[call] > 0)
        nodes.push(new TreeNode(calls.function[call], totals[call], selfValues[call], buildChildren));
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
function bottomUp({ profile: { calls, functions }, selfValues, total }) {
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
  const buckets = new Int32Array(functions.length);
  const totals = new Float64Array(functions.length);

  /** @type {(first: number, end: number, areLeaves: boolean) => TreeNode[]} */
  const groupByFunction = (first, end, areLeaves) => {
    const functionIds = [];
    for (let stack = first; stack < end; stack++) {
      if (reached[stack] < 0) continue;
      const functionId = calls.function[reached[stack]];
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
      const position = buckets[calls.function[reached[stack]]]++;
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

/** @type {WeakMap<Sums, TreeNode[]>} */
const cachedRoots = new WeakMap();

/**
 * @param {Sums} sums
 * @param {boolean} isInverted
 */
export function rootOf(sums, isInverted) {
  const roots = cachedRoots.get(sums) ?? [];
  cachedRoots.set(sums, roots);
  return (roots[Number(isInverted)] ??= isInverted ? bottomUp(sums) : topDown(sums));
}
