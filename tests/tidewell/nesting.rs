//! SQL whose every level uses the one below it twice, and which would be far too large if written out.

use crate::support::*;

const LEVELS: usize = 40;

fn nested(innermost: &str, level: &str) -> String {
    (0..LEVELS).fold(innermost.to_owned(), |inner, _| level.replace('#', &inner))
}

fn with_rows() -> Db {
    let mut db = Db::new(1);
    db.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (0), (7), (NULL)");
    db
}

#[track_caller]
fn check(db: &mut Db, query: &str, expected: &[&str]) {
    assert_eq!(db.rows(query), expected, "{query}");
    db.run(&format!(
        "CREATE OR REPLACE DYNAMIC TABLE v TARGET_LAG = '1 hour' REFRESH_MODE = INCREMENTAL AS {query};
         INSERT INTO t VALUES (5)"
    ));
    db.check("v", query, "");
    db.run("DELETE FROM t WHERE a = 5");
    db.check("v", query, "");
}

#[test]
fn functions_that_repeat_an_operand() {
    let mut db = with_rows();
    db.run("CREATE FUNCTION same(x INT) RETURNS INT AS 'x + x - x'");
    for (level, expected) in [
        ("COALESCE(NULLIF(#, 100), 1)", ["0", "1", "7"]),
        ("COALESCE(a - a + NULL, #, 2)", ["0", "2", "7"]),
        ("GREATEST(#, 3)", ["3", "7", "NULL"]),
        ("DECODE(#, 0, 7, 7, 0, 1)", ["0", "1", "7"]),
        ("CASE # WHEN 0 THEN 7 WHEN 7 THEN 0 END", ["0", "7", "NULL"]),
        ("IFF(# BETWEEN 1 AND 9, 7, 0)", ["0", "0", "7"]),
        ("same(#)", ["0", "7", "NULL"]),
    ] {
        check(&mut db, &format!("SELECT {} AS b FROM t", nested("a", level)), &expected);
    }
}

#[test]
fn a_shared_operand_fails_only_where_it_is_read() {
    let mut db = with_rows();
    let share = nested("(14 / a)::INT", "COALESCE(NULLIF(#, 100), 1)");
    let guarded = format!("SELECT COALESCE(IFF(a = 0, 9, NULL), {share}, 3) AS b FROM t");
    check(&mut db, &guarded, &["1", "2", "9"]);
    check(&mut db, &format!("SELECT a FROM t WHERE {share} = 2 AND a <> 0"), &["7"]);
    assert_eq!(db.try_run(&format!("SELECT {share} FROM t")).unwrap_err().sqlstate(), "22012");
    let condition = nested("14 / a = 2", "(a <> 0 AND (a = 3 OR #))");
    check(&mut db, &format!("SELECT {condition} AS b FROM t"), &["NULL", "false", "true"]);
    let key = nested("a", "COALESCE(NULLIF(#, 0), 7)");
    let grouped =
        format!("SELECT COALESCE({key}, a + 1) AS b, COUNT(*) AS n FROM t GROUP BY {key}, a + 1");
    check(&mut db, &grouped, &["7 1"; 3]);
}

#[test]
fn aliases_that_build_on_each_other() {
    let items = (2..LEVELS).map(|it| format!("IFF(c{0} > 0, c{0}, c{1}) AS c{it}", it - 1, it - 2));
    let items = Vec::from_iter(items).join(", ");
    let query = format!("SELECT c{} FROM (SELECT a AS c0, -a AS c1, {items} FROM t)", LEVELS - 1);
    check(&mut with_rows(), &query, &["0", "7", "NULL"]);
}

#[test]
fn relations_that_are_read_twice() {
    let mut db = with_rows();
    let twice = |it: usize| format!("SELECT l.a FROM s{it} l JOIN s{it} r USING (a)");
    let steps = Vec::from_iter((0..LEVELS).map(|it| format!("s{} AS ({})", it + 1, twice(it))));
    let query =
        format!("WITH s0 AS (SELECT * FROM t), {} SELECT * FROM s{LEVELS}", steps.join(", "));
    check(&mut db, &query, &["0", "7"]);

    db.run("CREATE VIEW s0 AS SELECT * FROM t");
    (0..20).for_each(|it| drop(db.run(&format!("CREATE VIEW s{} AS {}", it + 1, twice(it)))));
    check(&mut db, "SELECT * FROM s20 WHERE a > 0", &["7"]);

    let joins = String::from_iter((0..LEVELS).map(|it| format!(" FULL JOIN t t{it} USING (a)")));
    check(&mut db, &format!("SELECT a FROM t{joins} WHERE a IS NOT NULL"), &["0", "7"]);

    for level in [
        "(SELECT MAX(a) OVER (PARTITION BY a) AS a FROM #)",
        "(SELECT a FROM # GROUP BY ROLLUP (a) HAVING GROUPING(a) = 0)",
        "(SELECT a FROM # o WHERE (SELECT COUNT(*) FROM t WHERE t.a < o.a) < 9)",
    ] {
        let rows = (0..16).fold("t".to_owned(), |inner, _| level.replace('#', &inner));
        check(&mut db, &format!("SELECT * FROM {rows}"), &["0", "7", "NULL"]);
    }
}

#[test]
fn what_is_large_but_not_nested_keeps_its_guards() {
    let mut db = with_rows();
    let all = ["SELECT a FROM t WHERE a < 6 OR a > 6"; 45].join(" UNION ALL ");
    db.run(&format!(
        "CREATE VIEW wide AS SELECT a, (14 / a)::INT AS r, CURRENT_TIMESTAMP AS now FROM ({all})"
    ));
    check(&mut db, "SELECT DISTINCT l.r FROM wide l JOIN wide r USING (a) WHERE l.a <> 0", &["2"]);
    let side = |how| format!("SELECT a FROM wide WHERE a::TIMESTAMP_LTZ {how} now");
    check(&mut db, &format!("{} UNION {}", side("<"), side(">")), &["0", "7"]);

    let sum = ["(14 / a)::INT"; 30].join(" + ");
    check(
        &mut db,
        &format!("SELECT {sum} AS s, IFF(a = 0, 0, s) AS b FROM t WHERE b > 0"),
        &["60 60"],
    );
    check(&mut db, &format!("SELECT {sum} AS s, s AS b FROM t WHERE a > 0 GROUP BY b"), &["60 60"]);
}

#[test]
fn a_deep_plan_reaches_its_scans_on_several_threads() {
    let mut db = Db::new(2);
    db.run("CREATE TABLE t AS SELECT SEQ4() AS a FROM TABLE(GENERATOR(ROWCOUNT => 2000))");
    let branches = Vec::from_iter((0..140).map(|it| format!("SELECT a + {it} AS a FROM t")));
    let query = format!("SELECT COUNT(a) FROM ({})", branches.join(" UNION ALL "));
    assert_eq!(db.rows(&query), ["280000"]);
    assert!(db.rows(&format!("EXPLAIN ANALYZE BATCH {query}")).len() > 140);
}
