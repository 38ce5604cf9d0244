// The tabs of a dynamic table or materialized view.

import { select } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes, count, decimal, duration, percent, seconds, time, words } from "../lib/format.js";
import { healthOf } from "../lib/objects.js";
import { meter, note, placeholder, section, stats } from "../widgets/parts.js";
import { recordTable, scroller } from "../widgets/tables.js";
import { sqlTab } from "./contents.js";
import { LagChart } from "./lag-chart.js";
import { live } from "./live.js";
import { outcomeBadge } from "./runs.js";

/** @import { Row } from "../lib/api.js" */
/** @import { Field } from "../widgets/tables.js" */
/** @import { Context } from "./live.js" */

const MAX_REFRESHES = 100;

/** @param {Context} context */
export function overviewTab(context) {
  const { feed, signal } = context;
  const figures = h("div");
  const chart = new LagChart(context);
  feed.watch(signal, () => {
    const { lag_ms: lag, target_lag_ms: target, rows } = context.node;
    patch(
      figures,
      stats({
        Lag: duration(lag),
        Target: target === null ? "On request" : duration(target),
        Rows: count(rows),
      }),
    );
  });
  const lateness = live(signal, async () => {
    chart.setPeaks(peaksOf(await refreshes(context)));
    return healthOf(context.node) === "late" ? whyLate(context) : [];
  });
  return h(
    "div",
    { class: "sections" },
    figures,
    section("Lag", chart.element, lateness),
    section(
      "Cost",
      live(signal, () => cost(context)),
    ),
    section("Definition", sqlTab(context)),
  );
}

/** @param {Context} context */
async function cost({ node, signal }) {
  const [table] = await select(
    "SELECT * FROM TABLE(DYNAMIC_TABLES(NAME => ?))",
    [node.sql_name],
    signal,
  );
  if (!table) return [placeholder("No cost is recorded.")];
  return [
    stats({
      "CPU time": seconds(table.cpu_seconds),
      "Credits (CPU-hours)": decimal(table.credits_used),
      Refreshes: count(table.refresh_count),
      "Refresh mode": words(table.refresh_mode),
      Warehouse: table.warehouse_name,
      "Time within target": percent(table.time_within_target_lag_ratio),
    }),
  ];
}

/** @param {Context} context */
async function whyLate({ node, signal }) {
  const sql =
    "SELECT DISTINCT reason, detail FROM TABLE(DYNAMIC_TABLE_LAG(NAME => ?)) WHERE reason IS NOT NULL";
  const reasons = await select(sql, [node.sql_name], signal);
  return reasons.map(({ reason, detail }) =>
    note([words(reason), detail].filter(Boolean).join(": "), "late"),
  );
}

/** @param {Context} context */
function refreshes({ node, signal }) {
  const sql = `SELECT state, state_message, refresh_action, reinit_reason, refresh_trigger, refresh_count,
      data_timestamp, refresh_start_time, refresh_end_time, duration, cpu_seconds,
      rows_inserted, rows_updated, rows_deleted
    FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY(NAME => ?, RESULT_LIMIT => ${MAX_REFRESHES}))`;
  return select(sql, [node.sql_name], signal);
}

/**
 * The lag just before each refresh landed. A merged row does not say when its last but one did.
 * @param {Row[]} history newest first
 */
function peaksOf(history) {
  const landed = history.filter(({ state }) => state === "SUCCEEDED");
  return landed.slice(0, -1).flatMap((refresh, i) => {
    const atMs = Date.parse(refresh.refresh_end_time);
    const lagMs = atMs - Date.parse(landed[i + 1].data_timestamp);
    return refresh.refresh_count > 1 ? [] : [{ atMs, lagMs }];
  });
}

/** @param {Context} context */
export function refreshesTab(context) {
  /** @type {Field[]} */
  const fields = [
    { title: "Started", cell: (row) => time(row.refresh_start_time) },
    { title: "State", cell: (row) => outcomeBadge(row.state) },
    { title: "Action", cell: actionOf },
    { title: "Took", class: "number", cell: (row) => seconds(row.duration) },
    { title: "CPU", class: "number", cell: (row) => seconds(row.cpu_seconds) },
    { title: "Rows", class: "number", cell: changesOf },
  ];
  const load = async () => {
    const rows = await refreshes(context);
    if (rows.length === 0) return [placeholder("This table has not refreshed yet.")];
    return [
      recordTable(fields, rows, (row) => row.state_message ?? row.reinit_reason),
      rows.length === MAX_REFRESHES && placeholder(`Showing the newest ${MAX_REFRESHES}`),
    ];
  };
  return live(context.signal, load, { element: scroller() });
}

/** @param {Row} refresh */
function actionOf({ refresh_action: action, refresh_count: times, refresh_trigger: trigger }) {
  const more = [trigger === "MANUAL" && "manual", times > 1 && `×${count(times)}`].filter(Boolean);
  return h("span", {}, words(action), " ", h("span", { class: "muted" }, more.join(" ")));
}

/** @param {Row} refresh */
function changesOf(refresh) {
  const parts = ["inserted", "updated", "deleted"].flatMap((change) => {
    const rows = refresh[`rows_${change}`];
    return rows > 0 ? [h("span", { class: change }, `${count(rows)} ${change}`)] : [];
  });
  return h("span", { class: "changes" }, ...(parts.length > 0 ? parts : ["0"]));
}

/** @param {Context} context */
export function profileTab(context) {
  const load = async () => {
    const rows = await select(
      `EXPLAIN ANALYZE DYNAMIC TABLE ${context.node.sql_name}`,
      [],
      context.signal,
    );
    const isOperator = (/** @type {Row} */ row) => row.time_ms !== null;
    const totalMs = rows.reduce((sum, row) => sum + Number(row.time_ms), 0) || 1;
    /** @type {Field[]} */
    const fields = [
      { title: "Operator", class: "wrap", cell: (row) => operator(row.operator) },
      { title: "Rows", class: "number", cell: (row) => count(row.rows) },
      {
        title: "Time",
        class: "number",
        cell: (row) =>
          isOperator(row) &&
          h("div", {}, duration(Number(row.time_ms)), meter(row.time_ms / totalMs)),
      },
      { title: "State rows", class: "number", cell: (row) => count(row.state_rows) },
      { title: "State", class: "number", cell: (row) => bytes(row.state_bytes) },
    ];
    return [recordTable(fields, rows)];
  };
  const caption = h(
    "p",
    { class: "caption" },
    "Totals since the dataflow was built. Rows flow from the bottom up.",
  );
  return h(
    "div",
    { class: "fitted" },
    live(context.signal, load, { element: scroller(), intervalMs: 3000 }),
    caption,
  );
}

/** @param {string} line such as "  #1 Project a, b", indented by its depth */
function operator(line) {
  const [, indent, number, name, rest] = line.match(/^( *)(#\d+ )?(\S*)(.*)$/s) ?? [];
  const element = h(
    "div",
    { class: "operator" },
    h("span", { class: "muted" }, number),
    h("b", {}, name),
    h("code", {}, rest),
  );
  element.style.marginLeft = `${Math.min(indent.length, 24) * 5}px`;
  return element;
}
