//! A stream gives each change exactly once.

use rand::prelude::*;

use crate::support::*;

/// Applies a stream to a copy of its table that has the rows' identities.
fn replay(stream: &str, copy: &str) -> String {
    format!("MERGE INTO {copy} AS c
         USING (SELECT * FROM {stream} WHERE NOT (metadata$action = 'DELETE' AND metadata$isupdate)) AS s
         ON c.id = s.metadata$row_id
         WHEN MATCHED AND s.metadata$action = 'DELETE' THEN DELETE
         WHEN MATCHED AND s.metadata$isupdate THEN UPDATE SET k = s.k, n = s.n
         WHEN MATCHED THEN UPDATE SET id = NULL
         WHEN NOT MATCHED AND s.metadata$action = 'INSERT' AND NOT s.metadata$isupdate
           THEN INSERT VALUES (s.metadata$row_id, s.k, s.n)
         WHEN NOT MATCHED THEN INSERT VALUES (NULL, s.k, s.n)")
}

/// A change that does not fit the copy writes a NULL key, which fails. A dynamic table sums each stream too.
#[test]
fn replaying_a_stream_rebuilds_its_table_through_rollbacks_and_kills() {
    const TABLES: [&str; 4] = ["t", "keyed", "keyless", "joined"];
    for seed in 0..setting("SEEDS", 2) {
        let (mut random, directory) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let mut server = Server::start(directory.path(), 2);
        server.client.sql("CREATE TABLE t RETENTION_TIME = 0 AS SELECT 1 AS k, 1 AS n;
             CREATE DYNAMIC TABLE keyed TARGET_LAG = '0 seconds' AS SELECT k, SUM(n) AS n FROM t GROUP BY k;
             CREATE DYNAMIC TABLE keyless TARGET_LAG = '20 ms' AS SELECT k % 2 AS k, n % 2 AS n FROM t;
             CREATE VIEW joined AS SELECT a.k, b.n FROM t a JOIN t b ON a.n = b.k WHERE a.k < 2 UNION ALL SELECT n, k FROM t");
        for table in TABLES {
            server.client.sql(&format!(
                "CREATE STREAM s_{table} ON TABLE {table} SHOW_INITIAL_ROWS = TRUE;
                 CREATE TABLE c_{table} (id VARCHAR PRIMARY KEY, k INT, n INT);
                 CREATE DYNAMIC TABLE d_{table} TARGET_LAG = '200 ms' AS
                   SELECT k, n, SUM(IFF(metadata$action = 'INSERT', 1, -1)) AS copies FROM s_{table} GROUP BY k, n HAVING copies <> 0" ));
        }
        for _ in 0..120 {
            let (k, n, table) = (
                random.random_range(0..5),
                random.random_range(0..4),
                TABLES.choose(&mut random).unwrap(),
            );
            let consume = replay(&format!("s_{table}"), &format!("c_{table}"));
            server.client.sql(&match random.random_range(0..20) {
                0..5 => format!("INSERT INTO t VALUES ({k}, {n}), ({k}, {n})"),
                5..8 => format!("UPDATE t SET n = {n}, k = (k + {n}) % 5 WHERE k = {k}"),
                8 | 9 => format!("DELETE FROM t WHERE k = {k} AND n <= {n}"),
                10..15 => consume,
                15 | 16 => format!("BEGIN; {consume}; DELETE FROM t WHERE n = {n}; COMMIT"),
                17 | 18 => format!("BEGIN; {consume}; ROLLBACK"),
                _ => {
                    let client = server.client.clone();
                    let racing = std::thread::spawn(move || {
                        drop(client.try_send("POST", "/v1/sql", &[], consume.as_bytes()))
                    });
                    std::thread::sleep(std::time::Duration::from_millis(
                        random.random_range(0..40),
                    ));
                    drop(server);
                    racing.join().unwrap();
                    server = Server::start(directory.path(), random.random_range(1..4));
                    continue;
                }
            });
        }
        for table in TABLES {
            let consume = replay(&format!("s_{table}"), &format!("c_{table}"));
            let rows =
                |from: &str| server.client.sql(&format!("SELECT k, n FROM {from} ORDER BY 1, 2"));
            server
                .client
                .sql(&format!("ALTER DYNAMIC TABLE keyed, keyless REFRESH; {consume}; {consume}"));
            assert_eq!(rows(&format!("c_{table}")), rows(table), "seed {seed}, {table}");
            let summed = server.client.sql(&format!(
                "ALTER DYNAMIC TABLE d_{table} REFRESH; SELECT * FROM d_{table} ORDER BY 1, 2"
            ));
            assert_eq!(
                summed,
                server.client.sql(&format!(
                    "SELECT k, n, COUNT(*) FROM {table} GROUP BY 1, 2 ORDER BY 1, 2"
                ))
            );
        }
    }
}

#[test]
fn racing_consumers_never_both_get_a_change() {
    let mut db = Db::new(2);
    db.run("CREATE TABLE t (n INT); CREATE TABLE got (n INT); CREATE STREAM s ON TABLE t");
    let scripts = [
        "INSERT INTO got SELECT n FROM s",
        "BEGIN; SELECT * FROM s; INSERT INTO got SELECT n FROM s; COMMIT",
    ];
    std::thread::scope(|scope| {
        for script in scripts.repeat(2) {
            let mut session = db.engine().session();
            scope.spawn(move || {
                for _ in 0..40 {
                    if let Err(error) = session.execute(script) {
                        assert_eq!(error.sqlstate(), "40001", "{error}");
                        session.execute("ROLLBACK").unwrap();
                    }
                }
            });
        }
        (1..=100).for_each(|n| drop(db.run(&format!("INSERT INTO t VALUES ({n})"))));
    });
    assert_eq!(
        db.rows(&format!("{}; SELECT COUNT(*), COUNT(DISTINCT n) FROM got", scripts[0])),
        ["100 100"]
    );
}

#[test]
fn whoever_waits_for_a_consumer_sees_all_that_it_did() {
    let consume = "INSERT INTO got SELECT n FROM s WHERE n NOT IN (SELECT n FROM got)";
    for waiting in [consume, "CREATE OR REPLACE STREAM s ON TABLE t AT (STREAM => 's')"] {
        let mut db = Db::new(1);
        db.run("CREATE TABLE t (n INT); CREATE TABLE got (n INT); CREATE STREAM s ON TABLE t");
        let (mut first, mut second) = (db.engine().session(), db.engine().session());
        first.execute(&format!("INSERT INTO t VALUES (1), (2); BEGIN; {consume}")).unwrap();
        db.run("INSERT INTO t VALUES (1), (3)");
        let waiter = std::thread::spawn(move || drop(second.execute(waiting).unwrap()));
        db.wait_for(
            "SELECT COUNT(*) FROM TABLE(QUERY_HISTORY()) WHERE execution_status = 'RUNNING'",
            &["2"],
        );
        first.execute("COMMIT").unwrap();
        waiter.join().unwrap();
        assert_eq!(db.rows("SELECT COUNT(*) FROM s"), [if waiting == consume { "0" } else { "2" }]);
        assert_eq!(db.rows(&format!("{consume}; SELECT n FROM got")), ["1", "2", "3"], "{waiting}");
    }
}

#[test]
fn a_consumer_of_a_stream_that_was_dropped_cannot_commit() {
    let mut db = Db::new(1);
    db.run("CREATE TABLE t (n INT); CREATE TABLE got (n INT); CREATE STREAM s ON TABLE t");
    let mut consumer = db.engine().session();
    consumer.execute("INSERT INTO t VALUES (1); BEGIN; INSERT INTO got SELECT n FROM s").unwrap();
    db.run("DROP STREAM s");
    assert_eq!(consumer.execute("COMMIT").unwrap_err().sqlstate(), "40001");
    assert_eq!(db.rows("SELECT COUNT(*) FROM got"), ["0"]);
}
