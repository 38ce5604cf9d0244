//! The net effect of a run of a table's changes: for each row, its values before and after them all.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use hashbrown::HashMap;
use tidewell_types::Result;

use super::{Batches, HiddenColumns, Part, Rows};

/// What is known of a row that was retracted. An update inserts again at its retraction's time.
struct RetractedRow {
    first_retracted: i64,
    last_retracted: i64,
    /// It was inserted within the run, so it has no values from before.
    is_new: bool,
}

/// At most one retraction and one insertion for each row id. Only the ids of retracted rows are held
/// in memory.
pub fn net_changes(parts: Vec<Part>, layout: &SchemaRef) -> Result<Batches<Rows>> {
    let mut retracted_rows: HashMap<i64, RetractedRow> = HashMap::new();
    visit(parts.iter().filter(|part| part.facts.retractions > 0), |id, time, diff| {
        if diff < 0 {
            retracted_rows
                .entry(id)
                .or_insert(RetractedRow {
                    first_retracted: time,
                    last_retracted: time,
                    is_new: false,
                })
                .last_retracted = time;
        }
    })?;
    let has_retractions = !retracted_rows.is_empty();
    visit(parts.iter().filter(|_| has_retractions), |id, time, diff| {
        if let Some(retracted_row) = retracted_rows.get_mut(&id) {
            retracted_row.is_new |= diff > 0 && time < retracted_row.first_retracted;
        }
    })?;
    let layout = layout.clone();
    Ok(Box::new(
        parts.into_iter().flat_map(move |part| part.read(&layout, HiddenColumns::ALL)).map(
            move |rows| {
                let rows = rows?;
                let is_net =
                    |(row, (id, time)): &(usize, (&i64, &i64))| match retracted_rows.get(*id) {
                        Some(retracted_row) if rows.diff(*row) < 0 => {
                            **time == retracted_row.first_retracted && !retracted_row.is_new
                        }
                        retracted_row => retracted_row
                            .is_none_or(|retracted_row| **time >= retracted_row.last_retracted),
                    };
                let changes =
                    rows.ids.iter().flatten().zip(rows.times.iter().flatten()).enumerate();
                rows.take(changes.filter(is_net).map(|(row, _)| row as u32).collect())
            },
        ),
    ))
}

/// Calls `each` with the row id, time and diff of every change, in order of time.
fn visit<'a>(
    parts: impl Iterator<Item = &'a Part>,
    mut each: impl FnMut(i64, i64, i64),
) -> Result<()> {
    let no_columns = Arc::new(Schema::empty());
    for rows in parts.flat_map(|part| part.read(&no_columns, HiddenColumns::ALL)) {
        let rows = rows?;
        for (row, (id, time)) in
            rows.ids.iter().flatten().zip(rows.times.iter().flatten()).enumerate()
        {
            each(*id, *time, rows.diff(row));
        }
    }
    Ok(())
}
