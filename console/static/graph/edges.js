import { svg } from "../lib/dom.js";

/** @import { Link, Point } from "./layout.js" */

const CORNER_RADIUS = 10;

/** @param {Link} link */
export function drawLink({ points, detour, dense }) {
  const [first, last] = [points[0], points[points.length - 1]];
  const line = `M${first.x} ${first.y}${detour ? corners(points) : curves(points)}`;
  const arrow = `M${last.x - 6} ${last.y - 4}l5 4l-5 4`;
  return svg("path", { class: dense ? "edge dense" : "edge", d: line + arrow });
}

/** Curves that leave and meet each point level. @param {Point[]} points */
function curves(points) {
  const steps = points.slice(1).map(({ x, y }, i) => {
    const middle = (points[i].x + x) / 2 - 3;
    return `C${middle} ${points[i].y} ${middle} ${y} ${x - 6} ${y}H${x}`;
  });
  return steps.join("");
}

/** Straight runs with rounded corners. @param {Point[]} points */
function corners(points) {
  /** @param {Point} corner @param {Point} towards */
  const near = ({ x, y }, towards) =>
    `${x + Math.sign(towards.x - x) * CORNER_RADIUS} ${y + Math.sign(towards.y - y) * CORNER_RADIUS}`;
  const turns = points
    .slice(1, -1)
    .map((at, i) => `L${near(at, points[i])}Q${at.x} ${at.y} ${near(at, points[i + 2])}`);
  return `${turns.join("")}H${points[points.length - 1].x}`;
}
