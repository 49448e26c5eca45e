// The call tree from its roots down, or from its leaves up. A branch is worked out when it is first seen.

/** @typedef {import('./sums.js').Sums} Sums */

export class Branch {
  /** @type {Branch[] | undefined} */
  #children;

  /**
   * @param {number} code Its function, or -1 for the root.
   * @param {number} total
   * @param {number} own
   * @param {() => Branch[]} grow
   */
  constructor(code, total, own, grow) {
    this.code = code;
    this.total = total;
    this.own = own;
    this.grow = grow;
  }

  /** Largest first. */
  get children() {
    return (this.#children ??= this.grow().sort((a, b) => b.total - a.total));
  }

  /**
   * The branches from this one along `codes`, as far as they lead.
   * @param {number[]} codes
   */
  follow(codes) {
    /** @type {Branch[]} */
    const path = [this];
    for (const code of codes) {
      const next = path[path.length - 1].children.find((child) => child.code === code);
      if (!next) break;
      path.push(next);
    }
    return path;
  }
}

/** @param {Sums} sums */
function topDown({ profile: { calls }, totals, own, total }) {
  /** @type {(first: number, end: number) => Branch[]} */
  const inside = (first, end) => {
    const branches = [];
    for (let call = first; call < end; call = calls.end[call]) {
      const grow = inside.bind(null, call + 1, calls.end[call]);
      if (totals[call] > 0) branches.push(new Branch(calls.function[call], totals[call], own[call], grow));
    }
    return branches;
  };
  return new Branch(-1, total, 0, () => inside(0, totals.length));
}

/** @param {Sums} sums */
function bottomUp({ profile: { calls }, own, total }) {
  /**
   * Groups stacks by the function of the call that each has come to.
   * @type {(reached: number[], values: number[], areLeaves: boolean) => Branch[]}
   */
  const group = (reached, values, areLeaves) => {
    /** @type {Map<number, {callers: number[], values: number[], total: number}>} */
    const groups = new Map();
    reached.forEach((call, index) => {
      let found = groups.get(calls.function[call]);
      if (!found) groups.set(calls.function[call], (found = { callers: [], values: [], total: 0 }));
      found.total += values[index];
      if (calls.parent[call] < 0) return;
      found.callers.push(calls.parent[call]);
      found.values.push(values[index]);
    });
    const grow = (/** @type {{callers: number[], values: number[]}} */ it) => () =>
      group(it.callers, it.values, false);
    return [...groups].map(([code, it]) => new Branch(code, it.total, areLeaves ? it.total : 0, grow(it)));
  };
  /** @type {number[]} */
  const leaves = [];
  own.forEach((value, call) => value > 0 && leaves.push(call));
  return new Branch(-1, total, 0, () =>
    group(
      leaves,
      leaves.map((call) => own[call]),
      true,
    ),
  );
}

/** @type {WeakMap<Sums, Branch[]>} */
const knownRoots = new WeakMap();

/**
 * @param {Sums} sums
 * @param {boolean} isInverted
 */
export function rootOf(sums, isInverted) {
  const roots = knownRoots.get(sums) ?? [];
  knownRoots.set(sums, roots);
  return (roots[Number(isInverted)] ??= isInverted ? bottomUp(sums) : topDown(sums));
}
