//! Joins that share an index while they refresh at different times, and lookups by a declared one.

use crate::query_generator::Generator;
use crate::support::*;
use rand::prelude::*;

const JOINS: [&str; 9] = [
    "SELECT a.x, b.x AS other FROM a JOIN b USING (k)",
    "SELECT a.s, b.s AS other FROM a JOIN b USING (k) WHERE b.x > 10",
    "SELECT a.x FROM a JOIN b USING (k) WHERE b.s = 'p' AND a.x < 20",
    "SELECT one.x, other.s FROM a AS one JOIN a AS other ON one.k = other.k",
    "SELECT b.x, c.n FROM b LEFT JOIN counts AS c USING (k)",
    "SELECT b.x FROM b JOIN (SELECT x % 3 AS k FROM a) USING (k)",
    "SELECT b.s, COUNT(*) AS n, AVG(a.x) AS mean, MIN(a.s) AS low FROM a JOIN b USING (k) GROUP BY 1",
    "SELECT a.s, c.n, SUM(a.x) AS total, VARIANCE(a.x) AS spread FROM a LEFT JOIN b USING (k) JOIN counts AS c ON c.k = b.x GROUP BY 1, 2",
    "SELECT COUNT(a.x) AS n, MAX(a.x) AS high FROM a WHERE k IN (SELECT x FROM b)",
];

#[test]
fn joins_at_any_pace_equal_their_queries() {
    for seed in 0..setting("SEEDS", 2) {
        let (mut generator, mut db) = (Generator::new(seed), Db::new(2 + seed as usize % 2));
        db.run(
            "CREATE TABLE a (k INT, x INT, s VARCHAR); CREATE TABLE b CLONE a; CREATE INDEX ON b (k);
             CREATE DYNAMIC TABLE counts TARGET_LAG = DOWNSTREAM AS SELECT k, COUNT(*) AS n FROM a GROUP BY k;
             CREATE INDEX ON counts (n)",
        );
        for step in 0..36 {
            if let Some(query) = JOINS.get(step) {
                let lag =
                    ["'0 seconds'", "'1 hour'", "'1 hour'"].choose(&mut generator.random).unwrap();
                db.run(&format!("CREATE DYNAMIC TABLE v{step} TARGET_LAG = {lag} AS {query}"));
            }
            db.run(&[generator.change(), generator.change()].join(";"));
            if step == 25 {
                db.restart(1);
            }
            for (number, query) in JOINS
                .iter()
                .enumerate()
                .take(step + 1)
                .filter(|_| generator.random.random_ratio(1, 3))
            {
                db.check(&format!("v{number}"), query, &format!("seed {seed}, step {step}"));
            }
            db.run("ALTER DYNAMIC TABLE counts REFRESH");
            for lookup in ["b WHERE k", "counts WHERE n"] {
                let [found, scanned] = ["", "+ 0"].map(|twist| {
                    db.rows(&format!("SELECT * FROM {lookup} {twist} = {}", step % 3))
                });
                assert_eq!(found, scanned, "seed {seed}, step {step}");
            }
        }
    }
}

#[test]
fn a_key_with_very_many_matches_is_joined_in_turns() {
    let mut db = Db::new(2);
    let query =
        "SELECT many.x + few.x AS x FROM many JOIN few USING (k) WHERE (many.x + few.x) % 1000 = 0";
    db.run(&format!(
        "CREATE TABLE many AS SELECT SEQ4() % 2 AS k, SEQ4() AS x FROM TABLE(GENERATOR(ROWCOUNT => 3000));
         CREATE TABLE few (k INT, x INT); CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS {query};
         INSERT INTO few SELECT k, x FROM many WHERE x < 150"
    ));
    db.check("v", query, "");
}

#[test]
fn a_lookup_reads_no_file_and_sees_its_own_transaction() {
    let mut db = Db::new(2);
    db.run(
        "CREATE TABLE t AS SELECT SEQ4() % 1000 AS k, SEQ4() AS x FROM TABLE(GENERATOR(ROWCOUNT => 3000));
         CREATE DYNAMIC TABLE d AS SELECT x, k FROM t; CREATE INDEX ON t (k); CREATE INDEX ON d (k)",
    );
    let scanned =
        "SELECT partitions_scanned FROM TABLE(QUERY_HISTORY()) WHERE query_id = LAST_QUERY_ID()";
    for table in ["t", "d"] {
        assert_eq!(db.rows(&format!("SELECT x FROM {table} WHERE k = 7")), ["1007", "2007", "7"]);
        assert_eq!(db.rows(scanned), ["0"], "{table}");
    }
    assert_eq!(
        db.rows("BEGIN; DELETE FROM t WHERE k = 7 AND x > 7; SELECT x FROM t WHERE k = 7"),
        ["7"]
    );
    assert_eq!(db.rows("ROLLBACK; SELECT COUNT(*) FROM t WHERE k = 7"), ["3"]);
}
