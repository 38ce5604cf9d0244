//! Names and definitions, committed in the same transactions as rows.

mod object;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tidewell_sql::SchemaName;

pub use object::{Columns, Definition, DynamicTable, Object, Path, StoredSql};
pub use state::{Objects, State};

use crate::error::Result;
use crate::storage::{Commit, Id, Store, Timestamp};

/// The log of the records that loads have rejected.
pub const REJECTED_RECORDS: Id = 1;
/// Lower ids are kept for the system's own logs.
const FIRST_USER_ID: Id = 1000;

pub struct Catalog {
    pub store: Store,
    objects: RwLock<Arc<Objects>>,
}

/// A change of definitions that is being put together.
pub struct Edit {
    pub objects: Objects,
    pub commit: Commit,
}

impl Catalog {
    pub fn open(directory: &std::path::Path) -> Result<Self> {
        let store = Store::open(directory, FIRST_USER_ID)?;
        let stored = store.records_of_all::<Object>()?.into_iter();
        let objects: BTreeMap<_, _> = stored.map(|o| (o.path.clone(), Arc::new(o))).collect();
        let catalog = Self { store, objects: RwLock::new(Arc::new(Objects::new(objects))) };
        if catalog.store.log(REJECTED_RECORDS).is_err() {
            let database = Path::Database(SchemaName::default().database);
            let database = catalog.new_object(database, None, Definition::Database);
            catalog.edit(|edit| {
                edit.commit.create_log(REJECTED_RECORDS);
                edit.add(database, &catalog.store);
                Ok(())
            })?;
        }
        Ok(catalog)
    }

    pub fn objects(&self) -> Arc<Objects> {
        self.objects.read().clone()
    }

    /// The definitions and the logs at one time, which is now.
    pub fn state(&self) -> State {
        let objects = self.objects.read();
        State { snapshot: self.store.snapshot(), objects: objects.clone() }
    }

    pub fn new_object(
        &self,
        path: Path,
        comment: Option<String>,
        definition: Definition,
    ) -> Object {
        let created_at = self.store.now();
        Object { id: self.store.new_id(), path, created_at, comment, definition }
    }

    /// Runs `change` on the latest definitions, and commits what it did unless it fails.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<(T, Timestamp)> {
        let mut objects = self.objects.write();
        let mut edit = Edit { objects: Objects::clone(&objects), commit: Commit::default() };
        let outcome = change(&mut edit)?;
        if edit.commit.is_empty() {
            return Ok((outcome, self.store.now()));
        }
        let time = self.store.commit(edit.commit)?;
        *objects = Arc::new(edit.objects);
        Ok((outcome, time))
    }
}

impl Edit {
    /// Puts an object in the place of any that has its name. A pipe takes over the old one's id,
    /// and with it the offsets and the history of files.
    pub fn replace(&mut self, mut object: Object, store: &Store) {
        match (self.objects.get(&object.path), &object.path) {
            (Some(old), Path::Pipe(_)) => object.id = old.id,
            (Some(_), path) => self.remove(path),
            (None, _) => {}
        }
        self.add(object, store);
    }

    /// A database comes with its public schema.
    fn add(&mut self, object: Object, store: &Store) {
        self.commit.put(object.id, "", &object);
        if object.columns().is_some() {
            self.commit.create_log(object.id);
        }
        if let Path::Database(database) = &object.path {
            let path = Path::Schema(SchemaName::new(database, SchemaName::PUBLIC));
            let (id, definition) = (store.new_id(), Definition::Schema);
            self.add(Object { id, path, definition, comment: None, ..object.clone() }, store);
        }
        self.objects.insert(object);
    }

    /// Removes an object with all that is inside it.
    pub fn remove(&mut self, path: &Path) {
        let doomed = self.objects.iter().filter(|o| o.path == *path || o.path.is_inside(path));
        for object in doomed.cloned().collect::<Vec<_>>() {
            self.commit.remove(object.id);
            self.objects.remove(&object);
        }
    }
}
