//! Kinds of fault that other incremental engines have shipped, with PostgreSQL's answers.

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    RefreshEachLine,
    RefreshAtEnd,
    CreateLast,
    RestartEachLine,
}

/// Reads `empty`, `(1,'a') (2,NULL)` or `v: ... | v2: ...`.
fn check(db: &mut Db, expected: &str, context: &str) {
    for part in expected.split('|').map(str::trim) {
        let (table, rows) = part.split_once(": ").unwrap_or(("v", part));
        let normal = |cell: &str| {
            cell.parse::<f64>()
                .map_or(cell.trim_matches('\'').to_owned(), |number| number.to_string())
        };
        let rows = rows.split_whitespace().filter(|row| *row != "empty");
        let mut wanted: Vec<Vec<_>> =
            rows.map(|row| row.trim_matches(['(', ')']).split(',').map(normal).collect()).collect();
        let found =
            db.run(&format!("ALTER DYNAMIC TABLE {table} REFRESH; SELECT * FROM {table}")).rows;
        let mut found: Vec<Vec<_>> =
            found.iter().map(|row| cells(row).iter().map(|cell| normal(cell)).collect()).collect();
        [&mut wanted, &mut found].into_iter().for_each(|rows| rows.sort());
        assert_eq!(found, wanted, "{context}");
    }
}

fn run(scenario: &str, way: Way, workers: usize) {
    let (mut db, context) =
        (Db::new(workers), format!("{}, {way:?}", scenario.lines().next().unwrap()));
    let (mut postponed, mut last) = (String::new(), "");
    for line in scenario.lines().skip(1) {
        let (sql, expected) = line.split_once("-- =>").unwrap_or((line, ""));
        let sql = sql.replace("' AS SELECT", "' REFRESH_MODE = INCREMENTAL AS SELECT");
        if way == Way::CreateLast && sql.starts_with("CREATE DYNAMIC") {
            postponed += &sql;
        } else if !sql.trim().is_empty() && !sql.starts_with("--") {
            db.run(&sql);
        }
        if way == Way::RestartEachLine {
            db.restart(workers);
        }
        last = if expected.is_empty() { last } else { expected };
        if !expected.is_empty() && matches!(way, Way::RefreshEachLine | Way::RestartEachLine) {
            check(&mut db, expected, &format!("{context}: {line}"));
        }
    }
    db.run(&(postponed + "SELECT 1"));
    check(&mut db, last, &context);
}

#[test]
#[cfg_attr(not(shared_data), ignore = "needs ../shared")]
fn every_query_scenario_holds() {
    let path = shared("cases/pitfalls.sql");
    let text = std::fs::read_to_string(path).unwrap();
    // The others are about what a connector reads or writes.
    let scenarios: Vec<&str> =
        text.split("-- ## ").skip(1).filter(|text| !text.contains("On the wire")).collect();
    assert!(scenarios.len() >= 10);
    for scenario in scenarios {
        for way in [Way::RefreshEachLine, Way::RefreshAtEnd, Way::CreateLast, Way::RestartEachLine]
        {
            [1, 3].into_iter().for_each(|workers| run(scenario, way, workers));
        }
    }
}

/// A task applies the stream of `v` to a table that has its first column as key. It fails on a change to
/// a row that is absent, and so never catches up.
#[test]
#[cfg_attr(not(shared_data), ignore = "needs ../shared")]
fn every_change_stream_scenario_holds() {
    let path = shared("cases/pitfalls.sql");
    let text = std::fs::read_to_string(path).unwrap();
    let is_of_streams =
        |text: &&str| text.contains("change stream") || text.contains("replaying the changes");
    let scenarios: Vec<&str> = text.split("-- ## ").filter(is_of_streams).collect();
    assert_eq!(scenarios.len(), 2);
    for (scenario, workers) in
        scenarios.into_iter().flat_map(|scenario| [(scenario, 1), (scenario, 3)])
    {
        let (definitions, steps) =
            scenario.split_once('\n').unwrap().1.split_once("-- => empty").unwrap();
        let mut db = Db::new(workers);
        db.run(definitions);
        db.run("CREATE STREAM s ON DYNAMIC TABLE v; CREATE TABLE target (k INT PRIMARY KEY, value VARCHAR);
             CREATE VIEW changes (k, value, action, is_update, id) AS SELECT * FROM s;
             CREATE TASK apply WHEN SYSTEM$STREAM_HAS_DATA('s') AS
               MERGE INTO target t USING changes c ON t.k = c.k AND t.value = c.value AND action = 'DELETE'
               WHEN MATCHED THEN DELETE
               WHEN NOT MATCHED THEN INSERT VALUES (IFF(action = 'INSERT', c.k, NULL), c.value);
             ALTER TASK apply RESUME");
        for (sql, expected) in steps.lines().filter_map(|line| line.split_once("-- =>")) {
            db.run(sql);
            check(&mut db, expected, sql);
            let rows = db.rows("SELECT * FROM v");
            db.wait_for(
                "SELECT * FROM target",
                &rows.iter().map(String::as_str).collect::<Vec<_>>(),
            );
        }
    }
}
