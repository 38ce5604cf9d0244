//! `tidewell sql` at a terminal.

mod completion;

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tidewell_sql::parse::{Script, is_complete, without_secrets};
use tidewell_storage::close_to_others;
use tidewell_types::SchemaName;

use self::completion::Names;
use super::client::{Client, Mode, take_interruption};
use super::print::Format;
use super::sql::run_script;
use super::{Failure, read_script, watch};

const KEPT_HISTORY: usize = 5000;
const HELP: &str = r"End a statement with a semicolon. Tab completes, Ctrl-R searches the history, Ctrl-C cancels.
  \d [NAME]            list tables and views, or describe one
  \lag                 show how far behind each dynamic table is, and why
  \watch NAME|QUERY    show a table or a query as it changes
  \i FILE              run a file
  \dry FILE            say what a file would create, rebuild or break
  \format table|csv|json
  \timing              stop or start showing how long statements take
  \q                   leave, as Ctrl-D does";
const LAG: &str =
    "SELECT DISTINCT LOWER(name) AS name, lag_sec, target_lag_sec, is_late, reason, detail
                   FROM TABLE(DYNAMIC_TABLE_LAG()) ORDER BY 1";

struct Shell<'a> {
    client: &'a mut Client,
    mode: Mode,
    format: Format,
    is_timing: bool,
}

fn history_file() -> Option<PathBuf> {
    std::env::var_os("TIDEWELL_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".tidewell_history")))
}

pub fn run(client: &mut Client, mode: Mode, format: Format) -> Result<(), Failure> {
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(KEPT_HISTORY);
    let mut editor = config
        .and_then(|config| Editor::<Names, FileHistory>::with_config(config.build()))
        .map_err(Failure::new)?;
    editor.set_helper(Some(Names::read(client)?));
    for file in history_file().iter().filter(|file| file.is_file()) {
        // The editor makes a new history file private, but leaves the permissions of an existing one.
        drop(close_to_others(file));
        drop(editor.load_history(file));
    }
    eprintln!(
        "Tidewell {}. End a statement with a semicolon; \\? helps.",
        env!("CARGO_PKG_VERSION")
    );
    let (mut shell, mut entry) = (Shell { client, mode, format, is_timing: true }, String::new());
    loop {
        match editor.readline(&shell.prompt(!entry.is_empty())) {
            Ok(line) => entry += &format!("{line}\n"),
            Err(ReadlineError::Interrupted) => entry.clear(),
            Err(ReadlineError::Eof) if entry.is_empty() => return Ok(()),
            Err(ReadlineError::Eof) => {
                return Err(Failure::new("the last statement had no semicolon, and was not run"));
            }
            Err(cause) => return Err(Failure::new(cause)),
        }
        let text = entry.trim();
        if ["\\q", "quit", "exit"].contains(&text.trim_end_matches(';')) {
            return Ok(());
        } else if text.starts_with('\\') || text == "help" || is_complete(text) {
            if without_secrets(text) == text && editor.add_history_entry(text).is_ok() {
                history_file().iter().for_each(|file| drop(editor.append_history(file)));
            }
            shell.take(text).unwrap_or_else(|failure| eprintln!("{failure}"));
            take_interruption();
            if completion::may_change_names(text) {
                Names::read(shell.client)
                    .into_iter()
                    .for_each(|names| editor.set_helper(Some(names)));
            }
            entry.clear();
        } else if !Script::new(text, &[]).has_more() {
            entry.clear();
        }
    }
}

impl Shell<'_> {
    /// A star says that a transaction is open.
    fn prompt(&self, is_continued: bool) -> String {
        let memory = self.client.memory();
        let place = if memory.current == SchemaName::default() {
            "tidewell".to_owned()
        } else {
            memory.current.to_string()
        };
        let place = format!(
            "{}{}",
            place.escape_debug(),
            if memory.transaction.is_some() { "*" } else { "" }
        );
        if is_continued {
            format!("{:>1$}> ", "-", place.chars().count())
        } else {
            format!("{place}> ")
        }
    }

    fn take(&mut self, entry: &str) -> Result<(), Failure> {
        let (command, rest) = entry.split_once(char::is_whitespace).unwrap_or((entry, ""));
        match (command, rest.trim().trim_end_matches(';')) {
            (r"\?" | r"\h" | "help", _) => eprintln!("{HELP}"),
            (r"\d" | r"\dt", "") => self.run(
                "SHOW OBJECTS ->> SELECT schema_name, name, kind, \"rows\", owner FROM $1",
                Mode::Generated,
            )?,
            (r"\d", name) => self.run(&format!("DESCRIBE {name}"), Mode::Generated)?,
            (r"\lag", "") => self.run(LAG, Mode::Generated)?,
            (r"\watch", subject) => watch::run(self.client, subject, self.format)?,
            (r"\i", file) => self.run(&read_script(Path::new(file))?, self.mode)?,
            (r"\dry", file) => self.run(&read_script(Path::new(file))?, Mode::DryRun)?,
            (r"\format", name) => {
                self.format = Format::from_str(name, true)
                    .map_err(|_| Failure::new("write table, csv or json"))?
            }
            (r"\timing", _) => {
                self.is_timing = !self.is_timing;
                eprintln!("timing is {}", if self.is_timing { "on" } else { "off" });
            }
            _ if command.starts_with('\\') => {
                return Err(Failure::new(format!("there is no command {entry}; \\? lists them")));
            }
            _ => self.run(entry, self.mode)?,
        }
        Ok(())
    }

    fn run(&mut self, script: &str, mode: Mode) -> Result<(), Failure> {
        let started = Instant::now();
        run_script(self.client, script, mode, self.format)?;
        if self.is_timing {
            eprintln!("time: {:.1?}", started.elapsed());
        }
        Ok(())
    }
}
