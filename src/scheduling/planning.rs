//! Chooses how much a dynamic table's dataflow keeps, by what is known of its inputs.
//!
//! State must earn its keep. A plan streams a large table past small ones that seldom change, and keeps no copy of a
//! result that storage can give as well. Both are bets, and `succession` and `indexes` make up for those that are lost.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use tidewell_dataflow::Workers;
use tidewell_sql::Resolved;
use tidewell_sql::plan::{ChangeRates, Lookup, Operator, Plan};
use tidewell_storage::{Id, Log, Timestamp};
use tidewell_types::Result;

use super::Refresher;
use super::maintained_query::input_rows;
use crate::catalog::CatalogSnapshot;

/// A table is settled if it was loaded within a minute and left alone, or has not changed for an hour.
const LOADING_MICROS: u64 = 60_000_000;
pub(super) const QUIET_MICROS: u64 = 3_600_000_000;
/// The result of smaller inputs is cheap to keep, and that makes it quick to read.
const LARGE_ROWS: u64 = 100_000;

fn is_settled(log: &Log, now: Timestamp) -> bool {
    let (Some(first), Some(last)) = (log.first_change_after(0), log.last_change()) else {
        return false;
    };
    log.last_retraction().is_none() && last <= first + LOADING_MICROS || last + QUIET_MICROS < now
}

/// Whether the user has made an index that the lookup's input would be found by.
fn has_index(plan: &Plan, lookup: &Lookup, inputs: &CatalogSnapshot) -> Option<bool> {
    let (mut tables, mut key) = (BTreeSet::new(), Vec::new());
    for column in &lookup.input.keys {
        let (scan, position) = plan.stored_column(lookup.input.node, *column)?;
        let Operator::Scan { table, columns, .. } = &plan.nodes[scan].operator else { return None };
        tables.insert(*table);
        key.push(columns[position]);
    }
    let columns = inputs.objects.by_id(tables.pop_first()?)?.columns()?;
    Some(tables.is_empty() && columns.indexes().any(|(_, indexed)| indexed == key))
}

/// Only the server's own process has the small sides of lookups, and can write a table's files.
pub(super) fn can_run(plan: &Plan, workers: &Workers) -> bool {
    workers.are_local() || !plan.is_write_only && plan.lookups().next().is_none()
}

impl Refresher {
    /// The plan for a table with no frozen region, or for a query that is of no table.
    pub fn lean_plan(
        &self,
        query: &Resolved,
        table: Option<Id>,
        workers: &Workers,
        inputs: &CatalogSnapshot,
    ) -> Result<Plan> {
        if !workers.are_local() {
            return query.dataflow_plan();
        }
        let (binding, now) = (inputs.binding(&query.dependencies), inputs.snapshot.time);
        let is_settled = |id: &Id| inputs.snapshot.log(*id).is_ok_and(|log| is_settled(log, now));
        let mut rates = ChangeRates {
            settled: binding.tables().map(|input| input.id).filter(is_settled).collect(),
            busy: table.map(|id| self.table(id).busy_inputs.lock().clone()).unwrap_or_default(),
        };
        let mut plan = query.plan_with_lookups(&rates)?;
        loop {
            let indexed = plan.lookups().find(|(_, it)| has_index(&plan, it, inputs) == Some(true));
            let Some((_, lookup)) = indexed else { break };
            rates.busy.extend(plan.tables_below(lookup.side.node));
            plan = query.plan_with_lookups(&rates)?;
        }
        let needs_no_workers = workers.warehouse.is_none() && plan.streamed()[plan.result()];
        // A dynamic table that has yet to retract a row soon will, unless it is such a copy itself.
        let only_grows = |id: Id| {
            inputs.snapshot.log(id).is_ok_and(|log| log.last_retraction().is_none())
                && (inputs.objects.by_id(id).is_some_and(|input| !input.kind().is_dynamic())
                    || self.table(id).is_write_only.load(Relaxed))
        };
        plan.is_write_only = plan.is_copy_of_appends(only_grows)
            && (needs_no_workers || input_rows(&binding, inputs) >= LARGE_ROWS);
        Ok(plan)
    }
}
