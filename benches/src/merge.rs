//! `tidewell-bench merge`: a task that merges a stream's few changed rows into a large keyed table.

use std::time::{Duration, Instant};

use tidewell::Session;
use tidewell::bench_support::{Failure, Report, ScratchEngine};

const LOAD_ROWS: u64 = 500_000;
const CHANGED_ROWS: u64 = 1000;
/// How often to check whether the task has run.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// The table's rows, in millions
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=1000))]
    millions: u64,
    /// How many times to merge
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut scratch = ScratchEngine::new()?;
    let (session, rows) = (&mut scratch.session, arguments.millions * 1_000_000);
    let numbers = |count: u64| format!("TABLE(GENERATOR(ROWCOUNT => {count}))");
    session.execute("CREATE TABLE accounts (id INT PRIMARY KEY, name VARCHAR, balance INT); CREATE TABLE deposits (id INT);
         CREATE STREAM changes ON TABLE deposits;
         CREATE TASK apply WHEN SYSTEM$STREAM_HAS_DATA('changes') AS
           MERGE INTO accounts USING changes ON accounts.id = changes.id
           WHEN MATCHED THEN UPDATE SET balance = balance + 1
           WHEN NOT MATCHED THEN INSERT VALUES (id, 'new', 1);
         ALTER TASK apply RESUME")?;
    let started = Instant::now();
    for first in (0..rows).step_by(LOAD_ROWS as usize) {
        session.execute(&format!(
            "INSERT INTO accounts SELECT SEQ4() + {first}, 'account ' || SEQ4(), 0 FROM {}",
            numbers(LOAD_ROWS)
        ))?;
    }
    let (load_seconds, mut merged) = (started.elapsed().as_secs_f64(), 0);
    let (mut delays, mut durations) = (Vec::new(), Vec::new());
    for run in 0..arguments.runs {
        // The keys are spread over the whole table, and a tenth are beyond it.
        let (keys, source) = (rows + rows / 9, numbers(CHANGED_ROWS));
        let insert = format!(
            "INSERT INTO deposits SELECT DISTINCT ABS(HASH({run}, SEQ4()) % {keys}) FROM {source}"
        );
        let inserted = session.execute(&insert)?.remove(0);
        let [delay, duration] = await_run(session, inserted.timestamp)?;
        delays.push(delay);
        durations.push(duration);
        merged += inserted.rows_affected.unwrap_or_default();
    }
    if session.execute("SELECT SUM(balance) FROM accounts")?[0].rows != [[Some(merged.to_string())]]
    {
        return Err(Failure::new("the table does not show every merged row"));
    }
    [&mut delays, &mut durations].into_iter().for_each(|millis| millis.sort_by(f64::total_cmp));
    let figures = [
        ("load_seconds", load_seconds),
        ("median_start_ms", delays[delays.len() / 2]),
        ("slowest_start_ms", delays[delays.len() - 1]),
        ("median_run_ms", durations[durations.len() / 2]),
        ("slowest_run_ms", durations[durations.len() - 1]),
    ];
    arguments.report.print(&[figures.map(|(name, value)| (name, value.into())).into()])
}

/// For the run that a commit triggers: the milliseconds from the commit to its start, and from there to
/// its end.
fn await_run(session: &mut Session, committed_at: u64) -> Result<[f64; 2], Failure> {
    let query = format!(
        "SELECT DATEDIFF(microsecond, TO_TIMESTAMP_LTZ({committed_at}, 6), query_start_time) / 1000,
                DATEDIFF(microsecond, query_start_time, completed_time) / 1000,
                error_message
         FROM TABLE(TASK_HISTORY(result_limit => 1))
         WHERE run_id >= {committed_at} AND completed_time IS NOT NULL"
    );
    loop {
        std::thread::sleep(POLL_INTERVAL);
        match session.execute(&query)?[0].rows.first().map(Vec::as_slice) {
            Some([_, _, Some(error)]) => return Err(Failure::new(error)),
            Some([Some(delay), Some(duration), _]) => {
                return Ok([
                    delay.parse().map_err(Failure::new)?,
                    duration.parse().map_err(Failure::new)?,
                ]);
            }
            _ => {}
        }
    }
}
