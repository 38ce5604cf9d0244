//! The operators that treat each row on its own: vectorised, with no state.

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use tidewell_sql::plan::Scalar;
use tidewell_types::Result;
use timely::dataflow::operators::core::Map;

use super::failure::{Outcomes, row_by_row};
use crate::chunk::{Chunk, Chunks, Time};

pub(crate) fn filter<'scope, T: Time>(
    input: Chunks<'scope, T>,
    schema: &SchemaRef,
    predicate: &Scalar,
) -> Result<Outcomes<'scope, T>> {
    let predicate = predicate.compile(schema)?;
    Ok(evaluate(input, schema, move |chunk| {
        Ok(chunk.filter(predicate.evaluate(&chunk.batch)?.into_array(chunk.len())?.as_boolean()))
    }))
}

pub(crate) fn unnest<'scope, T: Time>(
    input: Chunks<'scope, T>,
    from: &SchemaRef,
    to: &SchemaRef,
    list: usize,
) -> Outcomes<'scope, T> {
    let to = to.clone();
    evaluate(input, from, move |chunk| {
        let lists = chunk.batch.column(list).as_list::<i32>();
        let rows = lists
            .offsets()
            .lengths()
            .zip(0..)
            .flat_map(|(length, row)| std::iter::repeat_n(row, length));
        let rows = UInt32Array::from_iter_values(rows);
        let columns =
            chunk.batch.columns().iter().enumerate().map(|(index, column)| match index == list {
                true => Ok(lists.values().slice(lists.offsets()[0] as usize, rows.len())),
                false => take(column, &rows, None),
            });
        let diffs = rows.values().iter().map(|row| chunk.diffs[*row as usize]).collect();
        Ok(Chunk::new(chunk.time, &to, columns.collect::<Result<_, _>>()?, diffs))
    })
}

pub(crate) fn repeat<T: Time>(input: Chunks<'_, T>, count: usize) -> Chunks<'_, T> {
    input.map(move |chunk| {
        let counts = chunk.batch.column(count).as_primitive::<Int64Type>().values();
        Chunk {
            diffs: chunk.diffs.iter().zip(counts).map(|(diff, count)| diff * count).collect(),
            ..chunk
        }
    })
}

pub(crate) fn project<'scope, T: Time>(
    input: Chunks<'scope, T>,
    from: &SchemaRef,
    to: &SchemaRef,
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
