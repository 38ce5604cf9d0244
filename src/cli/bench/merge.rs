//! `tidewell bench merge`: a MERGE of a few changed rows into a large keyed table, with its commit.

use std::io::{self, Write};
use std::time::Instant;

use crate::Engine;
use crate::cli::Failure;
use crate::cli::print::table;

const LOAD_ROWS: u64 = 500_000;
const CHANGED_ROWS: u64 = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the result as a line of JSON
    #[arg(long)]
    json: bool,
    /// The table's rows, in millions
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=1000))]
    millions: u64,
    /// How many times to merge
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
    let (mut session, rows) = (Engine::open(&directory)?.session(), arguments.millions * 1_000_000);
    let numbers = |count: u64| format!("TABLE(GENERATOR(ROWCOUNT => {count}))");
    session.execute("CREATE TABLE accounts (id INT PRIMARY KEY, name VARCHAR, balance INT); CREATE TABLE changes (id INT)")?;
    let started = Instant::now();
    for first in (0..rows).step_by(LOAD_ROWS as usize) {
        session.execute(&format!(
            "INSERT INTO accounts SELECT SEQ4() + {first}, 'account ' || SEQ4(), 0 FROM {}",
            numbers(LOAD_ROWS)
        ))?;
    }
    let (load_seconds, mut millis, mut merged) = (started.elapsed().as_secs_f64(), Vec::new(), 0);
    for run in 0..arguments.runs {
        // The keys are spread over the whole table, and a tenth are beyond it.
        session.execute(&format!(
            "INSERT OVERWRITE INTO changes SELECT DISTINCT ABS(HASH({run}, SEQ4()) % {}) FROM {}",
            rows + rows / 9,
            numbers(CHANGED_ROWS)
        ))?;
        let started = Instant::now();
        let outputs = session.execute(
            "MERGE INTO accounts USING changes ON accounts.id = changes.id
             WHEN MATCHED THEN UPDATE SET balance = balance + 1
             WHEN NOT MATCHED THEN INSERT VALUES (id, 'new', 1)",
        )?;
        millis.push(started.elapsed().as_secs_f64() * 1000.0);
        merged += outputs[0].rows_affected.unwrap_or_default();
    }
    if session.execute("SELECT SUM(balance) FROM accounts")?[0].rows != [[Some(merged.to_string())]]
    {
        return Err(Failure::new("the table does not show every merged row"));
    }
    millis.sort_by(f64::total_cmp);
    let figures = [
        ("load_seconds", load_seconds),
        ("median_ms", millis[millis.len() / 2]),
        ("slowest_ms", millis[millis.len() - 1]),
    ];
    let text = match arguments.json {
        true => serde_json::json!(std::collections::BTreeMap::from(figures)).to_string(),
        false => table(
            ["figure", "value"],
            figures.iter().map(|(name, value)| vec![name.replace('_', " "), format!("{value:.1}")]),
        )
        .to_string(),
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}
