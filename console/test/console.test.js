import assert from "node:assert/strict";
import { manyTables, PIPELINE } from "./fixtures.js";
import {
  card,
  cells,
  details,
  eventually,
  openTab,
  press,
  runInWorksheet,
  scenarios,
  signIn,
  stat,
} from "./harness.js";

const scenario = scenarios();

const healthOf = (page, name) => card(page, name).getAttribute("data-health");
const styleOf = (locator, property) =>
  locator.evaluate((element, name) => getComputedStyle(element)[name], property);

/** Has `edit` change each answer of /v1/graph, for states that a server cannot be held in. */
function editGraph(page, edit) {
  return page.route("**/v1/graph", async (route) => {
    try {
      const json = await (await route.fetch()).json();
      edit(json, (name) => json.nodes.find((node) => node.name === name));
      await route.fulfill({ json });
    } catch {
      // The page was closed during the poll.
    }
  });
}

scenario("an empty server leads to a first dynamic table", {}, async (page) => {
  await page.getByRole("heading", { name: "Create your first dynamic table" }).waitFor();
  await press(page, "Open this in the worksheet");
  await press(page, "Run");
  await page.getByText("Ran 3 statements").waitFor();
  await page.getByRole("link", { name: "Graph" }).click();
  await card(page, "revenue").click();
  await openTab(page, "Rows");
  await eventually(
    () => cells(details(page)),
    [
      ["north", "130.49"],
      ["south", "80.00"],
    ],
  );
});

scenario(
  "the theme follows the system until it is switched",
  { colorScheme: "dark" },
  async (page) => {
    const scheme = () => styleOf(page.locator("html"), "colorScheme");
    await eventually(scheme, "dark");
    await press(page, "Switch between light and dark");
    await page.reload();
    await eventually(scheme, "light");
  },
);

scenario(
  "the graph has edges, and colours by lag against target",
  { script: PIPELINE },
  async (page, server) => {
    await eventually(() => page.locator(".edge").count(), 4);
    const flow = ["inbox", "load_files", "readings", "hottest", "changes"];
    const lefts = await Promise.all(
      flow.map(async (name) => (await card(page, name).boundingBox()).x),
    );
    assert.deepEqual(
      lefts,
      lefts.toSorted((a, b) => a - b),
    );

    let lag = { lag_ms: 900, target_lag_ms: 0 };
    await editGraph(page, (graph, named) => {
      Object.assign(named("hottest"), lag);
      graph.nodes.push({
        ...named("inbox"),
        id: 1,
        name: "outlet",
        sql_name: "outlet",
        kind: "novel",
      });
    });
    await card(page, "hottest").getByText("900 ms / 0 ms").waitFor();
    await card(page, "outlet").getByText("Novel").waitFor();
    assert.equal(await healthOf(page, "hottest"), "ok");
    const onTarget = await styleOf(card(page, "hottest"), "borderColor");
    lag = { lag_ms: 6000, target_lag_ms: 5000 };
    await eventually(() => healthOf(page, "hottest"), "late");
    assert.notEqual(await styleOf(card(page, "hottest"), "borderColor"), onTarget);

    await server.sql(`CREATE DYNAMIC TABLE ratio TARGET_LAG = '1 second' AS SELECT 1 / temperature AS r FROM readings;
    INSERT INTO readings VALUES ('z', 0)`);
    await eventually(() => healthOf(page, "ratio"), "failed");
    await page.getByRole("button", { name: /^Failed/ }).click();
    await eventually(() => page.locator(".card .name").allTextContents(), ["ratio"]);
    await card(page, "ratio").click();
    await details(page)
      .getByRole("alert")
      .getByText(/by zero/)
      .waitFor();
  },
);

scenario(
  "a dynamic table shows its panels, and takes orders",
  { script: PIPELINE },
  async (page, server) => {
    const panel = details(page);
    await card(page, "hottest").click();
    await panel.getByText("MAX(temperature)").waitFor();
    await eventually(() => stat(page, "Target"), "1 s");
    assert.match(await stat(page, "CPU time"), /\d m?s/);
    await panel.locator(".u-over").hover({ position: { x: 400, y: 50 } });
    await panel.locator(".u-legend").getByText("1 s", { exact: true }).first().waitFor();

    await openTab(page, "Rows");
    await eventually(() => cells(panel), [["a", "20"]]);
    await server.sql("INSERT INTO readings VALUES ('a', 25), ('b', NULL)");
    await eventually(
      () => cells(panel),
      [
        ["a", "25"],
        ["b", "NULL"],
      ],
    );

    await press(panel, "Suspend");
    await eventually(() => healthOf(page, "hottest"), "paused");
    await server.sql("DELETE FROM readings WHERE device = 'b'");
    await press(panel, "Refresh");
    await eventually(() => cells(panel), [["a", "25"]]);
    await press(panel, "Resume");
    await eventually(() => healthOf(page, "hottest"), "ok");

    await openTab(page, "Refreshes");
    await panel.getByRole("row", { name: /Succeeded .* manual.*1 deleted/ }).waitFor();
    await openTab(page, "Profile");
    await panel.getByRole("row", { name: /Reduce.*max\(temperature\)/ }).waitFor();
    await openTab(page, "SQL");
    await page.reload();
    await panel.getByText("CREATE OR REPLACE DYNAMIC TABLE hottest").waitFor();

    const polls =
      "SELECT COUNT(*) FROM TABLE(QUERY_HISTORY()) WHERE query_text LIKE ANY ('SELECT GET_DDL%', 'EXPLAIN%')";
    assert.deepEqual(await server.sql(polls), [[0]]);
  },
);

scenario(
  "a pipe shows its backlog and rejected records",
  { script: PIPELINE },
  async (page, server) => {
    const panel = details(page);
    await card(page, "load_files").click();
    await press(panel, "Pause");
    await eventually(() => healthOf(page, "load_files"), "paused");
    await server.upload("inbox", "one.csv", "b,1\nc,très chaud\n");
    await server.upload("inbox", "two.csv", "d,2\n");
    await press(panel, "Resume");
    await eventually(() => stat(page, "Rows loaded"), "2");
    await eventually(() => stat(page, "Backlog"), "0");
    await openTab(page, "Rejected");
    await panel.getByText("one.csv, line 2").waitFor();
    await panel.getByText("c,très chaud").waitFor();

    await card(page, "inbox").click();
    await panel.getByRole("cell", { name: "two.csv" }).waitFor();

    await server.sql(`CREATE STAGE slow;
      CREATE PIPE patient AUTO_INGEST = TRUE SETTLE_TIME = '1 hour' AS COPY INTO readings FROM @slow`);
    await server.upload("slow", "three.csv", "e,3\n");
    await card(page, "patient").getByText("1 waiting").waitFor();
    await card(page, "patient").press("Enter");
    await eventually(() => stat(page, "Backlog"), "1");
  },
);

const OTHER_KINDS = `CREATE SCHEMA other; CREATE TABLE base (n INT); CREATE STREAM news ON TABLE base;
  INSERT INTO base SELECT 7 FROM TABLE(GENERATOR(ROWCOUNT => 300));
  CREATE VIEW plain AS SELECT n FROM base;
  CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM base;`;

scenario("tables, views and streams show their contents", { script: OTHER_KINDS }, async (page) => {
  const panel = details(page);
  await page.getByRole("link", { name: "Objects" }).click();
  const open = (name) => page.getByRole("link", { name: `other.${name}` }).click();
  await open("base");
  await panel.getByText("The first 200 of 300 rows").waitFor();
  await open("plain");
  await panel.getByText("The first 200 rows; there are more").waitFor();
  await openTab(page, "Columns");
  await panel.getByRole("row", { name: "n INT Yes" }).waitFor();
  await open("news");
  await panel.getByRole("cell", { name: "INSERT" }).first().waitFor();
  await open("total");
  await panel.getByText("CREATE OR REPLACE MATERIALIZED VIEW").waitFor();
  await press(panel, "Suspend");
  await press(panel, "Resume");
  await press(panel, "Query");
  await press(page, "Run");
  await eventually(() => cells(page), [["2100"]]);
});

const TASKS = `CREATE TABLE log (n INT);
  CREATE TASK note SCHEDULE = '1 hour' AS INSERT INTO log SELECT 1 / (1 - COUNT(*)) FROM log;
  CREATE ALERT watch SCHEDULE = '1 hour' IF (EXISTS (SELECT 1)) THEN SELECT 1;`;

scenario("tasks and alerts show their runs", { script: TASKS }, async (page) => {
  const panel = details(page);
  await card(page, "note").click();
  await panel.getByText("No runs yet").waitFor();
  await press(panel, "Run now");
  await panel.getByRole("cell", { name: "Succeeded" }).waitFor();
  await press(panel, "Run now");
  await panel.getByRole("cell", { name: /by zero/ }).waitFor();
  await press(panel, "Resume");
  await panel.getByRole("cell", { name: "Scheduled" }).waitFor();

  await card(page, "watch").click();
  await press(panel, "Run now");
  await panel.getByRole("cell", { name: "Triggered" }).waitFor();
});

scenario(
  "the worksheet shows exact results, and where an error is",
  { expected: /status of 4/ },
  async (page) => {
    await runInWorksheet(
      page,
      `SET n = 7;
    SELECT 9007199254740993, 1.10, NULL, 'NULL', PARSE_JSON('{"a": 12345678901234567890123}')`,
    );
    await eventually(
      () => cells(page),
      [["9007199254740993", "1.10", "NULL", "NULL", '{"a":12345678901234567890123}']],
    );
    assert.equal(await page.locator(".null").count(), 1);

    await runInWorksheet(page, "SELECT $n FROM TABLE(GENERATOR(ROWCOUNT => 1500))");
    await page.getByText("The first 1,000 rows; there are more").waitFor();
    assert.deepEqual(await cells(page), Array(1000).fill(["7"]));

    await runInWorksheet(page, "SELECT 1;\nSELECT '😀', nmae");
    await page.getByRole("alert").getByText("column nmae does not exist").waitFor();
    assert.equal(await page.locator(".editor mark").textContent(), "nmae");
    assert.deepEqual(await cells(page), [["1"]]);

    // When only a selection runs, the place is still one in the whole text.
    const editor = page.getByRole("textbox", { name: "SQL" });
    await editor.evaluate((input) => input.setSelectionRange(10, input.value.length));
    await press(page, "Run");
    await eventually(() => cells(page), []);
    await press(page, "Line 2, column 13");
    assert.equal(await editor.evaluate((input) => input.value.slice(input.selectionStart)), "nmae");
  },
);

scenario("the worksheet stops a statement", { expected: /status of [45]/ }, async (page) => {
  await runInWorksheet(page, "CALL SYSTEM$WAIT(600)");
  await page.getByText(/Running for/).waitFor();
  await press(page, "Stop");
  await page
    .getByRole("alert")
    .getByText(/cancel/)
    .waitFor();
});

function cardBoxes(page) {
  return page
    .locator(".card")
    .evaluateAll((all) => all.map((one) => one.getBoundingClientRect().toJSON()));
}

function assertLegible(boxes) {
  for (const [i, a] of boxes.entries()) {
    assert(a.left >= 0 && a.top >= 0 && a.right <= 1440 && a.bottom <= 900, "a card is off screen");
    assert(a.width > 55, "a card is too small to read");
    const overlaps = (b) =>
      a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    assert(!boxes.slice(i + 1).some(overlaps), "cards overlap");
  }
}

scenario("200 tables stay usable", { script: manyTables() }, async (page) => {
  const cards = page.locator(".card");
  const boxes = () => cardBoxes(page);
  await eventually(() => cards.count(), 200);
  const fitted = await boxes();
  assertLegible(fitted);

  await press(page, "Zoom in");
  await card(page, "tenant_68").dragTo(page.locator(".canvas"));
  const moved = await boxes();
  assert.notDeepEqual(moved, fitted);
  await page.waitForResponse("**/v1/graph");
  await page.waitForResponse("**/v1/graph");
  assert.deepEqual(await boxes(), moved);
  assert(await details(page).isHidden(), "a drag is not a click");
  await page.keyboard.press("0");
  assert.deepEqual(await boxes(), fitted);

  await page.keyboard.press("/");
  await page.keyboard.type("left_3");
  await page.keyboard.press("Enter");
  await press(details(page), "Lineage");
  await eventually(
    async () => (await cards.locator(".name").allTextContents()).sort(),
    ["joined_3", "left_3", "raw_3"],
  );
  await page.keyboard.press("Escape");
  await page.getByRole("link", { name: "Lineage of left_3" }).click();

  await page.getByRole("link", { name: "Objects" }).click();
  await eventually(() => page.locator("tbody tr").count(), 200);
  await page.getByRole("button", { name: /^Name/ }).click();
  assert.deepEqual(
    (await cells(page)).slice(0, 2).map(([name]) => name),
    ["tenant_68", "tenant_67"],
  );
});

scenario("a mesh of 200 tables fills the screen", {}, async (page) => {
  const layerSize = 50;
  const table = {
    schema: "s",
    kind: "table",
    state: null,
    lag_ms: null,
    target_lag_ms: null,
    rows: 0,
    backlog: null,
    error: null,
  };
  await editGraph(page, ({ nodes, edges }) => {
    for (let id = 0; id < 200; id++) {
      nodes.push({ ...table, id, name: `t${id}`, sql_name: `t${id}` });
      const layerBefore = id - (id % layerSize) - layerSize;
      if (layerBefore < 0) continue;
      for (const pick of [id, id * 7 + 1])
        edges.push({ from: layerBefore + (pick % layerSize), to: id });
    }
  });
  await eventually(() => page.locator(".card").count(), 200);
  assertLegible(await cardBoxes(page));
});

const MARKUP = "<img src=x onerror=alert(1)>";
const HOSTILE = `${MARKUP}"'; drop table t; --?&#%$1.\\`;
const quoted = (suffix) => `"${(HOSTILE + suffix).replaceAll('"', '""')}"`;
const HOSTILE_OBJECTS = `CREATE TABLE t (${quoted("c")} VARCHAR, n INT);
  INSERT INTO t VALUES ('${MARKUP}', 1);
  CREATE DYNAMIC TABLE ${quoted("d")} TARGET_LAG = '1 second' AS SELECT * FROM t;
  CREATE STAGE inbox;
  CREATE PIPE ${quoted("p")} AUTO_INGEST = TRUE AS COPY INTO t FROM @inbox ON_ERROR = CONTINUE;
  CREATE TASK "${MARKUP}'t" AS SELECT '${MARKUP}'::INT;`;

scenario(
  "users' text stays text",
  { script: HOSTILE_OBJECTS, expected: /status of 4/ },
  async (page, server) => {
    const panel = details(page);
    async function shows(scope, text) {
      await scope.getByText(text).first().waitFor();
      assert.equal(await page.locator("main img").count(), 0);
    }

    await server.upload("inbox", "bad.csv", `a,${MARKUP}\n`);
    await card(page, `${HOSTILE}d`).click();
    assert.equal(await panel.getByRole("heading", { level: 2 }).textContent(), `${HOSTILE}d`);
    await shows(panel, "CPU time");
    await shows(panel.locator(".sql"), MARKUP);
    await openTab(page, "Rows");
    await eventually(() => cells(panel), [[MARKUP, "1"]]);
    await shows(panel.locator("th"), `${HOSTILE}c`);
    await openTab(page, "Profile");
    await shows(panel.locator(".operator"), MARKUP);
    await openTab(page, "Refreshes");
    await shows(panel, "Succeeded");
    await press(panel, "Suspend");
    await eventually(() => healthOf(page, `${HOSTILE}d`), "paused");

    await page.getByRole("link", { name: "Objects" }).click();
    await page.getByRole("link", { name: `${HOSTILE}p` }).click();
    await shows(panel.locator(".note"), MARKUP);
    await openTab(page, "Rejected");
    await shows(panel.locator(".rejection pre"), MARKUP);
    await page.getByRole("link", { name: `${MARKUP}'t` }).click();
    await press(panel, "Run now");
    await shows(panel.locator(".remark"), MARKUP);

    await runInWorksheet(page, `SELECT * FROM t; SELECT "${MARKUP}"`);
    await shows(page.getByRole("alert"), MARKUP);
    assert.deepEqual(await cells(page), [[MARKUP, "1"]]);
  },
);

scenario(
  "a banner says when the server is gone",
  { script: PIPELINE, expected: /net::ERR_/ },
  async (page, server) => {
    await card(page, "hottest").waitFor();
    await server.stop();
    await page.getByRole("alert").getByText("The server cannot be reached").waitFor();
    assert(await card(page, "hottest").isVisible());
  },
);

const PASSWORD = "correct horse";

scenario(
  "a refusal shows in the panel that it concerns",
  { env: { TIDEWELL_PASSWORD: PASSWORD }, expected: /status of 40[13]/ },
  async (page) => {
    await signIn(page, "tidewell", PASSWORD);
    await runInWorksheet(
      page,
      `${PIPELINE} CREATE USER ann PASSWORD = '${PASSWORD}';
    GRANT SELECT ON DYNAMIC TABLE hottest TO ROLE public`,
    );
    await page.getByText(/^Ran/).waitFor();
    await press(page, "Sign out");
    await signIn(page, "ann", PASSWORD);
    await page.getByRole("link", { name: "Graph" }).click();
    await card(page, "hottest").click();
    const panel = details(page);
    await panel.getByText("You need MONITOR or OPERATE").waitFor();
    await press(panel, "Suspend");
    await panel
      .getByRole("alert")
      .getByText(/permission denied/)
      .waitFor();
    await openTab(page, "Rows");
    await eventually(() => cells(panel), [["a", "20"]]);
  },
);

scenario(
  "a server with a password asks for it",
  { env: { TIDEWELL_PASSWORD: PASSWORD }, expected: /status of 401/ },
  async (page, server) => {
    await signIn(page, "tidewell", "wrong");
    await page.getByRole("alert").waitFor();
    await signIn(page, "tidewell", PASSWORD);
    await page.locator(".user").getByText("tidewell").waitFor();
    await page.reload();
    await runInWorksheet(page, "SELECT 42");
    await eventually(() => cells(page), [["42"]]);

    const token = await page.evaluate(() => sessionStorage.getItem("tidewell.token"));
    await press(page, "Sign out");
    await page.getByRole("heading", { name: "Sign in to Tidewell" }).waitFor();
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
    const reuse = await fetch(`${server.url}/v1/graph`, {
      headers: { Authorization: `Bearer ${token}` },
    });
    assert.equal(reuse.status, 401);
  },
);

const SINK = `
  CREATE TABLE orders (id INT); CREATE STAGE outbox;
  CREATE SINK to_files FROM orders INTO @outbox KEY (id);
  INSERT INTO orders VALUES (1); ALTER SINK to_files REFRESH;`;

scenario(
  "a sink shows what it has sent, and why it waits",
  { script: SINK },
  async (page, server) => {
    await card(page, "to_files").click();
    await eventually(() => stat(page, "Rows sent since the server started"), "1");
    await server.sql("INSERT INTO orders VALUES (1)");
    await eventually(() => healthOf(page, "to_files"), "failed");
    await details(page).getByText("several rows have id = 1").waitFor();
    await press(details(page), "Suspend");
    await eventually(() => healthOf(page, "to_files"), "paused");
  },
);
