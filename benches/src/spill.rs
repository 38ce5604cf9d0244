//! `tidewell-bench spill`: a join of 90 days of orders to their payments, with far more state than the memory limit.

use std::ops::Range;
use std::time::Duration;

use bytesize::ByteSize;
use tidewell::bench_support::{Failure, Report};

use crate::measure::median;
use crate::process::Process;

const ROWS_PER_INSERT: u64 = 1_000_000;
const CHANGED_ROWS: u64 = 100;
const JOIN: &str = "
    SELECT o.id, o.placed_at, o.customer, p.amount, p.reference
    FROM orders AS o JOIN payments AS p ON p.order_id = o.id
    WHERE o.placed_at > CURRENT_TIMESTAMP() - INTERVAL '90 days'";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many orders, each with a payment
    #[arg(long, value_name = "N", default_value_t = 12_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    orders: u64,
    /// The server's
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    memory_limit: ByteSize,
}

pub fn numbered(ids: &Range<u64>) -> String {
    format!(
        "(SELECT {} + SEQ8() AS id FROM TABLE(GENERATOR(ROWCOUNT => {})))",
        ids.start,
        ids.end - ids.start
    )
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (directory, orders) =
        (tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?, arguments.orders);
    let start = || {
        Process::start(directory.path(), &["--memory-limit", &arguments.memory_limit.0.to_string()])
    };
    let server = start()?;
    server.run(
        "CREATE TABLE orders (id INT, placed_at TIMESTAMP_LTZ, customer VARCHAR);
         CREATE TABLE payments (order_id INT, amount INT, reference VARCHAR)",
    )?;
    for first in (0..orders).step_by(ROWS_PER_INSERT as usize) {
        let ids = numbered(&(first..orders.min(first + ROWS_PER_INSERT)));
        server.run(&format!(
            "INSERT INTO orders
             SELECT id, DATEADD(second, FLOOR((id - {orders}) * 89 * 86400 / {orders})::INT, CURRENT_TIMESTAMP()), 'customer-' || id % 99991
             FROM {ids};
             INSERT INTO payments SELECT id, id % 1000, 'payment-' || id FROM {ids}"
        ))?;
    }
    server.reset_peak()?;
    let build =
        server.run(&format!("CREATE DYNAMIC TABLE paid TARGET_LAG = DOWNSTREAM AS {JOIN}"))?;
    let peak = server.peak_bytes();
    let state =
        server.number("EXPLAIN ANALYZE DYNAMIC TABLE paid ->> SELECT SUM(state_bytes) FROM $1")?;

    let mut refreshes = Vec::new();
    for round in 0..21 {
        std::thread::sleep(Duration::from_millis(200));
        let ids = numbered(&(round * CHANGED_ROWS..(round + 1) * CHANGED_ROWS));
        server.run(&format!(
            "INSERT INTO payments SELECT id * 7919 * 7919 % {orders}, 1, 'again' FROM {ids}"
        ))?;
        refreshes.push(1000.0 * server.run("ALTER DYNAMIC TABLE paid REFRESH")?);
    }
    let steady = server.resident_bytes();
    // Every payment has its order, so they can be summed with no join.
    let summed = |from: &str| {
        server.number(&format!("SELECT SUM(id * amount % 1009 + LENGTH(reference)) FROM {from}"))
    };
    if summed("paid")? != summed("(SELECT order_id AS id, amount, reference FROM payments)")? {
        return Err(Failure::new("the dynamic table differs from its query"));
    }
    arguments.report.print(&[vec![
        ("memory_limit_mb", (arguments.memory_limit.0 >> 20).into()),
        ("state_mb", (state.unwrap_or_default() as u64 >> 20).into()),
        ("build_seconds", build.into()),
        ("build_peak_mb", (peak >> 20).into()),
        ("steady_mb", (steady >> 20).into()),
        ("refresh_ms", median(refreshes).into()),
    ]])
}
