// An object's lag against its target: samples taken since the console was opened, and peaks from
// the refresh history, which reach further back.

import { h } from "../lib/dom.js";
import { duration, time } from "../lib/format.js";
import { theme } from "../lib/theme.js";

/** @import { Sample } from "../lib/feed.js" */
/** @import UPlot from "uplot" */

const HEIGHT = 170;
const MIN_SPAN_MS = 20_000;
const MAX_SPAN_MS = 180_000;
/** No line is drawn across a longer time with no samples, as while the tab was hidden. */
const GAP_MS = 10_000;
const SERIES_COLOURS = ["--accent", "--violet", "--late"];

export class LagChart {
  element = h("div", { class: "chart" });
  /** @type {Sample[]} */
  #peaks = [];
  #context;
  #plot;

  /** @param {import("./live.js").Context} context */
  constructor(context) {
    const { feed, signal } = context;
    this.#context = context;
    this.#plot = new window.uPlot(
      options(context.node.kind !== "pipe"),
      [[], [], [], []],
      this.element,
    );
    const observer = new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width > 0) this.#plot.setSize({ width: contentRect.width, height: HEIGHT });
    });
    observer.observe(this.element);
    theme.addEventListener("change", () => this.#plot.redraw(false, true), { signal });
    feed.watch(signal, () => this.#draw());
    signal.addEventListener("abort", () => {
      observer.disconnect();
      this.#plot.destroy();
    });
  }

  /** @param {Sample[]} peaks */
  setPeaks(peaks) {
    this.#peaks = peaks;
    this.#draw();
  }

  #draw() {
    const { feed, node, signal } = this.#context;
    if (signal.aborted) return;
    const samples = feed.samples.get(node.id) ?? [];
    const now = Date.now();
    const oldest = now - Math.max(MAX_SPAN_MS, 5 * (node.target_lag_ms ?? 0));
    // To uPlot, undefined joins a line across a point and null breaks it.
    /** @type {{atMs: number, lag?: number | null, peak?: number}[]} */
    const points = [
      { atMs: now - MIN_SPAN_MS },
      ...this.#peaks.map(({ atMs, lagMs }) => ({ atMs, peak: lagMs })),
      ...samples.flatMap(({ atMs, lagMs }, i) => {
        const gap = i > 0 && atMs - samples[i - 1].atMs > GAP_MS;
        return [...(gap ? [{ atMs: atMs - 1, lag: null }] : []), { atMs, lag: lagMs }];
      }),
    ];
    const shown = points.filter(({ atMs }) => atMs >= oldest).sort((a, b) => a.atMs - b.atMs);
    this.#plot.setData([
      shown.map(({ atMs }) => atMs),
      shown.map(({ lag }) => lag),
      shown.map(({ peak }) => peak),
      shown.map(() => node.target_lag_ms),
    ]);
  }
}

/** @param {boolean} refreshes whether the object has refreshes and a target @returns {UPlot.Options} */
function options(refreshes) {
  const style = getComputedStyle(document.documentElement);
  /** @param {string} name */
  const colour = (name) => () => style.getPropertyValue(name);
  /** @param {UPlot} _plot @param {number | null} ms */
  const value = (_plot, ms) => (typeof ms === "number" ? duration(ms) : "");
  const axis = {
    stroke: colour("--muted"),
    font: `11px ${style.fontFamily}`,
    ticks: { show: false },
  };
  const [lag, peak, target] = SERIES_COLOURS.map(colour);
  const hiddenUnlessRefreshed = { show: refreshes, class: refreshes ? undefined : "absent", value };
  return {
    width: 480,
    height: HEIGHT,
    ms: 1,
    padding: [8, 26, 0, 0],
    cursor: { y: false, drag: { x: false, y: false } },
    // The markers are elements, so variables keep them in step with the theme.
    legend: { markers: { stroke: (_plot, series) => `var(${SERIES_COLOURS[series - 1]})` } },
    scales: { y: { range: (_plot, _min, max) => [0, Math.max(max ?? 0, 100) * 1.15] } },
    axes: [
      {
        ...axis,
        size: 26,
        space: 90,
        grid: { show: false },
        values: (_plot, ticks) => ticks.map(time),
      },
      {
        ...axis,
        size: 52,
        grid: { stroke: colour("--line"), width: 1 },
        values: (_plot, ticks) => ticks.map(duration),
      },
    ],
    series: [
      { label: "Time", class: "chart-time", value: (_plot, ms) => (ms ? time(ms) : "") },
      {
        label: "Lag",
        value,
        stroke: lag,
        fill: colour("--accent-wash"),
        width: 1.5,
        points: { show: false },
      },
      {
        ...hiddenUnlessRefreshed,
        label: "Before a refresh",
        stroke: peak,
        paths: () => null,
        points: { show: true, size: 4, fill: peak },
      },
      {
        ...hiddenUnlessRefreshed,
        label: "Target",
        stroke: target,
        dash: [5, 5],
        points: { show: false },
      },
    ],
  };
}
