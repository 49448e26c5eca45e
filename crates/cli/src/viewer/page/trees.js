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

/**
 * Each branch owns a stretch of one list of stacks, and sorts it by caller when it grows.
 * @param {Sums} sums
 */
function bottomUp({ profile: { calls, functions }, own, total }) {
  let count = 0;
  // The call that each stack has come to, or -1 past its root.
  const [reached, values] = [new Int32Array(own.length), new Float64Array(own.length)];
  for (let call = 0; call < own.length; call++) {
    if (own[call] > 0) {
      reached[count] = call;
      values[count++] = own[call];
    }
  }
  const [nextReached, nextValues] = [new Int32Array(count), new Float64Array(count)];
  const [places, totals] = [new Int32Array(functions.length), new Float64Array(functions.length)];

  /** @type {(first: number, end: number, areLeaves: boolean) => Branch[]} */
  const group = (first, end, areLeaves) => {
    const codes = [];
    for (let stack = first; stack < end; stack++) {
      if (reached[stack] < 0) continue;
      const code = calls.function[reached[stack]];
      if (places[code]++ === 0) codes.push(code);
      totals[code] += values[stack];
    }
    let used = first;
    const branches = codes.map((code) => {
      const grow = group.bind(null, used, used + places[code], false);
      [places[code], used] = [used, used + places[code]];
      return new Branch(code, totals[code], areLeaves ? totals[code] : 0, grow);
    });
    for (let stack = first; stack < end; stack++) {
      if (reached[stack] < 0) continue;
      const place = places[calls.function[reached[stack]]]++;
      nextReached[place] = calls.parent[reached[stack]];
      nextValues[place] = values[stack];
    }
    for (let stack = first; stack < used; stack++) {
      reached[stack] = nextReached[stack];
      values[stack] = nextValues[stack];
    }
    for (const code of codes) places[code] = totals[code] = 0;
    return branches;
  };
  return new Branch(-1, total, 0, () => group(0, count, true));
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
