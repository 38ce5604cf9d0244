//! Rows enter and age out with no change to their table, and a FULL table follows what cannot be kept.

use crate::support::*;

const CONDITIONS: [&str; 8] = [
    "SELECT id FROM t WHERE at >= CURRENT_TIMESTAMP() - INTERVAL '300 milliseconds'",
    "SELECT id FROM t WHERE at BETWEEN DATEADD(ms, -400, CURRENT_TIMESTAMP) AND CURRENT_TIMESTAMP()",
    "SELECT id FROM t WHERE at IS NULL OR at < SYSDATE()",
    "SELECT id FROM t WHERE DATEDIFF(millisecond, at, CURRENT_TIMESTAMP()) < id * 10",
    "SELECT id FROM t WHERE DATE_TRUNC(second, at) = DATE_TRUNC(second, CURRENT_TIMESTAMP())",
    "SELECT id FROM t WHERE at + INTERVAL '1 month' > DATEADD(month, 1, CURRENT_TIMESTAMP()) AND at::DATE > CURRENT_DATE() - 30",
    "SELECT id % 2 AS odd, COUNT_IF(at > CURRENT_TIMESTAMP()) AS ahead, MAX(id) AS last FROM t GROUP BY 1",
    "WITH p AS (SELECT CURRENT_TIMESTAMP() AS now) SELECT a.id, b.id AS next FROM p, t a LEFT JOIN t b ON b.id = a.id + 1 WHERE b.at <= now",
];

#[test]
fn a_table_equals_its_query_with_the_clock_at_its_frontier() {
    let mut db = Db::new(2);
    db.run("CREATE TABLE t (id INT, at TIMESTAMP); INSERT INTO t VALUES (0, NULL)");
    for (index, query) in CONDITIONS.iter().enumerate() {
        db.run(&format!("CREATE DYNAMIC TABLE v{index} TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL AS {query}"));
    }
    for step in 0..16 {
        match step {
            0 | 3 | 6 => db.run("INSERT INTO t SELECT SEQ4() + 1, DATEADD(ms, SEQ4() * 50 - 500, SYSDATE()) FROM TABLE(GENERATOR(ROWCOUNT => 60))"),
            4 | 8 => db.run(&format!("DELETE FROM t WHERE id % 5 = {}", step % 5)),
            10 => (db.restart(3), db.run("UPDATE t SET at = at + INTERVAL '1 second' WHERE id % 3 = 0")).1,
            _ => db.run("SELECT 1"),
        };
        for (index, query) in CONDITIONS.iter().enumerate() {
            let now = format!(
                "TO_TIMESTAMP_LTZ({}, 6)",
                db.run(&format!("ALTER DYNAMIC TABLE v{index} REFRESH")).timestamp
            );
            let stopped = ["CURRENT_TIMESTAMP()", "CURRENT_TIMESTAMP", "SYSDATE()"]
                .iter()
                .fold(query.to_string(), |query, clock| query.replace(clock, &now));
            assert_eq!(db.rows(&format!("SELECT * FROM v{index}")), db.rows(&stopped), "{query}");
        }
    }
    db.wait_for("ALTER DYNAMIC TABLE v0 REFRESH; SELECT * FROM v0", &[]);
}

#[test]
fn a_full_refresh_stores_only_the_difference() {
    let mut db = Db::new(2);
    let created = db.run(
        "CREATE TABLE t AS SELECT * FROM VALUES (1), (2), (2);
         CREATE DYNAMIC TABLE asked TARGET_LAG = DOWNSTREAM REFRESH_MODE = FULL AS SELECT * FROM t;
         CREATE DYNAMIC TABLE after_it TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL AS SELECT SUM(column1) AS n FROM asked;
         CREATE DYNAMIC TABLE stamped TARGET_LAG = DOWNSTREAM AS SELECT IFF(column1 = 1, CURRENT_TIMESTAMP(), NULL) AS at FROM t",
    );
    assert!(
        created
            .notices
            .iter()
            .any(|notice| notice.contains("in full") && notice.contains("CURRENT_TIMESTAMP")),
        "{created:?}"
    );
    let mut refresh = |script: &str| {
        let row = cells(&db.run(script).rows[0]);
        format!("{} {}", row[4], row[1])
    };
    assert_eq!(
        refresh("ALTER DYNAMIC TABLE stamped REFRESH"),
        r#"FULL {"insertedRows":1,"deletedRows":1}"#
    );
    assert_eq!(refresh("ALTER DYNAMIC TABLE asked REFRESH"), "NO_DATA No new data");
    assert_eq!(
        refresh("INSERT INTO t VALUES (2); ALTER DYNAMIC TABLE asked REFRESH"),
        r#"FULL {"insertedRows":1,"deletedRows":0}"#
    );
    db.restart(1);
    assert_eq!(db.rows("DELETE FROM t WHERE column1 = 1; ALTER DYNAMIC TABLE after_it REFRESH; SELECT * FROM after_it"), ["6"]);
}
