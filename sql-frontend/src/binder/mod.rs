//! Gives a parsed query its meaning: resolves names, settles types, and refuses by name whatever
//! it does not handle. The result is a [`Relation`], from which both engines start.

mod aggregate;
mod arguments;
mod call;
mod changes;
mod collation;
mod derived;
mod dml;
mod environment;
mod expression;
mod failing_arguments;
mod from;
mod frozen;
mod hierarchy;
mod identity;
mod lambda;
mod library;
mod like;
mod lookup;
mod marked_join;
mod match_recognize;
mod normalized;
mod overloads;
mod pivot;
mod policy;
mod position;
mod postgres;
mod query;
mod resample;
mod reuse;
mod row;
mod sample;
mod scope;
mod select;
mod sequence;
mod sets;
mod slots;
mod source;
mod star;
mod structured;
mod subquery;
mod table_function;
mod time;
mod to_query;
mod user_function;
mod window;
mod window_functions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use changes::{CHANGE_COLUMNS, ChangeSpan};
use datafusion::sql::sqlparser::ast::{self, Spanned};
pub use environment::{Arguments, Environment, system_procedure};
pub use frozen::Region;
pub use identity::Reading;
pub use library::{AGGREGATES, TABLE_FUNCTIONS, declarations, is_built_in};
pub use overloads::{Given, choose_overload};
pub use policy::{AppliedPolicy, Protection};
use query::Cte;
pub use row::{RowExpression, converted};
use scope::Scope;
pub use sequence::sequence_in_default;
pub(crate) use slots::plain_slots;
pub use source::Sources;
use tidewell_types::{
    Code, Column, ColumnType, Error, Name, ObjectName, Result, RoutineName, SchemaName,
    SessionParameters, cancellation, identifier, type_name,
};

use crate::Resolved;
use crate::functions::{NextValue, SortKey};
use crate::location::start_of;
use crate::plan::TableId;
use crate::relation::{ColumnId, Columns, Relation};
use crate::scalar::{ParameterType, Scalar};
use crate::statement::{ColumnDefinition, FunctionDefinition, Query};

/// Limits a query's size. Views, functions and WITH queries are bound again at each use, so nesting
/// them can grow it exponentially.
const MAX_COLUMNS: usize = 500_000;

const MAX_NESTED_DEFINITIONS: usize = 64;

/// What the binder needs of the catalog. A name is looked up with the rights of the statement, or with
/// those of the owner of the view or function that it is `within`.
pub trait Catalog {
    /// A table as it is, or as it was `at` a time.
    fn relation(&self, name: &ObjectName, at: Option<u64>, within: Option<u64>) -> Result<Stored>;

    /// The policies on the table or view with this id, when it is read with these columns.
    fn protection(&self, _object: u64, _columns: &[Column]) -> Result<Protection> {
        Ok(Protection::default())
    }

    /// Who reads, by way of the view or function that is the `invoker`.
    fn reading(&self, _invoker: Option<u64>) -> Reading {
        Reading::default()
    }

    /// The name that a tag is stored under. Fails if there is no such tag.
    fn tag(&self, name: &ObjectName) -> Result<ObjectName> {
        Err(invalid(format!("tag {name} does not exist")))
    }

    /// The log in which a stream's changes are kept for dynamic tables, and all that those come from.
    fn stream_log(&self, stream: u64) -> Result<(Arc<Table>, Dependencies)>;

    fn sequence(&self, _name: &ObjectName, _within: Option<u64>) -> Result<NextValue> {
        Err(invalid("NEXTVAL can be a whole DEFAULT, and cannot otherwise be used here"))
    }

    /// Whether a view or a function is SECURE.
    fn is_secure(&self, _definition: u64) -> bool {
        false
    }

    /// What to tell of an error in a view's definition, which the reader may not be allowed to know.
    fn redacted(&self, _view: u64, error: Error) -> Error {
        error
    }

    /// Each function that has the name.
    fn functions(&self, name: &ObjectName, within: Option<u64>) -> Result<Vec<StoredFunction>>;
}

pub struct StoredFunction {
    pub id: u64,
    pub name: RoutineName,
    pub definition: FunctionDefinition,
    pub written_in: SchemaName,
    /// The error of a call, if the reader may not use it.
    pub usage: Result<()>,
}

pub enum Stored {
    Table(Arc<Table>),
    Stream {
        id: u64,
        is_table_stream: bool,
    },
    View {
        id: u64,
        query: String,
        written_in: SchemaName,
        parameters: SessionParameters,
        column_names: Vec<String>,
    },
}

/// A table or a dynamic table.
#[derive(Clone)]
pub struct Table {
    pub id: TableId,
    pub name: ObjectName,
    pub columns: Vec<Column>,
    /// A column keeps its id when it is renamed, and when others come and go.
    pub column_ids: Vec<u32>,
    /// The positions of its primary key, if it has one.
    pub key: Vec<usize>,
    /// No row of it has ever been retracted.
    pub append_only: bool,
    pub rows: u64,
    /// How many values a column had when the table was last analyzed, by id.
    pub distinct: BTreeMap<u32, u64>,
    /// The expressions of DEFAULT, by position.
    pub defaults: BTreeMap<usize, String>,
    /// The defaults that are a sequence's next value, by position.
    pub sequences: BTreeMap<usize, NextValue>,
    /// The positions of the columns that are NORMALIZE TO UTC.
    pub normalized: Vec<usize>,
    /// The condition of a dynamic table's frozen rows, the time that it is judged at, and the table's parameters.
    pub frozen: Option<(String, u64, SessionParameters)>,
    pub origin: Origin,
}

impl Table {
    pub fn generated(name: ObjectName, columns: Vec<Column>, rows: u64, origin: Origin) -> Self {
        Self {
            id: 0,
            name,
            column_ids: (0..columns.len() as u32).collect(),
            columns,
            key: Vec::new(),
            append_only: false,
            rows,
            distinct: BTreeMap::new(),
            defaults: BTreeMap::new(),
            sequences: BTreeMap::new(),
            normalized: Vec::new(),
            frozen: None,
            origin,
        }
    }
}

#[derive(Clone)]
pub enum Origin {
    Present,
    Past(u64),
    /// Rows that are made for this statement: those of a system table, or a table's changes.
    Generated(Generator),
}

/// Starts a scan of generated rows. Batches have every column, but only those at the given
/// positions need values.
pub type Generator = Arc<
    dyn Fn(&[usize]) -> Box<dyn Iterator<Item = Result<arrow::array::RecordBatch>> + Send>
        + Send
        + Sync,
>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    Relation(ObjectName),
    /// A second object of one name: a statement's temporary table, and the one that its views read.
    Namesake(ObjectName),
    Sequence(ObjectName),
    Function(RoutineName),
    /// A second function of one name and signature, of which one is temporary.
    FunctionNamesake(RoutineName),
    Policy(ObjectName),
    /// A policy that hides something from this reader.
    Restriction(ObjectName),
}

/// The id of the object that each name stood for, through views and functions too.
pub type Dependencies = BTreeMap<Dependency, u64>;

pub struct Binder<'a> {
    catalog: &'a dyn Catalog,
    /// `None` for a query that must mean the same whoever runs it.
    environment: Option<&'a dyn Environment>,
    has_bare_locals: bool,
    /// For a statement that is being described, the types of `$1` and so on.
    parameters: &'a [ParameterType],
    /// For a statement that is bound once for many values, what `$1` and so on stand for.
    template: Option<&'a crate::parse::Template>,
    /// For the query of a COPY, resolves its stage or topic.
    sources: Option<Sources<'a>>,
    /// The query reads a topic, so a cast of BINARY first decodes it as UTF-8.
    reads_topic: bool,
    /// The time at which the view that is being bound is read.
    at: Option<u64>,
    current: SchemaName,
    /// Those of the session, or of the stored definition that is being bound.
    session_parameters: SessionParameters,
    columns: Columns,
    /// The columns whose values come from one that is NORMALIZE TO UTC.
    normalized: BTreeSet<ColumnId>,
    dependencies: Dependencies,
    /// One for each query that is being bound, outermost first.
    scopes: Vec<Scope>,
    ctes: Vec<Cte>,
    /// The large views that have been bound, by their id and that of the definition that reads them.
    views: BTreeMap<(u64, Option<u64>), reuse::Reusable>,
    /// Those of the query whose FROM is being bound.
    select_aliases: lookup::UnboundAliases,
    /// The views and functions whose definitions are being bound.
    expanding: Vec<u64>,
    /// The id of the innermost of those, with whose owner's rights names are looked up.
    definition_id: Option<u64>,
    policy: Option<Box<policy::RunningPolicy>>,
    /// How many built-in templates are being bound, each within another.
    templates: usize,
    /// The named arguments of each TO_QUERY that is being bound, outermost first.
    query_arguments: Vec<BTreeMap<String, String>>,
    /// SEQ columns that a FLATTEN reads, and that must still be added to the tables to its left.
    pending_seqs: Vec<ColumnId>,
    /// Those of them that GETNEXTVAL gives instead, with their values.
    next_values: BTreeMap<ColumnId, Scalar>,
}

/// A bound query. `relation` may have columns beyond `outputs`, for `order` to sort by.
struct BoundQuery {
    relation: Relation,
    outputs: Vec<(String, ColumnId)>,
    order: Vec<SortKey>,
}

impl<'a> Binder<'a> {
    pub fn new(
        catalog: &'a dyn Catalog,
        current: &SchemaName,
        session_parameters: &SessionParameters,
    ) -> Self {
        Self {
            catalog,
            environment: None,
            has_bare_locals: false,
            parameters: &[],
            template: None,
            sources: None,
            reads_topic: false,
            at: None,
            current: current.clone(),
            session_parameters: session_parameters.clone(),
            columns: Columns::default(),
            normalized: BTreeSet::new(),
            dependencies: Dependencies::new(),
            scopes: Vec::new(),
            ctes: Vec::new(),
            views: BTreeMap::new(),
            select_aliases: Default::default(),
            expanding: Vec::new(),
            definition_id: None,
            policy: None,
            templates: 0,
            query_arguments: Vec::new(),
            pending_seqs: Vec::new(),
            next_values: BTreeMap::new(),
        }
    }

    pub fn session_parameters(&self) -> &SessionParameters {
        &self.session_parameters
    }

    pub fn query(mut self, query: &Query) -> Result<Resolved> {
        let bound = self.bind_query(query)?;
        self.finish(bound, &[])
    }

    /// The query of a table or view, whose columns `declared` may rename and retype.
    pub fn definition(mut self, query: &Query, declared: &[ColumnDefinition]) -> Result<Resolved> {
        let bound = self.bind_query(query)?;
        if !declared.is_empty() {
            check_width(declared.len(), bound.outputs.len())?;
        }
        let normalized =
            declared.iter().map(|column| column.column_type.filter(|_| column.normalizes));
        let bound = self.normalize(bound, normalized);
        let types: Vec<_> = declared.iter().map(|column| column.column_type).collect();
        let mut resolved = self.finish(bound, &types)?;
        for (column, declared) in resolved.columns.iter_mut().zip(declared) {
            column.name.clone_from(&declared.name);
            column.nullable = declared.nullable;
        }
        check_unique_names(&resolved.columns)?;
        Ok(resolved)
    }

    /// Converts each result to its type in `types`, or to the column type that holds it.
    fn finish(mut self, bound: BoundQuery, types: &[Option<ColumnType>]) -> Result<Resolved> {
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for (index, (name, column)) in bound.outputs.into_iter().enumerate() {
            let value = self.columns.scalar(column);
            let column_type =
                types.get(index).copied().flatten().or(ColumnType::holding(&value.data_type()));
            let column_type = column_type.ok_or_else(|| {
                Error::unsupported(format!(
                    "column {name} of type {}",
                    type_name(&value.data_type())
                ))
            })?;
            let value = cast_to_column(self.decode_topic_bytes(value, column_type), column_type)
                .map_err(|error| Error { message: format!("column {name}: {error}"), ..error })?;
            outputs.push((self.columns.fresh(&name, column_type.arrow_type()), value));
            columns.push(Column { name, column_type, nullable: true });
        }
        let ids = outputs.iter().map(|(column, _)| *column).collect();
        let relation = bound.relation.extend(outputs, &self.columns).without_needless_sharing()?;
        self.columns.erase_collations();
        let relation = relation.rewrite_each(&[], |mut relation, _| {
            relation.rewrite_expressions(&Scalar::with_collations_erased);
            self.settle(&mut relation);
            Ok(relation)
        })?;
        Ok(Resolved {
            relation,
            ids: self.columns,
            outputs: ids,
            order: bound.order,
            columns,
            dependencies: self.dependencies,
            stopped_at: None,
            parameters: self.session_parameters,
        })
    }

    /// Binds a stored definition, which sees nothing of the statement that uses it.
    fn bind_definition<T>(
        &mut self,
        object: Dependency,
        id: u64,
        schema: SchemaName,
        parameters: SessionParameters,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let subject = match &object {
            Dependency::Relation(name) | Dependency::Namesake(name) => format!("view {name}"),
            Dependency::Sequence(name) => format!("sequence {name}"),
            Dependency::Function(name) | Dependency::FunctionNamesake(name) => {
                format!("function {}", name.name)
            }
            Dependency::Policy(name) | Dependency::Restriction(name) => format!("policy {name}"),
        };
        if self.expanding.contains(&id) || self.expanding.len() >= MAX_NESTED_DEFINITIONS {
            let message = format!(
                "{subject} uses itself, or is over {MAX_NESTED_DEFINITIONS} definitions deep"
            );
            return Err(Error::new(Code::InvalidStatement, message));
        }
        self.depend_on(object, id);
        self.expanding.push(id);
        let outer = (std::mem::replace(&mut self.current, schema), std::mem::take(&mut self.ctes));
        let user = self.definition_id.replace(id);
        let parameters = std::mem::replace(&mut self.session_parameters, parameters);
        let outcome = bind(self).map_err(|error| self.catalog.redacted(id, error));
        self.session_parameters = parameters;
        ((self.current, self.ctes), self.definition_id) = (outer, user);
        self.expanding.pop();
        // A place in the definition's own text would mean nothing in this statement.
        outcome.map_err(|error| Error {
            message: format!("in {subject}: {error}"),
            location: None,
            ..error
        })
    }

    fn depend_on(&mut self, object: Dependency, id: u64) {
        let earlier = self.dependencies.insert(object.clone(), id).filter(|other| *other != id);
        let namesake = match object {
            Dependency::Relation(name) => Dependency::Namesake(name),
            Dependency::Function(name) => Dependency::FunctionNamesake(name),
            _ => return,
        };
        self.dependencies.extend(earlier.map(|other| (namesake, other)));
    }

    fn check_size(&self) -> Result<()> {
        cancellation::spend(cancellation::CALL);
        if self.columns.count() > MAX_COLUMNS { Err(too_complex()) } else { Ok(()) }
    }
}

fn too_complex() -> Error {
    Error::new(
        Code::TooComplex,
        "the query is too large once its views, functions and subqueries are written out",
    )
}

fn cast_to_column(value: Scalar, to: ColumnType) -> Result<Scalar> {
    let (source, value) = (value.data_type(), value.cast(&to.arrow_type())?);
    let call = |name, arguments| Scalar::named(name, arguments, to.arrow_type());
    Ok(match to {
        _ if let Some(length) = to.max_length() => {
            call("$limit_length", vec![value, Scalar::constant(i64::from(length))])
        }
        ColumnType::Array => call("to_array", vec![value]),
        ColumnType::Object => call("to_object", vec![value]),
        ColumnType::WithDigits(of) => value.keep_digits(of),
        _ => value,
    }
    .collated_as(&source))
}

/// The columns of a table that no query defines.
pub fn declared_columns(declared: &[ColumnDefinition]) -> Result<Vec<Column>> {
    let column = |declared: &ColumnDefinition| {
        let column_type = declared.column_type.ok_or_else(|| {
            Error::new(Code::Syntax, format!("column {} has no type", declared.name))
                .at(declared.location)
        })?;
        Ok(Column { name: declared.name.clone(), column_type, nullable: declared.nullable })
    };
    let columns = declared.iter().map(column).collect::<Result<Vec<_>>>()?;
    check_unique_names(&columns)?;
    Ok(columns)
}

fn check_unique_names(columns: &[Column]) -> Result<()> {
    if columns.is_empty() {
        return Err(invalid("a table needs at least one column"));
    }
    let mut seen = std::collections::HashSet::new();
    match columns.iter().find(|column| !seen.insert(identifier::as_data(&column.name))) {
        Some(repeat) => {
            Err(Error::new(Code::DuplicateColumn, format!("column {} appears twice", repeat.name))
                .with_hint("give one of them another name".to_owned()))
        }
        None => Ok(()),
    }
}

fn check_width(columns: usize, values: usize) -> Result<()> {
    if columns == values {
        Ok(())
    } else {
        Err(invalid(format!("the statement has {columns} columns but {values} values")))
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidStatement, message)
}

/// Fails as unsupported on the first clause whose flag is true.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses
        .into_iter()
        .find(|(present, _)| *present)
        .map_or(Ok(()), |(_, clause)| Err(Error::unsupported(clause)))
}

/// Gives an error the place of `node`, unless it has a more exact one.
fn at(node: &impl Spanned) -> impl Fn(Error) -> Error {
    |error| if error.location.is_some() { error } else { error.at(start_of(node.span())) }
}

/// The name that a word stands for, as [`identifier`] holds it.
fn name_in(word: &ast::Ident) -> String {
    identifier::written(&word.value, word.quote_style)
}

fn name_of(name: &ast::ObjectName) -> Result<Name> {
    let parts = name.0.iter().map(|part| {
        part.as_ident()
            .map(name_in)
            .ok_or_else(|| Error::unsupported("IDENTIFIER of anything but text"))
    });
    let or_public =
        |part: String| if part.is_empty() { SchemaName::PUBLIC.to_owned() } else { part };
    Ok(Name {
        parts: parts.map(|part| part.map(or_public)).collect::<Result<_>>()?,
        location: start_of(name.span()),
        parameter_types: None,
    })
}
