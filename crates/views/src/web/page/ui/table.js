// A virtualised table, which creates elements only for the visible rows. Every column sorts.

import { make } from './dom.js';
import { makeScroller, scrollToShow } from './scroll.js';
import { chooseSort, chosenSort, compareBy, cycleSort, showSort } from './sorting.js';

const ROW_HEIGHT = 22;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title A column without a title shows the next column's value in another way.
 * @property {string} width A CSS grid track size.
 * @property {(row: Row) => string} text
 * @property {(row: Row, pixels: number) => (Node | string)[]} [content] What to show, if that is not all of `text`.
 * @property {(row: Row) => number} [value] Makes the column numeric, so that it is right-aligned.
 * @property {(row: Row) => string} [exact] The tooltip of a numeric cell.
 * @property {(row: Row) => number} [order] What to sort by, if that is neither the value nor the text.
 * @property {boolean} [ascends] Whether a numeric column sorts with its lowest value first.
 * @property {(row: Row) => number} [share] The fraction of the cell to fill with a bar.
 * @property {(row: Row) => string} [style] The cell's CSS class names.
 */

/** @template Row */
export class Table {
  /** @type {Row[]} */
  rows = [];
  selected = -1;
  /** Whether the rows come in their final order, as those of a tree do. */
  isPresorted = false;
  /** @type {(row: Row) => void} Called when a click or a key selects a row. */
  onSelect = () => {};
  /** @type {(row: Row) => void} Called for Enter and a double click. */
  onActivate = () => {};
  /** @type {(row: Row, opens?: boolean) => void} Called for the left and right arrows, and for a click on a row's arrow. */
  onToggle = () => {};
  /** @type {(visible: Row[]) => void} Called before rows are drawn. */
  onDraw = () => {};
  /** @type {(element: HTMLElement, row: Row) => void} Adds to the element of a row. */
  decorate = () => {};
  #spacer = make('div');
  #emptyText = '';
  #defaultColumn;

  /**
   * @param {string} name
   * @param {Column<Row>[]} columns
   * @param {string} [sortedBy] The title of the column to sort by. Without it, rows keep their order.
   */
  constructor(name, columns, sortedBy) {
    this.name = name;
    this.columns = columns;
    this.#defaultColumn = columns.findIndex((column) => column.title === sortedBy);
    this.scroller = makeScroller(name, this.#spacer);
    this.titles = make('div', 'row titles', ...columns.map((_, index) => this.#title(index)));
    this.element = make('div', 'column', this.titles, this.scroller);
    Object.assign(this.element, { role: 'grid', ariaLabel: name });
    this.element.style.setProperty('--columns', columns.map((column) => column.width).join(' '));
    Object.assign(this.titles, { role: 'row', tabIndex: -1 });
    this.scroller.addEventListener('scroll', () => this.draw());
    this.scroller.addEventListener('keydown', (event) => this.#onKeyDown(event));
    this.scroller.addEventListener('mousedown', (event) => this.#onMouseDown(event));
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  /** @param {number} column */
  #firstSort(column) {
    const { value, order, ascends } = this.columns[column];
    return { column, isDescending: Boolean(value ?? order) && !ascends };
  }

  get sort() {
    const chosen = chosenSort(this.name);
    if (chosen && chosen.column in this.columns) return chosen;
    return this.#defaultColumn < 0 ? undefined : this.#firstSort(this.#defaultColumn);
  }

  /** Compares two rows in the table's current order. */
  get comparator() {
    if (!this.sort) return undefined;
    const { order, value, text } = this.columns[this.sort.column];
    return compareBy(order ?? value ?? text, this.sort.isDescending);
  }

  /** @param {number} index */
  #title(index) {
    const { title, value } = this.columns[index];
    const cell = make('button', value ? 'figure' : '', title);
    // The keyboard sorts with a shortcut, so that the titles do not lie between the tabs and the rows.
    Object.assign(cell, { role: 'columnheader', tabIndex: -1, title: 'Sort (o, and O to reverse)' });
    cell.addEventListener('click', () => {
      cycleSort(this.name, this.sort, this.#firstSort(title ? index : index + 1));
      this.scroller.scrollTop = 0;
      this.scroller.focus();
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
    const { comparator, sort } = this;
    this.rows = comparator && !this.isPresorted ? rows.toSorted(comparator) : rows;
    this.selected = this.rows.findIndex(isSelected ?? ((row) => row === previous));
    this.#emptyText = empty;
    for (const [column, title] of [...this.titles.children].entries()) showSort(title, sort, column);
    this.draw();
  }

  /**
   * Scrolls a row to the middle, unless it is in view.
   * @param {number} index
   */
  reveal(index) {
    const { scrollTop, clientHeight } = this.scroller;
    const top = index * ROW_HEIGHT;
    if (index >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight))
      this.scroller.scrollTop = top - clientHeight / 2;
    this.draw();
  }

  /** @param {number} index */
  select(index) {
    if (this.rows.length === 0) return;
    this.selected = Math.max(0, Math.min(this.rows.length - 1, index));
    this.onSelect(this.rows[this.selected]);
    // The bar that describes the row may just have taken some of the table's height.
    scrollToShow(this.scroller, this.selected * ROW_HEIGHT, (this.selected + 1) * ROW_HEIGHT);
    this.draw();
  }

  /** @param {MouseEvent} event */
  #onMouseDown(event) {
    const { top, right } = this.#spacer.getBoundingClientRect();
    const index = Math.floor((event.clientY - top) / ROW_HEIGHT);
    const isOnArrow = event.button === 0 && event.target instanceof Element && event.target.matches('.arrow');
    if (event.clientX >= right || !(index in this.rows)) return;
    event.preventDefault();
    this.scroller.focus();
    // A second click acts on the row that the first selected, even if that has moved since.
    if (event.detail === 2 && event.button === 0 && !isOnArrow && this.selected >= 0)
      return this.onActivate(this.rows[this.selected]);
    this.select(index);
    if (isOnArrow) return this.onToggle(this.rows[index]);
    // The bar that describes the row may have grown over the pointer, and would get the second click.
    const activate = (/** @type {MouseEvent} */ next) => {
      const isOnBar = next.target instanceof Element && next.target.closest('footer');
      if (!isOnBar || next.detail !== 2 || next.button !== 0) return;
      next.preventDefault();
      this.onActivate(this.rows[this.selected]);
    };
    document.addEventListener('mousedown', activate, { once: true, capture: true });
  }

  /** @param {KeyboardEvent} event */
  #onKeyDown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.floor(this.scroller.clientHeight / ROW_HEIGHT);
    const offset = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    }[event.key];
    const { sort } = this;
    if (offset !== undefined) this.select(this.selected + offset);
    else if (event.key === 'o') {
      const next = this.columns.findIndex(({ title }, index) => title && index > (sort?.column ?? -1));
      chooseSort(this.name, this.#firstSort(next < 0 ? this.columns.findIndex(({ title }) => title) : next));
    } else if (event.key === 'O' && sort)
      chooseSort(this.name, { ...sort, isDescending: !sort.isDescending });
    else if (this.selected < 0) return;
    else if (event.key === 'Enter') this.onActivate(this.rows[this.selected]);
    else if (event.key === 'ArrowLeft' || event.key === 'ArrowRight')
      this.onToggle(this.rows[this.selected], event.key === 'ArrowRight');
    else return;
    event.preventDefault();
  }

  draw() {
    this.#spacer.style.height = this.rows.length > 0 ? `${this.rows.length * ROW_HEIGHT}px` : '';
    const first = Math.floor(this.scroller.scrollTop / ROW_HEIGHT);
    const visible = this.rows.slice(first, first + Math.ceil(this.scroller.clientHeight / ROW_HEIGHT) + 1);
    this.onDraw(visible);
    const widths = [...this.titles.children].map((title) => title.clientWidth);
    const rows = visible.map((row, offset) => {
      const cells = this.columns.map((column, index) => this.#cell(column, row, widths[index]));
      const element = make('div', 'row', ...cells);
      this.decorate(element, row);
      Object.assign(element, { role: 'row', ariaSelected: String(first + offset === this.selected) });
      element.style.top = `${(first + offset) * ROW_HEIGHT}px`;
      return element;
    });
    this.#spacer.replaceChildren(...(this.rows.length > 0 ? rows : [make('p', 'empty', this.#emptyText)]));
  }

  /**
   * @param {Column<Row>} column
   * @param {Row} row
   * @param {number} pixels
   */
  #cell({ title, text, content, value, exact, share, style }, row, pixels) {
    const classes = `${value ? 'figure' : ''} ${share ? 'bar' : ''} ${style?.(row) ?? ''}`;
    const cell = make('div', classes, ...(content?.(row, pixels) ?? [text(row)]));
    cell.role = 'gridcell';
    if (share) cell.style.setProperty('--share', `${100 * share(row)}%`);
    if (value && title) cell.dataset.value = String(value(row));
    if (exact || !value) cell.title = (exact ?? text)(row);
    return cell;
  }
}
