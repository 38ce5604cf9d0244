//! The data directory.

use crate::support::*;

/// The numbers below 10 to the power of `digits`.
fn numbers(digits: u32) -> String {
    let places =
        (0..digits).map(|d| (format!("d{d}.n * {}", 10_u64.pow(d)), format!("digits AS d{d}")));
    let (terms, tables): (Vec<_>, Vec<_>) = places.unzip();
    format!(
        "WITH digits (n) AS (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)) SELECT {} AS n FROM {}",
        terms.join(" + "),
        tables.join(", ")
    )
}

fn data_files(db: &Db) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(db.path("data/segments"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn bytes(db: &mut Db, table: &str) -> u64 {
    db.run(&format!("SELECT active_bytes + time_travel_bytes FROM information_schema.table_storage_metrics WHERE table_name = '{table}'")).rows[0][0].as_ref().unwrap().parse().unwrap()
}

#[test]
fn one_process_owns_a_directory() {
    let db = Db::new(1);
    assert_eq!(tidewell::Engine::open(db.path("data")).err().unwrap().sqlstate(), "55006");
}

#[test]
fn concurrent_updates_lose_nothing() {
    let mut db = Db::new(2);
    db.run("CREATE TABLE t AS SELECT 0 AS n");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let mut session = db.engine().session();
            scope.spawn(move || session.execute(&"UPDATE t SET n = n + 1;".repeat(25)).unwrap());
        }
    });
    assert_eq!(db.rows("SELECT * FROM t"), ["100"]);
}

#[test]
fn files_hold_large_tables_and_go_with_them() {
    let mut db = Db::new(2);
    let query = "SELECT n % 1000 AS bucket, MIN(n) AS low, COUNT(*) AS n FROM t GROUP BY 1";
    db.run(&format!("CREATE TABLE t AS {}; CREATE DYNAMIC TABLE v AS {query}", numbers(5)));
    db.run("DELETE FROM t WHERE n % 2 = 0; UPDATE t SET n = -n WHERE n % 3 = 0");
    db.check("v", query, "after changes");
    db.close();
    let orphan = db.path("data/segments/999999.parquet");
    std::fs::write(&orphan, "left by a crash").unwrap();
    db.restart(3);
    assert!(!orphan.exists() && !data_files(&db).is_empty());
    assert_eq!(db.rows("SELECT COUNT(*), MIN(n), MAX(n) FROM t"), ["50000 -99999 99997"]);
    db.check("v", query, "after a restart");
    db.run("ALTER DATABASE tidewell SET DATA_RETENTION_TIME_IN_DAYS = 0; DROP DYNAMIC TABLE v; DROP TABLE t");
    eventually(|| data_files(&db).pop());
}

#[test]
fn merging_small_commits_keeps_row_ids_and_times() {
    let mut db = Db::new(2);
    let query = "SELECT COUNT(*) AS n, SUM(n) AS total, MAX(n) AS high FROM t";
    db.run(&format!(
        "CREATE TABLE t (n INT); CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS {query}"
    ));
    db.run("INSERT INTO t VALUES (0), (0); DELETE FROM t");
    let one_commit = bytes(&mut db, "t") / 2;
    for n in 1..=100 {
        db.run(&format!(
            "INSERT INTO t VALUES ({n}), ({n}); UPDATE t SET n = n + 1000 WHERE n = {}",
            n - 1
        ));
        if n == 90 {
            db.check("v", query, "before merging");
        }
    }
    eventually(|| Some(bytes(&mut db, "t")).filter(|bytes| *bytes > 100 * one_commit));
    db.run("DELETE FROM t WHERE n = 1050");
    assert_eq!(db.rows("ALTER DYNAMIC TABLE v REFRESH")[0].rsplit(' ').next(), Some("INCREMENTAL"));
    assert_eq!(db.rows("SELECT * FROM v"), ["198 206000 1099"]);
    db.restart(1);
    assert_eq!(db.rows(query), ["198 206000 1099"]);
}

#[test]
fn history_is_summed_once_no_dataflow_needs_it() {
    let mut db = Db::new(2);
    db.run("ALTER SCHEMA public SET DATA_RETENTION_TIME_IN_DAYS = 0");
    db.run(&format!("CREATE TABLE t AS {}; DELETE FROM t WHERE n = 0", numbers(3)));
    db.run("CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS SELECT n, n % 2 AS odd FROM t");
    let sizes = |db: &mut Db| [bytes(db, "t"), bytes(db, "v")];
    let at_first = sizes(&mut db);
    for _ in 0..5 {
        let refreshed = db.rows("UPDATE t SET n = n + 1000; ALTER DYNAMIC TABLE v REFRESH");
        assert!(refreshed[0].ends_with("INCREMENTAL"), "{refreshed:?}");
    }
    eventually(|| {
        Some(sizes(&mut db)).filter(|now| now[0] > 8 * at_first[0] || now[1] > 4 * at_first[1])
    });
    db.run("DELETE FROM t WHERE n > 5002");
    db.restart(1);
    assert_eq!(db.rows("SELECT COUNT(*), MIN(n) FROM v"), ["999 5001"]);
    assert_eq!(db.rows("ALTER DYNAMIC TABLE v REFRESH; SELECT * FROM v"), ["5001 1", "5002 0"]);
}

#[test]
fn a_clone_shares_files_until_the_last_owner_is_gone() {
    let mut db = Db::new(1);
    db.run(&format!("CREATE TABLE t RETENTION_TIME = 0 AS {}", numbers(5)));
    let files = data_files(&db);
    db.run("CREATE TABLE copy CLONE t; DELETE FROM copy WHERE n < 10");
    db.restart(1);
    db.run("DROP TABLE t");
    assert_eq!(data_files(&db), files);
    db.restart(2);
    assert_eq!(db.rows("SELECT COUNT(*), MIN(n) FROM copy"), ["99990 10"]);
    db.run("DROP TABLE copy");
    eventually(|| data_files(&db).pop());
}

#[test]
fn clustering_orders_the_files_and_scans_pass_over_them() {
    let mut db = Db::new(2);
    db.run("CREATE TABLE t AS
            SELECT DATEADD(minute, SEQ4() * 7919 % 200000, '2026-01-01'::TIMESTAMP) AS at, SEQ4() AS n
            FROM TABLE(GENERATOR(ROWCOUNT => 200000));
         INSERT INTO t VALUES (NULL, -1)");
    let conditions = [
        "at::DATE = '2026-02-03'",
        "DATE_TRUNC('month', at) <= '2026-01-01'",
        "at BETWEEN '2026-03-01' AND '2026-03-02' AND n > 5",
        "at IN ('2026-01-02', '2026-01-03')",
    ];
    let measure = |db: &mut Db, condition: &str| {
        let rows = db.rows(&format!("SELECT COUNT(*), SUM(n) FROM t WHERE {condition}"));
        let share = db.rows("SELECT partitions_scanned / partitions_total FROM TABLE(QUERY_HISTORY()) WHERE query_id = LAST_QUERY_ID()");
        (rows, share[0].parse::<f64>().unwrap())
    };
    let before = conditions.map(|condition| measure(&mut db, condition));
    assert!(before.iter().all(|(_, share)| *share == 1.0), "{before:?}");
    db.run("ALTER TABLE t CLUSTER BY (at::DATE)");
    for (condition, (rows, _)) in conditions.iter().zip(before) {
        eventually(|| Some(measure(&mut db, condition)).filter(|(_, share)| *share > 0.35));
        assert_eq!(measure(&mut db, condition).0, rows);
    }
    // The rows have kept their ids through the sort, and through row groups that are passed over.
    db.run("DELETE FROM t WHERE at::DATE = '2026-04-01'; ALTER TABLE t RECLUSTER");
    db.restart(1);
    assert_eq!(db.rows("SELECT COUNT(*), COUNT_IF(at::DATE = '2026-04-01') FROM t"), ["198561 0"]);
}

#[test]
fn a_row_that_can_fail_is_never_passed_over() {
    let mut db = Db::new(1);
    db.run("CREATE TABLE t AS SELECT SEQ4() AS id, SEQ4() AS x FROM TABLE(GENERATOR(ROWCOUNT => 50000)); DELETE FROM t WHERE id = 9");
    let conditions = [
        "(10 / x > 1 AND id > 1000000) OR id > 2000000",
        "CASE WHEN 10 / x > 1 AND id > 1000000 THEN id > 0 ELSE FALSE END",
        "10 / x > 1 AND id > 1000000",
        "id > 2000000 OR (id > 1000000 AND 10 / x > 1)",
    ];
    let queries = conditions.map(|condition| format!("SELECT id FROM t WHERE {condition}"));
    for (index, query) in queries.iter().enumerate() {
        db.run(&format!("CREATE DYNAMIC TABLE v{index} TARGET_LAG = DOWNSTREAM INITIALIZE = ON_SCHEDULE AS {query}"));
        db.check(&format!("v{index}"), query, "with the row");
    }
    db.run("DELETE FROM t WHERE x = 0");
    queries
        .iter()
        .enumerate()
        .for_each(|(index, query)| db.check(&format!("v{index}"), query, "without it"));
}

#[test]
fn nothing_comes_before_a_table_was_made() {
    let mut db = Db::new(1);
    db.run("CREATE TABLE source AS SELECT 1 AS n; CREATE STREAM s ON TABLE source");
    for how in ["(n INT)", "AS SELECT 1 AS n", "AS SELECT n FROM s", "CLONE source"] {
        db.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t {how}; SET made = LAST_QUERY_ID()"
        ));
        db.run("SELECT * FROM t AT (STATEMENT => $made)");
        let before = db.try_run("SELECT * FROM t BEFORE (STATEMENT => $made)");
        assert_eq!(before.unwrap_err().sqlstate(), "55000", "{how}");
    }
}
