//! Turns what a refresh has computed into the changes to store, and counts them.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::row::RowConverter;
use tidewell_dataflow::resources::Resources;
use tidewell_dataflow::{ArrangedRows, net};
use tidewell_sql::binder::Region;
use tidewell_sql::functions::{SortKey, row_converter};
use tidewell_storage::activity::Activity;
use tidewell_storage::{Batches, HiddenColumns, Part, Rows, Timestamp};
use tidewell_types::Result;

use super::recomputing::selected;

/// The frozen rows, as they are at one time.
#[derive(Clone, Copy)]
pub struct Frozen<'a>(pub &'a Region, pub Timestamp);

/// A plan's output that is not stored yet.
pub enum Computed {
    /// The net change since its dataflow last published.
    Changes(ArrangedRows),
    /// All the rows of a FULL table.
    Rows(Batches<Rows>),
}

/// The changes to store, which can be read more than once.
pub struct Delta<'a> {
    pub changes: ArrangedRows,
    pub left_out: Option<Frozen<'a>>,
}

/// Counts the rows inserted, updated and deleted. An update is a deletion and an insertion with one key.
pub struct ChangeCounts<'a> {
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
        Ok(Self { changes: net(signed, layout, resources)?, left_out: None })
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<Rows>> {
        self.changes.all_rows().map(|rows| unfrozen(rows, self.left_out))
    }
}

impl<'a> ChangeCounts<'a> {
    pub fn new(layout: &SchemaRef, key: Option<&'a [usize]>) -> Result<Self> {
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

    pub fn add(&mut self, rows: &Rows) -> Result<()> {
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

    pub fn finish(self) -> [u64; 3] {
        let ([inserted, deleted], [mut added, mut removed]) = (self.totals, self.key_hashes);
        removed.sort_unstable();
        added.retain(|hash| removed.binary_search(hash).is_ok());
        let updated = added.len().min(removed.len()) as u64;
        [inserted - updated, updated, deleted - updated]
    }
}
