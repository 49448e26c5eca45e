// Matches regular expressions in time that is linear in the text, so that no search can freeze the page.
//
// A pattern is compiled to Thompson's automaton, all of whose states advance together. Each set of states
// that occurs remembers its successors, so most characters cost one lookup.

const MAX_STATES = 2000;
const MAX_CACHED_SETS = 5000;
/** The pseudo-characters before and after the text, which `^` and `$` match. */
const TEXT_START = 'start';
const TEXT_END = 'end';
const REGEX_TOKEN = /\[\^?(?:\\.|[^\]\\])*\]|\\.|\(\?:|\{\d+(?:,\d*)?\}\??|[*+?]\??|./gsu;

/** @typedef {{accepts?: (character: string) => boolean, anchor?: string, next: number[]}} RegexState */
/** @typedef {(next: number) => number} Fragment Adds states that lead on to `next`, and returns the first. */

/**
 * Returns the states, of which state 0 means a match, and the first state.
 * @param {string} pattern
 * @param {string} flags
 */
function compileRegex(pattern, flags) {
  /** @type {RegexState[]} */
  const states = [{ next: [] }];
  const tokens = [...(pattern.match(REGEX_TOKEN) ?? [])];
  const add = (/** @type {RegexState} */ added) => {
    if (states.length > MAX_STATES) throw new SyntaxError('The pattern is too long');
    return states.push(added) - 1;
  };

  /** @returns {Fragment} */
  function atom() {
    const token = tokens.shift() ?? '';
    if (token === '(' || token === '(?:') {
      const group = alternatives();
      if (tokens.shift() !== ')') throw new SyntaxError('A ( is not closed');
      return group;
    }
    if (token === '^' || token === '$')
      return (next) => add({ anchor: token === '^' ? TEXT_START : TEXT_END, next: [next] });
    if (/^(\\[^\WdDsSwWtn]|\\$|[[*+?]|\{\d)/.test(token) && !/^\[.*\]$/s.test(token))
      throw new SyntaxError(`${token} is not supported here`);
    const single = new RegExp(`^${token}$`, flags);
    return (next) => add({ accepts: (character) => single.test(character), next: [next] });
  }

  /** @returns {Fragment} */
  function repetition() {
    const body = atom();
    const counts = /^(?:([*+?])|\{(\d+)(,?)(\d*)\})/.exec(tokens[0] ?? '');
    if (!counts) return body;
    tokens.shift();
    const [, symbol, low, comma, high] = counts;
    const min = symbol ? Number(symbol === '+') : Number(low);
    let max = symbol === '?' ? 1 : Infinity;
    if (!symbol && (high || !comma)) max = Number(high || low);
    return (next) => {
      let first = next;
      if (max === Infinity) {
        first = add({ next: [next] });
        states[first].next.push(body(first));
      }
      for (let copy = min; copy < max && max < Infinity; copy++) first = add({ next: [body(first), next] });
      for (let copy = 0; copy < min; copy++) first = add({ next: [body(first)] });
      return first;
    };
  }

  /** @returns {Fragment} */
  function alternatives() {
    /** @type {Fragment[][]} */
    const options = [[]];
    while (tokens.length > 0 && tokens[0] !== ')') {
      if (tokens[0] !== '|') options[options.length - 1].push(repetition());
      else if (tokens.shift()) options.push([]);
    }
    return (next) =>
      add({ next: options.map((parts) => parts.reduceRight((rest, part) => part(rest), next)) });
  }

  const first = alternatives()(0);
  if (tokens.length > 0) throw new SyntaxError('A ) is not opened');
  return { states, first };
}

/**
 * Returns a predicate for the texts that contain a match. Throws a `SyntaxError` for an invalid pattern.
 * @param {string} pattern
 * @param {boolean} ignoresCase
 * @returns {(text: string) => boolean}
 */
export function linearRegex(pattern, ignoresCase) {
  const { states, first } = compileRegex(pattern, ignoresCase ? 'is' : 's');
  /** @typedef {{members: number[], successors: Map<string, StateSet>}} StateSet */
  /** @type {Map<string, StateSet>} */
  const sets = new Map();

  /** @type {(set: StateSet, character: string) => StateSet} */
  function advance(set, character) {
    const known = set.successors.get(character);
    if (known) return known;
    const isAnchor = character === TEXT_START || character === TEXT_END;
    const moved = set.members.flatMap((id) => (states[id].accepts?.(character) ? states[id].next : []));
    const reached = new Set([first, ...(isAnchor ? set.members : moved)]);
    for (const id of reached) {
      const { accepts, anchor, next } = states[id];
      if (!accepts && (anchor ?? character) === character) for (const target of next) reached.add(target);
    }
    const members = [...reached].sort((a, b) => a - b);
    const key = members.join();
    const successor = sets.get(key) ?? { members, successors: new Map() };
    if (sets.size < MAX_CACHED_SETS) {
      sets.set(key, successor);
      set.successors.set(character, successor);
    }
    return successor;
  }

  const start = advance({ members: [], successors: new Map() }, TEXT_START);
  return (text) => {
    let set = start;
    for (let at = 0; at < text.length && set.members[0] !== 0; at++) set = advance(set, text[at]);
    return advance(set, TEXT_END).members[0] === 0;
  };
}
