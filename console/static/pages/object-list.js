// The objects as a sortable list. Rows are kept between polls, so that focus and clicks survive.

import { h, patch } from "../lib/dom.js";
import { count, duration, words } from "../lib/format.js";
import { HEALTH_LABELS, healthOf, statusOf } from "../lib/objects.js";
import { hrefOf } from "../lib/route.js";
import { icon } from "../widgets/icons.js";
import { badge } from "../widgets/parts.js";

/** @import { Graph, GraphNode } from "../lib/objects.js" */
/**
 * @typedef {object} ListColumn
 * @property {string} title
 * @property {(node: GraphNode) => string | number | null} key
 * @property {(node: GraphNode) => import("../lib/dom.js").Child} cell
 * @property {boolean} [numeric]
 */

const collator = new Intl.Collator("en", { numeric: true });

/** @type {ListColumn[]} */
const COLUMNS = [
  {
    title: "Name",
    key: (node) => node.name,
    cell: (node) =>
      h(
        "a",
        { href: hrefOf(node), title: node.sql_name },
        icon(node.kind),
        h("span", { class: "name" }, node.name),
      ),
  },
  { title: "Kind", key: (node) => node.kind, cell: (node) => words(node.kind) },
  {
    title: "Status",
    key: (node) => Object.keys(HEALTH_LABELS).indexOf(healthOf(node)),
    cell: (node) => healthOf(node) !== "idle" && badge(healthOf(node), statusOf(node)),
  },
  figure("Lag", "lag_ms", duration),
  figure("Target", "target_lag_ms", duration),
  figure("Rows", "rows", count),
  figure("Backlog", "backlog", count),
];

export class ObjectList {
  #order = { column: COLUMNS[0], descending: false };
  /** @type {Map<number, HTMLTableRowElement>} */
  #rows = new Map();
  /** @type {GraphNode[]} */
  #nodes = [];
  #body = h("tbody");
  #headers = COLUMNS.map((column) => {
    const sorter = h(
      "button",
      { type: "button", onclick: () => this.#sortBy(column) },
      column.title,
    );
    return h("th", { class: column.numeric && "number" }, sorter);
  });
  element = h(
    "div",
    { class: "object-list" },
    h("table", { class: "table" }, h("thead", {}, h("tr", {}, ...this.#headers)), this.#body),
  );

  /** Shows the top of the list. */
  fit() {
    this.element.scrollTop = 0;
  }

  /** @param {Graph} graph @param {GraphNode | undefined} selected */
  update({ nodes }, selected) {
    this.#nodes = nodes;
    const before = this.#rows;
    this.#rows = new Map();
    for (const node of nodes) {
      const row = before.get(node.id) ?? emptyRow();
      COLUMNS.forEach((column, i) => patch(row.cells[i], column.cell(node)));
      row.ariaCurrent = String(node === selected);
      this.#rows.set(node.id, row);
      before.delete(node.id);
    }
    for (const gone of before.values()) gone.remove();
    this.#arrange();
  }

  /** @param {ListColumn} column */
  #sortBy(column) {
    const again = column === this.#order.column;
    this.#order = { column, descending: again ? !this.#order.descending : Boolean(column.numeric) };
    this.#arrange();
  }

  #arrange() {
    const { column, descending } = this.#order;
    this.#headers.forEach((header, i) => {
      header.ariaSort = COLUMNS[i] !== column ? null : descending ? "descending" : "ascending";
    });
    const sorted = this.#nodes.toSorted(
      (a, b) =>
        compare(column.key(a), column.key(b), descending) || collator.compare(a.name, b.name),
    );
    const focused = document.activeElement;
    sorted.forEach(({ id }, i) => {
      const [row, present] = [this.#rows.get(id), this.#body.children[i] ?? null];
      if (row && row !== present) this.#body.insertBefore(row, present);
    });
    if (focused instanceof HTMLElement && focused !== document.activeElement) {
      focused.focus({ preventScroll: true });
    }
  }
}

/**
 * @param {string} title
 * @param {"lag_ms" | "target_lag_ms" | "rows" | "backlog"} field
 * @param {(n: number | null) => string} format
 * @returns {ListColumn}
 */
function figure(title, field, format) {
  return { title, numeric: true, key: (node) => node[field], cell: (node) => format(node[field]) };
}

function emptyRow() {
  return h("tr", {}, ...COLUMNS.map(({ numeric }) => h("td", { class: numeric && "number" })));
}

/**
 * Absent values come last in both directions.
 * @param {string | number | null} a
 * @param {string | number | null} b
 * @param {boolean} descending
 */
function compare(a, b, descending) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  const order = typeof a === "number" ? a - Number(b) : collator.compare(a, String(b));
  return descending ? -order : order;
}
