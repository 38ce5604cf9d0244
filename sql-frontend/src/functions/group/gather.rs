//! [`Collected`] aggregates for the batch engine: each group's rows, encoded, in a flat buffer.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::row::RowConverter;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ScalarUDF, Signature,
    Volatility,
};

use super::percentiles::Percentiles;
use super::sum::OneGroup;
use super::{Collected, Collector, SortKey, row_converter};
use crate::functions::{arrays, udf};

/// A smaller group is not worth sorting to find its repeats.
const MIN_SORTED_BYTES: usize = 16 << 10;

/// Its arguments are the columns of the aggregate's order.
pub(crate) fn collect_udaf(collected: &Collected) -> AggregateUDF {
    let collected = Collected { order: by_position(&collected.order), ..collected.clone() };
    Collect { collected, signature: Signature::variadic_any(Volatility::Immutable) }.into()
}

/// An aggregate that gives a group's first row encoded, and a function that makes a struct of that.
/// All groups are given at once, and their text might not fit one column.
pub(crate) fn first_row_functions(
    order: &[SortKey],
    fields: &Fields,
) -> tidewell_types::Result<(AggregateUDF, ScalarUDF)> {
    let (order, fields) = (by_position(order), fields.clone());
    let converter = row_converter(&order, |column| fields[column].data_type())?;
    let result = DataType::Struct(fields.clone());
    let decode = udf("row", order.clone(), false, result, move |encoded, rows| {
        let (encoded, parser) = (arrays(&encoded, rows)?, converter.parser());
        let rows = encoded[0].as_binary::<i64>().iter().flatten().map(|row| parser.parse(row));
        Ok(Arc::new(StructArray::try_new(fields.clone(), converter.convert_rows(rows)?, None)?))
    });
    let (function, arguments, result) = (Collector::First, Vec::new(), DataType::LargeBinary);
    Ok((collect_udaf(&Collected { function, order, arguments, distinct: false, result }), decode))
}

fn by_position(order: &[SortKey]) -> Vec<SortKey> {
    order.iter().enumerate().map(|(column, key)| SortKey { column, ..*key }).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Collect {
    collected: Collected,
    signature: Signature,
}

impl AggregateUDFImpl for Collect {
    fn name(&self) -> &str {
        self.collected.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.collected.result.clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[rows]", call.name), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup::new(self.groups(call)?)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.groups(call)?)
    }
}

impl Collect {
    fn groups(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator + Sync>> {
        let (collected, first) = (self.collected.clone(), call.expr_fields[0].data_type());
        let converter = row_converter(&collected.order, |it| call.expr_fields[it].data_type())?;
        Ok(match collected.is_plain_percentile() && first.is_primitive() {
            true => Box::new(Percentiles::new(collected, converter, first)),
            false => Box::new(Gathered { collected, converter, groups: Vec::new(), bytes: 0 }),
        })
    }
}

struct Gathered {
    collected: Collected,
    converter: RowConverter,
    groups: Vec<Group>,
    bytes: usize,
}

#[derive(Default)]
struct Group {
    /// Each row's count, its length and its bytes, which is also the group's state.
    entries: Vec<u8>,
    /// How long those were when they were last sorted.
    sorted_bytes: usize,
}

fn entries(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], i64)> {
    std::iter::from_fn(move || {
        let (count, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (row, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
        bytes = rest;
        Some((row, i64::from_le_bytes(*count)))
    })
}

impl Group {
    fn push(&mut self, row: &[u8], count: i64) {
        self.entries.reserve(12 + row.len());
        self.entries.extend(count.to_le_bytes());
        self.entries.extend((row.len() as u32).to_le_bytes());
        self.entries.extend(row);
    }

    /// Only the first `rows_read` of the distinct rows are kept for long.
    fn add(&mut self, row: &[u8], count: i64, rows_read: usize) {
        let first = entries(&self.entries).next().filter(|_| rows_read == 1);
        match first.map(|(first, known)| (row.cmp(first), known)) {
            Some((order, _)) if order.is_gt() => {}
            Some((order, known)) => {
                self.entries.clear();
                self.push(row, count + if order.is_eq() { known } else { 0 });
            }
            None => self.push(row, count),
        }
        if rows_read > 1 && self.entries.len() > MIN_SORTED_BYTES.max(2 * self.sorted_bytes) {
            let mut sorted = Self::default();
            self.sorted(rows_read).into_iter().for_each(|(row, count)| sorted.push(row, count));
            *self = Self { sorted_bytes: sorted.entries.len(), ..sorted };
        }
    }

    fn sorted(&self, rows_read: usize) -> Vec<(&[u8], i64)> {
        let mut rows = Vec::from_iter(entries(&self.entries));
        // This sort makes use of the rows that are in order already.
        rows.sort_by_key(|(row, _)| *row);
        sum_repeats(&mut rows);
        rows.truncate(rows_read);
        rows
    }
}

/// Makes one of each run of equal values.
pub(super) fn sum_repeats<T: PartialEq>(counted: &mut Vec<(T, i64)>) {
    counted.dedup_by(|(value, count), (kept, total)| {
        *total += if value == kept { *count } else { 0 };
        value == kept
    });
}

impl Gathered {
    fn add(&mut self, group: usize, row: &[u8], count: i64) {
        let group = &mut self.groups[group];
        self.bytes -= group.entries.capacity();
        group.add(row, count, self.collected.function.rows_read());
        self.bytes += group.entries.capacity();
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Group> {
        let groups = emit.take_needed(&mut self.groups);
        self.bytes -= groups.iter().map(|group| group.entries.capacity()).sum::<usize>();
        groups
    }

    fn result(&self, group: Group) -> tidewell_types::Result<ScalarValue> {
        let (rows, counts): (Vec<_>, Vec<_>) =
            group.sorted(self.collected.function.rows_read()).into_iter().unzip();
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(rows.into_iter().map(|row| parser.parse(row)))?;
        self.collected.finish(&columns, &counts)
    }
}

pub(super) fn results(values: Vec<ScalarValue>, of: &DataType) -> Result<ArrayRef> {
    match values.is_empty() {
        true => Ok(arrow::array::new_empty_array(of)),
        false => ScalarValue::iter_to_array(values),
    }
}

/// The planner gives these aggregates no FILTER.
impl GroupsAccumulator for Gathered {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        group_of: &[usize],
        _: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, Group::default);
        for (row, group) in self.converter.convert_columns(columns)?.iter().zip(group_of) {
            self.add(*group, row.data(), 1);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], group_of: &[usize], count: usize) -> Result<()> {
        self.groups.resize_with(count, Group::default);
        for (state, group) in states[0].as_binary::<i64>().iter().zip(group_of) {
            entries(state.unwrap_or_default())
                .for_each(|(row, count)| self.add(*group, row, count));
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let states = self.take(emit).into_iter().map(|group| group.entries);
        Ok(vec![Arc::new(LargeBinaryArray::from_iter_values(states))])
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let rows = self.converter.convert_columns(columns)?;
        let states = rows.iter().map(|row| {
            let mut group = Group::default();
            group.push(row.data(), 1);
            group.entries
        });
        Ok(vec![Arc::new(LargeBinaryArray::from_iter_values(states))])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (groups, parser) = (self.take(emit), self.converter.parser());
        let firsts = || groups.iter().map(|group| Some(entries(&group.entries).next()?.0));
        match (&self.collected.function, self.collected.arguments.first()) {
            (Collector::First, None) => Ok(Arc::new(LargeBinaryArray::from_iter(firsts()))),
            (Collector::First, Some(column)) if firsts().all(|first| first.is_some()) => {
                let rows = firsts().flatten().map(|row| parser.parse(row));
                Ok(self.converter.convert_rows(rows)?.swap_remove(*column))
            }
            _ => {
                let values = groups.into_iter().map(|group| self.result(group));
                results(values.collect::<Result<_, _>>()?, &self.collected.result)
            }
        }
    }

    /// It includes the copy of the rows that the state or the result is made from.
    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Group>() + 2 * self.bytes
    }
}
