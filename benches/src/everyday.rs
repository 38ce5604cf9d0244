//! `tidewell-bench everyday`: the queries of `benches/everyday`, each run once, built, and refreshed after a change of 1%.
//!
//! DuckDB runs the same query, and for a build or a refresh stores its whole result.

use std::path::PathBuf;

use tidewell::bench_support::{Failure, Figures, Report, ScratchEngine};

use crate::duckdb::DuckDb;
use crate::measure::{fastest, geometric_mean};

const TABLES: &str = include_str!("../everyday/tables.sql");
const QUERIES: &str = include_str!("../everyday/queries.sql");
const STEPS: [[&str; 2]; 3] = [
    ["query_ms", "query_times_duckdb"],
    ["build_ms", "build_times_duckdb"],
    ["refresh_ms", "refresh_times_duckdb"],
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many rows the large table has
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    rows: u64,
    /// DuckDB's shell, to run beside
    #[arg(long, value_name = "PROGRAM")]
    duckdb: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (mut scratch, rows) = (ScratchEngine::new()?, arguments.rows / 100 * 100);
    let tables = TABLES.replace("CALLS / 20", &(rows / 20).to_string());
    scratch.run(&tables.replace("CALLS", &rows.to_string()))?;
    scratch.run("ALTER TABLE calls RENAME TO loaded; CREATE TABLE calls CLONE loaded")?;
    let start = |program| DuckDb::beside(&mut scratch, program, &["calls", "lines", "masts"]);
    let mut peer = arguments.duckdb.as_deref().map(start).transpose()?;
    let (mut results, mut ratios) = (Vec::new(), [Vec::new(), Vec::new(), Vec::new()]);
    for text in QUERIES.split_terminator(";\n") {
        let (name, query) = text.trim_start_matches("-- ").split_once('\n').unwrap_or_default();
        eprintln!("Running {name}.");
        let (ours, theirs) = measure(&mut scratch, peer.as_mut(), query)?;
        let mut figures: Figures = vec![("query", name.into())];
        for (step, [time, ratio]) in STEPS.into_iter().enumerate() {
            figures.push((time, (1000.0 * ours[step]).into()));
            figures.extend(theirs.map(|theirs| (ratio, (ours[step] / theirs[step]).into())));
            ratios[step].extend(theirs.map(|theirs| ours[step] / theirs[step]));
        }
        results.push(figures);
    }
    arguments.report.print(&results)?;
    let means =
        STEPS.iter().zip(&ratios).map(|([_, name], all)| (*name, geometric_mean(all).into()));
    peer.map_or(Ok(()), |_| arguments.report.print(&[means.collect()]))
}

/// The seconds of each step, and those of the peer.
fn measure(
    scratch: &mut ScratchEngine,
    peer: Option<&mut DuckDb>,
    query: &str,
) -> Result<([f64; 3], Option<[f64; 3]>), Failure> {
    scratch.run("CREATE OR REPLACE TABLE calls CLONE loaded")?;
    // This reads every column of the result, and sends none.
    let columns = scratch.session.execute(&format!("SELECT * FROM ({query}) LIMIT 0"))?.remove(0);
    let greatest = columns.columns.iter().map(|column| format!("MAX({column}), "));
    let summary = format!("SELECT {}COUNT(*) FROM ({query})", String::from_iter(greatest));
    let once = fastest(|| scratch.run(&summary))?;
    let rows = scratch.number(&format!("SELECT COUNT(*) FROM ({query})"))?;
    let create = format!("CREATE OR REPLACE DYNAMIC TABLE kept TARGET_LAG = '1 day' AS {query}");
    let build = scratch.run(&create)?;
    // A table's first update may rebuild what reads it, so the second is timed.
    let mut refresh = 0.0;
    for turn in 1..=2 {
        scratch.run(&format!(
            "UPDATE calls SET seconds = seconds + 1 WHERE id % 200 = {turn};
             INSERT INTO calls SELECT * REPLACE (-id AS id) FROM loaded WHERE id % 200 = 100 + {turn}"
        ))?;
        refresh = scratch.run("ALTER DYNAMIC TABLE kept REFRESH")?;
    }
    scratch.check("kept", query)?;
    scratch.run("DROP DYNAMIC TABLE kept")?;
    let Some(peer) = peer else { return Ok(([once, build, refresh], None)) };
    let their_once = fastest(|| Ok(peer.run(&summary)?.0))?;
    let (stored, _) = peer.run(&format!("CREATE TABLE kept AS {query}; CHECKPOINT"))?;
    match peer.run("SELECT COUNT(*) FROM kept; DROP TABLE kept")?.1 == rows.to_string() {
        true => Ok(([once, build, refresh], Some([their_once, stored, stored]))),
        false => Err(Failure::new(format!("DuckDB does not give {rows} rows for {query}"))),
    }
}
