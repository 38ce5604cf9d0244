//! Looks names up in one version of the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidewell_sql::binder::{self, Binder, Stored, Table};
use tidewell_sql::statement::{ColumnDefinition, FunctionDefinition, ObjectKind};
use tidewell_sql::{ColumnType, Name, ObjectName, Resolved, SchemaName, parse, suggest};

use super::{Definition, DynamicTable, Object, Path, StoredSql};
use crate::error::{Code, Error, Result};
use crate::storage::{Id, Snapshot};

#[derive(Clone)]
pub struct Objects {
    by_path: BTreeMap<Path, Arc<Object>>,
    by_id: BTreeMap<Id, Arc<Object>>,
}

#[derive(Clone)]
pub struct State {
    pub objects: Arc<Objects>,
    pub snapshot: Snapshot,
}

impl Objects {
    pub(super) fn new(by_path: BTreeMap<Path, Arc<Object>>) -> Self {
        Self {
            by_id: by_path.values().map(|object| (object.id, object.clone())).collect(),
            by_path,
        }
    }

    pub(super) fn insert(&mut self, object: Object) {
        let object = Arc::new(object);
        self.by_id.insert(object.id, object.clone());
        self.by_path.insert(object.path.clone(), object);
    }

    pub(super) fn remove(&mut self, object: &Object) {
        self.by_id.remove(&object.id);
        self.by_path.remove(&object.path);
    }

    /// In order of namespace, then name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.by_path.values()
    }

    pub fn get(&self, path: &Path) -> Option<&Arc<Object>> {
        self.by_path.get(path)
    }

    pub fn by_id(&self, id: Id) -> Option<&Arc<Object>> {
        self.by_id.get(&id)
    }

    /// The object at `path`, or an error that says which part of the name is wrong.
    pub fn require(&self, path: &Path) -> Result<&Arc<Object>> {
        if let Some(object) = self.get(path) {
            return Ok(object);
        }
        if let Some(parent) = path.parent() {
            self.require(&parent)?;
        }
        let (code, kind) = match path {
            Path::Database(_) => (Code::UndefinedDatabase, "database"),
            Path::Schema(_) => (Code::UndefinedSchema, "schema"),
            Path::Relation(_) => (Code::UndefinedTable, "table"),
            Path::Stage(_) => (Code::UndefinedObject, "stage"),
            Path::Pipe(_) => (Code::UndefinedObject, "pipe"),
            Path::Function(_) => (Code::UndefinedFunction, "function"),
        };
        let same_kind =
            |other: &&Path| std::mem::discriminant(*other) == std::mem::discriminant(path);
        let others = || self.by_path.keys().filter(same_kind);
        let elsewhere = others().find(|other| other.parts().last() == path.parts().last());
        let hint = elsewhere
            .map(|other| format!("did you mean {}?", other.parts().join(".")))
            .or_else(|| suggest(&path.to_string(), others().map(Path::to_string)));
        Err(Error::new(code, format!("{kind} {path} does not exist")).with_hint(hint))
    }

    /// The object that a statement names, which must be of this kind.
    pub fn find(
        &self,
        kind: ObjectKind,
        name: &Name,
        current: &SchemaName,
    ) -> Result<&Arc<Object>> {
        let path = Path::resolve(kind, name, current)?;
        let object = self.require(&path).map_err(|error| error.at(name.location))?;
        if object.kind() == kind {
            return Ok(object);
        }
        let hint =
            (object.kind() == ObjectKind::DynamicTable && kind == ObjectKind::Table).then(|| {
                "its rows come from its query, so change the tables that it reads; \
             other statements say DYNAMIC TABLE"
                    .to_owned()
            });
        let message = format!("{path} is a {}, not a {kind}", object.kind());
        Err(Error::new(Code::WrongObjectKind, message).with_hint(hint).at(name.location))
    }
}

impl State {
    /// A table or dynamic table, as the binder sees it.
    pub fn table(&self, object: &Object) -> Result<Arc<Table>> {
        let (Path::Relation(name), Some(columns)) = (&object.path, object.columns()) else {
            return Err(Error::new(Code::WrongObjectKind, format!("{object} is not a table")));
        };
        // Most dynamic tables retract at their second refresh, so none is assumed not to.
        let log = self.snapshot.log(object.id)?;
        let append_only = object.kind() == ObjectKind::Table && !log.has_retracted();
        let columns = columns.list.clone();
        Ok(Arc::new(Table {
            id: object.id,
            name: name.clone(),
            columns,
            append_only,
            rows: log.rows() as u64,
        }))
    }

    /// A dynamic table's query over today's objects, which must still give its columns.
    pub fn resolve(&self, table: &DynamicTable) -> Result<Resolved> {
        let resolved = self.resolve_stored(&table.query, table.declared.iter().cloned())?;
        if resolved.columns != table.columns.list {
            let list = resolved.columns.iter().map(|c| format!("{} {}", c.name, c.column_type));
            let list = list.collect::<Vec<_>>().join(", ");
            let message = format!("its query now gives other columns: {list}");
            let hint = "define it again with CREATE OR REPLACE DYNAMIC TABLE".to_owned();
            return Err(Error::new(Code::TypeMismatch, message).with_hint(hint));
        }
        Ok(resolved)
    }

    pub fn resolve_view(&self, view: &Object) -> Result<Resolved> {
        let Definition::View { query, column_names } = &view.definition else {
            return Err(Error::new(Code::WrongObjectKind, format!("{view} is not a view")));
        };
        self.resolve_stored(query, column_names.iter().map(|name| (name.clone(), None)))
    }

    fn resolve_stored(
        &self,
        query: &StoredSql,
        declared: impl Iterator<Item = (String, Option<ColumnType>)>,
    ) -> Result<Resolved> {
        let declare = |(name, column_type)| ColumnDefinition {
            name,
            location: None,
            column_type,
            nullable: true,
        };
        let declared: Vec<_> = declared.map(declare).collect();
        let resolve = || {
            Binder::new(self, &query.written_in).definition(&parse::query(&query.text)?, &declared)
        };
        // A place in the stored text would mean nothing in the statement that is running.
        resolve().map_err(|error| tidewell_sql::Error { location: None, ..error }.into())
    }
}

impl binder::Catalog for State {
    fn function(&self, name: &ObjectName) -> Option<(u64, FunctionDefinition, SchemaName)> {
        let object = self.objects.get(&Path::Function(name.clone()))?;
        let Definition::Function { function, written_in } = &object.definition else { return None };
        Some((object.id, function.clone(), written_in.clone()))
    }

    fn relation(&self, name: &ObjectName) -> tidewell_sql::Result<Stored> {
        let object = self.objects.require(&Path::Relation(name.clone())).map_err(|e| e.detail)?;
        match &object.definition {
            Definition::View { query, column_names } => Ok(Stored::View {
                id: object.id,
                query: query.text.clone(),
                written_in: query.written_in.clone(),
                column_names: column_names.clone(),
            }),
            _ => self.table(object).map(Stored::Table).map_err(|error| error.detail),
        }
    }
}
