//! Transactions side by side, across requests and across crashes, and primary keys.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn transfers_that_read_and_then_write_lose_nothing() {
    let mut db = Db::new(2);
    db.run(
        "CREATE TABLE a AS SELECT 0 AS n;
         CREATE TABLE b (id INT PRIMARY KEY, n INT);
         INSERT INTO b VALUES (1, 0);
         CREATE DYNAMIC TABLE sum TARGET_LAG = '0 seconds' AS SELECT a.n + b.n AS n FROM a, b",
    );
    std::thread::scope(|scope| {
        for (first, second) in [("a", "b"), ("b", "a"), ("a", "b")] {
            let mut session = db.engine().session();
            let transfer = format!(
                "BEGIN;
                 SET (x, y) = ((SELECT n FROM a), (SELECT n FROM b));
                 UPDATE {first} SET n = {}; UPDATE {second} SET n = {};
                 COMMIT",
                if first == "a" { "$x + 1" } else { "$y - 1" },
                if first == "a" { "$y - 1" } else { "$x + 1" }
            );
            scope.spawn(move || {
                for _ in 0..15 {
                    while let Err(error) = session.execute(&transfer) {
                        assert_eq!(error.sqlstate(), "40001", "{error}");
                        session.execute("ROLLBACK").unwrap();
                    }
                }
            });
        }
        eventually(|| {
            assert_eq!(
                db.rows("SELECT * FROM sum UNION ALL SELECT a.n + b.n FROM a, b"),
                ["0", "0"]
            );
            Some(db.rows("SELECT * FROM a")).filter(|rows| rows != &["45"])
        });
    });
}

#[test]
fn an_abandoned_transaction_times_out_and_says_so() {
    let mut db = Db::new(1);
    db.run("CREATE TABLE t AS SELECT 1 AS n");
    let mut idle = db.engine().session();
    idle.execute("SET TRANSACTION_TIMEOUT = '100 ms'; BEGIN; UPDATE t SET n = 100").unwrap();
    assert_eq!(db.rows("UPDATE t SET n = n + 1; SELECT * FROM t"), ["2"]);
    for statement in ["INSERT INTO t VALUES (0)", "COMMIT"] {
        assert_eq!(idle.execute(statement).unwrap_err().sqlstate(), "25000");
    }
    idle.execute("UNSET TRANSACTION_TIMEOUT; BEGIN; DELETE FROM t").unwrap();
    drop(idle);
    assert_eq!(db.rows("UPDATE t SET n = n + 1; SELECT * FROM t"), ["3"]);
}

#[test]
fn a_transaction_spans_requests_and_dies_with_the_server() {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Server::start(directory.path(), 1);
    server.client.sql("CREATE TABLE t (id INT PRIMARY KEY)");
    let send = |server: &Server, sql: &str, session: &Value| {
        server.client.post("/v1/sql", &[], json!({"sql": sql, "session": session}).to_string())
    };
    let open =
        send(&server, "BEGIN; INSERT INTO t VALUES (1)", &Value::Null).ok()["session"].take();
    assert_eq!(server.client.sql("SELECT * FROM t"), json!([]));
    let closed = send(&server, "INSERT INTO t VALUES (2); COMMIT", &open).ok()["session"].take();

    // A script that fails for a client with no session holds no lock.
    server.client.post("/v1/sql", &[], "BEGIN; DELETE FROM t; SELECT nonsense").error(400);
    let open =
        send(&server, "BEGIN; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)", &closed).ok()
            ["session"]
            .take();
    drop(server);
    server = Server::start(directory.path(), 1);
    assert_eq!(send(&server, "COMMIT", &open).error(400)["code"], "25000");
    assert_eq!(
        server
            .client
            .post("/v1/tables/t/rows", &[("content-type", "text/csv")], "id\n1")
            .error(409)["code"],
        "23505"
    );
    assert_eq!(
        server.client.sql("INSERT INTO t VALUES (3); SELECT * FROM t ORDER BY id"),
        json!([[1], [2], [3]])
    );
}

#[test]
fn a_change_by_key_reads_no_file() {
    let mut db = Db::new(2);
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT);
         INSERT INTO t SELECT SEQ4() * 7919 % 50000, 0 FROM TABLE(GENERATOR(ROWCOUNT => 50000))",
    );
    for (statement, rows) in [
        ("UPDATE t SET n = 1 WHERE id = 7", 1),
        ("DELETE FROM t WHERE id IN (1, 2, -5) AND n = 0", 2),
        ("DELETE FROM t WHERE id IN (SELECT 3)", 1),
        ("UPDATE t SET n = s.n FROM (SELECT 9.0 AS id, 2 AS n) s WHERE t.id = s.id", 1),
        (
            "MERGE INTO t USING (SELECT * FROM VALUES (1), (8)) s ON id = column1
             WHEN MATCHED THEN UPDATE SET n = 4 WHEN NOT MATCHED THEN INSERT VALUES (column1, 8)",
            2,
        ),
    ] {
        assert_eq!(db.run(statement).rows_affected, Some(rows), "{statement}");
        assert_eq!(db.rows("SELECT partitions_total FROM TABLE(QUERY_HISTORY()) WHERE query_id = LAST_QUERY_ID()"), ["0"], "{statement}");
    }
    assert_eq!(db.rows("SELECT COUNT(*), SUM(n) FROM t"), ["49998 15"]);
}

#[test]
fn a_pipe_upserts_by_key_and_a_copy_refuses_a_repeat() {
    let mut db = Db::new(1);
    drop_file(&db.path("in/1.csv"), "1,a\n2,b\n1,c\n");
    db.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR); CREATE STAGE s URL = 'file://{}'",
        db.path("in").display()
    ));
    assert_eq!(db.try_run("COPY INTO t FROM @s").unwrap_err().sqlstate(), "23505");
    db.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s");
    db.wait_for("SELECT * FROM t", &["1 c", "2 b"]);
    drop_file(&db.path("in/2.csv"), "2,d\n3,e\n");
    db.wait_for("SELECT * FROM t", &["1 c", "2 d", "3 e"]);
    let twice = "CREATE TABLE plain (id INT, v VARCHAR); BEGIN; COPY INTO plain FROM @s; COPY INTO plain FROM @s; COMMIT";
    assert_eq!(db.rows(&format!("{twice}; SELECT COUNT(*) FROM plain")), ["5"]);
}

/// Against a map, with rollbacks, failed statements, restarts, and an index that is lost or stale.
#[test]
fn a_keyed_table_equals_its_model() {
    for seed in 0..setting("SEEDS", 3) {
        let (mut random, mut db) = (StdRng::seed_from_u64(seed), Db::new(2));
        db.run(
            "CREATE TABLE t (k INT PRIMARY KEY, n INT);
             CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS SELECT k, n FROM t",
        );
        let (mut committed, mut open) = (BTreeMap::<i64, i64>::new(), None);
        for step in 0..150 {
            let mut model: BTreeMap<i64, i64> = open.clone().unwrap_or_else(|| committed.clone());
            let (k, other) = (random.random_range(0..8), random.random_range(0..8));
            let (statement, fails) = match random.random_range(0..12) {
                0..3 => (
                    format!("INSERT INTO t VALUES ({k}, {step}), ({other}, 0)"),
                    model.insert(k, step).is_some() | model.insert(other, 0).is_some(),
                ),
                3 | 4 => {
                    model.remove(&k);
                    (format!("DELETE FROM t WHERE k = {k}"), false)
                }
                5 | 6 => (
                    format!("UPDATE t SET k = {other} WHERE k = {k}"),
                    model.remove(&k).is_some_and(|n| model.insert(other, n).is_some()),
                ),
                7 => {
                    model = model.into_iter().map(|(k, n)| ((k + 1) % 8, n)).collect();
                    ("UPDATE t SET k = (k + 1) % 8".to_owned(), false)
                }
                8 | 9 => {
                    model.entry(k).and_modify(|n| *n += 1).or_insert(step);
                    (format!("MERGE INTO t USING (SELECT {k} AS id) ON k = id
                         WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (id, {step})"), false)
                }
                _ => {
                    match (open.take(), random.random_range(0..4)) {
                        (None, 0..3) => {
                            open = Some(committed.clone()).inspect(|_| drop(db.run("BEGIN")))
                        }
                        (Some(pending), 0 | 1) => (_, committed) = (db.run("COMMIT"), pending),
                        (Some(_), 2) => drop(db.run("ROLLBACK")),
                        _ => restart_with_an_older_index(&mut db),
                    }
                    continue;
                }
            };
            assert_eq!(
                db.try_run(&statement).err().map(|error| error.sqlstate()),
                fails.then_some("23505"),
                "seed {seed}: {statement}"
            );
            let current = open.as_mut().unwrap_or(&mut committed);
            if !fails {
                *current = model;
            }
            assert_eq!(
                db.rows("SELECT * FROM t"),
                current.iter().map(|(k, n)| format!("{k} {n}")).collect::<Vec<_>>(),
                "seed {seed}: {statement}"
            );
            if open.is_none() {
                db.check("v", "SELECT * FROM t", &statement);
            }
        }
    }
}

/// Exchanges the indexes for those that were put aside the last time, or for none.
fn restart_with_an_older_index(db: &mut Db) {
    db.close();
    let [used, aside, spare] = ["data/keys", "aside", "spare"].map(|name| db.path(name));
    for (from, to) in [(&used, &spare), (&aside, &used), (&spare, &aside)] {
        drop(std::fs::rename(from, to));
    }
    db.restart(2);
}

#[test]
fn no_way_of_reading_lets_an_update_be_lost() {
    let reads = ["t", "v", "s", "t CHANGES (INFORMATION => DEFAULT) AT (STREAM => 's')"];
    let writes = [
        "UPDATE t SET n = 70",
        "CREATE TABLE other AS SELECT 70 AS n; ALTER TABLE t SWAP WITH other",
        "CREATE OR REPLACE TABLE t AS SELECT 70 AS n",
    ];
    for (read, write) in reads.iter().flat_map(|read| writes.map(|write| (read, write))) {
        let mut db = Db::new(1);
        db.run(
            "CREATE TABLE t (n INT); CREATE VIEW v AS SELECT * FROM t;
             CREATE STREAM s ON TABLE t; INSERT INTO t VALUES (60)",
        );
        let mut slow = db.engine().session();
        slow.execute(&format!("BEGIN; SELECT n FROM {read}")).unwrap();
        db.run(write);
        let outcome = slow.execute("UPDATE t SET n = 61; COMMIT").map(drop);
        assert_eq!(outcome.unwrap_err().sqlstate(), "40001", "{read}; {write}");
        assert_eq!(db.rows("SELECT * FROM t"), ["70"]);
    }
}
