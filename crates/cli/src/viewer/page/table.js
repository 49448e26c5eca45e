// A table that makes elements only for the rows in view.

import { make } from './dom.js';
import { percent, show } from './format.js';

const ROW_HEIGHT = 22;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width As a grid takes it.
 * @property {(row: Row) => string} text
 * @property {(row: Row) => number} [value] Makes it a figure.
 * @property {(row: Row) => number} [share] Draws a bar behind it.
 * @property {(row: Row) => string} [style] Names of classes.
 */

/**
 * The two columns of a value: its share and itself.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} value
 * @param {() => import('./sums.js').Sums} sums
 * @returns {Column<Row>[]}
 */
export function valueColumns(title, value, sums) {
  return [
    {
      title: '',
      width: '70px',
      text: (row) => percent(value(row), sums().total),
      share: (row) => value(row) / sums().total,
      value,
    },
    { title, width: '92px', text: (row) => show(value(row), sums().metric.unit), value },
  ];
}

/** @template Row */
export class Table {
  /** @type {Row[]} */
  rows = [];
  chosen = -1;
  /** @type {(row: Row) => void} Called for a click or an arrow. */
  onChoose = () => {};
  /** @type {(row: Row, key: string) => void} Called for Enter, a double click, left and right. */
  onAct = () => {};
  #scroller = make('div', 'scroller');
  #spacer = make('div');
  #empty = '';

  /**
   * @param {string} name
   * @param {Column<Row>[]} columns
   * @param {string} [sortedBy] The title of a figure. Without it, rows keep their order.
   */
  constructor(name, columns, sortedBy) {
    this.columns = columns;
    this.sortedBy = sortedBy;
    this.titles = make('div', 'row titles', ...columns.map((column) => this.#title(column)));
    this.element = make('div', 'column', this.titles, this.#scroller);
    Object.assign(this.element, { role: 'grid', ariaLabel: name });
    this.element.style.setProperty('--columns', columns.map((column) => column.width).join(' '));
    this.titles.role = 'row';
    this.#scroller.tabIndex = 0;
    this.#scroller.addEventListener('scroll', () => this.draw());
    this.#scroller.addEventListener('keydown', (event) => this.#press(event));
    this.#scroller.addEventListener('mousedown', (event) => {
      const index = Math.floor((event.clientY - this.#spacer.getBoundingClientRect().top) / ROW_HEIGHT);
      const isOnBar = event.clientX >= this.#spacer.getBoundingClientRect().right;
      if (isOnBar || !(index in this.rows)) return;
      event.preventDefault();
      this.#scroller.focus();
      this.choose(index);
      if (event.detail === 2) this.onAct(this.rows[index], 'Enter');
    });
    new ResizeObserver(() => this.draw()).observe(this.#scroller);
  }

  /** @param {Column<Row>} column */
  #title({ title, value }) {
    const sorts = Boolean(value && this.sortedBy && title);
    const cell = make(sorts ? 'button' : 'div', value ? 'figure' : '', title);
    cell.role = 'columnheader';
    cell.addEventListener('click', () => {
      if (sorts) this.sortedBy = title;
      this.show(this.rows, this.#empty);
    });
    return cell;
  }

  /**
   * @param {Row[]} rows
   * @param {string} empty What to say if there are none.
   * @param {(row: Row) => boolean} [isChosen]
   */
  show(rows, empty, isChosen) {
    const [before, by] = [
      this.rows[this.chosen],
      this.columns.find((it) => it.title === this.sortedBy)?.value,
    ];
    this.rows = by ? rows.toSorted((a, b) => by(b) - by(a)) : rows;
    this.chosen = this.rows.findIndex(isChosen ?? ((row) => row === before));
    this.#empty = empty;
    for (const cell of this.titles.children)
      cell.ariaSort = cell.textContent === this.sortedBy ? 'descending' : null;
    this.draw();
  }

  /** @param {number} index */
  choose(index) {
    if (this.rows.length === 0) return;
    this.chosen = Math.max(0, Math.min(this.rows.length - 1, index));
    const [top, { scrollTop, clientHeight }] = [this.chosen * ROW_HEIGHT, this.#scroller];
    this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight));
    this.draw();
    this.onChoose(this.rows[this.chosen]);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const page = Math.floor(this.#scroller.clientHeight / ROW_HEIGHT);
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[
      event.key
    ];
    if (by !== undefined) this.choose(this.chosen + by);
    else if (['Enter', 'ArrowLeft', 'ArrowRight'].includes(event.key) && this.chosen >= 0)
      this.onAct(this.rows[this.chosen], event.key);
    else return;
    event.preventDefault();
  }

  draw() {
    this.#spacer.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    const first = Math.floor(this.#scroller.scrollTop / ROW_HEIGHT);
    const visible = this.rows.slice(first, first + Math.ceil(this.#scroller.clientHeight / ROW_HEIGHT) + 1);
    const rows = visible.map((row, offset) => {
      const element = make('div', 'row', ...this.columns.map((column) => this.#cell(column, row)));
      Object.assign(element, { role: 'row', ariaSelected: String(first + offset === this.chosen) });
      element.style.top = `${(first + offset) * ROW_HEIGHT}px`;
      return element;
    });
    this.#spacer.replaceChildren(...(this.rows.length > 0 ? rows : [make('p', 'empty', this.#empty)]));
    if (!this.#spacer.parentNode) this.#scroller.append(this.#spacer);
  }

  /**
   * @param {Column<Row>} column
   * @param {Row} row
   */
  #cell({ text, value, share, style }, row) {
    const cell = make(
      'div',
      `${value ? 'figure' : ''} ${share ? 'bar' : ''} ${style?.(row) ?? ''}`,
      text(row),
    );
    cell.role = 'gridcell';
    if (share) cell.style.setProperty('--share', `${100 * share(row)}%`);
    else if (value) cell.dataset.value = String(value(row));
    else cell.title = text(row).trim();
    return cell;
  }
}
