//! DROP, which dependants never block, and the notices that name those it breaks.

use std::sync::Arc;

use tidewell_sql::binder::Binder;
use tidewell_sql::statement::{Drop, ObjectKind};

use super::{Response, Session};
use crate::catalog::{Definition, Object, State};
use crate::error::{Code, Error, Result};
use crate::ingest::BoundCopy;

impl Session {
    pub(super) fn drop_object(&self, drop: &Drop) -> Result<Response> {
        let Some(object) = self.find(drop.kind, &drop.name, drop.if_exists)? else {
            return Ok(self.done().noting([format!("{} {} does not exist", drop.kind, drop.name)]));
        };
        let before = self.state();
        let (_, time) = self.services.catalog.edit(|edit| {
            let path = edit.objects.find(drop.kind, &drop.name, &self.current)?.path.clone();
            let is_content = |inner: &&Arc<Object>| {
                inner.path.is_inside(&path) && inner.kind() != ObjectKind::Schema
            };
            if let Some(inner) = edit.objects.iter().find(is_content).filter(|_| drop.restrict) {
                return Err(Error::new(Code::DependentObjects, format!("{object} holds {inner}"))
                    .with_hint("leave out RESTRICT to drop all that it holds".to_owned()));
            }
            edit.remove(&path);
            Ok(())
        })?;
        self.services.pipes.reconcile()?;
        Ok(Response::done(time).noting(self.broken_since(&before)))
    }

    /// A notice for each object that made sense in `before` and does not now.
    pub(super) fn broken_since(&self, before: &State) -> Vec<String> {
        let (now, graph) = self.services.refresher.graph();
        let notice = |object: &Arc<Object>| {
            let error = match graph.nodes.get(&object.id) {
                Some(node) => node.binding.as_ref().err()?.clone(),
                None => check(object, &now).err()?,
            };
            check(object, before).is_ok().then(|| format!("{object} is broken: {error}"))
        };
        now.objects.iter().filter_map(notice).collect()
    }
}

fn check(object: &Object, state: &State) -> Result<()> {
    match &object.definition {
        Definition::View { .. } => state.resolve_view(object).map(drop),
        Definition::DynamicTable(table) => state.resolve(table).map(drop),
        Definition::Pipe { .. } => BoundCopy::of_pipe(state, object).map(drop),
        Definition::Function { function, written_in } => {
            Ok(Binder::new(state, written_in).function(function).map(drop)?)
        }
        _ => Ok(()),
    }
}
