//! DISTINCT.
//!
//! Invariant: the output has a row once if its count in the input is positive, and otherwise not.
//!
//! State: an arrangement with a count for each distinct row.
//!
//! Cost: one seek for each changed row, to compare its counts before and after the refresh.

use std::sync::Arc;

use arrow::datatypes::Schema;
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_types::Result;

use super::changed::{PendingBatch, Turn, when_complete};
use crate::arrangement::arrange;
use crate::chunk::{Chunk, Chunks, is_full};
use crate::containers::FlatRows;
use crate::pack::pack_chunks;
use crate::reader::TraceHandle;
use crate::row::Codec;

/// One row for each combination of `columns` that the input has.
pub(crate) fn distinct<'scope>(
    input: Chunks<'scope>,
    schema: &Schema,
    columns: &[usize],
) -> Result<Chunks<'scope>> {
    let codec = Arc::new(Codec::new(schema, columns.iter().copied())?);
    let output = Arc::new(schema.project(columns)?);
    let counts =
        arrange(pack_chunks(input, codec.clone(), Arc::new(Codec::new(schema, [])?)), "Distinct");
    let ((ticks, pending), mut state) = (PendingBatch::of(&counts), TraceHandle::new(counts.trace));
    Ok(when_complete(ticks, "Distinct", move |time, emit| {
        let (mut reader, turn) = (state.read(time), pending.take(pending.stop().as_ref()));
        let (mut rows, mut diffs) = (FlatRows::default(), Vec::new());
        let mut keys = turn.iter().flat_map(Turn::keys).peekable();
        while let Some(key) = keys.next() {
            let [before, after] = reader.get(key).next().map_or([0, 0], |entry| entry.counts(time));
            if (before > 0) != (after > 0) {
                rows.push_ref(key);
                diffs.push(if after > 0 { 1 } else { -1 });
            }
            if is_full(diffs.len(), rows.byte_count()) || keys.peek().is_none() && !diffs.is_empty()
            {
                let columns = codec.decode(std::mem::take(&mut rows).iter());
                emit(Chunk::new(time, &output, columns, std::mem::take(&mut diffs).into()));
            }
        }
        pending.progress()
    }))
}
