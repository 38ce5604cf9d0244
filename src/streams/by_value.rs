//! Changes to rows that have no ids. A row's identity is its key if it has one, and otherwise its values
//! with the number of its copy. The net change is held in memory.

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use hashbrown::{HashMap, HashSet};
use md5::{Digest, Md5};
use tidewell_connectors::encode::cell_text;
use tidewell_storage::{Batches, Rows, Timestamp};
use tidewell_types::Result;

use super::rows::Changed;

const BATCH_ROWS: usize = 4096;

type Before<'a> = Option<&'a dyn Fn() -> Result<Batches<Rows>>>;

pub struct Shape {
    pub layout: SchemaRef,
    pub key: Option<Vec<usize>>,
    /// The timestamp that is assigned to the changes.
    pub time: Timestamp,
}

/// A table's whole contents as insertions. They get no row ids, so they need not be held in memory.
pub fn inserted(contents: Batches<Rows>, time: Timestamp) -> Batches<Changed> {
    Box::new(contents.map(move |rows| {
        let values = rows?.batch;
        let (is_update, times) =
            (vec![false; values.num_rows()], vec![time as i64; values.num_rows()]);
        Ok(Changed { values, is_insertion: true, is_update, times, ids: None })
    }))
}

/// `before` gives the rows that the changes start from, which are read only to number copies.
pub fn netted(
    changes: Batches<Rows>,
    before: Before,
    shape: &Shape,
    has_ids: bool,
) -> Result<Batches<Changed>> {
    let layout = &shape.layout;
    let all: Vec<usize> = (0..layout.fields().len()).collect();
    let converter = |columns: &[usize]| {
        RowConverter::new(
            columns
                .iter()
                .map(|column| SortField::new(layout.field(*column).data_type().clone()))
                .collect(),
        )
    };
    let values = converter(&all)?;
    // For each row: how many copies it gains, and how many it had.
    let mut counts: HashMap<Vec<u8>, (i64, i64)> = HashMap::new();
    for rows in changes {
        let rows = rows?;
        for (row, value) in values.convert_columns(rows.batch.columns())?.iter().enumerate() {
            counts.entry_ref(value.data()).or_default().0 += rows.diff(row);
        }
    }
    counts.retain(|_, (gained, _)| *gained != 0);
    for rows in before
        .filter(|_| has_ids && shape.key.is_none() && !counts.is_empty())
        .map(|before| before())
        .transpose()?
        .into_iter()
        .flatten()
    {
        for value in &values.convert_columns(rows?.batch.columns())? {
            counts.get_mut(value.data()).into_iter().for_each(|(_, had)| *had += 1);
        }
    }

    let mut copies: Vec<(bool, &[u8], i64)> = Vec::new();
    for (value, (gained, had)) in &counts {
        copies.extend(
            ((had + gained).min(*had)..(had + gained).max(*had))
                .map(|number| (*gained > 0, &value[..], number)),
        );
    }
    copies.sort_unstable();
    let (parser, mut batches, mut seen) =
        (values.parser(), Vec::new(), [HashSet::new(), HashSet::new()]);
    for chunk in
        copies.chunk_by(|one, other| one.0 == other.0).flat_map(|side| side.chunks(BATCH_ROWS))
    {
        let batch = RecordBatch::try_new(
            layout.clone(),
            values.convert_rows(chunk.iter().map(|(_, value, _)| parser.parse(value)))?,
        )?;
        let identity = |(row, (.., number)): (usize, &(bool, &[u8], i64))| match &shape.key {
            Some(key) => identity(&batch, key, row, 0),
            None => identity(&batch, &all, row, *number),
        };
        let ids = (has_ids || shape.key.is_some())
            .then(|| chunk.iter().enumerate().map(identity).collect::<Result<Vec<String>>>())
            .transpose()?;
        seen[usize::from(chunk[0].0)]
            .extend(ids.iter().flatten().filter(|_| shape.key.is_some()).cloned());
        batches.push((batch, chunk[0].0, ids));
    }
    let time = shape.time as i64;
    Ok(Box::new(batches.into_iter().map(move |(values, is_insertion, ids)| {
        let is_update = |row: usize| {
            ids.as_ref().is_some_and(|ids| seen[usize::from(!is_insertion)].contains(&ids[row]))
        };
        let (is_update, times) =
            ((0..values.num_rows()).map(is_update).collect(), vec![time; values.num_rows()]);
        Ok(Changed { values, is_insertion, is_update, times, ids: ids.map(StringArray::from) })
    })))
}

/// A row's id is hashed from the text of its values, which is stable across releases.
fn identity(rows: &RecordBatch, columns: &[usize], row: usize, copy: i64) -> Result<String> {
    let cells = columns
        .iter()
        .map(|column| cell_text(rows.column(*column), row))
        .collect::<Result<Vec<_>, _>>()?;
    let digest: [u8; 16] = Md5::digest(serde_json::json!(cells).to_string()).into();
    Ok(format!("{:032x}{:08x}", u128::from_be_bytes(digest), copy as u32))
}
