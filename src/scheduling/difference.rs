//! Turns what a refresh has computed into the changes to store, and counts them.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::row::RowConverter;
use tidewell_dataflow::resources::Resources;
use tidewell_dataflow::{Changes, net};
use tidewell_sql::binder::Region;
use tidewell_sql::functions::{SortKey, row_converter};
use tidewell_storage::activity::Activity;
use tidewell_storage::background::side_by_side;
use tidewell_storage::{Batches, HiddenColumns, Part, Rows, Store, Timestamp, Written};
use tidewell_types::Result;

use super::recomputing::selected;

/// A worker's share of the changes is written by a thread of its own if it has so many rows.
const ROWS_FOR_A_THREAD: u64 = 1 << 13;

/// The frozen rows, as they are at one time.
#[derive(Clone, Copy)]
pub struct Frozen<'a>(pub &'a Region, pub Timestamp);

/// A plan's output that is not stored yet.
pub enum Computed {
    /// The net change since its dataflow last published.
    Changes(Changes),
    /// All the rows of a FULL table.
    Rows(Batches<Rows>),
}

/// The changes to store, which can be read more than once.
pub struct Delta<'a> {
    pub changes: Changes,
    pub left_out: Option<Frozen<'a>>,
}

/// Counts the rows inserted, updated and deleted. An update is a deletion and an insertion with one key.
struct ChangeCounts<'a> {
    key: Option<(&'a [usize], RowConverter)>,
    /// The number of insertions, and the number of deletions.
    totals: [u64; 2],
    key_hashes: [Vec<u64>; 2],
}

/// Leaves out the rows that are frozen.
pub fn unfrozen(rows: Result<Rows>, frozen: Option<Frozen>) -> Result<Rows> {
    let Some(Frozen(region, time)) = frozen else { return rows };
    let rows = rows?;
    let spared = region.spares(&rows.batch, time)?;
    selected(rows, &spared)
}

impl Computed {
    pub fn rows(self) -> Batches<Rows> {
        match self {
            Self::Changes(changes) => changes.all_rows(),
            Self::Rows(rows) => rows,
        }
    }
}

impl Delta<'_> {
    /// The computed rows minus the stored rows. Stored rows in the `kept` frozen region are left
    /// alone.
    pub fn between(
        computed: impl Iterator<Item = Result<Rows>>,
        stored: Vec<Part>,
        layout: &SchemaRef,
        kept: Option<Frozen>,
        resources: &Arc<Resources>,
        activity: &Activity,
    ) -> Result<Self> {
        let old = stored.into_iter().flat_map(|part| part.read(layout, HiddenColumns::DIFFS));
        let signed =
            computed.map(|rows| (rows, 1)).chain(old.map(|rows| (unfrozen(rows, kept), -1)));
        let signed = signed.map(|(rows, sign)| Ok((activity.check().and(rows)?, sign)));
        Ok(Self { changes: Changes::Arranged(net(signed, layout, resources)?), left_out: None })
    }

    /// Writes the changes, and counts the rows inserted, updated and deleted. Updates are told by `key`.
    pub fn write(
        &self,
        store: &Store,
        layout: &SchemaRef,
        key: Option<&[usize]>,
        activity: &Activity,
    ) -> Result<(Written, [u64; 3])> {
        let (mut written, mut counts) = (Written::default(), ChangeCounts::new(layout, key)?);
        let shares: Vec<Batches<Rows>> = match &self.changes {
            Changes::Spooled(spooled)
                if let (Some((files, rest)), None) = (spooled.files_for(layout), self.left_out) =>
            {
                let mut writer = store.writer(layout, HiddenColumns::DIFFS);
                rest.iter().try_for_each(|rows| writer.push(rows.clone()))?;
                written = files;
                written.extend(writer.finish()?);
                return Ok((written, [spooled.totals[0], 0, spooled.totals[1]]));
            }
            Changes::Arranged(rows) if rows.share_sizes().all(|size| size >= ROWS_FOR_A_THREAD) => {
                let count = rows.share_sizes().count();
                (0..count).map(|index| rows.share(index, count)).collect()
            }
            changes => vec![changes.all_rows()],
        };
        let write = |share: Batches<Rows>| {
            let mut counts = ChangeCounts::new(layout, key)?;
            let mut writer = store.writer(layout, HiddenColumns::DIFFS);
            for rows in share {
                let rows = unfrozen(activity.check().and(rows), self.left_out)?;
                counts.add(&rows)?;
                writer.push(rows)?;
            }
            Ok((writer.finish()?, counts))
        };
        for (share, more) in side_by_side(shares, write)? {
            written.extend(share);
            counts.extend(more);
        }
        Ok((written, counts.finish()))
    }
}

impl<'a> ChangeCounts<'a> {
    fn new(layout: &SchemaRef, key: Option<&'a [usize]>) -> Result<Self> {
        let with_converter = |key: &'a [usize]| {
            let order: Vec<SortKey> = key.iter().copied().map(SortKey::ascending).collect();
            row_converter(&order, |column| layout.field(column).data_type())
                .map(|converter| (key, converter))
        };
        Ok(Self {
            key: key.map(with_converter).transpose()?,
            totals: [0; 2],
            key_hashes: Default::default(),
        })
    }

    fn add(&mut self, rows: &Rows) -> Result<()> {
        let keys = match &self.key {
            Some((key @ [_, ..], converter)) => {
                Some(converter.convert_columns(rows.batch.project(key)?.columns())?)
            }
            _ => None,
        };
        for row in 0..rows.batch.num_rows() {
            let (side, hasher) =
                (usize::from(rows.diff(row) < 0), foldhash::quality::FixedState::default());
            self.totals[side] = self.totals[side].saturating_add(rows.diff(row).unsigned_abs());
            if self.key.is_some() {
                self.key_hashes[side]
                    .push(keys.as_ref().map_or(0, |keys| hasher.hash_one(keys.row(row).data())));
            }
        }
        Ok(())
    }

    fn extend(&mut self, other: Self) {
        for (side, hashes) in other.key_hashes.into_iter().enumerate() {
            self.totals[side] = self.totals[side].saturating_add(other.totals[side]);
            self.key_hashes[side].extend(hashes);
        }
    }

    fn finish(self) -> [u64; 3] {
        let ([inserted, deleted], [mut added, removed]) = (self.totals, self.key_hashes);
        let is_removed: foldhash::HashSet<u64> = removed.iter().copied().collect();
        added.retain(|hash| is_removed.contains(hash));
        let updated = added.len().min(removed.len()) as u64;
        [inserted - updated, updated, deleted - updated]
    }
}
