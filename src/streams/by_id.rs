//! The changes of a table, whose rows have ids. Only its deleted and updated rows are held in memory.

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use hashbrown::{HashMap, HashSet};

use super::rows::Changed;
use crate::error::Result;
use crate::storage::{Batches, Hidden, Part, Rows, Timestamp, net_changes};

/// What became of a row that has values from before.
enum Fate {
    Deleted(Box<[u8]>),
    Updated,
    Unchanged,
}

/// The rows that `pick` says `Some(is_update)` of, given their position and id.
fn picked(
    rows: Rows,
    (is_insertion, has_ids): (bool, bool),
    pick: impl Fn(usize, i64) -> Option<bool>,
) -> Result<Changed> {
    let own = rows
        .ids
        .iter()
        .flatten()
        .enumerate()
        .filter(|(row, _)| (rows.diff(*row) > 0) == is_insertion);
    let (positions, is_update): (Vec<u32>, _) =
        own.filter_map(|(row, id)| Some((row as u32, pick(row, *id)?))).unzip();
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
            (true, has_ids),
            |_, _| Some(false),
        )
    }))
}

/// Each new row with its first values. An update inserts at the time at which it retracts.
pub fn appended(parts: Vec<Part>, layout: &SchemaRef, has_ids: bool) -> Result<Batches<Changed>> {
    let (mut retracted, no_columns) = (HashSet::new(), Arc::new(layout.project(&[])?));
    for rows in parts
        .iter()
        .filter(|part| part.may_retract())
        .flat_map(|part| part.read(&no_columns, Hidden::ALL))
    {
        let rows = rows?;
        let changes = rows.ids.iter().flatten().zip(rows.times.iter().flatten()).enumerate();
        retracted.extend(
            changes.filter(|(row, _)| rows.diff(*row) < 0).map(|(_, (id, time))| (*id, *time)),
        );
    }
    let layout = layout.clone();
    Ok(Box::new(parts.into_iter().flat_map(move |part| part.read(&layout, Hidden::ALL)).map(
        move |rows| {
            let rows = rows?;
            let times = rows.times.clone().unwrap_or_default();
            picked(rows, (true, has_ids), |row, id| {
                (!retracted.contains(&(id, times[row]))).then_some(false)
            })
        },
    )))
}

/// Each row's values before and after all the changes, unless those are the same.
pub fn netted(parts: Vec<Part>, layout: &SchemaRef, has_ids: bool) -> Result<Batches<Changed>> {
    let converter = RowConverter::new(
        layout.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect(),
    )?;
    let (mut fates, may_retract) = (HashMap::new(), parts.iter().any(Part::may_retract));
    for is_insertion in [false, true].into_iter().filter(|_| may_retract) {
        for rows in net_changes(parts.clone(), layout)? {
            let rows = rows?;
            let values = converter.convert_columns(rows.batch.columns())?;
            for (row, id) in rows
                .ids
                .iter()
                .flatten()
                .enumerate()
                .filter(|(row, _)| (rows.diff(*row) > 0) == is_insertion)
            {
                let fate = match (is_insertion, fates.get(id)) {
                    (false, _) => Fate::Deleted(values.row(row).data().into()),
                    (true, Some(Fate::Deleted(old))) if **old == *values.row(row).data() => {
                        Fate::Unchanged
                    }
                    (true, Some(_)) => Fate::Updated,
                    (true, None) => continue,
                };
                fates.insert(*id, fate);
            }
        }
    }
    let fates = Arc::new(fates);
    let side = |is_insertion: bool| -> Result<_> {
        let fates = fates.clone();
        Ok(net_changes(
            if is_insertion || may_retract { parts.clone() } else { Vec::new() },
            layout,
        )?
        .map(move |rows| {
            picked(rows?, (is_insertion, has_ids), |_, id| match fates.get(&id) {
                Some(Fate::Unchanged) => None,
                fate => Some(matches!(fate, Some(Fate::Updated))),
            })
        }))
    };
    Ok(Box::new(side(false)?.chain(side(true)?)))
}
