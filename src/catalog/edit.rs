//! A change of definitions that is being put together.

use std::sync::Arc;

use tidewell_sql::statement::ObjectKind;
use tidewell_storage::{Commit, Id, Store, Timestamp};
use tidewell_types::{Code, Error, ObjectName, Result, SchemaName};

use super::{DAY_MICROS, Definition, Dropped, Grants, Object, Objects, Path, Properties};

pub struct Edit<'a> {
    pub objects: Objects,
    pub commit: Commit,
    /// The latest timestamp before the change.
    pub time: Timestamp,
    pub(super) store: &'a Store,
}

impl Edit<'_> {
    /// Stores an object, in place of any with its id.
    pub fn put(&mut self, mut object: Object) {
        object.altered_at = self.time;
        if self
            .objects
            .kept(object.id)
            .is_some_and(|old| old.path != object.path || old.dropped.is_some())
        {
            object.renamed_at = Some(self.time);
        }
        self.commit.put(object.id, "", &object);
        self.objects.insert(Arc::new(object));
    }

    /// Changes the latest version of an object.
    pub fn update(&mut self, id: Id, change: impl FnOnce(&mut Object) -> Result<()>) -> Result<()> {
        let gone = || Error::new(Code::Conflict, "the object was dropped or replaced meanwhile");
        let mut object = Object::clone(self.objects.by_id(id).ok_or_else(gone)?);
        change(&mut object)?;
        self.put(object);
        Ok(())
    }

    /// Adds an object, and drops any that has its name. A pipe, task, alert or warehouse takes over the
    /// old one's id, and with it its offsets, history or state. A database comes with its public schema.
    pub fn create(&mut self, mut object: Object) {
        object.path = self.objects.path_for_new(object.session, &object.path);
        match (self.objects.get_in(object.session, &object.path).cloned(), &object.path) {
            (Some(old), Path::Pipe(_) | Path::Task(_) | Path::Alert(_) | Path::Warehouse(_)) => {
                object.id = old.id
            }
            (Some(old), Path::Relation(name))
                if old.kind().has_rows() && !old.is_temporary() && self.is_followed(name) =>
            {
                self.set_dropped(&old, Some(self.dropping(&old)))
            }
            (Some(old), _) => self.drop_object(&old),
            (None, _) => {}
        }
        if object.columns().is_some() {
            self.commit.create_log(object.id);
        }
        if let Path::Database(database) = &object.path {
            let path = Path::Schema(SchemaName::new(database, SchemaName::PUBLIC));
            let (id, properties) = (self.store.new_id(), Properties::default());
            self.create(Object {
                id,
                path,
                properties,
                grants: Grants::owned_by(object.grants.owner),
                governance: Default::default(),
                definition: Definition::Schema,
                ..object.clone()
            });
        }
        self.put(Object { created_at: self.time, ..object });
    }

    /// Whether a stream or a sink reads the table of this name, and so needs the old one when it is replaced.
    fn is_followed(&self, name: &ObjectName) -> bool {
        let kinds = [ObjectKind::Stream, ObjectKind::Sink].into_iter();
        kinds.flat_map(|kind| self.objects.of_kind(kind)).any(|reader| match &reader.definition {
            Definition::Stream { source, .. } => source == name,
            Definition::Sink(sink) => sink.source == *name,
            _ => false,
        })
    }

    fn dropping(&self, root: &Object) -> Dropped {
        let days = if root.kind().has_retention() { self.objects.retention_days(root) } else { 0 };
        Dropped { at: self.time, until: self.time + u64::from(days) * DAY_MICROS, with: root.id }
    }

    /// Drops an object with all that is inside it. Those that are permanent can be undropped for its
    /// retention time.
    pub fn drop_object(&mut self, root: &Object) {
        let dropped = self.dropping(root);
        let doomed: Vec<_> = match root.path {
            Path::Database(_) | Path::Schema(_) => {
                let all = self.objects.with_all_temporaries();
                all.filter(|each| each.id == root.id || each.path.is_inside(&root.path))
                    .cloned()
                    .collect()
            }
            _ => self.objects.by_id(root.id).into_iter().cloned().collect(),
        };
        for object in doomed {
            if dropped.until == dropped.at || object.is_temporary() {
                self.purge(object.id)
            } else {
                self.set_dropped(&object, Some(dropped))
            }
        }
    }

    /// Restores a dropped object and everything that was dropped with it.
    pub fn undrop(&mut self, root: Id) {
        let returning = self
            .objects
            .dropped()
            .filter(|each| each.dropped.is_some_and(|dropped| dropped.with == root));
        for object in returning.cloned().collect::<Vec<_>>() {
            self.set_dropped(&object, None);
        }
    }

    /// Removes an object for good.
    pub fn purge(&mut self, id: Id) {
        self.commit.remove(id);
        self.objects.remove(id);
    }

    /// Readers went on with the old definitions during the edit. So the time from which a name means its new object
    /// is put off to just before the commit, and whoever has read the old one has an earlier time.
    pub(super) fn into_commit(self, before: &Objects) -> Commit {
        let Self { mut objects, mut commit, time: began, .. } = self;
        let newly_named = objects.changes_since(before).filter_map(|change| {
            let new = change.new?;
            let is_renamed = new.renamed_at == Some(began)
                && change.old.is_none_or(|old| old.renamed_at != new.renamed_at);
            let is_created =
                change.old.is_none() && !is_renamed && matches!(new.path, Path::Relation(_));
            (is_renamed || is_created).then(|| (Object::clone(new), is_renamed))
        });
        let newly_named = Vec::from_iter(newly_named);
        commit.when_timed(move |time| {
            let mut commit = Commit::default();
            for (mut object, is_renamed) in newly_named {
                if is_renamed {
                    object.renamed_at = Some(time - 1);
                } else if object.created_at == began {
                    object.created_at = time - 1;
                }
                object.altered_at = time - 1;
                commit.put(object.id, "", &object);
                objects.insert(Arc::new(object));
            }
            commit.attach(Arc::new(objects));
            commit
        });
        commit
    }

    fn set_dropped(&mut self, object: &Object, dropped: Option<Dropped>) {
        if object.columns().is_some() {
            self.commit.mark_dropped(object.id, dropped.is_some());
        }
        self.put(Object { dropped, ..object.clone() });
    }
}
