//! The timeout ends work that would take hours, wherever that work is.

use serde_json::json;

use crate::overload::{assert_refused, small_server};
use crate::support::*;

const TABLES: &str = "
    CREATE TABLE t AS SELECT REPEAT('ab', 1000000) AS s, REPEAT('cd', 1000000) AS other;
    CREATE TABLE many AS SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => 8000));
    CREATE FUNCTION spin(n FLOAT) RETURNS FLOAT LANGUAGE JAVASCRIPT IMMUTABLE
      AS 'for (let i = 0; i < 1e7; i++) N += 1; return N'";

const ENDLESS: [&str; 13] = [
    "SELECT COMPRESS(SHA2(s) || RANDSTR(2000000, 1) || s || other || s, 'zstd(22)') AS v FROM t, many",
    "SELECT EDITDISTANCE(s, other) AS v FROM t",
    "SELECT EDITDISTANCE(REPEAT('ab', 1000000), REPEAT('cd', 1000000)) AS v FROM t",
    "SELECT JAROWINKLER_SIMILARITY(s, other) AS v FROM t",
    "SELECT REGEXP_COUNT(s, 'a|a.*z') AS v FROM t",
    "SELECT LTRIM(s, other || 'ab') AS v FROM t",
    "SELECT REDUCE(ARRAY_GENERATE_RANGE(0, 100000), s, (text, n) -> REVERSE(text)) AS v FROM t",
    "SELECT 1 AS v FROM t WHERE s || other LIKE '%' || REPEAT('a_', 20000) || 'z%'",
    "SELECT EDITDISTANCE(REPEAT('a', 900) || n, REPEAT('b', 900)) AS v FROM many, t WHERE n <> LENGTH(s)",
    "SELECT spin(n) AS v FROM many",
    // The condition is first tried in a form that keeps the rows on which it fails.
    "SELECT n FROM t JOIN many ON n = LENGTH(s) % 2 WHERE EDITDISTANCE(s, other) = 1",
    "SELECT COUNT(*) AS v FROM TABLE(GENERATOR(ROWCOUNT => 1000000000000000))",
    "SELECT COUNT(*) AS v FROM many, LATERAL FLATTEN(ARRAY_GENERATE_RANGE(n, 100000)), LATERAL FLATTEN(ARRAY_GENERATE_RANGE(n, 100000))",
];

#[test]
fn the_timeout_ends_any_function_in_a_query_or_a_refresh() {
    let (server, _directory) = small_server(&["--statement-timeout", "500 ms"]);
    let patient = |script: &str| {
        server.client.sql(&format!("ALTER SESSION SET STATEMENT_TIMEOUT_IN_SECONDS = 0; {script}"))
    };
    patient(TABLES);
    // All of a warehouse's tables share its workers, so this one waits for any that goes on.
    patient(
        "CREATE WAREHOUSE w;
         CREATE DYNAMIC TABLE sound WAREHOUSE = w AS SELECT COUNT(*) AS n FROM many",
    );
    for (query, count) in ENDLESS.iter().zip(8001..) {
        assert_refused(&server.client, query, 400, "57014", "500 ms");
        let create = format!("CREATE DYNAMIC TABLE d WAREHOUSE = w AS {query}");
        assert_refused(&server.client, &create, 400, "57014", "");
        let refresh =
            "INSERT INTO many VALUES (1); ALTER DYNAMIC TABLE sound REFRESH; SELECT n FROM sound";
        assert_eq!(patient(refresh), json!([[count]]), "{query}");
    }
}

#[test]
fn the_timeout_ends_the_planner() {
    let (server, _directory) = small_server(&["--statement-timeout", "200 ms"]);
    let slow_constants =
        vec!["EDITDISTANCE(REPEAT('a', 900), REPEAT('b', 900))"; 20_000].join(", ");
    let tables = Vec::from_iter((0..300).map(|it| format!("one AS t{it}")));
    let pairs = (9..300).map(|it| {
        let equal = (it - 9..it).map(|other| format!("t{it}.n = t{other}.n"));
        format!("({})", Vec::from_iter(equal).join(" AND "))
    });
    let slow_joins = format!(
        "WITH one AS (SELECT n FROM {}) SELECT 1 FROM {} WHERE {}",
        numbered(2),
        tables.join(", "),
        Vec::from_iter(pairs).join(" AND ")
    );
    for query in [slow_joins, format!("SELECT {slow_constants}")] {
        assert_refused(&server.client, &query, 400, "57014", "200 ms");
    }
}

/// A large pattern at a long text is matched in steps, by other code than a short text is.
#[test]
fn a_search_in_steps_finds_what_a_plain_one_does() {
    let mut db = Db::new(1);
    for (text, pattern) in
        [("xabcd abd", "a|ab|abcd"), ("é ab éa", r"\\Ba|b\\b|é"), ("aXb\naxb", "(x)b$"), ("c", "d")]
    {
        let results = |padding: usize| {
            let (text, pattern) = (
                format!("REPEAT(' ', {padding}) || '{text}'"),
                format!("'{pattern}|(z{{1000}}){{3}}'"),
            );
            format!(
                "SELECT REGEXP_COUNT({text}, {pattern}, 1, 'im'), REGEXP_SUBSTR({text}, {pattern}),
                   GREATEST(REGEXP_INSTR({text}, {pattern}) - {padding}, 0), {text} RLIKE ' *(' || {pattern} || ').*'"
            )
        };
        assert_eq!(db.rows(&results(60_000)), db.rows(&results(1)), "{pattern}");
    }
    for (end, matches) in [
        ("LIKE p || 'É\\\\__%' ESCAPE '\\\\'", "false"),
        ("ILIKE p || 'É!__%' ESCAPE '!'", "true"),
        ("LIKE p || '_'", "true"),
        ("LIKE p || 'é'", "false"),
    ] {
        for padding in [1, 60_000] {
            let rows =
                format!("SELECT REPEAT(' ', {padding}) || 'é_\n' AS s, REPEAT('%', 700) AS p");
            assert_eq!(db.rows(&format!("SELECT s {end} FROM ({rows})")), [matches], "{end}");
        }
    }
}
