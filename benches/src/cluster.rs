//! `tidewell-bench cluster`: one join on the server's threads, and on one, two and three worker processes.

use std::ops::Range;

use tidewell::bench_support::{Failure, Figures, Report};

use crate::measure::median;
use crate::process::Process;
use crate::spill::numbered;

const ROWS_PER_INSERT: u64 = 1_000_000;
/// The result is small, so that the time is that of the exchange and the join, and not of storing rows.
const QUERY: &str = "
    SELECT o.customer, COUNT(*) AS orders, SUM(p.amount) AS paid, MAX(p.reference) AS last_reference
    FROM orders AS o JOIN payments AS p ON p.order_id = o.id
    GROUP BY 1";
/// Processes, and the workers in each. With no process they are the server's threads.
const SHAPES: [(usize, usize); 4] = [(0, 2), (1, 2), (2, 1), (3, 1)];
const BASELINE: usize = 1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many orders, each with a payment
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    orders: u64,
    /// How often to build on each shape of warehouse; the median is given
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
}

struct BuildFigures {
    seconds: f64,
    refresh_seconds: f64,
    suspend_seconds: f64,
    resume_seconds: f64,
    /// This and the next have a figure for each process.
    state_bytes: Vec<f64>,
    resident_bytes: Vec<f64>,
}

pub fn load_orders(server: &Process, orders: u64) -> Result<(), Failure> {
    server.run(
        "CREATE TABLE orders (id INT, customer INT);
         CREATE TABLE payments (order_id INT, amount INT, reference VARCHAR)",
    )?;
    let mut firsts = (0..orders).step_by(ROWS_PER_INSERT as usize);
    firsts.try_for_each(|first| add_orders(server, &(first..orders.min(first + ROWS_PER_INSERT))))
}

fn add_orders(server: &Process, ids: &Range<u64>) -> Result<(), Failure> {
    let ids = numbered(ids);
    let script = format!(
        "INSERT INTO orders SELECT id, id % 9973 FROM {ids};
         INSERT INTO payments SELECT id, id % 1000, 'payment-' || id FROM {ids}"
    );
    server.run(&script).map(drop)
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
    // A checkpoint would fall into some builds and not others.
    let server =
        Process::start(&directory.path().join("data"), &["--checkpoint-interval", "1 day"])?;
    load_orders(&server, arguments.orders)?;
    let (mut runs, mut next_id) = (SHAPES.map(|_| Vec::new()), arguments.orders);
    for _ in 0..arguments.runs {
        for ((processes, workers), runs) in SHAPES.into_iter().zip(&mut runs) {
            let processes = (0..processes)
                .map(|_| Process::worker(directory.path()))
                .collect::<Result<Vec<_>, _>>()?;
            runs.push(build(&server, &processes, workers, &mut next_id)?);
        }
    }
    let rate = |runs: &[BuildFigures]| {
        2.0 * arguments.orders as f64 / median(runs.iter().map(|run| run.seconds).collect())
    };
    let listed = |values: &[f64], unit: f64| {
        Vec::from_iter(values.iter().map(|value| format!("{:.1}", value / unit))).join(" ")
    };
    let figures =
        |((processes, workers), builds): ((usize, usize), &Vec<BuildFigures>)| -> Figures {
            let BuildFigures { state_bytes, resident_bytes, .. } = &builds[0];
            let middle = |of: fn(&BuildFigures) -> f64| median(builds.iter().map(of).collect());
            vec![
                ("processes", processes.into()),
                ("workers_each", workers.into()),
                ("million_rows_per_second", (rate(builds) / 1e6).into()),
                ("percent_of_one_process", (100.0 * rate(builds) / rate(&runs[BASELINE])).into()),
                ("refresh_ms", (1000.0 * middle(|run| run.refresh_seconds)).into()),
                ("suspend_seconds", middle(|run| run.suspend_seconds).into()),
                ("resume_seconds", middle(|run| run.resume_seconds).into()),
                (
                    "percent_of_state",
                    listed(state_bytes, state_bytes.iter().sum::<f64>() / 100.0).into(),
                ),
                ("state_mb", listed(state_bytes, 1e6).into()),
                ("resident_mb", listed(resident_bytes, 1e6).into()),
            ]
        };
    arguments.report.print(&Vec::from_iter(SHAPES.into_iter().zip(&runs).map(figures)))
}

fn build(
    server: &Process,
    processes: &[Process],
    workers: usize,
    next_id: &mut u64,
) -> Result<BuildFigures, Failure> {
    const CHANGES: usize = 9;
    let addresses = Vec::from_iter(processes.iter().map(|process| format!("'{}'", process.url)));
    let place = if processes.is_empty() {
        String::new()
    } else {
        format!("ADDRESSES = ({})", addresses.join(", "))
    };
    server.run(&format!("CREATE WAREHOUSE w WORKERS = {workers} {place}"))?;
    let seconds = server.run(&format!(
        "CREATE DYNAMIC TABLE paid TARGET_LAG = DOWNSTREAM WAREHOUSE = w AS {QUERY}"
    ))?;
    let mut refresh = || {
        *next_id += 1;
        add_orders(server, &(*next_id - 1..*next_id))?;
        server.run("ALTER DYNAMIC TABLE paid REFRESH")
    };
    let refresh_seconds = median((0..CHANGES).map(|_| refresh()).collect::<Result<_, _>>()?);
    let state = |process| {
        let query = format!(
            "DESCRIBE WAREHOUSE w ->> SELECT memory_bytes FROM $1 LIMIT 1 OFFSET {process}"
        );
        server.number(&query).map(Option::unwrap_or_default)
    };
    let state_bytes = (0..processes.len().max(1)).map(state).collect::<Result<_, _>>()?;
    let resident_bytes = processes.iter().map(|process| process.resident_bytes() as f64).collect();
    server.check("paid", QUERY)?;
    let (suspend_seconds, resume_seconds) = (server.run("ALTER WAREHOUSE w SUSPEND")?, refresh()?);
    server.check("paid", QUERY)?;
    server.run("DROP DYNAMIC TABLE paid; DROP WAREHOUSE w")?;
    Ok(BuildFigures {
        seconds,
        refresh_seconds,
        suspend_seconds,
        resume_seconds,
        state_bytes,
        resident_bytes,
    })
}
