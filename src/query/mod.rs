//! The batch engine: runs a query once, on DataFusion, over one state of the tables.

mod memory;
mod metering;
mod pool;
mod profile;
mod scan;
mod scratch;
mod spilling;
mod spool;
mod stages;
mod widths;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Volatility, create_udf, lit};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use tidewell_dataflow::resources::{Resources, Settings};
use tidewell_dataflow::{ArrangedRows, Equality};
use tidewell_sql::binder::{Origin, Table};
use tidewell_sql::{BatchSource, KeyFilter, Readers, Resolved, Stored};
use tidewell_storage::activity::Activity;
use tidewell_storage::background::with_deep_stack;
use tidewell_storage::{Batches, ColumnCache, Rows, Timestamp};
use tidewell_types::{Bound, Result, arrow_schema, contain_panic};
use tokio::runtime::{Handle, Runtime};

use crate::catalog::{CatalogSnapshot, Object};
pub use memory::{Hold, Workspace};
use memory::{batch_bytes, too_large};
use profile::{Measured, Profile};
pub use scan::StoredTable;
pub use spool::{Piece, Splitter, Spool};
use spool::{Spooled, holding};
use widths::Widths;

const THREAD_NAME: &str = "engine";

/// Below this many rows a query runs on one thread, which is faster and keeps rows in their order.
const PARALLEL_ROWS: i64 = 100_000;

/// Decoded columns are kept in this share of the memory limit.
const CACHE_DIVISOR: usize = 16;
/// Threads share one hash table up to this size. They build a larger one faster in parts.
const MAX_SHARED_TABLE_BYTES: usize = 32 << 20;
/// Integer keys that are no further apart are found by position, however few they are.
const MAX_KEY_SPAN: usize = 1 << 18;

/// DataFusion's rules that move expressions. Our optimizer has already placed each expression
/// behind the conditions that guard it.
const UNUSED_RULES: [&str; 2] = ["FilterPushdown", "ProjectionPushdown"];

pub struct BatchEngine {
    runtime: Handle,
    serial: SessionState,
    parallel: SessionState,
    settings: Settings,
    memory: memory::Memory,
    cache: Arc<ColumnCache>,
}

/// The snapshot and arrangements that a query reads, and the activity that it is charged to.
pub struct Source<'a> {
    pub state: &'a CatalogSnapshot,
    pub serving: Option<&'a dyn ArrangementSource>,
    pub activity: &'a Arc<Activity>,
    pub keyed: Option<KeyedTable<'a>>,
}

pub trait ArrangementSource {
    /// A superset of the rows that pass the equalities, if the table is arranged in memory. `time`
    /// is the table's time in `state`.
    fn reading(
        &self,
        table: &Object,
        equalities: &[Equality],
        state: &CatalogSnapshot,
        time: Timestamp,
    ) -> Option<ArrangedRows>;
}

/// A table whose rows the query can look up by its primary key.
#[derive(Clone, Copy)]
pub struct KeyedTable<'a> {
    pub table: &'a Object,
    pub look_up: &'a dyn Fn(&[ArrayRef]) -> Result<Rows>,
}

/// One query's use of the engine.
struct Run<'a> {
    engine: &'a BatchEngine,
    source: &'a Source<'a>,
    rows: i64,
    workspace: Arc<Workspace>,
    /// The memory of the rows that were computed while it was planned.
    recursions: Option<Hold>,
    stored: Vec<Hold>,
    widths: Arc<Widths>,
    profile: Option<&'a mut Profile>,
}

pub fn start_threads(count: usize) -> Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(count)
        .thread_name(THREAD_NAME)
        .thread_stack_size(tidewell_storage::background::STACK_BYTES)
        .enable_time()
        .build()
        .map_err(tidewell_storage::background::no_thread)
}

impl BatchEngine {
    pub fn new(runtime: Handle, resources: Arc<Resources>) -> Self {
        let (threads, share) =
            (resources.settings.workers, resources.settings.memory_share() as usize);
        metering::install();
        let session = |partitions| {
            let mut config = SessionConfig::new().with_target_partitions(partitions);
            let execution = &mut config.options_mut().execution;
            execution.skip_physical_aggregate_schema_check = true;
            execution.sort_spill_reservation_bytes =
                execution.sort_spill_reservation_bytes.min(share / 16 / partitions);
            execution.perfect_hash_join_small_build_threshold = MAX_KEY_SPAN;
            config.options_mut().optimizer.hash_join_single_partition_threshold =
                MAX_SHARED_TABLE_BYTES.min(share / 64);
            let mut rules = PhysicalOptimizer::new().rules;
            rules.retain(|rule| !UNUSED_RULES.iter().any(|unused| rule.name().starts_with(unused)));
            SessionStateBuilder::new()
                .with_config(config)
                .with_physical_optimizer_rules(rules)
                .build()
        };
        Self {
            runtime,
            serial: session(1),
            parallel: session(threads),
            settings: resources.settings,
            cache: ColumnCache::new(resources.settings.memory_limit as usize / CACHE_DIVISOR),
            memory: memory::Memory::new(resources),
        }
    }

    /// For what a statement holds beside its query.
    pub fn workspace(&self, activity: &Arc<Activity>) -> Arc<Workspace> {
        self.memory.for_query(activity)
    }

    /// The rows are computed as they are taken, and dropping them cancels the rest.
    pub fn run(&self, query: &Resolved, source: &Source) -> Result<Batches> {
        self.run_measuring(query, source, None)
    }

    /// Runs a query to its end, and gives the operators that ran.
    pub fn profile(&self, query: &Resolved, source: &Source) -> Result<Vec<Measured>> {
        let mut profile = Profile::default();
        self.run_measuring(query, source, Some(&mut profile))?
            .try_for_each(|batch| batch.map(drop))?;
        Ok(profile.finish())
    }

    fn run_measuring(
        &self,
        query: &Resolved,
        source: &Source,
        mut profile: Option<&mut Profile>,
    ) -> Result<Batches> {
        let (schema, mut widths) = (arrow_schema(&query.columns), Widths::first(&self.settings));
        loop {
            let (workspace, recursions, stored) =
                (self.workspace(source.activity), None, Vec::new());
            let mut profile = profile.as_deref_mut();
            profile.iter_mut().for_each(|profile| **profile = Profile::default());
            let mut run = Run {
                engine: self,
                source,
                rows: 0,
                workspace,
                recursions,
                stored,
                widths,
                profile,
            };
            let plan = query.batch_plan(source.state.snapshot.time, &mut run);
            let mut batches = plan.and_then(|plan| run.start(&plan)).map(Iterator::peekable);
            if run.widths.is_watching() {
                _ = batches.as_mut().map(|batches| batches.peek());
            }
            let Some(narrower) = run.widths.settle() else {
                let batches = holding(Box::new(batches?), (run.recursions, run.stored));
                return Ok(Box::new(batches.map(move |batch| renamed(&batch?, &schema))));
            };
            widths = narrower;
        }
    }
}

impl Run<'_> {
    fn start(&mut self, plan: &LogicalPlan) -> Result<Batches> {
        let (mut stream, runtime) = (self.execute(plan)?, self.engine.runtime.clone());
        let activity = self.source.activity.clone();
        Ok(Box::new(std::iter::from_fn(move || {
            next_batch(&mut stream, &runtime, &activity).transpose()
        })))
    }

    fn execute(&mut self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        let session =
            if self.rows < PARALLEL_ROWS { &self.engine.serial } else { &self.engine.parallel };
        let activity = self.source.activity.clone();
        let _in_runtime = self.engine.runtime.enter();
        let physical =
            block_on(DefaultPhysicalPlanner::default().create_physical_plan(plan, session))?;
        let physical = spilling::make_spill(physical, &self.workspace)?;
        let context = TaskContext::from(session).with_runtime(self.workspace.runtime.clone());
        let context = self.widths.applied_to(context);
        let physical = match &mut self.profile {
            Some(profile) => profile
                .measure(physical, &|plan, inputs| self.widths.fit_one(plan, inputs, &activity))?,
            None => self.widths.fit(physical, &activity)?,
        };
        Ok(execute_stream(physical, Arc::new(context))?)
    }
}

fn next_batch(
    stream: &mut SendableRecordBatchStream,
    runtime: &Handle,
    activity: &Arc<Activity>,
) -> Result<Option<RecordBatch>> {
    let _in_runtime = runtime.enter();
    let next = || activity.check().and_then(|()| Ok(block_on(stream.next()).transpose()?));
    activity.metered(|| contain_panic(|| with_deep_stack(next)))
}

impl BatchSource for Run<'_> {
    fn table(
        &mut self,
        table: &Table,
        schema: SchemaRef,
        bounds: Vec<Bound>,
        filters: Vec<(usize, Arc<KeyFilter>)>,
    ) -> Result<Arc<dyn TableProvider>> {
        let at = match &table.origin {
            Origin::Present => None,
            Origin::Past(time) => Some(*time),
            Origin::Generated(generate) => {
                return Ok(Arc::new(scan::generated(
                    generate.clone(),
                    schema,
                    self.source.activity,
                )));
            }
        };
        let object =
            self.source.state.objects.by_id(table.id).expect("the query was bound in this state");
        let table = StoredTable::new(object, at, bounds, self.source)?;
        self.rows += table.log.rows();
        Ok(Arc::new(table.named(schema, filters, self.engine.cache.clone())))
    }

    fn checkpoint(&self) -> Expr {
        let activity = self.source.activity.clone();
        let check =
            move |truth: &[ColumnarValue]| Ok(activity.check().map(|()| truth[0].clone())?);
        create_udf(
            "$checkpoint",
            vec![DataType::Boolean],
            DataType::Boolean,
            Volatility::Volatile,
            Arc::new(check),
        )
        .call(vec![lit(true)])
    }

    fn key(&self, table: &Table) -> Option<Vec<usize>> {
        let keyed = self.source.keyed.filter(|keyed| {
            keyed.table.id == table.id && matches!(table.origin, Origin::Present)
        })?;
        Some(keyed.table.columns()?.primary_key()).filter(|key| !key.is_empty())
    }

    fn look_up(&mut self, keys: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let rows = (self.source.keyed.expect("it has a key").look_up)(keys)?;
        let ids: ArrayRef = Arc::new(Int64Array::new(rows.ids.unwrap_or_default(), None));
        Ok([rows.batch.columns(), &[ids]].concat())
    }

    fn run(
        &mut self,
        plan: LogicalPlan,
        check: &dyn Fn(u64) -> Result<()>,
    ) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut rows, mut hold) = (Vec::new(), 0, self.workspace.hold());
        for batch in self.start(&plan)? {
            let batch = batch?;
            rows += batch.num_rows() as u64;
            check(rows)?;
            hold_recursion(&mut hold, batch_bytes(&batch))?;
            batches.push(batch);
        }
        Ok(batches)
    }

    fn keep(&mut self, rows: &RecordBatch, other_bytes: usize) -> Result<()> {
        let hold = self.recursions.get_or_insert_with(|| self.workspace.hold());
        hold_recursion(hold, batch_bytes(rows) + other_bytes)
    }

    fn column_names(&mut self) -> Option<&mut Vec<String>> {
        self.profile.as_mut().map(|profile| &mut profile.column_names)
    }

    fn store(&mut self, plan: LogicalPlan, schema: SchemaRef, readers: Readers) -> Result<Stored> {
        // The rows are copied to find their keys, and each may find a row of a table.
        let mut spool = Spool::new(&self.workspace, |bytes, _| 3 * bytes);
        let mut stream = self.execute(&plan)?;
        while let Some(batch) = next_batch(&mut stream, &self.engine.runtime, self.source.activity)?
        {
            let batch = renamed(&batch, &schema)?;
            if readers == Readers::Many {
                spool.push(batch)?;
            } else if let Some(so_far) = spool.push_or_give_back(batch) {
                return Ok(Stored::Large(scan::resumed(so_far, stream, schema)?));
            }
        }
        Ok(match spool.finish()? {
            Spooled::Memory(batches, hold) => {
                self.stored.push(hold);
                Stored::Memory(batches)
            }
            Spooled::File(file) => {
                Stored::Large(scan::spilled(file, schema, self.source.activity)?)
            }
        })
    }
}

fn hold_recursion(hold: &mut Hold, bytes: usize) -> Result<()> {
    let refusal = || too_large("a recursive query", "let it carry fewer rows or columns");
    hold.grow(bytes).then_some(()).ok_or_else(refusal)
}

/// Runs a blocking call, and meanwhile lets another thread take over this thread's queries.
pub fn blocking<T>(wait: impl FnOnce() -> T) -> T {
    if std::thread::current().name() == Some(THREAD_NAME) {
        tokio::task::block_in_place(wait)
    } else {
        wait()
    }
}

/// The caller may be a task of another runtime, whose cooperative budget must not pause this
/// future.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    futures::executor::block_on(tokio::task::unconstrained(future))
}

pub fn renamed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
}
