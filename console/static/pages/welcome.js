import { h } from "../lib/dom.js";
import { icon } from "../widgets/icons.js";
import { button } from "../widgets/parts.js";
import { sqlBlock } from "../widgets/sql-text.js";
import { openWorksheet } from "./worksheet.js";

const EXAMPLE = `CREATE TABLE orders (region VARCHAR, amount NUMBER(10, 2));

CREATE DYNAMIC TABLE revenue TARGET_LAG = '2 seconds' AS
  SELECT region, SUM(amount) AS total FROM orders GROUP BY region;

INSERT INTO orders VALUES ('north', 120.50), ('south', 80), ('north', 9.99);`;

/** What a server with no objects shows. */
export function welcome() {
  const start = button("worksheet", "Open this in the worksheet", () => openWorksheet(EXAMPLE));
  start.classList.add("primary");
  const steps = [
    ["pipe", "Pipe"],
    ["table", "Table"],
    ["dynamic_table", "Dynamic table"],
  ];
  return h(
    "div",
    { class: "welcome" },
    h(
      "div",
      { class: "welcome-flow", "aria-hidden": "true" },
      ...steps.map(([kind, label]) => h("span", {}, icon(kind), label)),
    ),
    h("h1", {}, "Create your first dynamic table"),
    h(
      "p",
      {},
      "Write a query and say how fresh it must be. Tidewell keeps the result up to date, and this page shows the data flowing.",
    ),
    sqlBlock(EXAMPLE),
    start,
    h(
      "p",
      { class: "aside" },
      "Or load a file of your own with ",
      h("code", {}, "tidewell load orders.csv"),
    ),
  );
}
