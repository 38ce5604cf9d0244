//! `tidewell-bench capture`: a pipe follows a PostgreSQL table that changes at a steady rate, and then works off a
//! backlog of as many changes.

use std::time::{Duration, Instant};

use postgres::{Client, NoTls};
use tidewell::bench_support::{Failure, Report, ScratchEngine};
use tidewell_sql::parse::quoted_text;

/// Half of a transaction's changes are insertions, four tenths updates and a tenth deletions.
const CHANGES_PER_TRANSACTION: u64 = 1000;
const TRANSACTION: &str = "
    WITH added AS (INSERT INTO tidewell_bench SELECT id, id % 1000, 'order ' || id, now() FROM generate_series($1::int8, $1 + 499) AS id),
         changed AS (UPDATE tidewell_bench SET amount = amount + 1 WHERE id BETWEEN $2::int8 + 100 AND $2 + 499)
    DELETE FROM tidewell_bench WHERE id BETWEEN $1 - 500 AND $1 - 401";
const CHECKSUM: &str =
    "SELECT SUM(id % 1009 * amount + LENGTH(note))::DOUBLE PRECISION FROM tidewell_bench";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// A database with wal_level = logical, in which the table tidewell_bench is made and dropped
    #[arg(long)]
    url: String,
    /// Row changes a second
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u64).range(1000..))]
    rate: u64,
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

/// Gives the server's own message, which the client's error leaves out.
fn source_failed(error: postgres::Error) -> Failure {
    Failure::new(error.as_db_error().map_or_else(|| error.to_string(), ToString::to_string))
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (mut source, mut scratch) =
        (Client::connect(&arguments.url, NoTls).map_err(source_failed)?, ScratchEngine::new()?);
    source.batch_execute(
        "CREATE TABLE tidewell_bench (id bigint PRIMARY KEY, amount int, note text, placed_at timestamptz);
         INSERT INTO tidewell_bench SELECT id, 0, 'first', now() FROM generate_series(0, 499) AS id",
    ).map_err(source_failed)?;
    let measured = measure(arguments, &mut source, &mut scratch);
    scratch.run("DROP PIPE IF EXISTS capture")?;
    source.batch_execute("DROP TABLE tidewell_bench").map_err(source_failed)?;
    measured
}

fn measure(
    arguments: &Arguments,
    source: &mut Client,
    scratch: &mut ScratchEngine,
) -> Result<(), Failure> {
    scratch.run(&format!(
        "CREATE PIPE capture FROM POSTGRES(URL => {}) TABLES (tidewell_bench)",
        quoted_text(&arguments.url)
    ))?;
    let (count, statement) = (
        arguments.rate * arguments.seconds / CHANGES_PER_TRANSACTION,
        source.prepare(TRANSACTION).map_err(source_failed)?,
    );
    // The updates fall on the rows of some earlier transaction.
    let mut change = |number: u64| {
        source.execute(
            &statement,
            &[&(number as i64 * 500), &(rand::random_range(0..number) as i64 * 500)],
        )
    };
    let started = Instant::now();
    for number in 1..=count {
        change(number).map_err(source_failed)?;
        std::thread::sleep(
            (Duration::from_secs(arguments.seconds).mul_f64(number as f64 / count as f64))
                .saturating_sub(started.elapsed()),
        );
    }
    let (writing, last_wait) =
        (started.elapsed().as_secs_f64(), scratch.run("ALTER PIPE capture REFRESH")?);
    scratch.run("ALTER PIPE capture PAUSE")?;
    (count + 1..=2 * count)
        .try_for_each(|number| change(number).map(drop))
        .map_err(source_failed)?;
    let draining = scratch.run("ALTER PIPE capture RESUME; ALTER PIPE capture REFRESH")?;
    if scratch.number(CHECKSUM)?
        != source.query_one(CHECKSUM, &[]).map_err(source_failed)?.get::<_, f64>(0)
    {
        return Err(Failure::new("the table differs from its source"));
    }
    let changes = (count * CHANGES_PER_TRANSACTION) as f64;
    arguments.report.print(&[vec![
        ("steady_changes_per_second", ((changes / writing) as u64).into()),
        ("behind_at_the_end_ms", (last_wait * 1000.0).into()),
        ("backlog_changes_per_second", ((changes / draining) as u64).into()),
    ]])
}
