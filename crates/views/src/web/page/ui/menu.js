// The context menu of the chosen function.

import { chosenFunction, functionActions } from '../model/actions.js';
import { find, make, makeButton, tooltip } from './dom.js';
import { nameWithin } from './figures.js';

const TITLE_PIXELS = 236;

const menu = find('#menu');
/** @type {Element | null} */
let focusBeforeMenu = null;

function closeMenu() {
  if (menu.hidden) return;
  menu.hidden = true;
  if (focusBeforeMenu instanceof HTMLElement) focusBeforeMenu.focus();
}

/**
 * Opens the menu at the pointer, unless there is nothing to offer.
 * @param {MouseEvent} event
 */
export function openMenu(event) {
  const items = functionActions().map(({ key, label, run }) => {
    const item = makeButton(label, '', () => {
      closeMenu();
      run();
    });
    item.role = 'menuitem';
    item.append(make('kbd', '', key));
    return item;
  });
  if (items.length === 0) return;
  event.preventDefault();
  tooltip(null);
  focusBeforeMenu = document.activeElement;
  menu.replaceChildren(make('div', '', nameWithin(chosenFunction() ?? 0, TITLE_PIXELS)), ...items);
  menu.hidden = false;
  menu.style.left = `${Math.max(0, Math.min(event.clientX, window.innerWidth - menu.offsetWidth - 4))}px`;
  menu.style.top = `${Math.max(0, Math.min(event.clientY, window.innerHeight - menu.offsetHeight - 4))}px`;
  items[0].focus();
}

menu.addEventListener('keydown', (event) => {
  const items = [...menu.querySelectorAll('button')];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === 'Enter' || event.key === ' ') return;
  if (step) items.at((items.findIndex((item) => item === event.target) + step) % items.length)?.focus();
  else closeMenu();
  // Any other key goes on to the page's shortcuts.
  if (!step && event.key !== 'Escape') return;
  event.preventDefault();
  event.stopPropagation();
});
window.addEventListener('pointerdown', ({ target }) => {
  if (!(target instanceof Node && menu.contains(target))) closeMenu();
});
window.addEventListener('popstate', closeMenu);
