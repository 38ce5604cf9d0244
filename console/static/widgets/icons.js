import { svg } from "../lib/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z";
const FRAME =
  "M3.5 2.5h9A1.5 1.5 0 0 1 14 4v8a1.5 1.5 0 0 1-1.5 1.5h-9A1.5 1.5 0 0 1 2 12V4a1.5 1.5 0 0 1 1.5-1.5z";

/** Strokes on a 16 by 16 grid, for kinds of object, health and controls. @type {Record<string, string>} */
const PATHS = {
  stage: "M2 4a1 1 0 0 1 1-1h3l1.5 2H13a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1z",
  pipe: "M1.5 8h8M7 5.5L9.5 8L7 10.5M8 3h5a1 1 0 0 1 1 1v8a1 1 0 0 1-1 1H8",
  table: `${FRAME}M2 6.5h12M6.5 6.5v7`,
  view: "M1.5 8Q4 3.5 8 3.5T14.5 8Q12 12.5 8 12.5T1.5 8zM8 6.25a1.75 1.75 0 1 0 0 3.5a1.75 1.75 0 0 0 0-3.5z",
  dynamic_table: "M9 1.5L3 9h4.5L7 14.5L13 7H8.5z",
  materialized_view: "M8 2l6 3.25L8 8.5L2 5.25zM2 8.25l6 3.25l6-3.25M2 11l6 3.25L14 11",
  stream: "M2 4.5q3-3 6 0t6 0M2 8q3-3 6 0t6 0M2 11.5q3-3 6 0t6 0",
  task: `${FRAME}M6.5 5.75v4.5L10.25 8z`,
  alert: "M2.75 11.5Q4 10 4 6.25a4 4 0 0 1 8 0Q12 10 13.25 11.5zM6.75 14h2.5",
  sink: "M6.5 8h8M12 5.5L14.5 8L12 10.5M8 3H3a1 1 0 0 0-1 1v8a1 1 0 0 0 1 1h5",
  object: "M8 1.75l5.5 3v6.5l-5.5 3l-5.5-3v-6.5zM2.5 4.75L8 8l5.5-3.25M8 8v6.25",

  ok: `${RING}M5.5 8.25l1.75 1.75l3.25-3.75`,
  late: "M4 2h8M4 14h8M5 2v2.5L11 11.5V14M11 2v2.5L5 11.5V14",
  failed: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  paused: "M5.5 3.5v9M10.5 3.5v9",
  idle: "M5 8h6",

  graph: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8H8M10.5 4H8v8h2.5",
  list: "M5.5 4H14M5.5 8H14M5.5 12H14M2.25 4h.01M2.25 8h.01M2.25 12h.01",
  worksheet: "M3 4.5L6.5 8L3 11.5M8.5 12H13",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9zM10.5 10.5L14 14",
  theme: `${RING}M8 1.75v12.5M8 6l3-3M8 9.5l5-5M8 13l6-6`,
  play: "M4.5 3v10l8-5z",
  stop: "M4 4h8v8H4z",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.75-4L13.5 5.75M13.5 2.25v3.5H10",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  widen: "M9.5 2.5h4v4M13.5 2.5L9 7M6.5 13.5h-4v-4M2.5 13.5L7 9",
};

/** @param {string} name an unknown one, such as a new kind of object, gets a plain box */
export function icon(name) {
  const d = Object.hasOwn(PATHS, name) ? PATHS[name] : PATHS.object;
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d }),
  );
}
