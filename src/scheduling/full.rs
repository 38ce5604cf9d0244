//! A FULL refresh: runs the query on the batch engine, and finds what differs from the stored rows.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use tidewell_sql::functions::{SortKey, row_converter};

use crate::error::Result;
use crate::storage::{Batches, Hidden, Log, Rows};

const BATCH_ROWS: usize = 4096;

pub fn difference(computed: Batches, stored: &Log, layout: &SchemaRef) -> Result<Vec<Rows>> {
    let order: Vec<SortKey> = (0..layout.fields().len()).map(SortKey::ascending).collect();
    let converter = row_converter(&order, |column| layout.field(column).data_type())?;
    let mut counts: HashMap<Box<[u8]>, i64> = HashMap::new();
    let old = stored.changes_after(0).into_iter().flat_map(|part| part.read(layout, Hidden::DIFFS));
    for (rows, sign) in
        computed.map(|batch| (batch.map(Rows::from), 1)).chain(old.map(|rows| (rows, -1)))
    {
        let rows = rows?;
        for (index, row) in converter.convert_columns(rows.batch.columns())?.iter().enumerate() {
            *counts.entry(row.data().into()).or_default() += sign * rows.diff(index);
        }
    }
    let (changed, parser): (Vec<_>, _) =
        (counts.iter().filter(|(_, count)| **count != 0).collect(), converter.parser());
    let decode = |changed: &[(&Box<[u8]>, &i64)]| {
        let batch = RecordBatch::try_new(
            layout.clone(),
            converter.convert_rows(changed.iter().map(|(row, _)| parser.parse(row)))?,
        )?;
        Ok(Rows { diffs: Some(changed.iter().map(|(_, count)| **count).collect()), ..batch.into() })
    };
    changed.chunks(BATCH_ROWS).map(decode).collect()
}
