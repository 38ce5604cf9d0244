//! `tidewell-bench soak`: steady ingest, with readers, definitions and subscribers that come and go. It samples what
//! the server holds, which should level off.

use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use chrono::Utc;
use tidewell::bench_support::feed::{self, Feed};
use tidewell::bench_support::{Failure, Figures, Query, Report, disk_bytes, in_parallel};

use crate::process::{Process, count_files};

const DEVICES: u32 = 10_000;
const APPENDS_PER_SECOND: u32 = 10;
const SAMPLES: u32 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How long to run. Readings are deleted after a fifteenth of that
    #[arg(long, value_name = "N", default_value_t = 1800, value_parser = clap::value_parser!(u32).range(10..))]
    seconds: u32,
    /// Readings a second
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(10..))]
    rate: u32,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
    let (data, root) = (directory.path().join("data"), directory.path().join("feed"));
    let (server, kept) = (Process::start(&data, &[])?, (arguments.seconds / 15).max(4));
    Feed::new(DEVICES, 100).prepare(&root)?;
    server.run(&format!(
        "ALTER DATABASE tidewell SET DATA_RETENTION_TIME_IN_DAYS = 0;
         {};
         CREATE DYNAMIC TABLE rollup TARGET_LAG = '1 second' AS {};
         CREATE DYNAMIC TABLE sites TARGET_LAG = '5 seconds' AS {};
         CREATE TABLE counted (n INT);
         CREATE STREAM arrivals ON TABLE readings APPEND_ONLY = TRUE;
         CREATE TASK count_arrivals SCHEDULE = '2 seconds' AS INSERT INTO counted SELECT COUNT(*) FROM arrivals;
         CREATE TASK forget SCHEDULE = '{} seconds' AS
           DELETE FROM readings WHERE event_ts < CURRENT_TIMESTAMP() - INTERVAL '{kept} seconds';
         ALTER TASK count_arrivals RESUME;
         ALTER TASK forget RESUME",
        feed::tables(&root)?,
        Query::Rollup.sql(),
        Query::Sites.sql(),
        kept / 4,
    ))?;

    let (started, sent, is_over) = (Instant::now(), AtomicU64::new(0), AtomicBool::new(false));
    let repeat = |period: Duration, step: &mut dyn FnMut(u32) -> Result<(), Failure>| {
        let outcome = (0..).take_while(|_| !is_over.load(Relaxed)).try_for_each(|turn| {
            std::thread::sleep((period * turn).saturating_sub(started.elapsed()));
            step(turn)
        });
        is_over.store(true, Relaxed);
        outcome.map(|()| Vec::new())
    };
    let second = Duration::from_secs(1);
    let roles = in_parallel(5, |role| match role {
        0 => repeat(second / APPENDS_PER_SECOND, &mut |turn| {
            let (mut lines, rows) = (Vec::new(), arguments.rate / APPENDS_PER_SECOND);
            let (start, span) = (Utc::now().naive_utc(), second / APPENDS_PER_SECOND);
            Feed::new(DEVICES, 100)
                .reseeded(turn.into())
                .write_to(&mut lines, rows, start, span)?;
            server.append("readings", &lines).map(|()| _ = sent.fetch_add(rows.into(), Relaxed))
        }),
        1 => repeat(second / 20, &mut |turn| read(&server, turn)),
        2 => repeat(3 * second, &mut |turn| define(&server, turn)),
        3 => repeat(2 * second, &mut |turn| {
            // The subscriber disconnects in the middle of the first batch, or after it.
            let events = server
                .get(&format!("/v1/tables/{}/changes", ["rollup", "sites"][turn as usize % 2]))?;
            Ok(std::io::copy(
                &mut events.into_reader().take(1 << (turn % 13)),
                &mut std::io::sink(),
            )
            .map(drop)?)
        }),
        _ => {
            let samples = sample(&server, &data, arguments.seconds, &sent, &is_over);
            is_over.store(true, Relaxed);
            Ok(samples)
        }
    })?;

    server.run(
        "ALTER TASK forget SUSPEND; EXECUTE TASK forget AWAIT; EXECUTE TASK count_arrivals AWAIT",
    )?;
    server.run("ALTER DYNAMIC TABLE rollup, sites REFRESH")?;
    server.check("rollup", Query::Rollup.sql())?;
    server.check("sites", Query::Sites.sql())?;
    if server.number("SELECT SUM(n) FROM counted")? != Some(sent.load(Relaxed) as f64) {
        return Err(Failure::new("the stream did not give each reading once"));
    }
    arguments.report.print(&roles.concat())
}

fn read(server: &Process, turn: u32) -> Result<(), Failure> {
    if turn.is_multiple_of(100) {
        return server
            .run("SELECT site, SUM(n) FROM sites GROUP BY 1; SELECT MAX(battery) FROM readings")
            .map(drop);
    }
    let mut rows = server.get(&format!("/v1/tables/rollup?device_id=dev-{:06}", turn % DEVICES))?;
    rows.read_to_vec().map(drop).map_err(Failure::new)
}

fn define(server: &Process, turn: u32) -> Result<(), Failure> {
    let statements = [
        "CREATE DYNAMIC TABLE passing TARGET_LAG = '1 second' AS SELECT device_id, SUM(n) AS n FROM rollup GROUP BY 1",
        "CREATE TABLE copied CLONE readings",
        "CREATE INDEX by_minute ON sites (minute)",
        "CREATE STREAM unread ON DYNAMIC TABLE passing",
        "CREATE OR REPLACE DYNAMIC TABLE passing TARGET_LAG = '2 seconds' AS
           SELECT site, MAX(max_humidity) AS high FROM rollup JOIN devices USING (device_id) GROUP BY 1",
        "DROP STREAM unread; DROP INDEX by_minute",
        "DROP TABLE copied; DROP DYNAMIC TABLE passing",
    ];
    server.run(statements[turn as usize % statements.len()]).map(drop)
}

/// The peak memory, files and disk space in each tenth of the run.
fn sample(
    server: &Process,
    data: &std::path::Path,
    seconds: u32,
    sent: &AtomicU64,
    is_over: &AtomicBool,
) -> Vec<Figures> {
    let of_tenth = |tenth: u32| {
        let (started, before, mut most) = (Instant::now(), sent.load(Relaxed), [0_u64; 4]);
        while started.elapsed() < Duration::from_secs(seconds.into()) / SAMPLES
            && !is_over.load(Relaxed)
        {
            std::thread::sleep(Duration::from_millis(500));
            let now = [
                server.resident_bytes() >> 20,
                server.open_files() as u64,
                count_files(&data.join("segments")) as u64,
                disk_bytes(data).unwrap_or(0) >> 20,
            ];
            most.iter_mut().zip(now).for_each(|(most, now)| *most = now.max(*most));
        }
        let rate = (sent.load(Relaxed) - before) as f64 / started.elapsed().as_secs_f64();
        eprintln!("Part {tenth} of {SAMPLES} has ended, with at most {} MB.", most[0]);
        let mut figures = vec![
            ("second", (seconds * tenth / SAMPLES).into()),
            ("rows_per_second", (rate as u64).into()),
        ];
        figures.extend(
            ["memory_mb", "open_files", "data_files", "disk_mb"]
                .into_iter()
                .zip(most.map(Into::into)),
        );
        figures
    };
    (1..=SAMPLES).map(of_tenth).collect()
}
