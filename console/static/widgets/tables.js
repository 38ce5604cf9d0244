import { h } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Result, Row } from "../lib/api.js" */
/** @typedef {{title: string, cell: (row: Row) => Child, class?: "number" | "wrap" | "wrap mono"}} Field */

const MAX_CELL_CHARACTERS = 2000;
const NUMERIC_TYPE = /^(INT|NUMBER|DOUBLE)/;
const JSON_TYPE = /^(VARIANT|OBJECT|ARRAY)/;

/**
 * A table of the console's own making.
 * @param {Field[]} fields
 * @param {Row[]} rows
 * @param {(row: Row) => string | null} [remark] a line under a row, such as its error
 */
export function recordTable(fields, rows, remark) {
  const head = fields.map((field) => h("th", { class: field.class }, field.title));
  const body = rows.flatMap((row) => {
    const cells = fields.map((field) => h("td", { class: field.class }, field.cell(row)));
    const text = remark?.(row);
    const under = text
      ? [h("tr", { class: "remark" }, h("td", { colspan: fields.length }, text))]
      : [];
    return [h("tr", {}, ...cells), ...under];
  });
  return h(
    "table",
    { class: "table" },
    h("thead", {}, h("tr", {}, ...head)),
    h("tbody", {}, ...body),
  );
}

/**
 * A query's rows, as the server spelled them.
 * @param {Result} result
 * @param {number} limit
 * @param {(row: unknown[]) => boolean} [isNew] which rows to highlight
 */
export function resultTable({ columns, rows }, limit, isNew) {
  const classes = columns.map(({ type }) => (NUMERIC_TYPE.test(type) ? "number" : null));
  const head = columns.map(({ name, type }, i) =>
    h("th", { class: classes[i] }, name, h("small", {}, type)),
  );
  const body = rows.slice(0, limit).map((row) => {
    const cells = row.map((value, i) =>
      h("td", { class: classes[i] }, cell(value, columns[i].type)),
    );
    return h("tr", { class: isNew?.(row) && "fresh" }, ...cells);
  });
  return h(
    "table",
    { class: "table result" },
    h("thead", {}, h("tr", {}, ...head)),
    h("tbody", {}, ...body),
  );
}

/** @param {number} fetched @param {number} limit @param {number | null} total if it is known */
export function rowsShown(fetched, limit, total = null) {
  if (fetched <= limit) return counted(fetched, "row");
  if (total === null || total <= limit) return `The first ${counted(limit, "row")}; there are more`;
  return `The first ${count(limit)} of ${counted(total, "row")}`;
}

/** @param {Child[]} children */
export function scroller(...children) {
  return h("div", { class: "scroller", tabindex: 0 }, ...children);
}

/** @param {string} text */
export function clipped(text) {
  const more = text.length - MAX_CELL_CHARACTERS;
  return more > 0
    ? `${text.slice(0, MAX_CELL_CHARACTERS)}… (${counted(more, "more character")})`
    : text;
}

/** @param {unknown} value @param {string} type */
function cell(value, type) {
  if (value === null) return h("span", { class: "null" }, "NULL");
  const text = clipped(JSON_TYPE.test(type) ? JSON.stringify(value) : String(value));
  return text.length > 48 ? h("span", { class: "long" }, text) : text;
}
