// The search. It is case-sensitive only if it contains a capital letter.

import { profile } from './profile.js';
import { linearRegex } from './regex.js';
import { state } from './state.js';

/**
 * @typedef {object} Search
 * @property {string} key Equal searches have equal keys.
 * @property {(text: string) => boolean} matches
 * @property {boolean[]} [isMatch] Whether each function matches, unless the search is empty.
 * @property {string} [error] What is wrong with the regular expression.
 */

/** @type {Search | undefined} */
let cachedSearch;

/** @returns {Search} */
function compileSearch(/** @type {string} */ key) {
  const { search, isRegex } = state;
  if (search === '') return { key, matches: () => true };
  const ignoresCase = search === search.toLowerCase();
  let matches = (/** @type {string} */ text) => (ignoresCase ? text.toLowerCase() : text).includes(search);
  try {
    if (isRegex) matches = linearRegex(search, ignoresCase);
  } catch (error) {
    return { key, matches: () => true, error: /** @type {Error} */ (error).message };
  }
  const isMatch = profile.functions.map(
    ({ name, shortNames = [], isProgram }) => !isProgram && (matches(name) || shortNames.some(matches)),
  );
  return { key, matches, isMatch };
}

export function currentSearch() {
  const key = `${state.isRegex},${state.search}`;
  if (cachedSearch?.key !== key) cachedSearch = compileSearch(key);
  return cachedSearch;
}
