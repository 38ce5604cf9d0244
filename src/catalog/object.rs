//! What the catalog knows of each object. These types are stored as JSON, so they keep their names.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use tidewell_sql::binder::Dependency;
use tidewell_sql::statement::{FunctionDefinition, ObjectKind, Options, TargetLag};
use tidewell_sql::{Column, ColumnType, Name, ObjectName, SchemaName};

use crate::error::Result;
use crate::storage::{Id, Record, Timestamp};

#[derive(Clone, Serialize, Deserialize)]
pub struct Object {
    pub id: Id,
    pub path: Path,
    pub created_at: Timestamp,
    pub comment: Option<String>,
    pub definition: Definition,
}

/// A name within its namespace. Tables, views and dynamic tables share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Path {
    Database(String),
    Schema(SchemaName),
    Relation(ObjectName),
    Stage(ObjectName),
    Pipe(ObjectName),
    Function(ObjectName),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Database,
    Schema,
    Table { columns: Columns, append_only: bool },
    View { query: StoredSql, column_names: Vec<String> },
    DynamicTable(DynamicTable),
    Stage { url: String, file_format: Option<Options> },
    Pipe { auto_ingest: bool, copy: StoredSql },
    Function { function: FunctionDefinition, written_in: SchemaName },
}

/// SQL as it was written, and the schema in which its names are looked up.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredSql {
    pub text: String,
    pub written_in: SchemaName,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DynamicTable {
    pub columns: Columns,
    pub query: StoredSql,
    /// The statement's column list, if it had one.
    pub declared: Vec<(String, Option<ColumnType>)>,
    pub target_lag: TargetLag,
    pub warehouse: Option<String>,
    /// Why it is refreshed in full; `None` if it is incremental.
    pub full_because: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Columns {
    pub list: Vec<Column>,
    /// Segments know a column by this id, not by its name or position.
    ids: Vec<u32>,
}

impl Record for Object {
    const KIND: &str = "object";
}

impl Object {
    pub fn kind(&self) -> ObjectKind {
        match self.definition {
            Definition::Database => ObjectKind::Database,
            Definition::Schema => ObjectKind::Schema,
            Definition::Table { .. } => ObjectKind::Table,
            Definition::View { .. } => ObjectKind::View,
            Definition::DynamicTable(_) => ObjectKind::DynamicTable,
            Definition::Stage { .. } => ObjectKind::Stage,
            Definition::Pipe { .. } => ObjectKind::Pipe,
            Definition::Function { .. } => ObjectKind::Function,
        }
    }

    /// The columns of an object that has a log.
    pub fn columns(&self) -> Option<&Columns> {
        match &self.definition {
            Definition::Table { columns, .. } => Some(columns),
            Definition::DynamicTable(table) => Some(&table.columns),
            _ => None,
        }
    }

    pub fn as_dynamic_table(&self) -> Option<&DynamicTable> {
        match &self.definition {
            Definition::DynamicTable(table) => Some(table),
            _ => None,
        }
    }
}

/// Prints the kind and the name, as messages do.
impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind(), self.path)
    }
}

impl Path {
    pub fn resolve(kind: ObjectKind, name: &Name, current: &SchemaName) -> Result<Self> {
        Ok(match kind {
            ObjectKind::Database => Self::Database(name.as_database()?.to_owned()),
            ObjectKind::Schema => Self::Schema(name.as_schema(current)?),
            ObjectKind::Stage => Self::Stage(name.as_object(current)?),
            ObjectKind::Function => Self::Function(name.as_object(current)?),
            ObjectKind::Pipe => Self::Pipe(name.as_object(current)?),
            ObjectKind::Table | ObjectKind::View | ObjectKind::DynamicTable => {
                Self::Relation(name.as_object(current)?)
            }
        })
    }

    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Database(_) => None,
            Self::Schema(name) => Some(Self::Database(name.database.clone())),
            Self::Relation(name) | Self::Stage(name) | Self::Pipe(name) | Self::Function(name) => {
                Some(Self::Schema(name.schema.clone()))
            }
        }
    }

    pub fn is_inside(&self, container: &Self) -> bool {
        self.parent().is_some_and(|parent| parent == *container || parent.is_inside(container))
    }

    /// The database, schema and name, as far as the object has them.
    pub fn parts(&self) -> Vec<&str> {
        match self {
            Self::Database(name) => vec![name],
            Self::Schema(name) => vec![&name.database, &name.schema],
            Self::Relation(name) | Self::Stage(name) | Self::Pipe(name) | Self::Function(name) => {
                vec![&name.schema.database, &name.schema.schema, &name.name]
            }
        }
    }
}

impl From<Dependency> for Path {
    fn from(dependency: Dependency) -> Self {
        match dependency {
            Dependency::Relation(name) => Self::Relation(name),
            Dependency::Function(name) => Self::Function(name),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(name) => name.fmt(out),
            Self::Schema(name) => name.fmt(out),
            Self::Relation(name) | Self::Stage(name) | Self::Pipe(name) | Self::Function(name) => {
                name.fmt(out)
            }
        }
    }
}

impl Columns {
    pub fn new(list: Vec<Column>) -> Self {
        Self { ids: (0..list.len() as u32).collect(), list }
    }

    /// The schema of the table's segments.
    pub fn layout(&self) -> SchemaRef {
        let field = |(column, id): (&Column, &u32)| {
            Field::new(format!("c{id}"), column.column_type.arrow_type(), true)
        };
        Arc::new(Schema::new(self.list.iter().zip(&self.ids).map(field).collect::<Vec<_>>()))
    }
}
