//! Keeps dynamic tables fresh.
//!
//! A [`round`] takes one timestamp, and brings to it some tables and all the dynamic tables that they
//! read, upstream first. So no table ever shows a mixture of times. The [`scheduler`] starts rounds
//! when the [`timetable`] says, [`queues`] give each table its [`turn`], and in that turn it does a
//! [`refresh`], or a statement does the [`build`] of a new definition. Its work is done by one of the [`warehouses`],
//! and stored by the round's [`publication`].
//! A table that nothing changes is [`resting`], and costs no rounds.

mod build;
mod difference;
mod eager;
mod freezing;
mod giving_way;
mod graph;
mod indexes;
mod lineage;
mod lookahead;
mod maintained_query;
mod pipe_frontiers;
mod planning;
mod publication;
mod pulse;
mod queues;
mod rebuild_policy;
mod recomputing;
mod refresh;
mod rereading;
mod resting;
mod resuming;
mod round;
mod scheduler;
mod status;
mod stream_logs;
mod succession;
mod suspending;
mod thawing;
mod timetable;
mod turn;
mod warehouses;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tidewell_dataflow::resources::Resources;
use tidewell_dataflow::{ArrangedRows, Checkpoints, Dataflow, Equality, Refreshed};
use tidewell_sql::Resolved;
use tidewell_storage::activity::Activity;
use tidewell_storage::{Batches, Id, LATEST, Timestamp};
use tidewell_types::{Code, Result};
use tokio::runtime::Handle;

use crate::catalog::{Catalog, CatalogSnapshot, DynamicTable, Edit, NOBODY, Object, Objects};
use crate::history::{
    Action, OperatorRow, QueryId, RefreshRecord, Refreshes, Trigger, operator_rows,
};
use crate::query::{ArrangementSource, BatchEngine, KeyedTable, Source};
pub use build::{Build, FrozenRows};
pub use freezing::Deletion;
pub use graph::{Graph, Node};
use indexes::QueryDataflow;
pub use indexes::{Index, IndexFacts, Indexes};
pub use lineage::Ancestors;
pub use maintained_query::ReadHold;
use maintained_query::{MaintainedQuery, QuerySpec, ReadHolds};
use pipe_frontiers::PipeFrontiers;
use queues::Queues;
pub use queues::RefreshPhase;
pub use refresh::redefined_meanwhile;
use resting::Resting;
pub use round::Round;
pub use scheduler::Scheduler;
pub use status::{LagStats, Status};
pub use warehouses::{Warehouse, Warehouses};

pub struct Refresher {
    catalog: Arc<Catalog>,
    pub warehouses: Warehouses,
    pub indexes: Indexes,
    pub checkpoints: Arc<Checkpoints>,
    opened: Instant,
    pub batch: BatchEngine,
    runtime: Handle,
    graph: Mutex<Arc<Graph>>,
    tables: Mutex<BTreeMap<Id, Arc<TableState>>>,
    /// The time of the last round. It is locked while one starts, so that queues are in order of time.
    last_round: Mutex<Timestamp>,
    /// It is locked after `last_round`, until the round has joined its queues.
    resting: Mutex<Resting>,
    /// The tables that may have a checkpoint to save, now or later.
    unsaved: Mutex<BTreeSet<Id>>,
    /// The entries of `tables` that may be of no object.
    doubtful: Mutex<BTreeSet<Id>>,
    /// The definitions by which every dataflow was last found to be on its table's workers.
    placed_by: Mutex<Weak<Objects>>,
    /// Held while definitions change.
    editing: Mutex<()>,
    /// The start time, on the steady clock, and the table of each running refresh.
    in_progress: Mutex<BTreeSet<(u64, Id)>>,
    /// How many of those are of tables with no lag.
    eager_refreshes: std::sync::atomic::AtomicUsize,
    pub rounds: Queues,
    pub holds: ReadHolds,
    pub pipe_frontiers: PipeFrontiers,
    pub history: Refreshes,
}

/// Only the holder of the table's turn changes `maintained`. Anyone may read `status`.
#[derive(Default)]
struct TableState {
    maintained: Mutex<Option<MaintainedQuery>>,
    unstaged: Condvar,
    /// What is left of `maintained` after its warehouse was suspended.
    dormant: Mutex<Option<suspending::SuspendedQuery>>,
    status: Mutex<Status>,
    /// For a stream, the time of the last round that copied to its log.
    copied_at: Mutex<Timestamp>,
    /// The inputs that have proved to change too often, or to be too large, for the small side of a lookup.
    busy_inputs: Mutex<BTreeSet<Id>>,
    /// Its latest dataflow keeps no copy of its rows.
    is_write_only: std::sync::atomic::AtomicBool,
}

/// A table that a round treats unlike its others.
#[derive(Clone, Copy)]
enum SpecialTable<'a> {
    None,
    /// Gives the table whose turn the statement takes, with the dynamic tables that it will read.
    Reserved(&'a dyn Fn() -> (Id, Vec<Id>)),
    /// The table freezes as of the round's time, even if its pipes are behind.
    ForceFrozen(Id),
}

impl Refresher {
    /// Refreshes run on the blocking threads of `runtime`.
    pub fn new(catalog: Arc<Catalog>, runtime: Handle, resources: Arc<Resources>) -> Self {
        let (workers, warehouses) =
            (resources.settings.workers, Warehouses::new(catalog.clone(), resources.clone()));
        let checkpoints =
            Arc::new(Checkpoints::open(catalog.store.clone(), &crate::build::checkpoint_stamp()));
        Self {
            batch: BatchEngine::new(runtime.clone(), resources),
            indexes: Indexes::new(
                catalog.clone(),
                warehouses.default_workers.clone(),
                checkpoints.clone(),
            ),
            checkpoints,
            opened: Instant::now(),
            warehouses,
            graph: Mutex::new(Arc::new(Graph::new(&catalog.state()))),
            tables: Mutex::default(),
            last_round: Mutex::new(catalog.store.now()),
            resting: Mutex::default(),
            unsaved: Mutex::default(),
            doubtful: Mutex::default(),
            placed_by: Mutex::default(),
            editing: Mutex::default(),
            rounds: Queues::new(2 * workers.max(2)),
            in_progress: Mutex::default(),
            eager_refreshes: 0.into(),
            holds: ReadHolds::default(),
            pipe_frontiers: PipeFrontiers::default(),
            history: Refreshes::default(),
            runtime,
            catalog,
        }
    }

    pub fn resources(&self) -> &Arc<Resources> {
        &self.warehouses.default_workers.resources
    }

    /// The present state of the catalog, and its graph.
    pub fn graph(&self) -> (CatalogSnapshot, Arc<Graph>) {
        let mut graph = self.graph.lock();
        let state = self.catalog.state();
        if !Arc::ptr_eq(&graph.objects, &state.objects) {
            let gone = state.objects.changes_since(&graph.objects).filter(|it| it.new.is_none());
            self.doubtful.lock().extend(gone.map(|change| change.id));
            *graph = Arc::new(graph.updated(&state));
        }
        (state, graph.clone())
    }

    /// Changes definitions, unless that would make a dynamic table read itself.
    pub fn edit(&self, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<Timestamp> {
        let _editing = self.editing.lock();
        let (state, before) = self.graph();
        self.catalog.edit(|edit| {
            change(edit)?;
            let after = before
                .updated(&CatalogSnapshot { objects: Arc::new(edit.objects.clone()), ..state });
            after
                .unbound()
                .filter(|node| node.is_cyclic)
                .try_for_each(|node| node.binding.clone().map(drop))?;
            for (id, old) in
                after.changed_since(&before).filter_map(|id| before.nodes.get_key_value(&id))
            {
                let new = after.nodes.get(id);
                if new.is_none_or(|new| !new.is_identical_to(old) && new.version() != old.version())
                    && edit.objects.is_kept(*id)
                {
                    edit.commit.put(*id, &format!("{:020}", edit.time), &old.version());
                }
                if new.is_none_or(|new| new.suspension.is_some() && old.suspension.is_none()) {
                    let state = self.table(*id);
                    state.cancel_rebuilds();
                    if new.is_none() {
                        state
                            .status
                            .lock()
                            .running
                            .iter()
                            .for_each(|(_, activity)| activity.cancel());
                    }
                    let mut status = state.status.lock();
                    status.catch_up(&self.history);
                    status.lags.pause();
                }
            }
            Ok(())
        })
    }

    /// Refreshes these tables and all that they read, and returns the record of each refresh.
    pub fn refresh(
        self: &Arc<Self>,
        tables: &[Arc<Object>],
        statement: &Arc<Activity>,
    ) -> Result<(Arc<Round>, Vec<Arc<RefreshRecord>>)> {
        let round = self.refresh_each(tables, statement)?;
        let records = tables.iter().map(|table| round.wait_for(table)).collect::<Result<_>>()?;
        Ok((round, records))
    }

    /// Like [`Self::refresh`], but a failed refresh is no error. The round has each table's
    /// outcome.
    pub fn refresh_each(
        self: &Arc<Self>,
        tables: &[Arc<Object>],
        statement: &Arc<Activity>,
    ) -> Result<Arc<Round>> {
        loop {
            let ids = || tables.iter().map(|table| table.id).collect();
            let round =
                self.start_round(Trigger::Manual, Some(statement), SpecialTable::None, |_, _| {
                    Ok(ids())
                })?;
            round.wait_for_all()?;
            let was_redefined = |table: &Arc<Object>| {
                round.tables.contains_key(&table.id)
                    && round.wait_for(table).is_err_and(|error| error.code() == Code::Conflict)
            };
            if !tables.iter().any(was_redefined) {
                return Ok(round);
            }
            statement.check()?;
        }
    }

    /// `wanted` is called before the closure of a reserved table, which may rely on that.
    fn start_round(
        self: &Arc<Self>,
        trigger: Trigger,
        statement: Option<&Arc<Activity>>,
        special: SpecialTable,
        wanted: impl FnOnce(&CatalogSnapshot, &Graph) -> Result<Vec<Id>>,
    ) -> Result<Arc<Round>> {
        let mut last_round = self.last_round.lock();
        self.catalog.store.pass(*last_round)?;
        let mut resting = self.resting.lock();
        let pipes = self.pipe_frontiers.all();
        let (started, (state, graph)) = (self.catalog.store.clock.steady(), self.graph());
        let wanted = wanted(&state, &graph)?;
        let (reserved, force_frozen) = match special {
            SpecialTable::None => (None, None),
            SpecialTable::Reserved(reserved) => (Some(reserved()), None),
            SpecialTable::ForceFrozen(table) => (None, Some(table)),
        };
        let mut round = Round::new(state, graph, trigger, statement, started, &wanted, reserved);
        (round.pipes, round.force_frozen) = (pipes, force_frozen);
        let round = Arc::new(round);
        *last_round = round.time();
        resting.make_way(self, &round);
        self.rounds.push(&round);
        self.unsaved.lock().extend(round.tables.keys());
        drop((resting, last_round));
        self.admit();
        Ok(round)
    }

    /// Starts runners for the turns that have come. Says when to do so again, if some must wait.
    fn admit(self: &Arc<Self>) -> Option<Duration> {
        let (count, again) = self.rounds.admit();
        for refresher in std::iter::repeat_n(self.clone(), count) {
            self.runtime.spawn_blocking(move || refresher.run_turns());
        }
        again
    }

    /// Runs a query once, with each dynamic table at its own frontier.
    pub fn query(
        &self,
        query: &Resolved,
        state: &CatalogSnapshot,
        activity: &Arc<Activity>,
    ) -> Result<Batches> {
        self.query_keyed(query, state, activity, None)
    }

    pub fn query_keyed(
        &self,
        query: &Resolved,
        state: &CatalogSnapshot,
        activity: &Arc<Activity>,
        keyed: Option<KeyedTable>,
    ) -> Result<Batches> {
        self.batch.run(query, &Source { state, serving: Some(self), activity, keyed })
    }

    pub fn serving(&self, table: &Object) -> Option<Arc<QueryDataflow>> {
        let columns = &table.as_dynamic_table()?.columns;
        let (dataflow, layout) = self.table(table.id).status.lock().serving.clone()?;
        (columns.layout() == layout).then_some(dataflow)
    }

    /// Finds rows in the table's own arrangement, or in an index that covers more of the
    /// equalities.
    fn find(
        &self,
        table: &Object,
        equalities: &[Equality],
        state: &CatalogSnapshot,
        time: Timestamp,
        may_wait: bool,
    ) -> Option<ArrangedRows> {
        let serving = self.serving(table);
        if may_wait && serving.as_ref().is_some_and(|dataflow| dataflow.plan.is_write_only) {
            self.indexes.note_lookup(table, equalities, state.snapshot.time);
        }
        let arranged = serving.and_then(|dataflow| dataflow.read(time, equalities));
        let used = arranged.as_ref().map_or(0, |arranged| arranged.equalities_used);
        let indexed = (used < equalities.len())
            .then(|| self.indexes.look_up(table, equalities, state, may_wait));
        indexed.flatten().filter(|indexed| indexed.equalities_used > used).or(arranged)
    }

    /// Builds or updates the declared indexes of one table or of all, and frees those that were
    /// dropped.
    pub fn tend_indexes(&self, only: Option<Id>, activity: &Activity) -> Result<()> {
        let mut outcome = Ok(());
        for (id, index) in self
            .indexes
            .declared()
            .into_iter()
            .chain(self.indexes.demanded())
            .filter(|(id, _)| only.is_none_or(|only| only == *id))
        {
            let state = self.catalog.state();
            if let Some(columns) = state
                .objects
                .by_id(id)
                .filter(|table| table.readable_from().is_ok())
                .and_then(|table| table.columns())
            {
                outcome = outcome.and(index.at(&state, LATEST, &columns.ids, activity).map(drop));
            }
        }
        outcome
    }

    /// What has been measured of a table's dataflow since it was built. If it has none, or there is
    /// no table, one is built to be measured.
    pub fn profile(
        &self,
        table: Option<&Object>,
        query: Resolved,
        state: &CatalogSnapshot,
        activity: &Arc<Activity>,
    ) -> Result<Vec<OperatorRow>> {
        let table_state = table.map(|table| self.table(table.id));
        let dataflow = table_state.and_then(|table_state| {
            let serving = table_state.status.lock().serving.clone();
            serving
                .map(|(dataflow, _)| dataflow)
                .or_else(|| table_state.maintained.try_lock()?.as_ref()?.dataflow.clone())
        });
        let dataflow = match dataflow {
            Some(dataflow) => dataflow,
            None => {
                let frozen_where = table
                    .and_then(Object::as_dynamic_table)
                    .and_then(|table: &DynamicTable| table.frozen_where.as_deref());
                let warehouse = table.map(|table| self.warehouses.of(table)).transpose()?.flatten();
                let owner = state.objects.rights(table.map_or(NOBODY, |table| table.grants.owner));
                owner.require_use(warehouse.as_ref().map(|warehouse| &warehouse.object))?;
                let _lease = warehouse.as_ref().map(Warehouse::occupy).transpose()?;
                let spec = QuerySpec {
                    table: table.map_or(0, |table| table.id),
                    query,
                    is_incremental: true,
                    frozen_where,
                    frozen_at: state.snapshot.time,
                };
                let workers = self.warehouses.workers(warehouse.as_ref());
                let mut maintained = MaintainedQuery::new(spec, state, self, workers, activity)?;
                let dataflow = maintained.dataflow.clone().expect("it is incremental");
                let refreshed = maintained.feed(&dataflow, state, &self.catalog.store, activity)?;
                if let Refreshed::RowFailed(error) = refreshed {
                    return Err(error);
                }
                dataflow
            }
        };
        Ok(operator_rows(&dataflow.plan, &dataflow.profile(false, activity)?))
    }

    pub fn with_status<T>(&self, table: Id, look: impl FnOnce(&Status) -> T) -> T {
        let state = self.table(table);
        let mut status = state.status.lock();
        status.catch_up(&self.history);
        look(&status)
    }

    /// A table's refreshes, oldest first.
    pub fn history_of(&self, table: Id) -> Result<Vec<RefreshRecord>> {
        self.with_status(table, |_| ());
        self.history.of(table, &self.catalog.store)
    }

    /// The refreshes that are running, those of tables that are still being created among them.
    pub fn running(&self) -> Vec<(RefreshRecord, Arc<Activity>)> {
        let tables: Vec<_> = self.tables.lock().values().cloned().collect();
        tables.iter().flat_map(|table| table.status.lock().running.clone()).collect()
    }

    pub fn activity(&self, id: QueryId) -> Option<Arc<Activity>> {
        self.running()
            .into_iter()
            .find(|(record, _)| record.query_id() == id)
            .map(|(_, activity)| activity)
    }

    /// Whether a table exists, can be undropped, or is being created.
    pub fn is_kept(&self, table: Id) -> bool {
        self.rounds.is_pending(table) || self.catalog.store.log(table).is_ok()
    }

    pub fn stop(&self) {
        self.warehouses.stop();
        self.running().iter().for_each(|(_, activity)| activity.cancel());
        self.resting.lock().wake_all(self);
    }

    fn table(&self, id: Id) -> Arc<TableState> {
        let new = || {
            self.doubtful.lock().insert(id);
            Arc::default()
        };
        self.tables.lock().entry(id).or_insert_with(new).clone()
    }

    /// Frees the dataflows of tables that are gone.
    pub fn forget_dropped(&self) {
        drop(self.graph());
        let (mut tables, mut gone) = (self.tables.lock(), Vec::new());
        self.doubtful.lock().retain(|id| {
            let Some(state) = tables.get(id) else { return false };
            let is_busy = Arc::strong_count(state) > 1 || self.rounds.is_pending(*id);
            if self.catalog.store.is_live(*id) {
                return false;
            }
            gone.extend((!is_busy).then(|| tables.remove(id)));
            is_busy
        });
        drop((tables, gone));
    }
}

impl ArrangementSource for Refresher {
    fn reading(
        &self,
        table: &Object,
        equalities: &[Equality],
        state: &CatalogSnapshot,
        time: Timestamp,
    ) -> Option<ArrangedRows> {
        self.find(table, equalities, state, time, true)
    }
}

/// Serves only the arrangements that can be read without waiting.
pub struct NonBlocking<'a>(pub &'a Refresher);

impl ArrangementSource for NonBlocking<'_> {
    fn reading(
        &self,
        table: &Object,
        equalities: &[Equality],
        state: &CatalogSnapshot,
        time: Timestamp,
    ) -> Option<ArrangedRows> {
        self.0.find(table, equalities, state, time, false)
    }
}

impl TableState {
    /// Updates what is shown of a refresh that is running.
    fn show(&self, record: &RefreshRecord) {
        let mut status = self.status.lock();
        status
            .running
            .iter_mut()
            .filter(|(shown, _)| shown.time == record.time)
            .for_each(|(shown, _)| shown.clone_from(record));
    }

    /// Marks the output up to `time` as stored, and lets queries read the dataflow. That of a table
    /// with a frozen region is not served, since it lacks the frozen rows.
    fn publish(&self, maintained: &mut MaintainedQuery, time: Timestamp, layout: SchemaRef) {
        maintained.note_stored();
        maintained.dataflow.iter().for_each(|dataflow| dataflow.publish(time));
        self.status.lock().serving =
            maintained.dataflow.clone().filter(|_| maintained.region.is_none()).zip(Some(layout));
    }

    /// Ends the wait of staged output. `stored` has its time and layout, unless its commit failed.
    fn unstage(&self, stored: Option<(Timestamp, SchemaRef)>) {
        if let Some(maintained) = self.maintained.lock().as_mut() {
            maintained.is_staged = false;
            if let Some((time, layout)) = stored {
                self.publish(maintained, time, layout);
            }
        }
        self.unstaged.notify_all();
    }

    /// Locks the maintained query when no refresh of it is running or staged.
    fn lock_between_refreshes(
        &self,
        timeout: Duration,
    ) -> Option<MutexGuard<'_, Option<MaintainedQuery>>> {
        let deadline = Instant::now() + timeout;
        let mut slot = self.maintained.try_lock_until(deadline)?;
        while slot.as_ref().is_some_and(|maintained| maintained.is_staged) {
            if self.unstaged.wait_until(&mut slot, deadline).timed_out() {
                return None;
            }
        }
        Some(slot)
    }

    fn stop_serving(&self, dataflow: &Arc<QueryDataflow>) {
        self.status.lock().serving.take_if(|(serving, _)| Arc::ptr_eq(serving, dataflow));
    }

    /// Takes the maintained query out of its slot, if its dataflow is unwanted.
    fn release_if(
        &self,
        slot: &mut Option<MaintainedQuery>,
        is_unwanted: impl Fn(&Dataflow) -> bool,
    ) -> Option<MaintainedQuery> {
        let maintained = slot.take_if(|maintained| {
            maintained.dataflow.as_ref().is_some_and(|dataflow| is_unwanted(dataflow))
        })?;
        maintained.dataflow.iter().for_each(|dataflow| self.stop_serving(dataflow));
        Some(maintained)
    }

    /// Drops all of the table's in-memory state, which cannot be trusted after a panic.
    fn discard(&self) {
        self.status.lock().serving = None;
        *self.maintained.lock() = None;
        *self.dormant.lock() = None;
    }

    /// Cancels the scheduled refreshes that read all their inputs. An incremental refresh is left
    /// to finish, since cancelling it would lose its dataflow.
    fn cancel_rebuilds(&self) {
        for (record, activity) in &self.status.lock().running {
            let is_rebuild = matches!(record.action, Some(Action::Reinitialize | Action::Full))
                && record.trigger == Trigger::Scheduled;
            if is_rebuild {
                activity.cancel();
            }
        }
    }
}
