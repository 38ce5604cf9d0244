//! Computes the rows of CREATE TABLE ... AS.

use tidewell_sql::statement::{ColumnDefinition, Query};
use tidewell_storage::{HiddenColumns, Written};
use tidewell_types::Result;

use crate::catalog::Columns;
use crate::context::Context;
use crate::statement::execute::{dml, query};

pub fn compute_rows(
    context: &Context,
    query: &Query,
    declared: &[ColumnDefinition],
) -> Result<(Columns, Written)> {
    let (query, state) =
        query::bind_fresh(context, |binder, _| binder.definition(query, declared))?;
    let columns = Columns::new(query.columns.clone()).declared(declared)?;
    let mut writer = context.services.catalog.store.writer(&columns.layout(), HiddenColumns::NONE);
    let rows = (!context.services.is_dry_run)
        .then(|| context.services.refresher.query(&query, &state, &context.activity));
    for batch in rows.transpose()?.into_iter().flatten() {
        writer.push(dml::check_values(batch?, &columns.list)?)?;
    }
    let rows = writer.finish()?;
    context.services.writing.check_keys(&columns, &rows, &|| context.activity.check())?;
    Ok((columns, rows))
}
