//! CREATE. An object's rows are computed first, and it then appears whole or not at all.

use std::sync::Arc;

use tidewell_sql::binder::{Binder, declared_columns, is_built_in};
use tidewell_sql::statement::{
    self, ColumnDefinition, Create, IfExists, ObjectKind, Query, TargetLag,
};
use tidewell_storage::{Commit, HiddenColumns, Log, Written};
use tidewell_types::{Code, Error, Result};

use crate::catalog::{
    CatalogSnapshot, Columns, Definition, Grants, Object, Objects, Path, Principal, StoredSql,
};
use crate::ingest::{BoundCopy, NameScope, PipeSource, captured_tables};
use crate::session::dml::checked;
use crate::session::{Response, Session, outbound};
use crate::streams::Offset;

/// A CREATE statement, and the place that it is for.
pub(super) struct Creation<'a> {
    pub statement: &'a Create,
    pub path: Path,
    /// The object that has the name now.
    pub existing: Option<Arc<Object>>,
    pub grants: Grants,
}

impl Creation<'_> {
    /// False if the name is taken and the statement said IF NOT EXISTS.
    pub fn may_proceed(&self, objects: &Objects) -> Result<bool> {
        let (Create { kind, if_exists, name, .. }, path) = (self.statement, &self.path);
        path.parent()
            .map(|parent| {
                objects.require(&parent).map(drop).map_err(|error| error.at(name.location))
            })
            .transpose()?;
        let Some(existing) = objects.get(path) else { return Ok(true) };
        let hint = match if_exists {
            _ if existing.kind() != *kind => {
                format!("drop it first, or give the {kind} another name")
            }
            IfExists::Fail => "use CREATE OR REPLACE, or add IF NOT EXISTS".to_owned(),
            IfExists::Keep => return Ok(false),
            IfExists::Replace | IfExists::Alter => return Ok(true),
        };
        Err(Error::new(Code::DuplicateObject, format!("{existing} already exists"))
            .with_hint(hint)
            .at(name.location))
    }

    /// Gives an object the statement's settings.
    pub fn configured(&self, mut object: Object) -> Result<Object> {
        (object.properties.is_transient, object.grants) =
            (self.statement.is_transient, self.grants.clone());
        self.statement.settings.iter().try_for_each(|setting| object.apply(setting))?;
        object.sort_keys()?;
        Ok(object)
    }
}

impl Session {
    pub(in crate::session) fn create(&mut self, statement: &Create) -> Result<Response> {
        let (path, before) =
            (Path::resolve(statement.kind, &statement.name, self.current())?, self.state());
        self.check_still_authorized(&before.objects)?;
        let (existing, grants) = (
            before.objects.get(&path).cloned(),
            self.grants_of_new(statement, &path, &before.objects)?,
        );
        let creation = Creation { statement, existing, grants, path };
        if !creation.may_proceed(&before.objects)? {
            return Ok(self
                .done()
                .noting([format!("{} {} already exists", statement.kind, creation.path)]));
        }
        match creation.existing.as_ref().filter(|_| statement.if_exists == IfExists::Replace) {
            Some(old) if old.kind() == ObjectKind::Table => self.prepare_deletion(&[old.id])?,
            Some(old) if !old.kind().is_dynamic() => self.check_leaving(old)?,
            _ => {}
        }
        // The new rows may come from the old table, which must then gain none that they would lack.
        let copies_rows = matches!(
            statement.definition,
            statement::Definition::Table { query: Some(_), .. } | statement::Definition::Clone(_)
        );
        if let Some(old) =
            creation.existing.as_ref().filter(|old| old.kind() == ObjectKind::Table && copies_rows)
        {
            self.lock(old.id)?;
        }
        let response = match &statement.definition {
            statement::Definition::DynamicTable(table) => {
                self.services.refresher.follow_stream_sources(&self.activity)?;
                self.create_dynamic_table(&creation, table, &self.state())?
            }
            statement::Definition::Clone(_)
            | statement::Definition::Table { query: Some(_), .. }
                if statement.if_exists == IfExists::Alter =>
            {
                return Err(Error::unsupported("CREATE OR ALTER with rows from CLONE or AS"));
            }
            statement::Definition::Clone(source)
                if source.moment.is_some() && !statement.kind.has_rows() =>
            {
                return Err(Error::unsupported(format!(
                    "a clone of the past of {}",
                    statement.kind.with_article()
                )));
            }
            statement::Definition::Clone(source) if statement.kind == ObjectKind::Stream => {
                self.clone_stream(&creation, source)?
            }
            statement::Definition::Clone(source) if statement.kind.is_runnable() => self
                .create_task(
                    &creation,
                    Some(self.require(statement.kind, &source.table, |_| false)?.task()),
                )?,
            statement::Definition::Task => self.create_task(&creation, None)?,
            statement::Definition::Clone(source) => self.create_clone(&creation, source)?,
            statement::Definition::Stream(stream) => self.create_stream(&creation, stream)?,
            statement::Definition::Sink(sink) => self.create_sink(&creation, sink)?,
            statement::Definition::Capture(capture) => self.create_capture(&creation, capture)?,
            statement::Definition::Warehouse => self.create_warehouse(&creation, &before)?,
            _ => self.create_plain(&creation, &before)?,
        };
        let mut notices = self.first_steps(&creation.path);
        // PostgreSQL's clients expect to stay where they are.
        if self.connection.is_none() && self.enter(&creation.path) {
            notices.push(format!("the current schema is now {}", self.current()));
        }
        Ok(response.noting(notices))
    }

    /// An alteration keeps the owner and the grants. COPY GRANTS keeps the grants of what is replaced or cloned.
    fn grants_of_new(&self, statement: &Create, path: &Path, objects: &Objects) -> Result<Grants> {
        let original = match (objects.get(path), &statement.definition) {
            (Some(existing), _) if statement.if_exists == IfExists::Alter => {
                return Ok(existing.grants.clone());
            }
            (None, statement::Definition::Clone(source)) => {
                objects.get(&Path::resolve(statement.kind, &source.table, self.current())?)
            }
            (existing, _) => existing,
        };
        Ok(match original.filter(|_| statement.copies_grants) {
            Some(original) => Grants { owner: self.creator(objects), ..original.grants.clone() },
            None => objects.first_grants(statement.kind, path, self.creator(objects)),
        })
    }

    fn create_warehouse(&self, creation: &Creation, state: &CatalogSnapshot) -> Result<Response> {
        let (definition, _) = self.define(creation.statement, state)?;
        let object = creation
            .configured(self.services.catalog.new_object(creation.path.clone(), definition))?;
        self.check_warehouse(&object, &creation.statement.settings)?;
        let starts_suspended =
            creation.existing.is_none() && object.warehouse_options()?.is_initially_suspended;
        let response = self.install(creation, object.clone(), None)?;
        if starts_suspended {
            self.suspend_warehouse(&object, true)?;
        }
        Ok(response)
    }

    fn create_plain(&self, creation: &Creation, state: &CatalogSnapshot) -> Result<Response> {
        let (definition, rows) = self.define(creation.statement, state)?;
        let object = creation
            .configured(self.services.catalog.new_object(creation.path.clone(), definition))?;
        self.check(&object, state)?;
        if let Some(old) =
            creation.existing.as_ref().filter(|old| !old.takes(&object.parameter_types()))
        {
            self.notices.lock().push(format!(
                "{old} had other parameters, and is replaced: a name has one definition"
            ));
        }
        match &creation.existing {
            Some(existing)
                if creation.statement.if_exists == IfExists::Alter
                    && object.kind().has_retention() =>
            {
                self.alter_into(existing, object)
            }
            _ => self.install(creation, object, rows),
        }
    }

    /// Commits an object that is new, or takes the place of another, with its rows.
    pub(super) fn install(
        &self,
        creation: &Creation,
        object: Object,
        rows: Option<Written>,
    ) -> Result<Response> {
        self.check_replacing(creation, &object, Arc::new(Log::default().followed_by(&rows)))?;
        let (rows_affected, mut contents) = (rows.as_ref().map(Written::rows), Commit::default());
        contents.append(object.id, rows.unwrap_or_default());
        // The streams that its query has read move in the same commit.
        contents.extend(std::mem::take(self.transaction().effects()));
        let response = self.install_with(creation, object, contents)?;
        // That was the statement's commit, and another would give it a later time.
        self.transaction.lock().take();
        Ok(Response { rows_affected, ..response })
    }

    /// Fails if a table that takes another's place, with these rows, lacks some that have yet to freeze.
    pub(super) fn check_replacing(
        &self,
        creation: &Creation,
        new: &Object,
        rows: Arc<Log>,
    ) -> Result<()> {
        let Some(old) = creation.existing.as_ref().filter(|old| old.kind() == ObjectKind::Table)
        else {
            return Ok(());
        };
        self.check_replacement(&[old.id], |after| {
            let objects = Arc::make_mut(&mut after.objects);
            objects.remove(old.id);
            objects.insert(Arc::new(new.clone()));
            after.snapshot.substitute(new.id, rows);
        })
    }

    pub(super) fn install_with(
        &self,
        creation: &Creation,
        object: Object,
        contents: Commit,
    ) -> Result<Response> {
        self.edit(|edit| {
            if creation.may_proceed(&edit.objects)? {
                edit.create(object);
                edit.commit.extend(contents);
            }
            Ok(())
        })
    }

    pub(super) fn stored_sql(&self, text: &str) -> StoredSql {
        StoredSql { text: text.to_owned(), written_in: self.current().clone() }
    }

    /// What the catalog will keep, and the rows of a CREATE TABLE AS.
    fn define(
        &self,
        statement: &Create,
        state: &CatalogSnapshot,
    ) -> Result<(Definition, Option<Written>)> {
        use statement::Definition as Parsed;
        let definition = match statement.definition.clone() {
            Parsed::Database => Definition::Database,
            Parsed::Schema => Definition::Schema,
            Parsed::Principal => Definition::Principal(
                Principal { is_user: statement.kind == ObjectKind::User, ..Principal::default() }
                    .into(),
            ),
            Parsed::Table { columns, query: None, append_only } => Definition::Table {
                columns: Columns::new(declared_columns(&columns)?).declared(&columns)?,
                append_only,
            },
            Parsed::Table { columns, query: Some(query), append_only } => {
                let (columns, rows) = self.compute(&query, &columns)?;
                return Ok((Definition::Table { columns, append_only }, Some(rows)));
            }
            Parsed::View { columns, query } => {
                if let Some(commented) = columns.iter().find(|column| column.comment.is_some()) {
                    return Err(
                        Error::unsupported("a comment on a view's column").at(commented.location)
                    );
                }
                Binder::new(&self.reader(state), self.current())
                    .with_environment(&self.environment(state).dry())
                    .definition(&query.parsed, &columns)?;
                let column_names = columns.into_iter().map(|column| column.name).collect();
                Definition::View { query: self.stored_sql(&query.text), column_names }
            }
            Parsed::Function(function) => {
                Definition::Function { function, written_in: self.current().clone() }
            }
            Parsed::Stage => Definition::Stage { options: Default::default(), file_format: None },
            Parsed::FileFormat => Definition::FileFormat { options: Default::default() },
            Parsed::Pipe(copy) => {
                BoundCopy::new(self.names(state), &copy.parsed, None)?;
                Definition::Pipe { options: Default::default(), copy: self.stored_sql(&copy.text) }
            }
            Parsed::Template(query) => {
                let columns = self.template_columns(&query)?;
                Definition::Table {
                    columns: Columns::new(declared_columns(&columns)?).declared(&columns)?,
                    append_only: false,
                }
            }
            Parsed::Warehouse => Definition::Warehouse { options: Default::default() },
            Parsed::Procedure(procedure) => Definition::Procedure(procedure),
            Parsed::Integration(kind) => {
                Definition::Integration { kind, options: Default::default() }
            }
            Parsed::DynamicTable(_)
            | Parsed::Clone(_)
            | Parsed::Stream(_)
            | Parsed::Task
            | Parsed::Sink(_)
            | Parsed::Capture(_) => {
                unreachable!("these are created in their own ways")
            }
        };
        Ok((definition, None))
    }

    pub(super) fn compute(
        &self,
        query: &Query,
        declared: &[ColumnDefinition],
    ) -> Result<(Columns, Written)> {
        let (query, state) = self.bind(|binder, _| binder.definition(query, declared))?;
        let columns = Columns::new(query.columns.clone()).declared(declared)?;
        let mut writer = self.services.catalog.store.writer(&columns.layout(), HiddenColumns::NONE);
        let rows = (!self.services.is_idle)
            .then(|| self.services.refresher.query(&query, &state, &self.activity));
        for batch in rows.transpose()?.into_iter().flatten() {
            writer.push(checked(batch?, &columns.list)?)?;
        }
        let rows = writer.finish()?;
        self.services.writing.check_keys(&columns, &rows, &|| self.activity.check())?;
        Ok((columns, rows))
    }

    /// The checks that need the object as a whole.
    pub(super) fn check(&self, object: &Object, state: &CatalogSnapshot) -> Result<()> {
        let environment = self.environment(state).dry();
        let read = match &object.definition {
            Definition::Pipe { .. } => return self.bound_pipe(object, state).map(drop),
            Definition::Capture(_) => return captured_tables(object, &state.objects).map(drop),
            Definition::Sink(_) => {
                let store = &self.services.catalog.store;
                state.source_of(object, Offset::of(object, store).map_or(0, |own| own.table))?;
                return crate::sinks::destination(object, state, store).map(drop);
            }
            Definition::FileFormat { options } => {
                return NameScope::format(Some(options), false).map(drop);
            }
            Definition::Stage { .. } => {
                return NameScope::format(
                    self.names(state).stage(object, Default::default())?.format.as_ref(),
                    false,
                )
                .map(drop);
            }
            Definition::View { .. } => state.resolve_view(object, &environment)?.dependencies,
            Definition::Integration { kind, options } => {
                return outbound::check_integration(*kind, options)
                    .map(|notice| self.notices.lock().extend(notice));
            }
            Definition::Function { .. } | Definition::Procedure(_)
                if is_built_in(object.path.name()) =>
            {
                return Err(Error::new(
                    Code::DuplicateObject,
                    format!("{object} has the name of a built-in one"),
                ));
            }
            Definition::Function { function, .. } if function.external.is_some() => {
                return self.remote(object, &state.objects).map(drop);
            }
            Definition::Function { function, written_in } => {
                Binder::new(&state.read_by(object.grants.owner), written_in)
                    .with_environment(&environment)
                    .function(function)
                    .map_err(|error| error.within("in its body"))?
            }
            _ => return Ok(()),
        };
        match read.into_keys().any(|name| Path::from(name) == object.path) {
            true => Err(Error::new(Code::InvalidStatement, format!("{object} would read itself"))),
            false => Ok(()),
        }
    }

    fn start_pipe(&self, pipe: &Object) -> Result<Vec<String>> {
        let (options, path) = (pipe.pipe_options()?, &pipe.path);
        Ok(match self.bound_pipe(pipe, &self.state())?.feed.pipe_source {
            _ if options.is_paused => Vec::new(),
            PipeSource::Kafka(_) => {
                let failure = self.services.pipes.await_connection(pipe.id).err();
                Vec::from_iter(
                    failure
                        .map(|error| format!("{pipe} has not started, and keeps trying: {error}")),
                )
            }
            PipeSource::Files(_) if options.is_automatic => Vec::new(),
            PipeSource::Files(_) => {
                let later = format!(
                    "{pipe} has no AUTO_INGEST = TRUE, so it loads later files only on ALTER PIPE {path} REFRESH"
                );
                [
                    self.load_on_request(pipe).unwrap_or_else(|error| vec![error.to_string()]),
                    vec![later],
                ]
                .concat()
            }
        })
    }
    /// Starts what a new object does only on request, and says so.
    fn first_steps(&self, path: &Path) -> Vec<String> {
        let Some(object) = self.services.catalog.objects().get(path).cloned() else {
            return Vec::new();
        };
        match &object.definition {
            Definition::Pipe { .. } if !self.services.is_idle => { self.start_pipe(&object).unwrap_or_else(|error| vec![error.to_string()])
            }
            Definition::Capture(_) | Definition::Sink(_) if !self.services.is_idle => Vec::from_iter(self.await_start(&object)),
Definition::Principal(user) if user.is_user && !self.services.catalog.objects().needs_credentials() => vec![
"until user tidewell has a password, anyone on this machine can connect as that administrator".to_owned()],
Definition::Task(task) if !task.is_resumed() => vec![format!(
                "{object} is suspended until ALTER {} {path} RESUME",
                object.kind().keywords()
            )],
            Definition::DynamicTable(table) if table.suspension.is_some() => vec![format!(
                "{object} is suspended until ALTER {} {path} RESUME",
                object.kind().keywords()
            )],
            Definition::DynamicTable(table) if table.target_lag == TargetLag::Downstream => {
                let (_, graph) = self.services.refresher.graph();
                let is_idle = graph.nodes.get(&object.id).is_some_and(|node| node.target.is_none());
                let notice = format!(
                    "{object} refreshes only on request until a dynamic table with a lag reads it"
                );
                is_idle.then_some(notice).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }
}
