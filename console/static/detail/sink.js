import { select } from "../lib/api.js";
import { count, duration, time } from "../lib/format.js";
import { stats } from "../widgets/parts.js";
import { statusTab } from "./contents.js";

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
  return statusTab(context, load);
}
