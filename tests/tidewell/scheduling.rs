//! Refreshes that nobody asks for.

use crate::support::*;

#[test]
fn a_chain_follows_its_source_fails_whole_and_heals_by_itself() {
    let mut db = Db::new(2);
    db.run(
        "CREATE TABLE t (n INT);
         CREATE DYNAMIC TABLE shares TARGET_LAG = DOWNSTREAM AS SELECT (12 / n)::INT AS share FROM t;
         CREATE DYNAMIC TABLE total TARGET_LAG = '100 ms' AS SELECT SUM(share) AS total FROM shares;
         CREATE DYNAMIC TABLE last TARGET_LAG = DOWNSTREAM AS SELECT total + 1 AS next FROM total;
         INSERT INTO t VALUES (2), (3)",
    );
    db.wait_for("SELECT * FROM last", &["11"]);

    db.run("INSERT INTO t VALUES (4), (0)");
    eventually(|| {
        Some(db.rows("SHOW DYNAMIC TABLES LIKE 'total'"))
            .filter(|row| !row[0].contains("division by zero, for the row with n = 0"))
    });
    assert_eq!(db.rows("SELECT * FROM shares"), ["4", "6"]);
    db.restart(3);
    assert_eq!(db.rows("SELECT * FROM last"), ["11"]);
    db.run("DELETE FROM t WHERE n = 0");
    db.wait_for("SELECT * FROM last", &["14"]);
}

#[test]
fn a_table_never_mixes_two_times_of_its_inputs() {
    let mut db = Db::new(2);
    db.run(
        "CREATE TABLE accounts AS SELECT * FROM (VALUES (1, 100), (2, 0)) AS v (id, balance);
         CREATE DYNAMIC TABLE one TARGET_LAG = '0 seconds' AS SELECT balance FROM accounts WHERE id = 1;
         CREATE DYNAMIC TABLE two TARGET_LAG = '1 hour' AS SELECT balance FROM accounts WHERE id = 2;
         CREATE DYNAMIC TABLE both_sides TARGET_LAG = '5 ms' AS
             SELECT one.balance + two.balance AS total, two.balance AS moved FROM one, two",
    );
    let mut writer = db.engine().session();
    let transfer = "UPDATE accounts SET balance = balance + IFF(id = 1, -1, 1);".repeat(100);
    std::thread::scope(|scope| {
        scope.spawn(|| writer.execute(&transfer).unwrap());
        eventually(|| {
            let rows = db.rows("SELECT * FROM both_sides");
            assert!(rows.len() == 1 && rows[0].starts_with("100 "), "{rows:?}");
            Some(rows).filter(|rows| rows != &["100 100"])
        });
    });
}

#[test]
fn a_table_with_a_long_lag_waits() {
    let mut db = Db::new(1);
    db.run(
        "CREATE TABLE t (n INT);
         CREATE DYNAMIC TABLE slow TARGET_LAG = '1 day' AS SELECT * FROM t;
         CREATE DYNAMIC TABLE unread TARGET_LAG = DOWNSTREAM AS SELECT * FROM t;
         CREATE DYNAMIC TABLE fast TARGET_LAG = '10 ms' AS SELECT * FROM t;
         INSERT INTO t VALUES (1)",
    );
    db.wait_for("SELECT * FROM fast", &["1"]);
    assert!(db.rows("SELECT * FROM slow UNION ALL SELECT * FROM unread").is_empty());
}

#[test]
fn a_runaway_recursion_fails_cleanly_and_heals() {
    let mut db = Db::new(2);
    let walk = "WITH RECURSIVE walk (at) AS (SELECT 1 UNION ALL SELECT target FROM walk JOIN edges ON source = at)
                SELECT COUNT(*) AS steps FROM walk";
    db.run(&format!(
        "CREATE TABLE edges AS SELECT 1 AS source, 2 AS target FROM TABLE(GENERATOR(ROWCOUNT => 4000));
         CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL AS {walk};
         INSERT INTO edges SELECT 2, 1 FROM edges"
    ));
    for statement in ["ALTER DYNAMIC TABLE v REFRESH", walk] {
        assert_eq!(db.try_run(statement).unwrap_err().sqlstate(), "54001");
    }
    assert_eq!(db.rows("SELECT * FROM v"), ["4001"]);
    db.run("DELETE FROM edges WHERE source = 2");
    db.check("v", walk, "after the cycle is gone");
}

/// Far more pairs than any machine gets through before the test cancels it.
const ENDLESS: &str = "SELECT COUNT_IF((a.n + b.n) % 7 = 0) AS pairs FROM big AS a, big AS b WHERE a.n % 40 = b.n % 40";

fn executing(db: &mut Db, table: &str) -> String {
    let query = format!(
        "SELECT query_id FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY(name => '{table}'))
         WHERE state = 'EXECUTING' AND progress_percent > 0"
    );
    eventually(|| db.rows(&query).is_empty().then_some("no progress"));
    db.rows(&query).remove(0)
}

#[test]
fn a_long_build_holds_nothing_up_and_can_be_cancelled() {
    let mut db = Db::new(2);
    db.run(
        "CREATE TABLE big AS SELECT SEQ4() AS n FROM TABLE(GENERATOR(ROWCOUNT => 400000));
         CREATE TABLE small AS SELECT 1 AS n;
         CREATE DYNAMIC TABLE v TARGET_LAG = '50 ms' AS SELECT COUNT(*) AS pairs FROM small;
         CREATE DYNAMIC TABLE after_v TARGET_LAG = '50 ms' AS SELECT * FROM v",
    );
    let mut builder = db.engine().session();
    std::thread::scope(|scope| {
        let build = scope
            .spawn(|| builder.execute(&format!("CREATE OR REPLACE DYNAMIC TABLE v AS {ENDLESS}")));
        let id = executing(&mut db, "v");
        db.run(
            "INSERT INTO small VALUES (2); CREATE DYNAMIC TABLE other AS SELECT MAX(n) FROM small",
        );
        db.wait_for("SELECT * FROM after_v", &["2"]);
        db.run(&format!("SELECT SYSTEM$CANCEL_QUERY('{id}')"));
        assert_eq!(build.join().unwrap().unwrap_err().sqlstate(), "57014");
    });
    assert_eq!(
        db.rows(
            "SELECT name FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY()) WHERE state = 'CANCELLED'"
        ),
        ["V"]
    );
    db.run("INSERT INTO small VALUES (3)");
    db.wait_for("SELECT * FROM after_v", &["3"]);
}

#[test]
fn a_slow_table_holds_up_only_its_dependants_and_says_so() {
    let mut db = Db::new(2);
    db.run(&format!(
        "CREATE TABLE raw (n INT);
         CREATE DYNAMIC TABLE big TARGET_LAG = DOWNSTREAM AS SELECT * FROM raw;
         CREATE DYNAMIC TABLE slow TARGET_LAG = '100 ms' AS {ENDLESS};
         CREATE DYNAMIC TABLE sibling TARGET_LAG = '100 ms' AS SELECT COUNT(*) AS n FROM big;
         CREATE DYNAMIC TABLE last TARGET_LAG = '100 ms' AS SELECT * FROM slow, sibling;
         INSERT INTO raw SELECT SEQ4() FROM TABLE(GENERATOR(ROWCOUNT => 400000))"
    ));
    executing(&mut db, "slow");
    db.run("INSERT INTO raw VALUES (0)");
    db.wait_for("SELECT * FROM sibling", &["400001"]);
    db.wait_for(
        "SELECT name, reason FROM TABLE(DYNAMIC_TABLE_LAG()) WHERE name IN ('SLOW', 'LAST')",
        &["LAST WAITING_FOR_UPSTREAM", "SLOW COMPUTING"],
    );
    assert_eq!(db.rows("SELECT * FROM slow UNION ALL SELECT n FROM last"), ["0", "0"]);
    db.run("DROP DYNAMIC TABLE slow; CREATE DYNAMIC TABLE slow AS SELECT 1 AS pairs");
    db.wait_for("SELECT * FROM last", &["1 400001"]);
}

#[test]
fn a_refresh_that_overruns_its_lag_keeps_its_profile() {
    let mut db = Db::new(2);
    db.run("CREATE TABLE t (n INT);
         CREATE DYNAMIC TABLE v TARGET_LAG = '10 ms' AS SELECT n % 3 AS k, MEDIAN(n) AS middle FROM t GROUP BY 1");
    let slow = "SELECT query_id FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY()) WHERE has_profile AND refresh_action = 'INCREMENTAL' LIMIT 1";
    // However fast the machine is, some batch is large enough.
    let mut rows = 50_000;
    while db.rows(slow).is_empty() {
        rows *= 2;
        db.run(&format!("INSERT INTO t SELECT SEQ4() FROM TABLE(GENERATOR(ROWCOUNT => {rows})); ALTER DYNAMIC TABLE v REFRESH"));
    }
    db.restart(1);
    let found = db.rows(&format!("SET id = ({slow});
         SELECT rows >= 100000, time_ms > 0 FROM TABLE(GET_QUERY_OPERATOR_STATS($id)) WHERE operator LIKE '%Scan t%'"));
    assert_eq!(found, ["true true"]);
}

#[test]
fn readers_see_one_definition_or_the_other_while_a_table_is_replaced() {
    let mut db = Db::new(2);
    let define = |factor: u32| {
        format!(
            "CREATE OR REPLACE DYNAMIC TABLE v TARGET_LAG = '0 seconds' AS
             SELECT n, n * {factor} AS scaled, {factor} AS factor{} FROM t;",
            if factor.is_multiple_of(2) { ", 'wide' AS extra" } else { "" }
        )
    };
    db.run(&format!("CREATE TABLE t AS SELECT 1 AS n; {}
         CREATE DYNAMIC TABLE checked TARGET_LAG = '0 seconds' AS
           SELECT COUNT(DISTINCT factor) AS factors, SUM(scaled) = SUM(n) * MAX(factor) AS is_whole, MAX(factor) AS factor,
                  COUNT(*) = (SELECT COUNT(*) FROM t) AS is_in_step
           FROM v", define(1)));
    let [mut definer, mut writer] = [(); 2].map(|()| db.engine().session());
    std::thread::scope(|scope| {
        scope.spawn(|| definer.execute(&(2..=30).map(define).collect::<String>()).unwrap());
        scope.spawn(|| writer.execute(&"INSERT INTO t VALUES (3);".repeat(150)).unwrap());
        eventually(|| {
            assert_eq!(
                db.rows("SELECT COUNT(DISTINCT factor), BOOLAND_AGG(scaled = n * factor) FROM v"),
                ["1 true"]
            );
            let row =
                db.rows("SELECT factors, is_whole, is_in_step, factor FROM checked").remove(0);
            assert!(row.starts_with("1 true true "), "{row}");
            Some(row).filter(|row| !row.ends_with(" 30"))
        });
    });
    db.check("checked", "SELECT 1, TRUE, 30, TRUE", "at the end");
}

#[test]
fn an_exported_schema_defines_the_same_objects() {
    let mut db = Db::new(1);
    db.run(&format!(r#"CREATE DATABASE d COMMENT = 'it''s \\ mine';
         CREATE TRANSIENT TABLE "odd ""name" ("select" INT IDENTITY(3, -1) COMMENT 'a', b VARCHAR(3) DEFAULT 'x', PRIMARY KEY (b, "select")) CLUSTER BY (b) APPEND_ONLY = TRUE;
         CREATE FUNCTION z_twice(n INT) RETURNS INT STRICT AS $$ n * LENGTH('\\') $$;
         CREATE VIEW y (n) AS SELECT z_twice("select") FROM "odd ""name";
         CREATE DYNAMIC TABLE x SCHEDULER = DISABLE FROZEN WHERE (n < 0) AS SELECT * FROM y;
         CREATE STAGE s URL = 'file://{}' FILE_FORMAT = (TYPE = CSV NULL_IF = ('', 'x'));
         CREATE PIPE p AS COPY INTO "odd ""name" FROM @s/nothing/;
         CREATE SCHEMA other RETENTION_TIME = 3;
         CREATE MATERIALIZED VIEW a AS SELECT * FROM public.x"#, db.directory.path().display()));
    let export = "SELECT GET_DDL('database', 'd')";
    let script = db.rows(export).remove(0);
    let mut other = Db::new(1);
    other.run(&script);
    assert_eq!(other.rows(export), [script]);
}

#[test]
fn fresh_reads_and_definitions_hold_while_others_redefine() {
    let mut db = Db::new(2);
    let define = |name: &str, zero: &str| {
        format!(
            "CREATE OR ALTER DYNAMIC TABLE {name} TARGET_LAG = '1 day' AS SELECT COUNT(*) + {zero} AS n FROM t;"
        )
    };
    db.run(&format!(
        "CREATE TABLE t (n INT); {} {} SET MAX_STALENESS = '0 seconds'",
        define("a", "0"),
        define("b", "0")
    ));
    let scripts = [
        "ALTER DYNAMIC TABLE a SWAP WITH b;".repeat(300),
        (define("c", "1") + "CREATE DYNAMIC TABLE IF NOT EXISTS d AS SELECT 1 AS n;").repeat(40),
        ("CREATE DYNAMIC TABLE IF NOT EXISTS d AS SELECT 1 AS n;".to_owned() + &define("c", "2"))
            .repeat(40),
    ];
    std::thread::scope(|scope| {
        for script in &scripts {
            let mut session = db.engine().session();
            scope.spawn(move || session.execute(script).unwrap());
        }
        for _ in 0..100 {
            assert_eq!(
                db.rows("INSERT INTO t VALUES (1); SELECT n = (SELECT COUNT(*) FROM t) FROM a"),
                ["true"]
            );
        }
    });
    let ddl = db.rows("SELECT GET_DDL('table', 'c')").remove(0);
    db.check("c", ddl.split_once("\nAS ").unwrap().1, "after the race");
}

#[test]
fn a_cancelled_query_stops_inside_its_join() {
    let mut db = Db::new(2);
    db.run("CREATE TABLE big AS SELECT MD5(SEQ4()::VARCHAR) AS s FROM TABLE(GENERATOR(ROWCOUNT => 90000))");
    let mut builder = db.engine().session();
    std::thread::scope(|scope| {
        let create = "CREATE DYNAMIC TABLE v REFRESH_MODE = FULL AS SELECT COUNT(*) FROM big a JOIN big b ON MD5(a.s || b.s) < '0000001'";
        let build = scope.spawn(|| builder.execute(create));
        let id = executing(&mut db, "v");
        db.run(&format!("SELECT SYSTEM$CANCEL_QUERY('{id}')"));
        assert_eq!(build.join().unwrap().unwrap_err().sqlstate(), "57014");
    });
}
