// Remembers how far each view is scrolled, for a reload, for Back, and for a return to its tab.

import { make } from './dom.js';
import { positions, updateHistory } from '../model/state.js';

/** @type {Map<string, HTMLElement>} */
const scrollers = new Map();

/**
 * @param {string} name
 * @param {HTMLElement} element
 */
export function rememberScroll(name, element) {
  scrollers.set(name, element);
  element.addEventListener('scroll', () => {
    if (!element.isConnected || (positions.scroll[name] ?? 0) === element.scrollTop) return;
    positions.scroll[name] = element.scrollTop;
    updateHistory();
  });
  return element;
}

/**
 * Returns an element that scrolls vertically and takes the keyboard's focus.
 * @param {string} name
 * @param {Node[]} children
 */
export function makeScroller(name, ...children) {
  const element = rememberScroll(name, make('div', 'scroller', ...children));
  element.tabIndex = 0;
  return element;
}

/**
 * Scrolls the views inside `container` to their remembered positions.
 * @param {HTMLElement} container
 */
export function restoreScroll(container) {
  for (const [name, element] of scrollers) {
    if (container.contains(element)) element.scrollTop = positions.scroll[name] ?? 0;
  }
}

/**
 * Scrolls as little as possible to show the pixels from `top` to `bottom`.
 * @param {HTMLElement} element
 * @param {number} top
 * @param {number} bottom
 */
export function scrollToShow(element, top, bottom) {
  element.scrollTop = Math.min(top, Math.max(element.scrollTop, bottom - element.clientHeight));
}
