//! The command line. Results go to standard output, and all else to standard error.

mod bench;
mod client;
mod demo;
mod feed;
mod load;
mod print;
mod serve;
mod sql;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Dynamic tables in one binary: write a SELECT and a TARGET_LAG, and the result stays fresh.
#[derive(Parser)]
#[command(name = "tidewell", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Arguments),
    /// Run SQL on a server or a data directory; with no statement, start a shell
    Sql(sql::Arguments),
    /// Load files from this machine into a table, which is created if need be
    Load(load::Arguments),
    /// Feed made-up sensor readings through a chain of dynamic tables, and watch them
    Demo(demo::Arguments),
    /// Measure this build on this machine
    #[command(subcommand)]
    Bench(bench::Benchmark),
}

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The whole text to show.
    #[error("{0}")]
    Described(String),
    #[error("error: {0}")]
    Io(#[from] io::Error),
}

impl Failure {
    fn new(message: impl std::fmt::Display) -> Self {
        Self::Described(format!("error: {message}"))
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        client::SqlError::from(error).in_script("")
    }
}

/// Runs the `tidewell` command with this process's arguments.
pub fn run() -> ExitCode {
    let command = Arguments::parse().command;
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let outcome = match command {
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Sql(arguments) => sql::run(&arguments, io::stdin().is_terminal()),
        Command::Load(arguments) => load::run(&arguments),
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Bench(benchmark) => bench::run(&benchmark),
    };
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

fn read_script(path: &std::path::Path) -> Result<String, Failure> {
    std::fs::read_to_string(path)
        .map_err(|cause| Failure::new(format!("cannot read {}: {cause}", path.display())))
}
