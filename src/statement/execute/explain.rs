//! EXPLAIN and EXPLAIN ANALYZE.

use tidewell_sql::Resolved;
use tidewell_sql::binder::{Binder, Dependency};
use tidewell_sql::statement::{ObjectKind, Query};
use tidewell_types::{Code, Result};

use super::query::bind_fresh;
use crate::catalog::{CatalogSnapshot, restricting_policy};
use crate::context::Context;
use crate::query::Source;
use crate::response::{Listing, Response};
use crate::statement::plan::{ExplainSubject, RowSource};
use crate::system_tables::operator_listing;

pub fn explain(context: &Context, subject: &ExplainSubject, analyzes: bool) -> Result<Response> {
    let state = context.state();
    let rights = context.rights(&state.objects);
    let (table, query) = match subject {
        ExplainSubject::Batch(query) => return explain_batch(context, query),
        // Only what could be a dynamic table can be measured, so it is bound as one would be.
        ExplainSubject::Query(query) if analyzes => (
            None,
            Binder::new(&context.reader(&state), context.current(), &context.parameters)
                .query(query)?,
        ),
        ExplainSubject::Query(query) => {
            (None, RowSource::Query(query).bind_dry(context, &state, &[])?)
        }
        ExplainSubject::DynamicTable(table) => {
            rights.require_definition(table)?;
            (Some(table.clone()), state.resolve(table).map_err(|error| error.within(table))?)
        }
    };
    rights.require_definitions(&state.binding(&query.dependencies))?;
    check_policies(context, &query, analyzes, &state)?;
    if let Some(table) = table.as_ref().filter(|_| analyzes) {
        context.require_unrestricted(table, "measured")?;
    }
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
    let (refresher, id) = (&context.services.refresher, table.as_ref().map(|table| table.id));
    let warehouse = table.as_ref().and_then(|table| refresher.warehouses.of(table).ok()?);
    let workers = refresher.warehouses.workers(warehouse.as_ref());
    let lean = region.is_none().then(|| refresher.lean_plan(&query, id, workers, &state).ok());
    let plan = lean.flatten().map_or_else(|| query.lowered(), Ok)?;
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

/// Part of a batch plan is chosen by the rows of another, so it is known only by running it.
fn explain_batch(context: &Context, query: &Query) -> Result<Response> {
    let (query, state) =
        bind_fresh(context, |binder, state| RowSource::Query(query).bind(binder, state))?;
    context.rights(&state.objects).require_definitions(&state.binding(&query.dependencies))?;
    check_policies(context, &query, true, &state)?;
    let (refresher, activity) = (&*context.services.refresher, &context.activity);
    let source = Source { state: &state, serving: Some(refresher), activity, keyed: None };
    Listing::of(&refresher.batch.profile(&query, &source)?)
        .count("step", |row| row.step)
        .text("operator", |row| row.operator.clone())
        .count("rows", |row| row.rows)
        .number("time_ms", |row| row.time.as_micros() as f64 / 1000.0)
        .finish(state.snapshot.time)
}

/// A plan spells out the policies that hide something, and its measurements count the rows that they hide.
fn check_policies(
    context: &Context,
    query: &Resolved,
    analyzes: bool,
    state: &CatalogSnapshot,
) -> Result<()> {
    let rights = context.rights(&state.objects);
    if let Some(policy) = restricting_policy(&query.dependencies).filter(|_| analyzes) {
        return Err(
            rights.refusal(format!("cannot measure a query that policy {policy} restricts"))
        );
    }
    let hiding =
        query.dependencies.iter().filter(|(read, _)| matches!(read, Dependency::Restriction(_)));
    let mut policies = hiding.filter_map(|(_, id)| state.objects.by_id(*id));
    policies.try_for_each(|policy| rights.require_sight(policy))
}
