//! One refresh of one dynamic table, whose inputs are all at the refresh's time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use tidewell_dataflow::{Dataflow, Refreshed, Workers};
use tidewell_sql::Resolved;
use tidewell_storage::activity::Activity;
use tidewell_storage::{Batches, Frontier, Id, LATEST, Log, Rows, Timestamp, Written};
use tidewell_types::{Code, Error, Result, identifier};

use super::difference::{Computed, Delta, Frozen, unfrozen};
use super::maintained_query::{MaintainedQuery, QuerySpec};
use super::publication::Output;
use super::round::{RefreshedTable, Round};
use super::warehouses::{Warehouse, WarehouseLease};
use super::{Refresher, TableState};
use crate::catalog::{CatalogSnapshot, Columns, DynamicTable, Object};
use crate::history::{Action, RefreshRecord, Trigger};
use crate::query::Source;

const IO_RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(800)];

pub(super) struct Refresh<'a> {
    pub refresher: &'a Arc<Refresher>,
    pub state: &'a TableState,

    pub inputs: &'a CatalogSnapshot,
    pub activity: &'a Arc<Activity>,
    /// It is filled in as the refresh goes.
    pub record: &'a mut RefreshRecord,
    /// When the oldest change that it takes in was made.
    pub oldest_change: Option<Timestamp>,
    pub owner: Id,
    /// `None` for the server's own workers.
    pub warehouse: Option<Arc<Warehouse>>,
    /// Taken once the refresh has work for its warehouse.
    pub lease: Option<WarehouseLease>,
}

pub(super) enum Produced {
    Stored(RefreshedTable),
    /// It is to be stored with the rest of its round.
    Staged(Output),
}

pub fn redefined_meanwhile() -> Error {
    Error::new(Code::Conflict, "it was dropped or redefined meanwhile")
}

/// Retries after an I/O error, which may be transient.
pub(super) fn with_retries<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for pause in IO_RETRY_PAUSES {
        match attempt() {
            Err(error) if error.code() == Code::Io => std::thread::sleep(pause),
            outcome => return outcome,
        }
    }
    attempt()
}

impl Refresh<'_> {
    /// Computes the table's changes. Readers see them only once they are stored.
    pub fn run(
        &mut self,
        object: &Object,
        round: &Round,
        loaded_through: Timestamp,
    ) -> Result<Produced> {
        let (store, time) = (&self.refresher.catalog.store, self.inputs.snapshot.time);
        let (table, stored) = (
            object.as_dynamic_table().expect("only a dynamic table is refreshed"),
            store.log(object.id)?,
        );
        // Rows freeze only at a refresh, so whatever has arrived since the last is still taken in.
        let frozen_at =
            if table.readable_from.is_some() { stored.frozen_at() } else { loaded_through };
        let frontier = match table.frozen_where {
            Some(_) => Frontier { time, frozen_at: frozen_at.max(loaded_through) },
            None => Frontier { time, frozen_at: loaded_through },
        };
        let mut slot = self.state.maintained.lock();
        if slot.as_ref().is_some_and(|maintained| maintained.revision != table.revision) {
            *slot = None;
            self.state.status.lock().serving = None;
        }
        let has_lost_workers =
            |dataflow: &Dataflow| dataflow.workers != self.workers().id || !dataflow.is_running();
        let loss_reason = self
            .state
            .release_if(&mut slot, has_lost_workers)
            .and_then(|old| old.dataflow)
            .map(|old| {
                if old.is_running() { "it was moved to other workers" } else { "a worker failed" }
            });
        if slot.is_none() {
            if self.can_stay_dormant(object, &stored)? {
                self.record.action = Some(Action::NoData);
                return self.unchanged(object, round, frontier, None);
            }
            self.occupy()?;
            *slot = self.restored(object, &stored)?;
            self.record.reinit_reason = loss_reason.filter(|_| slot.is_none()).map(str::to_owned);
        }
        *self.state.dormant.lock() = None;
        let query = self.resolve_if_changed(object, slot.as_ref())?;
        let columns = query
            .as_ref()
            .or(slot.as_ref().map(|maintained| &maintained.query))
            .filter(|query| query.columns != table.columns.list)
            .map(|query| evolved_columns(table, query))
            .transpose()?;

        let computed = with_retries(|| self.compute(table, &mut slot, query.clone(), frozen_at))?;
        let maintained = slot.as_mut().expect("computing fills the slot");
        let is_redefined = columns.is_some() || table.readable_from.is_none();
        let Some(computed) = computed else {
            return self.unchanged(object, round, frontier, None);
        };
        if matches!(&computed, Computed::Changes(changes) if changes.is_empty())
            && self.record.action == Some(Action::Incremental)
            && self.oldest_change.is_none()
        {
            self.record.action = Some(Action::NoData);
        }

        let columns = columns.unwrap_or_else(|| table.columns.clone());
        let layout = columns.layout();
        let region = maintained.region.clone();
        let frozen = region.as_ref().map(|region| Frozen(region, frozen_at));
        let changes = if table.readable_from.is_none() {
            self.first_changes(maintained, computed, &stored, &layout, None, frozen_at)?
        } else {
            self.changes(maintained, computed, &stored, &layout, frozen)?
        };
        if !maintained.is_stored {
            self.state.status.lock().serving = None;
        }
        let written = with_retries(|| self.write(&changes, maintained, &stored, &layout))?;
        if !is_redefined {
            // A frontier that only advances is not durable at once. A frozen table commits instead,
            // so that a crash cannot move its frontier back over changes that it has ignored.
            let is_unchanged = written.rows() == 0
                && (frozen.is_none() || self.record.action == Some(Action::NoData));
            return match is_unchanged {
                true => self.unchanged(object, round, frontier, Some((maintained, layout))),
                false => self.staged(object, written, frontier, Some((maintained, layout))),
            };
        }
        self.refresher.store_inputs(round, object.id).map_err(|failure| failure.error)?;
        let mut redefined = None;
        with_retries(|| {
            self.refresher.edit(|edit| {
                edit.update(object.id, |object| {
                    let current = object
                        .as_dynamic_table_mut()
                        .filter(|current| current.revision == table.revision);
                    current.ok_or_else(redefined_meanwhile)?.adopt(&maintained.query.columns, time);
                    Ok(())
                })?;
                edit.commit.publish(object.id, written.clone(), frontier);
                redefined = edit.objects.by_id(object.id).cloned();
                Ok(())
            })
        })?;
        maintained.revision = table.revision + 1;
        self.state.publish(maintained, time, layout);
        self.refreshed_table(object, redefined).map(Produced::Stored)
    }

    /// Moves the frontier alone: at once if the inputs are stored, and otherwise with them. `ran` is the
    /// maintained query with the layout of its output, if it was run.
    fn unchanged(
        &mut self,
        table: &Object,
        round: &Round,
        frontier: Frontier,
        ran: Option<(&mut MaintainedQuery, SchemaRef)>,
    ) -> Result<Produced> {
        if !round.has_upstream_ended(table.id) || round.check_upstream(table.id).is_err() {
            return self.staged(table, Written::default(), frontier, ran);
        }
        self.refresher.catalog.store.advance_frontier(table.id, frontier)?;
        if let Some((maintained, layout)) = ran {
            self.state.publish(maintained, frontier.time, layout);
        }
        self.refreshed_table(table, None).map(Produced::Stored)
    }

    fn staged(
        &mut self,
        table: &Object,
        mut written: Written,
        frontier: Frontier,
        ran: Option<(&mut MaintainedQuery, SchemaRef)>,
    ) -> Result<Produced> {
        let store = &self.refresher.catalog.store;
        let preview = Arc::new(store.preview(table.id, &mut written, frontier)?);
        let layout = ran.map(|(maintained, layout)| {
            maintained.is_staged = true;
            layout
        });
        let _lease = self.lease.take();
        Ok(Produced::Staged(Output { written, frontier, preview, layout, _lease }))
    }

    pub fn workers(&self) -> &Arc<Workers> {
        self.refresher.warehouses.workers(self.warehouse.as_ref())
    }

    fn occupy(&mut self) -> Result<()> {
        if let (Some(warehouse), None) = (&self.warehouse, &self.lease) {
            self.refresher
                .catalog
                .objects()
                .rights(self.owner)
                .require_use(Some(&warehouse.object))?;
            self.lease = Some(warehouse.occupy()?);
        }
        Ok(())
    }

    /// Binds the table's query again, or gives `None` if the maintained query's binding still
    /// holds.
    pub fn resolve_if_changed(
        &self,
        table: &Object,
        maintained: Option<&MaintainedQuery>,
    ) -> Result<Option<Resolved>> {
        let is_known =
            maintained.is_some_and(|maintained| maintained.binding.holds_in(&self.inputs.objects));
        (!is_known).then(|| self.inputs.resolve(table)).transpose()
    }

    /// Brings the maintained query to the refresh's time, and rebuilds it if it must. Returns the
    /// output that is not stored yet, which for a new or a FULL plan is all its rows, or `None` if
    /// nothing changed.
    pub fn compute(
        &mut self,
        table: &DynamicTable,
        slot: &mut Option<MaintainedQuery>,
        query: Option<Resolved>,
        frozen_at: Timestamp,
    ) -> Result<Option<Computed>> {
        let mut maintained = self.maintained(table, slot.take(), query.clone(), frozen_at)?;
        let waiting: Vec<_> = maintained.waiting(self.inputs).collect();
        self.oldest_change = waiting.iter().map(|(_, time)| *time).min();
        self.record.changed_inputs = waiting.iter().map(|(input, _)| input.path.clone()).collect();
        let changed = Vec::from_iter(waiting.iter().map(|(input, _)| input.id));
        let moves_by_itself = if maintained.dataflow.is_some() {
            maintained.plan.reads_clock()
        } else {
            maintained.query.is_volatile()
        };
        if self.oldest_change.is_none() && !maintained.is_ahead && !moves_by_itself {
            self.record.action = Some(Action::NoData);
            maintained.index_views(self.inputs, self.activity)?;
            slot.insert(maintained).advance(self.inputs)?;
            return Ok(None);
        }
        if let Err(error) = self.occupy() {
            *slot = Some(maintained);
            return Err(error);
        }
        self.record.action = Some(match &maintained.dataflow {
            None => Action::Full,
            Some(_) if maintained.is_stored || maintained.restored_at.is_some() => {
                Action::Incremental
            }
            Some(_) => Action::Reinitialize,
        });
        self.state.show(self.record);
        if maintained.is_stored && maintained.dataflow.is_some() {
            // Cancelling would lose the dataflow, so the refresh goes on even if its statement is
            // cancelled.
            self.activity.outlive_parent();
        }
        maintained.note_size(self.inputs);
        self.state.is_write_only.store(maintained.plan.is_write_only, Relaxed);
        let Some(dataflow) = maintained.dataflow.clone() else {
            let query =
                maintained.region.iter().try_fold(maintained.query.clone(), |query, region| {
                    region.select(query, frozen_at, false)
                })?;
            maintained.is_ahead = true;
            slot.insert(maintained).advance(self.inputs)?;
            return Ok(Some(Computed::Rows(self.rows(&query)?)));
        };
        let refreshed = maintained
            .feed(&dataflow, self.inputs, &self.refresher.catalog.store, self.activity)
            .inspect_err(|_| self.state.stop_serving(&dataflow));
        let small_tables = || maintained.small_tables();
        if refreshed.as_ref().is_err_and(|error| error.code() == Code::OutOfMemory)
            && !small_tables().is_empty()
        {
            self.activity.check()?;
            self.state.busy_inputs.lock().extend(small_tables());
            drop((maintained, dataflow));
            self.record.reinit_reason =
                Some("the small side of a join had grown too large".to_owned());
            return self.compute(table, slot, query, frozen_at);
        }
        let refreshed = refreshed?;
        let maintained = slot.insert(maintained);
        match refreshed {
            Refreshed::Changes(changes) => self
                .plan_succession(maintained, &changed)
                .map(|()| Some(Computed::Changes(changes))),
            Refreshed::RowFailed(error) => Err(error),
        }
    }

    fn maintained(
        &mut self,
        table: &DynamicTable,
        old: Option<MaintainedQuery>,
        mut query: Option<Resolved>,
        frozen_at: Timestamp,
    ) -> Result<MaintainedQuery> {
        if let Some(mut old) = old {
            if let Some(successor) = old.take_successor() {
                old.dataflow.iter().for_each(|dataflow| self.state.stop_serving(dataflow));
                old = successor;
            }
            let is_idle_refresh = self.record.trigger == Trigger::Scheduled
                && old.waiting(self.inputs).next().is_none();
            let stored = self.refresher.catalog.store.log(self.record.table).unwrap_or_default();
            let reason_to_rebuild = match old.reason_to_rebuild(query.as_ref(), self.inputs) {
                None if old.restored_at.is_some_and(|time| time < stored.since()) => {
                    Some("its own changes since its checkpoint have expired".to_owned())
                }
                None => old
                    .reason_to_release(self.inputs, self.activity, frozen_at, is_idle_refresh)?
                    .map(str::to_owned),
                reason_to_rebuild => reason_to_rebuild,
            };
            let Some(reason) = reason_to_rebuild else {
                if let Some(query) = query {
                    old.rebind(query, self.inputs);
                }
                return Ok(old);
            };
            self.record.reinit_reason = old.dataflow.is_some().then_some(reason);
            old.dataflow.iter().for_each(|dataflow| self.state.stop_serving(dataflow));
        } else if table.readable_from.is_some() && table.full_because.is_none() {
            self.record.reinit_reason.get_or_insert_with(|| {
                "it had no dataflow and no checkpoint of use, as after a restart, an ALTER, a clone, a cancellation or the loss of a worker"
                    .to_owned()
            });
        }
        self.occupy()?;
        // The owner's rights were already checked, in `resolve_if_changed`.
        let query =
            query.take().map_or_else(|| self.inputs.resolve_unchecked(table, self.owner), Ok)?;
        let spec = QuerySpec {
            table: self.record.table,
            query,
            is_incremental: table.full_because.is_none(),
            frozen_where: table.frozen_where.as_deref(),
            frozen_at,
        };
        let new =
            MaintainedQuery::new(spec, self.inputs, self.refresher, self.workers(), self.activity)?;
        Ok(new.for_revision(table.revision))
    }

    fn rows(&self, query: &Resolved) -> Result<Batches<Rows>> {
        let dedicated = self.warehouse.as_ref().map(|warehouse| warehouse.batch()).transpose()?;
        let source = Source {
            state: self.inputs,
            serving: Some(&**self.refresher),
            activity: self.activity,
            keyed: None,
        };
        let batches = dedicated
            .as_ref()
            .map_or(&self.refresher.batch, |dedicated| &dedicated.engine)
            .run(query, &source)?;
        Ok(Box::new(batches.map(|batch| batch.map(Rows::from))))
    }

    /// Turns the output of [`Self::compute`] into the changes to store. Frozen rows are left as
    /// they are.
    pub fn changes<'f>(
        &self,
        maintained: &MaintainedQuery,
        computed: Computed,
        stored: &Log,
        layout: &SchemaRef,
        frozen: Option<Frozen<'f>>,
    ) -> Result<Delta<'f>> {
        let earlier = match maintained.restored_at {
            _ if maintained.is_stored && maintained.dataflow.is_some() => Vec::new(),
            // Its output is the change since then, some of which was stored before the restart.
            Some(time) => stored.changes_after(time),
            None if stored.rows() == 0 => Vec::new(),
            None => stored.parts_at(LATEST),
        };
        match computed {
            Computed::Changes(changes) if earlier.is_empty() => {
                Ok(Delta { changes, left_out: frozen })
            }
            computed => {
                let active = computed.rows().map(|rows| unfrozen(rows, frozen));
                Delta::between(
                    active,
                    earlier,
                    layout,
                    frozen,
                    self.refresher.resources(),
                    self.activity,
                )
            }
        }
    }

    /// Like [`Self::changes`], for a table that starts afresh. Its frozen rows come from
    /// `backfill`, or else from its own query.
    pub fn first_changes(
        &self,
        maintained: &MaintainedQuery,
        computed: Computed,
        stored: &Log,
        layout: &SchemaRef,
        backfill: Option<&Resolved>,
        frozen_at: Timestamp,
    ) -> Result<Delta<'static>> {
        let Some(region) = &maintained.region else {
            return self.changes(maintained, computed, stored, layout, None);
        };
        let frozen = self.rows(&region.select(
            backfill.unwrap_or(&maintained.query).clone(),
            frozen_at,
            true,
        )?)?;
        let active = computed.rows().map(|rows| unfrozen(rows, Some(Frozen(region, frozen_at))));
        let (resources, activity) = (self.refresher.resources(), &**self.activity);
        Delta::between(
            active.chain(frozen),
            stored.parts_at(LATEST),
            layout,
            None,
            resources,
            activity,
        )
    }

    pub fn write(
        &mut self,
        changes: &Delta,
        maintained: &MaintainedQuery,
        stored: &Log,
        layout: &SchemaRef,
    ) -> Result<Written> {
        let key = maintained.key.as_deref().filter(|_| stored.rows() > 0);
        let (written, counts) =
            changes.write(&self.refresher.catalog.store, layout, key, self.activity)?;
        [self.record.inserted, self.record.updated, self.record.deleted] = counts;
        Ok(written)
    }

    pub fn refreshed_table(
        &self,
        table: &Object,
        redefined: Option<Arc<Object>>,
    ) -> Result<RefreshedTable> {
        Ok(RefreshedTable { redefined, log: self.refresher.catalog.store.log(table.id)? })
    }
}

/// The table's columns after its query's have changed, as they do when `SELECT *` gains a column.
fn evolved_columns(table: &DynamicTable, query: &Resolved) -> Result<Columns> {
    let (old, new) = (&table.columns, table.columns.succeeded_by(query.columns.clone()));
    let mut lost = old.list.iter().zip(&old.ids).filter(|(_, id)| !new.ids.contains(id));
    let fault = lost.find_map(|(column, _)| {
        match identifier::counterpart(&column.name, &old.list, &new.list).map(|at| &new.list[at]) {
            Some(other) => Some(format!(
                "column {} has changed from {} to {}",
                column.name, column.column_type, other.column_type
            )),
            None => table.frozen_where.as_ref().map(|_| {
                format!("column {} is gone, and the frozen rows would lose it", column.name)
            }),
        }
    });
    match fault {
        Some(fault) => Err(Error::new(Code::TypeMismatch, fault)
            .with_hint("define it again with CREATE OR REPLACE DYNAMIC TABLE".to_owned())),
        None => Ok(new),
    }
}
