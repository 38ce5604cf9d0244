//! What a statement will do, with each name that it acts on replaced by the object.

use std::sync::Arc;

use tidewell_sql::Resolved;
use tidewell_sql::statement::{
    self, Alteration, Assignment, Block, Call, Change, Execute, FileAction, Files, Grant, Grants,
    Insert, InsertMany, ObjectKind, Query, Returns, Unload,
};
use tidewell_storage::Id;
use tidewell_types::{Column, ColumnType, Name, SchemaName, SessionParameter};

use super::{Creation, RowSource};
use crate::catalog::{Attaching, Object, Path};
use crate::ingest::{BoundCopy, StageFiles};

pub enum Action<'s> {
    /// IF EXISTS or IF NOT EXISTS has left nothing to do.
    Nothing {
        notice: Option<String>,
    },
    Control(Control<'s>),

    Query(&'s Query),
    Explain {
        subject: ExplainSubject<'s>,
        analyzes: bool,
    },
    Show(ShowTarget<'s>),

    UseSchema(SchemaName),
    UseWarehouse(&'s str),
    UseRole(Option<String>),
    Set(&'s [Assignment]),
    AlterAccount(&'s [(SessionParameter, Option<String>)]),

    Insert {
        table: Arc<Object>,
        insert: &'s Insert,
    },
    InsertMany {
        tables: Vec<Arc<Object>>,
        insert: &'s InsertMany,
    },
    /// UPDATE, DELETE or MERGE.
    Change {
        table: Arc<Object>,
        change: &'s Change,
    },
    Truncate {
        table: Arc<Object>,
        name: &'s Name,
    },
    Copy(Box<BoundCopy>),
    /// The rows come from the client.
    CopyIn(Arc<Object>),
    Unload {
        files: Box<StageFiles>,
        unload: &'s Unload,
    },
    Staged {
        files: Box<StageFiles>,
        written: &'s Files,
        action: &'s FileAction,
    },
    DropRejected(Arc<Object>),

    Analyze(Arc<Object>),
    RefreshTables(Vec<Arc<Object>>),
    RefreshPipe {
        pipe: Arc<Object>,
        retry: Option<bool>,
    },
    ExecuteTask {
        root: Arc<Object>,
        execute: &'s Execute,
    },

    Create(Creation<'s>),
    Alter {
        object: Arc<Object>,
        alteration: &'s Alteration,
    },
    /// `changes` add the columns that are to have the attachments, if they are new.
    Attach {
        object: Arc<Object>,
        attachments: Vec<Attaching<'s>>,
        changes: &'s [statement::ColumnChange],
    },
    Rename {
        object: Arc<Object>,
        to: Path,
        name: &'s Name,
    },
    Swap(Arc<Object>, Arc<Object>),
    Drop {
        object: Arc<Object>,
        restrict: bool,
    },
    Undrop(Arc<Object>),
    CreateIndex {
        table: Arc<Object>,
        name: String,
        columns: &'s [Name],
        if_absent: bool,
    },
    DropIndex {
        table: Arc<Object>,
        name: String,
    },

    Grant {
        grant: &'s Grant,
        grantee: Id,
        target: GrantTarget,
        notice: Option<String>,
    },
    GrantRole {
        role: Arc<Object>,
        member: Arc<Object>,
        is_granted: bool,
    },
    AddToken {
        user: Id,
        name: &'s str,
        days: Option<u32>,
    },
    RemoveToken {
        user: Id,
        name: &'s str,
    },
}

/// What the session does itself, since it opens or ends a transaction, or runs other statements.
pub enum Control<'s> {
    Begin,
    Commit,
    Rollback,
    DiscardTemporary,
    Block(&'s Block),
    Call {
        procedure: Procedure,
        call: &'s Call,
    },
    /// The query gives the text, and then the values of USING.
    Immediate(&'s Query),
}

pub enum Procedure {
    System(&'static str),
    Stored(Arc<Object>),
}

pub enum ExplainSubject<'s> {
    Batch(&'s Query),
    Query(&'s Query),
    DynamicTable(Arc<Object>),
}

pub enum ShowTarget<'s> {
    Objects(&'s statement::Show),
    /// With the one table, if the statement names it.
    Parts(&'s statement::ShowParts, Option<Arc<Object>>),
    Definition(Arc<Object>),
    /// With the kind that the statement gave, if it gave one.
    Description(Option<ObjectKind>, Arc<Object>),
    /// The columns of a query of an earlier result.
    Result(&'s Query),
    Indexes(Option<Arc<Object>>),
    Grants(&'s Grants, Option<Arc<Object>>),
    Tokens(Id),
    Variables,
    /// With the object that `of` names.
    Parameters {
        like: Option<&'s str>,
        of: &'s statement::ParametersOf,
        object: Option<Arc<Object>>,
    },
    RejectedRecords,
}

pub enum GrantTarget {
    Account,
    Future { kind: ObjectKind, container: Arc<Object> },
    Objects(Vec<Arc<Object>>),
}

pub const TOKEN_COLUMNS: [&str; 2] = ["token_name", "token_secret"];

impl Action<'_> {
    /// Whether it changes only what the session remembers.
    pub fn only_changes_session(&self) -> bool {
        matches!(self, Self::UseSchema(_) | Self::UseWarehouse(_) | Self::UseRole(_) | Self::Set(_))
    }

    /// Whether it runs statements of the user's, which are planned only then.
    pub fn runs_statements(&self) -> bool {
        matches!(
            self,
            Self::Control(
                Control::Block(_)
                    | Control::Immediate(_)
                    | Control::Call { procedure: Procedure::Stored(_), .. }
            )
        )
    }

    /// The query that it runs or explains, if it has one.
    pub fn row_source(&self) -> Option<RowSource<'_>> {
        Some(match self {
            Self::Query(query)
            | Self::Explain {
                subject: ExplainSubject::Query(query) | ExplainSubject::Batch(query),
                ..
            } => RowSource::Query(query),
            Self::Unload { unload, .. } => RowSource::Query(&unload.query),
            Self::Control(Control::Call { call, .. }) => RowSource::Query(call.arguments.as_ref()?),
            Self::Insert { table, insert } => RowSource::Insert(table, insert),
            Self::InsertMany { tables, insert } => RowSource::InsertMany(tables, insert),
            Self::Change { table, change } => RowSource::Change(table, change),
            _ => return None,
        })
    }

    /// The columns of its result, if they are known before it runs. `bound` is its [`Self::row_source`].
    pub fn columns(&self, bound: Option<Resolved>) -> Option<Vec<Column>> {
        let column =
            |name: &str, column_type| Column { name: name.to_owned(), column_type, nullable: true };
        match self {
            Self::Query(_) => Some(bound?.columns),
            Self::Insert { .. } | Self::InsertMany { .. } | Self::Change { .. } => Some(Vec::new()),
            Self::AddToken { .. } => {
                Some(TOKEN_COLUMNS.map(|name| column(name, ColumnType::TEXT)).into())
            }
            Self::Control(Control::Call { procedure: Procedure::System(_), call }) => {
                Some(vec![column(&call.column, ColumnType::TEXT)])
            }
            Self::Control(Control::Call { procedure: Procedure::Stored(object), call }) => {
                match &object.as_procedure()?.returns {
                    Returns::Value(column_type) => Some(vec![column(&call.column, *column_type)]),
                    Returns::Table(columns) => (!columns.is_empty()).then(|| columns.clone()),
                }
            }
            _ => None,
        }
    }
}
