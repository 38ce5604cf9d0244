//! Differential's join of two arrangements, gathered back into Arrow.
//!
//! State: each side's rows by key. A change costs a seek and its matches.

use std::collections::VecDeque;
use std::rc::Rc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use differential_dataflow::operators::cursor::join::join_traces;
use differential_dataflow::trace::implementations::BatchContainer;
use timely::container::ContainerBuilder;
use timely::dataflow::operators::core::Map;

use crate::dataflow::arrangement::{Arrangement, arrange, encode};
use crate::dataflow::chunk::{Chunk, Chunks, Time, is_full};
use crate::dataflow::row::{Codec, FlatRows};
use crate::error::Result;

/// One input of a join, arranged. Key columns are stored once, in the key.
#[derive(Clone)]
pub struct JoinSide<'scope, T: Time> {
    rows: Arrangement<'scope, T>,
    key: Rc<Codec>,
    value: Rc<Codec>,
    width: usize,
}

impl<'scope, T: Time> JoinSide<'scope, T> {
    pub fn new(
        mut input: Chunks<'scope, T>,
        schema: &Schema,
        keys: &[usize],
        nulls_match: bool,
    ) -> Result<Self> {
        let width = schema.fields().len();
        let key = Rc::new(Codec::new(schema, keys.iter().copied())?);
        let value =
            Rc::new(Codec::new(schema, (0..width).filter(|column| !keys.contains(column)))?);
        if !nulls_match {
            let keys = keys.to_vec();
            input = input.map(move |chunk| without_null_keys(chunk, &keys));
        }
        Ok(Self {
            rows: arrange(encode(input, key.clone(), value.clone()), "Join"),
            key,
            value,
            width,
        })
    }
}

fn without_null_keys<T: Time>(chunk: Chunk<T>, keys: &[usize]) -> Chunk<T> {
    let nulls = keys.iter().map(|key| chunk.batch.column(*key).logical_nulls());
    let nulls = nulls.fold(None, |all, one| NullBuffer::union(all.as_ref(), one.as_ref()));
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else {
        return chunk;
    };
    let diffs = nulls.valid_indices().map(|row| chunk.diffs[row]).collect();
    let batch = filter_record_batch(&chunk.batch, &BooleanArray::new(nulls.into_inner(), None));
    Chunk { time: chunk.time, batch: batch.expect("the mask is as long as the batch"), diffs }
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
    let sides = [(left.key, left.value, left.width), (right.key, right.value, right.width)];
    pairs.map(move |Pairs { time, rows: [keys, lefts, rights], diffs }| {
        let key_columns = sides[0].0.decode(keys.iter());
        let columns =
            sides.iter().zip([lefts, rights]).flat_map(|((key, value, width), values)| {
                let mut columns: Vec<Option<ArrayRef>> = vec![None; *width];
                value.decode_into(values.iter(), &mut columns);
                for (column, values) in key.columns.iter().zip(&key_columns) {
                    columns[*column] = Some(values.clone());
                }
                columns.into_iter().flatten()
            });
        Chunk::new(time, &schema, columns.collect(), diffs.into())
    })
}

/// Matches at one time: their keys, left values and right values.
#[derive(Clone)]
struct Pairs<T> {
    time: T,
    rows: [FlatRows; 3],
    diffs: Vec<i64>,
}

struct PairsBuilder<T> {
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
    fn push(&mut self, parts: [&[u8]; 3], time: T, diff: i64) {
        let index = self.filling.iter().position(|pairs| pairs.time == time).unwrap_or_else(|| {
            self.filling.push(Pairs { time, rows: Default::default(), diffs: Vec::new() });
            self.filling.len() - 1
        });
        let pairs = &mut self.filling[index];
        pairs.rows.iter_mut().zip(parts).for_each(|(rows, part)| rows.push_ref(part));
        pairs.diffs.push(diff);
        let bytes: usize = pairs.rows.iter().map(FlatRows::byte_count).sum();
        if is_full(pairs.diffs.len(), bytes) {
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
