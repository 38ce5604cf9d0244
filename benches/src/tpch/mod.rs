//! `tidewell-bench tpch`: each query's build, its state, and its refresh after a small change against
//! computing it again in the batch engine.
//!
//! A change removes a share of the orders with their line items, and of the parts' supplies, or puts them back.

mod workload;

use tidewell::bench_support::{Failure, Figures, Report, ScratchEngine};

use crate::measure::{median, state_mb};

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
    let chosen =
        (1..=22).filter(|number| arguments.query.is_empty() || arguments.query.contains(number));
    let measured = chosen
        .map(|number| measure(&mut scratch, number, arguments))
        .collect::<Result<Vec<_>, _>>()?;
    let (results, speedups): (Vec<Figures>, Vec<f64>) = measured.into_iter().unzip();
    arguments.report.print(&results)?;
    let mean = speedups.iter().map(|speedup| speedup.ln()).sum::<f64>() / speedups.len() as f64;
    let least = speedups.into_iter().fold(f64::INFINITY, f64::min);
    arguments.report.print(&[vec![
        ("geometric_mean_speedup", mean.exp().into()),
        ("least_speedup", least.into()),
    ]])
}

fn measure(
    scratch: &mut ScratchEngine,
    number: u8,
    arguments: &Arguments,
) -> Result<(Figures, f64), Failure> {
    eprintln!("Running q{number}.");
    scratch.run(&for_changing_tables(|table, _| {
        format!("CREATE OR REPLACE TABLE {table} CLONE whole_{table}")
    }))?;
    let (name, query) = (format!("q{number}"), workload::query(scratch, number)?);
    // The batch engine is at its best before any row has been deleted.
    let recompute = scratch.run(&query)?.min(scratch.run(&query)?);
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
    for (step, change) in changes.iter().cycle().take(4).enumerate() {
        scratch.run(change)?;
        refreshes.push(scratch.run(&format!("ALTER DYNAMIC TABLE {name} REFRESH"))?);
        if step >= 2 {
            scratch.check(&name, &query)?;
        }
    }
    let (first_retraction, refresh) = (refreshes.remove(0), median(refreshes));
    let figures = vec![
        ("query", name.clone().into()),
        ("build_seconds", build.into()),
        ("state_mb", state_mb(scratch, &name)?.into()),
        ("first_retraction_ms", (1000.0 * first_retraction).into()),
        ("refresh_ms", (1000.0 * refresh).into()),
        ("recompute_ms", (1000.0 * recompute).into()),
        ("speedup", (recompute / refresh).into()),
    ];
    scratch.run(&format!("DROP DYNAMIC TABLE {name}"))?;
    Ok((figures, recompute / refresh))
}
