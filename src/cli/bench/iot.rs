//! `tidewell bench iot`: from JSON files to a readable dynamic table, through SQL, with every commit
//! synced. Each result is checked against the batch engine after the clock has stopped.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::cli::Failure;
use crate::cli::feed::{self, Feed};
use crate::cli::print::table;
use crate::{Engine, Output, Session};

const ROWS_PER_FILE: u32 = 50_000;
const COPY: &str =
    "COPY INTO readings FROM @feed/readings/ MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE";

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a line of JSON for each result
    #[arg(long)]
    json: bool,
    /// A feed with folders `readings` and `devices` [default: generate one]
    #[arg(long, value_name = "DIR")]
    feed: Option<PathBuf>,
    /// How many files of 50,000 readings to generate
    #[arg(long, value_name = "N", default_value_t = 100, conflicts_with = "feed")]
    files: u32,
    /// The queries to measure
    #[arg(long, value_enum, num_args = 1.., default_value = "rollup")]
    query: Vec<Query>,
    /// How the files are committed
    #[arg(long, value_enum, num_args = 1.., default_values = ["pipe", "commits"])]
    mode: Vec<Mode>,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Query {
    /// AVG, MAX and COUNT for each device and minute
    Rollup,
    /// A join to the devices, then AVG and COUNT for each site and minute
    Sites,
    /// The newest reading of each device
    Latest,
}

#[derive(Clone, Copy, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Mode {
    /// A pipe takes the files that are waiting, and the lag is 1 second
    Pipe,
    /// A COPY commits each file in turn, and the lag is zero
    Commits,
}

#[derive(Serialize, Deserialize)]
struct Measurement {
    query: Query,
    mode: Mode,
    rows: u64,
    seconds: f64,
    rows_per_second: u64,
    /// Of the whole process, where the system tells it.
    peak_rss_mb: Option<u64>,
}

impl Query {
    fn sql(self) -> &'static str {
        match self {
            Self::Rollup => {
                "SELECT device_id, DATE_TRUNC('minute', event_ts) AS minute,
                        AVG(temperature) AS avg_temp, MAX(humidity) AS max_humidity, COUNT(*) AS n
                 FROM readings
                 GROUP BY 1, 2"
            }
            Self::Sites => {
                "SELECT site, DATE_TRUNC('minute', event_ts) AS minute,
                        AVG(temperature) AS avg_temp, COUNT(*) AS n
                 FROM readings JOIN devices USING (device_id)
                 GROUP BY 1, 2"
            }
            Self::Latest => {
                "SELECT device_id, event_ts, temperature, battery
                 FROM readings
                 QUALIFY ROW_NUMBER() OVER (PARTITION BY device_id ORDER BY event_ts DESC) = 1"
            }
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let generated = tempfile::Builder::new().prefix("tidewell-feed-").tempdir()?;
    let root = arguments.feed.as_deref().unwrap_or(generated.path());
    if arguments.feed.is_none() {
        generate(root, arguments.files)?;
    }
    if let ([query], [mode], 1) = (&arguments.query[..], &arguments.mode[..], arguments.runs) {
        return report(&[measure(root, *query, *mode)?], arguments.json);
    }
    let mut medians = Vec::new();
    for query in &arguments.query {
        for mode in &arguments.mode {
            let runs = (0..arguments.runs).map(|_| measure_apart(root, *query, *mode));
            let mut runs = runs.collect::<Result<Vec<_>, _>>()?;
            let peak_rss_mb = runs.iter().filter_map(|run| run.peak_rss_mb).max();
            runs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
            medians.push(Measurement { peak_rss_mb, ..runs.swap_remove(runs.len() / 2) });
        }
    }
    report(&medians, arguments.json)
}

/// Measures in a process of its own, whose peak memory owes nothing to earlier runs.
fn measure_apart(root: &Path, query: Query, mode: Mode) -> Result<Measurement, Failure> {
    let output = Command::new(std::env::current_exe()?)
        .args([
            "bench",
            "iot",
            "--json",
            "--runs",
            "1",
            "--query",
            &name(query),
            "--mode",
            &name(mode),
        ])
        .arg("--feed")
        .arg(root)
        .output()?;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| Failure::Described(String::from_utf8_lossy(&output.stderr).into_owned()))
}

fn name(choice: impl clap::ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn generate(root: &Path, files: u32) -> io::Result<()> {
    eprintln!("Writing {files} files of {ROWS_PER_FILE} readings.");
    let (mut feed, second) = (Feed::new(10_000, 100), Duration::from_secs(1));
    let start = NaiveDate::from_yo_opt(2026, 1).unwrap_or_default().and_time(Default::default());
    feed.prepare(root)?;
    (0..files)
        .try_for_each(|n| feed.write(root, n.into(), ROWS_PER_FILE, (start + second * n, second)))
}

fn measure(root: &Path, query: Query, mode: Mode) -> Result<Measurement, Failure> {
    let directory = tempfile::Builder::new().prefix("tidewell-bench-").tempdir()?;
    let mut session = Engine::open(&directory)?.session();
    let lag = if matches!(mode, Mode::Pipe) { "1 second" } else { "0 seconds" };
    session.execute(&feed::tables(root)?)?;
    session
        .execute(&format!("CREATE DYNAMIC TABLE result TARGET_LAG = '{lag}' AS {}", query.sql()))?;
    let stage = tidewell_connectors::Directory::at(root.join("readings"));
    let files = stage.list(&Default::default()).map_err(crate::Error::from)?;

    let started = Instant::now();
    match mode {
        Mode::Pipe => drop(session.execute(&format!("CREATE PIPE load AS {COPY}"))?),
        Mode::Commits => {
            for file in files {
                let name = [tidewell_sql::parse::Parameter::Text(file.name)];
                session.run(&format!("{COPY} FILES = (?)"), &name, |_, _| Ok(()))?;
            }
        }
    }
    session.execute("ALTER DYNAMIC TABLE result REFRESH; SELECT * FROM result LIMIT 1")?;
    let (seconds, peak_rss_mb) = (started.elapsed().as_secs_f64(), peak_rss_mb());

    if sorted(&mut session, "SELECT * FROM result")? != sorted(&mut session, query.sql())? {
        return Err(Failure::new("the dynamic table differs from its query"));
    }
    if let Some(rejected) = sorted(&mut session, "SHOW REJECTED RECORDS")?.first() {
        return Err(Failure::new(format!("the feed has a bad record: {rejected:?}")));
    }
    let count = sorted(&mut session, "SELECT COUNT(*) FROM readings")?
        .concat()
        .into_iter()
        .flatten()
        .next();
    let rows: u64 = count.unwrap_or_default().parse().map_err(Failure::new)?;
    Ok(Measurement {
        query,
        mode,
        rows,
        seconds,
        rows_per_second: (rows as f64 / seconds) as u64,
        peak_rss_mb,
    })
}

fn sorted(session: &mut Session, query: &str) -> Result<Vec<Vec<Option<String>>>, Failure> {
    let mut rows: Vec<_> =
        session.execute(query)?.into_iter().flat_map(|Output { rows, .. }| rows).collect();
    rows.sort();
    Ok(rows)
}

fn peak_rss_mb() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(kilobytes.trim().strip_suffix("kB")?.trim().parse::<u64>().ok()? / 1024)
}

fn report(measurements: &[Measurement], as_json: bool) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    if as_json {
        return Ok(measurements
            .iter()
            .try_for_each(|each| writeln!(out, "{}", serde_json::json!(each)))?);
    }
    let rows = measurements.iter().map(|each| {
        vec![
            name(each.query),
            name(each.mode),
            each.rows.to_string(),
            format!("{:.2}", each.seconds),
            format!("{:.2}", each.rows_per_second as f64 / 1e6),
            each.peak_rss_mb.map_or("NULL".to_owned(), |peak| peak.to_string()),
        ]
    });
    Ok(writeln!(
        out,
        "{}",
        table(["query", "mode", "rows", "seconds", "M rows/s", "peak MB"], rows)
    )?)
}
