//! The HTTP API of a real server.

use serde_json::json;

use crate::files::{sample_batch, sample_parquet};
use crate::support::*;

fn serving(script: &str) -> (Client, impl Sized + use<>) {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::start(directory.path(), 2);
    assert_eq!(server.client.get("/healthz").status, 200);
    server.client.sql(script);
    (server.client.clone(), (server, directory))
}

#[test]
fn a_script_answers_each_statement_or_points_at_its_failure() {
    let (client, _server) = serving("CREATE TABLE t (n INT, price NUMBER(30, 2), name VARCHAR)");
    let request = r#"{"sql": "INSERT INTO t VALUES (?, ?, ?); SELECT * FROM t",
                      "params": [-7, 1234567890123456789012.25, "'); DROP TABLE t; --"]}"#;
    let reply = client.post("/v1/sql", &[("content-type", "application/json")], request);
    assert!(
        reply.text().contains(r#"[[-7,1234567890123456789012.25,"'); DROP TABLE t; --"]]"#),
        "{}",
        reply.text()
    );
    let results = reply.ok()["results"].take();
    assert_eq!(results[0]["rows_affected"], 1);
    assert_eq!(results[1]["columns"][1], json!({"name": "price", "type": "NUMBER(30,2)"}));
    assert!(results[0]["timestamp"].as_u64() <= results[1]["timestamp"].as_u64());

    let error =
        client.post("/v1/sql", &[], "DELETE FROM t;\nSELECT  nmae FROM t; DROP TABLE t").error(400);
    let expected = json!({
        "code": "42703", "message": "column nmae does not exist", "hint": "did you mean name?",
        "statement": 2, "line": 2, "column": 9,
    });
    assert_eq!(error, expected);
    assert_eq!(client.sql("SELECT COUNT(*) FROM t"), json!([[0]]));
}

#[test]
fn accept_selects_a_format_and_large_results_stream_whole() {
    let (client, _server) = serving("CREATE TABLE t AS SELECT 1 AS n, 'a,b' AS s");
    let fetch = |accept, script| client.post("/v1/sql", &[("accept", accept)], script);
    assert_eq!(fetch("text/csv", "SELECT 0; SELECT * FROM t").text(), "n,s\n1,\"a,b\"\n");
    assert_eq!(
        fetch("*/*;q=0.5, application/x-ndjson", "SELECT * FROM t").text(),
        "{\"n\":1,\"s\":\"a,b\"}\n"
    );
    assert_eq!(fetch("text/csv", "SELECT n / 0 FROM t; SELECT 1").error(400)["code"], "22012");
    fetch("image/png", "SELECT 1").error(406);

    client.sql(&"INSERT INTO t SELECT * FROM t;".repeat(9));
    let stream =
        fetch("application/vnd.apache.arrow.stream", "SELECT a.n, b.s FROM t AS a, t AS b").body;
    let batches = arrow::ipc::reader::StreamReader::try_new(&stream[..], None).unwrap();
    assert_eq!(batches.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 512 * 512);
}

#[test]
fn tables_are_read_by_any_columns() {
    let (client, _server) = serving(
        "CREATE TABLE t (city VARCHAR, day DATE, f DOUBLE);
         INSERT INTO t VALUES ('São Paulo', '2026-01-01', 0), ('São Paulo', '2026-01-02', 1), ('São', '2026-01-01', 1), (NULL, NULL, 1);
         CREATE DYNAMIC TABLE grouped TARGET_LAG = '1 hour' AS SELECT SUM(f) AS f, day, city FROM t GROUP BY city, day;
         CREATE DYNAMIC TABLE copied TARGET_LAG = '1 hour' AS SELECT * FROM t;
         CREATE VIEW seen AS SELECT * FROM grouped",
    );
    let count = |path: String| client.get(&path).ok()["rows"].as_array().unwrap().len();
    let queries = [
        ("", 4),
        ("city=S%C3%A3o+Paulo", 2),
        ("CITY=S%C3%A3o", 1),
        ("day=2026-01-01", 2),
        ("f=-0", 1),
        ("city=nowhere", 0),
        ("city=S%C3%A3o+Paulo&day=2026-01-02", 1),
        ("f=1&limit=2", 2),
        ("f=0&limit=1", 1),
        ("limit=0", 0),
        ("city=S%C3%A3o&city=x", 0),
    ];
    for table in ["t", "grouped", "Tidewell.public.copied", "seen"] {
        for (query, expected) in queries {
            assert_eq!(count(format!("/v1/tables/{table}?{query}")), expected, "{table}?{query}");
        }
    }

    client.sql("INSERT INTO t SELECT * FROM t WHERE f = 0; INSERT INTO t VALUES ('Oslo', NULL, 2)");
    assert_eq!(
        [count("/v1/tables/copied".into()), count("/v1/tables/copied?fresh=true".into())],
        [4, 6]
    );
    assert_eq!(count("/v1/tables/seen?fresh=true".into()), 5);
    assert_eq!(client.get("/v1/tables/groupd").error(404)["hint"], "did you mean grouped?");
    for bad in ["t?town=x", "t?day=soon", "t?limit=-1", "t?fresh=maybe", "a.b.c.d"] {
        client.get(&format!("/v1/tables/{bad}")).error(400);
    }
    client.sql("CREATE TABLE prices AS SELECT 1.5::NUMBER(5, 2) AS price");
    assert_eq!(count("/v1/tables/prices?price=1.500".into()), 1);
    client.get("/v1/tables/prices?price=1.501").error(400);
    client.get("/v1/nothing").error(404);
    client.get("/v1/sql").error(405);
}

#[test]
fn rows_are_appended_whole_and_once_for_a_key() {
    let (client, _server) =
        serving("CREATE TABLE t (n INT, name VARCHAR); CREATE DYNAMIC TABLE v AS SELECT * FROM t");
    let append = |content_type, body: &[u8]| {
        client.post("/v1/tables/t/rows", &[("content-type", content_type)], body)
    };
    let mut arrow =
        arrow::ipc::writer::StreamWriter::try_new(Vec::new(), &sample_batch().schema()).unwrap();
    arrow.write(&sample_batch()).unwrap();
    append("application/x-ndjson", b"{\"n\": 1}\n").ok();
    append("text/csv; charset=utf-8", b"name,n\nbee,2").ok();
    append("application/vnd.apache.arrow.stream", &arrow.into_inner().unwrap()).ok();
    append("application/vnd.apache.parquet", &sample_parquet()).ok();
    let error = append("application/x-ndjson", b"{\"n\": 8}\n{\"n\": \"x\"}\n").error(400);
    assert!(error["message"].as_str().unwrap().contains("line 2"), "{error}");
    append("text/plain", b"9").error(415);
    append("application/vnd.apache.parquet", b"not parquet").error(400);

    let keyed = |body| {
        client.post(
            "/v1/tables/t/rows",
            &[("content-type", "text/csv"), ("idempotency-key", "k")],
            body,
        )
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(keyed("n\n7\n").ok()["rows_affected"], 1));
        }
    });
    keyed("n\n8\n").error(409);
    assert_eq!(client.sql("SELECT n FROM t ORDER BY n"), json!([[1], [2], [5], [5], [7]]));
    assert_eq!(
        client.post("/v1/tables/v/rows", &[("content-type", "text/csv")], "n\n1").error(400)["code"],
        "42809"
    );
}

#[test]
fn lag_is_reported_for_each_table() {
    let (client, _server) = serving(
        "CREATE TABLE t (n INT);
         CREATE DYNAMIC TABLE a TARGET_LAG = DOWNSTREAM AS SELECT * FROM t;
         CREATE DYNAMIC TABLE b TARGET_LAG = '50 ms' AS SELECT * FROM a",
    );
    let committed =
        client.post("/v1/sql", &[], "INSERT INTO t VALUES (1)").ok()["results"][0]["timestamp"]
            .as_u64();
    let is_behind = |lag: &serde_json::Value| {
        lag["tables"][1]["frontier"].as_u64() < committed || lag["tables"][1]["p50_ms"].is_null()
    };
    eventually(|| Some(client.get("/v1/lag").ok()).filter(is_behind));
    let lag = client.get("/v1/lag").ok();
    for (table, name) in lag["tables"].as_array().unwrap().iter().zip(["a", "b"]) {
        assert_eq!(
            (&table["name"], &table["target_lag_ms"], &table["rows"]),
            (&json!(name), &json!(50), &json!(1))
        );
        assert!(
            table["lag_ms"].is_number() && table["p50_ms"].as_f64() <= table["p99_ms"].as_f64()
        );
    }
    assert_eq!(lag["pipes"], json!([]));
    // Refreshes with no data come most of a lag apart, and a slow machine only makes that longer.
    assert!(lag["tables"][1]["p99_ms"].as_f64() > Some(10.0), "{lag}");
}

#[test]
fn statements_of_any_depth_are_run_or_refused() {
    let (client, _server) = serving("CREATE TABLE t AS SELECT 1 AS n");
    let shapes: [fn(usize) -> String; 5] = [
        |size| format!("SELECT n{} FROM t", " + n".repeat(size)),
        |size| format!("SELECT {}n{} FROM t", "(".repeat(size), ")".repeat(size)),
        |size| format!("SELECT n FROM t{}", " UNION ALL SELECT n FROM t".repeat(size)),
        |size| format!("SELECT n FROM t WHERE n = 0{}", " OR n < 0".repeat(size)),
        |size| format!("SELECT * FROM {}t{}", "(SELECT * FROM ".repeat(size), ")".repeat(size)),
    ];
    for shape in shapes {
        client.sql(&format!("CREATE OR REPLACE DYNAMIC TABLE v AS {}", shape(20)));
        assert_eq!(client.post("/v1/sql", &[], shape(20_000)).error(400)["code"], "54001");
    }
}

#[test]
fn json_keeps_its_shape_through_a_load_and_a_read() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::start(directory.path(), 1);
    let (client, lines) = (&server.client, [("content-type", "application/x-ndjson")]);
    client.sql("CREATE TABLE t (v VARIANT, o OBJECT)");
    client
        .post("/v1/tables/t/rows", &lines, r#"{"v": [1.50, "x"], "o": {"b": 1, "a": null}}"#)
        .ok();
    let refused = client.post("/v1/tables/t/rows", &lines, r#"{"o": [1]}"#).error(400);
    assert!(refused["message"].as_str().unwrap().contains("is not an object"), "{refused}");
    assert_eq!(client.sql("SELECT * FROM t"), json!([[[1.5, "x"], {"a": null, "b": 1}]]));
}
