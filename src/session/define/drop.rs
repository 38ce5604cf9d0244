//! DROP and UNDROP.

use std::sync::Arc;

use tidewell_sql::statement::{Drop, ObjectKind, Privilege};
use tidewell_storage::dropped;
use tidewell_types::{Code, Error, Name, Result};

use crate::catalog::{Object, Path};
use crate::session::{Response, Session};

impl Session {
    pub(in crate::session) fn drop_object(&self, drop: &Drop) -> Result<Response> {
        let will_do =
            if drop.kind == ObjectKind::Table { ObjectKind::is_dynamic } else { |_| false };
        let Some(found) = self.find_where(drop.kind, &drop.name, drop.if_exists, will_do)? else {
            return Ok(self.done().noting([format!("{} {} does not exist", drop.kind, drop.name)]));
        };
        if drop.parameters.as_ref().is_some_and(|types| !found.takes(types)) {
            let fact = format!("{found} has other parameters");
            return if drop.if_exists {
                Ok(self.done().noting([fact]))
            } else {
                Err(Error::new(Code::UndefinedFunction, fact))
            };
        }
        self.check_leaving(&found)?;
        self.edit(|edit| {
            let object = edit.objects.by_id(found.id).ok_or_else(dropped)?.clone();
            let is_content = |inner: &&Arc<Object>| {
                inner.path.is_inside(&object.path) && inner.kind() != ObjectKind::Schema
            };
            if let Some(inner) = edit.objects.iter().find(is_content).filter(|_| drop.restrict) {
                return Err(Error::new(Code::DependentObjects, format!("{object} holds {inner}"))
                    .with_hint("leave out RESTRICT to drop all that it holds".to_owned()));
            }
            edit.drop_object(&object);
            Ok(())
        })
    }

    /// Brings back the last object that was dropped under a name.
    pub(in crate::session) fn undrop(&self, kind: ObjectKind, name: &Name) -> Result<Response> {
        if !kind.has_retention() {
            return Err(Error::unsupported(format!("UNDROP {}", kind.keywords())));
        }
        let path = Path::resolve(kind, name, self.current())?;
        self.edit(|edit| {
            if let Some(existing) = edit.objects.get(&path) {
                return Err(Error::new(
                    Code::DuplicateObject,
                    format!("{existing} already exists"),
                )
                .with_hint("rename it first".to_owned()));
            }
            path.parent()
                .map(|parent| edit.objects.require(&parent).map(std::mem::drop))
                .transpose()?;
            let candidates = edit.objects.dropped().filter(|old| {
                old.path == path && (old.kind() == kind || kind == ObjectKind::Table)
            });
            let candidates = candidates.filter_map(|old| {
                old.dropped.filter(|dropped| dropped.with == old.id && dropped.until > edit.time)
            });
            let last = candidates.max_by_key(|dropped| dropped.at).ok_or_else(|| {
                Error::new(
                    Code::UndefinedObject,
                    format!("{kind} {path} was not dropped within its retention time"),
                )
            })?;
            edit.objects.kept(last.with).map_or(Ok(()), |old| {
                self.rights(&edit.objects).require(old, Privilege::Ownership)
            })?;
            edit.undrop(last.with);
            Ok(())
        })
        .map_err(|error| error.at(name.location))
    }
}
