// A virtualised table, which creates elements only for the visible rows.

import { make } from './dom.js';
import { percent, formatMetric } from './format.js';

const ROW_HEIGHT = 22;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width A CSS grid track size.
 * @property {(row: Row) => string} text
 * @property {(row: Row) => number} [value] Makes the column numeric, so that it is right-aligned and sortable.
 * @property {(row: Row) => number} [share] The fraction of the cell to fill with a bar.
 * @property {(row: Row) => string} [style] The cell's CSS class names.
 */

/**
 * Returns two columns for a value: its percentage of the total, and the value itself.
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
    { title, width: '92px', text: (row) => formatMetric(value(row), sums().metric.unit), value },
  ];
}

/** @template Row */
export class Table {
  /** @type {Row[]} */
  rows = [];
  selected = -1;
  /** @type {(row: Row) => void} Called when a click or a key selects a row. */
  onSelect = () => {};
  /** @type {(row: Row, key: string) => void} Called for Enter, a double click, and the left and right arrows. */
  onActivate = () => {};
  #scroller = make('div', 'scroller');
  #spacer = make('div');
  #emptyText = '';

  /**
   * @param {string} name
   * @param {Column<Row>[]} columns
   * @param {string} [sortedBy] The title of a numeric column. Without it, rows keep their order.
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
    this.#scroller.addEventListener('keydown', (event) => this.#onKeyDown(event));
    this.#scroller.addEventListener('mousedown', (event) => {
      const index = Math.floor((event.clientY - this.#spacer.getBoundingClientRect().top) / ROW_HEIGHT);
      const isOnScrollbar = event.clientX >= this.#spacer.getBoundingClientRect().right;
      if (isOnScrollbar || !(index in this.rows)) return;
      event.preventDefault();
      this.#scroller.focus();
      this.select(index);
      if (event.detail === 2) this.onActivate(this.rows[index], 'Enter');
    });
    new ResizeObserver(() => this.draw()).observe(this.#scroller);
  }

  /** @param {Column<Row>} column */
  #title({ title, value }) {
    const isSortable = Boolean(value && this.sortedBy && title);
    const cell = make(isSortable ? 'button' : 'div', value ? 'figure' : '', title);
    cell.role = 'columnheader';
    cell.addEventListener('click', () => {
      if (isSortable) this.sortedBy = title;
      this.setRows(this.rows, this.#emptyText);
    });
    return cell;
  }

  /**
   * @param {Row[]} rows
   * @param {string} empty The text to show if there are no rows.
   * @param {(row: Row) => boolean} [isSelected]
   */
  setRows(rows, empty, isSelected) {
    const previous = this.rows[this.selected];
    const sortValue = this.columns.find((column) => column.title === this.sortedBy)?.value;
    this.rows = sortValue ? rows.toSorted((a, b) => sortValue(b) - sortValue(a)) : rows;
    this.selected = this.rows.findIndex(isSelected ?? ((row) => row === previous));
    this.#emptyText = empty;
    for (const cell of this.titles.children)
      cell.ariaSort = cell.textContent === this.sortedBy ? 'descending' : null;
    this.draw();
  }

  /** @param {number} index */
  select(index) {
    if (this.rows.length === 0) return;
    this.selected = Math.max(0, Math.min(this.rows.length - 1, index));
    const top = this.selected * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight));
    this.draw();
    this.onSelect(this.rows[this.selected]);
  }

  /** @param {KeyboardEvent} event */
  #onKeyDown(event) {
    const page = Math.floor(this.#scroller.clientHeight / ROW_HEIGHT);
    const offset = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    }[event.key];
    if (offset !== undefined) this.select(this.selected + offset);
    else if (['Enter', 'ArrowLeft', 'ArrowRight'].includes(event.key) && this.selected >= 0)
      this.onActivate(this.rows[this.selected], event.key);
    else return;
    event.preventDefault();
  }

  draw() {
    this.#spacer.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    const first = Math.floor(this.#scroller.scrollTop / ROW_HEIGHT);
    const visible = this.rows.slice(first, first + Math.ceil(this.#scroller.clientHeight / ROW_HEIGHT) + 1);
    const rows = visible.map((row, offset) => {
      const element = make('div', 'row', ...this.columns.map((column) => this.#cell(column, row)));
      Object.assign(element, { role: 'row', ariaSelected: String(first + offset === this.selected) });
      element.style.top = `${(first + offset) * ROW_HEIGHT}px`;
      return element;
    });
    this.#spacer.replaceChildren(...(this.rows.length > 0 ? rows : [make('p', 'empty', this.#emptyText)]));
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
