//! What a dynamic table keeps between refreshes: its plan, its dataflow, and how far that has read.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidewell_dataflow::{
    ArrangedRows, Dataflow, DataflowSpec, Feed, IndexView, RefreshContext, Refreshed, SavedState,
    Spool, Version, Workers,
};
use tidewell_sql::Resolved;
use tidewell_sql::binder::Region;
use tidewell_sql::plan::{NodeId, Operator, Plan, StoredSide};
use tidewell_sql::statement::ObjectKind;
use tidewell_storage::activity::Activity;
use tidewell_storage::{Id, LATEST, Pruning, Store, Timestamp, Unpublished};
use tidewell_types::{Bound, Result};

use super::Refresher;
use super::indexes::QueryDataflow;
use super::lookahead::Lookahead;
use super::rereading::Rereading;
use crate::catalog::{Binding, CatalogSnapshot, Object};

/// For each input, the time through which its changes have been read.
type Positions = Mutex<BTreeMap<Id, Timestamp>>;

/// Keeps changes from expiring until it is dropped.
pub type ReadHold = Arc<Positions>;

/// The positions of every maintained query and every subscriber.
#[derive(Default)]
pub struct ReadHolds(Mutex<Vec<Weak<Positions>>>);

pub struct MaintainedQuery {
    /// The query as it was written, over the objects of `binding`.
    pub query: Resolved,
    pub binding: Binding,
    pub region: Option<Region>,
    pub plan: Arc<Plan>,
    pub key: Option<Vec<usize>>,
    /// `None` for a FULL table.
    pub dataflow: Option<Arc<QueryDataflow>>,
    positions: Arc<Positions>,
    /// One for each of the dataflow's indexes, in their order.
    shared: Vec<SharedSide>,
    lookaheads: BTreeMap<NodeId, Lookahead>,
    /// The time that it has been brought to, once it has.
    pub time: Option<Timestamp>,
    /// The revision of the table that it was built for.
    pub revision: u64,
    /// Its first output has been compared with the table and stored.
    pub is_stored: bool,
    /// It began from a checkpoint of this time, and its first output is the change since.
    pub restored_at: Option<Timestamp>,
    /// It holds output, or errors, that the stored table does not show.
    pub is_ahead: bool,
    /// That output waits for its round's commit.
    pub is_staged: bool,
    /// The changes of each input that its last refresh was fed before they were stored.
    read_ahead: BTreeMap<Id, Arc<Unpublished>>,
    pub rebuild_policy: super::rebuild_policy::RebuildPolicy,
    pub succession: super::succession::Succession,
}

/// The query that is to be maintained, and for which table.
pub struct QuerySpec<'a> {
    pub table: Id,
    pub query: Resolved,
    pub is_incremental: bool,
    pub frozen_where: Option<&'a str>,
    /// The dataflow leaves out the rows that are frozen at this time.
    pub frozen_at: Timestamp,
}

/// What a checkpoint needs, besides the arrangements, to resume a maintained query.
#[derive(Serialize, Deserialize)]
pub struct ResumePoint {
    /// The plan is stored because planning again, with other table sizes, could give a different
    /// one.
    plan: Arc<Plan>,
    pub time: Timestamp,
    positions: BTreeMap<Id, Timestamp>,
    horizons: BTreeMap<NodeId, Timestamp>,
}

struct SharedSide {
    place: (NodeId, usize),
    side: StoredSide,
    /// The table as of the last refresh, if the join needs that version at the next.
    before: Option<IndexView>,
}

impl ReadHolds {
    pub fn hold(&self, positions: BTreeMap<Id, Timestamp>) -> ReadHold {
        let hold = Arc::new(Mutex::new(positions));
        self.0.lock().push(Arc::downgrade(&hold));
        hold
    }

    /// For each table that is read, the time after which its changes are still needed.
    pub fn earliest(&self) -> BTreeMap<Id, Timestamp> {
        let (mut earliest, mut all) = (BTreeMap::new(), self.0.lock());
        all.retain(|positions| positions.strong_count() > 0);
        for positions in all.iter().filter_map(Weak::upgrade) {
            for (table, time) in positions.lock().iter() {
                earliest
                    .entry(*table)
                    .and_modify(|held: &mut Timestamp| *held = (*held).min(*time))
                    .or_insert(*time);
            }
        }
        earliest
    }
}

/// The time through which an input is complete. A dynamic table that was not refreshed with this
/// one may still commit changes before the snapshot's time, and so may a stream on it.
fn position(input: &Object, inputs: &CatalogSnapshot) -> Result<Timestamp> {
    let (log, time) = (inputs.snapshot.log(input.id)?, inputs.snapshot.time);
    Ok(if input.kind() == ObjectKind::Table { time } else { log.frontier().min(time) })
}

fn layout_of(table: Id, columns: &[u32], inputs: &CatalogSnapshot) -> SchemaRef {
    let all = inputs.objects.by_id(table).and_then(|input| input.columns());
    all.expect("the binding holds").layout_of(columns)
}

fn first_positions(binding: &Binding, inputs: &CatalogSnapshot) -> Result<BTreeMap<Id, Timestamp>> {
    binding.tables().map(|input| Ok((input.id, position(input, inputs)?))).collect()
}

impl MaintainedQuery {
    pub fn new(
        spec: QuerySpec,
        inputs: &CatalogSnapshot,
        refresher: &Refresher,
        workers: &Arc<Workers>,
        activity: &Activity,
    ) -> Result<Self> {
        let QuerySpec { table, query, is_incremental, frozen_where, frozen_at } = spec;
        let binding = inputs.binding(&query.dependencies);
        binding.tables().try_for_each(|input| input.readable_from().map(drop))?;
        let region = frozen_where
            .map(|text| Region::new(text, &query.columns, &query.parameters))
            .transpose()?;
        let active = region
            .iter()
            .try_fold(query.clone(), |query, region| region.select(query, frozen_at, false))?;

        let plan = if is_incremental {
            let plan = match region {
                Some(_) => active.dataflow_plan()?,
                None => refresher.lean_plan(&active, Some(table), workers, inputs)?,
            };
            refresher.indexes.share(plan, table, workers, inputs)
        } else {
            Arc::new(active.lowered()?)
        };
        let positions = first_positions(&binding, inputs)?;
        let mut maintained = Self::without_dataflow(query, binding, region, plan, positions);
        if is_incremental {
            maintained.install(table, None, inputs, refresher, workers, activity)?;
        }
        Ok(maintained)
    }

    /// Runs a plan once, and gives its rows without those that fail. It shares no index, so `inputs` may have changes
    /// that are not committed.
    pub fn run_once(
        query: Resolved,
        plan: Plan,
        inputs: &CatalogSnapshot,
        refresher: &Refresher,
        activity: &Arc<Activity>,
    ) -> Result<ArrangedRows> {
        let binding = inputs.binding(&query.dependencies);
        let positions = first_positions(&binding, inputs)?;
        let mut maintained = Self::without_dataflow(query, binding, None, plan.into(), positions);
        let workers = refresher.warehouses.workers(None);
        maintained.install(0, None, inputs, refresher, workers, activity)?;
        let dataflow = maintained.dataflow.clone().expect("it was just installed");
        maintained.feed(&dataflow, inputs, &refresher.catalog.store, activity)?;
        dataflow.fetch(activity)
    }

    /// The query as of a checkpoint, with no dataflow yet, or `None` if it cannot catch up to
    /// `inputs`.
    pub fn checkpointed(
        frozen_where: Option<&str>,
        query: Resolved,
        ResumePoint { plan, time, positions, horizons }: ResumePoint,
        inputs: &CatalogSnapshot,
    ) -> Result<Option<Self>> {
        let binding = inputs.binding(&query.dependencies);
        let region = frozen_where
            .map(|text| Region::new(text, &query.columns, &query.parameters))
            .transpose()?;
        let maintained = Self {
            lookaheads: horizons
                .into_iter()
                .map(|(node, horizon)| (node, Lookahead::at(horizon)))
                .collect(),
            time: Some(time),
            restored_at: Some(time),
            ..Self::without_dataflow(query, binding, region, plan, positions)
        };
        Ok(Some(maintained).filter(|restored| {
            time < inputs.snapshot.time && restored.lost_changes(inputs).is_none()
        }))
    }

    /// Installs the dataflow of a query that came from [`Self::checkpointed`].
    pub fn restore(
        &mut self,
        table: Id,
        saved: SavedState,
        inputs: &CatalogSnapshot,
        refresher: &Refresher,
        workers: &Arc<Workers>,
        activity: &Activity,
    ) -> Result<()> {
        let positions = self.positions.lock().clone();
        self.install(table, Some(saved), inputs, refresher, workers, activity)?;
        let indexes = self.dataflow.iter().flat_map(|dataflow| &dataflow.indexes);
        for (SharedSide { place, side, before }, (_, index)) in self.shared.iter_mut().zip(indexes)
        {
            if self.plan.is_read_as_before(place.0, place.1) {
                *before =
                    Some(index.at(inputs, positions[&side.table], &side.columns, activity)?);
            }
        }
        Ok(())
    }

    /// Drops the dataflow and keeps the rest, or gives `None` if some of its output is not stored.
    pub fn into_dormant(self) -> Option<Self> {
        (!self.is_ahead).then(|| Self { dataflow: None, shared: Vec::new(), ..self })
    }

    /// Takes the same query, as it has been bound to newer versions of its inputs.
    pub fn rebind(&mut self, query: Resolved, inputs: &CatalogSnapshot) {
        (self.binding, self.query) = (inputs.binding(&query.dependencies), query);
    }

    /// `None` unless all of the dataflow's output is stored in the table.
    pub fn resume_point(&self) -> Option<ResumePoint> {
        Some(ResumePoint {
            plan: self.plan.clone(),
            time: self.time.filter(|_| !self.is_ahead)?,
            positions: self.positions.lock().clone(),
            horizons: self
                .lookaheads
                .iter()
                .map(|(node, lookahead)| (*node, lookahead.horizon))
                .collect(),
        })
    }

    fn without_dataflow(
        query: Resolved,
        binding: Binding,
        region: Option<Region>,
        plan: Arc<Plan>,
        positions: BTreeMap<Id, Timestamp>,
    ) -> Self {
        Self {
            query,
            binding,
            region,
            key: plan.unique_key(),
            plan,
            dataflow: None,
            positions: Arc::new(Mutex::new(positions)),
            shared: Vec::new(),
            lookaheads: BTreeMap::new(),
            time: None,
            revision: 0,
            is_stored: false,
            restored_at: None,
            is_ahead: true,
            is_staged: false,
            read_ahead: BTreeMap::new(),
            rebuild_policy: Default::default(),
            succession: Default::default(),
        }
    }

    fn install(
        &mut self,
        table: Id,
        saved: Option<SavedState>,
        inputs: &CatalogSnapshot,
        refresher: &Refresher,
        workers: &Arc<Workers>,
        activity: &Activity,
    ) -> Result<()> {
        let (plan, positions) = (&self.plan, self.positions.lock().clone());
        self.positions = refresher.holds.hold(positions);
        let input_rows = input_rows(&self.binding, inputs);
        let spool = plan.is_write_only.then(|| {
            let stored = inputs.objects.by_id(table).and_then(|table| table.columns());
            let columns =
                stored.cloned().unwrap_or_default().succeeded_by(self.query.columns.clone());
            Spool::new(
                refresher.catalog.store.clone(),
                columns.layout(),
                &workers.resources.settings,
            )
        });
        let start = self.restored_at.unwrap_or(inputs.snapshot.time);
        let spec =
            DataflowSpec { plan: plan.clone(), index_key: None, start, saved, spool, input_rows };
        let inner = Arc::new(workers.install(spec, activity)?);
        let mut installed = QueryDataflow { inner, indexes: Vec::new() };
        for (place, side) in
            plan.stored_sides().into_iter().filter(|(place, _)| plan.is_shared(place.0, place.1))
        {
            installed
                .indexes
                .push((place.0, refresher.indexes.get(workers, side.table, &side.key)));
            self.shared.push(SharedSide { place, side, before: None });
        }
        self.dataflow = Some(Arc::new(installed));
        Ok(())
    }

    /// Notes that the table has all of its output.
    pub fn note_stored(&mut self) {
        (self.is_ahead, self.is_stored, self.restored_at) = (false, true, None);
        self.read_ahead.clear();
        self.succession.note_stored(self.time);
    }

    /// The changes to an input that it was fed, and whose commit then failed.
    fn withdrawn(&self, input: Id) -> Option<&Arc<Unpublished>> {
        self.read_ahead.get(&input).filter(|changes| !changes.is_stored())
    }

    pub fn for_revision(self, revision: u64) -> Self {
        Self { revision, ..self }
    }

    /// Why feeding the changes since the last refresh would not give the right result, if it would not.
    /// `query` is what the table's query has come to mean, if a name in it has changed.
    pub fn reason_to_rebuild(
        &self,
        query: Option<&Resolved>,
        inputs: &CatalogSnapshot,
    ) -> Option<String> {
        if query.is_some_and(|query| {
            query.columns != self.query.columns || !query.is_same_as(&self.query)
        }) {
            let mut read = query.into_iter().chain([&self.query]).map(|query| &query.dependencies);
            if read.any(crate::catalog::has_policy) {
                return Some("a policy, an input or a column that it reads was changed".to_owned());
            }
            return Some("an input was replaced, or a column that it reads was changed".to_owned());
        }
        if !self.dataflow.as_ref()?.is_running() {
            return Some("a worker failed".to_owned());
        }
        self.lost_changes(inputs)
    }

    /// Why the plan cannot take the changes that its inputs have had, if it cannot.
    fn lost_changes(&self, inputs: &CatalogSnapshot) -> Option<String> {
        let (assumed, positions) = (self.plan.assumed_append_only(), self.positions.lock());
        self.binding.tables().find_map(|input| {
            let log = inputs.snapshot.log(input.id).ok()?;
            if log.since() > *positions.get(&input.id)? {
                return Some(format!(
                    "the changes to {input} that it had yet to read have expired"
                ));
            }
            // Undoing them is a retraction, and of rows that cannot be read again from the log.
            if self.withdrawn(input.id).is_some()
                && (assumed.contains(&input.id)
                    || !self.lookaheads.is_empty()
                    || self.plan.lookups().next().is_some())
            {
                return Some(format!("it had read changes to {input} that could not be stored"));
            }
            (log.last_retraction().is_some() && assumed.contains(&input.id))
                .then(|| format!("{input} had its first update or deletion"))
        })
    }

    /// The inputs that have changes waiting, each with the time of its oldest.
    pub fn waiting<'a>(
        &'a self,
        inputs: &'a CatalogSnapshot,
    ) -> impl Iterator<Item = (&'a Arc<Object>, Timestamp)> {
        self.binding.tables().filter_map(|input| {
            let read =
                if self.time.is_some() { *self.positions.lock().get(&input.id)? } else { 0 };
            Some((input, inputs.snapshot.log(input.id).ok()?.first_change_after(read)?))
        })
    }

    /// Feeds the waiting changes to the dataflow. After an error, drop this.
    pub fn feed(
        &mut self,
        dataflow: &Dataflow,
        inputs: &CatalogSnapshot,
        store: &Arc<Store>,
        activity: &Arc<Activity>,
    ) -> Result<Refreshed> {
        let (time, mut feeds, mut read_ahead) = (inputs.snapshot.time, Vec::new(), BTreeMap::new());
        let mut context = RefreshContext { time, ..RefreshContext::default() };
        for (id, node) in self.plan.nodes.iter().enumerate() {
            let (scan, filter) = match &node.operator {
                Operator::ClockFilter(filter) if filter.rereads => {
                    (&self.plan.nodes[filter.input], Some(filter))
                }
                _ => (node, None),
            };
            let Operator::Scan { table, columns, .. } = &scan.operator else { continue };
            let (log, position) = (inputs.snapshot.log(*table)?, self.positions.lock()[table]);
            let layout = layout_of(*table, columns, inputs);
            let (parts, bounds) = match filter {
                Some(filter) => {
                    let lookahead =
                        self.lookaheads.entry(id).or_insert_with(|| Lookahead::new(time));
                    let (filter, before) = (filter.clone(), lookahead.horizon);
                    let table =
                        Rereading { filter, layout: layout.clone(), log: log.clone(), position };
                    let window = lookahead.advance(table, time, store)?;
                    context.horizons.insert(id, [before, lookahead.horizon]);
                    window.map(|window| (window.parts, vec![window.bound])).unwrap_or_default()
                }
                None => {
                    let parts = if self.time.is_some() {
                        log.changes_after(position)
                    } else {
                        log.parts_at(LATEST)
                    };
                    let is_idle = parts.is_empty() && self.withdrawn(*table).is_none();
                    let bounds = if is_idle { Vec::new() } else { self.plan.scan_bounds(id, time) };
                    (parts, bounds)
                }
            };
            let pruning = Pruning::new(&bounds, &layout, activity);
            let feed = |part| Feed::new(id, &layout, part, &pruning);
            let undone = self.withdrawn(*table).into_iter().flat_map(|changes| &changes.parts);
            feeds.extend(undone.map(|part| feed(part.clone()).undone_if(true)));
            feeds.extend(parts.into_iter().map(feed));
            read_ahead.extend(log.unpublished().map(|changes| (*table, changes.clone())));
        }
        self.read_ahead = read_ahead;
        self.is_ahead = true;
        context.indexes = self.index_views(inputs, activity)?;
        let before = self.positions.lock().clone();
        let contents = |scan: NodeId, version, mut bounds: Vec<Bound>| {
            let Operator::Scan { table, columns, .. } = &self.plan.nodes[scan].operator else {
                unreachable!("only a scan has contents")
            };
            let at = if version == Version::Before { before[table] } else { LATEST };
            bounds.extend(self.plan.scan_bounds(scan, time));
            let layout = layout_of(*table, columns, inputs);
            let (parts, pruning) = (
                inputs.snapshot.log(*table)?.parts_at(at),
                Pruning::new(&bounds, &layout, activity),
            );
            Ok(parts.into_iter().map(|part| Feed::new(scan, &layout, part, &pruning)).collect())
        };
        let refreshed = dataflow.refresh(&context, feeds, &contents, activity)?;
        self.advance(inputs).map(|()| refreshed)
    }

    /// Brings the shared indexes to `inputs`, and returns the version of each that its join reads.
    /// It is worth calling even when nothing has changed, since it releases the old copy of an
    /// index that was rebuilt with more columns.
    pub fn index_views(
        &mut self,
        inputs: &CatalogSnapshot,
        activity: &Activity,
    ) -> Result<BTreeMap<(NodeId, usize), IndexView>> {
        let (mut views, indexes) =
            (BTreeMap::new(), self.dataflow.iter().flat_map(|dataflow| &dataflow.indexes));
        for (SharedSide { place, side, before }, (_, index)) in self.shared.iter_mut().zip(indexes)
        {
            let now = index.at(inputs, LATEST, &side.columns, activity)?;
            let view = if self.plan.is_read_as_before(place.0, place.1) {
                before.replace(now)
            } else {
                Some(now)
            };
            views.extend(view.map(|view| (*place, view)));
        }
        Ok(views)
    }

    /// Notes that all changes in `inputs` have been read.
    pub fn advance(&mut self, inputs: &CatalogSnapshot) -> Result<()> {
        self.time = Some(inputs.snapshot.time);
        let mut positions = self.positions.lock();
        self.binding.tables().try_for_each(|input| {
            position(input, inputs).map(|time| _ = positions.insert(input.id, time))
        })
    }
}

pub fn input_rows(binding: &Binding, inputs: &CatalogSnapshot) -> u64 {
    binding
        .tables()
        .flat_map(|input| inputs.snapshot.log(input.id))
        .map(|log| log.rows().max(0) as u64)
        .fold(0, u64::saturating_add)
}
