//! `tidewell-bench isolation`: the lag of a table with a target of one second, while a large join is built.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tidewell::bench_support::{Failure, Report};

use crate::cluster::load_orders;
use crate::process::Process;

const TARGET_SECONDS: f64 = 1.0;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
const APPEND_INTERVAL: Duration = Duration::from_millis(50);
const ROWS_PER_APPEND: u64 = 500;
const CRITICAL: &str =
    "SELECT device, COUNT(*) AS readings, MAX(value) AS peak FROM readings GROUP BY 1";
const HEAVY: &str = "SELECT o.id, o.customer, p.amount, p.reference FROM orders AS o JOIN payments AS p ON p.order_id = o.id";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many orders, each with a payment: the rows of the join
    #[arg(long, value_name = "N", default_value_t = 50_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    orders: u64,
    /// Put both tables on one warehouse, to see what that costs
    #[arg(long)]
    together: bool,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
    let (server, is_built) = (&Process::start(directory.path(), &[])?, &AtomicBool::new(false));
    load_orders(server, arguments.orders)?;
    server.run(&format!(
        "CREATE WAREHOUSE heavy; CREATE WAREHOUSE critical WORKERS = 1;
         CREATE TABLE readings (device INT, value INT);
         CREATE DYNAMIC TABLE peaks TARGET_LAG = '1 second' WAREHOUSE = {} AS {CRITICAL}",
        if arguments.together { "heavy" } else { "critical" }
    ))?;
    let (seconds, appended, lags) = std::thread::scope(|scope| {
        let appends =
            scope.spawn(|| until(is_built, APPEND_INTERVAL, |number| append(server, number)));
        let samples = scope.spawn(|| until(is_built, SAMPLE_INTERVAL, |_| lag(server)));
        let seconds = server.run(&format!(
            "CREATE DYNAMIC TABLE paid TARGET_LAG = DOWNSTREAM WAREHOUSE = heavy AS {HEAVY}"
        ));
        is_built.store(true, Ordering::Relaxed);
        (
            seconds,
            appends.join().expect("it does not panic"),
            samples.join().expect("it does not panic"),
        )
    });
    let (seconds, appended, lags) = (seconds?, appended?.len() as u64 * ROWS_PER_APPEND, lags?);
    server.run("ALTER DYNAMIC TABLE peaks REFRESH")?;
    server.check("peaks", CRITICAL)?;
    let total = |table: &str| server.number(&format!("SELECT COUNT(*) + SUM(amount) FROM {table}"));
    if total("paid")? != total("payments")? {
        return Err(Failure::new("dynamic table paid differs from its query"));
    }
    let within = lags.iter().filter(|lag| **lag <= TARGET_SECONDS).count();
    arguments.report.print(&[vec![
        ("joined_rows", arguments.orders.into()),
        ("build_seconds", seconds.into()),
        ("readings_per_second", (appended as f64 / seconds).into()),
        ("lag_samples", lags.len().into()),
        ("percent_within_target", (100.0 * within as f64 / lags.len() as f64).into()),
        ("longest_lag_seconds", lags.iter().copied().fold(0.0, f64::max).into()),
    ]])
}

/// Repeats `work` at a steady pace until `is_over` is set, and at least once.
fn until<T>(
    is_over: &AtomicBool,
    interval: Duration,
    work: impl Fn(u64) -> Result<T, Failure>,
) -> Result<Vec<T>, Failure> {
    let (started, mut results) = (Instant::now(), vec![work(0)?]);
    while !is_over.load(Ordering::Relaxed) {
        std::thread::sleep((interval * results.len() as u32).saturating_sub(started.elapsed()));
        results.push(work(results.len() as u64)?);
    }
    Ok(results)
}

fn append(server: &Process, number: u64) -> Result<(), Failure> {
    let line = |row: u64| format!("{{\"device\": {}, \"value\": {row}}}\n", row % 1000);
    let lines: String =
        (number * ROWS_PER_APPEND..).take(ROWS_PER_APPEND as usize).map(line).collect();
    server.append("readings", lines.as_bytes())
}

/// The lag in seconds by this process's clock, so that a stalled server also counts as late.
fn lag(server: &Process) -> Result<f64, Failure> {
    let body = server.get("/v1/tables/peaks?limit=1")?;
    let answer: serde_json::Value =
        serde_json::from_reader(body.into_reader()).map_err(Failure::new)?;
    let frontier =
        answer["timestamp"].as_u64().ok_or_else(|| Failure::new("the table has no frontier"))?;
    let now = chrono::Utc::now().timestamp_micros() as u64;
    Ok(now.saturating_sub(frontier) as f64 / 1e6)
}
