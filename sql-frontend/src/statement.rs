//! Statements as parsed, before any name is resolved.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use datafusion::sql::sqlparser::ast;
use serde::{Deserialize, Serialize};

use crate::{ColumnType, Location, Name};

pub type Query = Box<ast::Query>;

/// Upper-case option names, each with its value or list of values as written.
pub type Options = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Query),
    Explain(Explain),
    Insert(Insert),
    Change(Box<Change>),
    Truncate { table: Name, if_exists: bool },
    Create(Create),
    Drop(Drop),
    UseDatabase(Name),
    UseSchema(Name),
    RefreshDynamicTables { tables: Vec<Name>, if_exists: bool },
    RefreshPipe { pipe: Name, if_exists: bool },
    Copy(Copy),
    Show { kind: ObjectKind, like: Option<String> },
    ShowRejectedRecords,
    Describe(Name),
}

#[derive(Clone, Debug)]
pub enum Explain {
    /// The plan that a query has, or that a dynamic table over it would have.
    Query(Query),
    DynamicTable(Name),
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub table: Name,
    /// Empty when the statement lists none.
    pub columns: Vec<Name>,
    pub source: Query,
}

/// An UPDATE or a DELETE.
#[derive(Clone, Debug)]
pub struct Change {
    pub table: Name,
    pub alias: Option<String>,
    /// `None` for a DELETE.
    pub assignments: Option<Vec<(Name, ast::Expr)>>,
    pub filter: Option<ast::Expr>,
}

#[derive(Clone, Debug)]
pub struct Create {
    pub name: Name,
    pub if_exists: IfExists,
    pub comment: Option<String>,
    pub definition: Definition,
}

/// What CREATE does when the name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Keep,
    Replace,
}

#[derive(Clone, Debug)]
pub enum Definition {
    Database,
    Schema,
    Table { columns: Vec<ColumnDefinition>, query: Option<Query>, append_only: bool },
    View { columns: Vec<ColumnDefinition>, query: Written<Query> },
    DynamicTable(DynamicTable),
    Stage { url: String, file_format: Option<Options> },
    Pipe { auto_ingest: bool, copy: Written<Copy> },
    Function(FunctionDefinition),
}

/// The catalog stores its serialised form, so its fields keep their names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionDefinition {
    pub parameters: Vec<(String, ColumnType)>,
    pub returns: ColumnType,
    /// An expression, or a query that gives one value.
    pub body: String,
    /// It gives NULL if any argument is NULL.
    pub is_strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefreshMode {
    Auto,
    Incremental,
    Full,
}

/// Part of a definition, with the text that the catalog keeps of it.
#[derive(Clone, Debug)]
pub struct Written<T> {
    pub parsed: T,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: String,
    pub location: Option<Location>,
    /// Left out when a query gives the type.
    pub column_type: Option<ColumnType>,
    pub nullable: bool,
}

#[derive(Clone, Debug)]
pub struct DynamicTable {
    pub columns: Vec<ColumnDefinition>,
    pub target_lag: TargetLag,
    pub warehouse: Option<String>,
    pub refresh_mode: RefreshMode,
    pub query: Written<Query>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetLag {
    Downstream,
    /// `text` is echoed as written, since tools compare it with what they sent.
    Within {
        lag: Duration,
        text: String,
    },
}

#[derive(Clone, Debug)]
pub struct Drop {
    pub kind: ObjectKind,
    pub name: Name,
    pub if_exists: bool,
    /// Refuse to drop a database or schema that holds objects.
    pub restrict: bool,
}

#[derive(Clone, Debug)]
pub struct Copy {
    pub table: Name,
    /// Empty when the statement lists none.
    pub columns: Vec<Name>,
    pub source: CopySource,
    pub file_format: Option<Options>,
    pub matching: Matching,
    pub on_error: Option<OnError>,
    pub force: bool,
}

#[derive(Clone, Debug)]
pub enum CopySource {
    Stage(StageFiles),
    Kafka(Options),
}

#[derive(Clone, Debug)]
pub struct StageFiles {
    pub stage: Name,
    pub prefix: String,
    pub pattern: Option<String>,
    pub files: Option<Vec<String>>,
}

/// MATCH_BY_COLUMN_NAME.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    Position,
    CaseInsensitive,
    CaseSensitive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    Continue,
    SkipFile,
    AbortStatement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Database,
    Schema,
    Table,
    View,
    DynamicTable,
    Stage,
    Pipe,
    Function,
}

impl Definition {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Database => ObjectKind::Database,
            Self::Schema => ObjectKind::Schema,
            Self::Table { .. } => ObjectKind::Table,
            Self::View { .. } => ObjectKind::View,
            Self::DynamicTable(_) => ObjectKind::DynamicTable,
            Self::Stage { .. } => ObjectKind::Stage,
            Self::Pipe { .. } => ObjectKind::Pipe,
            Self::Function(_) => ObjectKind::Function,
        }
    }
}

impl ObjectKind {
    pub const ALL: [Self; 8] = [
        Self::Database,
        Self::Schema,
        Self::Table,
        Self::View,
        Self::DynamicTable,
        Self::Stage,
        Self::Pipe,
        Self::Function,
    ];

    pub fn keywords(self) -> &'static str {
        match self {
            Self::Database => "DATABASE",
            Self::Schema => "SCHEMA",
            Self::Table => "TABLE",
            Self::View => "VIEW",
            Self::DynamicTable => "DYNAMIC TABLE",
            Self::Stage => "STAGE",
            Self::Pipe => "PIPE",
            Self::Function => "FUNCTION",
        }
    }
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.keywords().to_lowercase())
    }
}

impl fmt::Display for TargetLag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Downstream => out.write_str("DOWNSTREAM"),
            Self::Within { text, .. } => out.write_str(text),
        }
    }
}
