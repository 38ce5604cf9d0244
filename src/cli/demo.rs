//! `tidewell demo`: a server, a feed and a live view, all in a temporary directory.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use tidewell_storage::background::{Background, Stop};

use super::feed::Feed;
use super::print::{CLEAR_SCREEN, table};
use super::serve::Listeners;
use super::{Failure, feed};
use crate::engine::Engine;
use crate::system_tables::lag_report;

const PIPELINE: &str = include_str!("../../examples/iot/pipeline.sql");
const VIEWS: [&str; 2] = [
    "SELECT * FROM per_site ORDER BY minute DESC, site LIMIT 4",
    "SELECT * FROM low_battery ORDER BY battery, device_id LIMIT 3",
];

const FILE_INTERVAL: Duration = Duration::from_millis(250);
const ROWS_PER_FILE: u32 = 500;
const FILES_PER_FRAME: u64 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen for HTTP [default: 127.0.0.1:7480, or a free port if that is taken]
    #[arg(long, env = "TIDEWELL_HTTP", value_name = "ADDR")]
    http: Option<String>,
    /// Where to listen for PostgreSQL clients [default: 127.0.0.1:7432, or a free port if that is taken]
    #[arg(long, env = "TIDEWELL_PG", value_name = "ADDR")]
    pg: Option<String>,
    /// Stop after this long, and not at Ctrl-C
    #[arg(long, value_name = "N")]
    seconds: Option<u64>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let listeners = Listeners::new(arguments.http.as_deref(), arguments.pg.as_deref())?;
    let (http, pg) = (listeners.http_url()?, listeners.pg_url()?);
    let instructions = format!(
        "The console is at {http}\nTry: psql {pg} -c 'SELECT * FROM per_site'\n     curl '{http}/v1/tables/latest?device_id=dev-000007'\nCtrl-C stops.\n"
    );
    let directory = tempfile::Builder::new().prefix("tidewell-demo-").tempdir()?;
    let (root, feed) = (directory.path().join("feed"), Feed::new(200, 4));
    feed.prepare(&root)?;
    let engine = Engine::open(directory.path().join("data"))?;
    listeners.check_exposure(&engine)?;
    engine.session().execute(&(feed::tables(&root)? + PIPELINE))?;

    let (finish, finished) = tokio::sync::oneshot::channel();
    let (watched, duration) =
        (engine.clone(), arguments.seconds.map_or(Duration::MAX, Duration::from_secs));
    let _show = Background::spawn("demo", move |stop| {
        drop(finish.send(feed_and_watch(&watched, feed, &root, &instructions, duration, &stop)));
    })?;
    let mut outcome = Ok(());
    listeners.serve(&engine, async { outcome = finished.await.unwrap_or(Ok(())) })?;
    outcome
}

fn feed_and_watch(
    engine: &Engine,
    mut feed: Feed,
    root: &Path,
    instructions: &str,
    duration: Duration,
    stop: &Stop,
) -> Result<(), Failure> {
    let started = Instant::now();
    for number in 0.. {
        feed.write(
            root,
            number,
            ROWS_PER_FILE,
            chrono::Utc::now().naive_utc() - FILE_INTERVAL,
            FILE_INTERVAL,
        )?;
        if number % FILES_PER_FRAME == 0 {
            let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
            write!(io::stdout(), "{clear}{}", frame(engine, instructions)?)?;
        }
        if started.elapsed() >= duration || !stop.sleep(FILE_INTERVAL) {
            break;
        }
    }
    Ok(())
}

fn frame(engine: &Engine, instructions: &str) -> Result<String, Failure> {
    let lag = lag_report(&engine.session().context());
    let loaded: u64 = lag.pipes.iter().map(|pipe| pipe.rows_loaded).sum();
    let millis =
        |value: Option<f64>| value.map_or("NULL".to_owned(), |value| format!("{value:.0}"));
    let lags = lag.tables.iter().map(|each| {
        let target = each.target_lag_ms.map(|target| target as f64);
        let figures = [target, Some(each.lag_ms), each.p50_ms, each.p99_ms].map(millis);
        [each.name.clone(), each.rows.to_string()].into_iter().chain(figures).collect()
    });
    let mut text = format!(
        "files → readings ({loaded} rows) → per_minute → per_site\n{:indent$}↳ latest → low_battery\n{}\n",
        "",
        table(["dynamic table", "rows", "target ms", "lag ms", "p50 ms", "p99 ms"], lags),
        indent = "files → ".chars().count(),
    );
    for (query, output) in VIEWS.iter().zip(engine.session().execute(&VIEWS.join(";"))?) {
        let cells = |row: Vec<Option<String>>| {
            row.into_iter().map(|cell| cell.unwrap_or("NULL".into())).collect()
        };
        let rows =
            table(output.columns.iter().map(String::as_str), output.rows.into_iter().map(cells));
        text += &format!("{query}\n{rows}\n");
    }
    Ok(text + instructions)
}
