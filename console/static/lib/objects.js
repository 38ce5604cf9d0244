// What the server's objects are, and how healthy each is.

import { count, duration, roughRows, words } from "./format.js";

/**
 * @typedef {object} GraphNode
 * @property {number} id
 * @property {string} name for display
 * @property {string} sql_name full and quoted, so safe to put in SQL
 * @property {string} schema
 * @property {string} kind
 * @property {string | null} state
 * @property {number | null} lag_ms
 * @property {number | null} target_lag_ms
 * @property {number | null} rows
 * @property {number | null} backlog
 * @property {string | null} held_back_by the pipe that keeps its frozen region from moving
 * @property {string | null} error
 */
/** @typedef {{from: number, to: number}} Edge */
/** @typedef {{nodes: GraphNode[], edges: Edge[]}} Graph */
/** @typedef {keyof typeof HEALTH_LABELS} Health */

/** From worst to best. */
export const HEALTH_LABELS = {
  failed: "Failed",
  late: "Late",
  paused: "Suspended",
  ok: "Healthy",
  idle: "No target",
};

/** Even a table with a target of zero lags a little. */
const LAG_FLOOR_MS = 1000;
/** A pipe or a sink has no target lag, so its oldest waiting record is held to this. */
const CONNECTOR_PATIENCE_MS = 30_000;

/** @param {GraphNode} node */
export function isRefreshed(node) {
  return node.kind === "dynamic_table" || node.kind === "materialized_view";
}

/**
 * The lag as a share of what is allowed, or null with no target.
 * @param {GraphNode} node
 */
export function lagRatio(node) {
  const isConnector = node.kind === "pipe" || node.kind === "sink";
  const target = node.target_lag_ms ?? (isConnector ? CONNECTOR_PATIENCE_MS : null);
  if (node.lag_ms === null || target === null) return null;
  return node.lag_ms / Math.max(target, LAG_FLOOR_MS);
}

/** @param {GraphNode} node @returns {Health} */
export function healthOf(node) {
  const state = node.state ?? "";
  if (/SUSPENDED|PAUSED/.test(state)) return "paused";
  if (node.error || /FAILED|STALLED|STALE/.test(state)) return "failed";
  if (node.held_back_by) return "late";
  const ratio = lagRatio(node);
  if (ratio !== null) return ratio > 1 ? "late" : "ok";
  return state && !isRefreshed(node) ? "ok" : "idle";
}

/** @param {GraphNode} node */
export function statusOf(node) {
  const health = healthOf(node);
  if (health === "ok") return isRefreshed(node) ? "On target" : words(node.state ?? "RUNNING");
  if (health === "late" && node.held_back_by) return `Held back by ${node.held_back_by}`;
  const stateSaysMore = health !== "late" && node.state && !/RUNNING|STARTED/.test(node.state);
  return stateSaysMore ? words(node.state) : HEALTH_LABELS[health];
}

/**
 * The figure that matters most for an object, in a few characters.
 * @param {GraphNode} node
 */
export function headlineOf(node) {
  const health = healthOf(node);
  if (health === "failed") return statusOf(node);
  if (node.backlog) return `${count(node.backlog)} waiting`;
  if (health === "paused") return statusOf(node);
  if (node.lag_ms !== null && node.target_lag_ms !== null) {
    return `${duration(node.lag_ms)} / ${duration(node.target_lag_ms)}`;
  }
  if (node.rows !== null) return roughRows(node.rows);
  return node.state ? words(node.state) : "";
}

/**
 * The ids of an object, of all that it comes from, and of all that it feeds.
 * @param {Graph} graph
 * @param {number} id
 */
export function lineageOf(graph, id) {
  /** @param {"from" | "to"} near @param {"from" | "to"} far */
  const reach = (near, far) => {
    const found = new Set([id]);
    for (const next of found) {
      for (const edge of graph.edges) if (edge[near] === next) found.add(edge[far]);
    }
    return found;
  };
  return new Set([...reach("from", "to"), ...reach("to", "from")]);
}
