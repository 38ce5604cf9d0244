//! Runs statements. Each one is its own transaction.

mod copy;
mod create;
mod dml;
mod drop;
mod lag;
mod response;
mod services;
mod show;
mod tables;

use std::path::Path;
use std::sync::Arc;

pub use response::{Output, Response};
use services::Services;
pub use tables::TableRead;
use tidewell_sql::binder::Binder;
use tidewell_sql::parse::{Parameter, Script};
use tidewell_sql::statement::{Explain, ObjectKind, Query, Statement};
use tidewell_sql::{Name, SchemaName};

use self::response::Listing;
use crate::catalog::{self, Object, State};
use crate::error::{Code, Error, Result, contain_panic};
use crate::scheduling::{Action, Report};

const MAX_WORKERS: usize = 256;

/// A running engine over one data directory. It refreshes dynamic tables and runs pipes until it
/// and all its sessions are dropped. Its calls block.
#[derive(Clone)]
pub struct Engine {
    services: Arc<Services>,
}

/// Runs statements one after another, and remembers the current schema.
pub struct Session {
    services: Arc<Services>,
    pub(crate) current: SchemaName,
}

impl Engine {
    /// Opens a data directory, or creates it, with one worker a core.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::open_with_workers(directory, cores.min(MAX_WORKERS))
    }

    /// Opens a data directory, or creates it. The number of workers may differ from run to run.
    pub fn open_with_workers(directory: impl AsRef<Path>, workers: usize) -> Result<Self> {
        if !(1..=MAX_WORKERS).contains(&workers) {
            let message =
                format!("the number of workers must be 1 to {MAX_WORKERS}, not {workers}");
            return Err(Error::new(Code::InvalidOption, message));
        }
        Ok(Self { services: Arc::new(Services::start(directory.as_ref(), workers)?) })
    }

    /// A new session, in the schema `tidewell.public`.
    pub fn session(&self) -> Session {
        Session { services: self.services.clone(), current: SchemaName::default() }
    }
}

impl Session {
    /// Runs a script, which stops at its first failure, and gives each statement's result.
    pub fn execute(&mut self, script: &str) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        self.run(script, &[], |response, _| {
            Output::collect(response).map(|output| outputs.push(output))
        })?;
        Ok(outputs)
    }

    /// Hands each statement's response to `take`, with whether it is the last, before the next runs.
    pub(crate) fn run(
        &mut self,
        script: &str,
        parameters: &[Parameter],
        mut take: impl FnMut(Response, bool) -> Result<()>,
    ) -> Result<()> {
        crate::with_deep_stack(|| {
            let mut script = Script::new(script, parameters);
            for number in 1.. {
                let Some(parsed) = script.next() else { break };
                let outcome = parsed.map_err(Error::from).and_then(|(statement, start)| {
                    let run = || take(self.statement(statement)?, !script.has_more());
                    contain_panic(run).map_err(|error| error.at(start))
                });
                outcome.map_err(|error| Error { statement: Some(number), ..error })?;
            }
            Ok(())
        })
    }

    fn statement(&mut self, statement: Statement) -> Result<Response> {
        match statement {
            Statement::Query(query) => self.query(query),
            Statement::Explain(explain) => self.explain(explain),
            Statement::Insert(insert) => self.insert(insert),
            Statement::Change(change) => self.change(*change),
            Statement::Truncate { table, if_exists } => self.truncate(table, if_exists),
            Statement::Create(create) => self.create(create),
            Statement::Drop(drop) => self.drop_object(&drop),
            Statement::UseDatabase(name) => self.use_schema(ObjectKind::Database, &name),
            Statement::UseSchema(name) => self.use_schema(ObjectKind::Schema, &name),
            Statement::RefreshDynamicTables { tables, if_exists } => {
                self.refresh(&tables, if_exists)
            }
            Statement::RefreshPipe { pipe, if_exists } => self.refresh_pipe(&pipe, if_exists),
            Statement::Copy(copy) => self.copy(&copy),
            Statement::Show { kind, like } => self.show(kind, like.as_deref()),
            Statement::ShowRejectedRecords => self.show_rejected_records(),
            Statement::Describe(name) => self.describe(&name),
        }
    }

    fn state(&self) -> State {
        self.services.catalog.state()
    }

    fn done(&self) -> Response {
        Response::done(self.services.catalog.store.now())
    }

    /// The named object, or `None` if it is absent and the statement said IF EXISTS.
    fn find(&self, kind: ObjectKind, name: &Name, if_exists: bool) -> Result<Option<Arc<Object>>> {
        let objects = self.services.catalog.objects();
        if if_exists && objects.get(&catalog::Path::resolve(kind, name, &self.current)?).is_none() {
            return Ok(None);
        }
        Ok(Some(objects.find(kind, name, &self.current)?.clone()))
    }

    fn query(&self, query: Query) -> Result<Response> {
        let state = self.state();
        let resolved = Binder::new(&state, &self.current).query(&query)?;
        let batches = self.services.refresher.query(&resolved, &state)?;
        Ok(Response::rows(resolved.columns, batches, state.snapshot.time))
    }

    fn explain(&self, explain: Explain) -> Result<Response> {
        let state = self.state();
        let resolved = match explain {
            Explain::Query(query) => Binder::new(&state, &self.current).query(&query)?,
            Explain::DynamicTable(name) => {
                let object = state.objects.find(ObjectKind::DynamicTable, &name, &self.current)?;
                let table = object.as_dynamic_table().expect("it was found as a dynamic table");
                state.resolve(table).map_err(|error| error.within(object))?
            }
        };
        let text = resolved.lowered()?.to_string();
        let obstacle = resolved
            .dataflow_plan()
            .err()
            .map(|error| format!("this cannot be kept incrementally: {error}"));
        let lines: Vec<&str> = text.lines().collect();
        Ok(Listing::of(&lines)
            .text("plan", |line| (*line).to_owned())
            .finish(state.snapshot.time)?
            .noting(obstacle))
    }

    fn use_schema(&mut self, kind: ObjectKind, name: &Name) -> Result<Response> {
        let object = self.services.catalog.objects().find(kind, name, &self.current)?.clone();
        self.enter(&object.path);
        Ok(self.done())
    }

    /// Makes a schema, or a database's public schema, the current one. Says whether `path` is either.
    fn enter(&mut self, path: &catalog::Path) -> bool {
        self.current = match path {
            catalog::Path::Database(database) => SchemaName::new(database, SchemaName::PUBLIC),
            catalog::Path::Schema(schema) => schema.clone(),
            _ => return false,
        };
        true
    }

    fn refresh(&self, names: &[Name], if_exists: bool) -> Result<Response> {
        let found = names.iter().map(|name| self.find(ObjectKind::DynamicTable, name, if_exists));
        let tables: Vec<Arc<Object>> =
            found.filter_map(Result::transpose).collect::<Result<_>>()?;
        let round =
            self.services.refresher.refresh(&tables.iter().map(|t| t.id).collect::<Vec<_>>());
        let reports = tables.iter().map(|table| Ok((table, round.report(table)?)));
        let reports: Vec<(&Arc<Object>, Report)> = reports.collect::<Result<_>>()?;
        Listing::of(&reports)
            .text("dt_name", |(table, _)| table.path.to_string())
            .text("statistics", |(_, Report { action, inserted, deleted })| match action {
                Action::NoData => "No new data".to_owned(),
                _ => format!(r#"{{"insertedRows":{inserted},"deletedRows":{deleted}}}"#),
            })
            .count("refreshed_dt_count", |_| round.outcomes.len() as u64)
            .time("data_timestamp", |_| round.time)
            .text("refresh_action", |(_, report)| report.action.name().to_owned())
            .finish(round.time)
    }
}
