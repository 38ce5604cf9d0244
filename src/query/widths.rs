//! Fits the size of a query's batches to the width of its rows.
//!
//! DataFusion's joins, sorts, groupings and exchanges fill each batch to a number of rows that is fixed
//! when the query starts. So what goes into them is watched, and a query whose rows turn out too wide
//! for that number starts again with a smaller one, unless it has given rows already.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::replace_children_if_necessary;
use futures::stream::{self, StreamExt, TryStreamExt};
use tidewell_dataflow::resources::Settings;
use tidewell_storage::activity::Activity;
use tidewell_types::Error;
use tidewell_types::size::{BATCH_BYTES, BATCH_ROWS, bytes_of, is_unbounded, widest_row};

use super::stages::{Plan, Stage, bounded};

/// Far below the 2 GiB that a column of Arrow can hold.
const MAX_BATCH_BYTES: usize = 256 << 20;

/// The operators that make no batch larger than they were given, or that have a bounded form.
const PASSING: [&str; 8] = [
    "CoalescePartitionsExec",
    "CooperativeExec",
    "FilterExec",
    "GlobalLimitExec",
    "LocalLimitExec",
    "ProjectionExec",
    "UnionExec",
    "UnnestExec",
];

/// One attempt at a query.
pub(super) struct Widths {
    batch_rows: usize,
    batch_bytes: usize,
    is_watching: AtomicBool,
    /// The rows of a batch for the next attempt, or `None` once it is too late for one.
    verdict: OnceLock<Option<usize>>,
}

impl Widths {
    pub fn first(settings: &Settings) -> Arc<Self> {
        let share = settings.memory_limit as usize / 16 / settings.workers;
        Self::new(BATCH_ROWS, share.clamp(BATCH_BYTES, MAX_BATCH_BYTES))
    }

    fn new(batch_rows: usize, batch_bytes: usize) -> Arc<Self> {
        let (is_watching, verdict) = Default::default();
        Arc::new(Self { batch_rows, batch_bytes, is_watching, verdict })
    }

    /// Whether the attempt may yet be given up.
    pub fn is_watching(&self) -> bool {
        self.is_watching.load(Relaxed)
    }

    /// The next attempt, if one is needed. If not, this one goes on whatever it meets.
    pub fn settle(&self) -> Option<Arc<Self>> {
        self.verdict.get_or_init(|| None).map(|rows| Self::new(rows, self.batch_bytes))
    }

    pub fn applied_to(&self, context: TaskContext) -> TaskContext {
        if context.session_config().batch_size() <= self.batch_rows {
            return context;
        }
        let config = context.session_config().clone().with_batch_size(self.batch_rows);
        context.with_session_config(config)
    }

    /// The optimized plan, with batches that are bounded in bytes.
    pub fn fit(self: &Arc<Self>, plan: Plan, activity: &Arc<Activity>) -> Result<Plan> {
        let inputs = plan.children().into_iter().map(|input| self.fit(input.clone(), activity));
        let inputs = inputs.collect::<Result<_>>()?;
        self.fit_one(plan, inputs, activity)
    }

    /// The same for one operator, given the fitted forms of its inputs.
    pub fn fit_one(
        self: &Arc<Self>,
        plan: Plan,
        fitted: Vec<Plan>,
        activity: &Arc<Activity>,
    ) -> Result<Plan> {
        let (gathers, repeats) = (!PASSING.contains(&plan.name()), plan.children().len() > 1);
        let mut inputs = Vec::new();
        for input in fitted {
            let may_be_wide = self.batch_rows < BATCH_ROWS
                || input.schema().fields().iter().any(|field| is_unbounded(field.data_type()));
            inputs.push(if gathers && may_be_wide { self.watched(&input, repeats) } else { input });
        }
        let plan = replace_children_if_necessary(plan, inputs)?;
        Ok(bounded(&plan, activity).unwrap_or(plan))
    }

    /// A join may fill a batch with copies of its widest row. Other operators take each row once.
    fn watched(self: &Arc<Self>, input: &Plan, repeats: bool) -> Plan {
        self.is_watching.store(true, Relaxed);
        let widths = self.clone();
        Stage::like(input, input, move |batches| {
            let (widths, mut rows, mut bytes) = (widths.clone(), 0, 0);
            let parts = batches.map(move |batch| {
                let (batch, most) = (batch?, widths.batch_rows);
                if repeats {
                    widths.admit(widest_row(batch.columns()), most)?;
                } else {
                    (rows, bytes) = (rows + batch.num_rows(), bytes + bytes_of(batch.columns()));
                    widths.admit(bytes / rows.max(1), rows.min(most))?;
                    (rows, bytes) = if rows < most { (rows, bytes) } else { (0, 0) };
                }
                // A nested loop repeats a row for all of a batch of its other input.
                Result::<_>::Ok(stream::iter(
                    slices(batch, if repeats { most } else { usize::MAX }).map(Result::<_>::Ok),
                ))
            });
            parts.try_flatten().boxed()
        })
    }

    /// Fails if so many rows of this width are too much for a batch, and the query is to start again.
    fn admit(&self, width: usize, rows: usize) -> Result<()> {
        let fitting = || Some((self.batch_bytes / 4 / width).max(1));
        match rows > 1
            && width * rows > self.batch_bytes
            && self.verdict.get_or_init(fitting).is_some()
        {
            true => Err(Error::batch_too_large().into()),
            false => Ok(()),
        }
    }
}

fn slices(batch: RecordBatch, most: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(most).map(move |start| batch.slice(start, most.min(rows - start)))
}
