//! Inputs so large that a dataflow keeps neither a join's large side nor its own rows, and that a query filters its scans.

use crate::support::*;
use rand::prelude::*;

const QUERIES: [&str; 8] = [
    "SELECT id, x * 2 AS twice FROM facts WHERE x % 7 <> 0",
    "SELECT id, name FROM facts JOIN names USING (k)",
    "SELECT id, name, colour FROM facts LEFT JOIN names USING (k) LEFT JOIN colours USING (x)",
    "SELECT name, COUNT(*) AS n, SUM(x) AS total FROM facts JOIN names USING (k) GROUP BY name",
    "SELECT id FROM facts WHERE k IN (SELECT k FROM names WHERE name < 'n3')",
    "SELECT id FROM facts WHERE NOT EXISTS (SELECT 1 FROM names WHERE names.k = facts.k)",
    "SELECT id, SUM(x) OVER (PARTITION BY k ORDER BY id, x) AS running FROM facts",
    "SELECT id + 1 AS id, twice FROM v0",
];

fn loaded(workers: usize) -> Db {
    let mut db = Db::new(workers);
    db.run(
        "CREATE TABLE facts AS SELECT SEQ4() AS id, NULLIF(SEQ4() % 500, 7) AS k, SEQ4() % 41 AS x
             FROM TABLE(GENERATOR(ROWCOUNT => 120000));
         CREATE TABLE names AS SELECT SEQ4() % 400 AS k, 'n' || SEQ4() % 9 AS name FROM TABLE(GENERATOR(ROWCOUNT => 420));
         CREATE TABLE colours AS SELECT SEQ4() AS x, 'c' || SEQ4() AS colour FROM TABLE(GENERATOR(ROWCOUNT => 30))",
    );
    db
}

#[track_caller]
fn check(db: &mut Db, table: &str, query: &str, context: &str) {
    db.run(&format!("ALTER DYNAMIC TABLE {table} REFRESH"));
    let [kept, computed] = [table, &format!("({query})")]
        .map(|rows| db.rows(&format!("SELECT COUNT(*), HASH_AGG(*) FROM {rows}")));
    assert_eq!(kept, computed, "{query}\n{context}");
}

fn change(random: &mut StdRng, step: usize) -> String {
    let (id, k) = (random.random_range(0..120_000), random.random_range(0..500));
    let facts = match random.random_range(0..4) {
        0 => format!("INSERT INTO facts SELECT id, {k}, x + 1 FROM facts WHERE id % 999 = {k}"),
        1 => format!("UPDATE facts SET k = {k} WHERE id BETWEEN {id} AND {id} + 300"),
        2 => format!("DELETE FROM facts WHERE k = {k}"),
        _ => format!("INSERT INTO facts VALUES ({id}, NULL, NULL)"),
    };
    let small = [
        format!("UPDATE names SET name = 'n0' WHERE k % 10 = {k} % 10"),
        format!(
            "INSERT INTO names VALUES ({k}, 'new'), (NULL, 'none'); DELETE FROM colours WHERE x = {k} % 30"
        ),
        format!("DELETE FROM names WHERE k % 20 = {k} % 20"),
    ];
    format!("{facts}; {}", small[step % small.len()])
}

#[test]
fn they_equal_their_queries_as_both_sides_change() {
    for seed in 0..setting("SEEDS", 1) {
        let (mut random, mut db) = (StdRng::seed_from_u64(seed), loaded(2));
        for (number, query) in QUERIES.iter().enumerate() {
            db.run(&format!("CREATE DYNAMIC TABLE v{number} TARGET_LAG = '1 hour' AS {query}"));
        }
        let plan = db.rows(&format!("EXPLAIN {}", QUERIES[1])).join("\n");
        assert!(plan.contains("lookup"), "{plan}");
        // The small sides change often enough for the large one to earn an index, before and after the restart.
        for step in 0..9 {
            for (number, query) in QUERIES.iter().enumerate() {
                check(&mut db, &format!("v{number}"), query, &format!("seed {seed}, step {step}"));
            }
            db.run(&change(&mut random, step));
            if step == 1 || step == 7 {
                db.restart(1 + step % 2);
            }
        }
    }
}

#[test]
fn a_small_side_that_keeps_changing_earns_the_large_one_an_index() {
    let (mut db, mut step) = (loaded(2), 0);
    db.run(&format!("CREATE DYNAMIC TABLE v TARGET_LAG = '1 hour' AS {}", QUERIES[3]));
    eventually(|| {
        step += 1;
        db.run(&format!("UPDATE names SET name = 'step {step}' WHERE k % 2 = 0"));
        check(&mut db, "v", QUERIES[3], &format!("step {step}"));
        db.rows("EXPLAIN ANALYZE DYNAMIC TABLE v").into_iter().find(|it| it.contains("lookup"))
    });
    assert!(step > 1);
    db.run("DELETE FROM names WHERE k < 99; DELETE FROM facts WHERE x = 3");
    check(&mut db, "v", QUERIES[3], "with the index");
}

#[test]
fn lookups_by_the_first_column_find_what_a_scan_does() {
    let mut db = loaded(2);
    db.run(&format!("CREATE DYNAMIC TABLE v TARGET_LAG = '0 seconds' AS {}", QUERIES[0]));
    for id in 1..12 {
        db.run(&format!(
            "UPDATE facts SET x = 100 + id WHERE id = {id}; ALTER DYNAMIC TABLE v REFRESH"
        ));
        let found = db.rows(&format!("SELECT twice FROM v WHERE id = {id}"));
        assert_eq!(found, db.rows(&format!("SELECT twice FROM v WHERE id + 0 = {id}")));
        assert_eq!(found.is_empty(), (100 + id) % 7 == 0);
    }
}

#[test]
fn a_row_that_fails_stops_the_table_until_it_is_mended() {
    let mut db = loaded(2);
    let query = "SELECT id, 100 / (x + 1) AS share, name FROM facts JOIN names USING (k)";
    db.run(&format!("CREATE DYNAMIC TABLE v TARGET_LAG = '1 hour' AS {query}"));
    db.run("INSERT INTO facts VALUES (-1, 1, -1), (-2, 2, 2)");
    for _ in 0..2 {
        let error = db.try_run("ALTER DYNAMIC TABLE v REFRESH").unwrap_err();
        assert_eq!(error.sqlstate(), "22012", "{error}");
        db.run("INSERT INTO facts VALUES (-3, 3, 3)");
    }
    db.run("DELETE FROM names WHERE k = 1");
    check(&mut db, "v", query, "once the row has no match");
}

/// A query runs the small side of each first, and a dataflow does no such thing.
#[test]
fn queries_that_filter_their_scans_equal_their_dataflows() {
    let mut db = loaded(2);
    db.run("CREATE TABLE few AS SELECT k, name, k * 300 AS id FROM names WHERE k % 50 = 3; INSERT INTO few VALUES (NULL, NULL, NULL)");
    let sums = "(SELECT k, SUM(x) AS total, MEDIAN(id) AS middle FROM facts GROUP BY k)";
    let ranks = "(SELECT *, RANK() OVER (PARTITION BY k ORDER BY id) AS place FROM facts)";
    for query in [
        "SELECT f.id, name FROM facts f JOIN few ON f.k = few.k JOIN colours USING (x) WHERE colour < 'c2'",
        "SELECT f.x, name FROM facts f JOIN few ON f.id = few.id + 100000000",
        "SELECT f.x, name FROM facts f JOIN few ON f.k IS NOT DISTINCT FROM few.k",
        "SELECT f.x FROM facts f JOIN few ON f.id = few.id AND few.name = 'none'",
        "SELECT few.k, f.x FROM few LEFT JOIN facts f ON f.id = few.id AND f.x > 9",
        "SELECT few.k, f.x FROM few FULL JOIN facts f ON f.id = few.id",
        "SELECT k FROM names n WHERE NOT EXISTS (SELECT 1 FROM facts f WHERE f.k = n.k AND f.id < 300)",
        "SELECT id, k IN (SELECT k FROM few) AS is_known FROM facts",
        "SELECT id FROM facts f WHERE EXISTS (SELECT 1 FROM few WHERE few.k = f.k AND few.id < f.id)",
        "SELECT a.id, b.x FROM facts a LEFT JOIN facts b ON a.id = b.id AND b.x > 20 JOIN few ON a.id = few.id",
        "SELECT name, x FROM (SELECT id, x FROM facts UNION ALL SELECT k, id FROM facts) JOIN few USING (id)",
        "SELECT name, x FROM (SELECT * FROM facts ORDER BY id LIMIT 1000) JOIN few USING (k)",
        "SELECT id FROM facts WHERE id < 100.5 OR id > 119990.5",
        "SELECT * FROM facts QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY x DESC) = 1",
        "SELECT x % 2 AS odd, PERCENTILE_DISC(0.3) WITHIN GROUP (ORDER BY k DESC) AS a, MEDIAN(k::FLOAT) AS b FROM facts GROUP BY 1",
        &format!("SELECT name, total, middle FROM {sums} JOIN few USING (k)"),
        &format!("SELECT name, place FROM {ranks} f JOIN few ON f.id = few.id"),
        &format!("SELECT name, SUM(place) AS total FROM {ranks} JOIN few USING (k) GROUP BY 1"),
    ] {
        db.run(&format!("CREATE OR REPLACE DYNAMIC TABLE v TARGET_LAG = '1 hour' AS {query}"));
        check(&mut db, "v", query, "");
    }
    let numbered = "SELECT MAX(n) > 9 FROM few JOIN (SELECT id, SEQ4() AS n FROM facts) USING (id)";
    assert_eq!(db.rows(numbered), ["true"]);
    let query = "SELECT COUNT(*) FROM facts JOIN few USING (id)";
    let scanned = format!(
        "EXPLAIN ANALYZE BATCH {query} ->> SELECT step, \"rows\" FROM $1 WHERE operator LIKE '%Scan: facts%'"
    );
    assert_eq!(db.rows(&scanned), ["2 8"]);
}

#[test]
fn a_percentile_follows_its_group_from_where_it_was() {
    let (mut random, mut db) = (StdRng::seed_from_u64(1), Db::new(2));
    let query =
        "SELECT g, MEDIAN(x) AS a, PERCENTILE_CONT(0.99) WITHIN GROUP (ORDER BY x DESC) AS b,
        PERCENTILE_DISC(0) WITHIN GROUP (ORDER BY x) AS c, MAX(x) AS d FROM t GROUP BY g";
    db.run(&format!(
        "CREATE TABLE t (g INT, x INT); CREATE DYNAMIC TABLE v TARGET_LAG = '1 hour' AS {query}"
    ));
    for step in 0..40 {
        let (low, count) = (random.random_range(0..900), random.random_range(1..2000));
        db.run(&match random.random_range(0..4) {
            0 => format!("DELETE FROM t WHERE x BETWEEN {low} AND {low} + {count} / 3"),
            1 => format!("UPDATE t SET x = NULLIF(1000 - x, {low}) WHERE x % 3 = 0"),
            _ => format!("INSERT INTO t SELECT SEQ4() % 3, {low} + SEQ4() % 211 FROM TABLE(GENERATOR(ROWCOUNT => {count}))"),
        });
        db.check("v", query, &format!("step {step}"));
        if step == 20 {
            db.restart(1);
        }
    }
}

#[test]
fn columns_that_are_kept_decoded_follow_their_table() {
    let mut db = loaded(2);
    for (change, rows) in [
        ("SELECT 1", 120_000),
        ("DELETE FROM facts WHERE id < (SELECT MAX(id) FROM facts) / 2", 60_000),
        ("ALTER TABLE facts ADD COLUMN note VARCHAR DEFAULT 'n'", 60_000),
        ("UPDATE facts SET x = -x WHERE k = 3", 60_000),
    ] {
        db.run(change);
        for columns in ["id", "id, x", "*"] {
            let query = format!("SELECT COUNT(*), HASH_AGG({columns}) FROM facts");
            let answers = [(); 3].map(|()| db.rows(&query).concat());
            assert!(answers.iter().all(|it| *it == answers[0]), "{change}: {answers:?}");
            assert!(answers[0].starts_with(&format!("{rows} ")), "{change}: {answers:?}");
        }
    }
}
