//! Random queries as dynamic tables, against the batch engine after each random change. `SEEDS` and
//! `FIRST_SEED` make the run longer. If `DUCKDB` names DuckDB's command, it checks the answers too.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::query_generator::Generator;
use crate::support::*;

const TABLES: &str =
    "CREATE TABLE a (k INT, x INT, s VARCHAR); CREATE TABLE b (k INT, x INT, s VARCHAR);";
const QUERIES: usize = 10;
const STEPS: usize = 10;

/// `None` if DuckDB refuses the query, as it does some correlated ones.
fn reference(history: &str, query: &str) -> Option<Vec<String>> {
    let mut command = Command::new(std::env::var_os("DUCKDB")?);
    command.args(["-list", "-noheader", "-separator", " ", "-nullvalue", "NULL", "-bail"]);
    let mut duckdb =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    writeln!(duckdb.stdin.take().unwrap(), "{history}\n{query};").unwrap();
    let output = duckdb.wait_with_output().unwrap();
    let mut rows: Vec<String> =
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect();
    rows.sort();
    output.status.success().then_some(rows)
}

#[test]
fn random_queries_stay_equal_to_their_batch_results() {
    let (first, mut confirmed, mut disputed) = (setting("FIRST_SEED", 0), 0, 0);
    for seed in first..first + setting("SEEDS", 8) {
        let (mut generator, mut db, mut history) =
            (Generator::new(seed), Db::new(1 + seed as usize % 3), TABLES.to_owned());
        let queries: Vec<String> =
            (0..QUERIES).map(|index| generator.query(&[], index as u32 % 3)).collect();
        db.run(TABLES);
        for (index, query) in queries.iter().enumerate() {
            db.run(&format!("CREATE DYNAMIC TABLE v{index} TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL AS {query}"));
        }
        for step in 0..STEPS {
            let changes: String = (0..if step == 0 { 12 } else { 1 + step % 3 })
                .map(|_| generator.change() + ";\n")
                .collect();
            db.run(&changes);
            history += &changes;
            for (index, query) in queries.iter().enumerate() {
                db.check(&format!("v{index}"), query, &format!("seed {seed}, step {step}"));
            }
        }
        for query in &queries {
            match (db.rows(query), reference(&history, query)) {
                (ours, Some(theirs)) if ours != theirs => {
                    println!("seed {seed}: {query}\nTidewell: {ours:?}\nDuckDB: {theirs:?}");
                    disputed += 1;
                }
                (_, theirs) => confirmed += usize::from(theirs.is_some()),
            }
        }
    }
    println!("DuckDB confirmed {confirmed} answers and disputed {disputed}");
    assert_eq!(disputed, 0);
}
