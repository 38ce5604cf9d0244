//! One aggregate's [`Totals`] for many groups, while rows are being added.
//!
//! Nearly every value of a column adds to the same two lanes, so those are kept in a dense array and
//! cost no search. The rest go to sparse totals, which most columns never need.

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};

use super::totals::{COUNT, HIGH_BITS, LANES_PER_SLOT, LOW_BITS, split_float};
use super::{Total, Totals, Weights};

#[derive(Debug)]
pub struct Running {
    slot: u32,
    /// Each group's count, and its sum in `usual_lane`.
    dense: Vec<[i128; 2]>,
    usual_lane: Option<u32>,
    sparse: Vec<Totals>,
}

/// For each row, its group and how many times it counts.
#[derive(Clone, Copy)]
pub struct Grouped<'a> {
    pub groups: &'a [u32],
    pub group_count: usize,
    pub weights: &'a [i64],
}

impl Running {
    pub fn new(slot: u32) -> Self {
        Self { slot, dense: Vec::new(), usual_lane: None, sparse: Vec::new() }
    }

    pub fn count(&mut self, rows: Grouped, nulls: Option<&NullBuffer>) {
        self.each(rows, nulls, |_, _, _, _| {});
    }

    pub fn add(&mut self, function: Total, rows: Grouped, values: &dyn Array) {
        let nulls = values.logical_nulls();
        let nulls = nulls.as_ref();
        match (function, values.data_type()) {
            (Total::Count, _) => self.count(rows, nulls),
            (Total::Sum | Total::Avg, DataType::Float64) => {
                let floats = values.as_primitive::<Float64Type>().values();
                self.each(rows, nulls, |running, group, row, weight| {
                    let (lane, value) = split_float(floats[row]);
                    running.add_to(group, lane, value.wrapping_mul(weight));
                })
            }
            (Total::Sum | Total::Avg, DataType::Int64) => {
                let integers = values.as_primitive::<Int64Type>().values();
                self.each(rows, nulls, |running, group, row, weight| {
                    running.add_to(group, LOW_BITS, i128::from(integers[row]) * weight)
                })
            }
            (Total::Sum | Total::Avg, DataType::Decimal128(..)) => {
                let decimals = values.as_primitive::<Decimal128Type>().values();
                self.each(rows, nulls, |running, group, row, weight| {
                    let low = i128::from(decimals[row] as i64);
                    running.add_to(group, LOW_BITS, low * weight);
                    running.add_to(
                        group,
                        HIGH_BITS,
                        (decimals[row].wrapping_sub(low) >> 64) * weight,
                    );
                })
            }
            _ => {
                self.sparse.resize(rows.group_count, Totals::default());
                let group_of = |row: usize| rows.groups[row] as usize;
                function.add(
                    &mut self.sparse,
                    group_of,
                    self.slot,
                    values,
                    Weights::Each(rows.weights),
                );
            }
        }
    }

    /// Adds a column of [`Totals::part`]s.
    pub fn add_parts(&mut self, rows: Grouped, parts: &dyn Array) {
        self.sparse.resize(rows.group_count, Totals::default());
        for ((part, group), weight) in
            parts.as_binary::<i32>().iter().zip(rows.groups).zip(rows.weights)
        {
            self.sparse[*group as usize].add_part(self.slot, part.unwrap_or_default(), *weight);
        }
    }

    pub fn add_group_to(&self, group: usize, totals: &mut Totals) {
        let base = self.slot * LANES_PER_SLOT;
        if let Some([count, sum]) = self.dense.get(group) {
            totals.add(base + COUNT, *count);
            totals.add(base + self.usual_lane.unwrap_or_default(), *sum);
        }
        self.sparse.get(group).into_iter().for_each(|rest| totals.merge(rest));
    }

    /// Removes the first groups, whose numbers the next then have.
    pub fn take_first(&mut self, count: usize) -> Vec<Totals> {
        let mut taken = vec![Totals::default(); count];
        taken.iter_mut().enumerate().for_each(|(group, totals)| self.add_group_to(group, totals));
        self.dense = self.dense.split_off(count.min(self.dense.len()));
        self.sparse = self.sparse.split_off(count.min(self.sparse.len()));
        taken
    }

    pub fn heap_bytes(&self) -> usize {
        self.dense.capacity() * size_of::<[i128; 2]>()
            + self.sparse.capacity() * size_of::<Totals>()
    }

    /// Counts each row that is not NULL, and hands it to `add`.
    #[inline(always)]
    fn each(
        &mut self,
        rows: Grouped,
        nulls: Option<&NullBuffer>,
        mut add: impl FnMut(&mut Self, usize, usize, i128),
    ) {
        self.dense.resize(rows.group_count, [0; 2]);
        for (row, (group, weight)) in rows.groups.iter().zip(rows.weights).enumerate() {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                self.dense[*group as usize][0] += i128::from(*weight);
                add(self, *group as usize, row, i128::from(*weight));
            }
        }
    }

    #[inline(always)]
    fn add_to(&mut self, group: usize, lane: u32, value: i128) {
        if self.usual_lane == Some(lane) {
            let sum = &mut self.dense[group][1];
            *sum = sum.wrapping_add(value);
        } else if value != 0 {
            self.add_unusual(group, lane, value);
        }
    }

    #[inline(never)]
    fn add_unusual(&mut self, group: usize, lane: u32, value: i128) {
        if self.usual_lane.is_none() {
            (self.usual_lane, self.dense[group][1]) = (Some(lane), value);
        } else {
            self.sparse.resize(self.dense.len().max(self.sparse.len()), Totals::default());
            self.sparse[group].add(self.slot * LANES_PER_SLOT + lane, value);
        }
    }
}
