//! A view's changes, computed from those of its tables. They are held in memory.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Int64Type, Schema};
use tidewell_sql::binder::{Origin, Table};
use tidewell_sql::{Resolved, TableDelta};
use tidewell_storage::{Batches, HiddenColumns, Log, Rows, Timestamp, net_changes};
use tidewell_types::{Column, Result, arrow_schema};

use super::by_value::{self, Shape};
use super::rows::Changed;
use super::{Runner, by_id, contents, layout};
use crate::catalog::{CatalogSnapshot, Object};
use crate::query::Source;

#[derive(Clone, Copy)]
struct Span {
    /// With `None`, the changes are from no rows at all.
    after: Option<Timestamp>,
    through: Timestamp,
}

pub struct ViewChanges {
    query: Resolved,
    span: Span,
    append_only: bool,
    state: CatalogSnapshot,
    computed: OnceLock<Vec<Changed>>,
}

impl ViewChanges {
    /// Fails for a view whose changes cannot be derived from those of its tables.
    pub fn new(
        query: Resolved,
        after: Option<Timestamp>,
        through: Timestamp,
        append_only: bool,
        state: &CatalogSnapshot,
    ) -> Result<Self> {
        query.delta(&|_| Ok(TableDelta { before: None, after: None, changes: None }))?;
        Ok(Self {
            query,
            span: Span { after, through },
            append_only,
            state: state.clone(),
            computed: OnceLock::new(),
        })
    }

    pub fn columns(&self) -> &[Column] {
        &self.query.columns
    }

    pub fn compute(&self, runner: Runner) -> Result<()> {
        if self.computed.get().is_none() {
            let changes = self.between(self.span, runner)?;
            self.computed.get_or_init(|| changes);
        }
        Ok(())
    }

    pub fn computed(&self) -> Vec<Changed> {
        self.computed.get().expect("they are computed before they are read").clone()
    }

    pub fn by_commit(&self, runner: Runner) -> Result<Vec<Changed>> {
        let (mut times, no_columns) = (BTreeSet::new(), Arc::new(Schema::empty()));
        for table in self.state.binding(&self.query.dependencies).tables() {
            let parts = self
                .state
                .snapshot
                .log(table.id)?
                .changes_between(self.span.after.unwrap_or(0), self.span.through);
            for rows in parts.iter().flat_map(|part| part.read(&no_columns, HiddenColumns::ALL)) {
                times.extend(rows?.times.iter().flatten().map(|time| *time as Timestamp));
            }
        }
        let commits = times
            .into_iter()
            .map(|time| self.between(Span { after: Some(time - 1), through: time }, runner));
        Ok(commits.collect::<Result<Vec<_>>>()?.concat())
    }

    fn between(&self, span: Span, runner: Runner) -> Result<Vec<Changed>> {
        let Runner { engine, activity } = runner;
        let delta = |table: &Table| self.delta_of(table, span);
        let Some(query) = self.query.delta(&delta)? else { return Ok(Vec::new()) };
        let width = self.columns().len();
        let first = |count: usize| (0..count).collect::<Vec<_>>();
        let signed = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let diffs = batch.column(width + 1).as_primitive::<Int64Type>().values().clone();
            Ok(Rows { diffs: Some(diffs), ..batch.project(&first(width + 1))?.into() })
        };
        let source = Source { state: &self.state, serving: None, activity, keyed: None };
        let rows = Box::new(engine.run(&query, &source)?.map(signed));
        let shape = Shape {
            layout: arrow_schema(&query.columns[..=width]),
            key: Some(vec![width]),
            time: span.through,
        };
        let without_identity = |changed: Result<Changed>| {
            let changed = changed?;
            Ok(Changed { values: changed.values.project(&first(width))?, ..changed })
        };
        by_value::netted(rows, None, &shape, true)?.map(without_identity).collect()
    }

    fn delta_of(&self, table: &Table, span: Span) -> Result<TableDelta> {
        let object =
            self.state.objects.by_id(table.id).expect("the view was bound in this state").clone();
        let (log, append_only) = (self.state.snapshot.log(table.id)?.clone(), self.append_only);
        let has_changes =
            span.after.is_none_or(|after| !log.changes_between(after, span.through).is_empty());
        let generate = move |_: &[usize]| {
            let rows = changed_rows(&object, &log, span, append_only);
            let rows = rows.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            Box::new(rows.map(|rows| rows.and_then(with_ids_and_diffs))) as _
        };
        Ok(TableDelta {
            before: span.after,
            after: (!append_only).then_some(span.through),
            changes: has_changes.then(|| Origin::Generated(Arc::new(generate))),
        })
    }
}

fn changed_rows(
    table: &Object,
    log: &Log,
    Span { after, through }: Span,
    append_only: bool,
) -> Result<Batches<Rows>> {
    match after.map(|after| log.changes_between(after, through)) {
        None => contents(table, log, through),
        Some(parts) if append_only => by_id::first_values(parts, &layout(table)),
        Some(parts) => net_changes(parts, &layout(table)),
    }
}

fn with_ids_and_diffs(rows: Rows) -> Result<RecordBatch> {
    let diffs = Int64Array::from_iter_values((0..rows.batch.num_rows()).map(|row| rows.diff(row)));
    let hidden = [Int64Array::new(rows.ids.unwrap_or_default(), None), diffs]
        .map(|values| Arc::new(values) as ArrayRef);
    Ok(RecordBatch::try_from_iter(
        rows.batch.columns().iter().cloned().chain(hidden).map(|values| ("", values)),
    )?)
}
