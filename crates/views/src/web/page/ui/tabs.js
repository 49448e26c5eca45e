// The row of tabs, and the panel of the current one.

import { change, state } from '../model/state.js';
import { find, make, tooltip } from './dom.js';
import { restoreScroll } from './scroll.js';

/** @typedef {{sums: import('../model/sums.js').Sums, search: import('../model/search.js').Search}} PanelData */

/**
 * @typedef {object} Panel
 * @property {HTMLElement} element
 * @property {(data: PanelData) => void} update
 * @property {() => void} [reveal] Scrolls to what matters, after the user has come to the panel.
 * @property {string} [functionHelp] A panel that shows stacks has this. It is shown while no function is chosen.
 * @property {boolean} [canInvert]
 */

/** @typedef {{id: string, title: string, panel: Panel}} Tab */

export class Tabs {
  #container = find('#panel');
  #empty = make('p', 'empty');
  #buttons;

  /** @param {Tab[]} tabs */
  constructor(tabs) {
    this.tabs = tabs;
    this.#empty.tabIndex = 0;
    this.#buttons = tabs.map(({ id, title }, index) => {
      const button = make('button', '', title);
      Object.assign(button, { role: 'tab', title: index < 9 ? `${title} (${index + 1})` : '' });
      button.addEventListener('click', () => this.open(id));
      button.addEventListener('keydown', (event) => {
        const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
        if (step === undefined) return;
        const next = (index + step + tabs.length) % tabs.length;
        change({ tab: tabs[next].id }, 'tab');
        this.#buttons[next].focus();
      });
      return button;
    });
    find('#tabs').append(...this.#buttons);
  }

  get current() {
    return this.tabs.find((tab) => tab.id === state.tab) ?? this.tabs[0];
  }

  /** @param {string} id */
  open(id) {
    change({ tab: id });
    this.focusPanel();
  }

  focusPanel() {
    /** @type {NodeListOf<HTMLElement>} */
    const views = this.#container.querySelectorAll('[tabindex="0"]');
    [...views].find((view) => view.offsetParent)?.focus({ preventScroll: true });
  }

  /**
   * @param {PanelData} data
   * @param {boolean} isRestored Whether the state came from the browser's history, with its scroll positions.
   */
  update(data, isRestored) {
    const { current } = this;
    for (const [index, button] of this.#buttons.entries()) {
      // Only the current tab is a stop for the Tab key. The arrows reach the others.
      const isCurrent = this.tabs[index] === current;
      Object.assign(button, { ariaSelected: String(isCurrent), tabIndex: isCurrent ? 0 : -1 });
    }
    const { total, metric } = data.sums;
    const isEmpty = current.panel.functionHelp !== undefined && total === 0;
    this.#empty.textContent =
      metric.value.length > 0
        ? 'There is nothing in the selection. Esc selects all time and threads again, and u undoes a step.'
        : 'There is nothing in the capture under this metric.';
    const element = isEmpty ? this.#empty : current.panel.element;
    const isNew = !element.isConnected;
    if (isNew) {
      tooltip(null);
      this.#container.replaceChildren(element);
    }
    if (!isEmpty) current.panel.update(data);
    if (isNew || isRestored) restoreScroll(isRestored ? document.body : element);
    if (isNew && !isRestored && !isEmpty) current.panel.reveal?.();
    // The element that had the focus may just have been removed.
    if (document.activeElement === document.body) this.focusPanel();
  }
}
