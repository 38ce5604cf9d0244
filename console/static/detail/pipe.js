import { select } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, time } from "../lib/format.js";
import { note, placeholder, section, stats } from "../widgets/parts.js";
import { clipped } from "../widgets/tables.js";
import { statusTab } from "./contents.js";
import { live } from "./live.js";

/** @import { Context } from "./live.js" */

const MAX_REJECTED = 100;

/** @param {Context} context */
export function pipeTab(context) {
  const load = async () => {
    const { node, signal } = context;
    const [row] = await select("SELECT SYSTEM$PIPE_STATUS(?) AS status", [node.sql_name], signal);
    const status = JSON.parse(row.status);
    // The status has times in UTC, with no zone.
    const loadedAt = status.lastIngestedTimestamp?.replace(" ", "T").concat("Z") ?? null;
    return [
      stats({
        // A paused pipe does not ask its brokers.
        Backlog: status.pendingFileCount === null ? "Not counted" : count(status.pendingFileCount),
        "Oldest has waited": duration(node.backlog ? node.lag_ms : null),
        "Last load": time(loadedAt),
      }),
      section(
        "Since the server started",
        stats({
          "Rows loaded": count(status.rowsLoaded),
          "Records rejected": count(status.recordsRejected),
        }),
        status.lastRejection && note(`Last rejection: ${status.lastRejection}`),
      ),
    ];
  };
  return statusTab(context, load);
}

/** @param {Context} context */
export function rejectedTab(context) {
  return live(context.signal, async () => {
    const sql = `SELECT rejected_at, source, place, reason, record, COUNT(*) OVER () AS total
      FROM information_schema.rejected_records WHERE pipe_name = ?
      ORDER BY rejected_at DESC, source, place LIMIT ${MAX_REJECTED}`;
    const records = await select(sql, [context.node.name], context.signal);
    if (records.length === 0) return [placeholder("This pipe has no rejected records.")];
    const { total } = records[0];
    const extent =
      total > MAX_REJECTED ? `The newest ${MAX_REJECTED} of ${count(total)}` : count(total);
    const retry = h("code", {}, `ALTER PIPE ${context.node.sql_name} RETRY`);
    return [
      h("p", { class: "muted" }, `${extent} set aside. To read them again:`, h("br"), retry),
      ...records.map(rejection),
    ];
  });
}

/** @param {import("../lib/api.js").Row} row */
function rejection({ rejected_at: at, source, place, reason, record }) {
  return h(
    "article",
    { class: "rejection" },
    h("header", {}, h("b", {}, reason), h("span", { class: "muted" }, time(at))),
    h("p", { class: "muted" }, [source, place].filter(Boolean).join(", ")),
    record && h("pre", { class: "sql" }, clipped(textOf(record))),
  );
}

/** @param {string} hex */
function textOf(hex) {
  return new TextDecoder().decode(
    Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16)),
  );
}
