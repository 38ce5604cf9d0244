// The vendored builds are classic scripts that define globals.
import type * as Dagre from "@dagrejs/dagre";
import type UPlot from "uplot";

declare global {
  interface Window {
    dagre: typeof Dagre;
    uPlot: typeof UPlot;
  }
}
