//! An equi-join of two arrangements.
//!
//! Invariant: the output's change is the left's changes joined to the right as it was, plus the
//! right's changes joined to the left as it is now. So each pair is counted once.
//!
//! State: an arrangement of each side's rows by key.
//!
//! Cost: a seek for each changed key, and its matches. The join can pause inside a key.
//! Differential's own join makes all of a key's pairs at once, which for a hot key is more than
//! memory holds.

use arrow::array::BooleanArray;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use tidewell_types::Result;
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::core::Map;

use super::changed::{PendingBatch, Progress, when_complete};
use super::pairs::{Matching, assemble};
use crate::arrangement::{Arrangement, Updates, arrange, encode};
use crate::chunk::{Chunk, Chunks, Time};
use crate::reader::TraceHandle;
use crate::row::Layout;

/// One input of a join, arranged.
#[derive(Clone)]
pub(crate) struct JoinSide<'scope> {
    pub(super) rows: Arrangement<'scope>,
    pub(super) layout: Layout,
}

impl<'scope> JoinSide<'scope> {
    pub(crate) fn new(updates: Updates<'scope>, layout: Layout) -> Self {
        Self { rows: arrange(updates, "Join"), layout }
    }
}

/// The rows that can match, by their keys.
pub(crate) fn keyed<'scope, T: Time>(
    mut input: Chunks<'scope, T>,
    schema: &Schema,
    keys: &[usize],
    nulls_match: bool,
) -> Result<(Updates<'scope, T>, Layout)> {
    let layout = Layout::new(schema, keys, schema.fields().len())?;
    if !nulls_match {
        let keys = keys.to_vec();
        input = input.map(move |chunk| without_null_keys(chunk, &keys));
    }
    Ok((encode(input, layout.key.clone(), layout.value.clone()), layout))
}

pub(crate) fn without_null_keys<T: Time>(chunk: Chunk<T>, keys: &[usize]) -> Chunk<T> {
    let nulls = keys.iter().map(|key| chunk.batch.column(*key).logical_nulls());
    match nulls.fold(None, |all, one| NullBuffer::union(all.as_ref(), one.as_ref())) {
        Some(nulls) if nulls.null_count() > 0 => {
            chunk.filter(&BooleanArray::new(nulls.into_inner(), None))
        }
        _ => chunk,
    }
}

pub(crate) fn join<'scope>(
    left: JoinSide<'scope>,
    right: JoinSide<'scope>,
    schema: SchemaRef,
) -> Chunks<'scope> {
    let ((ticks, new_lefts), (more_ticks, new_rights)) =
        (PendingBatch::of(&left.rows), PendingBatch::of(&right.rows));
    let (mut lefts, mut rights) =
        (TraceHandle::new(left.rows.trace), TraceHandle::new(right.rows.trace));
    let (layouts, mut matchings) = ([left.layout, right.layout], <[Matching; 2]>::default());
    when_complete(ticks.concat(more_ticks), "Join", move |time, emit| {
        let mut progress = Progress::Done;
        let sides = [(&new_lefts, rights.read_before(time)), (&new_rights, lefts.read(time))];
        for (place, ((pending, other), matching)) in
            sides.into_iter().zip(&mut matchings).enumerate()
        {
            if other.is_empty() {
                pending.discard();
            } else if matching.is_done() {
                *matching = Matching::new(pending.take_changes());
            }
            matching.advance(
                other,
                |_| true,
                |mut pairs| {
                    pairs.rows.swap(1, 1 + place);
                    emit(assemble(pairs, &layouts, &schema));
                },
            );
            if !matching.is_done() || pending.progress() == Progress::More {
                progress = Progress::More;
            }
        }
        if progress == Progress::Done {
            matchings = Default::default();
        }
        progress
    })
}
