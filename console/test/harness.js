// Starts real servers and a real Chromium, and fails any test whose page logs an error or sends a
// request elsewhere.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const DEADLINE_MS = 20_000;

/** Gives a function that defines a test on a server of its own, which first runs `script`. */
export function scenarios() {
  let browser;
  before(async () => (browser = await launchBrowser()));
  after(() => browser.close());
  return (name, { script, env, ...options }, steps) => {
    test(name, async (t) => {
      const server = await startServer(t, env);
      if (script) await server.sql(script);
      await visit(browser, server, (page) => steps(page, server), options);
    });
  };
}

function launchBrowser() {
  const candidates = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = candidates.find(existsSync);
  assert(executablePath, "chromium is not on the PATH");
  const args = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
  ];
  return chromium.launch({ executablePath, args });
}

/** Starts a server with no data, which stops when the test `t` ends. */
async function startServer(t, env = {}) {
  assert(process.env.TIDEWELL, "set TIDEWELL to the path of the binary");
  const data = await mkdtemp(join(tmpdir(), "tidewell-console-"));
  const child = spawn(process.env.TIDEWELL, ["serve", "--data", data, "--http", "127.0.0.1:0"], {
    env: { ...process.env, TIDEWELL_PG: "127.0.0.1:0", ...env },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit");
  const stop = () => {
    child.kill("SIGKILL");
    return exited;
  };
  t.after(() => stop().then(() => rm(data, { recursive: true, force: true })));

  const url = await new Promise((resolve, reject) => {
    const log = [];
    createInterface({ input: child.stderr }).on("line", (line) => {
      log.push(line);
      const found = line.match(/http:\/\/127\.0\.0\.1:\d+/);
      if (found) resolve(found[0]);
    });
    exited.then(() => reject(new Error(`the server stopped:\n${log.join("\n")}`)), reject);
  });

  async function send(method, path, body) {
    const headers = { Authorization: `Basic ${btoa(`tidewell:${env.TIDEWELL_PASSWORD ?? ""}`)}` };
    const response = await fetch(url + path, { method, body, headers });
    const answer = await response.json();
    assert(response.ok, JSON.stringify(answer.error));
    return answer;
  }
  return {
    url,
    stop,
    sql: async (script) => (await send("POST", "/v1/sql", script)).results.at(-1).rows,
    upload: (stage, name, text) => send("PUT", `/v1/stages/${stage}/${name}`, text),
  };
}

/**
 * Opens the console and runs `steps` on its page. Chromium logs each failed request as an error,
 * so `expected` matches those that the steps cause on purpose.
 */
async function visit(browser, server, steps, { expected, ...options } = {}) {
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, ...options });
  context.setDefaultTimeout(DEADLINE_MS);
  const page = await context.newPage();
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("dialog", (dialog) => problems.push(`a dialog opened: ${dialog.message()}`));
  page.on("console", (message) => {
    if (message.type() === "error" && !expected?.test(message.text()))
      problems.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== server.url) problems.push(`requested ${request.url()}`);
  });
  try {
    await page.goto(server.url);
    await steps(page);
  } finally {
    await context.close();
    assert.deepEqual(problems, []);
  }
}

/** Waits until `read` gives `expected`. */
export async function eventually(read, expected) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    try {
      return assert.deepEqual(await read(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(50);
  }
}

export function card(page, name) {
  return page.locator(".card").filter({ has: page.getByText(name, { exact: true }) });
}

export function details(page) {
  return page.getByRole("complementary", { name: "Details" });
}

export function openTab(page, name) {
  return details(page).getByRole("link", { name, exact: true }).click();
}

export function press(scope, name) {
  return scope.getByRole("button", { name, exact: true }).click();
}

export function stat(page, label) {
  return page.locator(`.stats dt:text-is("${label}") + dd`).textContent();
}

/** The text of each cell of the tables in `scope`. */
export function cells(scope) {
  return scope
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
}

export async function signIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await press(page, "Sign in");
}

export async function runInWorksheet(page, sql) {
  await page.getByRole("link", { name: "Worksheet" }).click();
  await page.getByRole("textbox", { name: "SQL" }).fill(sql);
  await page.keyboard.press("Control+Enter");
}
