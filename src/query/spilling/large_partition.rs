//! One window function over a partition that does not fit in memory.
//!
//! It is evaluated in overlapping runs of rows, as a dataflow evaluates the rows around a change.
//! Only what one row's result looks at must fit, and not even that where a carry sums it up.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::Int64Type;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::windows::{StandardWindowExpr, WindowUDFExpr};
use datafusion::physical_plan::{PhysicalExpr, WindowExpr};
use futures::TryStreamExt;
use tidewell_sql::functions::{
    BatchWindow, FrameBound, Partition, SortKey, Total, WindowCall, WindowFunction, tile,
};
use tidewell_types::{Error, Result};

use super::task::Stream;
use crate::query::memory::{Hold, column_bytes, too_large};
use crate::query::spool::BATCH_ROWS;

/// The memory that it takes to evaluate a window function over rows of this size.
pub fn evaluation_bytes(bytes: usize, rows: usize) -> usize {
    3 * bytes + 160 * rows
}

/// A call's results, in the order of the partition's rows.
pub struct Results {
    runs: Runs,
    derivation: Derivation,
    partition_rows: i64,
    /// The values that the runs have given, and that have not been taken.
    ready: Option<ArrayRef>,
}

/// How the results follow from the values of a call that need not look far ahead.
#[derive(Clone, Copy, PartialEq)]
enum Derivation {
    Same,
    /// Each is the last value of a running aggregate.
    Last,
    TileOfRowNumber(i64),
    ShareOfRank,
    ShareOfCount,
}

struct Runs {
    call: WindowCall,
    order: Vec<SortKey>,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    input: Stream,
    unread: usize,
    hold: Hold,
    /// The arguments of the rows at hand, of which the first `given` have had their values.
    columns: Vec<ArrayRef>,
    rows: usize,
    given: usize,
    /// Whether any row has been let go, and if so the carry of the first at hand.
    has_advanced: bool,
    seed: Option<Vec<u8>>,
}

impl Results {
    pub fn new(expression: &Arc<dyn WindowExpr>, input: Stream, rows: usize, hold: Hold) -> Self {
        let window = declared(expression);
        let mut arguments = expression.expressions();
        let (call, derivation) = derive(window, &mut arguments);
        let runs = Runs {
            call,
            order: window.order.clone(),
            arguments,
            input,
            unread: rows,
            hold,
            columns: Vec::new(),
            rows: 0,
            given: 0,
            has_advanced: false,
            seed: None,
        };
        Self { runs, derivation, partition_rows: rows as i64, ready: None }
    }

    pub async fn next(&mut self, count: usize) -> Result<ArrayRef> {
        if self.derivation == Derivation::Last {
            let last = match self.ready.take() {
                Some(last) => last,
                None => self.runs.last().await?,
            };
            return Ok(take(self.ready.insert(last), &UInt32Array::from(vec![0; count]), None)?);
        }
        let mut parts = Vec::from_iter(self.ready.take());
        while parts.is_empty() || parts.iter().map(|part| part.len()).sum::<usize>() < count {
            let (values, failures) = self.runs.next().await?;
            if let Some((_, error)) = failures.into_iter().next() {
                return Err(error);
            }
            parts.push(values);
        }
        let values = joined(&parts)?;
        self.ready = Some(values.slice(count, values.len() - count));
        Ok(self.derived(values.slice(0, count)))
    }

    fn derived(&self, values: ArrayRef) -> ArrayRef {
        let (rows, numbers) = (self.partition_rows, || values.as_primitive::<Int64Type>());
        let shares = |less: i64| -> Float64Array {
            numbers().unary(|number| (number - less) as f64 / (rows - less).max(1) as f64)
        };
        match self.derivation {
            Derivation::TileOfRowNumber(tiles) => {
                let numbers: Int64Array = numbers().unary(|number| tile(number - 1, rows, tiles));
                Arc::new(numbers)
            }
            Derivation::ShareOfRank => Arc::new(shares(1)),
            Derivation::ShareOfCount => Arc::new(shares(0)),
            Derivation::Same | Derivation::Last => values,
        }
    }
}

pub fn declared(expression: &Arc<dyn WindowExpr>) -> &BatchWindow {
    let standard = expression.as_any().downcast_ref::<StandardWindowExpr>();
    let function = standard
        .and_then(|it| it.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>());
    (function.and_then(|it| (it.fun().inner().as_ref() as &dyn Any).downcast_ref()))
        .expect("every window function is ours")
}

/// The call to evaluate in runs. It may need a further argument.
fn derive(
    window: &BatchWindow,
    arguments: &mut Vec<Arc<dyn PhysicalExpr>>,
) -> (WindowCall, Derivation) {
    use FrameBound::{Peers, Rows, Unbounded};
    let (call, running) = (&window.call, [Unbounded, Rows(0)]);
    let takes_all = call.frame[1] == Unbounded || call.frame[1] == Peers && window.order.is_empty();
    let (function, frame, derivation) = match &call.function {
        WindowFunction::Ntile(tiles) => {
            (WindowFunction::RowNumber, running, Derivation::TileOfRowNumber(*tiles))
        }
        WindowFunction::PercentRank => (WindowFunction::Rank, running, Derivation::ShareOfRank),
        WindowFunction::CumeDist => {
            arguments.push(lit(true));
            let count = WindowFunction::Total(Total::Count, arguments.len() - 1);
            (count, [Unbounded, Peers], Derivation::ShareOfCount)
        }
        function if takes_all && call.has_carry() && !call.is_ranking() => {
            (function.clone(), running, Derivation::Last)
        }
        function => (function.clone(), call.frame, Derivation::Same),
    };
    (WindowCall { function, frame, present: call.present }, derivation)
}

fn joined(parts: &[ArrayRef]) -> Result<ArrayRef> {
    let mut filled: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
    filled.retain(|part| !part.is_empty());
    Ok(if filled.is_empty() { parts[0].clone() } else { concat(&filled)? })
}

fn looks_too_far() -> Error {
    too_large(
        "the frame of a window function",
        "give it a smaller frame, more keys in PARTITION BY, or fewer ties in ORDER BY",
    )
}

impl Runs {
    /// At least doubles the rows at hand, so that each is evaluated only a few times.
    async fn read(&mut self) -> Result<()> {
        let bytes = self.columns.iter().map(column_bytes).sum();
        if !self.hold.resize(2 * evaluation_bytes(bytes, self.rows)) && self.rows > BATCH_ROWS {
            return Err(looks_too_far());
        }
        let mut parts = Vec::from_iter((self.rows > 0).then(|| std::mem::take(&mut self.columns)));
        let at_hand = self.rows;
        while self.unread > 0 && self.rows <= 2 * at_hand {
            let batch = self.input.try_next().await?.expect("the rows were counted");
            parts.push(evaluate_expressions_to_arrays(&self.arguments, &batch)?);
            self.rows += batch.num_rows();
            self.unread -= batch.num_rows();
        }
        let column =
            |index: usize| joined(&Vec::from_iter(parts.iter().map(|part| part[index].clone())));
        self.columns = (0..self.arguments.len()).map(column).collect::<Result<_>>()?;
        Ok(())
    }

    /// The values of the next rows, which may be none, and the failures among them.
    async fn next(&mut self) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        self.read().await?;
        let all = [Partition { rows: 0..self.rows, seed: self.seed.as_deref() }];
        let mut run = self.call.evaluate(&self.columns, &all, &self.order, true)?;
        let is_final = |[_, last]: &&[i64; 2]| self.unread == 0 || *last < self.rows as i64;
        let count = run.extents[self.given..].iter().take_while(is_final).count();
        let new = self.given..self.given + count;
        let extents = &run.extents[new.clone()];
        if self.has_advanced && extents.iter().any(|[first, _]| *first < 0) {
            return Err(looks_too_far());
        }
        // No later row looks further back than this one.
        let start = extents.last().map_or(0, |[first, _]| (*first).max(0) as usize);
        if start > 0 {
            (self.has_advanced, self.seed) = (true, run.carry(start).map(Vec::from));
            self.rows -= start;
            self.columns.iter_mut().for_each(|column| *column = column.slice(start, self.rows));
        }
        self.given = new.end - start;
        run.failures.retain(|(row, _)| new.contains(row));
        run.failures.iter_mut().for_each(|(row, _)| *row -= new.start);
        Ok((run.values.slice(new.start, count), run.failures))
    }

    /// The last row's value. The failures of other rows do not matter.
    async fn last(&mut self) -> Result<ArrayRef> {
        loop {
            let (values, mut failures) = self.next().await?;
            if self.unread == 0 {
                let last = values.len() - 1;
                let failure = failures.pop_if(|(row, _)| *row == last);
                return failure.map_or_else(|| Ok(values.slice(last, 1)), |(_, error)| Err(error));
            }
        }
    }
}
