//! CREATE INDEX and DROP INDEX. An index is a part of its table's definition.

use tidewell_types::{Code, Error, Name, Result};

use super::edit_catalog;
use crate::catalog::Object;
use crate::context::Context;
use crate::response::Response;
use crate::statement::plan::has_index;

pub fn create_index(
    context: &Context,
    table: &Object,
    name: &str,
    columns: &[Name],
    if_absent: bool,
) -> Result<Response> {
    let response = edit_catalog(context, |edit| {
        edit.update(table.id, |table| match has_index(table, name) {
            true if if_absent => Ok(()),
            true => Err(Error::new(
                Code::DuplicateObject,
                format!("{table} has an index {name} already"),
            )),
            false => table.columns_mut().expect("it has rows").add_index(name, columns),
        })
    })?;
    context.services.refresher.tend_indexes(Some(table.id), &context.activity).map(|()| response)
}

pub fn drop_index(context: &Context, table: &Object, name: &str) -> Result<Response> {
    let response = edit_catalog(context, |edit| {
        edit.update(table.id, |table| {
            table.columns_mut().expect("it has rows").drop_index(name);
            Ok(())
        })
    })?;
    context.services.refresher.indexes.declared();
    Ok(response)
}
