//! An equi-join of two arrangements, and an anti join.
//!
//! Invariant: the output's change is the left's changes joined to the right as it is now, plus the
//! right's changes joined to the left as it was. So each pair is counted once. In an anti join the first term
//! is the changes that find nothing, and the second is negated: a key that comes takes its rows away.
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
use super::pairs::{Matching, Wanted, assemble};
use crate::arrangement::{Arrangement, arrange};
use crate::chunk::{Chunk, Chunks, Time};
use crate::pack::pack_chunks;
use crate::reader::TraceHandle;
use crate::row::Layout;

/// One input of a join, arranged.
#[derive(Clone)]
pub(crate) struct JoinSide<'scope> {
    pub(super) rows: Arrangement<'scope>,
    pub(super) layout: Layout,
}

impl<'scope> JoinSide<'scope> {
    pub(crate) fn new((rows, layout): (Chunks<'scope>, Layout)) -> Self {
        let packs = pack_chunks(rows, layout.key.clone(), layout.value.clone());
        Self { rows: arrange(packs, "Join"), layout }
    }
}

/// The rows that can match, and their layout by key.
pub(crate) fn keyed<'scope, T: Time>(
    mut input: Chunks<'scope, T>,
    schema: &Schema,
    keys: &[usize],
    nulls_match: bool,
) -> Result<(Chunks<'scope, T>, Layout)> {
    let layout = Layout::new(schema, keys, schema.fields().len())?;
    if !nulls_match {
        let keys = keys.to_vec();
        input = input.map(move |chunk| without_null_keys(chunk, &keys));
    }
    Ok((input, layout))
}

/// Which rows have no NULL in their keys, unless that is all.
fn whole_keys<T>(chunk: &Chunk<T>, keys: &[usize]) -> Option<NullBuffer> {
    let nulls = keys.iter().map(|key| chunk.batch.column(*key).logical_nulls());
    let nulls = nulls.fold(None, |all, one| NullBuffer::union(all.as_ref(), one.as_ref()));
    nulls.filter(|nulls| nulls.null_count() > 0)
}

pub(crate) fn with_null_keys(chunk: Chunk, keys: &[usize]) -> Option<Chunk> {
    whole_keys(&chunk, keys).map(|whole| chunk.filter(&BooleanArray::new(!whole.inner(), None)))
}

pub(crate) fn without_null_keys<T: Time>(chunk: Chunk<T>, keys: &[usize]) -> Chunk<T> {
    match whole_keys(&chunk, keys) {
        Some(whole) => chunk.filter(&BooleanArray::new(whole.into_inner(), None)),
        None => chunk,
    }
}

/// For an anti join, the right side must have only keys, each once.
pub(crate) fn join<'scope>(
    left: JoinSide<'scope>,
    right: JoinSide<'scope>,
    is_anti: bool,
    schema: SchemaRef,
) -> Chunks<'scope> {
    let ((ticks, new_lefts), (more_ticks, new_rights)) =
        (PendingBatch::of(&left.rows), PendingBatch::of(&right.rows));
    let (mut lefts, mut rights) =
        (TraceHandle::new(left.rows.trace), TraceHandle::new(right.rows.trace));
    let (layouts, mut matchings) = ([left.layout, right.layout], <[Matching; 2]>::default());
    when_complete(ticks.concat(more_ticks), "Join", move |time, emit| {
        let sides = [(&new_lefts, rights.read(time)), (&new_rights, lefts.read_before(time))];
        for (place, ((pending, other), matching)) in
            sides.into_iter().zip(&mut matchings).enumerate()
        {
            let wanted = if is_anti && place == 0 { Wanted::Misses } else { Wanted::Pairs };
            if matching.is_done() {
                let may_give_rows = wanted == Wanted::Misses || !other.is_empty();
                *matching = Matching::new(pending.take_whole().filter(|_| may_give_rows));
            }
            matching.advance(
                other,
                wanted,
                |_| true,
                |mut pairs| {
                    pairs.rows.swap(1, 1 + place);
                    let chunk = assemble(pairs, &layouts, &schema);
                    emit(if is_anti && place == 1 { chunk.negated() } else { chunk });
                },
            );
        }
        if matchings.iter().all(Matching::is_done) { Progress::Done } else { Progress::More }
    })
}
