//! CREATE STREAM.

use std::sync::Arc;

use tidewell_sql::statement::{IfExists, Stream, StreamOptions};
use tidewell_storage::Commit;
use tidewell_types::{Error, Result};

use super::{clone, install};
use crate::catalog::{CatalogSnapshot, Definition, Object, StreamLog};
use crate::context::Context;
use crate::response::Response;
use crate::statement::plan::Creation;
use crate::streams::{Offset, log_following};

pub fn create_stream(context: &Context, creation: &Creation, stream: &Stream) -> Result<Response> {
    let state = lock_replaced_stream(context, creation)?;
    let source = creation.source();
    let at = clone::time_of(context, &stream.source, &state)?;
    let mut offset = Offset::at(source, at.unwrap_or(state.snapshot.time), &state)?;
    offset.check_past(at, &state)?;
    offset.owes_contents = stream.options.shows_initial_rows;
    install_stream(context, creation, source, stream.options, offset, &state)
}

/// The clone stands where the original does.
pub fn clone_stream(context: &Context, creation: &Creation) -> Result<Response> {
    let state = lock_replaced_stream(context, creation)?;
    let original = creation.source();
    let offset = Offset::of(original, &context.services.catalog.store)?;
    let (source, options) = offset.source(original, &state)?;
    install_stream(context, creation, source, options, offset, &state)
}

/// The new stream may start at the old one's offset, which a consumer may be about to move.
fn lock_replaced_stream(context: &Context, creation: &Creation) -> Result<CatalogSnapshot> {
    if creation.statement.if_exists == IfExists::Alter {
        return Err(Error::unsupported("CREATE OR ALTER STREAM"));
    }
    if let Some(old) = &creation.existing {
        context.transaction().lock_stream(old.id, &|| context.activity.check())?;
    }
    Ok(context.state())
}

fn install_stream(
    context: &Context,
    creation: &Creation,
    source: &Arc<Object>,
    options: StreamOptions,
    offset: Offset,
    state: &CatalogSnapshot,
) -> Result<Response> {
    let changes =
        offset.towards(source, offset.time, options.append_only, state, context.runner())?.changes;
    let definition = Definition::Stream {
        source: source.path.in_schema().expect("a table is in a schema").clone(),
        options,
        log: log_following(&StreamLog::default(), source, &changes).into(),
    };
    let object = creation
        .configured(context.services.catalog.new_object(creation.path.clone(), definition))?;
    let mut contents = Commit::default();
    contents.put(object.id, "", &offset);
    let (_, graph) = context.services.refresher.graph();
    let is_old =
        |input: &Arc<Object>| creation.existing.as_ref().is_some_and(|old| old.id == input.id);
    let readers = graph.nodes.values().filter(|node| node.inputs().any(is_old));
    let notices =
        readers.map(|node| format!("{} will have only the changes of the new stream", node.object));
    Ok(install::install_with(context, creation, object, contents)?.noting(notices))
}
