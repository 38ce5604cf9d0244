//! DISTINCT. State: a count for each distinct row. A change costs one seek.

use std::sync::Arc;

use arrow::datatypes::Schema;
use differential_dataflow::trace::implementations::BatchContainer;

use super::changed::{News, Turn, when_complete};
use crate::dataflow::arrangement::{arrange, encode};
use crate::dataflow::chunk::{Chunk, Chunks, is_full};
use crate::dataflow::containers::FlatRows;
use crate::dataflow::reader::State;
use crate::dataflow::row::Codec;
use crate::error::Result;

/// One row for each combination of `columns` that the input has.
pub fn distinct<'scope>(
    input: Chunks<'scope>,
    schema: &Schema,
    columns: &[usize],
) -> Result<Chunks<'scope>> {
    let codec = Arc::new(Codec::new(schema, columns.iter().copied())?);
    let output = Arc::new(schema.project(columns)?);
    let counts =
        arrange(encode(input, codec.clone(), Arc::new(Codec::new(schema, [])?)), "Distinct");
    let ((ticks, news), mut state) = (News::of(&counts), State::new(counts.trace));
    Ok(when_complete(ticks, "Distinct", move |time, emit| {
        let (mut reader, turn) = (state.read(time), news.take(news.stop().as_ref()));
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
        news.progress()
    }))
}
