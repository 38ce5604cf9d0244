export const ABSENT = "–";

const grouped = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const significant = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @typedef {number | null | undefined} Amount */

/** @param {Amount} n */
export function count(n) {
  return n === null || n === undefined ? ABSENT : grouped.format(n);
}

/** @param {number} n @param {string} noun */
export function counted(n, noun) {
  return `${count(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;
}

/** @param {number} n */
export function roughRows(n) {
  return `${short.format(n)} ${n === 1 ? "row" : "rows"}`;
}

/** @param {Amount} n */
export function decimal(n) {
  return n === null || n === undefined ? ABSENT : significant.format(n);
}

/** @param {Amount} ratio */
export function percent(ratio) {
  return ratio === null || ratio === undefined ? ABSENT : `${decimal(ratio * 100)}%`;
}

/** @param {Amount} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) return ABSENT;
  if (ms < 10) return `${Number(ms.toFixed(1))} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  /** @type {[string, number][]} */
  const units = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
  ];
  const [unit, size] = units.find(([, size]) => ms >= size) ?? ["s", 1000];
  return `${Number((ms / size).toFixed(1))} ${unit}`;
}

/** @param {Amount} s */
export function seconds(s) {
  return s === null || s === undefined ? ABSENT : duration(s * 1000);
}

/** @param {Amount} n */
export function bytes(n) {
  if (n === null || n === undefined) return ABSENT;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * Local time, with the date unless it is today.
 * @param {string | number | null} instant
 */
export function time(instant) {
  if (instant === null) return ABSENT;
  const date = new Date(instant);
  const clock = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === new Date().toDateString()) return clock;
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })}, ${clock}`;
}

/**
 * Turns `UPSTREAM_FAILED` into "Upstream failed".
 * @param {string | null} constant
 */
export function words(constant) {
  if (!constant) return ABSENT;
  return constant[0].toUpperCase() + constant.slice(1).toLowerCase().replaceAll("_", " ");
}
