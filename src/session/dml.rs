//! INSERT, UPDATE, DELETE and TRUNCATE.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;

use tidewell_sql::functions::{check_length, check_shape};
use tidewell_sql::statement::{Change, Insert, ObjectKind};
use tidewell_sql::{Column, ColumnType, Name};

use super::{Response, Session};
use crate::catalog::{Definition, State};
use crate::error::{Code, Error, Result};
use crate::ingest::{LoadedFile, Target};
use crate::storage::{Commit, Hidden, Rows};

impl Session {
    pub(super) fn insert(&self, insert: Insert) -> Result<Response> {
        let target = |state: &State| {
            Target::new(
                state,
                state.objects.find(ObjectKind::Table, &insert.table, self.current())?,
                &insert.columns,
            )
        };
        let (source, state) = self.bind(|binder, state| {
            target(state).and_then(|target| {
                Ok(binder.insert(&target.table, &target.positions, &insert.source)?)
            })
        })?;
        let target = target(&state)?;
        let mut writer = self.services.catalog.store.writer(&target.layout, Hidden::NONE);
        for batch in self.services.refresher.query(&source, &state, &self.activity)? {
            writer.push(checked(target.widen(&batch?)?, &target.table.columns)?)?;
        }
        let (written, mut commit) = (writer.finish()?, Commit::default());
        let rows = written.rows();
        commit.append(target.table.id, written);
        self.commit(commit, rows)
    }

    pub(super) fn change(&self, change: Change) -> Result<Response> {
        self.change_with(change, |_, _| {})
    }

    pub(super) fn truncate(&self, table: Name, if_exists: bool) -> Result<Response> {
        if self.find(ObjectKind::Table, &table, if_exists)?.is_none() {
            return Ok(self.done());
        }
        let all = Change { table, alias: None, assignments: None, filter: None };
        self.change_with(all, |commit, table| commit.clear::<LoadedFile>(table))
    }

    /// Logs each row that is hit as a retraction of its old values, and for an UPDATE an insertion
    /// of its new ones under the same id.
    fn change_with(&self, change: Change, also: impl FnOnce(&mut Commit, u64)) -> Result<Response> {
        let catalog = &self.services.catalog;
        let object =
            catalog.objects().find(ObjectKind::Table, &change.table, self.current())?.clone();
        if let Definition::Table { append_only: true, .. } = object.definition {
            let message =
                format!("{object} is APPEND_ONLY, so its rows cannot be changed or deleted");
            return Err(Error::new(Code::WrongObjectKind, message).at(change.table.location));
        }
        // The state is read under the claim, so that no other statement has retracted these rows.
        let _claim = self.services.writers.claim(&[object.id]);
        let target = |state: &State| {
            Target::new(
                state,
                state.objects.by_id(object.id).ok_or_else(crate::storage::dropped)?,
                &[],
            )
        };
        let (hit, state) =
            self.bind(|binder, state| Ok(binder.change(&target(state)?.table, &change)?))?;
        let (target, is_update) = (target(&state)?, change.assignments.is_some());
        let width = target.table.columns.len();
        let (mut writer, mut count) =
            (catalog.store.writer(&target.layout, Hidden::DIFFS_AND_IDS), 0);
        for batch in self.services.refresher.query(&hit, &state, &self.activity)? {
            let batch = batch?;
            let ids = Some(batch.column(width).as_primitive::<Int64Type>().values().clone());
            let version = |start: usize| batch.project(&(start..start + width).collect::<Vec<_>>());
            let diffs = Some(vec![-1; batch.num_rows()].into());
            writer.push(Rows { ids: ids.clone(), diffs, ..version(0)?.into() })?;
            if is_update {
                writer.push(Rows {
                    ids,
                    ..checked(version(width + 1)?, &target.table.columns)?.into()
                })?;
            }
            count += batch.num_rows() as u64;
        }
        let mut commit = Commit::default();
        commit.append(object.id, writer.finish()?);
        also(&mut commit, object.id);
        self.commit(commit, count)
    }

    pub(super) fn commit(&self, commit: Commit, rows: u64) -> Result<Response> {
        let store = &self.services.catalog.store;
        let time = if commit.is_empty() { store.now() } else { store.commit(commit)? };
        Ok(Response::done(time).affecting(rows))
    }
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
        outcome.map_err(|error| Error::from(error).within(format!("column {}", column.name)))?;
    }
    Ok(batch)
}
