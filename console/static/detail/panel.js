// The details of one object: a heading, its actions, and the tabs that its kind has.

import { fill, h, patch } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { healthOf, statusOf } from "../lib/objects.js";
import { currentRoute, href, hrefOf } from "../lib/route.js";
import { icon } from "../widgets/icons.js";
import { badge, failureNote, iconButton } from "../widgets/parts.js";
import { ActionBar } from "./actions.js";
import { columnsTab, filesTab, rowsTab, sqlTab } from "./contents.js";
import { overviewTab, profileTab, refreshesTab } from "./dynamic-table.js";
import { monitored } from "./live.js";
import { pipeTab, rejectedTab } from "./pipe.js";
import { alertRunsTab, taskRunsTab } from "./runs.js";
import { sinkTab } from "./sink.js";

/** @import { GraphNode } from "../lib/objects.js" */
/** @import { Context } from "./live.js" */
/** @typedef {Record<string, (context: Context) => HTMLElement>} Tabs */

const REFRESHED = {
  Overview: monitored(overviewTab),
  Rows: rowsTab,
  Refreshes: monitored(refreshesTab),
  Profile: profileTab,
};

/** Every kind also has its SQL. @type {Record<string, Tabs>} */
const TABS = {
  dynamic_table: REFRESHED,
  materialized_view: REFRESHED,
  table: { Rows: rowsTab, Columns: columnsTab },
  view: { Rows: rowsTab, Columns: columnsTab },
  stream: { Changes: rowsTab },
  stage: { Files: filesTab },
  pipe: { Overview: monitored(pipeTab), Rejected: rejectedTab },
  sink: { Overview: monitored(sinkTab) },
  task: { Runs: monitored(taskRunsTab) },
  alert: { Runs: monitored(alertRunsTab) },
};

export class DetailPanel {
  element = h("aside", { class: "detail", "aria-label": "Details", tabindex: -1, hidden: true });
  /** @type {ObjectDetails | null} */
  #details = null;
  /** Where the keyboard was before the panel opened. @type {Element | null} */
  #opener = null;
  #feed;

  /** @param {import("../lib/feed.js").Feed} feed @param {AbortSignal} signal */
  constructor(feed, signal) {
    this.#feed = feed;
    signal.addEventListener("abort", () => this.#details?.close());
  }

  /** @param {GraphNode | undefined} node */
  update(node) {
    if (node?.id !== this.#details?.id) this.#open(node);
    if (node) this.#details?.update(node);
  }

  /** @param {GraphNode | undefined} node */
  #open(node) {
    const hadFocus = this.element.contains(document.activeElement);
    if (!hadFocus) this.#opener = document.activeElement;
    this.#details?.close();
    const widen = () => this.element.classList.toggle("wide");
    this.#details = node ? new ObjectDetails(node, this.#feed, widen) : null;
    fill(this.element, ...(this.#details?.parts ?? []));
    this.element.hidden = !node;
    if (node) return this.element.focus({ preventScroll: true });
    this.element.classList.remove("wide");
    if (hadFocus && this.#opener instanceof HTMLElement)
      this.#opener.focus({ preventScroll: true });
  }
}

class ObjectDetails {
  #title = h("div", { class: "detail-title" });
  #problem = h("div");
  #body = h("div", { class: "detail-body" });
  #actions = new ActionBar();
  /** @type {{name: string, context: Context, left: AbortController} | null} */
  #tab = null;
  #tabs;
  #feed;

  /** @param {GraphNode} node @param {import("../lib/feed.js").Feed} feed @param {() => void} widen */
  constructor(node, feed, widen) {
    this.id = node.id;
    this.#feed = feed;
    this.#tabs = Object.entries({ ...TABS[node.kind], SQL: sqlTab }).map(([title, draw]) => ({
      name: title.toLowerCase(),
      link: h("a", {}, title),
      draw,
    }));
    const close = iconButton("close", "Close details", () => (location.hash = hrefOf(null)));
    const heading = h(
      "div",
      { class: "detail-heading" },
      this.#title,
      iconButton("widen", "Widen or narrow", widen),
      close,
    );
    this.parts = [
      h("header", {}, heading, this.#actions.element, this.#problem),
      h("nav", { class: "tabs", "aria-label": "Details" }, ...this.#tabs.map(({ link }) => link)),
      this.#body,
    ];
  }

  /** @param {GraphNode} node */
  update(node) {
    const health = healthOf(node);
    patch(
      this.#title,
      h("span", { class: "kind-tile" }, icon(node.kind)),
      h(
        "div",
        {},
        h("h2", {}, node.name),
        h("p", { class: "muted" }, `${words(node.kind)} in ${node.schema}`),
      ),
      health !== "idle" && badge(health, statusOf(node)),
    );
    patch(this.#problem, node.error && failureNote({ message: node.error }));
    this.#actions.update(node);

    const wanted = this.#tabs.find(({ name }) => name === currentRoute().tab) ?? this.#tabs[0];
    for (const { name, link } of this.#tabs) {
      link.href = href({ tab: name });
      link.ariaCurrent = String(name === wanted.name);
    }
    if (this.#tab?.name === wanted.name) {
      this.#tab.context.node = node;
      return;
    }
    this.close();
    const left = new AbortController();
    this.#tab = {
      name: wanted.name,
      left,
      context: { node, feed: this.#feed, signal: left.signal },
    };
    fill(this.#body, wanted.draw(this.#tab.context));
  }

  close() {
    this.#tab?.left.abort();
  }
}
