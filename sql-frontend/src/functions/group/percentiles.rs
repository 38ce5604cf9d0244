//! Percentiles of numbers and times for the batch engine, which select a group's middle and do not sort it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use arrow::datatypes::DataType;
use arrow::row::RowConverter;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::Collected;
use super::gather::{results, sum_repeats};

/// A larger group has its repeats counted, so that its memory follows its distinct values.
const MAX_UNCOUNTED: usize = 1 << 18;
/// The first byte of an encoded value that is not NULL.
const IS_VALID: u8 = 1;

pub(super) struct Percentiles {
    collected: Collected,
    converter: RowConverter,
    width: usize,
    groups: Vec<Group>,
    bytes: usize,
}

/// Values are their encoded bytes as a number, so they sort as those do.
#[derive(Default)]
struct Group {
    single: Vec<u128>,
    counted: Vec<(u128, i64)>,
}

impl Group {
    fn bytes(&self) -> usize {
        16 * self.single.capacity() + 32 * self.counted.capacity()
    }

    fn count_repeats(&mut self) {
        self.single.sort_unstable();
        let runs = self.single.chunk_by(|one, other| one == other);
        self.counted.extend(runs.map(|run| (run[0], run.len() as i64)));
        self.counted.sort_by_key(|(value, _)| *value);
        sum_repeats(&mut self.counted);
        self.single.clear();
    }

    /// How many values are single, those values, and then each other with its count.
    fn state(self) -> Vec<u8> {
        let counted = self.counted.iter().flat_map(|(value, count)| [*value, *count as u128]);
        let mut words = Vec::with_capacity(1 + self.single.len() + 2 * self.counted.len());
        words.push((self.single.len() as u128).to_le_bytes());
        words.extend(self.single.iter().map(|word| word.to_le_bytes()));
        words.extend(counted.map(u128::to_le_bytes));
        words.into_flattened()
    }

    fn merge(&mut self, state: &[u8]) {
        let Some((length, words)) = state.as_chunks().0.split_first() else { return };
        let number = |word: &[u8; 16]| u128::from_le_bytes(*word);
        let (single, counted) = words.split_at(number(length) as usize);
        self.single.extend(single.iter().map(number));
        self.counted.extend(counted.chunks(2).map(|it| (number(&it[0]), number(&it[1]) as i64)));
        if !counted.is_empty() || self.is_full() {
            self.count_repeats();
        }
    }

    fn is_full(&self) -> bool {
        self.single.len() >= MAX_UNCOUNTED.max(self.counted.len())
    }
}

impl Percentiles {
    pub fn new(collected: Collected, converter: RowConverter, of: &DataType) -> Self {
        let width = of.primitive_width().expect("it is primitive");
        Self { collected, converter, width, groups: Vec::new(), bytes: 0 }
    }

    /// Calls `add` with each row that is not NULL, and its value.
    fn each(&self, columns: &[ArrayRef], mut add: impl FnMut(usize, u128)) -> Result<()> {
        let (rows, nulls) = (self.converter.convert_columns(columns)?, columns[0].nulls());
        for (row, encoded) in rows.iter().enumerate() {
            let (bytes, mut padded) = (&encoded.data()[1..], [0; 16]);
            match bytes.first_chunk() {
                Some(all) => padded = *all,
                None => padded[..bytes.len()].copy_from_slice(bytes),
            }
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                add(row, u128::from_be_bytes(padded));
            }
        }
        Ok(())
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Group> {
        let groups = emit.take_needed(&mut self.groups);
        self.bytes -= groups.iter().map(Group::bytes).sum::<usize>();
        groups
    }

    fn result(&self, mut group: Group) -> tidewell_types::Result<ScalarValue> {
        let total = group.single.len() as i64;
        if group.counted.is_empty() && total > 0 {
            let rank = self.collected.percentile_rank(total);
            let (_, low, above) = group.single.select_nth_unstable(rank as usize);
            group.counted.push((*low, rank + 1));
            group.counted.extend(above.iter().min().map(|high| (*high, total - rank - 1)));
        } else {
            group.count_repeats();
        }
        let encoded = |(value, count): (u128, i64)| {
            ([&[IS_VALID], &value.to_be_bytes()[..self.width]].concat(), count)
        };
        let (rows, counts): (Vec<_>, Vec<_>) = group.counted.into_iter().map(encoded).unzip();
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(rows.iter().map(|row| parser.parse(row)))?;
        self.collected.finish(&columns, &counts)
    }
}

fn states(groups: Vec<Group>) -> Vec<ArrayRef> {
    vec![Arc::new(LargeBinaryArray::from_iter_values(groups.into_iter().map(Group::state)))]
}

/// The planner gives these aggregates no FILTER.
impl GroupsAccumulator for Percentiles {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        group_of: &[usize],
        _: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let (mut groups, mut bytes) = (std::mem::take(&mut self.groups), self.bytes);
        groups.resize_with(group_count, Group::default);
        self.each(columns, |row, value| {
            let group = &mut groups[group_of[row]];
            if group.single.len() < group.single.capacity() {
                return group.single.push(value);
            }
            bytes -= group.bytes();
            if group.is_full() {
                group.count_repeats();
            }
            group.single.push(value);
            bytes += group.bytes();
        })?;
        (self.groups, self.bytes) = (groups, bytes);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], group_of: &[usize], count: usize) -> Result<()> {
        self.groups.resize_with(count, Group::default);
        for (state, group) in states[0].as_binary::<i64>().iter().zip(group_of) {
            let group = &mut self.groups[*group];
            self.bytes -= group.bytes();
            group.merge(state.unwrap_or_default());
            self.bytes += group.bytes();
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(states(self.take(emit)))
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut groups = Vec::from_iter((0..columns[0].len()).map(|_| Group::default()));
        self.each(columns, |row, value| groups[row].single.push(value))?;
        Ok(states(groups))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let values = self.take(emit).into_iter().map(|group| self.result(group));
        results(values.collect::<Result<_, _>>()?, &self.collected.result)
    }

    /// It includes the copy of the values that the state is made from.
    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Group>() + 2 * self.bytes
    }
}
