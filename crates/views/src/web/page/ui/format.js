// Formats numbers in the same way as the text reports.

/** @typedef {'microseconds' | 'count' | 'bytes'} Unit */

const GROUPED = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });

/** @param {number} value */
export function count(value) {
  return GROUPED.format(value);
}

/** @param {number} micros */
export function time(micros) {
  const size = Math.abs(micros);
  if (size === 0) return '0 ms';
  if (size < 1) return `${Math.round(micros * 1e3)} ns`;
  if (size < 1e3) return `${Number(micros.toPrecision(3))} µs`;
  if (size < 999_500) return `${Number((micros / 1e3).toPrecision(3))} ms`;
  return size < 1e8 ? `${(micros / 1e6).toFixed(2)} s` : `${count(micros / 1e6)} s`;
}

/**
 * Formats a point in time, with enough digits to distinguish it from a point `step` later.
 * @param {number} micros
 * @param {number} step
 */
export function timestamp(micros, step) {
  const [scale, unit] = Math.abs(micros) >= 1e6 || step >= 1e6 ? [1e6, 's'] : [1e3, 'ms'];
  return `${(micros / scale).toFixed(Math.min(9, Math.max(0, Math.ceil(Math.log10(scale / step) - 1e-9))))} ${unit}`;
}

/** @param {number} value */
export function bytes(value) {
  if (value < 1024) return `${Math.round(value)} B`;
  if (value < 2 ** 20) return `${Math.round(value / 1024)} KiB`;
  return value < 2 ** 30 ? `${(value / 2 ** 20).toFixed(1)} MiB` : `${(value / 2 ** 30).toFixed(2)} GiB`;
}

/**
 * @param {number} value
 * @param {Unit} unit
 */
export function formatMetric(value, unit) {
  return { microseconds: time, count, bytes }[unit](value);
}

/**
 * Formats a value with all its digits.
 * @param {number} value
 * @param {Unit} unit
 */
export function formatExactly(value, unit) {
  return `${count(value)}${{ microseconds: ' µs', count: '', bytes: ' bytes' }[unit]}`;
}

/**
 * @param {number} difference
 * @param {Unit} unit
 */
export function formatSigned(difference, unit) {
  // Means of several runs differ by rounding errors.
  if (Math.abs(difference) < 1e-6) return formatMetric(0, unit);
  return `${difference < 0 ? '−' : '+'}${formatMetric(Math.abs(difference), unit)}`;
}

/**
 * Formats a change as a percentage of the value before.
 * @param {number} before
 * @param {number} after
 */
export function relativeChange(before, after) {
  if (Math.abs(after - before) < 1e-6) return '0%';
  if (before === 0 || after === 0) return before === 0 ? 'new' : 'gone';
  const share = (100 * Math.abs(after - before)) / before;
  if (after < before) return `−${percent(before - after, before)}`;
  return `+${share < 100 ? percent(after - before, before) : `${count(share)}%`}`;
}

/**
 * Formats a percentage. A nonzero part never rounds to 0%, and an incomplete part never rounds to 100%.
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  if (share === 0) return '0%';
  if (share < 0.05) return '<0.1%';
  return `${(share > 99.9 && share < 100 - 1e-7 ? 99.9 : share).toFixed(1)}%`;
}
