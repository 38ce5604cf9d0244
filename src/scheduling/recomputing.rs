//! Runs a dynamic table's query without storing the result, to learn which of its rows its sources
//! still produce.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use tidewell_dataflow::net;
use tidewell_sql::Resolved;
use tidewell_storage::activity::Activity;
use tidewell_storage::{Batches, Rows};
use tidewell_types::Result;

use super::Refresher;
use super::maintained_query::MaintainedQuery;
use crate::catalog::CatalogSnapshot;
use crate::query::Source;

impl Refresher {
    /// Input rows that fail are left out, unless the query is volatile.
    pub(super) fn recompute(
        &self,
        query: Resolved,
        state: &CatalogSnapshot,
        activity: &Arc<Activity>,
    ) -> Result<Batches<Rows>> {
        if let Ok(plan) = query.dataflow_plan() {
            return Ok(MaintainedQuery::run_once(query, plan, state, self, activity)?.all_rows());
        }
        let source = Source { state, serving: None, activity, keyed: None };
        Ok(Box::new(self.batch.run(&query, &source)?.map(|batch| batch.map(Rows::from))))
    }

    /// How many of `rows` are not among `others`.
    pub(super) fn count_missing(
        &self,
        rows: impl Iterator<Item = Result<Rows>>,
        others: impl Iterator<Item = Result<Rows>>,
        schema: &SchemaRef,
        activity: &Activity,
    ) -> Result<u64> {
        let signed = rows.map(|rows| (rows, 1)).chain(others.map(|rows| (rows, -1)));
        let signed = signed.map(|(rows, sign)| Ok((activity.check().and(rows)?, sign)));
        let surplus = |rows: Rows| -> u64 {
            (0..rows.batch.num_rows()).map(|row| rows.diff(row).max(0).unsigned_abs()).sum()
        };
        net(signed, schema, self.resources())?.all_rows().map(|rows| rows.map(surplus)).sum()
    }
}

pub fn selected(rows: Rows, wanted: &BooleanArray) -> Result<Rows> {
    rows.take(wanted.values().set_indices_u32().collect())
}

/// The columns at these positions, with the types of `schema`.
pub fn reshaped(rows: &Rows, positions: &[usize], schema: &SchemaRef) -> Result<Rows> {
    let columns = positions.iter().zip(schema.fields());
    let columns = columns.map(|(at, field)| cast(rows.batch.column(*at), field.data_type()));
    let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>()?;
    Ok(Rows { batch: RecordBatch::try_new(schema.clone(), columns)?, ..rows.clone() })
}
