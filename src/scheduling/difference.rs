//! Turns what a refresh has computed into the changes to store, and counts them.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::row::RowConverter;
use hashbrown::HashMap;
use tidewell_sql::binder::Region;
use tidewell_sql::functions::{SortKey, row_converter};

use crate::activity::Activity;
use crate::error::Result;
use crate::storage::{Hidden, LATEST, Log, Rows, Timestamp};

const BATCH_ROWS: usize = 4096;

/// The frozen rows, as they are at one time.
#[derive(Clone, Copy)]
pub struct Frozen<'a>(pub &'a Region, pub Timestamp);

impl Frozen<'_> {
    pub fn leave_out(self, rows: Rows) -> Result<Rows> {
        let spared: BooleanArray = self.0.spares(&rows.batch, self.1)?;
        rows.take(spared.values().set_indices_u32().collect())
    }
}

fn converter(layout: &SchemaRef, columns: &[usize]) -> Result<RowConverter> {
    let order: Vec<SortKey> = columns.iter().copied().map(SortKey::ascending).collect();
    Ok(row_converter(&order, |column| layout.field(column).data_type())?)
}

/// The changes that turn the stored rows into the computed ones. Stored rows that are `kept` stay.
pub fn difference(
    computed: impl Iterator<Item = Result<Rows>>,
    (stored, layout): (&Log, &SchemaRef),
    kept: Option<Frozen>,
    activity: &Activity,
) -> Result<Vec<Rows>> {
    let converter = converter(layout, &(0..layout.fields().len()).collect::<Vec<_>>())?;
    let mut counts: HashMap<Vec<u8>, i64> = HashMap::new();
    let old = stored.parts_at(LATEST).into_iter().flat_map(|part| part.read(layout, Hidden::DIFFS));
    let old =
        old.map(|rows| kept.into_iter().try_fold(rows?, |rows, frozen| frozen.leave_out(rows)));
    for (rows, sign) in computed.map(|rows| (rows, 1)).chain(old.map(|rows| (rows, -1))) {
        let rows = activity.check().and(rows)?;
        for (index, row) in converter.convert_columns(rows.batch.columns())?.iter().enumerate() {
            *counts.entry_ref(row.data()).or_default() += sign * rows.diff(index);
        }
    }
    let changed: Vec<(Vec<u8>, i64)> =
        counts.into_iter().filter(|(_, count)| *count != 0).collect();
    let parser = converter.parser();
    let decode = |changed: &[(Vec<u8>, i64)]| {
        let columns = converter.convert_rows(changed.iter().map(|(row, _)| parser.parse(row)))?;
        let batch = RecordBatch::try_new(layout.clone(), columns)?;
        Ok(Rows { diffs: Some(changed.iter().map(|(_, count)| *count).collect()), ..batch.into() })
    };
    changed.chunks(BATCH_ROWS).map(decode).collect()
}

/// The rows inserted, updated and deleted. An update is a deletion and an insertion with one `key`.
pub fn count(changes: &[Rows], layout: &SchemaRef, key: Option<&[usize]>) -> Result<[u64; 3]> {
    let diffs =
        || changes.iter().flat_map(|rows| (0..rows.batch.num_rows()).map(|row| rows.diff(row)));
    let total =
        |sign: i64| diffs().map(|diff| (sign * diff).max(0) as u64).fold(0, u64::saturating_add);
    let (inserted, deleted) = (total(1), total(-1));
    let updated = match key {
        Some([]) => inserted.min(deleted),
        Some(key) if inserted > 0 && deleted > 0 => {
            let converter = converter(layout, key)?;
            let encode =
                |rows: &Rows| converter.convert_columns(rows.batch.project(key)?.columns());
            let keys = changes.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
            let mut sides: HashMap<&[u8], [bool; 2]> = HashMap::new();
            for (key, diff) in keys.iter().flatten().zip(diffs()) {
                sides.entry(key.data()).or_default()[usize::from(diff > 0)] = true;
            }
            sides.values().filter(|sides| **sides == [true; 2]).count() as u64
        }
        _ => 0,
    };
    Ok([inserted - updated, updated, deleted - updated])
}
