import { select } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, time } from "../lib/format.js";
import { section, stats } from "../widgets/parts.js";
import { sqlTab } from "./contents.js";
import { LagChart } from "./lag-chart.js";
import { live } from "./live.js";

/** @param {import("./live.js").Context} context */
export function sinkTab(context) {
  const load = async () => {
    const [sink] = await select(`DESCRIBE SINK ${context.node.sql_name}`, [], context.signal);
    return [
      stats({
        "Oldest change has waited": duration(sink.lag_ms),
        "Delivered through": time(sink.frontier),
        "Rows sent since the server started": count(sink.rows_sent),
      }),
    ];
  };
  return h(
    "div",
    { class: "sections" },
    live(context.signal, load, { element: h("div", { class: "sections" }), intervalMs: 1000 }),
    section("Lag", new LagChart(context).element),
    section("Definition", sqlTab(context)),
  );
}
