// The runs of tasks and alerts.

import { select } from "../lib/api.js";
import { ABSENT, duration, time, words } from "../lib/format.js";
import { badge, placeholder } from "../widgets/parts.js";
import { recordTable, scroller } from "../widgets/tables.js";
import { live } from "./live.js";

/** @import { Context } from "./live.js" */

const MAX_RUNS = 100;

/** @type {import("../widgets/tables.js").Field[]} */
const FIELDS = [
  { title: "Scheduled", cell: (run) => time(run.scheduled_time) },
  { title: "State", cell: (run) => outcomeBadge(run.state) },
  { title: "Started by", cell: (run) => words(run.scheduled_from) },
  {
    title: "Took",
    class: "number",
    cell: ({ started, completed_time: completed }) =>
      started && completed ? duration(Date.parse(completed) - Date.parse(started)) : ABSENT,
  },
];

/** @param {string} state of a run or a refresh */
export function outcomeBadge(state) {
  if (state.includes("FAILED")) return badge("failed", words(state));
  return badge(state === "SUCCEEDED" || state === "TRIGGERED" ? "ok" : "idle", words(state));
}

/** @param {Context} context */
export function taskRunsTab(context) {
  return runsTab(
    context,
    `SELECT scheduled_time, state, scheduled_from, completed_time, query_start_time AS started,
       COALESCE(error_message, 'Returned ' || return_value) AS remark
     FROM TABLE(TASK_HISTORY(TASK_NAME => ?, RESULT_LIMIT => ${MAX_RUNS}))`,
  );
}

/** @param {Context} context */
export function alertRunsTab(context) {
  return runsTab(
    context,
    `SELECT scheduled_time, state, scheduled_from, completed_time, scheduled_time AS started,
       sql_error_message AS remark
     FROM TABLE(ALERT_HISTORY(ALERT_NAME => ?, RESULT_LIMIT => ${MAX_RUNS}))`,
  );
}

/** @param {Context} context @param {string} sql */
function runsTab(context, sql) {
  const load = async () => {
    const runs = await select(sql, [context.node.sql_name], context.signal);
    if (runs.length === 0) return [placeholder("No runs yet.")];
    return [
      recordTable(FIELDS, runs, (run) => run.remark),
      runs.length === MAX_RUNS && placeholder(`Showing the newest ${MAX_RUNS}`),
    ];
  };
  return live(context.signal, load, { element: scroller() });
}
