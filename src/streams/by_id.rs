//! The changes of a table, whose rows have ids. Only its deleted and updated rows are held in memory.

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use hashbrown::{HashMap, HashSet};
use tidewell_storage::{Batches, HiddenColumns, Part, Rows, Timestamp, net_changes};
use tidewell_types::Result;

use super::rows::Changed;

/// What happened to a row whose old values were retracted.
enum RowChange {
    Deleted(Box<[u8]>),
    Updated,
    Unchanged,
}

/// The insertions or deletions for which `pick`, given the row's position, returns
/// `Some(is_update)`.
fn picked(
    rows: Rows,
    is_insertion: bool,
    has_ids: bool,
    pick: impl Fn(usize) -> Option<bool>,
) -> Result<Changed> {
    let candidates = (0..rows.batch.num_rows()).filter(|row| (rows.diff(*row) > 0) == is_insertion);
    let (positions, is_update): (Vec<u32>, _) =
        candidates.filter_map(|row| Some((row as u32, pick(row)?))).unzip();
    let Rows { batch, ids, times, .. } = rows.take(positions)?;
    let ids = has_ids.then(|| {
        StringArray::from_iter_values(ids.unwrap_or_default().iter().map(|id| format!("{id:040x}")))
    });
    Ok(Changed {
        values: batch,
        is_insertion,
        is_update,
        times: times.unwrap_or_default().to_vec(),
        ids,
    })
}

pub fn inserted(contents: Batches<Rows>, time: Timestamp, has_ids: bool) -> Batches<Changed> {
    Box::new(contents.map(move |rows| {
        let rows = rows?;
        picked(
            Rows { times: Some(vec![time as i64; rows.batch.num_rows()].into()), ..rows },
            true,
            has_ids,
            |_| Some(false),
        )
    }))
}

pub fn appended(parts: Vec<Part>, layout: &SchemaRef, has_ids: bool) -> Result<Batches<Changed>> {
    Ok(Box::new(
        first_values(parts, layout)?.map(move |rows| picked(rows?, true, has_ids, |_| Some(false))),
    ))
}

/// Each new row with its first values. An update inserts at the time at which it retracts.
pub fn first_values(parts: Vec<Part>, layout: &SchemaRef) -> Result<Batches<Rows>> {
    let (mut retracted, no_columns) = (HashSet::new(), Arc::new(layout.project(&[])?));
    for rows in parts
        .iter()
        .filter(|part| part.may_retract())
        .flat_map(|part| part.read(&no_columns, HiddenColumns::ALL))
    {
        let rows = rows?;
        let changes = rows.ids.iter().flatten().zip(rows.times.iter().flatten()).enumerate();
        retracted.extend(
            changes.filter(|(row, _)| rows.diff(*row) < 0).map(|(_, (id, time))| (*id, *time)),
        );
    }
    let layout = layout.clone();
    Ok(Box::new(
        parts.into_iter().flat_map(move |part| part.read(&layout, HiddenColumns::ALL)).map(
            move |rows| {
                let rows = rows?;
                let changes =
                    rows.ids.iter().flatten().zip(rows.times.iter().flatten()).enumerate();
                let new = changes.filter(|(row, (id, time))| {
                    rows.diff(*row) > 0 && !retracted.contains(&(**id, **time))
                });
                rows.take(new.map(|(row, _)| row as u32).collect())
            },
        ),
    ))
}

/// What happened to each retracted row. With `is_by_commit`, each commit is tracked separately.
struct RowChanges {
    is_by_commit: bool,
    by_row: HashMap<(i64, i64), RowChange>,
}

impl RowChanges {
    fn new(
        changes: impl Fn() -> Result<Batches<Rows>>,
        layout: &SchemaRef,
        is_by_commit: bool,
    ) -> Result<Self> {
        let converter = RowConverter::new(
            layout.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect(),
        )?;
        let mut row_changes = Self { is_by_commit, by_row: HashMap::new() };
        for is_insertion in [false, true] {
            for rows in changes()? {
                let rows = rows?;
                let values = converter.convert_columns(rows.batch.columns())?;
                for row in
                    (0..values.num_rows()).filter(|row| (rows.diff(*row) > 0) == is_insertion)
                {
                    let (key, value) = (row_changes.key(&rows, row), values.row(row).data());
                    let row_change = match (is_insertion, row_changes.by_row.get(&key)) {
                        (false, _) => RowChange::Deleted(value.into()),
                        (true, Some(RowChange::Deleted(old))) if **old == *value => {
                            RowChange::Unchanged
                        }
                        (true, Some(_)) => RowChange::Updated,
                        (true, None) => continue,
                    };
                    row_changes.by_row.insert(key, row_change);
                }
            }
        }
        Ok(row_changes)
    }

    fn key(&self, rows: &Rows, row: usize) -> (i64, i64) {
        let [id, time] = [&rows.ids, &rows.times].map(|all| all.as_ref().map_or(0, |all| all[row]));
        (id, if self.is_by_commit { time } else { 0 })
    }

    fn side(&self, rows: &Rows, is_insertion: bool, has_ids: bool) -> Result<Changed> {
        picked(rows.clone(), is_insertion, has_ids, |row| {
            match self.by_row.get(&self.key(rows, row)) {
                Some(RowChange::Unchanged) => None,
                row_change => Some(matches!(row_change, Some(RowChange::Updated))),
            }
        })
    }
}

fn if_any_retracts(parts: &[Part]) -> Vec<Part> {
    if parts.iter().any(Part::may_retract) { parts.to_vec() } else { Vec::new() }
}

/// Each row's values before and after all the changes, unless those are the same.
pub fn netted(parts: Vec<Part>, layout: &SchemaRef, has_ids: bool) -> Result<Batches<Changed>> {
    let retracting = if_any_retracts(&parts);
    let row_changes =
        Arc::new(RowChanges::new(|| net_changes(retracting.clone(), layout), layout, false)?);
    let side = |parts, is_insertion| -> Result<_> {
        let row_changes = row_changes.clone();
        Ok(net_changes(parts, layout)?
            .map(move |rows| row_changes.side(&rows?, is_insertion, has_ids)))
    };
    Ok(Box::new(side(retracting, false)?.chain(side(parts, true)?)))
}

/// The net changes of each commit in turn, with the columns of `described`.
pub fn by_commit(parts: Vec<Part>, layout: &SchemaRef, described: SchemaRef) -> Result<Batches> {
    let read = |parts: Vec<Part>| -> Batches<Rows> {
        let layout = layout.clone();
        Box::new(parts.into_iter().flat_map(move |part| part.read(&layout, HiddenColumns::ALL)))
    };
    let row_changes = RowChanges::new(|| Ok(read(if_any_retracts(&parts))), layout, true)?;
    Ok(Box::new(read(parts).map(move |rows| {
        let rows = rows?;
        let [deleted, inserted] =
            [row_changes.side(&rows, false, true)?, row_changes.side(&rows, true, true)?];
        let times = [&deleted.times[..], &inserted.times].concat();
        let mut order: Vec<u32> = (0..times.len() as u32).collect();
        order.sort_by_key(|row| times[*row as usize]);
        let both = concat_batches(
            &described,
            &[deleted.into_batch(&described)?, inserted.into_batch(&described)?],
        )?;
        Ok(Rows::from(both).take(order)?.batch)
    })))
}
