//! `tidewell sql`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use super::client::{Client, Connection, Mode};
use super::print::{Format, write_rows};
use super::{Failure, read_script, shell, watch};

const EXAMPLES: &str = "\
Examples:
  tidewell sql                                  a shell; \\? lists its commands
  tidewell sql -c 'SHOW DYNAMIC TABLES'
  tidewell sql -f pipeline.sql --dry-run
  tidewell sql --watch per_minute
  tidewell sql --format csv -c \"SELECT GET_DDL('SCHEMA', 'public')\"";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The statements to run
    #[arg(short, long, value_name = "SQL", group = "input", allow_hyphen_values = true)]
    command: Option<String>,
    /// A file of statements to run
    #[arg(short, long, group = "input")]
    file: Option<PathBuf>,
    /// Show a table or a query as it changes, until Ctrl-C
    #[arg(long, value_name = "NAME|QUERY", group = "input", conflicts_with = "dry_run")]
    watch: Option<String>,
    /// Say what the statements would create, rebuild or break, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How to print rows
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: &Arguments, is_interactive: bool) -> Result<(), Failure> {
    let script = match (&arguments.command, &arguments.file) {
        (Some(command), _) => Some(command.clone()),
        (_, Some(file)) => Some(read_script(file)?),
        _ if is_interactive || arguments.watch.is_some() => None,
        _ => Some(io::read_to_string(io::stdin())?),
    };
    let (mut client, mode) = (
        Client::new(&arguments.connection)?,
        if arguments.dry_run { Mode::DryRun } else { Mode::Typed },
    );
    let outcome = match (script, &arguments.watch) {
        (Some(script), _) => run_script(&mut client, &script, mode, arguments.format),
        (_, Some(subject)) => watch::run(&mut client, subject, arguments.format),
        _ => shell::run(&mut client, mode, arguments.format),
    };
    outcome.and(client.close())
}

pub fn run_script(
    client: &mut Client,
    script: &str,
    mode: Mode,
    format: Format,
) -> Result<(), Failure> {
    client.run(script, mode, |result| {
        if !result.columns.is_empty() {
            let mut out = BufWriter::new(io::stdout().lock());
            write_rows(&result, format, &mut out)?;
            out.flush()?;
        }
        result.notices.iter().for_each(|notice| eprintln!("notice: {notice}"));
        let rows = |count: u64| format!("{count} row{}", if count == 1 { "" } else { "s" });
        match result.rows_affected {
            _ if format != Format::Table => {}
            Some(count) => eprintln!("{} affected", rows(count)),
            None if result.columns.is_empty() => eprintln!("done"),
            None => eprintln!("{}", rows(result.rows.len() as u64)),
        }
        Ok(())
    })
}
