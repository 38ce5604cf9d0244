//! CREATE, ALTER, DROP and UNDROP. Dependants never block one, and its reply names those it breaks.

mod alter;
mod clone;
mod connectors;
mod create;
mod drop;
mod dynamic;
mod streams;
mod tasks;
mod template;

use std::sync::Arc;

use tidewell_sql::binder::Binder;
use tidewell_storage::Timestamp;
use tidewell_types::{Error, Result};

use super::{Response, Session};
use crate::catalog::{CatalogSnapshot, Definition, Edit, Object, Path};
use crate::sinks::keeping_places;

impl Session {
    pub(super) fn edit(&self, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<Response> {
        let (before, mut notices) = (self.state(), Vec::new());
        let time = self.services.refresher.edit(|edit| {
            self.check_still_authorized(&edit.objects)?;
            let change = |edit: &mut Edit| self.change_under_pass(edit, change);
            notices = keeping_places(edit, change, &before.snapshot, &self.services.catalog.store)?;
            Ok(())
        })?;
        self.services.end_revoked();
        Ok(self.edited(&before, time)?.noting(notices))
    }

    /// Sees to what follows from a change of definitions, and gives a notice for each object that made
    /// sense `before` and does not now.
    fn edited(&self, before: &CatalogSnapshot, time: Timestamp) -> Result<Response> {
        *self.authorized.lock() = None;
        let mut unreleased = None;
        if !self.services.is_idle {
            self.services.pipes.reconcile()?;
            self.services.sinks.reconcile()?;
            unreleased = self.release_sources(&before.objects);
        }
        let broken = self.broken_since(before).into_iter();
        Ok(Response::done(time).noting(
            broken
                .map(|(object, error)| format!("{object} is broken: {error}"))
                .chain(unreleased)
                .chain(self.moved_since(&before.objects)),
        ))
    }

    pub(super) fn broken_since(&self, before: &CatalogSnapshot) -> Vec<(Arc<Object>, Error)> {
        let (now, graph) = self.services.refresher.graph();
        let is_unchanged =
            |old: &Arc<Object>| now.objects.get(&old.path).is_some_and(|new| Arc::ptr_eq(old, new));
        if before.objects.iter().all(is_unchanged) {
            return Vec::new();
        }
        let fault = |object: &Arc<Object>| {
            let error = match graph.nodes.get(&object.id) {
                Some(node) => node.binding.as_ref().err()?.clone(),
                None => self.makes_sense(object, &now).err()?,
            };
            self.makes_sense(object, before).is_ok().then(|| (object.clone(), error))
        };
        now.objects.iter().filter_map(fault).collect()
    }

    fn makes_sense(&self, object: &Object, state: &CatalogSnapshot) -> Result<()> {
        let environment = self.environment(state).dry();
        match &object.definition {
            Definition::View { .. } => state.resolve_view(object, &environment).map(std::mem::drop),
            Definition::DynamicTable(_) => state.resolve(object).map(std::mem::drop),
            Definition::Stream { .. } => self.read_stream(object, state, true).map(std::mem::drop),
            Definition::Pipe { .. }
            | Definition::Capture(_)
            | Definition::Sink(_)
            | Definition::Stage { .. } => self.check(object, state),
            Definition::Function { function, .. } if function.external.is_some() => {
                self.remote(object, &state.objects).map(std::mem::drop)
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
}
