//! `kill -9` at random moments: nothing acknowledged is lost, and nothing is loaded twice.

use std::time::Duration;

use rand::prelude::*;
use serde_json::json;

use crate::kafka::Topic;
use crate::support::*;

const TOTALS: &str = "SELECT source, COUNT(*), COUNT(DISTINCT id), SUM(id) FROM events GROUP BY 1";
const FILE_ROWS: u64 = 12_000;

fn lines(source: &str, ids: std::ops::Range<u64>) -> String {
    ids.map(|id| format!("{}\n", json!({"source": source, "id": id, "padding": "x".repeat(20)})))
        .collect()
}

/// Writes until the server is gone. A request that got no answer is sent again next time, which
/// its key makes safe; an UPDATE that got none may or may not have happened.
fn write(client: &Client, appended: &mut u64, updates: &mut (u64, u64)) {
    loop {
        let key = appended.to_string();
        let headers = [("content-type", "application/x-ndjson"), ("idempotency-key", &key)];
        let rows = lines("http", *appended..*appended + 3);
        let Ok(reply) =
            client.try_send("POST", "/v1/tables/events/rows", &headers, rows.as_bytes())
        else {
            return;
        };
        reply.ok();
        *appended += 3;
        updates.1 += 1;
        let Ok(reply) = client.try_send("POST", "/v1/sql", &[], b"UPDATE counter SET n = n + 1")
        else {
            return;
        };
        reply.ok();
        updates.0 += 1;
    }
}

#[test]
fn every_row_is_there_exactly_once_after_kills() {
    let (directory, topic) = (tempfile::tempdir().unwrap(), Topic::new(2));
    let (data, inbox) = (directory.path().join("data"), directory.path().join("inbox"));
    std::fs::create_dir(&inbox).unwrap();
    Server::start(&data, 2).client.sql(&format!(
        "CREATE TABLE events (source VARCHAR, id INT, padding VARCHAR);
         CREATE TABLE counter AS SELECT 0 AS n;
         CREATE DYNAMIC TABLE totals TARGET_LAG = '0 seconds' AS {TOTALS};
         CREATE DYNAMIC TABLE overall TARGET_LAG = '50 ms' AS SELECT COUNT(*) AS sources, MAX(n) AS n FROM totals, counter;
         CREATE STAGE inbox URL = 'file://{}' FILE_FORMAT = (TYPE = JSON);
         CREATE PIPE files AUTO_INGEST = TRUE AS COPY INTO events FROM @inbox MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE;
         {}",
        inbox.display(),
        topic.pipe("messages", "events"),
    ));

    let (mut random, kills) = (StdRng::seed_from_u64(9), setting("KILLS", 12));
    let (mut appended, mut updates) = (0, (0, 0));
    for kill in 0..kills {
        drop_file(
            &inbox.join(format!("{kill}.json")),
            lines("file", kill * FILE_ROWS..(kill + 1) * FILE_ROWS),
        );
        let server = Server::start(&data, random.random_range(1..4));
        let client = server.client.clone();
        let counted = client.sql("SELECT n FROM counter")[0][0].as_u64().unwrap();
        assert!((updates.0..=updates.1).contains(&counted), "{counted} is outside {updates:?}");
        updates = (counted, counted);
        std::thread::scope(|scope| {
            scope.spawn(|| write(&client, &mut appended, &mut updates));
            for id in kill * 20..(kill + 1) * 20 {
                topic.send(id as i32 % 2, &lines("topic", id..id + 1));
                std::thread::sleep(Duration::from_millis(
                    random.random_range(0..5 + 25 * (kill % 4)),
                ));
            }
            drop(server);
        });
    }

    let server = Server::start(&data, 2);
    let key = appended.to_string();
    let headers = [("content-type", "application/x-ndjson"), ("idempotency-key", &key)];
    server
        .client
        .post("/v1/tables/events/rows", &headers, lines("http", appended..appended + 3))
        .ok();
    let all_once = |source, count: u64| json!([source, count, count, count * (count - 1) / 2]);
    let expected = json!([
        all_once("file", kills * FILE_ROWS),
        all_once("http", appended + 3),
        all_once("topic", kills * 20)
    ]);
    eventually(|| {
        Some(server.client.sql("SELECT * FROM totals ORDER BY 1")).filter(|rows| *rows != expected)
    });
    assert_eq!(server.client.sql(&format!("{TOTALS} ORDER BY 1")), expected);
    assert_eq!(
        server.client.get("/v1/tables/overall?fresh=true").ok()["rows"],
        server.client.sql("SELECT 3, n FROM counter")
    );
}
