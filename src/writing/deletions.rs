//! The rows that a statement has deleted, as against those that it has updated.

use arrow::datatypes::{Schema, SchemaRef};
use hashbrown::HashSet;
use tidewell_storage::{HiddenColumns, Part, Rows, Store, Written, net_changes};
use tidewell_types::Result;

/// The retractions in `steps` of the rows that end up deleted, not updated.
pub fn deleted_by(steps: &[Written], layout: &SchemaRef, store: &Store) -> Result<Written> {
    let parts = || steps.iter().enumerate().flat_map(|(number, step)| step.parts(number)).collect();
    let mut writer = store.writer(layout, HiddenColumns::DIFFS_AND_IDS);
    if steps.iter().any(Written::has_retractions) {
        let staying = inserted_ids(net_changes(parts(), &Schema::empty().into())?)?;
        for rows in net_changes(parts(), layout)? {
            let rows = rows?;
            let ids = (0..).zip(rows.ids.iter().flatten());
            let gone = ids.filter(|(_, id)| !staying.contains(*id)).map(|(row, _)| row).collect();
            writer.push(rows.take(gone)?)?;
        }
    }
    writer.finish()
}

/// Whether any of the deleted rows was added by one of these changes.
pub fn includes_any(deleted: &Written, changes: &[Part]) -> Result<bool> {
    let no_columns = SchemaRef::from(Schema::empty());
    let read = |part: &Part| part.read(&no_columns, HiddenColumns::DIFFS_AND_IDS);
    let added = inserted_ids(changes.iter().flat_map(read))?;
    for rows in deleted.parts(0).iter().flat_map(read) {
        if rows?.ids.iter().flatten().any(|id| added.contains(id)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn inserted_ids(changes: impl Iterator<Item = Result<Rows>>) -> Result<HashSet<i64>> {
    let mut found = HashSet::new();
    for rows in changes {
        let rows = rows?;
        let ids = rows.ids.iter().flatten().enumerate();
        found.extend(ids.filter(|(row, _)| rows.diff(*row) > 0).map(|(_, id)| *id));
    }
    Ok(found)
}
