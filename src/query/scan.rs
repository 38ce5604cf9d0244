//! A table's rows at one time: from its arrangement if it has one, and otherwise from its log.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use parking_lot::Mutex;
use tidewell_dataflow::{ArrangedRows, Equality};
use tidewell_sql::KeyFilter;
use tidewell_sql::binder::Generator;
use tidewell_storage::activity::Activity;
use tidewell_storage::{
    Batches, ColumnCache, Contents, LATEST, Log, Part, Pruning, Rows, Timestamp,
};
use tidewell_types::size::BATCH_ROWS;
use tidewell_types::{Bound, Result};

use super::scratch::BatchFile;
use super::stages::gathered;
use super::{Source, renamed};
use crate::catalog::Object;

pub struct StoredTable {
    pub log: Arc<Log>,
    /// The time that the rows are of: a dynamic table's frontier, or else the state's.
    pub time: Timestamp,
    /// The time to read the log at.
    at: Timestamp,
    layout: SchemaRef,
    is_dynamic: bool,
    arrangement: Option<ArrangedRows>,
    bounds: Vec<Bound>,
    activity: Arc<Activity>,
    cache: Option<Arc<ColumnCache>>,
    /// Each with the position of its column.
    filters: Vec<(usize, Arc<KeyFilter>)>,
}

/// Starts a scan of one partition of a table's rows.
type PartitionScan = Box<dyn Fn() -> Batches<Rows> + Send + Sync>;

impl StoredTable {
    /// The table as it is, or as it was `at` a time. Rows outside `bounds` may be left out.
    pub fn new(
        object: &Object,
        at: Option<Timestamp>,
        bounds: Vec<Bound>,
        source: &Source,
    ) -> Result<Self> {
        object.readable_from()?;
        let log = source.state.snapshot.log(object.id)?.clone();
        let layout = object.columns().expect("a table has columns").layout();
        let is_dynamic = object.as_dynamic_table().is_some();
        // The time is read first, so whichever dataflow is serving afterwards has already published
        // it.
        let time = if is_dynamic { log.frontier() } else { source.state.snapshot.time };
        let serving = source.serving.filter(|_| at.is_none());
        let arrangement = serving
            .and_then(|serving| serving.reading(object, &equalities(&bounds), source.state, time));
        Ok(Self {
            log,
            time,
            at: at.unwrap_or(LATEST),
            layout,
            is_dynamic,
            arrangement,
            bounds,
            activity: source.activity.clone(),
            cache: None,
            filters: Vec::new(),
        })
    }

    /// Whether it is read from memory, and gives just the rows within its bounds.
    pub fn is_exact(&self) -> bool {
        self.arrangement
            .as_ref()
            .is_some_and(|reading| reading.equalities_used == self.bounds.len())
    }

    pub(super) fn named(
        mut self,
        schema: SchemaRef,
        filters: Vec<(usize, Arc<KeyFilter>)>,
        cache: Arc<ColumnCache>,
    ) -> impl TableProvider {
        (self.filters, self.cache) = (filters, Some(cache));
        Provider { activity: self.activity.clone(), rows: RowSource::Stored(self.into()), schema }
    }

    /// All columns of at least the rows within the bounds, or of `limit` of those if each bound is
    /// one value.
    pub fn rows(&self, limit: Option<usize>) -> Result<Batches> {
        let columns: Vec<usize> = (0..self.layout.fields().len()).collect();
        let partition_scans = self.partition_scans(&columns, false, limit, 1)?;
        Ok(Box::new(
            partition_scans.into_iter().flat_map(|scan| scan()).map(|rows| Ok(rows?.batch)),
        ))
    }

    /// Rows that have gone and those that a filter drops are left out together, so the rest are copied once.
    fn partition_scans(
        &self,
        columns: &[usize],
        with_ids: bool,
        limit: Option<usize>,
        count: usize,
    ) -> Result<Vec<PartitionScan>> {
        let filters: Arc<[_]> =
            Arc::from_iter(self.filters.iter().filter_map(|(column, filter)| {
                Some((columns.iter().position(|read| read == column)?, filter.clone()))
            }));
        let filtered = |scan: PartitionScan| -> PartitionScan {
            let (filters, activity) = (filters.clone(), self.activity.clone());
            Box::new(move || {
                let (filters, activity) = (filters.clone(), activity.clone());
                let rows = scan().map(move |rows| may_match(rows?, &filters, &activity));
                Rows::each_repeated(Box::new(rows))
            })
        };
        Ok(self.counted_scans(columns, with_ids, limit, count)?.into_iter().map(filtered).collect())
    }

    fn counted_scans(
        &self,
        columns: &[usize],
        with_ids: bool,
        limit: Option<usize>,
        count: usize,
    ) -> Result<Vec<PartitionScan>> {
        if let Some(reading) = self.arrangement.as_ref().filter(|_| !with_ids) {
            let limit = limit.filter(|_| self.is_exact());
            let scan = |first: usize| -> PartitionScan {
                let (reading, columns) = (reading.clone(), columns.to_vec());
                Box::new(move || Box::new(reading.rows(first, count, &columns, limit)))
            };
            return Ok((0..count).map(scan).collect());
        }
        let pruning = Pruning::new(&self.bounds, &self.layout, &self.activity);
        let pruning = self.cache.iter().fold(pruning, Pruning::through);
        let (parts, layout) = (self.log.parts_at(self.at), self.layout.clone());
        self.activity.rows_to_read.add(parts.iter().map(|part| part.rows()).sum());
        if self.is_dynamic && parts.iter().any(Part::may_retract) {
            // Retractions cancel rows by value, which consumes the contents, so each scan builds
            // its own.
            let columns = columns.to_vec();
            return Ok(vec![Box::new(move || {
                match Contents::new(parts.clone(), &layout, false, pruning.clone()) {
                    Ok(contents) => contents.read_counted(&columns, false, 0, 1),
                    Err(error) => Box::new(std::iter::once(Err(error))),
                }
            })]);
        }
        let contents = Contents::new(parts, &layout, true, pruning)?;
        let scan = |index| -> PartitionScan {
            let (contents, columns) = (contents.clone(), columns.to_vec());
            Box::new(move || contents.read_counted(&columns, with_ids, index, count))
        };
        Ok((0..count).map(scan).collect())
    }
}

fn may_match(rows: Rows, filters: &[(usize, Arc<KeyFilter>)], activity: &Activity) -> Result<Rows> {
    let mut chosen = None::<BooleanBuffer>;
    for (column, filter) in filters {
        if chosen.as_ref().is_none_or(|chosen| chosen.count_set_bits() > 0)
            && let Some(passed) = filter.test(rows.batch.column(*column))?
        {
            chosen = Some(chosen.map_or_else(|| passed.clone(), |chosen| &chosen & &passed));
        }
    }
    let Some(chosen) = chosen else { return Ok(rows) };
    activity.rows_read.add((chosen.len() - chosen.count_set_bits()) as u64);
    rows.kept(&chosen)
}

fn equalities(bounds: &[Bound]) -> Vec<Equality> {
    let exact = bounds
        .iter()
        .filter(|bound| bound.low.is_some() && bound.low == bound.high && !bound.allows_null);
    exact.filter_map(|bound| Some((bound.column, bound.low.as_ref()?.to_array().ok()?))).collect()
}

/// The schema has one column more than the table, which is the row id.
struct Provider {
    rows: RowSource,
    schema: SchemaRef,
    activity: Arc<Activity>,
}

enum RowSource {
    Stored(Box<StoredTable>),
    Generated(Generator),
}

pub(super) fn generated(
    generate: Generator,
    schema: SchemaRef,
    activity: &Arc<Activity>,
) -> impl TableProvider + use<> {
    Provider { rows: RowSource::Generated(generate), schema, activity: activity.clone() }
}

pub(super) fn spilled(
    file: BatchFile,
    schema: SchemaRef,
    activity: &Arc<Activity>,
) -> Result<Arc<dyn TableProvider>> {
    let scan: PartitionScan = Box::new(move || Box::new(file.read().map(|rows| Ok(rows?.into()))));
    let rows = Partition {
        scan,
        schema: schema.clone(),
        id_position: None,
        is_filtered: false,
        activity: activity.clone(),
    };
    Ok(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?))
}

/// Rows that can be scanned once: those that were taken from a stream, and then its rest.
pub(super) fn resumed(
    taken: Vec<RecordBatch>,
    rest: SendableRecordBatchStream,
    schema: SchemaRef,
) -> Result<Arc<dyn TableProvider>> {
    let target = schema.clone();
    let rest = rest.map(move |batch| Ok(renamed(&batch?, &target)?));
    let rows = futures::stream::iter(taken).map(Ok).chain(rest).boxed();
    let rows = Resumed { rows: Mutex::new(Some(rows)), schema: schema.clone() };
    Ok(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?))
}

struct Resumed {
    rows: Mutex<Option<super::stages::Rows>>,
    schema: SchemaRef,
}

impl PartitionStream for Resumed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.rows.lock().take().expect("no input is run twice");
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows))
    }
}

impl fmt::Debug for Resumed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Resumed").field(&self.schema).finish()
    }
}

struct Partition {
    scan: PartitionScan,
    schema: SchemaRef,
    /// Where the row id goes among the columns.
    id_position: Option<usize>,
    is_filtered: bool,
    activity: Arc<Activity>,
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let mut columns =
            projection.map_or_else(|| (0..self.schema.fields().len()).collect(), <[_]>::to_vec);
        let schema = Arc::new(self.schema.project(&columns)?);
        let id_position =
            columns.iter().position(|column| *column == self.schema.fields().len() - 1);
        id_position.map(|position| columns.remove(position));
        let count = session.config().target_partitions();
        let partition_scans: Vec<PartitionScan> = match &self.rows {
            RowSource::Stored(table) => {
                table.partition_scans(&columns, id_position.is_some(), limit, count)?
            }
            RowSource::Generated(generate) => {
                let generate = generate.clone();
                vec![Box::new(move || {
                    let columns = columns.clone();
                    Box::new(
                        generate(&columns).map(move |batch| Ok(batch?.project(&columns)?.into())),
                    )
                })]
            }
        };
        let partition = |scan| {
            Arc::new(Partition {
                scan,
                schema: schema.clone(),
                id_position,
                is_filtered: matches!(&self.rows, RowSource::Stored(it) if !it.filters.is_empty()),
                activity: self.activity.clone(),
            }) as _
        };
        let partitions = partition_scans.into_iter().map(partition).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, limit)?))
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, id_position, activity) =
            (self.schema.clone(), self.id_position, self.activity.clone());
        let batches = (self.scan)().map(move |rows| {
            let Rows { batch, ids, .. } = activity.check().and(rows)?;
            activity.rows_read.add(batch.num_rows() as u64);
            let Some((position, ids)) = id_position.zip(ids) else {
                return Ok(renamed(&batch, &schema)?);
            };
            let mut columns = batch.columns().to_vec();
            columns.insert(position, Arc::new(Int64Array::new(ids, None)));
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        let batches = futures::stream::iter(batches).boxed();
        let batches =
            if self.is_filtered { gathered(batches, &self.schema, BATCH_ROWS) } else { batches };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Provider").field(&self.schema).finish()
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Partition").field(&self.schema).finish()
    }
}
