// The page of objects, as a graph or a list, with the details of one beside them.

import { DetailPanel } from "../detail/panel.js";
import { GraphCanvas } from "../graph/canvas.js";
import { h } from "../lib/dom.js";
import { currentRoute, hrefOf, selectedIn } from "../lib/route.js";
import { placeholder } from "../widgets/parts.js";
import { FilterBar } from "./filter-bar.js";
import { ObjectList } from "./object-list.js";
import { welcome } from "./welcome.js";

/**
 * @param {"graph" | "list"} mode
 * @param {import("../lib/feed.js").Feed} feed
 * @param {AbortSignal} signal
 */
export function explorer(mode, feed, signal) {
  const view = mode === "graph" ? new GraphCanvas(signal) : new ObjectList();
  const filters = new FilterBar(refilter);
  const detail = new DetailPanel(feed, signal);
  const noMatch = placeholder("No object matches these filters.");
  const objects = h(
    "div",
    { class: "objects", hidden: true },
    filters.element,
    noMatch,
    view.element,
  );
  const greeting = welcome();
  greeting.hidden = true;
  let { focus } = currentRoute();

  function draw() {
    const { graph } = feed;
    if (!graph) return;
    const [shown, selected] = [filters.apply(graph), selectedIn(graph)];
    objects.hidden = graph.nodes.length === 0;
    greeting.hidden = !objects.hidden;
    noMatch.hidden = shown.nodes.length > 0;
    detail.update(selected);
    view.update(shown, selected);
  }

  function refilter() {
    draw();
    view.fit();
  }

  function onRoute() {
    if (currentRoute().focus === focus) return draw();
    focus = currentRoute().focus;
    filters.clear();
    refilter();
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    if (event.target instanceof HTMLInputElement && event.target.value) return;
    if (event.key === "Escape") location.hash = hrefOf(null);
    if (event.key === "/") {
      event.preventDefault();
      filters.focus();
    }
  }

  addEventListener("hashchange", onRoute, { signal });
  addEventListener("keydown", onKey, { signal });
  feed.watch(signal, draw);
  return h("div", { class: "explorer" }, greeting, objects, detail.element);
}
