//! EXPLAIN, EXPLAIN ANALYZE and ANALYZE TABLE.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::Array;
use datafusion::common::hash_utils::create_hashes_with_hasher;
use tidewell_sql::binder::Binder;
use tidewell_sql::statement::ObjectKind;
use tidewell_types::{Code, Result};

use crate::catalog::Object;
use crate::context::Context;
use crate::response::{Listing, Response};
use crate::statement::plan::{ExplainSubject, RowSource};
use crate::system_tables::operator_listing;

/// Counts of distinct values are exact up to this, and within about 3% beyond.
const SKETCH_SIZE: usize = 4096;

pub fn explain(context: &Context, subject: &ExplainSubject, analyzes: bool) -> Result<Response> {
    let state = context.state();
    let (table, query) = match subject {
        // Only what could be a dynamic table can be measured, so it is bound as one would be.
        ExplainSubject::Query(query) if analyzes => {
            (None, Binder::new(&context.reader(&state), context.current()).query(query)?)
        }
        ExplainSubject::Query(query) => {
            (None, RowSource::Query(query).bind_dry(context, &state, &[])?)
        }
        ExplainSubject::DynamicTable(table) => {
            (Some(table.clone()), state.resolve(table).map_err(|error| error.within(table))?)
        }
    };
    if analyzes {
        let operators = context
            .services
            .refresher
            .profile(table.as_deref(), query, &state, &context.activity)
            .map_err(|error| match error.code() {
                Code::NotIncremental => error
                    .within("only a dataflow's operators can be measured, and this query has none"),
                _ => error,
            })?;
        return operator_listing(&operators).finish(state.snapshot.time);
    }
    let region = table
        .as_ref()
        .and_then(|table| table.as_dynamic_table())
        .map(|table| table.region())
        .transpose()?
        .flatten();
    let query = region
        .iter()
        .try_fold(query, |query, region| region.select(query, state.snapshot.time, false))?;
    let plan = query.lowered()?;
    let mut lines: Vec<String> = plan.lines().into_iter().map(|(_, line)| line).collect();
    let is_fed =
        |table| state.objects.by_id(table).is_some_and(|table| table.kind() == ObjectKind::Table);
    let is_full = table
        .as_ref()
        .and_then(|table| table.as_dynamic_table())
        .is_some_and(|table| table.full_because.is_some());
    let obstacle = query
        .dataflow_plan()
        .err()
        .map(|error| format!("this cannot be kept incrementally: {error}"));
    if !is_full && obstacle.is_none() && !region.is_some_and(|region| region.moves_with_clock()) {
        let warnings = plan.growth_warnings(&is_fed);
        let cure = (!warnings.is_empty())
            .then(|| "Hint: a filter on the clock, or FROZEN WHERE, releases old rows".to_owned());
        lines.extend(warnings.iter().map(|warning| format!("Warning: {warning}")).chain(cure));
    }
    Ok(Listing::of(&lines)
        .text("plan", String::clone)
        .finish(state.snapshot.time)?
        .noting(obstacle))
}

/// Counts each column's distinct values, by keeping the least of their hashes.
pub fn analyze(context: &Context, table: &Object) -> Result<Response> {
    let state = context.state();
    let columns = table.columns().expect("it has rows");
    let (mut sketches, mut rows) = (vec![BTreeSet::<u64>::new(); columns.list.len()], 0);
    for batch in context.stored(table, Vec::new(), &state)?.rows(None)? {
        let batch = context.activity.check().and(batch)?;
        rows += batch.num_rows() as u64;
        for (column, least) in batch.columns().iter().zip(&mut sketches) {
            let mut hashes = vec![0; column.len()];
            create_hashes_with_hasher(
                [column],
                &foldhash::quality::FixedState::default(),
                &mut hashes,
            )?;
            for (_, hash) in hashes.into_iter().enumerate().filter(|(row, _)| column.is_valid(*row))
            {
                if (least.len() < SKETCH_SIZE || Some(&hash) < least.last())
                    && least.insert(hash)
                    && least.len() > SKETCH_SIZE
                {
                    least.pop_last();
                }
            }
        }
    }
    let estimate = |least: &BTreeSet<u64>| match least.last() {
        Some(last) if least.len() == SKETCH_SIZE => {
            rows.min(((SKETCH_SIZE - 1) as f64 * u64::MAX as f64 / *last as f64) as u64)
        }
        _ => least.len() as u64,
    };
    let distinct: BTreeMap<u32, u64> =
        columns.ids.iter().copied().zip(sketches.iter().map(estimate)).collect();
    let time = context.services.refresher.edit(|edit| {
        edit.update(table.id, |table| {
            table
                .columns_mut()
                .into_iter()
                .for_each(|columns| columns.distinct.clone_from(&distinct));
            Ok(())
        })
    })?;
    Listing::of(&columns.list.iter().zip(&columns.ids).collect::<Vec<_>>())
        .text("column", |(column, _)| column.name.clone())
        .count("rows", |_| rows)
        .count("distinct_values", |(_, id)| distinct[id])
        .finish(time)
}
