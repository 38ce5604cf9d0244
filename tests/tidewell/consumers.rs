//! Streams and subscriptions over HTTP.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

fn ack(client: &Client, body: Value) -> Reply {
    client.post("/v1/streams/s/ack", &[], body.to_string())
}

/// The first two columns of each row.
fn short(batch: &Value) -> Value {
    batch["rows"].as_array().unwrap().iter().map(|row| json!([row[0], row[1]])).collect()
}

#[test]
fn a_stream_is_read_polled_and_acknowledged() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::start(directory.path(), 1);
    let client = &server.client;
    client.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE STREAM s ON TABLE t SHOW_INITIAL_ROWS = TRUE; UPDATE t SET n = 2");
    let first = client.get("/v1/streams/s").ok();
    assert_eq!(
        (short(&first), &first),
        (json!([[1, "INSERT"]]), &client.get("/v1/streams/s").ok())
    );
    for consumed in [true, false] {
        assert_eq!(ack(client, json!({"frontier": first["frontier"]})).ok()["consumed"], consumed);
    }
    let second = client.get("/v1/streams/s").ok();
    assert_eq!(
        (short(&second), &second["since"]),
        (json!([[1, "DELETE"], [2, "INSERT"]]), &first["frontier"])
    );

    // What comes between a read and its acknowledgement is left, even if it is another table.
    client.sql("CREATE OR REPLACE TABLE t AS SELECT 3 AS n");
    ack(client, json!({"frontier": second["frontier"]})).ok();
    let third = client.get("/v1/streams/s").ok();
    assert_eq!(short(&third), json!([[2, "DELETE"], [3, "INSERT"]]));
    ack(client, json!({"since": first["frontier"], "frontier": third["frontier"]})).error(409);
    ack(client, json!({"since": third["since"], "frontier": third["frontier"]})).ok();
    assert_eq!(client.get("/v1/streams/s?wait=50ms").ok()["rows"], json!([]));
    std::thread::scope(|scope| {
        let poll = scope.spawn(|| client.get("/v1/streams/s?wait=100s").ok());
        client.sql(
            "CALL SYSTEM$WAIT(100, 'MILLISECONDS'); UPDATE t SET n = n; INSERT INTO t VALUES (4)",
        );
        assert_eq!(short(&poll.join().unwrap()), json!([[4, "INSERT"]]));
    });
    for wrong in [json!({"frontier": u64::MAX}), json!({"frontier": "now"}), json!({})] {
        ack(client, wrong).error(400);
    }
    for (path, status) in [
        ("nothing", 404),
        ("t", 400),
        ("s?wait=soon", 400),
        ("s?cursor=1", 400),
        ("s?limit=0", 400),
        ("s?cursor=1-2-3-4", 409),
    ] {
        client.get(&format!("/v1/streams/{path}")).error(status);
    }
}

#[test]
fn pages_go_on_after_a_restart_and_later_changes() {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Server::start(directory.path(), 1);
    server.client.sql(
        "CREATE TABLE t AS SELECT SEQ4() AS n FROM TABLE(GENERATOR(ROWCOUNT => 500));
                       CREATE STREAM s ON TABLE t; UPDATE t SET n = n + 1000",
    );
    let (mut page, mut rows) = (server.client.get("/v1/streams/s?limit=300").ok(), Vec::new());
    loop {
        rows.extend(short(&page).as_array().unwrap().clone());
        let Some(cursor) = page["cursor"].as_str() else { break };
        if rows.len() == 600 {
            drop(server);
            server = Server::start(directory.path(), 2);
        }
        server.client.sql("DELETE FROM t WHERE n % 2 = 0");
        page = server.client.get(&format!("/v1/streams/s?limit=300&cursor={cursor}")).ok();
    }
    let expected =
        (0..500).map(|n| json!([n, "DELETE"])).chain((1000..1500).map(|n| json!([n, "INSERT"])));
    assert_eq!(rows, expected.collect::<Vec<_>>());
}

#[test]
fn a_subscriber_rebuilds_a_table_through_disconnections_and_kills() {
    for (seed, table) in ["t", "totals", "joined"].into_iter().enumerate() {
        let (mut random, directory) =
            (StdRng::seed_from_u64(seed as u64), tempfile::tempdir().unwrap());
        let mut server = Server::start(directory.path(), 2);
        server.client.sql("CREATE TABLE t AS SELECT SEQ4() % 4 AS k, SEQ4() AS n FROM TABLE(GENERATOR(ROWCOUNT => 9));
             CREATE DYNAMIC TABLE totals TARGET_LAG = '50 ms' AS SELECT k, SUM(n) AS n FROM t GROUP BY k;
             CREATE VIEW joined AS SELECT a.k, b.n FROM t a JOIN t b ON a.n = b.k");
        let (mut copy, mut resume, mut frontier) =
            (BTreeMap::<String, i64>::new(), String::new(), 0);
        for _ in 0..12 {
            let events =
                server.client.events(&format!("/v1/tables/{table}/changes?limit=2{resume}"));
            let (k, n) = (random.random_range(0..4), random.random_range(0..4));
            server.client.sql(&format!("INSERT INTO t VALUES ({k}, {n}); UPDATE t SET n = {k} WHERE k = {n}; DELETE FROM t WHERE n = {k} + 4"));
            for page in events.take(random.random_range(1..3)) {
                assert_eq!(page["since"], frontier);
                for row in page["rows"].as_array().unwrap() {
                    let count = copy.entry(json!([row[0], row[1]]).to_string()).or_default();
                    *count += row[2].as_i64().unwrap();
                    assert!(*count >= 0);
                }
                if let Some(cursor) = page["cursor"].as_str() {
                    resume = format!("&cursor={cursor}");
                    continue;
                }
                frontier = page["frontier"].as_u64().unwrap();
                resume = format!("&since={frontier}");
                let rows = server.client.sql(&format!("SELECT * FROM {table} AT (TIMESTAMP => TO_TIMESTAMP_LTZ({frontier}, 6)) ORDER BY 1, 2"));
                let mut rows: Vec<String> =
                    rows.as_array().unwrap().iter().map(Value::to_string).collect();
                rows.sort();
                let copied = copy
                    .iter()
                    .flat_map(|(row, count)| std::iter::repeat_n(row.clone(), *count as usize));
                assert_eq!(copied.collect::<Vec<_>>(), rows, "{table}");
            }
            if random.random_bool(0.25) {
                drop(server);
                server = Server::start(directory.path(), 2);
            }
        }
        assert!(frontier > 0);
    }
}

#[test]
fn a_subscriber_follows_a_swap_but_cannot_resume_across_one_or_from_what_has_expired() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::start(directory.path(), 1);
    let client = &server.client;
    client
        .sql("CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE u RETENTION_TIME = 0 AS SELECT 2 AS n");
    let mut events = client.events("/v1/tables/t/changes");
    let mut step = |script: &str, rows: Value| {
        client.sql(script);
        let page = events.find(|page| page["rows"] != json!([])).unwrap();
        assert_eq!(page["rows"], rows);
        format!("/v1/tables/t/changes?since={}", page["frontier"])
    };
    let before_swap = step("SELECT 1", json!([[1, 1]]));
    let after_swap = step("ALTER TABLE t SWAP WITH u", json!([[1, -1], [2, 1]]));
    step("DELETE FROM t", json!([[2, -1]]));
    for path in [&before_swap, &after_swap, "/v1/tables/t/changes?since=1"] {
        assert_eq!(client.get(path).error(410)["code"], "72000");
    }
    client.sql("DROP TABLE t");
    assert_eq!(events.last().unwrap()["error"]["code"], "42P01");
}
