//! Background maintenance: freeing what has expired, compacting logs and storing history.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use parking_lot::{Mutex, MutexGuard};
use tidewell_dataflow::{CheckpointReason, CheckpointRequest};
use tidewell_storage::background::warn_seldom;
use tidewell_storage::clock::micros;
use tidewell_storage::{
    Batches, Clustering, CompactionJob, Files, Id, Log, Rewritable, Rows, Timestamp,
};
use tidewell_types::{Code, Result, contain_panic};

use super::agenda::Agenda;
use super::query_log::QueryLog;
use crate::catalog::{Catalog, CatalogSnapshot, DAY_MICROS, Object, REJECTED_RECORDS};
use crate::history::{GraphVersion, Runs};
use crate::ingest::{
    KEY_LIFETIME, KeyedAppend, LoadEvent, forget_dropped_stages, rejected_columns,
};
use crate::query::renamed;
use crate::scheduling::{Refresher, redefined_meanwhile};
use crate::streams::Offset;
use crate::writing::Writing;

/// So that one busy table does not keep the others waiting.
const COMPACTIONS_PER_VISIT: usize = 8;
const RECORD_EXPIRY_INTERVAL: u64 = DAY_MICROS / 24;

pub struct Upkeep {
    catalog: Arc<Catalog>,
    refresher: Arc<Refresher>,
    query_log: Arc<QueryLog>,
    writing: Arc<Writing>,
    runs: Arc<Runs>,
    agenda: Mutex<Agenda>,
    /// Held while a log is rewritten.
    rewriting: Mutex<()>,
    records_expired_at: AtomicU64,
}

/// For each table, the earliest time after which a reader has yet to take its changes.
struct Holds {
    /// These give way when the table's extension has passed.
    passing: BTreeMap<Id, Timestamp>,
    lasting: BTreeMap<Id, Timestamp>,
    /// The readers that may be about to move to another table.
    moving: Vec<(Arc<Object>, Offset)>,
}

impl Upkeep {
    pub fn new(
        catalog: Arc<Catalog>,
        refresher: Arc<Refresher>,
        query_log: Arc<QueryLog>,
        writing: Arc<Writing>,
        runs: Arc<Runs>,
    ) -> Self {
        Self {
            records_expired_at: catalog.store.now().into(),
            agenda: Mutex::default(),
            rewriting: Mutex::default(),
            catalog,
            refresher,
            query_log,
            writing,
            runs,
        }
    }

    /// Gives how many tables it has looked at.
    pub fn tend_storage(&self, is_stopping: &dyn Fn() -> bool) -> usize {
        attempt("free what has expired", || self.expire());
        let mut agenda = self.agenda.lock();
        // A dataflow that is built after this will start from a later time.
        let (changed, state) = (self.catalog.store.take_changed(), self.catalog.state());
        let (has_commits, now) = (changed.is_some(), state.snapshot.time);
        let (tables, holds) = (agenda.take(changed, &state), LazyCell::new(|| self.holds(&state)));
        self.refresher.forget_dropped();
        if has_commits || !tables.is_empty() {
            self.writing.forget_dropped();
            forget_dropped_stages(&self.catalog);
        }
        for table in tables.iter().take_while(|_| !is_stopping()) {
            let (Some(object), Ok(log)) = (state.objects.by_id(*table), state.snapshot.log(*table))
            else {
                continue;
            };
            let retention = u64::from(state.objects.retention_days(object)) * DAY_MICROS;
            let unheld = now.saturating_sub(retention);
            let has_job = log.compaction_job(unheld, object.clustering_stamp()).is_some();
            if has_job || log.merge_job(now).is_some() {
                agenda.visit_again(*table, now);
                attempt("compact", || {
                    let holds = has_job.then(|| (*holds).as_ref().map_err(Clone::clone));
                    let horizon =
                        holds.transpose()?.map(|it| unheld.min(it.horizon(object, &state)));
                    self.tend_log(*table, now, horizon)
                });
            } else {
                let expiry = log.next_horizon(unheld).map(|horizon| horizon + retention);
                let due = expiry.into_iter().chain(log.settles_at(now)).min();
                due.into_iter().for_each(|due| agenda.visit_at(*table, due));
            }
        }
        attempt("compact", || self.tend_log(REJECTED_RECORDS, now, Some(now)));
        attempt("tidy the metadata", || self.catalog.store.tidy());
        tables.len()
    }

    /// With no horizon it only merges. Merges come first, since the other jobs then have less to read.
    fn tend_log(&self, table: Id, now: Timestamp, horizon: Option<Timestamp>) -> Result<()> {
        for _ in 0..COMPACTIONS_PER_VISIT {
            let rewriting = self.rewriting.lock();
            let has_merged = self.compact(table, |log, _| log.merge_job(now), &rewriting)?;
            let job = |log: &Log, stamp| log.compaction_job(horizon?, stamp);
            if !self.compact(table, job, &rewriting)? && !has_merged {
                break;
            }
        }
        Ok(())
    }

    fn holds(&self, state: &CatalogSnapshot) -> Result<Holds> {
        let (mut passing, mut lasting) = (self.refresher.holds.earliest(), BTreeMap::new());
        let hold = |holds: &mut BTreeMap<Id, Timestamp>, table: Id, time: Timestamp| {
            holds.entry(table).and_modify(|held| *held = time.min(*held)).or_insert(time);
        };
        let mut moving = Vec::new();
        for (reader, offset) in self.offsets()? {
            offset.tables().iter().for_each(|table| hold(&mut passing, *table, offset.time));
            if offset.is_lasting {
                hold(&mut lasting, offset.table, offset.time);
            }
            if offset.may_move(&reader, state) {
                moving.push((reader, offset));
            }
        }
        for index in self.refresher.indexes.facts() {
            let log = state.snapshot.log(index.table);
            if log.is_ok_and(|log| log.last_change() > Some(index.position)) {
                hold(&mut passing, index.table, index.position);
            }
        }
        Ok(Holds { passing, lasting, moving })
    }

    /// A clone of a stream that was made meanwhile would be missed, while its original moved on.
    fn offsets(&self) -> Result<Vec<(Arc<Object>, Offset)>> {
        let state = self.catalog.state();
        let all = Offset::all(&state, &self.catalog.store)?;
        let is_whole = Arc::ptr_eq(&state.objects, &self.catalog.objects());
        is_whole.then_some(all).ok_or_else(redefined_meanwhile)
    }

    pub fn tend_indexes(&self) {
        attempt("keep an index up to date", || {
            self.refresher.tend_indexes(None, &Default::default())
        });
    }

    pub fn tend_warehouses(&self, still_wanted: &dyn Fn() -> Result<()>) {
        attempt("suspend a warehouse", || self.refresher.tend_warehouses(still_wanted));
    }

    pub fn save_checkpoints(
        &self,
        reason: CheckpointReason,
        still_wanted: &dyn Fn() -> Result<()>,
    ) {
        let still_wanted = &|| {
            if reason == CheckpointReason::Interval {
                self.refresher.give_way();
            }
            still_wanted()
        };
        attempt("save a checkpoint", || {
            self.refresher.save_checkpoints(&CheckpointRequest { reason, still_wanted })
        });
    }

    /// Removes the rows of a table, or the rejected records, that were deleted by `time`. Notes the files that had them.
    pub fn erase(&self, table: Id, time: Timestamp, files: &mut Files) -> Result<()> {
        // Another compaction between the two steps could replace the summary of the first.
        let rewriting = self.rewriting.lock();
        self.catalog.store.log(table).iter().for_each(|log| files.add(log));
        (0..2)
            .try_for_each(|_| self.compact(table, |log, _| log.erasure(time), &rewriting).map(drop))
    }

    /// Runs the compaction that `choose` finds, if any. `choose` is given the stamp of the table's clustering key.
    pub fn rewrite(
        &self,
        table: Id,
        choose: impl Fn(&Log, Option<u32>) -> Option<CompactionJob>,
    ) -> Result<()> {
        self.compact(table, choose, &self.rewriting.lock()).map(drop)
    }

    /// Says whether there was a job.
    fn compact(
        &self,
        table: Id,
        choose: impl Fn(&Log, Option<u32>) -> Option<CompactionJob>,
        _rewriting: &MutexGuard<()>,
    ) -> Result<bool> {
        let state = self.catalog.state();
        let (object, Ok(log)) = (state.objects.by_id(table), state.snapshot.log(table)) else {
            return Ok(false);
        };
        let Some(compaction_job) = choose(log, object.and_then(|object| object.clustering_stamp()))
        else {
            return Ok(false);
        };
        if table == REJECTED_RECORDS {
            let (log, layout) = (log.clone(), rejected_columns().layout());
            let rejected = Rewritable {
                table,
                log,
                layout,
                has_row_ids: true,
                clustering: None,
                in_memory: None,
                pause: &|| {},
            };
            return self.catalog.store.compact(&rejected, compaction_job).map(|()| true);
        }
        let Some(object) = object else { return Ok(false) };
        // A key can stop making sense when a dynamic table follows its source's columns.
        let sort_keys = object.sort_keys();
        let keys = |rows: &RecordBatch| {
            sort_keys.clone()?.iter().map(|key| key.evaluate(rows)).collect::<Result<_, _>>()
        };
        let clustering = object.clustering_stamp().map(|stamp| Clustering { stamp, keys: &keys });
        // Cancelling a dynamic table's retractions means hashing all its changes, and its dataflow has done that.
        let in_memory = |time| -> Option<Batches<Rows>> {
            // At other times it may have the changes of a refresh that failed, which the log has later.
            let is_worthwhile = log.last_retraction().is_some() && log.last_change() == Some(time);
            let (reading, layout) = (
                self.refresher.serving(object).filter(|_| is_worthwhile)?.read(time, &[])?,
                object.columns()?.layout(),
            );
            Some(Box::new(reading.all_rows().map(move |rows| {
                let rows = rows?;
                Ok(Rows { batch: renamed(&rows.batch, &layout)?, ..rows })
            })))
        };
        let pause = &|| self.refresher.give_way();
        self.catalog.store.compact(
            &Rewritable {
                clustering,
                in_memory: Some(&in_memory),
                pause,
                ..rewritable(object, log)
            },
            compaction_job,
        )?;
        Ok(true)
    }

    fn expire(&self) -> Result<()> {
        let (store, now) = (&self.catalog.store, self.catalog.store.now());
        let is_expired =
            |object: &&Arc<Object>| object.dropped.is_some_and(|dropped| dropped.until <= now);
        let state = self.catalog.state();
        let mut expired: BTreeSet<Id> =
            state.objects.dropped().filter(is_expired).map(|object| object.id).collect();
        if !expired.is_empty() {
            for (reader, offset) in self.offsets()? {
                if offset.needs_predecessor(&reader, &state) {
                    expired.remove(&offset.table);
                }
            }
        }
        if !expired.is_empty() {
            self.refresher.edit(|edit| {
                expired.retain(|id| edit.objects.kept(*id).is_some_and(|it| is_expired(&it)));
                expired.iter().for_each(|id| edit.purge(*id));
                Ok(())
            })?;
        }
        if now > self.records_expired_at.load(Ordering::Relaxed) + RECORD_EXPIRY_INTERVAL {
            self.records_expired_at.store(now, Ordering::Relaxed);
            store.expire_records::<KeyedAppend>(now.saturating_sub(micros(KEY_LIFETIME)))?;
            store.expire_records::<LoadEvent>(
                now.saturating_sub(LoadEvent::LIFETIME_DAYS * DAY_MICROS),
            )?;
            store.expire_records::<GraphVersion>(
                now.saturating_sub(GraphVersion::LIFETIME_DAYS * DAY_MICROS),
            )?;
        }
        Ok(())
    }

    /// `is_last` when the engine is closing.
    pub fn store_history(&self, is_last: bool) {
        let store = &self.catalog.store;
        attempt("store history", || {
            self.refresher.history.store(store, |table| self.refresher.is_kept(table), is_last)?;
            let statements = &self.query_log.statements;
            if is_last { statements.store(store) } else { statements.store_if_due(store) }?;
            self.runs.store(&self.catalog)?;
            if is_last { store.store_frontiers(|_| true) } else { Ok(()) }
        });
    }
}

impl Holds {
    /// The earliest state of a table that its readers keep.
    fn horizon(&self, table: &Object, state: &CatalogSnapshot) -> Timestamp {
        let extension = u64::from(state.objects.extension_days(table)) * DAY_MICROS;
        let oldest = state.snapshot.time.saturating_sub(extension);
        let moving = self.moving.iter().filter(|(reader, it)| it.may_move_to(table, reader, state));
        let passing = moving.map(|(_, offset)| &offset.time).chain(self.passing.get(&table.id));
        passing
            .map(|held| oldest.max(*held))
            .chain(self.lasting.get(&table.id).copied())
            .min()
            .unwrap_or(Timestamp::MAX)
    }
}

pub fn rewritable<'a>(table: &Object, log: &Arc<Log>) -> Rewritable<'a> {
    let layout = table.columns().expect("a table has columns").layout();
    Rewritable {
        table: table.id,
        log: log.clone(),
        layout,
        has_row_ids: !table.kind().is_dynamic(),
        clustering: None,
        in_memory: None,
        pause: &|| {},
    }
}

/// A failure is only logged, since the work will be tried again.
fn attempt(what: &str, work: impl FnOnce() -> Result<()>) {
    if let Err(error) = contain_panic(work)
        && !matches!(error.code(), Code::Conflict | Code::ShuttingDown)
    {
        warn_seldom(format!("cannot {what}: {error}"));
    }
}
