//! A table's rows by a key, kept once for all the joins and lookups that want them so.
//!
//! An index is a dataflow with a timeline of its own. A reader moves it to the table state that it
//! wants, by feeding it the newer changes or undoing those that are too new, and then takes a
//! snapshot. So its readers may have any lags, and none holds it back. Each warehouse has indexes
//! of its own, and those of CREATE INDEX are on the server's workers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tidewell_dataflow::{
    ArrangedRows, CheckpointRequest, Checkpoints, Dataflow, DataflowSpec, Equality, Feed,
    IndexView, OperatorMetrics, RefreshContext, SavedState, Size, Workers,
};
use tidewell_sql::plan::{Node, NodeId, Operator, Plan, StoredSide};
use tidewell_storage::activity::{Activity, CANCEL_CHECK_INTERVAL};
use tidewell_storage::{Id, Log, Part, Timestamp, Unpublished, dropped};
use tidewell_types::{Code, Result};

use super::planning::QUIET_MICROS;
use crate::catalog::{Catalog, CatalogSnapshot, Columns, Object, Objects};

/// A lookup falls back to storage if it would wait longer, or have to feed more rows, than these
/// limits.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(200);
const LOOKUP_BACKLOG: u64 = 1 << 17;

/// A table that keeps no copy of its rows gets an index by its first column after so many lookups by that.
const LOOKUPS_FOR_AN_INDEX: u32 = 3;

/// A table, and the ids of a key's columns.
type IndexName = (Id, Vec<u32>);

/// An index's dataflow, with its last time.
type Slot = Option<(Arc<Dataflow>, Timestamp)>;

/// What a checkpoint says of an index: the ids of its columns, their layout, and its position.
type ResumePoint = (Vec<u32>, SchemaRef, Timestamp);

type FilteredArrangement = ((u64, IndexName), Id, Weak<Plan>);

pub struct Indexes {
    catalog: Arc<Catalog>,
    workers: Arc<Workers>,
    checkpoints: Arc<Checkpoints>,
    /// Every live index, keyed by the id of its workers and its name.
    all: Mutex<BTreeMap<(u64, IndexName), Weak<Index>>>,
    /// The indexes of CREATE INDEX, which are kept even with no reader.
    declared: Mutex<BTreeMap<IndexName, Arc<Index>>>,
    /// The definitions that `declared` is of.
    declared_in: Mutex<Arc<Objects>>,
    /// By table. Each is forgotten after a long pause.
    demands: Mutex<BTreeMap<Id, Demand>>,
    /// The dynamic tables that arrange just the rows that pass a filter, for as long as their plans live.
    filtered: Mutex<Vec<FilteredArrangement>>,
}

/// The lookups by a table's first column.
#[derive(Default)]
struct Demand {
    count: u32,
    last: Timestamp,
    index: Option<Arc<Index>>,
}

pub struct Index {
    name: IndexName,
    catalog: Arc<Catalog>,
    workers: Arc<Workers>,
    checkpoints: Arc<Checkpoints>,
    latest: Mutex<Option<Version>>,
    /// It is locked while the index is being updated.
    dataflow: Mutex<Slot>,
}

#[derive(Clone)]
struct Version {
    view: IndexView,
    position: Position,
}

/// A state of the table.
#[derive(Clone)]
struct Position {
    time: Timestamp,
    /// The changes at that time, if they were read before their commit.
    unpublished: Option<Arc<Unpublished>>,
}

impl From<Timestamp> for Position {
    fn from(time: Timestamp) -> Self {
        Self { time, unpublished: None }
    }
}

impl Position {
    /// A time of the stored log, and the changes that it has beyond that.
    fn split(&self) -> (Timestamp, Vec<Part>) {
        match self.unpublished.as_ref().filter(|changes| !changes.is_stored()) {
            Some(changes) => (changes.after, changes.parts.clone()),
            None => (self.time, Vec::new()),
        }
    }
}

/// The state of a table that a reader wants.
struct IndexTarget<'a> {
    columns: &'a Columns,
    ids: &'a [u32],
    log: &'a Log,
    position: Position,
}

pub struct IndexFacts {
    pub warehouse: Option<Id>,
    pub table: Id,
    pub key: Vec<u32>,
    pub columns: Vec<u32>,
    pub joins: u64,
    pub size: Size,
    pub position: Timestamp,
}

/// A query's dataflow, which keeps alive the indexes that its joins read.
pub struct QueryDataflow {
    pub inner: Arc<Dataflow>,
    /// Each shared index, with the join that reads it.
    pub indexes: Vec<(NodeId, Arc<Index>)>,
}

impl QueryDataflow {
    /// As [`Dataflow::profile`], but a join's state has the whole of each index that it shares.
    pub fn profile(
        &self,
        of_last_refresh: bool,
        activity: &Activity,
    ) -> Result<Vec<OperatorMetrics>> {
        let mut sums = self.inner.profile(of_last_refresh, activity)?;
        for (position, (join, index)) in self.indexes.iter().enumerate() {
            if !self.indexes[..position].iter().any(|(_, other)| Arc::ptr_eq(index, other)) {
                let size = index.size();
                sums[*join] += OperatorMetrics {
                    state_rows: size.rows,
                    state_bytes: size.bytes,
                    ..OperatorMetrics::default()
                };
            }
        }
        Ok(sums)
    }
}

impl Deref for QueryDataflow {
    type Target = Dataflow;

    fn deref(&self) -> &Dataflow {
        &self.inner
    }
}

impl Indexes {
    pub fn new(
        catalog: Arc<Catalog>,
        workers: Arc<Workers>,
        checkpoints: Arc<Checkpoints>,
    ) -> Self {
        let (all, declared, declared_in, demands, filtered) = Default::default();
        Self { catalog, workers, checkpoints, all, declared, declared_in, demands, filtered }
    }

    pub fn get(&self, workers: &Arc<Workers>, table: Id, key: &[u32]) -> Arc<Index> {
        let (mut all, name) = (self.all.lock(), (workers.id, (table, key.to_vec())));
        all.retain(|_, index| index.strong_count() > 0);
        all.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (catalog, workers) = (self.catalog.clone(), workers.clone());
            let index = Arc::new(Index {
                name: name.1.clone(),
                catalog,
                workers,
                checkpoints: self.checkpoints.clone(),
                latest: Mutex::default(),
                dataflow: Mutex::default(),
            });
            all.insert(name, Arc::downgrade(&index));
            index
        })
    }

    /// Decides which join inputs of a dynamic table's plan use a shared index. A filtered input may
    /// be small, so it gets a private arrangement unless the table is already arranged by that key
    /// elsewhere.
    pub fn share(
        &self,
        mut plan: Plan,
        reader: Id,
        workers: &Workers,
        inputs: &CatalogSnapshot,
    ) -> Arc<Plan> {
        let name = |side: &StoredSide| (workers.id, (side.table, side.key.clone()));
        let (all, mut filtered) = (self.all.lock(), self.filtered.lock());
        filtered.retain(|(.., plan)| plan.strong_count() > 0);
        let is_shared = |side: &StoredSide| {
            let columns = inputs.objects.by_id(side.table).and_then(|table| table.columns());
            side.filter.is_none()
                || columns.is_some_and(|columns| columns.indexes().any(|(_, key)| key == side.key))
                || all.get(&name(side)).is_some_and(|index| index.strong_count() > 0)
                || filtered
                    .iter()
                    .any(|(arranged, other, _)| *arranged == name(side) && *other != reader)
        };
        plan.share(is_shared);
        let unshared: Vec<_> = plan
            .stored_sides()
            .iter()
            .filter(|(_, side)| !is_shared(side))
            .map(|(_, side)| name(side))
            .collect();
        let plan = Arc::new(plan);
        filtered.extend(unshared.into_iter().map(|name| (name, reader, Arc::downgrade(&plan))));
        plan
    }

    pub fn note_lookup(&self, table: &Object, equalities: &[Equality], now: Timestamp) {
        let Some(columns) = table.columns().filter(|_| equalities.iter().any(|it| it.0 == 0))
        else {
            return;
        };
        let mut demands = self.demands.lock();
        let demand = demands.entry(table.id).or_default();
        (demand.count, demand.last) = (demand.count.saturating_add(1), now);
        demand.index.take_if(|index| index.name.1 != columns.ids[..1]);
        if demand.count >= LOOKUPS_FOR_AN_INDEX && demand.index.is_none() {
            demand.index = Some(self.get(&self.workers, table.id, &columns.ids[..1]));
        }
    }

    /// The indexes that lookups have earned, each with its table.
    pub fn demanded(&self) -> Vec<(Id, Arc<Index>)> {
        let (mut demands, store) = (self.demands.lock(), &self.catalog.store);
        demands.retain(|id, demand| store.is_live(*id) && demand.last + QUIET_MICROS > store.now());
        demands.iter().filter_map(|(id, demand)| Some((*id, demand.index.clone()?))).collect()
    }

    /// Syncs the declared indexes with the catalog, and returns each with its table.
    pub fn declared(&self) -> Vec<(Id, Arc<Index>)> {
        let mut declared = self.declared.lock();
        let objects = self.catalog.objects();
        let earlier = std::mem::replace(&mut *self.declared_in.lock(), objects.clone());
        for change in objects.changes_since(&earlier) {
            let keys =
                change.new.and_then(|table| table.columns()).into_iter().flat_map(Columns::indexes);
            let kept = Vec::from_iter(keys.map(|(_, key)| {
                ((change.id, key.to_vec()), self.get(&self.workers, change.id, key))
            }));
            let old = (change.id, Vec::new())..(change.id + 1, Vec::new());
            declared.extract_if(old, |_, _| true).for_each(drop);
            declared.extend(kept);
        }
        declared.iter().map(|((table, _), index)| (*table, index.clone())).collect()
    }

    /// The rows of a table that pass the equalities, if an index can give them promptly.
    pub fn look_up(
        &self,
        table: &Object,
        equalities: &[Equality],
        state: &CatalogSnapshot,
        may_wait: bool,
    ) -> Option<ArrangedRows> {
        let columns = table.columns()?;
        let is_given = |id: &u32| equalities.iter().any(|(column, _)| columns.ids[*column] == *id);
        let keys = columns.indexes().map(|(_, key)| key).filter(|key| key.iter().all(is_given));
        let index = match keys.max_by_key(|key| key.len()) {
            Some(key) => self.declared.lock().get(&(table.id, key.to_vec()))?.clone(),
            None => self
                .demands
                .lock()
                .get(&table.id)?
                .index
                .clone()
                .filter(|it| it.name.1.iter().all(is_given))?,
        };
        let wanted = index.wanted(state, &columns.ids).ok()?;
        // A transaction's own changes are in no index.
        wanted.log.changes_after(state.snapshot.time).is_empty().then_some(())?;
        let view =
            if may_wait { index.view_if_quick(&wanted) } else { index.view_if_current(&wanted) }?;
        view.look_up(&columns.ids, equalities).ok()
    }

    pub fn all(&self) -> Vec<Arc<Index>> {
        self.all.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Describes the indexes that have been built.
    pub fn facts(&self) -> Vec<IndexFacts> {
        let declared: BTreeSet<IndexName> = self.declared.lock().keys().cloned().collect();
        let (demanded, all) = (self.demanded(), Vec::from_iter(self.all.lock().values().cloned()));
        let facts = |index: &Weak<Index>| {
            let holders = index.strong_count();
            let index = index.upgrade()?;
            let Version { view, position } = index.latest.lock().clone()?;
            let is_declared = index.workers.warehouse.is_none() && declared.contains(&index.name);
            let is_demanded = demanded.iter().any(|(_, other)| Arc::ptr_eq(other, &index));
            // The list of those in demand holds each once more.
            let others = usize::from(is_declared) + 2 * usize::from(is_demanded);
            Some(IndexFacts {
                warehouse: index.workers.warehouse,
                table: index.name.0,
                key: index.name.1.clone(),
                columns: view.columns.to_vec(),
                joins: holders.saturating_sub(others) as u64,
                size: view.size(),
                position: position.split().0,
            })
        };
        all.iter().filter_map(facts).collect()
    }
}

impl Index {
    /// The table as it is in `state`, or was at an earlier `time`, with at least the columns that have these ids.
    pub fn at(
        &self,
        state: &CatalogSnapshot,
        time: Timestamp,
        ids: &[u32],
        activity: &Activity,
    ) -> Result<IndexView> {
        let mut wanted = self.wanted(state, ids)?;
        if time < wanted.position.time {
            wanted.position = time.into();
        }
        if let Some(view) = self.view_if_current(&wanted) {
            return Ok(view);
        }
        let mut slot = loop {
            match self.dataflow.try_lock_for(CANCEL_CHECK_INTERVAL) {
                Some(slot) => break slot,
                None => activity.check()?,
            }
        };
        if let Some(view) = self.view_if_current(&wanted) {
            return Ok(view);
        }
        slot.take_if(|(dataflow, _)| !dataflow.is_running());
        if slot.is_none()
            && let Err(error) = self.restore(&mut slot, &wanted, activity)
        {
            activity.check()?;
            if error.code() == Code::Unavailable {
                return Err(error);
            }
            tracing::warn!("an index is built anew, since its checkpoint is of no use: {error}");
            self.checkpoints
                .retain(|name| error.code() == Code::Io || *name != self.checkpoint_name());
        }
        match self.catch_up_feeds(&wanted, &slot) {
            Some((columns, feeds)) => {
                self.feed(&mut slot, columns, wanted.position.clone(), feeds, activity)
            }
            None => self.build(&mut slot, &wanted, activity),
        }
    }

    pub fn checkpoint_name(&self) -> (Id, String) {
        (
            self.name.0,
            format!("{}{:?}", Self::checkpoint_prefix(self.workers.warehouse), self.name.1),
        )
    }

    /// The prefix of the checkpoint names of a warehouse's indexes.
    pub fn checkpoint_prefix(warehouse: Option<Id>) -> String {
        warehouse.map_or("index ".to_owned(), |id| format!("index in {id} "))
    }

    pub fn save_if_due(&self, request: &CheckpointRequest) -> Result<()> {
        self.checkpoints.save(self.checkpoint_name(), request, || {
            let slot = self.dataflow.try_lock_for(LOOKUP_TIMEOUT);
            let dataflow = slot
                .iter()
                .flat_map(|slot| slot.iter())
                .map(|(dataflow, _)| dataflow)
                .find(|dataflow| dataflow.is_due_a_checkpoint(request));
            let Some((dataflow, Version { view, position })) =
                dataflow.zip(self.latest.lock().clone())
            else {
                return Ok(None);
            };
            let (position, unpublished) = position.split();
            if !unpublished.is_empty() {
                return Ok(None);
            }
            let facts: ResumePoint = (view.columns.to_vec(), view.schema().clone(), position);
            Ok(Some((dataflow.clone(), dataflow.hold()?, facts)))
        })
    }

    /// Starts from its checkpoint, if it has a usable one.
    fn restore(&self, slot: &mut Slot, wanted: &IndexTarget, activity: &Activity) -> Result<()> {
        let serves = |(_, (columns, layout, position)): &(SavedState, ResumePoint)| {
            wanted.is_covered_by(columns, layout) && wanted.log.since() <= *position
        };
        let Some((saved, (columns, _, position))) =
            self.checkpoints.find(&self.checkpoint_name()).filter(serves)
        else {
            return Ok(());
        };
        *slot = Some((self.install(&columns, Some(saved), wanted, activity)?, 1));
        self.feed(slot, columns.into(), position.into(), Vec::new(), activity).map(drop)
    }

    pub fn size(&self) -> Size {
        self.latest.lock().as_ref().map(|latest| latest.view.size()).unwrap_or_default()
    }

    fn view_if_quick(&self, wanted: &IndexTarget) -> Option<IndexView> {
        self.view_if_current(wanted).or_else(|| {
            self.serving(wanted)?;
            let mut slot = self.dataflow.try_lock_for(LOOKUP_TIMEOUT)?;
            self.view_if_current(wanted).or_else(|| {
                let is_short = |feeds: &[Feed]| {
                    feeds.iter().map(|feed| feed.part.rows()).sum::<u64>() <= LOOKUP_BACKLOG
                };
                let (columns, feeds) =
                    self.catch_up_feeds(wanted, &slot).filter(|(_, feeds)| is_short(feeds))?;
                self.feed(&mut slot, columns, wanted.position.clone(), feeds, &Activity::default())
                    .ok()
            })
        })
    }

    fn wanted<'a>(&self, state: &'a CatalogSnapshot, ids: &'a [u32]) -> Result<IndexTarget<'a>> {
        let columns = state
            .objects
            .by_id(self.name.0)
            .and_then(|table| table.columns())
            .ok_or_else(dropped)?;
        let log = state.snapshot.log(self.name.0)?;
        let time = log.last_change().unwrap_or(0).min(state.snapshot.time);
        let position = Position { time, unpublished: log.unpublished().cloned() };
        Ok(IndexTarget { columns, ids, log, position })
    }

    fn serving(&self, wanted: &IndexTarget) -> Option<Version> {
        self.latest.lock().clone().filter(|Version { view, .. }| {
            wanted.is_covered_by(&view.columns, view.schema()) && !view.is_lost()
        })
    }

    fn view_if_current(&self, wanted: &IndexTarget) -> Option<IndexView> {
        self.serving(wanted)
            .filter(|latest| latest.position.time == wanted.position.time)
            .map(|latest| latest.view)
    }

    /// The index's columns and the changes that bring it to `wanted`, or `None` if it must be
    /// rebuilt.
    fn catch_up_feeds(&self, wanted: &IndexTarget, slot: &Slot) -> Option<(Arc<[u32]>, Vec<Feed>)> {
        slot.as_ref().filter(|(dataflow, _)| dataflow.is_running())?;
        let Version { view, position } = self.serving(wanted)?;
        let between = |log: &Log, after, through| {
            (log.since() <= after).then(|| log.changes_between(after, through))
        };
        let ((from, undone), (to, added)) = (position.split(), wanted.position.split());
        let parts = if from <= to {
            between(wanted.log, from, to)?
        } else {
            let present = self.catalog.state();
            let present = self.wanted(&present, wanted.ids).ok()?;
            self.serving(&present)?;
            between(present.log, to, from)?
        };
        let steps = [(undone, true), (parts, from > to), (added, false)].into_iter();
        let all = steps.flat_map(|(parts, is_undone)| feeds(parts, view.schema(), is_undone));
        Some((view.columns.clone(), all.collect()))
    }

    /// Builds the index from scratch. It keeps the columns that it had, since other readers will
    /// want them again.
    fn build(
        &self,
        slot: &mut Slot,
        wanted: &IndexTarget,
        activity: &Activity,
    ) -> Result<IndexView> {
        let had = self.latest.lock().take().map(|latest| latest.view.columns).unwrap_or_default();
        *slot = None;
        let is_kept =
            |id: &u32| [&had[..], wanted.ids, &self.name.1].iter().any(|ids| ids.contains(id));
        let columns: Vec<u32> = wanted.columns.ids.iter().copied().filter(is_kept).collect();
        *slot = Some((self.install(&columns, None, wanted, activity)?, 0));
        let feeds = feeds(
            wanted.log.parts_at(wanted.position.time),
            &wanted.columns.layout_of(&columns),
            false,
        );
        self.feed(slot, columns.into(), wanted.position.clone(), feeds, activity)
    }

    fn install(
        &self,
        columns: &[u32],
        saved: Option<SavedState>,
        wanted: &IndexTarget,
        activity: &Activity,
    ) -> Result<Arc<Dataflow>> {
        let (table, key) = &self.name;
        let key = key
            .iter()
            .map(|id| columns.iter().position(|column| column == id).ok_or_else(dropped))
            .collect::<Result<_>>()?;
        let operator = Operator::Scan {
            table: *table,
            name: String::new(),
            columns: columns.to_vec(),
            key: None,
        };
        let plan = Plan {
            nodes: vec![Node {
                operator,
                schema: wanted.columns.layout_of(columns),
                append_only: false,
                is_in_loop: false,
            }],
            is_write_only: false,
        };
        let spec = DataflowSpec {
            plan: Arc::new(plan),
            index_key: Some(key),
            start: 1,
            saved,
            spool: None,
            input_rows: wanted.log.rows().max(0) as u64,
        };
        self.workers.install(spec, activity).map(Arc::new)
    }

    /// A failure drops the dataflow, and the index is rebuilt at its next update.
    fn feed(
        &self,
        slot: &mut Slot,
        columns: Arc<[u32]>,
        position: Position,
        feeds: Vec<Feed>,
        activity: &Activity,
    ) -> Result<IndexView> {
        let (dataflow, last) = slot.take().expect("it has been built");
        dataflow.refresh(
            &RefreshContext { time: last + 1, ..RefreshContext::default() },
            feeds,
            &|_, _, _| unreachable!("an index has no lookup"),
            activity,
        )?;
        dataflow.publish(last + 1);
        let view = dataflow.index_view(last + 1, columns);
        *slot = Some((dataflow, last + 1));
        let _old = self.latest.lock().replace(Version { view: view.clone(), position });
        Ok(view)
    }
}

impl IndexTarget<'_> {
    /// Whether these are all the wanted columns, and none that has been dropped or changed.
    fn is_covered_by(&self, columns: &[u32], layout: &SchemaRef) -> bool {
        self.ids.iter().all(|id| columns.contains(id)) && self.columns.layout_of(columns) == *layout
    }
}

fn feeds(parts: Vec<Part>, layout: &SchemaRef, is_undone: bool) -> Vec<Feed> {
    let feed = |part| Feed::new(0, layout, part, &Default::default()).undone_if(is_undone);
    parts.into_iter().map(feed).collect()
}
