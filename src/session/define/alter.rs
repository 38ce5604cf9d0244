//! ALTER, and CREATE OR ALTER of what holds no query.

use std::sync::Arc;

use tidewell_sql::statement::{Alter, Alteration, ColumnChange, ObjectKind, Setting};
use tidewell_types::{Code, Error, Name, Result};

use super::dynamic::settle;
use crate::catalog::{Definition, Object, Path, Suspension};
use crate::session::{Response, Session, outbound, warehouses};

impl Session {
    pub(in crate::session) fn alter(&self, alter: &Alter) -> Result<Response> {
        // As in Snowflake, ALTER TABLE also takes a dynamic table.
        let kind = alter.kind.unwrap_or(ObjectKind::Table);
        let will_do: fn(ObjectKind) -> bool = match (kind, &alter.action) {
            // As in PostgreSQL, it renames a view too.
            (ObjectKind::Table, Alteration::Rename(_)) => {
                |kind| kind.has_rows() || kind == ObjectKind::View
            }
            (ObjectKind::Table, _) => ObjectKind::has_rows,
            _ => |_| false,
        };
        let Some(object) = self.find_where(kind, &alter.name, alter.if_exists, will_do)? else {
            return Ok(self.done().noting([format!("{kind} {} does not exist", alter.name)]));
        };
        match &alter.action {
            Alteration::Set(settings) if kind.is_runnable() => {
                self.configure_task(&object, settings)
            }
            Alteration::Suspend if kind.is_runnable() => self.suspend_task(&object, true),
            Alteration::Resume if kind.is_runnable() => self.suspend_task(&object, false),
            Alteration::Suspend | Alteration::Resume if kind == ObjectKind::Sink => {
                self.update(&object, |object| {
                    if let Definition::Sink(sink) = &mut object.definition {
                        sink.is_suspended = matches!(alter.action, Alteration::Suspend);
                    }
                    Ok(())
                })
            }
            Alteration::Suspend if kind == ObjectKind::Warehouse => {
                self.suspend_warehouse(&object, true)
            }
            Alteration::Resume if kind == ObjectKind::Warehouse => {
                self.suspend_warehouse(&object, false)
            }
            Alteration::Refresh if self.services.is_idle => Ok(self.done()),
            Alteration::Refresh => self
                .services
                .sinks
                .catch_up(object.id, &self.activity)
                .map(|()| self.done())
                .map_err(|error| error.within(&object)),
            Alteration::Freeze => self.freeze(&object),
            Alteration::Purge => self.purge(&object),
            Alteration::Set(settings) => self.configure(&object, settings),
            Alteration::Rename(name) => self.rename(&object, name),
            Alteration::Swap(name) => {
                self.swap(&object, &*self.require(object.kind(), name, ObjectKind::has_rows)?)
            }
            Alteration::Suspend => self.suspend(&object, true),
            Alteration::Resume => self.suspend(&object, false),
            Alteration::Columns(changes) => self.change_columns(&object, changes),
            Alteration::Recluster if object.properties.cluster_by.is_empty() => {
                Err(Error::new(Code::WrongState, format!("{object} has no CLUSTER BY")))
            }
            Alteration::Recluster => self
                .services
                .upkeep
                .rewrite(object.id, |log, _| log.reclustering())
                .map(|()| self.done()),
        }
    }

    fn update(
        &self,
        object: &Object,
        change: impl FnOnce(&mut Object) -> Result<()>,
    ) -> Result<Response> {
        self.edit(|edit| edit.update(object.id, change))
    }

    /// A new mode or frozen region takes effect with the next refresh, which builds a new dataflow.
    fn configure(&self, object: &Arc<Object>, settings: &[Setting]) -> Result<Response> {
        if settings.iter().any(|setting| matches!(setting, Setting::FrozenWhere(Some(_)))) {
            self.take_in_arrivals(object)?;
        }
        for setting in settings {
            if let Setting::Warehouse(Some(name)) = setting {
                self.note_warehouse(name);
            }
        }
        let replans = settings
            .iter()
            .any(|setting| matches!(setting, Setting::FrozenWhere(_) | Setting::RefreshMode(_)));
        let query = object
            .as_dynamic_table()
            .filter(|_| replans)
            .map(|_| self.state().resolve(object))
            .transpose()?;
        if matches!(
            object.kind(),
            ObjectKind::Stage
                | ObjectKind::FileFormat
                | ObjectKind::Pipe
                | ObjectKind::Sink
                | ObjectKind::Warehouse
        ) {
            let mut wanted = Object::clone(object);
            settings.iter().try_for_each(|setting| wanted.apply(setting))?;
            match wanted.kind() {
                // A pipe that is broken can still be paused.
                ObjectKind::Pipe => wanted.pipe_options().map(drop),
                ObjectKind::Warehouse => self.check_warehouse_change(&wanted, settings),
                _ => self.check(&wanted, &self.state()),
            }?;
        }
        if let Some(old) = object.as_dynamic_table().filter(|_| replans) {
            let mut new = old.clone();
            for setting in settings {
                if let Setting::FrozenWhere(condition) = setting {
                    new.frozen_where.clone_from(condition);
                }
            }
            query.iter().try_for_each(|query| settle(&mut new, query))?;
            self.check_thawing(object, &new, settings)?;
        }
        self.update(object, |current| {
            let old = current.as_dynamic_table().cloned();
            settings.iter().try_for_each(|setting| current.apply(setting))?;
            if let Definition::Integration { kind, options } = &current.definition {
                outbound::check_integration(*kind, options)?;
            }
            if current.kind() == ObjectKind::Warehouse {
                current.warehouse_options()?;
            }
            if settings.iter().any(|setting| matches!(setting, Setting::ClusterBy(_))) {
                current.sort_keys()?;
            }
            if let (Some(table), Some(old), Some(query)) =
                (current.as_dynamic_table_mut(), old, &query)
            {
                settle(table, query)?;
                table.revision += u64::from(table.is_refreshed_otherwise_than(&old));
            }
            Ok(())
        })
    }

    /// A name with no schema leaves the object where it is.
    fn rename(&self, object: &Object, name: &Name) -> Result<Response> {
        let own_schema = match object.path.parent() {
            Some(Path::Schema(schema)) if name.parts.len() == 1 => schema,
            _ => self.current().clone(),
        };
        let path = Path::resolve(object.kind(), name, &own_schema)?;
        if object.kind().has_parameters() {
            self.check(&Object { path: path.clone(), ..object.clone() }, &self.state())?;
        }
        self.check_leaving(object)?;
        self.edit(|edit| {
            path.parent().map(|parent| edit.objects.require(&parent).map(drop)).transpose()?;
            if let Some(existing) = edit.objects.get(&path) {
                return Err(Error::new(
                    Code::DuplicateObject,
                    format!("{existing} already exists"),
                ));
            }
            super::tasks::follow_rename(&object.path, &path, edit)?;
            warehouses::follow_rename(&object.path, &path, edit)?;
            edit.update(object.id, |object| {
                object.path = path;
                Ok(())
            })
        })
        .map_err(|error| error.at(name.location))
    }

    fn swap(&self, one: &Object, other: &Object) -> Result<Response> {
        if one.kind() != other.kind() {
            return Err(Error::new(
                Code::WrongObjectKind,
                format!("{one} cannot be swapped with {other}, which is of another kind"),
            ));
        }
        if one.id == other.id {
            return Err(Error::new(
                Code::InvalidStatement,
                format!("{one} cannot be swapped with itself"),
            ));
        }
        let tables = [one.id, other.id];
        self.prepare_deletion(&tables)?;
        self.check_replacement(&tables, |after| {
            let objects = Arc::make_mut(&mut after.objects);
            tables.iter().for_each(|table| objects.remove(*table));
            for (moved, to) in [(one, other), (other, one)] {
                objects.insert(Arc::new(Object { path: to.path.clone(), ..moved.clone() }));
            }
        })?;
        self.edit(|edit| {
            let has_moved = |object: &Object| {
                edit.objects.get(&object.path).is_none_or(|now| now.id != object.id)
            };
            if has_moved(one) || has_moved(other) {
                return Err(Error::new(
                    Code::Conflict,
                    "one of the tables was renamed or dropped meanwhile",
                ));
            }
            [(one, other), (other, one)].into_iter().try_for_each(|(moved, to)| {
                edit.update(moved.id, |moved| {
                    moved.path = to.path.clone();
                    Ok(())
                })
            })
        })
    }

    fn suspend(&self, object: &Object, is_suspended: bool) -> Result<Response> {
        let (state, graph) = self.services.refresher.graph();
        let mut upstream = graph.nodes.get(&object.id).into_iter().flat_map(|node| &node.cascade);
        if let Some((cause, _)) =
            upstream.find_map(|id| graph.nodes[id].suspension).filter(|_| !is_suspended)
        {
            let cause = &graph.nodes[&cause].object;
            return Err(Error::new(
                Code::WrongState,
                format!("{object} reads {cause}, which is suspended"),
            )
            .with_hint("resume that first".to_owned()));
        }
        let response = self.update(object, |object| {
            let table = object.as_dynamic_table_mut().expect("it was found as one");
            table.suspension = is_suspended.then(|| {
                table
                    .suspension
                    .unwrap_or(Suspension { at: state.snapshot.time, is_of_clone: false })
            });
            Ok(())
        })?;
        let (_, after) = self.services.refresher.graph();
        let followers = after.nodes.iter().filter(|(id, node)| {
            **id != object.id
                && graph
                    .nodes
                    .get(id)
                    .is_some_and(|old| old.suspension.is_some() != node.suspension.is_some())
        });
        Ok(response.noting(followers.map(|(_, node)| {
            format!(
                "{} is {} with it",
                node.object,
                if is_suspended { "suspended" } else { "resumed" }
            )
        })))
    }

    fn change_columns(&self, object: &Object, changes: &[ColumnChange]) -> Result<Response> {
        if object.kind().is_dynamic()
            && !changes.iter().all(|change| matches!(change, ColumnChange::Comment { .. }))
        {
            let hint = format!("change it with CREATE OR ALTER {}", object.kind().keywords());
            return Err(Error::new(
                Code::WrongObjectKind,
                format!("the columns of {object} come from its query"),
            )
            .with_hint(hint));
        }
        self.reshape(object, |table| {
            changes
                .iter()
                .try_for_each(|change| table.columns_mut().expect("it has rows").change(change))
        })
    }

    /// No UPDATE may be under way, since it would write back rows with the columns that it read.
    fn reshape(
        &self,
        object: &Object,
        change: impl FnOnce(&mut Object) -> Result<()>,
    ) -> Result<Response> {
        self.lock(object.id)?;
        self.update(object, |table| {
            change(table)?;
            let hint = "change or drop its clustering key first".to_owned();
            table.sort_keys().map(drop).map_err(|error| error.with_hint(hint))
        })
    }

    /// Gives a table, schema or database the properties of `wanted`, and a table its columns, by name.
    pub(super) fn alter_into(&self, existing: &Object, wanted: Object) -> Result<Response> {
        self.reshape(existing, |current| {
            current.properties = wanted.properties;
            let (
                Definition::Table { columns, append_only },
                Definition::Table { columns: new, append_only: is_append_only },
            ) = (&mut current.definition, &wanted.definition)
            else {
                return Ok(());
            };
            *append_only = *is_append_only;
            columns.become_like(new)
        })
    }
}
