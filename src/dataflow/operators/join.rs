//! Differential's join of two arrangements, gathered back into Arrow.
//!
//! State: each side's rows by key. A change costs a seek and its matches.

use std::collections::VecDeque;

use arrow::array::BooleanArray;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use differential_dataflow::operators::cursor::join::join_traces;
use differential_dataflow::trace::implementations::BatchContainer;
use timely::container::ContainerBuilder;
use timely::dataflow::operators::core::Map;

use crate::dataflow::arrangement::{Arrangement, arrange, encode};
use crate::dataflow::chunk::{Chunk, Chunks, Time, is_full};
use crate::dataflow::containers::FlatRows;
use crate::dataflow::halt::halt_if_stopped;
use crate::dataflow::row::Layout;
use crate::error::Result;

/// One input of a join, arranged.
#[derive(Clone)]
pub struct JoinSide<'scope, T: Time> {
    pub(super) rows: Arrangement<'scope, T>,
    pub(super) layout: Layout,
}

impl<'scope, T: Time> JoinSide<'scope, T> {
    pub fn new(
        mut input: Chunks<'scope, T>,
        schema: &Schema,
        keys: &[usize],
        nulls_match: bool,
    ) -> Result<Self> {
        let layout = Layout::new(schema, keys, schema.fields().len())?;
        if !nulls_match {
            let keys = keys.to_vec();
            input = input.map(move |chunk| without_null_keys(chunk, &keys));
        }
        Ok(Self {
            rows: arrange(encode(input, layout.key.clone(), layout.value.clone()), "Join"),
            layout,
        })
    }
}

pub fn without_null_keys<T: Time>(chunk: Chunk<T>, keys: &[usize]) -> Chunk<T> {
    let nulls = keys.iter().map(|key| chunk.batch.column(*key).logical_nulls());
    match nulls.fold(None, |all, one| NullBuffer::union(all.as_ref(), one.as_ref())) {
        Some(nulls) if nulls.null_count() > 0 => {
            chunk.filter(&BooleanArray::new(nulls.into_inner(), None))
        }
        _ => chunk,
    }
}

pub fn join<'scope, T: Time>(
    left: JoinSide<'scope, T>,
    right: JoinSide<'scope, T>,
    schema: SchemaRef,
) -> Chunks<'scope, T> {
    let pairs = join_traces::<_, _, _, _, PairsBuilder<T>>(
        left.rows,
        right.rows,
        "Join",
        |key, left, right, time, left_diff, right_diff, builder| {
            builder.push([key, left, right], time, left_diff * right_diff);
        },
    );
    let layouts = [left.layout, right.layout];
    pairs.map(move |pairs| assemble(pairs, &layouts, &schema))
}

pub(super) fn assemble<T: Time>(
    pairs: Pairs<T>,
    layouts: &[Layout; 2],
    schema: &SchemaRef,
) -> Chunk<T> {
    let Pairs { time, rows: [keys, lefts, rights], diffs } = pairs;
    let key_columns = layouts[0].key.decode(keys.iter());
    let columns = layouts
        .iter()
        .zip([lefts, rights])
        .flat_map(|(layout, values)| layout.columns(&key_columns, values.iter()));
    Chunk::new(time, schema, columns.collect(), diffs.into())
}

/// Matches at one time: their keys, left values and right values.
#[derive(Clone)]
pub(super) struct Pairs<T> {
    pub time: T,
    pub rows: [FlatRows; 3],
    pub diffs: Vec<i64>,
}

pub(super) struct PairsBuilder<T> {
    filling: Vec<Pairs<T>>,
    full: VecDeque<Pairs<T>>,
    extracted: Vec<Pairs<T>>,
}

impl<T> Default for PairsBuilder<T> {
    fn default() -> Self {
        Self { filling: Vec::new(), full: VecDeque::new(), extracted: Vec::new() }
    }
}

impl<T: Time> PairsBuilder<T> {
    pub fn push(&mut self, parts: [&[u8]; 3], time: T, diff: i64) {
        let index = self.filling.iter().position(|pairs| pairs.time == time).unwrap_or_else(|| {
            self.filling.push(Pairs { time, rows: Default::default(), diffs: Vec::new() });
            self.filling.len() - 1
        });
        let pairs = &mut self.filling[index];
        pairs.rows.iter_mut().zip(parts).for_each(|(rows, part)| rows.push_ref(part));
        pairs.diffs.push(diff);
        let bytes: usize = pairs.rows.iter().map(FlatRows::byte_count).sum();
        if is_full(pairs.diffs.len(), bytes) {
            halt_if_stopped();
            self.full.push_back(self.filling.swap_remove(index));
        }
    }
}

impl<T: Time> ContainerBuilder for PairsBuilder<T> {
    type Container = Vec<Pairs<T>>;

    fn extract(&mut self) -> Option<&mut Self::Container> {
        self.extracted = vec![self.full.pop_front()?];
        Some(&mut self.extracted)
    }

    fn finish(&mut self) -> Option<&mut Self::Container> {
        self.full.extend(self.filling.drain(..));
        self.extract()
    }
}
