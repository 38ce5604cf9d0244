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

use super::{Total, Totals, Weights};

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
        Groups { total: self.total, input, groups: Vec::new() }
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
        let all = OneGroup(self.groups(&call));
        Ok(match call.is_distinct {
            true => Box::new(DistinctValues { empty: all, values: HashSet::new() }),
            false => Box::new(all),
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

#[derive(Clone, Debug)]
struct Groups {
    total: Total,
    input: DataType,
    groups: Vec<Totals>,
}

impl Groups {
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
        self.groups.resize(group_count, Totals::default());
        let values = filtered(&values[0], filter)?;
        self.total.add(&mut self.groups, |row| group_of[row], 0, &values, Weights::Same(1));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], group_of: &[usize], count: usize) -> Result<()> {
        self.groups.resize(count, Totals::default());
        for (state, group) in states[0].as_binary::<i32>().iter().zip(group_of) {
            self.groups[*group].add_part(0, state.unwrap_or_default(), 1);
        }
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = emit.take_needed(&mut self.groups);
        self.results(&groups)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(states(&emit.take_needed(&mut self.groups)))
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

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Totals>()
    }
}

#[derive(Clone, Debug)]
struct OneGroup(Groups);

impl OneGroup {
    fn group(&mut self) -> &mut [Totals] {
        self.0.groups.resize(1, Totals::default());
        &mut self.0.groups
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.total.add(self.group(), |_| 0, 0, &values[0], Weights::Same(1));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(Some(self.group()[0].part(0)))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.group();
        ScalarValue::try_from_array(&self.0.results(&self.0.groups)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }
}

#[derive(Debug)]
struct DistinctValues {
    empty: OneGroup,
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
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&values, &self.empty.0.input))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut sum = self.empty.clone();
        if !self.values.is_empty() {
            sum.update_batch(&[ScalarValue::iter_to_array(self.values.iter().cloned())?])?;
        }
        sum.evaluate()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<ScalarValue>()
    }
}
