//! Statements as parsed, before any name is resolved.

mod access;
mod block;
mod change;
mod constraint;
mod definition;
mod governance;
mod ingest;
mod routine;
mod task;
mod warehouse;

use std::collections::BTreeMap;

pub use access::*;
pub use block::*;
pub use change::*;
pub use constraint::*;
use datafusion::sql::sqlparser::ast;
pub use definition::*;
pub use governance::*;
pub use ingest::*;
pub use routine::*;
pub use task::*;
use tidewell_types::{Name, SessionParameter};
pub use warehouse::*;

pub type Query = Box<ast::Query>;

/// Upper-case option names, each with its value or list of values as written.
pub type Options = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Query),
    Explain(Explain),
    Insert(Insert),
    InsertMany(InsertMany),
    Change(Box<Change>),
    Begin,
    Commit,
    Rollback,
    /// Drops the session's temporary objects.
    DiscardTemporary,
    Block(Block),
    Call(Call),
    /// EXECUTE IMMEDIATE. The query gives the text, and then the values of USING.
    Immediate(Query),
    Execute(Execute),
    Truncate {
        table: Name,
        if_exists: bool,
    },
    Create(Create),
    Drop(Drop),
    Undrop {
        kind: ObjectKind,
        name: Name,
    },
    Alter(Alter),
    UseDatabase(Name),
    UseSchema(Name),
    UseWarehouse(String),
    Set(Vec<Assignment>),
    /// `None` unsets a parameter.
    AlterAccount(Vec<(SessionParameter, Option<String>)>),
    RefreshDynamicTables {
        tables: Vec<Name>,
        if_exists: bool,
    },
    RefreshPipe {
        pipe: Name,
        if_exists: bool,
        /// `Some` for RETRY, which loads rejected records again; `Some(true)` if they may replace
        /// rows.
        retry: Option<bool>,
    },
    DropRejected(Name),
    Unload(Box<Unload>),
    Staged(Box<Files>, FileAction),
    Analyze(Name),
    Copy(Box<Copy>),
    Show(Show),
    ShowParts(ShowParts),
    ShowDefinition(ObjectKind, Name),
    ShowVariables,
    ShowParameters {
        like: Option<String>,
        of: ParametersOf,
    },
    ShowRejectedRecords,
    Access(Access),
    Index(Index),
    /// With the query that reads that result.
    DescribeResult(Query),
    /// With no kind, the name is a table's or a view's.
    Describe {
        kind: Option<ObjectKind>,
        name: Name,
    },
}

impl Statement {
    /// Whether it changes nothing but, perhaps, the session.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Query(_)
                | Self::Explain(_)
                | Self::UseDatabase(_)
                | Self::UseSchema(_)
                | Self::UseWarehouse(_)
                | Self::Set(_)
                | Self::Staged(_, FileAction::List)
                | Self::Show(_)
                | Self::ShowParts(_)
                | Self::ShowDefinition(..)
                | Self::ShowVariables
                | Self::ShowParameters { .. }
                | Self::Index(Index::Show(_))
                | Self::ShowRejectedRecords
                | Self::Describe { .. }
                | Self::DescribeResult(_)
                | Self::Access(
                    Access::UseRole(_)
                        | Access::ShowGrants(_)
                        | Access::Token { action: TokenAction::Show, .. }
                )
        )
    }

    /// Whether it writes rows, to a table or to files. It then consumes the streams that it reads, and
    /// outside a transaction it commits when it ends.
    pub fn writes(&self) -> bool {
        match self {
            Self::Create(create) => {
                matches!(create.definition, Definition::Table { query: Some(_), .. })
            }
            Self::RefreshPipe { retry, .. } => retry.is_some(),
            Self::Insert(_)
            | Self::InsertMany(_)
            | Self::Change(_)
            | Self::Truncate { .. }
            | Self::Copy(_)
            | Self::Unload(_)
            | Self::DropRejected(_) => true,
            _ => false,
        }
    }

    /// Whether it changes the catalog, which no transaction can undo.
    pub fn defines(&self) -> bool {
        match self {
            Self::Create(_) | Self::Alter(_) | Self::Drop(_) | Self::Undrop { .. } => true,
            Self::AlterAccount(_) => true,
            Self::Access(_) | Self::Index(_) => !self.only_reads(),
            _ => false,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Index {
    Create {
        name: Option<String>,
        table: Name,
        columns: Vec<Name>,
        if_absent: bool,
    },
    Drop {
        name: Name,
        table: Option<Name>,
        if_exists: bool,
    },
    /// Those of one table, or of all.
    Show(Option<Name>),
}

#[derive(Clone, Debug)]
pub struct Explain {
    pub subject: Explained,
    /// Measure the operators too.
    pub analyzes: bool,
}

#[derive(Clone, Debug)]
pub enum Explained {
    /// The plan that a query has, or that a dynamic table over it would have.
    Query(Query),
    /// The operators that run a query once.
    Batch(Query),
    DynamicTable(Name),
}

/// A change to the session. `None` unsets.
#[derive(Clone, Debug)]
pub enum Assignment {
    Parameter(SessionParameter, Option<String>),
    Variable(String, Option<Query>),
}

#[derive(Clone, Debug)]
pub struct Show {
    /// `None` for all tables and views.
    pub kind: Option<ObjectKind>,
    pub integration: Option<IntegrationKind>,
    pub only_external: bool,
    pub functions: Functions,
    /// Also list what can be undropped.
    pub with_dropped: bool,
    pub like: Option<String>,
    pub scope: ShowScope,
    pub starts_with: Option<String>,
    pub limit: Option<usize>,
    /// List only the names after this.
    pub after: Option<String>,
}

/// SHOW COLUMNS, or SHOW of a kind of keys.
#[derive(Clone, Debug)]
pub struct ShowParts {
    pub parts: TableParts,
    pub like: Option<String>,
    /// With no table, it covers all those in `scope`.
    pub table: Option<Name>,
    pub scope: ShowScope,
}

#[derive(Clone, Copy, Debug)]
pub enum TableParts {
    Columns,
    Keys(ConstraintKind),
    /// The foreign keys that refer to the tables.
    ExportedKeys,
}

/// Which functions SHOW lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Functions {
    All,
    BuiltIn,
    UserDefined,
}

#[derive(Clone, Debug)]
pub enum ParametersOf {
    Session,
    Account,
    Object(ObjectKind, Name),
}

/// A name that is left out is the session's own.
#[derive(Clone, Debug)]
pub enum ShowScope {
    Account,
    Database(Option<Name>),
    Schema(Option<Name>),
    /// The statement does not say whether the name is a database's or a schema's.
    Either(Name),
}

/// EXECUTE TASK, or EXECUTE ALERT.
#[derive(Clone, Debug)]
pub struct Execute {
    pub kind: ObjectKind,
    pub name: Name,
    pub config: Option<String>,
    pub retries_last: bool,
    pub awaits: bool,
}
