// What becomes of a worksheet's text, session and transaction when its page or its user changes.

import assert from "node:assert/strict";
import { cells, eventually, press, runInWorksheet, scenarios, signIn } from "./harness.js";

const scenario = scenarios();

const TABLES = `CREATE TABLE t (n INT); INSERT INTO t VALUES (1);
  CREATE SCHEMA other; CREATE TABLE other.t (n INT); INSERT INTO other.t VALUES (1);
  CREATE ROLE worker; GRANT ROLE accountadmin TO ROLE worker;
  CREATE USER ann PASSWORD = 'pw'; CREATE USER bob PASSWORD = 'pw';
  GRANT ROLE worker TO USER ann`;
const OPEN = { script: TABLES };
const SECURED = { ...OPEN, env: { TIDEWELL_PASSWORD: "secret" }, expected: /status of 401/ };

const editor = (page) => page.getByRole("textbox", { name: "SQL" });
const stored = (page) => page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
const lostTransaction = (page) => page.getByRole("alert").getByText(/transaction .* is gone/);

async function run(page, sql) {
  const answered = page.waitForResponse((own) => own.request().postData()?.includes('"hold"'));
  await runInWorksheet(page, sql);
  assert((await answered).ok(), sql);
  await page.getByText(/^Ran/).waitFor();
}

async function takeLock(page) {
  const held = page.waitForResponse("**/hold");
  await run(page, "BEGIN; UPDATE t SET n = 2");
  assert((await held).ok());
}

/** The update waits for the lock, and gives up long before a transaction times out. */
async function assertRolledBack(server) {
  const script = "SET STATEMENT_TIMEOUT_IN_SECONDS = 60; UPDATE t SET n = n; SELECT n FROM t";
  assert.deepEqual(await server.sql(script), [[1]]);
}

scenario("a reload keeps the schema, role and variables", OPEN, async (page, server) => {
  await run(page, "USE SCHEMA other; USE ROLE worker; SET n = 1");
  await page.reload();
  await page.getByText("tidewell.other as worker").waitFor();
  await run(page, "DELETE FROM t WHERE n = $n; SELECT CURRENT_ROLE()");
  assert.deepEqual(await cells(page), [["worker"]]);
  const counts = "SELECT (SELECT COUNT(*) FROM public.t), (SELECT COUNT(*) FROM other.t)";
  assert.deepEqual(await server.sql(counts), [[1, 0]]);
});

scenario("nothing runs until a lost transaction is acknowledged", OPEN, async (page, server) => {
  await takeLock(page);
  for (let reloads = 0; reloads < 2; reloads++) {
    await page.reload();
    await lostTransaction(page).waitFor();
    await runInWorksheet(page, "DELETE FROM t");
  }
  await assertRolledBack(server);
  await press(page, "Continue");
  await run(page, "SELECT n FROM t");
  assert.deepEqual(await cells(page), [["1"]]);
  await page.reload();
  await run(page, "SELECT 1");
});

scenario("a reload says that it has cut off a script", OPEN, async (page, server) => {
  await run(page, "SELECT 1");
  await runInWorksheet(page, "BEGIN; UPDATE t SET n = 2; CALL SYSTEM$WAIT(600)");
  const calls = "SELECT COUNT(*) FROM TABLE(QUERY_HISTORY()) WHERE query_text LIKE 'CALL%'";
  await eventually(() => server.sql(calls), [[1]]);
  await page.reload();
  await page.getByRole("alert").getByText("The last script was cut off").waitFor();
  await assertRolledBack(server);
});

const DEPARTURES = {
  closes: (page) => page.close(),
  "goes elsewhere": (page, server) => page.goto(`${server.url}/healthz`),
  crashes: async (page) => {
    const crashed = page.waitForEvent("crash");
    const tools = await page.context().newCDPSession(page);
    tools.send("Page.crash").catch(() => {});
    await crashed;
  },
  "signs out": (page) => press(page, "Sign out"),
};
for (const [name, depart] of Object.entries(DEPARTURES)) {
  const options = { ...SECURED, expected: /status of 40[14]/ };
  scenario(`a tab that ${name} gives up its locks`, options, async (page, server) => {
    await signIn(page, "ann", "pw");
    await takeLock(page);
    await depart(page, server);
    await assertRolledBack(server);
  });
}

scenario("a duplicate of a tab leaves its transaction alone", OPEN, async (page, server) => {
  await run(page, "USE SCHEMA other");
  await takeLock(page);
  // A window that a page opens gets a copy of its storage, as a duplicate does.
  const opened = page.waitForEvent("popup");
  await page.evaluate("void open(location.href)");
  const duplicate = await opened;
  await lostTransaction(duplicate).waitFor();
  await press(duplicate, "Continue");
  await run(duplicate, "ROLLBACK; SELECT CURRENT_SCHEMA(), n FROM t");
  assert.deepEqual(await cells(duplicate), [["other", "1"]]);
  await duplicate.close();
  await run(page, "COMMIT");
  assert.deepEqual(await server.sql("SELECT n FROM other.t"), [[2]]);
});

scenario("a tab whose timers have stopped keeps its transaction", OPEN, async (page, server) => {
  await takeLock(page);
  const tools = await page.context().newCDPSession(page);
  await tools.send("Debugger.enable");
  await tools.send("Debugger.pause");
  // It stands still until the server has given up a later transaction, which nothing holds.
  await server.sql(JSON.stringify({ sql: "BEGIN; UPDATE other.t SET n = 2", hold: true }));
  await server.sql("SET STATEMENT_TIMEOUT_IN_SECONDS = 60; UPDATE other.t SET n = n");
  await tools.send("Debugger.disable");
  await run(page, "COMMIT");
  assert.deepEqual(await server.sql("SELECT n FROM t"), [[2]]);
});

scenario("the browser stores no secret of a worksheet", OPEN, async (page) => {
  await run(page, "SET api_key = 'hush'; CREATE USER carl PASSWORD = 'hush'");
  assert.doesNotMatch(await stored(page), /hush/);
  await page.reload();
  const shown = "SET api_key = <hidden>; CREATE USER carl PASSWORD = <hidden>";
  assert.equal(await editor(page).inputValue(), shown);
});

const ENDINGS = {
  "a sign-out": (page) => press(page, "Sign out"),
  "a new password": (_, server) => server.sql("ALTER USER ann SET PASSWORD = 'pw'"),
  "a login that ended while the page was away": async (page, server) => {
    await page.goto(`${server.url}/healthz`);
    await server.sql("ALTER USER ann SET PASSWORD = 'pw'");
    // The refusal is kept back, to see what the page shows until it comes.
    let release;
    const gate = new Promise((resolve) => (release = resolve));
    await page.route("**/v1/**", (route) => gate.then(() => route.continue()));
    await page.goto(`${server.url}/#/worksheet`);
    await page.getByText("Opening the worksheet").waitFor();
    assert.equal(await editor(page).count(), 0);
    release();
  },
};
for (const [name, end] of Object.entries(ENDINGS)) {
  const options = { ...SECURED, expected: /status of 40[14]/ };
  scenario(`the next user sees no worksheet after ${name}`, options, async (page, server) => {
    await signIn(page, "ann", "pw");
    await run(page, "USE SCHEMA other; SELECT 'private'");
    await end(page, server);
    await page.getByRole("heading", { name: "Sign in to Tidewell" }).waitFor();
    assert.doesNotMatch(await stored(page), /private/);
    await signIn(page, "bob", "pw");
    assert.equal(await editor(page).inputValue(), "");
    await run(page, "SELECT CURRENT_SCHEMA()");
    assert.deepEqual(await cells(page), [["public"]]);
  });
}

scenario(
  "a user whose login has ended gets their worksheet back",
  SECURED,
  async (page, server) => {
    await signIn(page, "ann", "pw");
    await run(page, "USE SCHEMA other");
    await takeLock(page);
    await server.sql("ALTER USER ann SET PASSWORD = 'new'");
    await signIn(page, "ann", "new");
    await lostTransaction(page).waitFor();
    await page.getByText("tidewell.other").waitFor();
    assert.equal(await editor(page).inputValue(), "BEGIN; UPDATE t SET n = 2");
  },
);
