//! SUM, AVG and variance for the batch engine, on the same [`Totals`] that the dataflow uses.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray};
use arrow::compute::{not, nullif, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::{Grouped, Running, Total, Totals, Weights};

pub(crate) fn total_udaf(total: Total) -> AggregateUDF {
    Sum { total, signature: Signature::any(1, Volatility::Immutable) }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sum {
    total: Total,
    signature: Signature,
}

impl Sum {
    fn groups(&self, call: &AccumulatorArgs) -> Groups {
        let input = call.expr_fields[0].data_type().clone();
        Groups { total: self.total, input, running: Running::new(0), count: 0 }
    }
}

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &str {
        self.total.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(self.total.result_type(&arguments[0]))
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = match call.is_distinct {
            true => DataType::new_list(call.input_fields[0].data_type().clone(), true),
            false => DataType::Binary,
        };
        Ok(vec![Arc::new(Field::new(format!("{}[state]", call.name), state, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let groups = self.groups(&call);
        Ok(match call.is_distinct {
            true => Box::new(DistinctValues { empty: groups, values: HashSet::new() }),
            false => Box::new(OneGroup::new(Box::new(groups))),
        })
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups(&call)))
    }
}

#[derive(Debug)]
struct Groups {
    total: Total,
    input: DataType,
    running: Running,
    count: usize,
}

impl Groups {
    fn add(&mut self, group_of: &[usize], count: usize, add: impl FnOnce(&mut Running, Grouped)) {
        let groups = Vec::from_iter(group_of.iter().map(|group| *group as u32));
        let rows = Grouped { groups: &groups, group_count: count, weights: &vec![1; groups.len()] };
        add(&mut self.running, rows);
        self.count = count;
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Totals> {
        let count = if let EmitTo::First(count) = emit { count } else { self.count };
        self.count -= count;
        self.running.take_first(count)
    }

    fn results(&self, groups: &[Totals]) -> Result<ArrayRef> {
        let numbers = groups.iter().map(|totals| self.total.read(totals, 0, &self.input));
        Ok(self.total.array(&self.input, numbers.collect::<Result<Vec<_>, _>>()?.into_iter()))
    }
}

fn states(groups: &[Totals]) -> Vec<ArrayRef> {
    vec![Arc::new(BinaryArray::from_iter_values(groups.iter().map(|totals| totals.part(0))))]
}

/// Turns the values that an aggregate's FILTER leaves out into NULLs.
fn filtered(values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<ArrayRef> {
    Ok(match filter {
        Some(keep) if arrow::array::Array::null_count(keep) > 0 => {
            nullif(values, &not(&prep_null_mask_filter(keep))?)?
        }
        Some(keep) => nullif(values, &not(keep)?)?,
        None => values.clone(),
    })
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        group_of: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let (total, values) = (self.total, filtered(&values[0], filter)?);
        self.add(group_of, group_count, |running, rows| running.add(total, rows, &values));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], group_of: &[usize], count: usize) -> Result<()> {
        self.add(group_of, count, |running, rows| running.add_parts(rows, &states[0]));
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = self.take(emit);
        self.results(&groups)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(states(&self.take(emit)))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let values = filtered(&values[0], filter)?;
        let mut groups = vec![Totals::default(); values.len()];
        self.total.add(&mut groups, |row| row, 0, &values, Weights::Same(1));
        Ok(states(&groups))
    }

    /// It includes the totals that the state or the result is made from.
    fn size(&self) -> usize {
        self.running.heap_bytes() + self.count * size_of::<Totals>()
    }
}

/// An aggregate with no GROUP BY.
pub(super) struct OneGroup {
    groups: Box<dyn GroupsAccumulator + Sync>,
    /// The group of each row of a batch.
    zeros: Vec<usize>,
}

impl OneGroup {
    pub fn new(groups: Box<dyn GroupsAccumulator + Sync>) -> Self {
        Self { groups, zeros: Vec::new() }
    }

    /// Makes the group, which exists even with no rows.
    fn take<T>(&mut self, take: impl FnOnce(&mut dyn GroupsAccumulator) -> Result<T>) -> Result<T> {
        let no_states = self.groups.state(EmitTo::First(0))?;
        self.groups.merge_batch(&no_states, &[], 1)?;
        take(&mut *self.groups)
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.zeros.resize(values[0].len(), 0);
        self.groups.update_batch(values, &self.zeros, None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.groups.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let states = self.take(|groups| groups.state(EmitTo::All))?;
        states.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.take(|groups| groups.evaluate(EmitTo::All))?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.groups.size()
    }
}

impl std::fmt::Debug for OneGroup {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("OneGroup")
    }
}

#[derive(Debug)]
struct DistinctValues {
    empty: Groups,
    values: HashSet<ScalarValue>,
}

impl Accumulator for DistinctValues {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in 0..values[0].len() {
            self.values.insert(ScalarValue::try_from_array(&values[0], row)?);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let mut lists = states[0].as_list::<i32>().iter().flatten();
        lists.try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values: Vec<ScalarValue> = self.values.iter().cloned().collect();
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&values, &self.empty.input))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut sum = [Totals::default()];
        if !self.values.is_empty() {
            let values = ScalarValue::iter_to_array(self.values.iter().cloned())?;
            self.empty.total.add(&mut sum, |_| 0, 0, &values, Weights::Same(1));
        }
        ScalarValue::try_from_array(&self.empty.results(&sum)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<ScalarValue>()
    }
}
