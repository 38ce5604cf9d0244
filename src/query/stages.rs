//! Takes the place of DataFusion's projection, filter and unnest, whose batches are bounded in rows alone.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{BatchCoalescer, filter_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tidewell_sql::stateless::{evaluate, unnest};
use tidewell_storage::activity::Activity;
use tidewell_types::allowance::Slicer;
use tidewell_types::cancellation::interruptible;
use tidewell_types::size::{BATCH_BYTES, BATCH_ROWS, bytes_of};

pub(super) type Plan = Arc<dyn ExecutionPlan>;
pub(super) type Rows = BoxStream<'static, Result<RecordBatch>>;

/// An operator that is a function of each partition's stream. It joins a plan only after the optimizer.
#[derive(Clone)]
pub(super) struct Stage {
    input: Plan,
    properties: Arc<PlanProperties>,
    transform: Arc<dyn Fn(Rows) -> Rows + Send + Sync>,
}

impl Stage {
    /// It has the schema, order and partitions of `model`.
    pub fn like(
        model: &Plan,
        input: &Plan,
        transform: impl Fn(Rows) -> Rows + Send + Sync + 'static,
    ) -> Plan {
        let (input, properties) = (input.clone(), model.properties().clone());
        Arc::new(Self { input, properties, transform: Arc::new(transform) })
    }
}

/// The operator's bounded form, if it has one.
pub(super) fn bounded(plan: &Plan, activity: &Arc<Activity>) -> Option<Plan> {
    let (schema, activity) = (plan.schema(), activity.clone());
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let outputs = Vec::from_iter(projection.expr().iter().map(|output| output.expr.clone()));
        if outputs.iter().all(|output| output.is::<Column>()) {
            return None;
        }
        let project = in_slices(activity, move |batch| {
            let columns = outputs.iter().map(|output| evaluate(output, batch));
            batch_of(&schema, columns.collect::<Result<_, _>>()?, batch.num_rows())
        });
        Some(Stage::like(plan, projection.input(), project))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let (predicate, kept, fetch) =
            (filter.predicate().clone(), filter.projection().clone(), filter.fetch());
        let select = in_slices(activity, move |batch| {
            let keeps = evaluate(&predicate, batch)?;
            let batch =
                kept.as_ref().map_or_else(|| Ok(batch.clone()), |kept| batch.project(kept))?;
            Ok(filter_record_batch(&batch, keeps.as_boolean())?)
        });
        let most = fetch.unwrap_or(BATCH_ROWS).clamp(1, BATCH_ROWS);
        let stage =
            Stage::like(plan, filter.input(), move |rows| gathered(select(rows), &schema, most));
        Some(match fetch {
            Some(fetch) => Arc::new(LocalLimitExec::new(stage, fetch)),
            None => stage,
        })
    } else {
        let operator = plan.downcast_ref::<UnnestExec>()?;
        let list = operator.list_column_indices()[0].index_in_input_schema;
        Some(Stage::like(plan, operator.input(), move |rows| {
            let (schema, activity) = (schema.clone(), activity.clone());
            let parts = rows.map_ok(move |batch| stream::iter(unnest(batch, list).map(Ok)));
            let batches = parts.try_flatten().map(move |part: Result<(UInt32Array, _)>| {
                let (rows, columns) = part?;
                Ok(activity.check().and_then(|()| batch_of(&schema, columns, rows.len()))?)
            });
            batches.boxed()
        }))
    }
}

/// Lets other tasks run now and then. DataFusion's form pays before it polls its input, so a deep plan would use up
/// a task's budget on the way down, and never reach its scan.
fn cooperative(schema: SchemaRef, rows: Rows) -> SendableRecordBatchStream {
    let paid = rows.then(|batch| async {
        tokio::task::coop::consume_budget().await;
        batch
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, paid))
}

fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> tidewell_types::Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Applies `logic` to as many rows at a time as its allowance lets it.
fn in_slices(
    activity: Arc<Activity>,
    logic: impl Fn(&RecordBatch) -> tidewell_types::Result<RecordBatch> + Send + Sync + 'static,
) -> impl Fn(Rows) -> Rows + Send + Sync + 'static {
    let shared = Arc::new((activity, logic, Slicer::default()));
    move |rows| {
        let shared = shared.clone();
        let slices = rows.map_ok(move |batch| {
            let (shared, mut done) = (shared.clone(), 0);
            stream::iter(std::iter::from_fn(move || {
                let (activity, logic, slicer) = &*shared;
                let left = Some(batch.num_rows() - done).filter(|left| *left > 0)?;
                let (rows, result) = slicer.take(left, |rows| {
                    activity.check()?;
                    activity.watching(|| interruptible(|| logic(&batch.slice(done, rows))))
                });
                done += rows;
                Some(result.map_err(DataFusionError::from))
            }))
        });
        slices.try_flatten().boxed()
    }
}

/// Joins small batches into ones of `most` rows, or fewer if they are wide.
pub(super) fn gathered(rows: Rows, schema: &SchemaRef, most: usize) -> Rows {
    let batches =
        BatchCoalescer::new(schema.clone(), most).with_biggest_coalesce_batch_size(Some(most / 2));
    let next = |(mut rows, mut batches): (stream::Fuse<Rows>, BatchCoalescer)| async move {
        let mut bytes = 0;
        while !batches.has_completed_batch() && !rows.is_done() {
            if let Some(batch) = rows.try_next().await? {
                bytes += bytes_of(batch.columns());
                batches.push_batch(batch)?;
            }
            if bytes >= BATCH_BYTES || rows.is_done() {
                batches.finish_buffered_batch()?;
            }
        }
        Result::<_>::Ok(batches.next_completed_batch().map(|batch| (batch, (rows, batches))))
    };
    stream::try_unfold((rows.fuse(), batches), next).boxed()
}

impl ExecutionPlan for Stage {
    fn name(&self) -> &str {
        "Stage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.remove(0), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = (self.transform)(self.input.execute(partition, context)?.boxed());
        Ok(cooperative(self.schema(), rows))
    }
}

impl DisplayAs for Stage {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple(self.name()).field(&self.input).finish()
    }
}
