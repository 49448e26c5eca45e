// Helpers for elements and canvases. Text is always inserted as text, and never parsed as markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className = '', ...children) {
  const element = document.createElement(tag);
  if (className !== '') element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} text
 * @param {string} title
 * @param {() => void} onClick
 */
export function makeButton(text, title, onClick) {
  const button = make('button', '', text);
  button.title = title;
  button.addEventListener('click', onClick);
  return button;
}

/**
 * @template {Element} [Found=HTMLElement]
 * @param {string} selector
 * @param {new () => Found} [kind]
 * @returns {Found}
 */
export function find(selector, kind) {
  const element = document.querySelector(selector);
  if (!(element instanceof (kind ?? HTMLElement))) throw new Error(`the page has no ${selector}`);
  return /** @type {Found} */ (element);
}

/**
 * Resizes and clears a canvas, and returns a context whose unit is one CSS pixel.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function resetCanvas(canvas, width, height) {
  const scale = window.devicePixelRatio;
  canvas.width = Math.round(width * scale);
  canvas.height = Math.round(height * scale);
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  context.scale(scale, scale);
  Object.assign(context, { font: '12px system-ui, sans-serif', textBaseline: 'middle' });
  return context;
}

/**
 * Draws as much of `text` as fits in `maxWidth`.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} maxWidth
 */
export function drawLabel(context, text, x, y, maxWidth) {
  let shown = text.slice(0, Math.max(0, maxWidth / 3));
  for (let width = context.measureText(shown).width; width > maxWidth - 10 && shown.length > 1;) {
    if (shown === text && width <= maxWidth) break;
    shown = shown.slice(0, Math.min(shown.length - 1, (shown.length * (maxWidth - 10)) / width));
    width = context.measureText(shown).width;
  }
  if (shown === text || shown.length > 1) context.fillText(shown === text ? text : `${shown}…`, x, y);
}

/**
 * Shows `lines` in a tooltip beside the pointer. Without an event or lines, hides the tooltip.
 * @param {MouseEvent | null} event
 * @param {string[]} lines
 */
export function tooltip(event, lines = []) {
  const tip = find('#tooltip');
  tip.hidden = event === null || lines.length === 0;
  if (event === null || tip.hidden) return;
  tip.replaceChildren(
    ...lines.filter((line) => line !== '').map((line) => make('div', '', line.slice(0, 1500))),
  );
  tip.style.left = '0';
  const isNearBottom = event.clientY + tip.offsetHeight + 24 > window.innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, window.innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(0, isNearBottom ? event.clientY - tip.offsetHeight - 10 : event.clientY + 16)}px`;
}
