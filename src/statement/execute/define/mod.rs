//! The statements that change the catalog. Each is one edit of it, and its reply names the dependants that it breaks.

pub mod alter;
mod clone;
mod connectors;
pub mod create;
pub mod drop;
mod dynamic;
pub mod grants;
pub mod indexes;
mod streams;
pub mod tasks;
mod template;
pub mod tokens;
pub mod warehouses;

use std::sync::Arc;

use tidewell_sql::binder::Binder;
use tidewell_storage::Timestamp;
use tidewell_types::{Error, Result};

use super::define::warehouses::moved_since;
use crate::catalog::{CatalogSnapshot, Definition, Edit, Object, Path};
use crate::context::Context;
use crate::context::streams::read_stream;
use crate::response::Response;
use crate::sinks::keeping_places;
use crate::system_tables::{QueryEnvironment, external_function};

pub fn edit_catalog(
    context: &Context,
    change: impl FnOnce(&mut Edit) -> Result<()>,
) -> Result<Response> {
    let (before, mut notices) = (context.state(), Vec::new());
    let time = context.services.refresher.edit(|edit| {
        context.check_still_authorized(&edit.objects)?;
        let (now, on_behalf) = (
            context.services.catalog.store.clock.wall(),
            context.client.identity.definer.is_some(),
        );
        let change = |edit: &mut Edit| match &context.client.pass {
            Some(pass) => pass.change_definitions(edit, now, on_behalf, change),
            None => change(edit),
        };
        notices = keeping_places(edit, change, &before.snapshot, &context.services.catalog.store)?;
        Ok(())
    })?;
    context.services.end_revoked();
    Ok(after_edit(context, &before, time)?.noting(notices))
}

/// Sees to what follows from a change of definitions, and gives a notice for each object that made
/// sense `before` and does not now.
pub fn after_edit(
    context: &Context,
    before: &CatalogSnapshot,
    time: Timestamp,
) -> Result<Response> {
    context.checked.iter().for_each(|names| names.note_edit());
    let mut unreleased = None;
    if !context.services.is_dry_run {
        context.services.pipes.reconcile()?;
        context.services.sinks.reconcile()?;
        unreleased = connectors::release_sources(context, &before.objects);
    }
    let broken = broken_since(context, before).into_iter();
    Ok(Response::done(time).noting(
        broken
            .map(|(object, error)| format!("{object} is broken: {error}"))
            .chain(unreleased)
            .chain(moved_since(context, &before.objects)),
    ))
}

pub fn broken_since(context: &Context, before: &CatalogSnapshot) -> Vec<(Arc<Object>, Error)> {
    let (now, graph) = context.services.refresher.graph();
    let is_unchanged =
        |old: &Arc<Object>| now.objects.get(&old.path).is_some_and(|new| Arc::ptr_eq(old, new));
    if before.objects.iter().all(is_unchanged) {
        return Vec::new();
    }
    let fault = |object: &Arc<Object>| {
        let error = match graph.nodes.get(&object.id) {
            Some(node) => node.binding.as_ref().err()?.clone(),
            None => makes_sense(context, object, &now).err()?,
        };
        makes_sense(context, object, before).is_ok().then(|| (object.clone(), error))
    };
    now.objects.iter().filter_map(fault).collect()
}

fn makes_sense(context: &Context, object: &Object, state: &CatalogSnapshot) -> Result<()> {
    let environment = QueryEnvironment::new(context, state).dry();
    match &object.definition {
        Definition::View { .. } => state.resolve_view(object, &environment).map(std::mem::drop),
        Definition::DynamicTable(_) => state.resolve(object).map(std::mem::drop),
        Definition::Stream { .. } => read_stream(context, object, state, true).map(std::mem::drop),
        Definition::Pipe { .. }
        | Definition::Capture(_)
        | Definition::Sink(_)
        | Definition::Stage { .. } => create::check_object(context, object, state),
        Definition::Function { function, .. } if function.external.is_some() => {
            external_function(context, object, &state.objects).map(std::mem::drop)
        }
        Definition::Task(task) => {
            let named = task.after.iter().chain(&task.finalizes).cloned().map(Path::Task);
            named
                .chain(crate::tasks::watched(object)?)
                .try_for_each(|path| state.objects.require(&path).map(std::mem::drop))
        }
        Definition::Function { function, written_in } => {
            Ok(Binder::new(&state.read_by(object.grants.owner), written_in)
                .with_environment(&environment)
                .function(function)
                .map(std::mem::drop)?)
        }
        _ => Ok(()),
    }
}
