// Figures as text.

/** @typedef {{size: number, suffix: string}} Unit */

/** @type {Unit[]} Sizes are in nanoseconds, the largest first. */
const TIME_UNITS = [
  { size: 3600e9, suffix: " h" },
  { size: 1e9, suffix: " s" },
  { size: 1e6, suffix: " ms" },
  { size: 1e3, suffix: " µs" },
  { size: 1, suffix: " ns" },
];

/** @type {Unit[]} The largest first. */
const COUNT_UNITS = [
  { size: 1e12, suffix: " T" },
  { size: 1e9, suffix: " G" },
  { size: 1e6, suffix: " M" },
  { size: 1e3, suffix: " k" },
  { size: 1, suffix: "" },
];

/** @type {Unit[]} The largest first. */
const BYTE_UNITS = [
  { size: 1e12, suffix: " TB" },
  { size: 1e9, suffix: " GB" },
  { size: 1e6, suffix: " MB" },
  { size: 1e3, suffix: " KB" },
  { size: 1, suffix: " B" },
];

/** @type {Record<string, Unit[] | undefined>} By an event's unit. Any other is a count. */
const UNITS = { nanoseconds: TIME_UNITS, bytes: BYTE_UNITS };

/**
 * Rounds to some significant digits. The result is a number, so it prints without trailing zeros.
 * @param {number} value
 * @param {number} digits
 */
function significant(value, digits) {
  return Number(value.toPrecision(digits));
}

/**
 * A count, a time or a size, to three digits and with the unit that suits it.
 * @param {number} value
 * @param {string} [base] What it is in, as an event names that.
 */
function amount(value, base = "count") {
  if (value === 0) return "0";
  const units = UNITS[base] ?? COUNT_UNITS;
  const unit = units.find(({ size }) => Math.abs(value) >= size) ?? units[units.length - 1];
  return `${significant(value / unit.size, 3)}${unit.suffix}`;
}

/** @param {number} seconds */
function duration(seconds) {
  return amount(seconds * 1e9, "nanoseconds");
}

/**
 * A share as a percentage. Only the whole is 100.0%, and a share of nothing, which is NaN, is 0.0%.
 * @param {number} share
 */
function percent(share) {
  if (share > 0.999 && share < 1) return "99.9%";
  return `${(100 * (share || 0)).toFixed(1)}%`;
}

/**
 * The last part of a path.
 * @param {string | null} path
 */
function fileName(path) {
  return path?.split("/").pop();
}

/**
 * A cost in a nanosecond. For CPU time that is a number of CPUs.
 * @param {number} cost
 * @param {{event: string, unit: string}} of
 */
function rateText(cost, { event, unit }) {
  if (/^(cpu|task)-clock/.test(event)) return `${significant(cost, 3)} CPUs`;
  return `${amount(cost * 1e9, unit)}/s`;
}
