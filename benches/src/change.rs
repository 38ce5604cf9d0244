//! `tidewell-bench change`: what one changed row costs, on a small table and on a large one.
//!
//! Each change deletes the row with its key's greatest value, which is the hardest for every query here.

use tidewell::bench_support::{Failure, Figures, Report, ScratchEngine};

use crate::measure::{median, process_cpu};

const ROWS_PER_KEY: u64 = 100;

const QUERIES: [(&str, &str); 5] = [
    ("join", "SELECT id, v, name FROM t JOIN names USING (k)"),
    ("max", "SELECT k, MAX(v) AS top FROM t GROUP BY k"),
    ("count distinct", "SELECT k, COUNT(DISTINCT v) AS n FROM t GROUP BY k"),
    ("top 3", "SELECT k, v FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) <= 3"),
    ("lag", "SELECT k, v, LAG(v) OVER (PARTITION BY k ORDER BY v DESC) AS above FROM t"),
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// The rows of the large table. The small one has a hundredth of them
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(20_000..))]
    rows: u64,
    /// How many rows to change, one at a time
    #[arg(long, value_name = "N", default_value_t = 51, value_parser = clap::value_parser!(u64).range(1..=90))]
    changes: u64,
}

/// What a change costs, in milliseconds.
struct Cost {
    first_retraction: f64,
    refresh: f64,
    cpu: f64,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut results: Vec<Figures> = Vec::new();
    for (keys, is_skewed) in [("even", false), ("one has half", true)] {
        let small = measure(arguments.rows / 100, is_skewed, arguments.changes)?;
        let large = measure(arguments.rows, is_skewed, arguments.changes)?;
        for (((query, _), small), large) in QUERIES.iter().zip(small).zip(large) {
            results.push(vec![
                ("query", (*query).into()),
                ("keys", keys.into()),
                ("small_ms", small.refresh.into()),
                ("large_ms", large.refresh.into()),
                ("ratio", (large.refresh / small.refresh).into()),
                ("cpu_ratio", (large.cpu / small.cpu).into()),
                ("first_retraction_ms", large.first_retraction.into()),
            ]);
        }
    }
    arguments.report.print(&results)
}

fn measure(rows: u64, is_skewed: bool, changes: u64) -> Result<Vec<Cost>, Failure> {
    eprintln!("Measuring {rows} rows.");
    let (mut scratch, keys) = (ScratchEngine::new()?, rows / ROWS_PER_KEY);
    let key =
        if is_skewed { format!("IFF(id % 2 = 0, 0, id % {keys})") } else { format!("id % {keys}") };
    scratch.run(&format!(
        "CREATE TABLE source AS SELECT id, {key} AS k, id * 7 AS v FROM (SELECT SEQ8() AS id FROM TABLE(GENERATOR(ROWCOUNT => {rows})));
         CREATE TABLE names AS SELECT SEQ8() AS k, 'name ' || SEQ8() AS name FROM TABLE(GENERATOR(ROWCOUNT => {keys}))"
    ))?;
    let cost = |(_, query): &(&str, &str)| {
        scratch.run(&format!("CREATE TABLE t CLONE source; CREATE DYNAMIC TABLE result TARGET_LAG = '1 day' AS {query}"))?;
        let (mut refreshes, mut cpus) = (Vec::new(), Vec::new());
        for id in (0..rows).rev().filter(|id| id % 2 == 0).take(changes as usize + 1) {
            scratch.run(&format!("DELETE FROM t WHERE id = {id}"))?;
            let cpu = process_cpu();
            refreshes.push(1000.0 * scratch.run("ALTER DYNAMIC TABLE result REFRESH")?);
            cpus.push(1000.0 * (process_cpu() - cpu).as_secs_f64());
        }
        scratch.check("result", query)?;
        scratch.run("DROP DYNAMIC TABLE result; DROP TABLE t")?;
        Ok(Cost {
            first_retraction: refreshes.remove(0),
            refresh: median(refreshes),
            cpu: median(cpus.split_off(1)),
        })
    };
    QUERIES.iter().map(cost).collect()
}
