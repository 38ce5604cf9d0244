//! Warehouses of the server's own threads, and tables that move between warehouses of every kind.

use rand::prelude::*;

use crate::support::*;
use crate::workers::*;

/// Each reads the one before it, or the tables.
const TABLES: [(&str, &str); 4] = [
    ("joined", "SELECT a.k, a.x, b.y FROM a JOIN b USING (k)"),
    ("summed", "SELECT k, SUM(x * y) AS total, MAX(x) AS most FROM joined GROUP BY k"),
    (
        "ranked",
        "SELECT k, total, x FROM summed JOIN a USING (k) QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY x) <= 2",
    ),
    (
        "reached",
        "WITH RECURSIVE r (k) AS (SELECT MIN(k) FROM ranked UNION SELECT y FROM r JOIN b USING (k)) SELECT k FROM r",
    ),
];
const REBUILDS: &str = "SELECT refresh_trigger FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY()) WHERE refresh_action = 'REINITIALIZE'";

fn figure(db: &mut Db, warehouse: &str, column: &str) -> String {
    db.rows(&format!("SHOW WAREHOUSES LIKE '{warehouse}' ->> SELECT {column} FROM $1")).concat()
}

fn wander(seed: u64) {
    let (mut db, mut random) = (Db::new(2), StdRng::seed_from_u64(seed));
    let mut workers = [(); 3].map(|()| Worker::start());
    db.run(&format!(
        "CREATE WAREHOUSE w0 WORKERS = 1; CREATE WAREHOUSE w1 WORKERS = 2; CREATE WAREHOUSE w2 {};
         CREATE TABLE a (k INT, x INT); CREATE TABLE b (k INT, y INT)",
        addresses(&workers)
    ));
    for (number, (name, query)) in TABLES.iter().enumerate() {
        db.run(&format!(
            "CREATE DYNAMIC TABLE {name} TARGET_LAG = DOWNSTREAM WAREHOUSE = w{} AS {query}",
            (number + 2) % 3
        ));
    }
    db.run("CREATE STREAM changes ON DYNAMIC TABLE ranked; CREATE TABLE replayed (k INT, total INT, x INT, diff INT)");
    for step in 0..50 {
        let (warehouse, table) = (random.random_range(0..3), TABLES[random.random_range(0..4)].0);
        let event = match random.random_range(0..9) {
            0 | 1 => format!("ALTER WAREHOUSE w{warehouse} SUSPEND"),
            2 => format!("ALTER WAREHOUSE w{warehouse} RESUME"),
            3 => {
                format!("ALTER WAREHOUSE w{warehouse} SET WORKERS = {}", random.random_range(1..4))
            }
            4 => format!(
                "ALTER WAREHOUSE w2 SET {}",
                addresses(&workers[random.random_range(0..3)..])
            ),
            // There is no w3.
            5 | 6 => format!(
                "ALTER DYNAMIC TABLE {table} SET WAREHOUSE = w{}",
                random.random_range(0..4)
            ),
            7 => {
                workers[warehouse].kill();
                workers[warehouse] = Worker::at(&workers[warehouse].address);
                "SELECT 'a worker was killed'".to_owned()
            }
            _ => {
                db.restart(random.random_range(1..3));
                "SELECT 'the server was restarted'".to_owned()
            }
        };
        let before = db.rows("SELECT * FROM ranked");
        db.run(&event);
        let context = format!("seed {seed}, step {step}, after {event}");
        assert_eq!(db.rows("SELECT * FROM ranked"), before, "{context}");
        for _ in 0..random.random_range(0..4) {
            let (input, [k, value]) = (
                ["a", "b"][random.random_range(0..2)],
                [(); 2].map(|()| random.random_range(0..8)),
            );
            db.run(&match random.random_range(0..5) {
                0 => format!("DELETE FROM {input} WHERE k = {k}"),
                _ => format!("INSERT INTO {input} VALUES ({k}, {value}), ({value}, {k})"),
            });
        }
        // The server may be yet to see that a worker has gone.
        eventually(|| {
            let failure =
                db.try_run("ALTER DYNAMIC TABLE joined, summed, ranked, reached REFRESH").err();
            failure.inspect(|error| assert_eq!(error.sqlstate(), "58000", "{error}\n{context}"))
        });
        TABLES.iter().for_each(|(name, query)| {
            assert_eq!(db.rows(&format!("SELECT * FROM {name}")), db.rows(query), "{context}")
        });
        db.run("INSERT INTO replayed SELECT k, total, x, IFF(metadata$action = 'INSERT', 1, -1) FROM changes");
        assert_eq!(
            db.rows(
                "SELECT k, total, x, SUM(diff) FROM replayed GROUP BY ALL HAVING SUM(diff) <> 0"
            ),
            db.rows("SELECT k, total, x, COUNT(*) FROM ranked GROUP BY ALL"),
            "{context}"
        );
    }
}

#[test]
fn tables_and_streams_stay_right_as_warehouses_change() {
    with_secret("warehouses::tables_and_streams_stay_right_as_warehouses_change", || {
        (0..setting("SEEDS", 2)).for_each(wander)
    });
}

#[test]
fn an_idle_warehouse_suspends_and_a_change_resumes_it_from_its_checkpoints() {
    let mut db = Db::new(2);
    db.run(&format!(
        "CREATE WAREHOUSE w WORKERS = 2 AUTO_SUSPEND = 1;
         CREATE TABLE a AS SELECT n AS k, n AS x FROM {0}; CREATE TABLE b AS SELECT n AS k, 1 AS y FROM {0};
         CREATE DYNAMIC TABLE total TARGET_LAG = '200 ms' WAREHOUSE = w AS SELECT SUM(x * y) FROM a JOIN b USING (k)",
        numbered(20_000)
    ));
    for (change, total) in
        [("INSERT INTO b VALUES (7, 1)", "199990007"), ("INSERT INTO a VALUES (8, 1)", "199990008")]
    {
        db.wait_for("SHOW WAREHOUSES ->> SELECT state, memory_bytes FROM $1", &["SUSPENDED 0"]);
        let since = db.rows("SELECT CURRENT_TIMESTAMP()").concat();
        db.wait_for(
            &format!("SHOW DYNAMIC TABLES ->> SELECT data_timestamp > '{since}' FROM $1"),
            &["true"],
        );
        assert_eq!(figure(&mut db, "w", "state"), "SUSPENDED");
        // Nothing but a checkpoint can give it the old rows now.
        let segments = db.path("data/segments");
        std::fs::read_dir(segments)
            .unwrap()
            .for_each(|file| std::fs::remove_file(file.unwrap().path()).unwrap());
        db.run(change);
        db.wait_for("SELECT * FROM total", &[total]);
    }
    assert_eq!(db.rows(REBUILDS), ["CREATION"]);
}

#[test]
fn a_checkpoint_is_shared_out_whole_among_any_number_of_workers() {
    let (mut db, keys) = (Db::new(2), numbered(300));
    let query = "SELECT k, COUNT(*) AS pairs FROM a JOIN b USING (k) GROUP BY k";
    db.run(&format!(
        "CREATE WAREHOUSE w WORKERS = 4;
         CREATE TABLE a AS SELECT n AS k FROM {keys}; CREATE TABLE b AS SELECT n AS k FROM {keys};
         CREATE DYNAMIC TABLE paired TARGET_LAG = DOWNSTREAM WAREHOUSE = w AS {query}"
    ));
    for (workers, input) in [6, 2, 8, 4, 3, 9, 6, 1, 4].into_iter().zip(["a", "b"].iter().cycle()) {
        db.run(&format!(
            "ALTER WAREHOUSE w SUSPEND; ALTER WAREHOUSE w SET WORKERS = {workers};
             INSERT INTO {input} SELECT n FROM {keys}; ALTER DYNAMIC TABLE paired REFRESH"
        ));
        assert_eq!(db.rows("SELECT * FROM paired"), db.rows(query), "on {workers} workers");
    }
    assert_eq!(db.rows(REBUILDS), ["CREATION"]);
}

#[test]
fn a_warehouse_spills_past_its_own_memory_limit() {
    let mut db = Db::new(2);
    let query = "SELECT n, REPEAT('x', 2000) || n AS padding FROM t";
    db.run(&format!(
        "CREATE WAREHOUSE small MEMORY_LIMIT = '64MiB'; CREATE WAREHOUSE ample;
         CREATE TABLE t AS SELECT n FROM {};
         CREATE DYNAMIC TABLE squeezed TARGET_LAG = DOWNSTREAM WAREHOUSE = small AS {query};
         CREATE DYNAMIC TABLE roomy TARGET_LAG = DOWNSTREAM WAREHOUSE = ample AS {query}",
        numbered(25_000)
    ));
    let columns = "memory_bytes > 50000000, spilled_bytes > 0";
    assert_eq!(
        [figure(&mut db, "small", columns), figure(&mut db, "ample", columns)],
        ["true true", "true false"]
    );
    assert_eq!(db.rows("SELECT COUNT(DISTINCT padding) FROM squeezed"), ["25000"]);
    db.run("ALTER DYNAMIC TABLE squeezed UNSET WAREHOUSE");
    eventually(|| {
        Some(figure(&mut db, "small", "memory_bytes, spilled_bytes")).filter(|bytes| bytes != "0 0")
    });
}

#[test]
fn more_tables_than_a_warehouse_runs_at_once_all_refresh() {
    let mut db = Db::new(2);
    db.run("CREATE WAREHOUSE w WORKERS = 1; USE WAREHOUSE w; CREATE TABLE t (n INT)");
    let names = Vec::from_iter((0..40).map(|number| format!("d{number}")));
    names.iter().for_each(|name| {
        drop(db.run(&format!(
            "CREATE DYNAMIC TABLE {name} TARGET_LAG = DOWNSTREAM AS SELECT n FROM t"
        )))
    });
    for count in ["40", "80"] {
        db.run(&format!(
            "INSERT INTO t VALUES (1); ALTER DYNAMIC TABLE {} REFRESH",
            names.join(", ")
        ));
        assert_eq!(db.rows("SHOW DYNAMIC TABLES ->> SELECT SUM(rows) FROM $1"), [count]);
    }
}

#[test]
fn a_table_whose_owner_may_not_use_its_warehouse_does_nothing_there() {
    let mut db = Db::new(1);
    db.run(
        "CREATE ROLE r; GRANT ALL ON SCHEMA public TO r; USE ROLE r;
         CREATE TABLE t AS SELECT 1 AS n; CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM WAREHOUSE = w AS SELECT n FROM t;
         USE ROLE DEFAULT",
    );
    let notices =
        db.run("INSERT INTO t VALUES (2); CREATE WAREHOUSE w INITIALLY_SUSPENDED = TRUE").notices;
    assert!(notices[0].starts_with("dynamic table d cannot refresh"), "{notices:?}");
    db.restart(1);
    for statement in ["ALTER DYNAMIC TABLE d REFRESH", "EXPLAIN ANALYZE d"] {
        assert_eq!(db.try_run(statement).unwrap_err().sqlstate(), "42501");
    }
    assert_eq!(figure(&mut db, "w", "state"), "SUSPENDED");
    db.run("GRANT USAGE ON WAREHOUSE w TO r; ALTER DYNAMIC TABLE d REFRESH");
    assert!(
        db.run("ALTER DYNAMIC TABLE d SET WAREHOUSE = slip").notices[0]
            .contains("has not been created")
    );
}
