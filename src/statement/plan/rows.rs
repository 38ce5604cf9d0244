//! Plans the statements that move rows, and binds the queries that give those.

use std::sync::Arc;

use tidewell_sql::binder::Binder;
use tidewell_sql::statement::{
    Change, Copy, FileAction, Files, Insert, InsertMany, ObjectKind, Privilege, Query, RowAction,
    Unload,
};
use tidewell_sql::{ParameterType, Resolved};
use tidewell_storage::dropped;
use tidewell_types::{Code, Error, Name, Result};

use super::{Action, NO_OTHER, Planner};
use crate::catalog::{CatalogSnapshot, Definition, Object};
use crate::context::Context;
use crate::ingest::{BoundCopy, StageFiles, Target};
use crate::system_tables::QueryEnvironment;

/// The query of a statement, before it is bound. Executing, explaining and describing all bind it from here.
#[derive(Clone, Copy)]
pub enum RowSource<'a> {
    Query(&'a Query),
    Insert(&'a Object, &'a Insert),
    InsertMany(&'a [Arc<Object>], &'a InsertMany),
    /// It gives the rows that are hit, with their old and new values.
    Change(&'a Object, &'a Change),
}

/// The most that a statement may do to a table's rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Inserts,
    Updates,
    Deletes,
}

impl RowSource<'_> {
    pub fn bind(self, binder: Binder, state: &CatalogSnapshot) -> Result<Resolved> {
        Ok(match self {
            Self::Query(query) => binder.query(query)?,
            Self::Insert(table, insert) => {
                let target = target(table, &insert.columns, state)?;
                binder.insert(&target.table, &target.positions, &insert.source)?
            }
            Self::InsertMany(tables, insert) => {
                let tables = targets(tables, state)?.into_iter().map(|target| target.table);
                binder.insert_many(&Vec::from_iter(tables), insert)?
            }
            Self::Change(table, change) => {
                binder.change(&target(table, &[], state)?.table, change)?
            }
        })
    }

    /// The same, only to learn of it: no stream is read, and no table refreshed.
    pub fn bind_dry(
        self,
        context: &Context,
        state: &CatalogSnapshot,
        parameters: &[ParameterType],
    ) -> Result<Resolved> {
        let (reader, environment) =
            (context.reader(state), QueryEnvironment::new(context, state).dry());
        let binder = Binder::new(&reader, context.current()).with_environment(&environment);
        self.bind(binder.with_parameters(parameters), state)
    }
}

impl Reach {
    pub fn of(change: &Change) -> Self {
        let each = change.clauses.iter().map(|clause| Self::of_action(&clause.action));
        each.fold(Self::Inserts, Self::max)
    }

    pub fn of_insert(overwrites: bool) -> Self {
        if overwrites { Self::Deletes } else { Self::Inserts }
    }

    fn of_action(action: &RowAction) -> Self {
        match action {
            RowAction::Insert(_) => Self::Inserts,
            RowAction::Update(_) => Self::Updates,
            RowAction::Delete => Self::Deletes,
        }
    }

    fn privilege(self) -> Privilege {
        match self {
            Self::Inserts => Privilege::Insert,
            Self::Updates => Privilege::Update,
            Self::Deletes => Privilege::Delete,
        }
    }
}

impl Planner<'_> {
    pub(super) fn insert<'s>(&mut self, insert: &'s Insert) -> Result<Action<'s>> {
        let reach = Reach::of_insert(insert.overwrites);
        self.need_to(&insert.table, [Reach::Inserts, reach])?;
        Ok(Action::Insert { table: self.writable(&insert.table, reach)?, insert })
    }

    pub(super) fn insert_many<'s>(&mut self, insert: &'s InsertMany) -> Result<Action<'s>> {
        let reach = Reach::of_insert(insert.overwrites);
        destinations(insert).try_for_each(|name| self.need_to(name, [Reach::Inserts, reach]))?;
        let tables = destinations(insert).map(|name| self.writable(name, reach));
        Ok(Action::InsertMany { tables: tables.collect::<Result<_>>()?, insert })
    }

    pub(super) fn change<'s>(&mut self, change: &'s Change) -> Result<Action<'s>> {
        self.need_to(
            &change.table,
            change.clauses.iter().map(|clause| Reach::of_action(&clause.action)),
        )?;
        Ok(Action::Change { table: self.writable(&change.table, Reach::of(change))?, change })
    }

    pub(super) fn truncate<'s>(&mut self, name: &'s Name, if_exists: bool) -> Result<Action<'s>> {
        Ok(match self.need_on(ObjectKind::Table, name, Privilege::Delete)? {
            None if if_exists => Action::Nothing { notice: None },
            _ => Action::Truncate { table: self.writable(name, Reach::Deletes)?, name },
        })
    }

    /// Its table, stage and format are checked as they are bound, as they are for a pipe.
    pub(super) fn copy(&self, copy: &Copy) -> Result<Action<'static>> {
        let state = self.context.state();
        let environment = QueryEnvironment::new(self.context, &state);
        Ok(Action::Copy(
            BoundCopy::new(self.context.names(&state), copy, Some(&environment))?.into(),
        ))
    }

    pub(super) fn unload<'s>(&self, unload: &'s Unload) -> Result<Action<'s>> {
        Ok(Action::Unload { files: self.files(&unload.to, Privilege::Write)?, unload })
    }

    pub(super) fn staged<'s>(
        &mut self,
        written: &'s Files,
        action: &'s FileAction,
    ) -> Result<Action<'s>> {
        if let FileAction::Put { .. } = action {
            self.need_admin("name a file of the server's");
        }
        let privilege =
            if let FileAction::List = action { Privilege::Usage } else { Privilege::Write };
        Ok(Action::Staged { files: self.files(written, privilege)?, written, action })
    }

    fn files(&self, files: &Files, privilege: Privilege) -> Result<Box<StageFiles>> {
        self.context.names(&self.context.state()).files_for(files, privilege).map(Box::new)
    }

    fn need_to(&mut self, table: &Name, deeds: impl IntoIterator<Item = Reach>) -> Result<()> {
        deeds
            .into_iter()
            .try_for_each(|deed| self.need_on(ObjectKind::Table, table, deed.privilege()).map(drop))
    }

    fn writable(&self, name: &Name, reach: Reach) -> Result<Arc<Object>> {
        let table = self.find(ObjectKind::Table, name, NO_OTHER)?;
        if reach > Reach::Inserts
            && matches!(table.definition, Definition::Table { append_only: true, .. })
        {
            let message =
                format!("{table} is APPEND_ONLY, so its rows cannot be changed or deleted");
            return Err(Error::new(Code::WrongObjectKind, message).at(name.location));
        }
        Ok(table)
    }
}

/// The names of the tables that it writes to, in the order of their columns in its query.
pub fn destinations(insert: &InsertMany) -> impl Iterator<Item = &Name> {
    insert.branches.iter().flat_map(|branch| &branch.destinations).map(|(name, _)| name)
}

/// A planned table as it is in `state`. It fails if the table has lost its name since.
pub fn target(table: &Object, columns: &[Name], state: &CatalogSnapshot) -> Result<Target> {
    state.objects.check_named(table.id, &table.path)?;
    Target::new(state, state.objects.by_id(table.id).ok_or_else(dropped)?, columns)
}

pub fn targets(tables: &[Arc<Object>], state: &CatalogSnapshot) -> Result<Vec<Target>> {
    tables.iter().map(|table| target(table, &[], state)).collect()
}
