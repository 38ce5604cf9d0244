//! FILTER, TRANSFORM and REDUCE. A lambda's body is an ordinary expression, which is evaluated for the
//! elements of many rows at once.
//!
//! The body is closed: its columns are its parameters, and then what it captures. The call's arguments are
//! the array, REDUCE's first value, and those captures, so no rewrite of a query needs to look inside.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::PhysicalExpr;
use serde::{Deserialize, Serialize};
use tidewell_types::cancellation::spend;
use tidewell_types::size::{bytes_in, bytes_of};
use tidewell_types::variant::{ColumnBuilder, Container, Elements, Variant, values};
use tidewell_types::{Code, Error, Result};

use super::Scalar;
use crate::functions::{arrays, udf};

/// Each element gets a copy of its row's captures, so a batch of elements is limited in both ways.
const BATCH_ELEMENTS: usize = 4096;
const BATCH_BYTES: usize = 16 << 20;
/// No one array can be larger, and several come to this only where no allowance holds.
const MAX_RESULT_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Iteration {
    Filter,
    Transform,
    Reduce,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lambda {
    pub(crate) iteration: Iteration,
    pub(crate) parameters: Vec<String>,
    /// The last is the body. Each before it makes a column for those after it, of a volatile value.
    pub(crate) steps: Vec<Scalar>,
}

impl Lambda {
    pub(super) fn volatile_call(&self) -> Option<&str> {
        self.steps.iter().find_map(Scalar::volatile_call)
    }

    /// The call, given the text of each of its arguments.
    pub(super) fn display(&self, arguments: &[String]) -> String {
        let (given, captures) = arguments.split_at(self.parameters.len());
        let mut names = [&self.parameters, captures].concat();
        for step in &self.steps {
            names.push(step.display(&|column| names[column].clone()));
        }
        let body = names.pop().unwrap_or_default();
        let name = format!("{:?}", self.iteration).to_lowercase();
        format!("{name}({}, ({}) -> {body})", given.join(", "), self.parameters.join(", "))
    }

    pub(super) fn as_udf(&self, result: DataType) -> ScalarUDF {
        let is_volatile = self.volatile_call().is_some();
        let steps =
            Vec::from_iter(self.steps.iter().map(|step| step.display(&Scalar::column_name)));
        let name = format!("{:?}{steps:?}", self.iteration);
        let compiled = vec![OnceLock::new(); self.steps.len()];
        let call = Call { lambda: self.clone(), compiled, result: result.clone() };
        udf(name, self.clone(), is_volatile, result, move |arguments, rows| {
            call.evaluate(&arrays(&arguments, rows)?)
        })
    }
}

struct Call {
    lambda: Lambda,
    compiled: Vec<OnceLock<Arc<dyn PhysicalExpr>>>,
    result: DataType,
}

impl Call {
    fn evaluate(&self, arguments: &[ArrayRef]) -> Result<ArrayRef> {
        let arrays = Vec::from_iter(values(&arguments[0]).map(|value| value?.as_array()));
        match self.lambda.iteration {
            Iteration::Filter => self.filter(&arrays, &arguments[1..]),
            Iteration::Transform => self.transform(&arrays, &arguments[1..]),
            Iteration::Reduce => self.reduce(&arrays, &arguments[1], &arguments[2..]),
        }
    }

    fn body(&self, columns: impl IntoIterator<Item = ArrayRef>) -> Result<ArrayRef> {
        let mut columns = Vec::from_iter(columns);
        spend(bytes_of(&columns));
        for (step, compiled) in self.lambda.steps.iter().zip(&self.compiled) {
            let batch =
                RecordBatch::try_from_iter(columns.iter().map(|column| ("", column.clone())))?;
            if compiled.get().is_none() {
                _ = compiled.set(step.compile(batch.schema_ref())?);
            }
            let compiled = compiled.get().expect("it has been set");
            columns.push(crate::stateless::evaluate(compiled, &batch)?);
        }
        Ok(columns.pop().expect("a lambda has a body"))
    }

    /// The body's value for each element of each array, in order.
    fn each_element(
        &self,
        arrays: &[Option<Elements>],
        captures: &[ArrayRef],
    ) -> Result<Vec<ArrayRef>> {
        let (mut results, mut result_bytes) = (Vec::new(), 0);
        let mut evaluate = |elements: &mut ColumnBuilder, rows: Vec<u32>| {
            let result =
                self.body([vec![elements.finish()], taken(captures, &rows.into())?].concat())?;
            result_bytes += bytes_in(&result, 0..result.len());
            results.push(result);
            match result_bytes > MAX_RESULT_BYTES {
                true => {
                    Err(Error::new(Code::OutOfMemory, "a lambda would make over 256 MiB at once"))
                }
                false => Ok(()),
            }
        };
        let (mut elements, mut rows, mut bytes) = (ColumnBuilder::default(), Vec::new(), 0);
        for (row, array) in arrays.iter().enumerate() {
            let captured_bytes: usize =
                captures.iter().map(|column| bytes_in(column, row..row + 1)).sum();
            for element in array.iter().flat_map(|array| array.iter()) {
                elements.copy(Some(element))?;
                rows.push(row as u32);
                bytes += captured_bytes;
                if rows.len() == BATCH_ELEMENTS || bytes > BATCH_BYTES {
                    evaluate(&mut elements, std::mem::take(&mut rows))?;
                    bytes = 0;
                }
            }
        }
        if !rows.is_empty() {
            evaluate(&mut elements, rows)?;
        }
        Ok(results)
    }

    fn filter(&self, arrays: &[Option<Elements>], captures: &[ArrayRef]) -> Result<ArrayRef> {
        let results = self.each_element(arrays, captures)?;
        let mut verdicts = results.iter().flat_map(|batch| batch.as_boolean().iter());
        rebuilt(arrays, |element| (verdicts.next()? == Some(true)).then_some(element))
    }

    fn transform(&self, arrays: &[Option<Elements>], captures: &[ArrayRef]) -> Result<ArrayRef> {
        let results = self.each_element(arrays, captures)?;
        let mut replacements = results.iter().flat_map(|batch| values(batch));
        rebuilt(arrays, |_| Some(replacements.next()?.unwrap_or(Variant::UNDEFINED)))
    }

    /// Takes one step for all the arrays that have another element. With the longest first, those
    /// are always the first rows.
    fn reduce(
        &self,
        arrays: &[Option<Elements>],
        first: &ArrayRef,
        captures: &[ArrayRef],
    ) -> Result<ArrayRef> {
        let present =
            |(row, array): (usize, &Option<_>)| Some((row, array.filter(|_| first.is_valid(row))?));
        let mut going: Vec<(usize, Elements)> =
            arrays.iter().enumerate().filter_map(present).collect();
        going.sort_by_key(|(_, array)| Reverse(array.len()));
        let rows = UInt32Array::from_iter_values(going.iter().map(|(row, _)| *row as u32));
        let (mut so_far, captures) = (take(first, &rows, None)?, taken(captures, &rows)?);
        let (mut finished, mut elements) = (Vec::new(), ColumnBuilder::default());
        for step in 0.. {
            let count = going.partition_point(|(_, array)| array.len() > step);
            if count < so_far.len() {
                // A slice would keep this step's whole result in memory.
                let ended = UInt32Array::from_iter_values(count as u32..so_far.len() as u32);
                finished.push(take(&so_far, &ended, None)?);
            }
            if count == 0 {
                break;
            }
            going[..count].iter().try_for_each(|(_, array)| elements.copy(array.get(step)))?;
            let captures = captures.iter().map(|column| column.slice(0, count));
            so_far =
                self.body([so_far.slice(0, count), elements.finish()].into_iter().chain(captures))?;
        }
        if finished.is_empty() {
            return Ok(new_null_array(&self.result, arrays.len()));
        }
        let results =
            concat(&Vec::from_iter(finished.iter().rev().map(|each| each as &dyn Array)))?;
        let mut places = vec![None; arrays.len()];
        going.iter().zip(0..).for_each(|((row, _), place)| places[*row] = Some(place));
        Ok(take(&results, &UInt32Array::from(places), None)?)
    }
}

fn taken(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| Ok(take(column, rows, None)?)).collect()
}

/// The arrays, with what `replacement` gives for each element.
fn rebuilt<'a>(
    arrays: &[Option<Elements<'a>>],
    mut replacement: impl FnMut(Variant<'a>) -> Option<Variant<'a>>,
) -> Result<ArrayRef> {
    let mut column = ColumnBuilder::default();
    for array in arrays {
        column.add(|builder| {
            if let Some(array) = array {
                builder.open(Container::Array);
                array.iter().filter_map(&mut replacement).for_each(|element| builder.copy(element));
                builder.close();
            }
        })?;
    }
    Ok(column.finish())
}
