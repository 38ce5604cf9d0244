//! Runs scripts on a server or in this process, and gives results in the HTTP API's shape.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::Failure;
use crate::server::result_json;
use crate::session::Memory;
use crate::{Engine, Session};

/// How long a server that was started a moment ago is given to listen.
const START_PATIENCE: Duration = Duration::from_secs(2);

pub enum Client {
    Local(Box<Session>),
    Remote { agent: ureq::Agent, url: String, session: Box<Memory> },
}

/// Values stay as their JSON text, so that no digit is lost.
#[derive(Deserialize)]
pub struct SqlResult {
    pub columns: Vec<ResultColumn>,
    pub rows: Vec<Vec<Box<RawValue>>>,
    pub rows_affected: Option<u64>,
    #[serde(default)]
    pub notices: Vec<String>,
}

#[derive(Deserialize)]
pub struct ResultColumn {
    pub name: String,
}

#[derive(Deserialize)]
pub struct SqlError {
    code: String,
    message: String,
    hint: Option<String>,
    statement: Option<usize>,
    line: Option<u64>,
    column: Option<u64>,
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    results: Vec<SqlResult>,
    session: Option<Memory>,
    error: Option<SqlError>,
}

impl Client {
    pub fn local(directory: &Path) -> Result<Self, Failure> {
        let engine = Engine::open(directory)?;
        engine.catch_up();
        Ok(Self::Local(Box::new(engine.session())))
    }

    pub fn remote(url: &str) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
        let url = format!("{scheme}{}/v1/sql", url.trim_end_matches('/'));
        Self::Remote { agent: config.into(), url, session: Box::default() }
    }

    /// Puts a file in the user's stage. Its name must need no escaping in a URL.
    pub fn upload(&mut self, name: &str, contents: &mut dyn Read) -> Result<(), Failure> {
        match self {
            Self::Local(session) => Ok(session.upload("~", name, contents).map(drop)?),
            Self::Remote { agent, url, .. } => {
                let url = format!("{}/stages/~/{name}", url.trim_end_matches("/sql"));
                let failed = |cause| Failure::new(format!("cannot upload to {url}: {cause}"));
                let response =
                    agent.put(&url).send(ureq::SendBody::from_reader(contents)).map_err(failed)?;
                let is_stored = response.status().is_success();
                let answer = serde_json::from_slice::<Answer>(
                    &response.into_body().read_to_vec().map_err(failed)?,
                );
                match answer.ok().and_then(|answer| answer.error) {
                    Some(error) => Err(error.in_script("")),
                    None if is_stored => Ok(()),
                    None => Err(Failure::new(format!("{url} did not answer as Tidewell does"))),
                }
            }
        }
    }

    /// The last result of a script of ours, whose errors have no place that a user could look at.
    pub fn ask(&mut self, script: &str) -> Result<Option<SqlResult>, Failure> {
        let mut last = None;
        self.run_showing(script, "", |result| {
            last = Some(result);
            Ok(())
        })?;
        Ok(last)
    }
    /// Rolls back a transaction that was left open, which is a failure.
    pub fn close(&mut self) -> Result<(), Failure> {
        let memory = match self {
            Self::Local(session) => &session.memory,
            Self::Remote { session, .. } => session,
        };
        if memory.transaction.is_none() {
            return Ok(());
        }
        self.run("ROLLBACK", |_| Ok(()))?;
        Err(Failure::new("a transaction was left open, and has been rolled back"))
    }

    pub fn run(
        &mut self,
        script: &str,
        take: impl FnMut(SqlResult) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.run_showing(script, script, take)
    }

    fn run_showing(
        &mut self,
        script: &str,
        shown: &str,
        mut take: impl FnMut(SqlResult) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match self {
            Self::Local(session) => {
                let mut taken = Ok(());
                let outcome = session.run(script, &[], |response, _| {
                    let result =
                        serde_json::from_slice(&result_json(response)?).map_err(Failure::new);
                    taken = std::mem::replace(&mut taken, Ok(())).and_then(|()| take(result?));
                    Ok(())
                });
                outcome.map_err(|error| SqlError::from(error).in_script(shown)).and(taken)
            }
            Self::Remote { agent, url, session } => {
                let unreachable = |cause| {
                    Failure::new(format!(
                        "no answer from {url}: {cause}\nhint: start one with `tidewell serve`, or use --data DIR"
                    ))
                };
                let request = json!({"sql": script, "session": session}).to_string();
                let (started, send) = (Instant::now(), || {
                    agent.post(&*url).content_type("application/json").send(&request)
                });
                let response = loop {
                    match send() {
                        Err(ureq::Error::Io(cause))
                            if cause.kind() == ErrorKind::ConnectionRefused
                                && started.elapsed() < START_PATIENCE =>
                        {
                            std::thread::sleep(START_PATIENCE / 40);
                        }
                        outcome => break outcome.map_err(unreachable)?,
                    }
                };
                let body =
                    response.into_body().into_with_config().read_to_vec().map_err(unreachable)?;
                let answer: Answer = serde_json::from_slice(&body).map_err(|cause| {
                    Failure::new(format!("{url} did not answer as Tidewell does: {cause}"))
                })?;
                **session = answer.session.unwrap_or_default();
                answer.results.into_iter().try_for_each(take)?;
                answer.error.map_or(Ok(()), |error| Err(error.in_script(shown)))
            }
        }
    }
}

impl From<crate::Error> for SqlError {
    fn from(error: crate::Error) -> Self {
        let (line, column) = error.position().unzip();
        let (code, message) = (error.sqlstate().to_owned(), error.message().to_owned());
        Self {
            code,
            message,
            hint: error.hint().map(str::to_owned),
            statement: error.statement(),
            line,
            column,
        }
    }
}

impl SqlError {
    /// The error, with the line of the script that it points at.
    pub fn in_script(self, script: &str) -> Failure {
        const CONTEXT: usize = 60;
        let mut text = format!("error {}: {}", self.code, self.message);
        if let (Some(statement), Some(line), Some(column)) =
            (self.statement.filter(|_| !script.is_empty()), self.line, self.column)
        {
            text += &format!("\n  in statement {statement}, at line {line}, column {column}");
            if let Some(source) = script.lines().nth(line.saturating_sub(1) as usize) {
                let before = column.saturating_sub(1) as usize;
                let skipped = before.saturating_sub(CONTEXT);
                let shown: String =
                    source.replace('\t', " ").chars().skip(skipped).take(2 * CONTEXT).collect();
                text += &format!("\n  {shown}\n  {}^", " ".repeat(before - skipped));
            }
        }
        text.extend(self.hint.map(|hint| format!("\nhint: {hint}")));
        Failure::Described(text)
    }
}
