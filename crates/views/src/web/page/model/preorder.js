// Trees in preorder, in which each subtree is a contiguous range, and sums over them.

/**
 * @typedef {object} PreorderTree
 * @property {Int32Array} parent The parent's index, or -1 for an outermost node.
 * @property {Int32Array} key
 * @property {Int32Array} end The index just past the node's subtree.
 */

/** @typedef {{tree: PreorderTree, selfValues: Float64Array, totals: Float64Array}} TreeSums */

/**
 * Renumbers a tree whose root is node 0, and whose parents come before their children. The root is dropped.
 * @param {ArrayLike<number>} parents
 * @param {ArrayLike<number>} keys
 */
export function inPreorder(parents, keys) {
  const nodeCount = parents.length;
  const sizes = new Int32Array(nodeCount).fill(1);
  for (let node = nodeCount - 1; node > 0; node--) sizes[parents[node]] += sizes[node];
  const [parent, key, end] = [0, 1, 2].map(() => new Int32Array(nodeCount - 1));
  const indexOf = new Int32Array(nodeCount).fill(-1);
  const nextChild = new Int32Array(nodeCount);
  for (let node = 1; node < nodeCount; node++) {
    const index = nextChild[parents[node]];
    nextChild[parents[node]] += sizes[node];
    nextChild[node] = index + 1;
    indexOf[node] = index;
    parent[index] = indexOf[parents[node]];
    key[index] = keys[node];
    end[index] = index + sizes[node];
  }
  return { tree: { parent, key, end }, indexOf };
}

/**
 * @param {PreorderTree} tree
 * @param {Float64Array} selfValues
 * @returns {TreeSums}
 */
export function withTotals(tree, selfValues) {
  const { parent } = tree;
  const totals = selfValues.slice();
  for (let node = parent.length - 1; node >= 0; node--)
    if (parent[node] >= 0) totals[parent[node]] += totals[node];
  return { tree, selfValues, totals };
}

/**
 * Returns the self and total value of each group. A stack counts once, even if it has several nodes in a group.
 * @param {TreeSums} sums
 * @param {number} groupCount
 * @param {(node: number) => number} groupOf Returns -1 for no group.
 */
export function costsBy({ tree: { end }, selfValues, totals }, groupCount, groupOf) {
  const costs = { selfValues: new Float64Array(groupCount), totals: new Float64Array(groupCount) };
  const countedTo = new Int32Array(groupCount);
  for (let node = 0; node < end.length; node = totals[node] > 0 ? node + 1 : end[node]) {
    const group = groupOf(node);
    if (group < 0) continue;
    costs.selfValues[group] += selfValues[node];
    if (node >= countedTo[group]) {
      costs.totals[group] += totals[node];
      countedTo[group] = end[node];
    }
  }
  return costs;
}
