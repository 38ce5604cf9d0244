//! Keeps the small side of each lookup equal to its tables, and finds what must be read again when one changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::Array;
use arrow::compute::{SortOptions, sort_to_indices};
use datafusion::common::ScalarValue;
use tidewell_sql::plan::{Lookup, NodeId, Operator};
use tidewell_storage::Rows;
use tidewell_storage::activity::Activity;
use tidewell_storage::background::side_by_side;
use tidewell_types::cancellation::interruptible;
use tidewell_types::size::{bytes_of, widest_row};
use tidewell_types::{Bound, Code, Error, Result};

use super::key_table::KeyTable;
use super::pipeline::{Pipeline, Route, Yield};
use crate::batch::Size;
use crate::chunk::Chunk;
use crate::feeding::shared_out;
use crate::operators::Failures;
use crate::protocol::Feed;
use crate::resources::Resources;
use crate::sorter::net;

/// A column of the side stays far below the 2 GiB that Arrow can hold.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Before,
    After,
}

/// Gives all that a scan's table had before this refresh, or has after it. Rows outside the bounds may be left out.
pub type Contents<'a> = &'a dyn Fn(NodeId, Version, Vec<Bound>) -> Result<Vec<Feed>>;

pub(super) struct Side {
    pub table: KeyTable,
    pub widest_row: usize,
    /// The first error of its rows. Those that fail are left out.
    failure: Option<Error>,
    room: Room,
}

pub(super) struct SideChange {
    pub old: Arc<Side>,
    /// The new rows less the old.
    pub difference: Arc<Side>,
}

/// The sides of one refresh, by their lookups.
#[derive(Clone, Default)]
pub(crate) struct KeyTables {
    pub(super) sides: BTreeMap<NodeId, Arc<Side>>,
    pub(super) changes: BTreeMap<NodeId, Arc<SideChange>>,
}

pub(crate) struct SmallSides {
    pipeline: Arc<Pipeline>,
    resources: Arc<Resources>,
    /// It is empty until a refresh needs them.
    current: KeyTables,
    /// The dataflow has been fed, or was restored.
    has_rows: bool,
    /// The rows that changes to the sides have made it read, since they were last taken.
    pub reread_rows: u64,
}

/// A part of the memory that all small sides share.
struct Room(Arc<Resources>, AtomicU64);

impl Room {
    fn grow(&self, bytes: usize) -> Result<()> {
        let (limit, bytes) = (self.0.settings.memory_limit, bytes as u64);
        let all = self.0.small_side_bytes.fetch_add(bytes, Relaxed) + bytes;
        let own = self.1.fetch_add(bytes, Relaxed) + bytes;
        let fits = own <= MAX_BYTES.min(limit / 16) && all <= limit / 4;
        fits.then_some(())
            .ok_or_else(|| Error::new(Code::OutOfMemory, "the small side of a join is too large"))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.small_side_bytes.fetch_sub(*self.1.get_mut(), Relaxed);
    }
}

impl KeyTables {
    pub(super) fn side(&self, lookup: NodeId, is_old: bool) -> &Arc<Side> {
        self.changes
            .get(&lookup)
            .filter(|_| is_old)
            .map_or(&self.sides[&lookup], |change| &change.old)
    }
}

impl SmallSides {
    pub(crate) fn new(
        pipeline: Arc<Pipeline>,
        resources: Arc<Resources>,
        is_restored: bool,
    ) -> Self {
        Self {
            pipeline,
            resources,
            current: KeyTables::default(),
            has_rows: is_restored,
            reread_rows: 0,
        }
    }

    /// Brings the sides up to `feeds`, and leaves in that what the workers are to read.
    pub(crate) fn prepare(
        &mut self,
        feeds: &mut Vec<Feed>,
        contents: Contents,
        activity: &Activity,
    ) -> Result<Arc<KeyTables>> {
        let (plan, mut new) = (self.pipeline.plan.clone(), KeyTables::default());
        let (had_rows, mut replays) = (std::mem::replace(&mut self.has_rows, true), Vec::new());
        if had_rows && feeds.is_empty() {
            return Ok(Arc::default());
        }
        for (id, lookup) in plan.lookups() {
            if !had_rows {
                new.sides.insert(id, self.load(lookup, Version::After, &new, contents, activity)?);
                continue;
            } else if !self.current.sides.contains_key(&id) {
                let old = self.load(lookup, Version::Before, &self.current, contents, activity)?;
                self.current.sides.insert(id, old);
            }
            let (old, below) = (
                self.current.sides[&id].clone(),
                plan.upstream([lookup.side.node], Operator::inputs),
            );
            if !feeds.iter().any(|feed| below[feed.scan]) {
                new.sides.insert(id, old);
                continue;
            }
            let side = self.load(lookup, Version::After, &new, contents, activity)?;
            let signed = [(&side, 1), (&old, -1)]
                .map(|(side, sign)| (side.table.rows.clone().into_rows(), sign));
            let difference = self.side_of(lookup, self.netted(lookup, signed)?, None)?;
            self.reread_rows += side.table.rows.len() as u64;
            if difference.table.rows.len() > 0 && self.pipeline.main.passes[id] {
                replays.extend(self.replay(id, lookup, &difference, contents)?);
            }
            new.sides.insert(id, side);
            new.changes.insert(id, Arc::new(SideChange { old, difference }));
        }
        let is_scan = |feed: &Feed| matches!(plan.nodes[feed.scan].operator, Operator::Scan { .. });
        feeds.retain(|feed| self.pipeline.main.passes[feed.scan] || !is_scan(feed));
        self.reread_rows += replays.iter().map(|feed| feed.part.rows()).sum::<u64>();
        feeds.extend(replays);
        self.current.sides.clone_from(&new.sides);
        Ok(Arc::new(new))
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = Error> {
        self.current.sides.values().filter_map(|side| side.failure.clone())
    }

    pub(crate) fn sizes(&self) -> impl Iterator<Item = (NodeId, Size)> {
        let size = |side: &Side| Size {
            rows: side.table.rows.len() as u64,
            bytes: side.room.1.load(Relaxed),
        };
        self.current.sides.iter().map(move |(id, side)| (*id, size(side)))
    }

    fn scans_on<'a>(&'a self, route: &'a Route) -> impl Iterator<Item = NodeId> + 'a {
        let is_scan =
            |id: &NodeId| matches!(self.pipeline.plan.nodes[*id].operator, Operator::Scan { .. });
        (0..route.passes.len()).filter(|id| route.passes[*id]).filter(is_scan)
    }

    /// `inner` has the sides of the lookups within this one's.
    fn load(
        &self,
        lookup: &Lookup,
        version: Version,
        inner: &KeyTables,
        contents: Contents,
        activity: &Activity,
    ) -> Result<Arc<Side>> {
        let (route, mut feeds) =
            (Arc::new(Route::to(&[lookup.side.node], &self.pipeline.plan)), Vec::new());
        for scan in self.scans_on(&route) {
            feeds.extend(contents(scan, version, Vec::new())?);
        }
        let (inner, room) = (Arc::new(inner.clone()), Room(self.resources.clone(), 0.into()));
        let read = |feeds| {
            let (mut rows, mut failures) = (Vec::new(), Failures::default());
            for next in self.pipeline.pass_along(route.clone(), feeds, 0, inner.clone()) {
                match activity.check().and(next)? {
                    Yield::Read(_) => {}
                    Yield::Rows(_, chunk) => {
                        room.grow(bytes_of(chunk.batch.columns()) + size_of_val(&chunk.diffs[..]))?;
                        rows.push(chunk.into_rows());
                    }
                    Yield::Failure(((error, _), _, diff)) => failures.add(error, diff),
                }
            }
            Ok((rows, failures))
        };
        let shares = shared_out(feeds, self.resources.settings.workers).into_iter();
        let (mut rows, mut failures) = (Vec::new(), Failures::default());
        for share in
            side_by_side(shares.filter(|it| !it.is_empty()), |it| interruptible(|| read(it)))?
        {
            rows.extend(share.0);
            failures.extend(share.1);
        }
        if rows.iter().flat_map(|rows| &rows.diffs).flatten().any(|diff| *diff <= 0) {
            rows = self.netted(lookup, rows.into_iter().map(|rows| (rows, 1)))?;
        }
        drop(room);
        self.side_of(lookup, rows, failures.first())
    }

    fn netted(
        &self,
        lookup: &Lookup,
        signed: impl IntoIterator<Item = (Rows, i64)>,
    ) -> Result<Vec<Rows>> {
        let schema = &self.pipeline.plan.nodes[lookup.side.node].schema;
        net(signed.into_iter().map(Ok), schema, &self.resources)?.all_rows().collect()
    }

    fn side_of(
        &self,
        lookup: &Lookup,
        rows: Vec<Rows>,
        failure: Option<Error>,
    ) -> Result<Arc<Side>> {
        let rows =
            Rows::concatenated(&self.pipeline.plan.nodes[lookup.side.node].schema, &{ rows })?;
        let widest_row = widest_row(rows.batch.columns());
        let table =
            KeyTable::new(Chunk::from_rows(0, rows), &lookup.side.keys, lookup.nulls_match)?;
        let room = Room(self.resources.clone(), 0.into());
        room.grow(table.byte_count())?;
        Ok(Arc::new(Side { table, widest_row, failure, room }))
    }

    /// The old rows of the lookup's input, at least those within the range of the keys that have changed.
    fn replay(
        &self,
        id: NodeId,
        lookup: &Lookup,
        difference: &Side,
        contents: Contents,
    ) -> Result<Vec<Feed>> {
        let (plan, mut feeds) = (&self.pipeline.plan, Vec::new());
        let bound = |scan: NodeId, (key, side_key): (&usize, &usize)| {
            let (_, column) =
                plan.stored_column(lookup.input.node, *key).filter(|it| it.0 == scan)?;
            let keys = difference.table.rows.batch.column(*side_key);
            // Only these types are known to sort as they are stored.
            let is_ordered = keys.data_type().is_primitive() || keys.data_type().is_string();
            let end = |descending| {
                let first = sort_to_indices(
                    keys,
                    Some(SortOptions { descending, nulls_first: false }),
                    Some(1),
                );
                ScalarValue::try_from_array(keys, first.ok()?.value(0) as usize).ok()
            };
            (is_ordered && keys.null_count() == 0).then(|| Bound {
                column,
                low: end(false),
                high: end(true),
                allows_null: false,
            })
        };
        for scan in self.scans_on(&Route::to(&[lookup.input.node], plan)) {
            let keys = lookup.input.keys.iter().zip(&lookup.side.keys);
            let old = contents(
                scan,
                Version::Before,
                keys.filter_map(|keys| bound(scan, keys)).collect(),
            )?;
            feeds.extend(old.into_iter().map(|feed| Feed { replays: Some(id), ..feed }));
        }
        Ok(feeds)
    }
}
