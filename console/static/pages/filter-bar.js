// Chooses which objects are shown: by name, kind, health or lineage. Its chips are also the legend.

import { h, patch } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { HEALTH_LABELS, healthOf, lineageOf } from "../lib/objects.js";
import { currentRoute, href, hrefOf } from "../lib/route.js";
import { icon } from "../widgets/icons.js";

/** @import { Graph, GraphNode, Health } from "../lib/objects.js" */

export class FilterBar {
  /** @type {Health | null} */
  #health = null;
  /** @type {GraphNode | undefined} */
  #bestMatch;
  #search = h("input", {
    type: "search",
    placeholder: "Filter by name or kind",
    "aria-label": "Filter objects",
    "aria-keyshortcuts": "/",
  });
  #focus = h("span", { class: "focus-slot" });
  #chips;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#search.addEventListener("input", onChange);
    this.#search.addEventListener("keydown", ({ key }) => {
      if (key === "Enter" && this.#bestMatch) location.hash = hrefOf(this.#bestMatch);
    });
    const healths = /** @type {Health[]} */ (["ok", "late", "failed", "paused", "idle"]);
    this.#chips = healths.map((health) => {
      const tally = h("b");
      const onclick = () => {
        this.#health = this.#health === health ? null : health;
        onChange();
      };
      const attributes = { class: "chip", type: "button", "data-health": health, onclick };
      return {
        health,
        tally,
        chip: h("button", attributes, icon(health), HEALTH_LABELS[health], tally),
      };
    });
    this.element = h(
      "div",
      { class: "toolbar" },
      h("label", { class: "search" }, icon("search"), this.#search, h("kbd", {}, "/")),
      this.#focus,
      h(
        "div",
        { class: "legend", role: "group", "aria-label": "Filter by status" },
        ...this.#chips.map(({ chip }) => chip),
      ),
    );
  }

  focus() {
    this.#search.select();
    this.#search.focus();
  }

  clear() {
    this.#search.value = "";
    this.#health = null;
  }

  /**
   * Counts the graph's objects, and gives the part of it that passes the filters.
   * @param {Graph} graph
   * @returns {Graph}
   */
  apply(graph) {
    const text = this.#search.value.trim().toLowerCase();
    const matches = this.#inFocus(graph).filter((node) =>
      `${node.name} ${words(node.kind)}`.toLowerCase().includes(text),
    );
    for (const { health, chip, tally } of this.#chips) {
      const total = matches.filter((node) => healthOf(node) === health).length;
      patch(tally, String(total));
      chip.classList.toggle("none", total === 0);
      chip.ariaPressed = String(health === this.#health);
    }
    const nodes = matches.filter((node) => !this.#health || healthOf(node) === this.#health);
    this.#bestMatch = nodes.find(({ name }) => name === text) ?? nodes[0];
    const ids = new Set(nodes.map(({ id }) => id));
    return { nodes, edges: graph.edges.filter(({ from, to }) => ids.has(from) && ids.has(to)) };
  }

  /** @param {Graph} graph */
  #inFocus(graph) {
    const { focus } = currentRoute();
    const root = graph.nodes.find(({ id }) => String(id) === focus);
    patch(this.#focus, root && focusChip(root));
    if (!root) return graph.nodes;
    const lineage = lineageOf(graph, root.id);
    return graph.nodes.filter(({ id }) => lineage.has(id));
  }
}

/** @param {GraphNode} root */
function focusChip(root) {
  const attributes = {
    class: "chip focus",
    href: href({ focus: null }),
    title: "Show all objects",
  };
  return h("a", attributes, h("span", { class: "name" }, `Lineage of ${root.name}`), icon("close"));
}
