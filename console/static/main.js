// Starts the console: the bar at the top, the page that the address names, and signing in.

import { account, currentUser, isSignedIn, signOut } from "./lib/api.js";
import { fill, h, patch } from "./lib/dom.js";
import { Feed } from "./lib/feed.js";
import { currentRoute, href } from "./lib/route.js";
import { followTheme, toggleTheme } from "./lib/theme.js";
import { explorer } from "./pages/explorer.js";
import { signInPage } from "./pages/sign-in.js";
import { Worksheet } from "./pages/worksheet.js";
import { icon } from "./widgets/icons.js";
import { button, iconButton, placeholder } from "./widgets/parts.js";

const PAGES = { graph: "Graph", list: "Objects", worksheet: "Worksheet" };

function start() {
  const signedOut = new AbortController();
  const { signal } = signedOut;
  const leave = () => {
    signedOut.abort();
    fill(document.body, signInPage(start));
  };
  account.addEventListener("signedout", leave, { signal });

  const feed = new Feed(signal);
  const user = currentUser(signal);
  const main = h("main");
  fill(document.body, topBar(user, signal), banner(feed, signal), main);
  showPages(main, feed, user, signal);
}

/**
 * @param {HTMLElement} main
 * @param {Feed} feed
 * @param {Promise<string>} user
 * @param {AbortSignal} signal
 */
function showPages(main, feed, user, signal) {
  // No draft is shown until the server has said who is looking.
  const opened = user.then((name) => new Worksheet(name, signal));
  let shown = { page: "", left: new AbortController() };
  signal.addEventListener("abort", () => shown.left.abort());
  onRoute(signal, (page) => {
    if (page === shown.page) return;
    shown.left.abort();
    shown = { page, left: new AbortController() };
    document.title = `${PAGES[page]} · Tidewell`;
    if (page === "worksheet") {
      const left = shown.left.signal;
      fill(main, placeholder("Opening the worksheet…"));
      opened.then((worksheet) => {
        if (left.aborted) return;
        fill(main, worksheet.element);
        worksheet.activate();
      });
    } else {
      fill(main, explorer(page, feed, shown.left.signal));
    }
  });
}

/**
 * Calls `listener` now, and whenever the address changes.
 * @param {AbortSignal} signal
 * @param {(page: keyof typeof PAGES) => void} listener
 */
function onRoute(signal, listener) {
  const notify = () => {
    const { page } = currentRoute();
    listener(page === "list" || page === "worksheet" ? page : "graph");
  };
  addEventListener("hashchange", notify, { signal });
  notify();
}

/** @param {Promise<string>} user @param {AbortSignal} signal */
function topBar(user, signal) {
  const links = Object.entries(PAGES).map(([page, title]) => ({
    page,
    link: h("a", {}, icon(page), title),
  }));
  onRoute(signal, (current) => {
    for (const { page, link } of links) {
      link.href = href({ page });
      link.ariaCurrent = page === current ? "page" : null;
    }
  });
  const logo = h("img", { src: "/console/logo.svg", alt: "", width: 24, height: 24 });
  return h(
    "header",
    { class: "top-bar" },
    h("a", { class: "brand", href: "#/graph" }, logo, h("span", {}, "Tidewell")),
    h("nav", { "aria-label": "Pages" }, ...links.map(({ link }) => link)),
    isSignedIn() && userMenu(user),
    iconButton("theme", "Switch between light and dark", toggleTheme),
  );
}

/** @param {Promise<string>} user */
function userMenu(user) {
  const name = h("span", { class: "name muted" });
  user.then((text) => fill(name, text));
  return h("div", { class: "user" }, name, button("sink", "Sign out", signOut));
}

/** @param {Feed} feed @param {AbortSignal} signal */
function banner(feed, signal) {
  const element = h("div", { class: "banner", role: "alert", "data-health": "failed" });
  feed.watch(signal, () => {
    const { failure } = feed;
    const text = failure?.unreachable
      ? "The server cannot be reached. What you see may be out of date. Trying again…"
      : failure?.message;
    patch(element, failure && icon("failed"), text);
  });
  return element;
}

followTheme();
start();
