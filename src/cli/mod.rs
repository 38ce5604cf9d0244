//! The command line. Results go to standard output, and all else to standard error.

pub mod bench;
mod client;
mod demo;
pub mod feed;
mod load;
mod print;
mod safekeeping;
mod serve;
mod shell;
mod sql;
mod watch;
mod worker;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tidewell_types::Error;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::serve::LogFormat;

const FIRST_STEPS: &str = "\
First steps:
  tidewell demo                 see it work, with made-up data
  tidewell serve                start a server, with its console at http://127.0.0.1:7480
  tidewell load orders.csv      make a table of a file
  tidewell sql                  open a shell, or use psql -h 127.0.0.1 -p 7432 -U tidewell";
/// Dynamic tables in one binary: write a SELECT and a TARGET_LAG, and the result stays fresh.
#[derive(Parser)]
#[command(name = "tidewell", version, after_help = FIRST_STEPS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server: HTTP, the console and the PostgreSQL protocol
    Serve(Box<serve::Arguments>),
    /// Run SQL on a server or a data directory; with no statement, start a shell
    Sql(sql::Arguments),
    /// Load files from this machine into a table, which is created if need be
    Load(load::Arguments),
    /// Work for the warehouses of a server on another machine
    Worker(worker::Arguments),
    /// Copy a server's data while it runs
    Backup(safekeeping::BackupArguments),
    /// Verify every checksum in a data directory
    Check(safekeeping::CheckArguments),
    /// Bring a data directory back from a future that a wrong clock took it to
    Rewind(safekeeping::RewindArguments),
    /// Feed made-up sensor readings through a chain of dynamic tables, and watch them
    Demo(demo::Arguments),
    /// Measure this build on this machine
    #[command(subcommand)]
    Bench(bench::Benchmark),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The whole text to show.
    #[error("{0}")]
    Described(String),
    /// A file, a socket or an output stream failed.
    #[error("error: {0}")]
    Io(#[from] io::Error),
}

impl Failure {
    /// Shown after `error: `.
    pub fn new(message: impl std::fmt::Display) -> Self {
        Self::Described(format!("error: {message}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        client::SqlError::from(error).in_script("")
    }
}

/// Runs the `tidewell` command with this process's arguments.
pub fn run() -> ExitCode {
    let command = Arguments::parse().command;
    match &command {
        Command::Serve(arguments) => start_log(arguments.log_format, arguments.log_level),
        Command::Worker(arguments) => start_log(arguments.log_format, arguments.log_level),
        _ => start_log(LogFormat::Text, Level::INFO),
    }
    exit_code(match command {
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Sql(arguments) => sql::run(&arguments, io::stdin().is_terminal()),
        Command::Load(arguments) => load::run(&arguments),
        Command::Worker(arguments) => worker::run(&arguments),
        Command::Backup(arguments) => safekeeping::back_up(&arguments),
        Command::Check(arguments) => safekeeping::check(&arguments),
        Command::Rewind(arguments) => safekeeping::rewind(&arguments),
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Bench(benchmark) => bench::run(&benchmark),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tidewell", &mut script);
            io::stdout().write_all(&script).map_err(Failure::from)
        }
    })
}

/// Runs a benchmark of another program with the log, the warning and the exit code of `tidewell bench`.
pub fn run_benchmark(benchmark: impl FnOnce() -> Result<(), Failure>) -> ExitCode {
    start_log(LogFormat::Text, Level::INFO);
    bench::warn_if_unoptimised();
    exit_code(benchmark())
}

fn exit_code(outcome: Result<(), Failure>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading, such as `head`, has seen enough.
        Err(Failure::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}

/// Dependencies log at INFO at most, since their debug lines may contain users' data.
fn start_log(format: LogFormat, level: Level) {
    let wanted = Targets::new().with_default(level.min(Level::INFO)).with_target("tidewell", level);
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_target(false)
        .with_max_level(level);
    match format {
        LogFormat::Text => log.finish().with(wanted).init(),
        LogFormat::Json => log.json().flatten_event(true).finish().with(wanted).init(),
    }
}

fn read_script(path: &std::path::Path) -> Result<String, Failure> {
    std::fs::read_to_string(path)
        .map_err(|cause| Failure::new(format!("cannot read {}: {cause}", path.display())))
}
