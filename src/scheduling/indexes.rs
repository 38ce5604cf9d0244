//! A table's rows by a key, kept once for all the joins and lookups that want them so.
//!
//! An index is a dataflow with a timeline of its own. Whoever needs it brings it to the state of the table
//! that they are reading, by feeding it the changes since or taking back those that came after, and
//! leaves with a snapshot. So its readers may have any lags, and none holds it back. Each warehouse has indexes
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
use tidewell_storage::{Id, Log, Part, Timestamp, dropped};
use tidewell_types::{Code, Result};

use crate::catalog::{Catalog, CatalogSnapshot, Columns, Object};

/// A lookup turns to storage if it would wait longer than this, or have to feed more rows than this.
const LOOKUP_PATIENCE: Duration = Duration::from_millis(200);
const LOOKUP_BACKLOG: u64 = 1 << 17;

/// A table, and the ids of a key's columns.
type Name = (Id, Vec<u32>);
/// An index's dataflow, with its last time.
type Slot = Option<(Arc<Dataflow>, Timestamp)>;
/// What a checkpoint says of an index: the ids of its columns, their layout, and its position.
type Resumption = (Vec<u32>, SchemaRef, Timestamp);

type Filtered = ((u64, Name), Id, Weak<Plan>);

pub struct Indexes {
    catalog: Arc<Catalog>,
    workers: Arc<Workers>,
    checkpoints: Arc<Checkpoints>,
    /// Each after the id of its workers.
    all: Mutex<BTreeMap<(u64, Name), Weak<Index>>>,
    /// Those of CREATE INDEX, which live with no reader.
    declared: Mutex<BTreeMap<Name, Arc<Index>>>,
    /// The dynamic tables that arrange just the rows that pass a filter, for as long as their plans live.
    filtered: Mutex<Vec<Filtered>>,
}

pub struct Index {
    name: Name,
    catalog: Arc<Catalog>,
    workers: Arc<Workers>,
    checkpoints: Arc<Checkpoints>,
    latest: Mutex<Option<Version>>,
    /// It is locked while the index moves.
    dataflow: Mutex<Slot>,
}

#[derive(Clone)]
struct Version {
    view: IndexView,
    /// The time of the table's that it is at.
    position: Timestamp,
}

/// The state of a table that a reader wants.
struct IndexTarget<'a> {
    columns: &'a Columns,
    ids: &'a [u32],
    log: &'a Log,
    position: Timestamp,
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
    /// Each after its join.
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
        let (all, declared, filtered) = Default::default();
        Self { catalog, workers, checkpoints, all, declared, filtered }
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

    /// Settles which sides of a dynamic table's plan are shared. The rows that pass a filter may be few,
    /// so they are kept apart unless someone else has the table by that key.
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
                || columns.is_some_and(|own| own.indexes().any(|(_, key)| key == side.key))
                || all.get(&name(side)).is_some_and(|index| index.strong_count() > 0)
                || filtered.iter().any(|(own, other, _)| *own == name(side) && *other != reader)
        };
        plan.share(is_shared);
        let apart: Vec<_> = plan
            .stored_sides()
            .iter()
            .filter(|(_, side)| !is_shared(side))
            .map(|(_, side)| name(side))
            .collect();
        let plan = Arc::new(plan);
        filtered.extend(apart.into_iter().map(|name| (name, reader, Arc::downgrade(&plan))));
        plan
    }

    /// Keeps just the indexes that the catalog declares, and gives them with their tables.
    pub fn declared(&self) -> Vec<(Id, Arc<Index>)> {
        let mut declared = self.declared.lock();
        let objects = self.catalog.objects();
        let names = objects.iter().flat_map(|table| {
            table.columns().into_iter().flat_map(Columns::indexes).map(|(_, key)| (table.id, key))
        });
        *declared = names
            .map(|(table, key)| ((table, key.to_vec()), self.get(&self.workers, table, key)))
            .collect();
        declared.iter().map(|((table, _), index)| (*table, index.clone())).collect()
    }

    /// The rows of a table that pass the equalities, if a declared index can give them promptly.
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
        let name = (table.id, keys.max_by_key(|key| key.len())?.to_vec());
        let index = self.declared.lock().get(&name)?.clone();
        let wanted = index.wanted(state, &columns.ids).ok()?;
        // A transaction's own changes are in no index.
        wanted.log.changes_after(state.snapshot.time).is_empty().then_some(())?;
        let view = if may_wait { index.promptly(&wanted) } else { index.unchanged(&wanted) }?;
        view.look_up(&columns.ids, equalities).ok()
    }

    pub fn all(&self) -> Vec<Arc<Index>> {
        self.all.lock().values().filter_map(Weak::upgrade).collect()
    }
    /// Of those that are built.
    pub fn facts(&self) -> Vec<IndexFacts> {
        let declared: BTreeSet<Name> = self.declared.lock().keys().cloned().collect();
        let all: Vec<_> = self.all.lock().values().cloned().collect();
        let facts = |index: &Weak<Index>| {
            let holders = index.strong_count();
            let index = index.upgrade()?;
            let Version { view, position } = index.latest.lock().clone()?;
            let is_declared = index.workers.warehouse.is_none() && declared.contains(&index.name);
            Some(IndexFacts {
                warehouse: index.workers.warehouse,
                table: index.name.0,
                key: index.name.1.clone(),
                columns: view.columns.to_vec(),
                joins: holders.saturating_sub(is_declared.into()) as u64,
                size: view.size(),
                position,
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
        wanted.position = wanted.position.min(time);
        if let Some(view) = self.unchanged(&wanted) {
            return Ok(view);
        }
        let mut slot = loop {
            match self.dataflow.try_lock_for(CANCEL_CHECK_INTERVAL) {
                Some(slot) => break slot,
                None => activity.check()?,
            }
        };
        if let Some(view) = self.unchanged(&wanted) {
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
        match self.way_to(&wanted, &slot) {
            Some((columns, feeds)) => {
                self.feed(&mut slot, columns, wanted.position, feeds, activity)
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

    /// How the names of a warehouse's start.
    pub fn checkpoint_prefix(warehouse: Option<Id>) -> String {
        warehouse.map_or("index ".to_owned(), |id| format!("index in {id} "))
    }

    pub fn save_if_due(&self, request: &CheckpointRequest) -> Result<()> {
        self.checkpoints.save(self.checkpoint_name(), request, || {
            let slot = self.dataflow.try_lock_for(LOOKUP_PATIENCE);
            let dataflow = slot
                .iter()
                .flat_map(|slot| slot.iter())
                .map(|(dataflow, _)| dataflow)
                .find(|own| own.is_due_a_checkpoint(request));
            let Some((dataflow, Version { view, position })) =
                dataflow.zip(self.latest.lock().clone())
            else {
                return Ok(None);
            };
            let facts: Resumption = (view.columns.to_vec(), view.schema().clone(), position);
            Ok(Some((dataflow.clone(), dataflow.hold()?, facts)))
        })
    }

    /// Starts from its checkpoint, if it has one that serves.
    fn restore(&self, slot: &mut Slot, wanted: &IndexTarget, activity: &Activity) -> Result<()> {
        let serves = |(_, (columns, layout, position)): &(SavedState, Resumption)| {
            wanted.has_use_for(columns, layout) && wanted.log.since() <= *position
        };
        let Some((saved, (columns, _, position))) =
            self.checkpoints.find(&self.checkpoint_name()).filter(serves)
        else {
            return Ok(());
        };
        *slot = Some((self.install(&columns, Some(saved), wanted, activity)?, 1));
        self.feed(slot, columns.into(), position, Vec::new(), activity).map(drop)
    }
    pub fn size(&self) -> Size {
        self.latest.lock().as_ref().map(|latest| latest.view.size()).unwrap_or_default()
    }

    fn promptly(&self, wanted: &IndexTarget) -> Option<IndexView> {
        self.unchanged(wanted).or_else(|| {
            self.serving(wanted)?;
            let mut slot = self.dataflow.try_lock_for(LOOKUP_PATIENCE)?;
            self.unchanged(wanted).or_else(|| {
                let is_short = |feeds: &[Feed]| {
                    feeds.iter().map(|feed| feed.part.rows()).sum::<u64>() <= LOOKUP_BACKLOG
                };
                let (columns, feeds) =
                    self.way_to(wanted, &slot).filter(|(_, feeds)| is_short(feeds))?;
                self.feed(&mut slot, columns, wanted.position, feeds, &Activity::default()).ok()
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
        Ok(IndexTarget {
            columns,
            ids,
            log,
            position: log.last_change().unwrap_or(0).min(state.snapshot.time),
        })
    }

    fn serving(&self, wanted: &IndexTarget) -> Option<Version> {
        self.latest.lock().clone().filter(|Version { view, .. }| {
            wanted.has_use_for(&view.columns, view.schema()) && !view.is_lost()
        })
    }

    fn unchanged(&self, wanted: &IndexTarget) -> Option<IndexView> {
        self.serving(wanted)
            .filter(|latest| latest.position == wanted.position)
            .map(|latest| latest.view)
    }

    /// Its columns and the changes that bring it there, unless it must be built anew.
    fn way_to(&self, wanted: &IndexTarget, slot: &Slot) -> Option<(Arc<[u32]>, Vec<Feed>)> {
        slot.as_ref().filter(|(dataflow, _)| dataflow.is_running())?;
        let Version { view, position } = self.serving(wanted)?;
        let between = |log: &Log, after, through| {
            (log.since() <= after).then(|| log.changes_between(after, through))
        };
        let parts = if position <= wanted.position {
            between(wanted.log, position, wanted.position)?
        } else {
            let present = self.catalog.state();
            let present = self.wanted(&present, wanted.ids).ok()?;
            self.serving(&present)?;
            between(present.log, wanted.position, position)?
        };
        Some((view.columns.clone(), feeds(parts, view.schema(), position > wanted.position)))
    }

    /// It keeps the columns that it had, which other readers will want again.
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
        let feeds =
            feeds(wanted.log.parts_at(wanted.position), &wanted.columns.layout_of(&columns), false);
        self.feed(slot, columns.into(), wanted.position, feeds, activity)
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
            .map(|id| columns.iter().position(|own| own == id).ok_or_else(dropped))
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
        };
        let spec = DataflowSpec {
            plan: Arc::new(plan),
            index_key: Some(key),
            start: 1,
            saved,
            input_rows: wanted.log.rows().max(0) as u64,
        };
        self.workers.install(spec, activity).map(Arc::new)
    }

    /// After a failure it has no dataflow, and is built anew when it must next move.
    fn feed(
        &self,
        slot: &mut Slot,
        columns: Arc<[u32]>,
        position: Timestamp,
        feeds: Vec<Feed>,
        activity: &Activity,
    ) -> Result<IndexView> {
        let (dataflow, last) = slot.take().expect("it has been built");
        dataflow.refresh(
            &RefreshContext { time: last + 1, ..RefreshContext::default() },
            feeds,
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
    fn has_use_for(&self, columns: &[u32], layout: &SchemaRef) -> bool {
        self.ids.iter().all(|id| columns.contains(id)) && self.columns.layout_of(columns) == *layout
    }
}
fn feeds(parts: Vec<Part>, layout: &SchemaRef, is_undone: bool) -> Vec<Feed> {
    let feed = |part| Feed {
        scan: 0,
        layout: layout.clone(),
        part,
        pruning: Default::default(),
        is_undone,
    };
    parts.into_iter().map(feed).collect()
}
