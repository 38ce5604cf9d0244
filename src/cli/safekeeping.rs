//! `tidewell check`, `tidewell backup` and `tidewell rewind`.

use std::io::{self, Write};
use std::path::PathBuf;

use bytesize::ByteSize;
use tidewell_sql::parse::quoted_text;
use tidewell_storage::KeySource;
use tidewell_storage::clock::Clock;

use super::Failure;
use super::client::{Client, Connection, Mode};
use crate::catalog::instant;
use crate::engine::Engine;

#[derive(clap::Args)]
pub struct SecretsKey {
    /// The file that has the key for the data directory's secrets [default: secrets.key in it, which is generated]
    #[arg(long, env = "TIDEWELL_SECRETS_KEY_FILE", value_name = "FILE")]
    secrets_key_file: Option<PathBuf>,
}

impl SecretsKey {
    pub fn source(&self) -> KeySource {
        self.secrets_key_file.clone().map_or(KeySource::Inside, KeySource::File)
    }
}

#[derive(clap::Args)]
pub struct CheckArguments {
    /// The data directory or backup, which no server may have open
    #[arg(long, env = "TIDEWELL_DATA", value_name = "DIR", default_value = "./tidewell-data")]
    data: PathBuf,
    #[command(flatten)]
    key: SecretsKey,
}

#[derive(clap::Args)]
#[command(after_help = "\
Set the machine's clock right first. No row and no change is lost, but a table that changed in that future
can no longer be read at an earlier time.")]
pub struct RewindArguments {
    /// The data directory, which no server may have open
    #[arg(long, env = "TIDEWELL_DATA", value_name = "DIR", default_value = "./tidewell-data")]
    data: PathBuf,
    #[command(flatten)]
    key: SecretsKey,
    /// Let rows that froze too soon be computed again, though their sources have lost rows since
    #[arg(long)]
    discard_frozen_rows: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "A backup is a data directory. To restore it, copy it with `cp -a` and serve the copy, with the same --secrets-key-file if the server has one."
)]
pub struct BackupArguments {
    /// A new directory on the server's machine
    #[arg(value_name = "DIR")]
    target: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

pub fn check(arguments: &CheckArguments) -> Result<(), Failure> {
    let (verdict, mut out) =
        (Engine::verify(&arguments.data, &arguments.key.source())?, io::stdout());
    verdict.faults.iter().try_for_each(|(_, fault)| writeln!(out, "{fault}"))?;
    if verdict.orphans > 0 {
        eprintln!("notice: the next start removes {} files that no table lists", verdict.orphans);
    }
    let (directory, size) = (arguments.data.display(), ByteSize(verdict.bytes));
    match verdict.faults.len() {
        0 => Ok(writeln!(out, "{directory} is sound: {} segments, {size}", verdict.segments)?),
        1 => Err(Failure::new(format!("{directory} has a fault"))),
        count => Err(Failure::new(format!("{directory} has {count} faults"))),
    }
}

pub fn rewind(arguments: &RewindArguments) -> Result<(), Failure> {
    let RewindArguments { data, key, discard_frozen_rows } = arguments;
    let outcome = match Engine::rewind(data, &key.source(), Clock::Real, *discard_frozen_rows)? {
        Some((from, to)) => format!("went back from {} to {}", instant(from), instant(to)),
        None => "is not ahead of the clock".to_owned(),
    };
    Ok(writeln!(io::stdout(), "the timeline of {} {outcome}", data.display())?)
}

pub fn back_up(arguments: &BackupArguments) -> Result<(), Failure> {
    let target = std::path::absolute(&arguments.target)?;
    let target =
        target.to_str().ok_or_else(|| Failure::new("the directory's name is not UTF-8"))?;
    let statement = format!("CALL SYSTEM$BACKUP({})", quoted_text(target));
    let result = Client::new(&arguments.connection)?.last_result(&statement, Mode::Generated)?;
    for cell in result.iter().flat_map(|result| result.rows.iter().flatten()) {
        writeln!(
            io::stdout(),
            "{}",
            serde_json::from_str::<String>(cell.get()).unwrap_or_default()
        )?;
    }
    Ok(())
}
