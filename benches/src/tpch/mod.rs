//! `tidewell-bench tpch`: each query's build, its state, and its refresh after a small change against
//! DuckDB's computing it again.
//!
//! A change removes a share of the orders with their line items, and of the parts' supplies, or puts them back.

mod workload;

use std::path::PathBuf;
use std::time::Duration;

use tidewell::bench_support::{Failure, Figures, Report, ScratchEngine};

use crate::duckdb::DuckDb;
use crate::measure::{fastest, geometric_mean, median, state_mb};

const TABLES: [&str; 8] =
    ["nation", "region", "part", "supplier", "partsupp", "customer", "orders", "lineitem"];
/// The first changes show that a table is not settled. A pause then lets an index be built in the background.
const EARLY_REFRESHES: usize = 6;
const PAUSE_IN_BUILDS: f64 = 6.0;
/// Each with the column that chooses its rows.
const CHANGING: [(&str, &str); 3] =
    [("orders", "o_orderkey"), ("lineitem", "l_orderkey"), ("partsupp", "ps_partkey")];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// The scale factor. At 1 the results are also checked against the published ones
    #[arg(long, value_name = "N", default_value_t = 1.0, value_parser = scale)]
    scale: f64,
    /// A change takes one row in so many. A prime spreads them evenly
    #[arg(long, value_name = "N", default_value_t = 997, value_parser = clap::value_parser!(u32).range(5..))]
    one_in: u32,
    /// The queries to run [default: all]
    #[arg(long, value_name = "N", num_args = 1.., value_parser = clap::value_parser!(u8).range(1..=22))]
    query: Vec<u8>,
    /// DuckDB's shell, to run beside
    #[arg(long, value_name = "PROGRAM")]
    duckdb: Option<PathBuf>,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=100.0).contains(scale))
        .ok_or("it must be 0.001 to 100")
}

fn for_changing_tables(statement: impl Fn(&str, &str) -> String) -> String {
    CHANGING.map(|(table, key)| statement(table, key)).join(";")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut scratch = ScratchEngine::new()?;
    eprintln!("Loading the tables.");
    workload::load(&mut scratch, arguments.scale)?;
    scratch.run(&for_changing_tables(|table, key| {
        format!(
            "CREATE TABLE whole_{table} CLONE {table};
             CREATE TABLE share_of_{table} AS SELECT * FROM {table} WHERE {key} % {} = 3",
            arguments.one_in
        )
    }))?;
    let start = |program| DuckDb::beside(&mut scratch, program, &TABLES);
    let mut peer = arguments.duckdb.as_deref().map(start).transpose()?;
    let chosen =
        (1..=22).filter(|number| arguments.query.is_empty() || arguments.query.contains(number));
    let measured = chosen
        .map(|number| measure(&mut scratch, peer.as_mut(), number, arguments))
        .collect::<Result<Vec<_>, _>>()?;
    let (results, speedups): (Vec<Figures>, Vec<Option<f64>>) = measured.into_iter().unzip();
    arguments.report.print(&results)?;
    let Some(speedups) = Option::<Vec<f64>>::from_iter(speedups) else { return Ok(()) };
    arguments.report.print(&[vec![
        ("geometric_mean_speedup", geometric_mean(&speedups).into()),
        ("least_speedup", speedups.into_iter().fold(f64::INFINITY, f64::min).into()),
    ]])
}

fn measure(
    scratch: &mut ScratchEngine,
    peer: Option<&mut DuckDb>,
    number: u8,
    arguments: &Arguments,
) -> Result<(Figures, Option<f64>), Failure> {
    eprintln!("Running q{number}.");
    scratch.run(&for_changing_tables(|table, _| {
        format!("CREATE OR REPLACE TABLE {table} CLONE whole_{table}")
    }))?;
    let (name, (view, query)) = (format!("q{number}"), workload::query(number));
    view.iter().try_for_each(|view| scratch.run(view).map(drop))?;
    let once = fastest(|| scratch.run(&query))?;
    let script = format!("{}; {query}", view.unwrap_or_default());
    let theirs = peer.map(|peer| fastest(|| Ok(peer.run(&script)?.0))).transpose()?;
    let build = scratch.run(&format!(
        "CREATE DYNAMIC TABLE {name} TARGET_LAG = '1 day' REFRESH_MODE = INCREMENTAL AS {query}"
    ))?;
    if arguments.scale == 1.0 {
        workload::check_answer(
            number,
            scratch.session.execute(&format!("SELECT * FROM {name}"))?.remove(0).rows,
        )?;
    }
    let changes = [
        for_changing_tables(|table, key| {
            format!("DELETE FROM {table} WHERE {key} % {} = 3", arguments.one_in)
        }),
        for_changing_tables(|table, _| {
            format!("INSERT INTO {table} SELECT * FROM share_of_{table}")
        }),
    ];
    let mut refreshes = Vec::new();
    for (step, change) in changes.iter().cycle().take(EARLY_REFRESHES + 4).enumerate() {
        if step == EARLY_REFRESHES {
            std::thread::sleep(Duration::from_secs_f64(PAUSE_IN_BUILDS * build));
        }
        scratch.run(change)?;
        refreshes.push(scratch.run(&format!("ALTER DYNAMIC TABLE {name} REFRESH"))?);
        if step >= EARLY_REFRESHES + 2 {
            scratch.check(&name, &query)?;
        }
    }
    let refresh = median(refreshes.split_off(EARLY_REFRESHES + 1));
    let slowest = refreshes.into_iter().fold(0.0, f64::max);
    let speedup = theirs.map(|theirs| theirs / refresh);
    let mut figures = vec![
        ("query", name.clone().into()),
        ("build_seconds", build.into()),
        ("state_mb", state_mb(scratch, &name)?.into()),
        ("slowest_early_refresh_ms", (1000.0 * slowest).into()),
        ("refresh_ms", (1000.0 * refresh).into()),
        ("query_ms", (1000.0 * once).into()),
    ];
    figures.extend(theirs.map(|theirs| ("duckdb_ms", (1000.0 * theirs).into())));
    figures.extend(speedup.map(|speedup| ("speedup", speedup.into())));
    scratch.run(&format!("DROP DYNAMIC TABLE {name}"))?;
    Ok((figures, speedup))
}
