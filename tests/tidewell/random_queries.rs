//! Random queries as dynamic tables, against the batch engine after each random change, and the batch engine
//! against DuckDB, whose command `DUCKDB` names. `SEEDS` and `FIRST_SEED` make the run longer.

use std::process::Command;

use crate::query_generator::Generator;
use crate::support::*;

const TABLES: &str =
    "CREATE TABLE a (k INT, x INT, s VARCHAR); CREATE TABLE b (k INT, x INT, s VARCHAR);";
const QUERIES: usize = 10;
const STEPS: usize = 10;
/// DuckDB refuses a few valid queries, such as some correlated ones.
const LEAST_CONFIRMED_PERCENT: usize = 95;

struct Scenario {
    seed: u64,
    queries: Vec<String>,
    /// A script of changes for each step.
    steps: Vec<String>,
}

fn scenarios(usual_count: u64) -> impl Iterator<Item = Scenario> {
    let first = setting("FIRST_SEED", 0);
    (first..first + setting("SEEDS", usual_count)).map(|seed| {
        let mut generator = Generator::new(seed);
        let queries = (0..QUERIES).map(|index| generator.query(&[], index as u32 % 3)).collect();
        let changes = |step| {
            let count = if step == 0 { 12 } else { 1 + step % 3 };
            (0..count).map(|_| generator.change() + ";\n").collect()
        };
        Scenario { seed, queries, steps: (0..STEPS).map(changes).collect() }
    })
}

/// The sorted rows that DuckDB gives for a script, or its error.
fn ask_duckdb(script: &str) -> Result<Vec<String>, String> {
    let mut command =
        Command::new(std::env::var_os("DUCKDB").expect("DUCKDB must name DuckDB's command"));
    command.args(["-list", "-noheader", "-separator", " ", "-nullvalue", "NULL", "-bail", "-c"]);
    let printed =
        outcome(command.arg(format!("SET autoinstall_known_extensions = false; {script}")))?;
    let mut rows: Vec<String> = printed.lines().map(str::to_owned).collect();
    rows.sort();
    Ok(rows)
}

#[test]
fn random_queries_stay_equal_to_their_batch_results() {
    for Scenario { seed, queries, steps } in scenarios(8) {
        let mut db = Db::new(1 + seed as usize % 3);
        db.run(TABLES);
        for (index, query) in queries.iter().enumerate() {
            db.run(&format!("CREATE DYNAMIC TABLE v{index} TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL AS {query}"));
        }
        for (step, changes) in steps.iter().enumerate() {
            db.run(changes);
            for (index, query) in queries.iter().enumerate() {
                db.check(&format!("v{index}"), query, &format!("seed {seed}, step {step}"));
            }
        }
        // `check` accepts a query that fails in both engines, and no generated query should fail.
        queries.iter().for_each(|query| drop(db.run(query)));
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn duckdb_confirms_the_batch_results() {
    let (mut confirmed, mut with_rows, mut refused, mut disputed) = (0, 0, 0, 0);
    for Scenario { seed, queries, steps } in scenarios(30) {
        let (mut db, history) =
            (Db::new(1 + seed as usize % 3), TABLES.to_owned() + &steps.concat());
        db.run(&history);
        for query in &queries {
            match (db.rows(query), ask_duckdb(&format!("{history}{query}"))) {
                (ours, Ok(theirs)) if ours == theirs => {
                    confirmed += 1;
                    with_rows += usize::from(!ours.is_empty());
                }
                (ours, Ok(theirs)) => {
                    println!("seed {seed}: {query}\nTidewell: {ours:?}\nDuckDB: {theirs:?}");
                    disputed += 1;
                }
                (_, Err(error)) => {
                    println!("seed {seed}: {query}\nDuckDB: {error}");
                    refused += 1;
                }
            }
        }
    }
    println!(
        "DuckDB confirmed {confirmed} answers ({with_rows} with rows), refused {refused} and disputed {disputed}"
    );
    assert_eq!(disputed, 0);
    assert!(100 * confirmed >= LEAST_CONFIRMED_PERCENT * (confirmed + refused));
    assert!(2 * with_rows > confirmed, "empty answers prove little");
}
