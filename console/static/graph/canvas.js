// Draws the graph. It is laid out again only when its objects or edges change; other polls update
// the cards in place.

import { fill, h, patch, svg } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { headlineOf, healthOf, lagRatio, lineageOf, statusOf } from "../lib/objects.js";
import { hrefOf } from "../lib/route.js";
import { icon } from "../widgets/icons.js";
import { iconButton } from "../widgets/parts.js";
import { drawLink } from "./edges.js";
import { cardsOf, layOut } from "./layout.js";
import { Viewport, ZOOM_STEP } from "./viewport.js";

/** @import { Graph, GraphNode } from "../lib/objects.js" */
/** @import { Box, Link } from "./layout.js" */

export class GraphCanvas {
  #world = h("div", { class: "world" });
  #frame = h(
    "div",
    {
      class: "canvas",
      tabindex: 0,
      role: "group",
      "aria-label": "Graph. Arrows pan, plus and minus zoom, 0 fits.",
    },
    this.#world,
  );
  #viewport = new Viewport(this.#frame, this.#world);
  /** @type {Map<number, Card>} */
  #cards = new Map();
  /** @type {Map<Link, SVGElement>} */
  #edges = new Map();
  #shape = "";
  /** @type {number | undefined} */
  #selectedId;

  element = h(
    "div",
    { class: "graph" },
    h(
      "div",
      { class: "zoom" },
      iconButton("plus", "Zoom in", () => this.#viewport.zoom(ZOOM_STEP)),
      iconButton("minus", "Zoom out", () => this.#viewport.zoom(1 / ZOOM_STEP)),
      iconButton("fit", "Fit to screen", () => this.fit()),
    ),
    this.#frame,
  );

  /** @param {AbortSignal} signal */
  constructor(signal) {
    let width = 0;
    const observer = new ResizeObserver(([{ contentRect }]) => {
      // The details may have opened over their own card.
      if (contentRect.width !== width) this.#revealSelected();
      else this.#viewport.resize();
      width = contentRect.width;
    });
    observer.observe(this.#frame);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  fit() {
    this.#viewport.fit();
  }

  /** @param {Graph} graph @param {GraphNode | undefined} selected */
  update(graph, selected) {
    const shape = JSON.stringify([graph.nodes.map(({ id }) => id), graph.edges]);
    if (shape !== this.#shape) this.#rebuild(graph);
    this.#shape = shape;

    const lineage = selected && this.#cards.has(selected.id) ? lineageOf(graph, selected.id) : null;
    this.#world.classList.toggle("tracing", lineage !== null);
    for (const node of graph.nodes) {
      this.#cards.get(node.id)?.update(node, node === selected, Boolean(lineage?.has(node.id)));
    }
    for (const [{ from, to }, edge] of this.#edges) {
      const traced = [from, to].every(({ ids }) => ids.some((id) => lineage?.has(id)));
      edge.classList.toggle("traced", traced);
    }

    if (selected?.id === this.#selectedId) return;
    this.#selectedId = selected?.id;
    this.#revealSelected();
  }

  #revealSelected() {
    this.#viewport.resize();
    const card = this.#cards.get(this.#selectedId ?? NaN);
    if (card && this.#frame.clientWidth) this.#viewport.reveal(card.box);
  }

  /** @param {Graph} graph */
  #rebuild(graph) {
    const layout = layOut(graph);
    const fans = [...new Set(layout.links.flatMap(({ from, to }) => [from, to]))]
      .filter(({ ids }) => ids.length > 1)
      .map(({ x, y, width, height }) => svg("rect", { class: "fan", x, y, width, height, rx: 16 }));
    this.#edges = new Map(layout.links.map((link) => [link, drawLink(link)]));
    this.#cards = new Map(layout.blocks.flatMap(cardsOf).map(([id, box]) => [id, new Card(box)]));
    for (const { element, box } of this.#cards.values()) {
      element.addEventListener("focus", () => {
        if (element.matches(":focus-visible")) this.#viewport.reveal(box);
      });
    }
    fill(
      this.#world,
      svg("svg", { class: "edges", "aria-hidden": "true" }, ...fans, ...this.#edges.values()),
      ...[...this.#cards.values()].map(({ element }) => element),
    );
    this.#viewport.resize(layout);
  }
}

class Card {
  #title = h("span", { class: "card-title" });
  #facts = h("span", { class: "card-facts" });
  #bar = h("span", { class: "card-lag" });
  element = h("a", { class: "card", draggable: "false" }, this.#title, this.#facts, this.#bar);

  /** @param {Box} box */
  constructor(box) {
    this.box = box;
    const [left, top, width, height] = [box.x, box.y, box.width, box.height].map((n) => `${n}px`);
    Object.assign(this.element.style, { left, top, width, height });
  }

  /** @param {GraphNode} node @param {boolean} selected @param {boolean} traced */
  update(node, selected, traced) {
    const { element } = this;
    const health = healthOf(node);
    element.href = hrefOf(node);
    element.title = [node.name, statusOf(node), node.error].filter(Boolean).join("\n");
    element.dataset.health = health;
    element.ariaCurrent = String(selected);
    element.classList.toggle("traced", traced);
    const mark = health !== "idle" && icon(health);
    patch(this.#title, icon(node.kind), h("span", { class: "name" }, node.name), mark);
    patch(this.#facts, h("span", {}, words(node.kind)), h("span", {}, headlineOf(node)));
    this.#bar.style.scale = `${Math.min(lagRatio(node) ?? 0, 1)} 1`;
  }
}
