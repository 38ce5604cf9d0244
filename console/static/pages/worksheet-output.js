// What a script's answer looks like: its results, and the place of its error.

import { MAX_ROWS } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { note } from "../widgets/parts.js";
import { resultTable, rowsShown, scroller } from "../widgets/tables.js";

/** @import { Result } from "../lib/api.js" */

const EXCERPT_REACH = 60;

/**
 * Shows the last statement's result, with a way to choose another's.
 * @param {Result[]} results
 */
export function showResults(results) {
  if (results.length === 0) return [];
  const body = h("div", { class: "worksheet-result" }, ...showResult(results[results.length - 1]));
  const options = results.map((result, i) =>
    h("option", { selected: i === results.length - 1 }, `Statement ${i + 1}: ${summaryOf(result)}`),
  );
  const chooser = h("select", { "aria-label": "Statement" }, ...options);
  chooser.addEventListener("change", () =>
    fill(body, ...showResult(results[chooser.selectedIndex])),
  );
  // The caption says that a result was cut short, so the server's notice of it is left out.
  const notices = results
    .flatMap((result) => result.notices ?? [])
    .filter((text) => !text.includes("max_rows"))
    .map((text) => note(text));
  return [
    notices.length > 0 && h("div", { class: "notices" }, ...notices),
    results.length > 1 && chooser,
    body,
  ];
}

/**
 * The offset of a place that the server named. It counts columns in characters, from 1.
 * @param {string} text
 * @param {number} line
 * @param {number} column
 */
export function offsetOf(text, line, column) {
  const lines = text.split("\n");
  const above = lines.slice(0, line - 1).reduce((sum, { length }) => sum + length + 1, 0);
  return above + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
}

/** @param {string} text @param {number} offset */
export function placeOf(text, offset) {
  const lines = text.slice(0, offset).split("\n");
  const before = [...lines[lines.length - 1]];
  const [, word, after] = text.slice(offset).match(/^([\w$]+|.?)(.*)/u) ?? [];
  const excerpt = h(
    "pre",
    { class: "excerpt" },
    before.slice(-EXCERPT_REACH).join(""),
    h("mark", {}, word || " "),
    after?.slice(0, EXCERPT_REACH),
  );
  return { line: lines.length, column: before.length + 1, excerpt };
}

/** @param {Result} result */
function showResult(result) {
  if (result.columns.length === 0) return [note(summaryOf(result), "ok")];
  const caption = h("p", { class: "caption" }, rowsShown(result.rows.length, MAX_ROWS));
  return [scroller(resultTable(result, MAX_ROWS)), caption];
}

/** @param {Result} result */
function summaryOf({ columns, rows, rows_affected: affected }) {
  if (affected !== undefined) return `${counted(affected, "row")} affected`;
  return columns.length > 0 ? rowsShown(rows.length, MAX_ROWS) : "Done";
}
