//! Filters and projections: vectorised, with no state.

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use tidewell_sql::plan::Scalar;
use timely::dataflow::operators::core::Map;

use super::failure::{Outcomes, row_by_row};
use crate::dataflow::chunk::{Chunk, Chunks, Time};
use crate::error::Result;

pub fn filter<'scope, T: Time>(
    input: Chunks<'scope, T>,
    schema: &SchemaRef,
    predicate: &Scalar,
) -> Result<Outcomes<'scope, T>> {
    let (predicate, output) = (predicate.compile(schema)?, schema.clone());
    Ok(evaluate(input, schema, move |chunk| {
        let passes = predicate.evaluate(&chunk.batch)?.into_array(chunk.len())?;
        let passes = arrow::compute::cast(&passes, &arrow::datatypes::DataType::Boolean)?;
        let filter = FilterBuilder::new(passes.as_boolean()).optimize().build();
        let kept = |column: &dyn Array| filter.filter(column);
        let columns = chunk.batch.columns().iter().map(|column| kept(column));
        let diffs = kept(&Int64Array::new(chunk.diffs.clone(), None))?;
        let diffs = diffs.as_primitive::<Int64Type>().values().clone();
        Ok(Chunk::new(chunk.time, &output, columns.collect::<Result<_, _>>()?, diffs))
    }))
}

pub fn project<'scope, T: Time>(
    input: Chunks<'scope, T>,
    (from, to): (&SchemaRef, &SchemaRef),
    outputs: &[Scalar],
) -> Result<Outcomes<'scope, T>> {
    let compiled = outputs.iter().map(|output| output.compile(from));
    let (outputs, to) = (compiled.collect::<Result<Vec<_>, _>>()?, to.clone());
    Ok(evaluate(input, from, move |chunk| {
        let values =
            outputs.iter().map(|output| output.evaluate(&chunk.batch)?.into_array(chunk.len()));
        Ok(Chunk::new(chunk.time, &to, values.collect::<Result<_, _>>()?, chunk.diffs.clone()))
    }))
}

fn evaluate<'scope, T: Time>(
    input: Chunks<'scope, T>,
    schema: &Schema,
    logic: impl Fn(&Chunk<T>) -> Result<Chunk<T>> + 'static,
) -> Outcomes<'scope, T> {
    let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
    input.flat_map(move |chunk| row_by_row(&chunk, &names, &logic))
}
