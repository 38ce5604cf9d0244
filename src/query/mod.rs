//! The batch engine: runs a query once, on DataFusion, over one state of the tables.

mod scan;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
pub use scan::StoredTable;
use tidewell_sql::arrow_schema;
use tidewell_sql::planner::{Resolved, TableSource};
use tokio::runtime::Handle;

use crate::catalog::State;
use crate::error::{Result, contain_panic};
use crate::scheduling::Refresher;
use crate::storage::Batches;

/// Below this many rows, threads cost more than they save, and one keeps rows in their order.
const PARALLEL_ROWS: i64 = 100_000;

pub struct BatchEngine {
    runtime: Handle,
    refresher: Arc<Refresher>,
    serial: SessionState,
    parallel: SessionState,
}

impl BatchEngine {
    pub fn new(runtime: Handle, refresher: Arc<Refresher>, threads: usize) -> Self {
        let session = |partitions| {
            let config = SessionConfig::new().with_target_partitions(partitions);
            SessionStateBuilder::new().with_config(config).build()
        };
        Self { runtime, refresher, serial: session(1), parallel: session(threads) }
    }

    /// The rows are computed as they are taken, and dropping them cancels the rest.
    pub fn run(&self, query: &Resolved, state: &State) -> Result<Batches> {
        let mut rows = 0;
        let plan = query.batch_plan(state.snapshot.time)?.transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(mut scan) = node else {
                return Ok(Transformed::no(node));
            };
            let table = StoredTable::new(TableSource::of(&scan)?.table.id, state, &self.refresher)?;
            rows += table.log.rows();
            scan.source = provider_as_source(Arc::new(table.named(scan.source.schema())));
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        })?;
        let session = if rows < PARALLEL_ROWS { &self.serial } else { &self.parallel };

        let _in_runtime = self.runtime.enter();
        let physical =
            block_on(DefaultPhysicalPlanner::default().create_physical_plan(&plan.data, session))?;
        let mut stream = execute_stream(physical, session.task_ctx())?;
        let (runtime, schema) = (self.runtime.clone(), arrow_schema(&query.columns));
        Ok(Box::new(std::iter::from_fn(move || {
            let _in_runtime = runtime.enter();
            let next =
                || block_on(stream.next()).map(|batch| renamed(&batch?, &schema)).transpose();
            contain_panic(|| crate::with_deep_stack(next)).transpose()
        })))
    }
}

/// The caller may be a task of another runtime, whose budget of work must not pause this one.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    futures::executor::block_on(tokio::task::unconstrained(future))
}

pub fn renamed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
}
