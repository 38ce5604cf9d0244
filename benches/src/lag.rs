//! `tidewell-bench lag`: how well many dynamic tables keep their lags, and what they cost idle.
//!
//! Each source has ten rollups, with lags spread from a second to a minute, and a tenth of the
//! sources get rows. The lags are sampled from outside, and not taken from the scheduler's account.

use std::time::{Duration, Instant};

use rand::Rng;
use tidewell::bench_support::{Failure, Report, ScratchEngine, disk_bytes, within_target};
use tidewell::{Engine, Session};

use crate::measure::process_cpu;

const TABLES_PER_SOURCE: u32 = 10;
const ROWS_PER_COMMIT: u32 = 100;
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_LAG_SECONDS: u32 = 60;
const ROLLUP: &str = "SELECT k, COUNT(*) AS n, SUM(x) AS total, MAX(x) AS top FROM";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many dynamic tables, in hundreds
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    hundreds: u32,
    /// How long to run with changes, and then how long idle
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

fn is_changing(source: u32) -> bool {
    source.is_multiple_of(10)
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let scratch = ScratchEngine::new()?;
    let (engine, tables) = (&scratch.engine, 100 * arguments.hundreds);
    let (mut session, duration) = (engine.session(), Duration::from_secs(arguments.seconds.into()));
    eprintln!("Creating {tables} dynamic tables.");
    for number in 0..tables {
        let (source, lag) = (number / TABLES_PER_SOURCE, 1 + number * 7 % LONGEST_LAG_SECONDS);
        session.execute(&format!(
"CREATE TABLE IF NOT EXISTS s{source} AS SELECT SEQ4() % 100 AS k, SEQ4() AS x FROM TABLE(GENERATOR(ROWCOUNT => 1000));
             CREATE DYNAMIC TABLE v{number:06} TARGET_LAG = '{lag} seconds' AS {ROLLUP} s{source} GROUP BY k"))?;
    }

    eprintln!("Changing a tenth of them for {} seconds.", arguments.seconds);
    let sources: Vec<u32> =
        (0..tables / TABLES_PER_SOURCE).filter(|source| is_changing(*source)).collect();
    let cpu = process_cpu();
    let (rows, within) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| write(&mut session, &sources, duration));
        let within = sample(engine, tables, duration);
        (writer.join().expect("the engine contains its panics"), within)
    });
    let (rows, busy_cpu) = (rows?, process_cpu() - cpu);
    for number in (0..tables).filter(|number| is_changing(number / TABLES_PER_SOURCE)) {
        let (kept, computed) = (
            format!("SELECT * FROM v{number:06}"),
            format!("{ROLLUP} s{} GROUP BY k", number / TABLES_PER_SOURCE),
        );
        let differences = session.execute(&format!("SET MAX_STALENESS = '0 seconds'; ({kept} EXCEPT {computed}) UNION ALL ({computed} EXCEPT {kept})"))?;
        if !differences[1].rows.is_empty() {
            return Err(Failure::new("a dynamic table differs from its query"));
        }
    }

    // Each table first records that it has gone idle.
    let settling = duration.min(Duration::from_secs((LONGEST_LAG_SECONDS + 5).into()));
    eprintln!("Leaving them idle for {} seconds.", (settling + duration).as_secs());
    std::thread::sleep(settling);
    let (cpu, bytes) = (process_cpu(), disk_bytes(scratch.path())?);
    std::thread::sleep(duration);
    let mean = |shares: Vec<f64>| 100.0 * shares.iter().sum::<f64>() / shares.len() as f64;
    let changing =
        (0..tables).zip(&within).filter(|(number, _)| is_changing(number / TABLES_PER_SOURCE));
    arguments.report.print(&[vec![
        ("tables", tables.into()),
        ("rows_per_second", (rows / u64::from(arguments.seconds)).into()),
        (
            "changing_within_target_percent",
            mean(changing.map(|(_, share)| *share).collect()).into(),
        ),
        (
            "worst_table_within_target_percent",
            (100.0 * within.iter().copied().fold(1.0, f64::min)).into(),
        ),
        ("within_target_percent", mean(within).into()),
        ("busy_core_percent", (100.0 * busy_cpu.div_duration_f64(duration)).into()),
        ("idle_core_percent", (100.0 * (process_cpu() - cpu).div_duration_f64(duration)).into()),
        ("idle_disk_growth_bytes", (disk_bytes(scratch.path())? as i64 - bytes as i64).into()),
    ]])
}

/// Gives how many rows it wrote.
fn write(
    session: &mut Session,
    sources: &[u32],
    duration: Duration,
) -> Result<u64, tidewell::Error> {
    let (started, mut rows) = (Instant::now(), 0);
    for (commit, source) in
        (0..).zip(sources.iter().cycle()).take_while(|_| started.elapsed() < duration)
    {
        std::thread::sleep(
            (COMMIT_INTERVAL * commit / sources.len() as u32).saturating_sub(started.elapsed()),
        );
        session.execute(&format!("INSERT INTO s{source} SELECT SEQ4(), {commit} FROM TABLE(GENERATOR(ROWCOUNT => {ROWS_PER_COMMIT}))"))?;
        rows += u64::from(ROWS_PER_COMMIT);
    }
    Ok(rows)
}

/// For each table, the share of the samples in which it was within its target.
fn sample(engine: &Engine, tables: u32, duration: Duration) -> Vec<f64> {
    let (started, mut within, mut samples) = (Instant::now(), vec![0.0; tables as usize], 0.0);
    while started.elapsed() < duration {
        std::thread::sleep(Duration::from_millis(rand::rng().random_range(10..50)));
        for (count, is_within) in within.iter_mut().zip(within_target(engine)) {
            *count += f64::from(is_within);
        }
        samples += 1.0;
    }
    within.into_iter().map(|count| count / samples).collect()
}
