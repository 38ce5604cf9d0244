//! INSERT, UPDATE, DELETE, MERGE and TRUNCATE. Each adds its changes to the session's transaction.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use tidewell_sql::Resolved;
use tidewell_sql::functions::{check_length, check_shape};
use tidewell_sql::statement::{Change, Insert, InsertMany, ObjectKind, RowAction, Switch};
use tidewell_storage::{HiddenColumns, Id, Rows, Written, dropped};
use tidewell_types::{Code, Column, ColumnType, Error, Name, Result};

use super::matches::{Matches, Repeats};
use super::{Response, Session};
use crate::catalog::{CatalogSnapshot, Definition, Object};
use crate::ingest::{LoadedFile, Target, Unfinished};
use crate::query::KeyedTable;

/// The most that a statement may do to a table's rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Inserts,
    Updates,
    Deletes,
}

impl Reach {
    fn of(change: &Change) -> Self {
        let each = change.clauses.iter().map(|clause| match clause.action {
            RowAction::Insert(_) => Self::Inserts,
            RowAction::Update(_) => Self::Updates,
            RowAction::Delete => Self::Deletes,
        });
        each.fold(Self::Inserts, Self::max)
    }

    fn of_insert(overwrites: bool) -> Self {
        if overwrites { Self::Deletes } else { Self::Inserts }
    }
}

impl Session {
    pub(super) fn insert(&self, insert: &Insert) -> Result<Response> {
        let table = self.writable(&insert.table, Reach::of_insert(insert.overwrites))?;
        let (source, state) = self.bind(|binder, state| {
            let target = target(&table, &insert.columns, state)?;
            binder.insert(&target.table, &target.positions, &insert.source)
        })?;
        let (target, store) =
            (target(&table, &insert.columns, &state)?, &self.services.catalog.store);
        let mut writer = store.writer(&target.layout, HiddenColumns::NONE);
        for batch in self.services.refresher.query(&source, &state, &self.activity)? {
            writer.push(checked(target.widen(&batch?, store)?, &target.table.columns)?)?;
        }
        if insert.overwrites {
            self.apply(&table, &Change::of_all(insert.table.clone(), RowAction::Delete))?;
        }
        Ok(self.done().affecting(self.write(&target, writer.finish()?)?))
    }

    pub(super) fn insert_many(&self, insert: &InsertMany) -> Result<Response> {
        let names: Vec<&Name> = insert
            .branches
            .iter()
            .flat_map(|branch| &branch.destinations)
            .map(|(name, _)| name)
            .collect();
        let tables = names
            .iter()
            .map(|name| self.writable(name, Reach::of_insert(insert.overwrites)))
            .collect::<Result<Vec<_>>>()?;
        let targets = |state: &CatalogSnapshot| {
            tables.iter().map(|table| target(table, &[], state)).collect::<Result<Vec<_>>>()
        };
        let (source, state) = self.bind(|binder, state| {
            binder.insert_many(
                &targets(state)?.into_iter().map(|target| target.table).collect::<Vec<_>>(),
                insert,
            )
        })?;
        let (targets, store) = (targets(&state)?, &self.services.catalog.store);
        let mut writers: Vec<_> = targets
            .iter()
            .map(|target| store.writer(&target.layout, HiddenColumns::NONE))
            .collect();
        for batch in self.services.refresher.query(&source, &state, &self.activity)? {
            let (batch, mut start) = (batch?, 0);
            for (target, writer) in targets.iter().zip(&mut writers) {
                let rows = some_of(&batch, start + 1, target, batch.column(start).as_boolean())?;
                writer.push(checked(target.widen(&rows, store)?, &target.table.columns)?)?;
                start += 1 + target.table.columns.len();
            }
        }
        for (table, name) in tables.iter().zip(names).filter(|_| insert.overwrites) {
            self.apply(table, &Change::of_all(name.clone(), RowAction::Delete))?;
        }
        let counts = targets
            .iter()
            .zip(writers)
            .map(|(target, writer)| self.write(target, writer.finish()?));
        Ok(self.done().affecting(counts.sum::<Result<u64>>()?))
    }

    pub(super) fn change(&self, change: &Change) -> Result<Response> {
        let table = self.writable(&change.table, Reach::of(change))?;
        Ok(self.done().affecting(self.apply(&table, change)?))
    }

    pub(super) fn truncate(&self, name: &Name, if_exists: bool) -> Result<Response> {
        if self.find(ObjectKind::Table, name, if_exists)?.is_none() {
            return Ok(self.done());
        }
        let table = self.writable(name, Reach::Deletes)?;
        let count = self.apply(&table, &Change::of_all(name.clone(), RowAction::Delete))?;
        self.transaction().effects().clear::<LoadedFile>(table.id);
        self.transaction().effects().clear::<Unfinished>(table.id);
        Ok(self.done().affecting(count))
    }

    /// A table that the statement does more to than add rows is locked before anything is read.
    fn writable(&self, name: &Name, reach: Reach) -> Result<Arc<Object>> {
        let table = self.require(ObjectKind::Table, name, |_| false)?;
        let retracts = reach > Reach::Inserts;
        if retracts && matches!(table.definition, Definition::Table { append_only: true, .. }) {
            let message =
                format!("{table} is APPEND_ONLY, so its rows cannot be changed or deleted");
            return Err(Error::new(Code::WrongObjectKind, message).at(name.location));
        }
        if reach == Reach::Deletes {
            self.prepare_deletion(&[table.id])?;
        }
        if retracts {
            self.lock(table.id)?;
        }
        Ok(table)
    }

    pub(super) fn lock(&self, table: Id) -> Result<()> {
        self.transaction().lock(table, &|| self.activity.check())
    }

    /// Gives how many rows there were.
    pub(super) fn write(&self, target: &Target, written: Written) -> Result<u64> {
        let (rows, mut transaction) = (written.rows(), self.transaction());
        transaction.name_target(&target.table);
        transaction.write(target.table.id, written, &|| self.activity.check()).map(|()| rows)
    }

    /// Gives how many rows it inserted, updated or deleted.
    fn apply(&self, table: &Object, change: &Change) -> Result<u64> {
        self.lock(table.id)?;
        self.transaction().open_index(table.id, &|| self.activity.check())?;
        let (hits, state) =
            self.bind(|binder, state| binder.change(&target(table, &[], state)?.table, change))?;
        let target = target(table, &[], &state)?;
        let repeats = match change.is_merge {
            _ if change.sources.is_empty() => None,
            false => Some(Repeats::MustAgree),
            true if self.memory.is_on(Switch::ErrorOnNondeterministicMerge) => {
                Some(Repeats::MustAllDelete)
            }
            true => Some(Repeats::FirstWins),
        };
        let (written, count) = self.logged(&target, &hits, &state, repeats.map(Matches::new))?;
        self.write(&target, written)?;
        if Reach::of(change) == Reach::Deletes {
            self.transaction().check_deletions_seen(table.id)?;
        }
        Ok(count)
    }

    /// A row that is hit is logged as a retraction of its old values, and if it stays an insertion of
    /// its new ones under the same id.
    fn logged(
        &self,
        target: &Target,
        hits: &Resolved,
        state: &CatalogSnapshot,
        mut matches: Option<Matches>,
    ) -> Result<(Written, u64)> {
        let (table, store) = (&target.table, &self.services.catalog.store);
        let look_up = |keys: &[ArrayRef]| self.transaction().look_up(table.id, keys);
        let keyed = KeyedTable {
            table: state.objects.by_id(table.id).ok_or_else(dropped)?,
            look_up: &look_up,
        };
        let (mut writer, mut count) =
            (store.writer(&target.layout, HiddenColumns::DIFFS_AND_IDS), 0);
        let width = table.columns.len();
        for batch in
            self.services.refresher.query_keyed(hits, state, &self.activity, Some(keyed))?
        {
            let batch = match &mut matches {
                Some(matches) => matches.without_repeats(&batch?, 2 + width)?,
                None => batch?,
            };
            let (ids, stays) =
                (batch.column(0).as_primitive::<Int64Type>(), batch.column(1).as_boolean());
            let old = some_of(&batch, 2, target, &arrow::compute::is_not_null(ids)?)?;
            writer.push(Rows {
                ids: Some(ids.iter().flatten().collect()),
                diffs: Some(vec![-1; old.num_rows()].into()),
                ..old.into()
            })?;
            let mut unused = store.new_row_ids(table.id, ids.null_count())..;
            let new_ids = stays.values().set_indices().filter_map(|row| {
                if ids.is_valid(row) { Some(ids.value(row)) } else { unused.next() }
            });
            let new = checked(
                target.widen(&some_of(&batch, 2 + width, target, stays)?, store)?,
                &target.table.columns,
            )?;
            writer.push(Rows { ids: Some(new_ids.collect()), ..new.into() })?;
            count += batch.num_rows() as u64;
        }
        Ok((writer.finish()?, count))
    }
}

pub(super) fn target(table: &Object, columns: &[Name], state: &CatalogSnapshot) -> Result<Target> {
    state.objects.check_named(table.id, &table.path)?;
    Target::new(state, state.objects.by_id(table.id).ok_or_else(dropped)?, columns)
}

/// The target's columns, which begin at `start`, of the rows that are `wanted`.
fn some_of(
    batch: &RecordBatch,
    start: usize,
    target: &Target,
    wanted: &BooleanArray,
) -> Result<RecordBatch> {
    Ok(filter_record_batch(
        &batch.project(&(start..start + target.table.columns.len()).collect::<Vec<_>>())?,
        wanted,
    )?)
}

/// Fails if a value breaks its column's NOT NULL, length or shape.
pub(super) fn checked(batch: RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
    for (values, column) in batch.columns().iter().zip(columns) {
        if !column.nullable && values.null_count() > 0 {
            let message = format!("column {} is NOT NULL and was given NULL", column.name);
            return Err(Error::new(Code::NullViolation, message));
        }
        let outcome = match column.column_type {
            ColumnType::Varchar { max_chars: Some(length) } => values
                .as_string::<i32>()
                .iter()
                .flatten()
                .try_for_each(|text| check_length(text, length)),
            shape @ (ColumnType::Object | ColumnType::Array) => values
                .as_string::<i64>()
                .iter()
                .flatten()
                .try_for_each(|value| check_shape(value, shape)),
            _ => Ok(()),
        };
        outcome.map_err(|error| error.within(format!("column {}", column.name)))?;
    }
    Ok(batch)
}
