import { failureOf } from "../lib/api.js";
import { h, holdsSelection, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { failureNote, placeholder } from "../widgets/parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { GraphNode } from "../lib/objects.js" */

/**
 * What a tab is given.
 * @typedef {object} Context
 * @property {GraphNode} node as of the last poll of the graph
 * @property {import("../lib/feed.js").Feed} feed
 * @property {AbortSignal} signal aborts when the tab leaves the screen
 */

/**
 * A tab that needs a privilege. Without it the server gives no state, and empty histories that
 * would read as if nothing had run.
 * @param {(context: Context) => HTMLElement} tab
 * @returns {(context: Context) => HTMLElement}
 */
export function monitored(tab) {
  return (context) =>
    context.node.state === null
      ? placeholder("You need MONITOR or OPERATE on this object to see this.")
      : tab(context);
}

/**
 * An element that keeps showing what `load` gives, or why that failed.
 * @param {AbortSignal} signal
 * @param {() => Promise<Child[]>} load
 * @param {{element?: HTMLElement, intervalMs?: number}} options
 */
export function live(
  signal,
  load,
  { element = h("div", { class: "stack" }), intervalMs = 2000 } = {},
) {
  element.append(placeholder("Loading…"));
  poll(signal, intervalMs, async () => {
    if (holdsSelection(element)) return;
    const children = await load().catch((error) => [failureNote(failureOf(error))]);
    if (!signal.aborted) patch(element, ...children);
  });
  return element;
}
