//! Runs statements.

mod access;
mod consumers;
mod copy;
mod define;
mod dml;
mod erasure;
mod explain;
mod freezing;
mod freshness;
mod indexes;
mod inspect;
mod jobs;
mod journal;
mod lag;
mod library;
mod listing;
mod matches;
mod memory;
mod outbound;
mod overview;
mod parking;
mod prepared;
mod rehearsal;
mod response;
mod rewind;
mod safekeeping;
mod scripting;
mod services;
#[cfg(test)]
mod simulation;
mod stages;
mod streams;
mod system;
mod tables;
mod transactions;
mod upkeep;
mod warehouses;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use access::{Credentials, Origin, Pass, added_token};
pub use consumers::{Page, Pages, Paging, Subscription};
pub use inspect::postgres_type;
pub use journal::query_type;
pub use library::{ChangeBatch, Changes, Value};
pub use listing::Listing;
pub use memory::Memory;
pub use overview::{Figures, Overview, Part};
use parking_lot::Mutex;
pub use response::{Output, Response};
use services::Services;
pub use tables::TableRead;
use tidewell_dataflow::resources::{Resources, Settings};
use tidewell_sql::parse::{Parameter, Parsed, Script, Unparsed};
use tidewell_sql::statement::{IfExists, Limit, ObjectKind, Query, Statement};
use tidewell_storage::activity::Activity;
use tidewell_storage::background::{Background, with_deep_stack};
use tidewell_storage::clock::Clock;
use tidewell_storage::{KeySource, Timestamp};
use tidewell_types::{Bound, Error, Name, Result, SchemaName, contain_panic};

use crate::catalog::{self, CatalogSnapshot, Object};
use crate::history::QueryId;
use crate::query::{Source, StoredTable};
use crate::streams::Runner;
use crate::tasks::Dispatcher;
use crate::writing::Transaction;

/// A running engine over one data directory. It refreshes dynamic tables and runs pipes and tasks until it
/// and all its sessions are dropped. Its calls block.
#[derive(Clone)]
pub struct Engine {
    /// The sessions that run tasks have none, so it stops with the last of the others. It is dropped first.
    dispatcher: Option<Arc<Background>>,
    services: Arc<Services>,
}

/// Runs statements one after another, and remembers the current schema and its variables. Dropping
/// it rolls back a transaction that is open.
pub struct Session {
    dispatcher: Option<Arc<Background>>,
    services: Arc<Services>,
    pub(crate) memory: Memory,
    identity: access::Identity,
    /// What its client was let in by, if it has come through a port.
    pass: Option<Arc<Pass>>,
    /// What only reads is left out of QUERY_HISTORY.
    pub(crate) is_unlisted: bool,
    /// The settings of the PostgreSQL connection that it is for.
    pub(crate) connection: Option<BTreeMap<&'static str, String>>,
    /// Of the statement that is running, which works for any that it is a part of.
    pub(crate) activity: Arc<Activity>,
    query_id: Option<QueryId>,
    /// What the statement that is running was allowed, until it has changed a definition.
    authorized: Mutex<Option<access::Authorized>>,
    transaction: Mutex<Option<Transaction>>,
    /// In a block whose caller began the open transaction, how many BEGINs of its own are open.
    borrowed: Option<usize>,
    notices: Mutex<Vec<String>>,
    /// The clock of a statement that deletes what frozen regions come from. They have been asked to freeze by it.
    deleting_at: Mutex<Option<Timestamp>>,
    /// It writes rows, and so consumes the streams that it reads.
    is_consuming: bool,
    locals: scripting::Locals,
    /// The run of a task or an alert that it is for.
    job: Option<jobs::Running>,
}

impl Engine {
    /// Opens a data directory, or creates it, with one worker a core.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(directory.as_ref(), &KeySource::Inside, Settings::default())
    }

    /// Opens a data directory, or creates it. The number of workers may differ from run to run.
    pub fn open_with_workers(directory: impl AsRef<Path>, workers: usize) -> Result<Self> {
        Self::open_with(
            directory.as_ref(),
            &KeySource::Inside,
            Settings { workers, ..Settings::default() },
        )
    }

    pub(crate) fn open_with(directory: &Path, key: &KeySource, settings: Settings) -> Result<Self> {
        settings.check()?;
        let services = Arc::new(Services::open(directory, key, settings, Clock::Real)?.started()?);
        let engine = Self { dispatcher: None, services };
        Ok(Self { dispatcher: Some(Arc::new(engine.new_dispatcher().spawn()?)), ..engine })
    }

    pub(crate) fn resources(&self) -> &Arc<Resources> {
        self.services.refresher.resources()
    }

    /// Fails every client's statement, now and from now on.
    pub(crate) fn turn_clients_away(&self) {
        self.services.clients.fail(Error::shutting_down());
    }
    fn new_dispatcher(&self) -> Dispatcher {
        Dispatcher::new(self.services.tasks.clone(), Arc::new(jobs::Jobs(self.clone())))
    }

    /// A new session of the administrator `tidewell`, in the schema `tidewell.public`.
    pub fn session(&self) -> Session {
        Session {
            dispatcher: self.dispatcher.clone(),
            services: self.services.clone(),
            memory: Memory::default(),
            identity: Default::default(),
            pass: None,
            is_unlisted: false,
            connection: None,
            activity: Arc::default(),
            authorized: Mutex::default(),
            transaction: Mutex::default(),
            borrowed: None,
            notices: Mutex::default(),
            deleting_at: Mutex::default(),
            is_consuming: false,
            query_id: None,
            locals: Default::default(),
            job: None,
        }
    }
}

impl Session {
    /// Hands each statement's response to `take`, with whether it is the last, before the next runs.
    pub(crate) fn run(
        &mut self,
        script: &str,
        parameters: &[Parameter],
        mut take: impl FnMut(Response, bool) -> Result<()>,
    ) -> Result<()> {
        self.check_size(script)?;
        with_deep_stack(|| {
            let mut script = Script::new(script, parameters);
            for number in 1.. {
                let Some(tokens) = script.next() else { break };
                let outcome = tokens.and_then(|tokens| self.parsed(tokens)).and_then(|parsed| {
                    let start = parsed.start;
                    contain_panic(|| take(self.journaled(parsed)?, !script.has_more()))
                        .map_err(|error| error.at(start))
                });
                outcome.map_err(|error| Error { statement: Some(number), ..error })?;
            }
            Ok(())
        })
    }

    pub(crate) fn check_size(&self, script: &str) -> Result<()> {
        self.services.refresher.resources().settings.check_script(script.len())
    }

    /// A part of a statement has the time that is left to the whole, and a task has a timeout of its own.
    fn new_activity(&self) -> Arc<Activity> {
        let usual = self.services.refresher.resources().settings.statement_timeout;
        let usual = Some(usual).filter(|_| self.job.is_none() && self.query_id.is_none());
        match self.memory.limit(Limit::StatementTimeout).or(usual).filter(|own| !own.is_zero()) {
            Some(timeout) => Activity::with_timeout(&self.activity, timeout),
            None => Activity::for_statement(Some(&self.activity)),
        }
    }
    fn parsed(&self, statement: Unparsed) -> Result<Parsed> {
        statement.parse(&|variable| self.name_in(variable))
    }

    /// Runs a statement that is part of another, or of a task.
    fn run_inner(&mut self, statement: Unparsed) -> Result<Response> {
        let parsed = self.parsed(statement)?;
        let start = parsed.start;
        self.journaled(parsed).map_err(|error| error.at(start))
    }

    fn journaled(&mut self, Parsed { statement, text, .. }: Parsed) -> Result<Response> {
        let (kind, is_unlisted) =
            (query_type(&statement, &text), self.is_unlisted && statement.only_reads());
        let run = |session: &mut Self| {
            let authorized = session.authorize(&statement)?;
            let outer = session.authorized.get_mut().replace(authorized);
            session.is_consuming = statement.writes();
            let outcome = contain_panic(|| session.transacted(&statement));
            *session.authorized.get_mut() = outer;
            outcome
        };
        if !is_unlisted {
            return self.recorded((&text, kind), run);
        }
        let own = self.new_activity();
        let outer = std::mem::replace(&mut self.activity, own);
        let outcome = contain_panic(|| run(self));
        self.activity = outer;
        outcome
    }

    /// Runs `work` as a statement with this text and type.
    fn recorded(
        &mut self,
        statement: (&str, String),
        work: impl FnOnce(&mut Self) -> Result<Response>,
    ) -> Result<Response> {
        let (journal, activity) = (self.services.journal.clone(), self.new_activity());
        activity.check()?;
        let now = self.services.catalog.store.clock.wall();
        let id = journal.statements.begin(
            crate::history::NewStatement {
                text: statement.0,
                kind: statement.1,
                schema: self.current(),
                author: self.author(),
                warehouse: self.memory.warehouse.clone(),
            },
            now,
            &activity,
        );
        let outer =
            (std::mem::replace(&mut self.activity, activity.clone()), self.query_id.replace(id));
        let outcome = activity.metered(|| contain_panic(|| work(self)));
        (self.activity, self.query_id, self.is_consuming) = (outer.0, outer.1, false);
        self.memory.note(id);
        let notices = std::mem::take(self.notices.get_mut());
        journal.follow((id, self.author()), outcome.map(|response| response.noting(notices)))
    }

    pub(crate) fn engine(&self) -> Engine {
        Engine { dispatcher: self.dispatcher.clone(), services: self.services.clone() }
    }

    fn statement(&mut self, statement: &Statement) -> Result<Response> {
        let may_cut_ties = match statement {
            Statement::Create(create) => {
                matches!(create.if_exists, IfExists::Replace | IfExists::Alter)
            }
            other => {
                matches!(other, Statement::Alter(_) | Statement::Drop(_) | Statement::Access(_))
            }
        };
        if may_cut_ties {
            self.services.refresher.store_lineage()?;
        }
        let outcome = self.dispatch(statement).and_then(|response| {
            self.check_deletions()?;
            Ok(response)
        });
        *self.deleting_at.get_mut() = None;
        outcome
    }

    fn dispatch(&mut self, statement: &Statement) -> Result<Response> {
        match statement {
            Statement::Query(query) => self.query(query),
            Statement::Explain(explain) => self.explain(explain),
            Statement::Analyze(table) => self.analyze(table),
            Statement::Insert(insert) => self.insert(insert),
            Statement::InsertMany(insert) => self.insert_many(insert),
            Statement::Change(change) => self.change(change),
            Statement::Execute(execute) => self.execute_task(execute),
            Statement::Begin
            | Statement::Commit
            | Statement::Rollback
            | Statement::Block(_)
            | Statement::Call(_)
            | Statement::Immediate(_) => {
                unreachable!("these are not run in a transaction")
            }
            Statement::Truncate { table, if_exists } => self.truncate(table, *if_exists),
            Statement::Create(create) => self.create(create),
            Statement::Alter(alter) => self.alter(alter),
            Statement::Drop(drop) => self.drop_object(drop),
            Statement::Undrop { kind, name } => self.undrop(*kind, name),
            Statement::UseDatabase(name) => self.use_schema(ObjectKind::Database, name),
            Statement::UseSchema(name) => self.use_schema(ObjectKind::Schema, name),
            Statement::UseWarehouse(name) => self.use_warehouse(name.clone()),
            Statement::Set(assignments) => self.set(assignments),
            Statement::RefreshDynamicTables { tables, if_exists } => {
                self.refresh(tables, *if_exists)
            }
            Statement::RefreshPipe { pipe, if_exists, retry } => {
                self.refresh_pipe(pipe, *if_exists, *retry)
            }
            Statement::DropRejected(table) => self.drop_rejected(table),
            Statement::Unload(unload) => self.unload(unload),
            Statement::Staged(files, action) => self.act_on_files(files, action),
            Statement::Copy(copy) => self.copy(copy),
            Statement::Show(show) => self.show(show),
            Statement::ShowColumns(name) => self.show_columns(name),
            Statement::ShowDefinition(kind, name) => self.show_definition(*kind, name),
            Statement::ShowVariables => self.show_variables(),
            Statement::ShowRejectedRecords => self.show_rejected_records(),
            Statement::Describe { kind, name } => self.describe(*kind, name),
            Statement::Access(statement) => self.access(statement),
            Statement::Index(statement) => self.index(statement),
        }
    }

    fn current(&self) -> &SchemaName {
        &self.memory.current
    }

    fn state(&self) -> CatalogSnapshot {
        self.services.catalog.state()
    }

    fn runner(&self) -> Runner<'_> {
        Runner { engine: &self.services.refresher.batch, activity: &self.activity }
    }
    fn done(&self) -> Response {
        Response::done(self.services.catalog.store.now())
    }

    /// The named object, or `None` if it is absent and the statement said IF EXISTS.
    fn find(&self, kind: ObjectKind, name: &Name, if_exists: bool) -> Result<Option<Arc<Object>>> {
        self.find_where(kind, name, if_exists, |_| false)
    }

    /// The same, but the object may also be of a kind that `will_do`.
    fn find_where(
        &self,
        kind: ObjectKind,
        name: &Name,
        if_exists: bool,
        will_do: fn(ObjectKind) -> bool,
    ) -> Result<Option<Arc<Object>>> {
        let path = catalog::Path::resolve(kind, name, self.current())?;
        let objects = self.objects_for(&path);
        match objects.get(&path) {
            None if if_exists => Ok(None),
            Some(object) if will_do(object.kind()) => Ok(Some(object.clone())),
            _ => Ok(Some(objects.find(kind, name, self.current())?.clone())),
        }
    }

    fn require(
        &self,
        kind: ObjectKind,
        name: &Name,
        will_do: fn(ObjectKind) -> bool,
    ) -> Result<Arc<Object>> {
        Ok(self.find_where(kind, name, false, will_do)?.expect("only IF EXISTS finds nothing"))
    }

    fn query(&self, query: &Query) -> Result<Response> {
        let (query, state) = self.bind(|binder, _| binder.query(query))?;
        let batches = self.services.refresher.query(&query, &state, &self.activity)?;
        Ok(Response::rows(query.columns, batches, state.snapshot.time))
    }

    fn stored(
        &self,
        table: &Object,
        bounds: Vec<Bound>,
        state: &CatalogSnapshot,
    ) -> Result<StoredTable> {
        let serving = &*self.services.refresher;
        StoredTable::new(
            table,
            None,
            bounds,
            &Source { state, serving: Some(serving), activity: &self.activity, keyed: None },
        )
    }

    fn use_schema(&mut self, kind: ObjectKind, name: &Name) -> Result<Response> {
        let object = self.require(kind, name, |_| false)?;
        self.enter(&object.path);
        Ok(self.done())
    }

    /// Makes a schema, or a database's public schema, the current one. Says whether `path` is either.
    fn enter(&mut self, path: &catalog::Path) -> bool {
        self.memory.current = match path {
            catalog::Path::Database(database) => SchemaName::new(database, SchemaName::PUBLIC),
            catalog::Path::Schema(schema) => schema.clone(),
            _ => return false,
        };
        true
    }
}
