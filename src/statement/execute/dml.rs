//! INSERT, UPDATE, DELETE, MERGE and TRUNCATE. Each adds its changes to the context's transaction.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use tidewell_sql::Resolved;
use tidewell_sql::binder::Binder;
use tidewell_sql::functions::{check_lengths, check_shape};
use tidewell_sql::statement::{Change, Insert, InsertMany, OnError, RowAction};
use tidewell_storage::{Batches, Commit, HiddenColumns, Rows, Written, dropped};
use tidewell_types::{Code, Column, ColumnType, Error, Name, Result, SessionParameter};

use super::matches::{Repeats, without_repeats};
use super::{freezing, query};
use crate::catalog::{CatalogSnapshot, Object};
use crate::context::Context;
use crate::ingest::{BoundCopy, LoadCounts, LoadedFile, Target, Unfinished, forget_events};
use crate::query::KeyedTable;
use crate::response::Response;
use crate::statement::plan::{RowSource, WriteKind, destinations, target, targets};

/// Takes the columns that are wanted, and gives the next rows for them, if there are any.
pub type BatchSupplier<'a> = &'a mut dyn FnMut(
    &[Column],
    &[tidewell_connectors::TargetColumn],
) -> Result<Option<RecordBatch>>;

pub fn insert(context: &Context, table: &Arc<Object>, insert: &Insert) -> Result<Response> {
    prepare(context, table, WriteKind::of_insert(insert.overwrites))?;
    let (source, state) = query::bind_fresh(context, |binder, state| {
        RowSource::Insert(table, insert).bind(binder, state)
    })?;
    let target = target(table, &insert.columns, &state, &context.parameters)?;
    let rows = context.services.refresher.query(&source, &state, &context.activity)?;
    let written = new_rows(context, &target, rows)?;
    if insert.overwrites {
        delete_all(context, table, &insert.table)?;
    }
    add_rows(context, &target, written)
}

/// Completes and checks rows that have the target's columns.
pub(super) fn new_rows(
    context: &Context,
    target: &Target,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<Written> {
    let store = &context.services.catalog.store;
    let mut writer = store.writer(&target.layout, HiddenColumns::NONE);
    for batch in batches {
        for (_, piece) in target.pieces(batch?) {
            writer.push(check_values(target.widen(&piece, store)?, &target.table.columns)?)?;
        }
    }
    writer.finish()
}

pub(super) fn add_rows(context: &Context, target: &Target, written: Written) -> Result<Response> {
    Ok(context.done().counting([("rows inserted", write_rows(context, target, written)?)]))
}

pub fn insert_many(
    context: &Context,
    tables: &[Arc<Object>],
    insert: &InsertMany,
) -> Result<Response> {
    let write_kind = WriteKind::of_insert(insert.overwrites);
    tables.iter().try_for_each(|table| prepare(context, table, write_kind))?;
    let (source, state) = query::bind_fresh(context, |binder, state| {
        RowSource::InsertMany(tables, insert).bind(binder, state)
    })?;
    let (targets, store) =
        (targets(tables, &state, &context.parameters)?, &context.services.catalog.store);
    let mut writers: Vec<_> =
        targets.iter().map(|target| store.writer(&target.layout, HiddenColumns::NONE)).collect();
    for batch in context.services.refresher.query(&source, &state, &context.activity)? {
        let (batch, mut start) = (batch?, 0);
        for (target, writer) in targets.iter().zip(&mut writers) {
            let rows = target_rows(&batch, start + 1, target, batch.column(start).as_boolean())?;
            writer.push(check_values(target.widen(&rows, store)?, &target.table.columns)?)?;
            start += 1 + target.table.columns.len();
        }
    }
    for (table, name) in tables.iter().zip(destinations(insert)).filter(|_| insert.overwrites) {
        delete_all(context, table, name)?;
    }
    let mut counts: Vec<(String, u64)> = Vec::new();
    for (target, writer) in targets.iter().zip(writers) {
        let rows = write_rows(context, target, writer.finish()?)?;
        let what = format!(
            "rows inserted into {}",
            tidewell_types::identifier::unquoted(&target.table.name.name)
        );
        match counts.iter_mut().find(|(known, _)| *known == what) {
            Some((_, count)) => *count += rows,
            None => counts.push((what, rows)),
        }
    }
    Ok(context.done().counting(counts))
}

pub fn change_rows(context: &Context, table: &Object, change: &Change) -> Result<Response> {
    prepare(context, table, WriteKind::of(change))?;
    let counts = apply(context, table, change, |binder, state| {
        RowSource::Change(table, change).bind(binder, state)
    })?;
    Ok(counted(context, change, counts))
}

/// An UPDATE or a DELETE of one locked table, given the rows of its query.
pub(super) fn apply_hits(
    context: &Context,
    target: &Target,
    change: &Change,
    hits: Batches,
) -> Result<Response> {
    let (written, counts) = log_hits(context, target, hits)?;
    write_rows(context, target, written)?;
    if counts.deleted > 0 {
        context.transaction().check_deletions_seen(target.table.id)?;
    }
    Ok(counted(context, change, counts))
}

fn counted(context: &Context, change: &Change, counts: Counts) -> Response {
    let Counts { inserted, updated, deleted } = counts;
    let has = |is_it: fn(&RowAction) -> bool| change.clauses.iter().any(|each| is_it(&each.action));
    let counts = [
        has(|action| matches!(action, RowAction::Insert { .. }))
            .then_some(("rows inserted", inserted)),
        has(|action| matches!(action, RowAction::Update { .. }))
            .then_some(("rows updated", updated)),
        has(|action| matches!(action, RowAction::Delete)).then_some(("rows deleted", deleted)),
    ];
    context.done().counting(counts.into_iter().flatten())
}

pub fn truncate(context: &Context, table: &Object, name: &Name) -> Result<Response> {
    prepare(context, table, WriteKind::Deletes)?;
    let count = delete_all(context, table, name)?;
    context.transaction().effects().clear::<LoadedFile>(table.id);
    context.transaction().effects().clear::<Unfinished>(table.id);
    // The count would include the rows that a policy hides.
    Ok(Response {
        rows_affected: table.governance.row_policy.is_none().then_some(count.deleted),
        ..context.done()
    })
}

/// TRUNCATE and OVERWRITE read no row, so they also delete those that a policy hides.
fn delete_all(context: &Context, table: &Object, name: &Name) -> Result<Counts> {
    let change = Change::of_all(name.clone(), RowAction::Delete);
    forget_events(table.id, &mut context.transaction())?;
    apply(context, table, &change, |_, state| {
        let reader = state.read_by(context.actor(&state.objects)).ignoring_policies();
        let binder = Binder::new(&reader, context.current(), &context.parameters);
        RowSource::Change(table, &change).bind(binder, state)
    })
}

/// A statement that updates or deletes locks its table before it reads anything.
fn prepare(context: &Context, table: &Object, write_kind: WriteKind) -> Result<()> {
    if write_kind == WriteKind::Deletes {
        freezing::prepare_deletion(context, &[table.id])?;
    }
    if write_kind > WriteKind::Inserts { context.lock(table.id) } else { Ok(()) }
}

/// Adds all the rows that `next` gives for the columns that it is asked for, or none.
pub fn insert_batches(
    context: &Context,
    table: &Object,
    columns: &[Name],
    next: BatchSupplier,
) -> Result<Response> {
    let target = target(table, columns, &context.state(), &context.parameters)?;
    let (wanted, decoded) = (Vec::from_iter(target.columns().cloned()), target.decoded_columns());
    let next = || context.activity.check().and_then(|()| next(&wanted, &decoded)).transpose();
    add_rows(context, &target, new_rows(context, &target, std::iter::from_fn(next))?)
}

/// Gives how many rows there were.
fn write_rows(context: &Context, target: &Target, written: Written) -> Result<u64> {
    let (rows, mut transaction) = (written.rows(), context.transaction());
    transaction.name_target(&target.table);
    transaction.write(target.table.id, written, &|| context.activity.check()).map(|()| rows)
}

#[derive(Default)]
struct Counts {
    inserted: u64,
    updated: u64,
    deleted: u64,
}

fn apply(
    context: &Context,
    table: &Object,
    change: &Change,
    bind: impl Fn(Binder, &CatalogSnapshot) -> Result<Resolved>,
) -> Result<Counts> {
    context.lock(table.id)?;
    context.transaction().open_index(table.id, &|| context.activity.check())?;
    let (mut hits, mut state) = query::bind_fresh(context, bind)?;
    let target = target(table, &[], &state, &context.parameters)?;
    let files = match change.may_delete_range() {
        true => {
            hits = hits.with_constant_subqueries(&|query| only_row(context, query, &state))?;
            retract_files(context, &target, &hits, &mut state)?
        }
        false => Written::default(),
    };
    let repeats = match change.is_merge {
        _ if change.sources.is_empty() => None,
        false => Some(Repeats::MustAgree),
        true if context.parameters.is_on(SessionParameter::ErrorOnNondeterministicMerge) => {
            Some(Repeats::MustAllDelete)
        }
        true if WriteKind::of(change) == WriteKind::Deletes => Some(Repeats::DeletionWins),
        true => Some(Repeats::FirstWins),
    };
    let (written, count) = log_changes(context, &target, &hits, &state, repeats)?;
    write_rows(context, &target, written)?;
    // These come last, so that a key index need not read them if they empty the table.
    let in_files = write_rows(context, &target, files)?;
    if WriteKind::of(change) == WriteKind::Deletes {
        context.transaction().check_deletions_seen(table.id)?;
    }
    Ok(Counts { deleted: count.deleted + in_files, ..count })
}

/// `None` if it fails, which is an error only if a row then needs it.
fn only_row(
    context: &Context,
    query: &Resolved,
    state: &CatalogSnapshot,
) -> Option<Vec<ScalarValue>> {
    let batches = context.services.refresher.query(query, state, &context.activity).ok()?;
    let row = batches.map_while(Result::ok).find(|batch| batch.num_rows() > 0)?;
    row.columns().iter().map(|column| ScalarValue::try_from_array(column, 0).ok()).collect()
}

/// Retracts the files whose rows are all among the `hits`, and takes them out of `state`.
fn retract_files(
    context: &Context,
    target: &Target,
    hits: &Resolved,
    state: &mut CatalogSnapshot,
) -> Result<Written> {
    let Some(spared) = hits.bounds_of_rest(state.snapshot.time)? else {
        return Ok(Written::default());
    };
    let (table, store) = (target.table.id, &context.services.catalog.store);
    let (log, still_wanted) = (state.snapshot.log(table)?, || context.activity.check());
    let files = store.retract_files(log, &target.layout, &spared, &still_wanted)?;
    let without = Arc::new(log.followed_by([&files]));
    state.snapshot.substitute(table, without);
    Ok(files)
}

fn log_changes(
    context: &Context,
    target: &Target,
    hits: &Resolved,
    state: &CatalogSnapshot,
    repeats: Option<Repeats>,
) -> Result<(Written, Counts)> {
    let table = &target.table;
    let look_up = |keys: &[ArrayRef]| context.transaction().look_up(table.id, keys);
    let keyed =
        KeyedTable { table: state.objects.by_id(table.id).ok_or_else(dropped)?, look_up: &look_up };
    let mut hits =
        context.services.refresher.query_keyed(hits, state, &context.activity, Some(keyed))?;
    if let Some(repeats) = repeats {
        let workspace = context.services.refresher.batch.workspace(&context.activity);
        hits = without_repeats(hits, repeats, 2 + table.columns.len(), workspace)?;
    }
    log_hits(context, target, hits)
}

/// A row that is hit is logged as a retraction of its old values, and if it stays an insertion of
/// its new ones under the same id.
fn log_hits(context: &Context, target: &Target, hits: Batches) -> Result<(Written, Counts)> {
    let (table, store) = (&target.table, &context.services.catalog.store);
    let (mut writer, mut count) =
        (store.writer(&target.layout, HiddenColumns::DIFFS_AND_IDS), Counts::default());
    let width = table.columns.len();
    for batch in hits {
        let batch = batch?;
        let (ids, stays) =
            (batch.column(0).as_primitive::<Int64Type>(), batch.column(1).as_boolean());
        let old = target_rows(&batch, 2, target, &arrow::compute::is_not_null(ids)?)?;
        writer.push(Rows {
            ids: Some(ids.iter().flatten().collect()),
            diffs: Some(vec![-1; old.num_rows()].into()),
            ..old.into()
        })?;
        let mut unused = store.new_row_ids(table.id, ids.null_count())..;
        let new_ids = stays
            .values()
            .set_indices()
            .filter_map(|row| if ids.is_valid(row) { Some(ids.value(row)) } else { unused.next() });
        let new = check_values(
            target.widen(&target_rows(&batch, 2 + width, target, stays)?, store)?,
            &target.table.columns,
        )?;
        writer.push(Rows { ids: Some(new_ids.collect()), ..new.into() })?;
        count.inserted += ids.null_count() as u64;
        count.updated += (stays.true_count() - ids.null_count()) as u64;
        count.deleted += (batch.num_rows() - stays.true_count()) as u64;
    }
    Ok((writer.finish()?, count))
}

/// The target's columns, which begin at `start`, of the rows that are `wanted`.
fn target_rows(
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
pub fn check_values(batch: RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
    for (values, column) in batch.columns().iter().zip(columns) {
        if !column.nullable && values.null_count() > 0 {
            let message = format!("column {} is NOT NULL and was given NULL", column.name);
            return Err(Error::new(Code::NullViolation, message));
        }
        let outcome = match column.column_type {
            limited if let Some(length) = limited.max_length() => check_lengths(values, length),
            shape @ (ColumnType::Object | ColumnType::Array) => {
                tidewell_types::variant::values(values)
                    .flatten()
                    .try_for_each(|value| check_shape(value, shape))
            }
            _ => Ok(()),
        };
        outcome.map_err(|error| error.within(format!("column {}", column.name)))?;
    }
    Ok(batch)
}

/// Counts the records that had to be rejected only now.
pub fn write_loaded(
    context: &Context,
    copy: &BoundCopy,
    mut commit: Commit,
    replaces: bool,
    on_error: OnError,
) -> Result<LoadCounts> {
    if replaces {
        let (store, still_wanted) = (&context.services.catalog.store, || context.activity.check());
        return copy.upsert(commit, &mut context.transaction(), store, on_error, &still_wanted);
    }
    context.transaction().name_target(&copy.target.table);
    for written in commit.take_appends(copy.target.table.id) {
        write_rows(context, &copy.target, written)?;
    }
    context.transaction().effects().extend(commit);
    Ok(LoadCounts::default())
}
