import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import process from "node:process";
import pg from "pg";

const client = new pg.Client(process.argv[2]);
await client.connect();
const rows = async (text, values) => (await client.query(text, values)).rows;

await client.query("CREATE TABLE t (n INT, s TEXT, b BINARY, at TIMESTAMP_LTZ, v VARIANT, k BOOLEAN)");
const row = { n: "7", s: "a\\'b", b: Buffer.from([0, 255]), at: new Date(1e12), v: { a: [1] }, k: true };
await client.query("INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6)", Object.values(row));
assert.deepEqual(await rows("SELECT * FROM t WHERE n = $1 LIMIT $2", [7, 1]), [row]);
assert.deepEqual(await rows(`SELECT n FROM t WHERE s = ${client.escapeLiteral(row.s)}`), [{ n: "7" }]);
assert.deepEqual(await rows("SELECT id FROM orders WHERE id = ANY($1)", [[3, 9]]), [{ id: "3" }]);

for (const [customer, total] of [["ann", "12.50"], ["bo", "7.00"]]) {
  const text = "SELECT total FROM per_customer WHERE customer = $1";
  assert.deepEqual(await rows({ name: "total", text, values: [customer] }), [{ total }]);
}

await client.query("BEGIN");
assert.equal((await client.query("DELETE FROM orders")).rowCount, 3);
await client.query("ROLLBACK");
assert.equal((await rows("SELECT * FROM orders")).length, 3);
await assert.rejects(client.query("SELECT * FROM nothing WHERE n = $1", [1]), { code: "42P01" });
await client.end();
