//! Statements that make far more than the memory limit out of little, and must do so a batch at a time.

use serde_json::{Value, json};

use crate::overload::small_server;
use crate::support::*;

/// Each statement here makes at least twice this.
const MOST_MEBIBYTES: u64 = 250;

/// Runs each query on its own and as a dynamic table.
fn check(tables: &str, cases: &[(&str, Value)]) {
    let (server, _directory) = small_server(&[]);
    server.client.sql(tables);
    for (query, row) in cases {
        let maintained = format!("CREATE OR REPLACE DYNAMIC TABLE d AS {query}; SELECT * FROM d");
        for script in [*query, &maintained] {
            assert_eq!(server.client.sql(script), json!([row]), "{script}");
            let peak = server.peak_mebibytes();
            assert!(peak < MOST_MEBIBYTES, "{peak} MiB for {script}");
        }
    }
}

#[test]
fn flatten_repeats_a_large_row_a_little_at_a_time() {
    let from = "FROM t, LATERAL FLATTEN(v:items) AS f";
    check(
        "CREATE TABLE t AS SELECT {'id': 7, 'items': ARRAY_GENERATE_RANGE(0, 3000), 'pad': REPEAT('x', 200000)} AS v,
           REPEAT('a,', 2999) || REPEAT('b', 200000) AS s",
        &[
            (&format!("SELECT SUM(f.value::INT + ARRAY_SIZE(v:items) + v:id::INT) AS n {from}"), json!([13_519_500])),
            (&format!("SELECT SUM(v:items[f.index]::INT + ARRAY_SIZE(GET(v, IFF(f.index < 0, 'a', 'items')))) AS n {from}"), json!([13_498_500])),
            ("SELECT COUNT_IF(STARTSWITH(s, p.value)) AS n FROM t, LATERAL SPLIT_TO_TABLE(s, ',') AS p", json!([2999])),
        ],
    );
}

#[test]
fn only_the_wanted_parts_of_a_row_are_repeated() {
    let mut db = Db::new(1);
    db.run(
        "CREATE TABLE t (v VARIANT);
         INSERT INTO t SELECT PARSE_JSON($1) FROM VALUES
           ('{\"id\": 1, \"a\": [{\"k\": 5, \"b\": [1, 2]}, {\"k\": 6, \"b\": [3]}]}'), ('{\"id\": \"none\", \"a\": []}')",
    );
    let query = "SELECT v:id::INT AS id, ARRAY_SIZE(v:a) AS n, f.value:k::INT AS k, g.value::INT AS b
                 FROM t, LATERAL FLATTEN(v:a) AS f, LATERAL FLATTEN(f.value:b) AS g WHERE g.value::INT >= v:id::INT";
    assert_eq!(db.rows(query), ["1 2 5 1", "1 2 5 2", "1 2 6 3"]);
    db.run(&format!("CREATE DYNAMIC TABLE d AS {query}"));
    db.check("d", query, "at first");
    // Copying this row for each element would be 8 TB.
    db.run("INSERT INTO t SELECT {'id': 0, 'a': [{'b': ARRAY_GENERATE_RANGE(0, 500000)}], 'pad': REPEAT('x', 16000000)}");
    assert_eq!(db.rows(&format!("SELECT COUNT(*), SUM(id + n) FROM ({query})")), ["500003 500009"]);
}

#[test]
fn expressions_make_large_values_a_few_at_a_time() {
    let sum = |value: &str| format!("SELECT SUM(OCTET_LENGTH({value})) AS n FROM t");
    check(
        &format!("CREATE TABLE t AS SELECT n, 'x' AS s FROM {}", numbered(2000)),
        &[
            (&sum("REPEAT(s, 300000)"), json!([600_000_000])),
            (&sum("REPEAT('x', 299999) || s"), json!([600_000_000])),
            (&sum("IFF(n > 0, REPEAT('x', 300000), s)"), json!([599_700_001])),
            (&sum("REPEAT(s, IFF(n < 1900, 0, 6000000))"), json!([600_000_000])),
            (
                "SELECT COUNT(*) AS n FROM t WHERE OCTET_LENGTH(REPEAT(s, 300000 + n)) % 2 = 0",
                json!([1000]),
            ),
        ],
    );
}

#[test]
fn rows_that_are_evaluated_again_keep_their_place_in_a_sequence() {
    let mut db = Db::new(1);
    db.run(&format!("CREATE TABLE t AS {}", numbered(200)));
    let query = |length| {
        format!(
            "SELECT n, SEQ8(), RANDOM(7), OCTET_LENGTH(REPEAT('x', {length} + n)) - {length} FROM t"
        )
    };
    assert_eq!(db.rows(&query(500_000)), db.rows(&query(0)));
}

#[test]
fn a_join_repeats_a_large_value_a_little_at_a_time() {
    let count = "SELECT COUNT_IF(STARTSWITH(big.s, t.s)) AS n FROM big JOIN t";
    check(
        &format!(
            "CREATE TABLE t AS SELECT n % 1 AS k, n, IFF(n % 2 = 0, 'x', 'y') || REPEAT('x', n % 500) AS s FROM {};
             CREATE TABLE big AS SELECT n AS k, REPEAT('x', 1000000) AS s FROM {}",
            numbered(600),
            numbered(2)
        ),
        &[(&format!("{count} USING (k)"), json!([300])), (&format!("{count} ON big.k <= t.k"), json!([300]))],
    );
}

/// Large pairs end a join's turns at every kind of place.
#[test]
fn a_join_goes_on_where_its_turn_ended() {
    let mut db = Db::new(2);
    let rows = |first| {
        let numbers = numbered(12);
        format!("SELECT n + {first} AS n, n % 2 AS k, REPEAT('x', 200000) || n AS s FROM {numbers}")
    };
    db.run(&format!("CREATE TABLE a AS {0}; CREATE TABLE b AS {0}", rows(0)));
    let queries = ["a.k = b.k", "a.n BETWEEN b.n - b.n * b.n AND b.n + 9"]
        .map(|on| format!("SELECT a.n, b.n AS other, a.s < b.s AS is_less FROM a JOIN b ON {on}"));
    for (query, name) in queries.iter().zip(["equal", "within"]) {
        db.run(&format!("CREATE DYNAMIC TABLE {name} AS {query}"));
    }
    for change in [
        format!("INSERT INTO b {}", rows(5)),
        format!("INSERT INTO a {}; DELETE FROM b WHERE n % 3 = 0", rows(3)),
    ] {
        db.run(&change);
        for (query, name) in queries.iter().zip(["equal", "within"]) {
            db.run(&format!("ALTER DYNAMIC TABLE {name} REFRESH"));
            db.check(name, query, &change);
        }
    }
}

#[test]
fn numbers_are_generated_as_they_are_taken() {
    let (server, _directory) = small_server(&[]);
    let client = &server.client;
    assert_eq!(
        client.sql(&format!("{} LIMIT 2 OFFSET 65535", numbered(1 << 62))),
        json!([[65_535], [65_536]])
    );
    for count in [0, 65_536, 65_537, 200_000_u64] {
        let sums = json!([[count, count * count.saturating_sub(1) / 2]]);
        let series = format!("generate_series(0, {count} - 1) AS s (n)");
        for rows in [numbered(count), series] {
            assert_eq!(
                client.sql(&format!("SELECT COUNT(*), ZEROIFNULL(SUM(n)) FROM {rows}")),
                sums
            );
        }
    }
    assert!(server.peak_mebibytes() < MOST_MEBIBYTES);
}

#[test]
fn large_values_are_written_read_and_retracted_a_few_at_a_time() {
    let (server, _directory) = small_server(&[]);
    let steps = [
        (
            format!(
                "CREATE TABLE t AS SELECT n, 'x' AS s FROM {}; SELECT COUNT(*) FROM t",
                numbered(500)
            ),
            500,
        ),
        (
            "UPDATE t SET s = REPEAT('x', 1000000); SELECT SUM(OCTET_LENGTH(s)) FROM t".to_owned(),
            500_000_000,
        ),
        (
            "CREATE DYNAMIC TABLE d AS SELECT SUM(OCTET_LENGTH(s)) AS n FROM t; SELECT n FROM d"
                .to_owned(),
            500_000_000,
        ),
        (
            "DELETE FROM t WHERE n > 0; ALTER DYNAMIC TABLE d REFRESH; SELECT n FROM d".to_owned(),
            1_000_000,
        ),
    ];
    for (script, value) in steps {
        assert_eq!(server.client.sql(&script), json!([[value]]));
        let peak = server.peak_mebibytes();
        assert!(peak < MOST_MEBIBYTES, "{peak} MiB for {script}");
    }
}

#[test]
fn a_wide_default_is_repeated_a_little_at_a_time() {
    let (server, _directory) = small_server(&[]);
    let (wide, rows) = ("a".repeat(100_000), numbered(6000));
    for script in [
        format!(
            "CREATE OR REPLACE TABLE t (n INT, p VARCHAR DEFAULT '{wide}'); INSERT INTO t (n) {rows}"
        ),
        format!(
            "CREATE OR REPLACE TABLE t AS {rows}; ALTER TABLE t ADD COLUMN p VARCHAR DEFAULT '{wide}'"
        ),
        format!(
            "CREATE OR REPLACE TABLE t AS SELECT n, REPEAT('x', 100) AS s FROM {rows};
             ALTER TABLE t ADD COLUMN p VARCHAR DEFAULT '{wide}'"
        ),
    ] {
        let sum = server.client.sql(&format!("{script}; SELECT SUM(OCTET_LENGTH(p)) FROM t"));
        assert_eq!(sum, json!([[600_000_000]]));
        assert!(server.peak_mebibytes() < MOST_MEBIBYTES, "{script:.70}");
    }
}

#[test]
fn one_row_that_would_take_all_memory_is_stopped() {
    let (server, _directory) = small_server(&[]);
    let query = r#"SELECT SUM(LENGTH(path)) FROM TABLE(FLATTEN(
        PARSE_JSON('{"' || REPEAT('k', 100000) || '":[' || REPEAT('1,', 9000) || '1]}'), RECURSIVE => TRUE))"#;
    crate::overload::assert_refused(&server.client, query, 400, "53200", "its limit");
}
