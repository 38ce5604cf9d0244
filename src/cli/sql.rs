//! `tidewell sql`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use tidewell_sql::parse::is_complete;

use super::client::Client;
use super::print::{Format, write_rows};
use super::{Failure, read_script};

#[derive(clap::Args)]
pub struct Arguments {
    /// The server
    #[arg(long, default_value = "http://127.0.0.1:7480", conflicts_with = "data")]
    url: String,
    /// Open this data directory in this process, with no server
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The statements to run
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    command: Option<String>,
    /// A file of statements to run
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How to print rows
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
}

pub fn run(arguments: &Arguments, is_interactive: bool) -> Result<(), Failure> {
    let script = match (&arguments.command, &arguments.file) {
        (Some(command), _) => Some(command.clone()),
        (_, Some(file)) => Some(read_script(file)?),
        _ if is_interactive => None,
        _ => Some(io::read_to_string(io::stdin())?),
    };
    let mut client = match &arguments.data {
        Some(directory) => Client::local(directory)?,
        None => Client::remote(&arguments.url),
    };
    match script {
        Some(script) => {
            let outcome = run_script(&mut client, &script, arguments.format);
            outcome.and(client.close())
        }
        None => shell(&mut client, arguments.format).and(client.close()),
    }
}

fn run_script(client: &mut Client, script: &str, format: Format) -> Result<(), Failure> {
    client.run(script, |result| {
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

fn shell(client: &mut Client, format: Format) -> Result<(), Failure> {
    eprintln!("End each statement with a semicolon. Ctrl-D or \\q leaves.");
    let mut script = String::new();
    loop {
        eprint!("{}", if script.is_empty() { "tidewell> " } else { "       -> " });
        let has_ended = io::stdin().read_line(&mut script)? == 0;
        if has_ended {
            return run_script(client, &script, format);
        }
        if ["\\q", "quit", "exit"].contains(&script.trim().trim_end_matches(';')) {
            return Ok(());
        }
        if (script.trim().is_empty() || is_complete(&script))
            && let Err(failure) = run_script(client, &std::mem::take(&mut script), format)
        {
            eprintln!("{failure}");
        }
    }
}
