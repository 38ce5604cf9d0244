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
