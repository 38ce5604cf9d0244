//! `tidewell-bench restart`: how soon a killed server is readable and fresh again, and how much memory that takes.

use std::path::Path;
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use tidewell::bench_support::feed::{self, Feed};
use tidewell::bench_support::{Failure, Figures, Query, Report, in_parallel};

use crate::measure::median;
use crate::process::Process;

const DEVICES: u32 = 10_000;
const ROWS_PER_SECOND: u32 = 50_000;
const WRITERS: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many seconds of readings to load, at 50,000 each
    #[arg(long, value_name = "N", default_value_t = 2000)]
    seconds: u32,
    /// For how many more to go on after each restart, which gives the steady state
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    steady_seconds: u32,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
    let (data, root) = (directory.path().join("data"), directory.path().join("feed"));
    let create =
        format!("CREATE DYNAMIC TABLE result TARGET_LAG = '1 second' AS {}", Query::Rollup.sql());
    let server = Process::start(&data, &[])?;
    Feed::new(DEVICES, 1).prepare(&root)?;
    server.run(&format!("{}; {create}", feed::tables(&root)?))?;
    eprintln!("Loading, and killing the server at the last acknowledgement.");
    in_parallel(WRITERS, |writer| {
        (writer as u32..arguments.seconds)
            .step_by(WRITERS)
            .try_for_each(|second| append(&server, second))
    })?;
    drop(server);

    let later = |case: u32| {
        (0..arguments.steady_seconds)
            .map(move |second| arguments.seconds + case * arguments.steady_seconds + second)
    };
    let mut results = vec![measure("from a checkpoint", &data, "", later(0))?];
    drop(std::fs::remove_dir_all(data.join("checkpoints")));
    results.push(measure("with no checkpoint", &data, "", later(1))?);
    Process::start(&data, &[])?.run("DROP DYNAMIC TABLE result")?;
    results.push(measure("a first build", &data, &create, later(2))?);
    arguments.report.print(&results)
}

fn append(server: &Process, second: u32) -> Result<(), Failure> {
    let start = NaiveDate::from_yo_opt(2026, 1).unwrap_or_default().and_time(Default::default());
    let (mut lines, span) = (Vec::new(), Duration::from_secs(1));
    Feed::new(DEVICES, 1).reseeded(second.into()).write_to(
        &mut lines,
        ROWS_PER_SECOND,
        start + span * second,
        span,
    )?;
    server.append("readings", &lines)
}

fn measure(
    case: &str,
    data: &Path,
    preparation: &str,
    later: impl Iterator<Item = u32>,
) -> Result<Figures, Failure> {
    let started = Instant::now();
    let server = Process::start(data, &[])?;
    server.run(&format!("{preparation}; SELECT * FROM readings LIMIT 1; SELECT * FROM result WHERE device_id = 'dev-000042'"))?;
    let readable = started.elapsed().as_secs_f64();
    server.run("ALTER DYNAMIC TABLE result REFRESH")?;
    let (fresh, peak) = (started.elapsed().as_secs_f64(), server.peak_bytes());
    let mut steady = Vec::new();
    for second in later {
        append(&server, second)?;
        std::thread::sleep(Duration::from_secs(1));
        steady.push(server.resident_bytes() as f64);
    }
    let steady = median(steady);
    server.run("ALTER DYNAMIC TABLE result REFRESH")?;
    server.check("result", Query::Rollup.sql())?;
    Ok(vec![
        ("case", case.into()),
        ("readable_seconds", readable.into()),
        ("fresh_seconds", fresh.into()),
        ("peak_mb", (peak >> 20).into()),
        ("steady_mb", (steady as u64 >> 20).into()),
        ("ratio", (peak as f64 / steady).into()),
    ])
}
