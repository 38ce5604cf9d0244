// Small pieces that many views share.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {import("../lib/objects.js").Health} health @param {string} label */
export function badge(health, label) {
  return h("span", { class: "badge", "data-health": health }, icon(health), label);
}

/** @param {string} iconName @param {string} label @param {() => unknown} onclick */
export function button(iconName, label, onclick) {
  return h("button", { class: "button", type: "button", onclick }, icon(iconName), label);
}

/** @param {string} iconName @param {string} label @param {() => unknown} onclick */
export function iconButton(iconName, label, onclick) {
  const attributes = { class: "icon-button", type: "button", title: label, "aria-label": label };
  return h("button", { ...attributes, onclick }, icon(iconName));
}

/** @param {import("../lib/api.js").Failure} failure @param {Child[]} more */
export function failureNote({ message, hint }, ...more) {
  const text = h("div", {}, h("p", {}, message), hint && h("p", { class: "hint" }, hint), ...more);
  return h("div", { class: "note", "data-health": "failed", role: "alert" }, icon("failed"), text);
}

/** @param {string} text @param {"late" | "idle" | "ok"} health */
export function note(text, health = "idle") {
  const mark = health !== "idle" && icon(health);
  return h("div", { class: "note", "data-health": health }, mark, h("p", {}, text));
}

/** @param {string} text */
export function placeholder(text) {
  return h("p", { class: "placeholder" }, text);
}

/** @param {Record<string, string>} figures by label */
export function stats(figures) {
  const cells = Object.entries(figures).map(([label, value]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, value)),
  );
  return h("dl", { class: "stats" }, ...cells);
}

/** @param {string} title @param {Child[]} children */
export function section(title, ...children) {
  return h("section", { class: "section", "aria-label": title }, h("h3", {}, title), ...children);
}

/** @param {number} ratio */
export function meter(ratio) {
  const bar = h("span");
  bar.style.width = `${Math.round(Math.min(ratio, 1) * 100)}%`;
  return h("span", { class: "meter", "aria-hidden": "true" }, bar);
}
