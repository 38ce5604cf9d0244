//! CREATE. An object's rows are computed first, and it then appears whole or not at all.

use tidewell_connectors::{Directory, FileFormat};
use tidewell_sql::binder::{Binder, declared_columns, is_built_in};
use tidewell_sql::statement::{self, ColumnDefinition, CopySource, Create, IfExists, ObjectKind};
use tidewell_sql::statement::{Query, RefreshMode, TargetLag};

use super::dml::checked;
use super::{Response, Session};
use crate::catalog::{Columns, Definition, DynamicTable, Object, Objects, Path, State, StoredSql};
use crate::error::{Code, Error, Result};
use crate::ingest::{BoundCopy, Source};
use crate::storage::{Commit, Hidden, Timestamp, Written};

impl Session {
    pub(super) fn create(&mut self, create: Create) -> Result<Response> {
        let (kind, if_exists) = (create.definition.kind(), create.if_exists);
        let path = Path::resolve(kind, &create.name, &self.current)?;
        let before = self.state();
        let may_create = |objects: &Objects| {
            may_create(objects, &path, kind, if_exists)
                .map_err(|error| error.at(create.name.location))
        };
        if !may_create(&before.objects)? {
            return Ok(self.done().noting([format!("{kind} {path} already exists")]));
        }
        let (definition, rows) = self.define(create.definition, &before)?;
        let catalog = self.services.catalog.clone();
        let object = catalog.new_object(path.clone(), create.comment, definition);
        self.check(&object, &before)?;

        let mut committed_at: Timestamp = 0;
        let mut install = |contents: Commit| {
            let (_, time) = catalog.edit(|edit| {
                if may_create(&edit.objects)? {
                    edit.replace(object.clone(), &catalog.store);
                    edit.commit.extend(contents);
                }
                Ok(())
            })?;
            committed_at = time;
            Ok(())
        };
        let row_count = rows.as_ref().map(Written::rows);
        if kind == ObjectKind::DynamicTable {
            self.services.refresher.initialize(&object, install)?;
        } else {
            let mut contents = Commit::default();
            contents.append(object.id, rows.unwrap_or_default());
            install(contents)?;
        }
        self.services.pipes.reconcile()?;

        let mut notices = self.first_steps(&path);
        let full_because = object.as_dynamic_table().and_then(|table| table.full_because.as_ref());
        notices.extend(
            full_because.map(|reason| format!("{object} is refreshed in full, since {reason}")),
        );
        if before.objects.get(&path).is_some() {
            notices.extend(self.broken_since(&before));
        }
        if self.enter(&path) {
            notices.push(format!("the current schema is now {}", self.current));
        }
        Ok(Response { rows_affected: row_count, ..Response::done(committed_at).noting(notices) })
    }

    /// What the catalog will keep, and the rows of a CREATE TABLE AS.
    fn define(
        &self,
        definition: statement::Definition,
        state: &State,
    ) -> Result<(Definition, Option<Written>)> {
        use statement::Definition as Parsed;
        let binder = Binder::new(state, &self.current);
        let stored = |text| StoredSql { text, written_in: self.current.clone() };
        let definition = match definition {
            Parsed::Database => Definition::Database,
            Parsed::Schema => Definition::Schema,
            Parsed::Table { columns, query: None, append_only } => Definition::Table {
                columns: Columns::new(declared_columns(&columns)?),
                append_only,
            },
            Parsed::Table { columns, query: Some(query), append_only } => {
                let (columns, rows) = self.compute(query, &columns, state)?;
                return Ok((Definition::Table { columns, append_only }, Some(rows)));
            }
            Parsed::View { columns, query } => {
                binder.definition(&query.parsed, &columns)?;
                let column_names = columns.into_iter().map(|column| column.name).collect();
                Definition::View { query: stored(query.text), column_names }
            }
            Parsed::DynamicTable(table) => {
                // Planned here too, where a mistake can be given its place in the script.
                let resolved = binder.definition(&table.query.parsed, &table.columns)?;
                let full_because = match (table.refresh_mode, resolved.dataflow_plan()) {
                    (RefreshMode::Full, _) => {
                        Some("it was created with REFRESH_MODE = FULL".to_owned())
                    }
                    (_, Ok(_)) => None,
                    (RefreshMode::Auto, Err(error)) if error.code == Code::NotIncremental => {
                        Some(error.message)
                    }
                    (_, Err(error)) if error.code == Code::NotIncremental => {
                        let error = Error::from(error)
                            .within("the query cannot be refreshed incrementally");
                        return Err(error.with_hint("use REFRESH_MODE = AUTO or FULL".to_owned()));
                    }
                    (_, Err(error)) => return Err(error.into()),
                };
                Definition::DynamicTable(DynamicTable {
                    columns: Columns::new(resolved.columns),
                    query: stored(table.query.text),
                    declared: table.columns.into_iter().map(|c| (c.name, c.column_type)).collect(),
                    target_lag: table.target_lag,
                    warehouse: table.warehouse,
                    full_because,
                })
            }
            Parsed::Function(function) => {
                Definition::Function { function, written_in: self.current.clone() }
            }
            Parsed::Stage { url, file_format } => {
                Directory::from_url(&url)?;
                file_format.as_ref().map(FileFormat::from_options).transpose()?;
                Definition::Stage { url, file_format }
            }
            Parsed::Pipe { auto_ingest, copy } => {
                BoundCopy::new(state, &copy.parsed, &self.current)?;
                let auto_ingest = auto_ingest || matches!(copy.parsed.source, CopySource::Kafka(_));
                Definition::Pipe { auto_ingest, copy: stored(copy.text) }
            }
        };
        Ok((definition, None))
    }

    fn compute(
        &self,
        query: Query,
        declared: &[ColumnDefinition],
        state: &State,
    ) -> Result<(Columns, Written)> {
        let resolved = Binder::new(state, &self.current).definition(&query, declared)?;
        let columns = Columns::new(resolved.columns.clone());
        let mut writer = self.services.catalog.store.writer(&columns.layout(), Hidden::NONE);
        for batch in self.services.refresher.query(&resolved, state)? {
            writer.push(checked(batch?, &columns.list)?)?;
        }
        Ok((columns, writer.finish()?))
    }

    /// The checks that need the object as a whole.
    fn check(&self, object: &Object, state: &State) -> Result<()> {
        let read = match &object.definition {
            Definition::Pipe { .. } => return BoundCopy::of_pipe(state, object).map(drop),
            Definition::View { .. } => state.resolve_view(object)?.dependencies,
            Definition::Function { .. }
                if object.path.parts().last().is_some_and(|name| is_built_in(name)) =>
            {
                return Err(Error::new(
                    Code::DuplicateObject,
                    format!("{object} has the name of a built-in one"),
                ));
            }
            Definition::Function { function, written_in } => Binder::new(state, written_in)
                .function(function)
                .map_err(|error| Error::from(error).within("in its body"))?,
            _ => return Ok(()),
        };
        match read.into_keys().any(|name| Path::from(name) == object.path) {
            true => Err(Error::new(Code::InvalidStatement, format!("{object} would read itself"))),
            false => Ok(()),
        }
    }

    /// Starts what a new object does only on request, and says so.
    fn first_steps(&self, path: &Path) -> Vec<String> {
        let Some(object) = self.services.catalog.objects().get(path).cloned() else {
            return Vec::new();
        };
        match &object.definition {
            Definition::Pipe { auto_ingest: false, .. } => {
                let later = format!(
                    "{object} has no AUTO_INGEST = TRUE, so it loads later files only on ALTER PIPE {path} REFRESH"
                );
                self.load_on_request(&object)
                    .unwrap_or_else(|error| vec![error.to_string()])
                    .into_iter()
                    .chain([later])
                    .collect()
            }
            Definition::Pipe { .. } => {
                let source = BoundCopy::of_pipe(&self.state(), &object).map(|copy| copy.source);
                let is_topic = matches!(source, Ok(Source::Kafka(_)));
                let failure =
                    is_topic.then(|| self.services.pipes.await_connection(object.id).err());
                failure
                    .flatten()
                    .map(|error| format!("{object} has not started, and keeps trying: {error}"))
                    .into_iter()
                    .collect()
            }
            Definition::DynamicTable(DynamicTable {
                target_lag: TargetLag::Downstream, ..
            }) => {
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

/// False if the name is taken and the statement said IF NOT EXISTS.
fn may_create(
    objects: &Objects,
    path: &Path,
    kind: ObjectKind,
    if_exists: IfExists,
) -> Result<bool> {
    path.parent().map(|parent| objects.require(&parent).map(drop)).transpose()?;
    let Some(existing) = objects.get(path) else {
        return Ok(true);
    };
    let hint = match if_exists {
        _ if existing.kind() != kind => format!("drop it first, or give the {kind} another name"),
        IfExists::Fail => "use CREATE OR REPLACE, or add IF NOT EXISTS".to_owned(),
        IfExists::Keep => return Ok(false),
        IfExists::Replace => return Ok(true),
    };
    Err(Error::new(Code::DuplicateObject, format!("{existing} already exists")).with_hint(hint))
}
