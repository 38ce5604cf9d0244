// The buttons that act on an object, and what came of the last one pressed.

import { execute, failureOf } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { healthOf, isRefreshed } from "../lib/objects.js";
import { pollNow } from "../lib/poll.js";
import { href } from "../lib/route.js";
import { openWorksheet } from "../pages/worksheet.js";
import { icon } from "../widgets/icons.js";
import { button, failureNote, note } from "../widgets/parts.js";

/** @import { GraphNode } from "../lib/objects.js" */
/** @typedef {{icon: string, label: string, sql: string, done: string}} Action */

const READABLE_KINDS = ["table", "view", "stream", "dynamic_table", "materialized_view"];

export class ActionBar {
  #buttons = h("div", { class: "actions" });
  #outcome = h("div", { class: "stack" });
  #status = h("span", { class: "muted", role: "status" });
  /** The statements that are running, which a second press must not repeat. @type {Set<string>} */
  #running = new Set();
  /** @type {Action[]} */
  #actions = [];
  /** Buttons are kept as their labels change, so that the keyboard stays on them. @type {HTMLButtonElement[]} */
  #slots = [];
  #name = "";
  element = h("div", { class: "stack" }, this.#buttons, this.#outcome);

  /** @param {GraphNode} node */
  update(node) {
    this.#actions = actionsOf(node);
    if (this.#name !== node.sql_name) this.#build(node);
    this.#actions.forEach((action, i) => patch(this.#slots[i], icon(action.icon), action.label));
  }

  /** @param {GraphNode} node */
  #build({ id, kind, sql_name: name }) {
    this.#name = name;
    this.#slots = this.#actions.map((action, i) =>
      button(action.icon, action.label, () => this.#run(this.#actions[i])),
    );
    const query = () => openWorksheet(`SELECT * FROM ${name} LIMIT 100;`);
    fill(
      this.#buttons,
      ...this.#slots,
      button(
        "graph",
        "Lineage",
        () => (location.hash = href({ page: "graph", focus: String(id) })),
      ),
      READABLE_KINDS.includes(kind) && button("worksheet", "Query", query),
      this.#status,
    );
  }

  /** @param {Action} action */
  async #run({ sql, done }) {
    if (this.#running.has(sql)) return;
    this.#running.add(sql);
    fill(this.#status, "Working…");
    try {
      const { notices = [] } = await execute(sql);
      fill(this.#status, done);
      fill(this.#outcome, ...notices.map((text) => note(text)));
    } catch (error) {
      fill(this.#status);
      fill(this.#outcome, failureNote(failureOf(error)));
    }
    this.#running.delete(sql);
    pollNow();
  }
}

/** @param {GraphNode} node @returns {Action[]} */
function actionsOf(node) {
  const object = `${node.kind.replace("_", " ").toUpperCase()} ${node.sql_name}`;
  const resume = { icon: "play", label: "Resume", sql: `ALTER ${object} RESUME`, done: "Resumed" };
  const suspend = {
    icon: "paused",
    label: "Suspend",
    sql: `ALTER ${object} SUSPEND`,
    done: "Suspended",
  };
  const pause = { icon: "paused", label: "Pause", sql: `ALTER ${object} PAUSE`, done: "Paused" };
  const refresh = {
    icon: "refresh",
    label: "Refresh",
    sql: `ALTER ${object} REFRESH`,
    done: "Refreshed",
  };
  const run = {
    icon: "refresh",
    label: "Run now",
    sql: `EXECUTE ${object}`,
    done: "Run requested",
  };
  const paused = healthOf(node) === "paused";
  if (isRefreshed(node)) return [paused ? resume : suspend, refresh];
  if (node.kind === "pipe") return [paused ? resume : pause, refresh];
  if (node.kind === "sink") return [paused ? resume : suspend, refresh];
  if (node.kind === "task" || node.kind === "alert") return [paused ? resume : suspend, run];
  return [];
}
