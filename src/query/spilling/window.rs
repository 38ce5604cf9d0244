//! Window functions over sorted rows, a batch of partitions at a time. DataFusion's operator would hold all
//! of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{concat, concat_batches, partition, take};
use datafusion::common::Result;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::TryStreamExt;

use super::large_partition::{Results, declared, evaluation_bytes};
use super::task::{Output, Stream, Task, as_stream, generate};
use crate::query::spool::{Spool, Spooled};

pub fn run(task: Task, mut inputs: Vec<Stream>) -> Result<Stream> {
    let mut input = inputs.remove(0);
    Ok(generate(task.operator.schema(), move |mut output| async move {
        let new_spool = || Spool::new(&task.workspace, evaluation_bytes);
        // The partition that the last batch ended in, and its key.
        let (mut open, mut open_key) = (new_spool(), None::<Vec<ArrayRef>>);
        while let Some(batch) = input.try_next().await? {
            let Some(last_row) = batch.num_rows().checked_sub(1) else { continue };
            let keys = evaluate_expressions_to_arrays(calls(&task)[0].partition_by(), &batch)?;
            let mut ranges = equal_ranges(&keys, batch.num_rows())?;
            let last_key = keys.iter().map(|key| key.slice(last_row, 1)).collect();
            if let Some(key) = open_key.replace(last_key)
                && begins_with(&keys, &key)?
            {
                open.push(slice(&batch, &ranges.remove(0)))?;
            }
            let Some(last) = ranges.pop() else { continue };
            finish(&task, std::mem::replace(&mut open, new_spool()), &mut output).await?;
            if let Some(start) = ranges.first().map(|first| first.start) {
                let rows = slice(&batch, &(start..last.start));
                ranges.iter_mut().for_each(|range| *range = range.start - start..range.end - start);
                output.emit(widened(&task, &rows, evaluate(&task, &rows, &ranges)?)?).await;
            }
            open.push(slice(&batch, &last))?;
        }
        drop(input);
        finish(&task, open, &mut output).await
    }))
}

fn calls(task: &Task) -> &[Arc<dyn WindowExpr>] {
    task.operator::<WindowAggExec>().window_expr()
}

fn slice(batch: &RecordBatch, rows: &Range<usize>) -> RecordBatch {
    batch.slice(rows.start, rows.len())
}

fn equal_ranges(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { Vec::from_iter(Some(0..rows)) } else { partition(keys)?.ranges() })
}

fn begins_with(keys: &[ArrayRef], key: &[ArrayRef]) -> Result<bool> {
    let pairs = key.iter().zip(keys).map(|(one, all)| concat(&[one, &all.slice(0, 1)]));
    Ok(equal_ranges(&pairs.collect::<Result<Vec<_>, _>>()?, 2)?.len() == 1)
}

/// Each call's results for a batch of whole partitions.
fn evaluate(task: &Task, batch: &RecordBatch, ranges: &[Range<usize>]) -> Result<Vec<ArrayRef>> {
    let column = |call: &Arc<dyn WindowExpr>| {
        let arguments = evaluate_expressions_to_arrays(&call.expressions(), batch)?;
        declared(call).evaluate(&arguments, ranges)
    };
    calls(task).iter().map(column).collect()
}

fn widened(task: &Task, rows: &RecordBatch, results: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(task.operator.schema(), [rows.columns(), &results].concat())?)
}

/// Emits one partition.
async fn finish(task: &Task, rows: Spool, output: &mut Output) -> Result<()> {
    let schema = task.operator.children()[0].schema();
    match rows.finish()? {
        Spooled::Memory(batches, _) if batches.is_empty() => {}
        Spooled::Memory(batches, _hold) => {
            let whole = concat_batches(&schema, &batches)?;
            let results = evaluate(task, &whole, std::slice::from_ref(&(0..whole.num_rows())))?;
            drop(whole);
            let mut start = 0;
            for batch in batches {
                // A sort above would count all of a column for each slice of it.
                let end = start + batch.num_rows() as u64;
                let positions = UInt64Array::from_iter_values(start..end);
                let parts = results.iter().map(|column| take(column, &positions, None));
                let batch = widened(task, &batch, parts.collect::<Result<_, _>>()?)?;
                output.emit(batch).await;
                start = end;
            }
        }
        Spooled::File(file) => {
            let read = || as_stream(schema.clone(), file.read());
            let results = |call| Results::new(call, read(), file.rows, task.workspace.hold());
            let mut columns: Vec<_> = calls(task).iter().map(results).collect();
            let mut batches = read();
            while let Some(batch) = batches.try_next().await? {
                let mut parts = Vec::new();
                for column in &mut columns {
                    parts.push(column.next(batch.num_rows()).await?);
                }
                output.emit(widened(task, &batch, parts)?).await;
            }
        }
    }
    Ok(())
}
