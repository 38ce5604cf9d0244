//! The stateful operators inside a recursive query. Time there is a pair of a refresh and a round,
//! and is only partly ordered, so these use differential's own `join_traces` and `reduce_abelian`.
//!
//! Invariant: each round's rows are the base plus the step applied to the previous round's rows.
//! Changes are consolidated in every round, so the loop ends when a round changes nothing.
//!
//! State: arrangements of the loop's rows, of each DISTINCT and of both sides of each join, with
//! the round of each update.
//!
//! Cost: a change costs the rows that it adds or removes in every round, and the history of their
//! keys. [`limit_recursion`] fails a refresh with too many rounds or rows.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use differential_dataflow::operators::cursor::join::join_traces;
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_sql::plan::check_recursion;
use tidewell_types::Result;
use timely::dataflow::operators::core::Map;

use super::pairs::{PairsBuilder, assemble};
use crate::arrangement::{Updates, arrange_in_loop, checkpointed_in_loop};
use crate::batch::Update;
use crate::chunk::{Chunk, Chunks, is_full};
use crate::containers::FlatRows;
use crate::halt::Fatal;
use crate::rounds::Round;
use crate::row::{Codec, Layout, Row};
use crate::sorter::Builder;
use crate::spine::Spine;

/// Sums the changes of `columns`, so that those which cancel leave the loop. With `is_distinct`,
/// each row appears at most once.
pub(crate) fn consolidate<'scope>(
    input: Chunks<'scope, Round>,
    schema: &SchemaRef,
    columns: &[usize],
    is_distinct: bool,
) -> Result<Chunks<'scope, Round>> {
    let (codec, output) = (
        Arc::new(Codec::new(schema, columns.iter().copied())?),
        SchemaRef::new(schema.project(columns)?),
    );
    let mut rows =
        arrange_in_loop(encode(input, codec.clone(), Arc::new(Codec::new(schema, [])?)), "Round");
    if is_distinct {
        let scope = rows.stream.scope();
        rows = checkpointed_in_loop(scope, || {
            rows.reduce_abelian::<_, Builder<Round, i64>, Spine<Round, i64>, _, _>(
                "Distinct",
                |_, counts, present| present.extend((counts[0].1 > 0).then(|| (Row::default(), 1))),
                |updates: &mut Vec<Update<Round>>, key, changes| {
                    updates.clear();
                    updates.extend(
                        changes
                            .drain(..)
                            .map(|(value, time, diff)| ((Row::new(key), value), time, diff)),
                    );
                },
            )
        });
    }
    Ok(rows.stream.flat_map(move |span| {
        let mut groups: Vec<(Round, FlatRows, Vec<i64>)> = Vec::new();
        for storage in span.inner.iter().map(|batch| &batch.storage) {
            // Each key has exactly one, empty, value, so a key's index is also its value's.
            for (index, row) in storage.keys.iter().enumerate() {
                let (start, end) = storage.upds.bounds(index);
                for (time, diff) in (start..end).map(|index| storage.upds.get_abs(index)) {
                    let open = groups.iter().rposition(|(group_time, rows, diffs)| {
                        group_time == time && !is_full(diffs.len(), rows.byte_count())
                    });
                    let open = open.unwrap_or(groups.len());
                    groups.extend(
                        (open == groups.len()).then(|| (*time, FlatRows::default(), Vec::new())),
                    );
                    groups[open].1.push_ref(row);
                    groups[open].2.push(*diff);
                }
            }
        }
        let chunk = |(time, rows, diffs): (Round, FlatRows, Vec<i64>)| {
            Chunk::new(time, &output, codec.decode(rows.iter()), diffs.into())
        };
        groups.into_iter().map(chunk).collect::<Vec<_>>()
    }))
}

pub(crate) fn join_in_loop<'scope>(
    sides: [(Chunks<'scope, Round>, Layout); 2],
    schema: SchemaRef,
) -> Chunks<'scope, Round> {
    let layouts = sides.each_ref().map(|(_, layout)| layout.clone());
    let [left, right] = sides
        .map(|(rows, Layout { key, value, .. })| arrange_in_loop(encode(rows, key, value), "Join"));
    let pairs = join_traces::<_, _, _, _, PairsBuilder<Round>>(
        left,
        right,
        "Join",
        |key, left, right, time, left_diff, right_diff, builder| {
            builder.push([key, left, right], time, left_diff * right_diff);
        },
    );
    pairs.map(move |pairs| assemble(pairs, &layouts, &schema))
}

/// Stops a runaway recursion. That discards rows, so the error is fatal to the dataflow.
pub(crate) fn limit_recursion(input: Chunks<'_, Round>, fatal: Fatal) -> Chunks<'_, Round> {
    let (mut refresh, mut rows) = (0, 0_u64);
    input.flat_map(move |chunk| {
        if std::mem::replace(&mut refresh, chunk.time.outer) != refresh {
            rows = 0;
        }
        rows = chunk.diffs.iter().fold(rows, |rows, diff| rows.saturating_add(diff.unsigned_abs()));
        check_recursion(chunk.time.inner, rows)
            .map_err(|error| fatal.raise(error))
            .ok()
            .map(|()| chunk)
    })
}

/// An update for each row of each chunk.
fn encode<'scope>(
    chunks: Chunks<'scope, Round>,
    key: Arc<Codec>,
    value: Arc<Codec>,
) -> Updates<'scope, Round> {
    chunks.flat_map(move |chunk| {
        let (keys, values) =
            (key.encode(chunk.batch.columns()), value.encode(chunk.batch.columns()));
        (0..chunk.len()).map(move |row| {
            ((Row::new(keys.row(row)), Row::new(values.row(row))), chunk.time, chunk.diffs[row])
        })
    })
}
