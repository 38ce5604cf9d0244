// Polls the graph once for all views, and remembers each object's recent lag for its chart.

import { failureOf, request, ServerError } from "./api.js";
import { poll } from "./poll.js";

/** @import { Graph } from "./objects.js" */
/** @import { Failure } from "./api.js" */
/** @typedef {{atMs: number, lagMs: number}} Sample */

const MAX_SAMPLES = 900;
const TIMEOUT_MS = 8000;

export class Feed {
  /** @type {Graph | null} */
  graph = null;
  /** Why the last poll failed, if it did. @type {(Failure & {unreachable: boolean}) | null} */
  failure = null;
  /** @type {Map<number, Sample[]>} */
  samples = new Map();
  #events = new EventTarget();

  /** @param {AbortSignal} signal */
  constructor(signal) {
    poll(signal, 1000, () => this.#load(signal));
  }

  /**
   * Calls `listener` now and after each poll, until `signal` aborts.
   * @param {AbortSignal} signal
   * @param {() => void} listener
   */
  watch(signal, listener) {
    this.#events.addEventListener("polled", listener, { signal });
    listener();
  }

  /** @param {AbortSignal} stop */
  async #load(stop) {
    try {
      const signal = AbortSignal.any([stop, AbortSignal.timeout(TIMEOUT_MS)]);
      this.#accept(await request("/v1/graph", { signal }));
    } catch (error) {
      const unreachable = !(error instanceof ServerError) || error.status === 0;
      this.failure = { ...failureOf(error), unreachable };
    }
    this.#events.dispatchEvent(new Event("polled"));
  }

  /** @param {Graph} graph */
  #accept(graph) {
    const before = this.samples;
    this.samples = new Map();
    for (const { id, lag_ms: lagMs } of graph.nodes) {
      if (lagMs === null) continue;
      const samples = before.get(id) ?? [];
      if (samples.push({ atMs: Date.now(), lagMs }) > MAX_SAMPLES) samples.shift();
      this.samples.set(id, samples);
    }
    this.graph = graph;
    this.failure = null;
  }
}
