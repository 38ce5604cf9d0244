//! What a statement can ask of its session: the past, variables, and the engine's own state. A
//! dynamic table's query has no session, so it can use none of these.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, TableVersion,
};
use tidewell_types::{Code, ColumnType, Error, Name, Result, SchemaName};

use super::from::Source;
use super::scope::Scope;
use super::{Binder, Table, invalid, lower, name_of};
use crate::functions::Remote;
use crate::scalar::{Function, ParameterType, Scalar};

/// The scalar functions that a session answers. Each takes constants.
pub(super) const FUNCTIONS: [(&str, ColumnType); 20] = [
    ("current_database", ColumnType::TEXT),
    ("current_schema", ColumnType::TEXT),
    ("current_role", ColumnType::TEXT),
    ("current_user", ColumnType::TEXT),
    ("current_vcluster", ColumnType::TEXT),
    ("current_version", ColumnType::TEXT),
    ("current_warehouse", ColumnType::TEXT),
    ("get_ddl", ColumnType::TEXT),
    ("last_query_id", ColumnType::TEXT),
    ("snowflake.alert.get_condition_query_uuid", ColumnType::TEXT),
    ("snowflake.alert.last_successful_scheduled_time", ColumnType::TimestampLtz),
    ("snowflake.alert.scheduled_time", ColumnType::TimestampLtz),
    ("system$current_user_task_name", ColumnType::TEXT),
    ("system$get_dynamic_table_refresh_history", ColumnType::TEXT),
    ("system$get_predecessor_return_value", ColumnType::TEXT),
    ("system$get_task_graph_config", ColumnType::TEXT),
    ("system$pg_lookup", ColumnType::TEXT),
    ("system$pipe_status", ColumnType::TEXT),
    ("system$stream_has_data", ColumnType::Boolean),
    ("system$task_runtime_info", ColumnType::TEXT),
];

/// These have side effects, so each must be a whole statement, where no optimization can skip or
/// repeat it.
pub const SYSTEM_PROCEDURES: [&str; 9] = [
    "system$backup",
    "system$cancel_query",
    "system$send_email",
    "system$send_snowflake_notification",
    "system$set_return_value",
    "system$set_stream_offset",
    "system$task_dependents_enable",
    "system$user_task_cancel_ongoing_executions",
    "system$wait",
];

const SYSTEM_SCHEMAS: [&str; 3] = ["information_schema", "account_usage", "pg_catalog"];

/// The system's table functions that need no schema before their names.
const BARE_TABLE_FUNCTIONS: [&str; 14] = [
    "alert_history",
    "copy_history",
    "infer_schema",
    "load_history",
    "task_dependents",
    "task_history",
    "dynamic_tables",
    "dynamic_table_refresh_history",
    "dynamic_table_graph_history",
    "dynamic_table_lag",
    "get_query_operator_stats",
    "query_history",
    "result_scan",
    "warehouse_metering_history",
];

/// Constants, each with its parameter's name if that was written.
pub type Arguments = Vec<(Option<String>, ScalarValue)>;

pub trait Environment {
    /// The statement's time.
    fn now(&self) -> u64;

    /// A block's variable.
    fn local(&self, name: &str) -> Result<ScalarValue>;

    /// A session's variable: its type, and its value as text.
    fn variable(&self, name: &str) -> Result<(ColumnType, Option<String>)>;

    /// The time that the statement with this query id read or committed at.
    fn statement_time(&self, query_id: &str) -> Result<u64>;

    fn stream_offset(&self, stream: &str) -> Result<u64>;

    /// A stream's changes: its source's columns, then [`CHANGE_COLUMNS`](super::CHANGE_COLUMNS).
    fn stream(&self, id: u64) -> Result<Table>;

    /// A table's or view's changes over `span`, in the same form as a stream's.
    fn changes(&self, table: u64, span: super::ChangeSpan) -> Result<Table>;

    /// For an alert on new data, the changes that stand in for a table.
    fn new_rows(&self, table: u64) -> Result<Option<Table>>;

    fn source(
        &self,
        source: crate::statement::Source,
        fields: usize,
        current: &SchemaName,
    ) -> Result<Table>;

    fn external_function(&self, id: u64) -> Result<Remote>;

    fn call(&self, function: &str, arguments: Arguments) -> Result<Option<String>>;

    /// A system view, or with `arguments` a system table function.
    fn table(&self, name: &Name, arguments: Option<Arguments>) -> Result<Table>;
}

impl<'a> Binder<'a> {
    pub fn with_environment(self, environment: &'a dyn Environment) -> Self {
        Self { environment: Some(environment), ..self }
    }

    /// Sets the types of `$1` and so on. Binding fills in each unset type from the place where the
    /// parameter is used.
    pub fn with_parameters(self, parameters: &'a [ParameterType]) -> Self {
        Self { parameters, ..self }
    }

    pub(super) fn parameter(&self, placeholder: &str) -> Option<Scalar> {
        let wanted = self
            .parameters
            .get(placeholder.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?)?;
        let unsettled =
            || Scalar::Apply(Function::Parameter(wanted.clone()), Vec::new(), DataType::Null);
        Some(wanted.get().map_or_else(unsettled, Scalar::null))
    }

    pub fn with_bare_locals(self) -> Self {
        Self { has_bare_locals: true, ..self }
    }

    pub(super) fn environment(
        &self,
        needed_by: impl std::fmt::Display,
    ) -> Result<&'a dyn Environment> {
        self.environment.ok_or_else(|| Error::new(Code::Unsupported, format!("{needed_by} cannot be used in a dynamic table or a pipe, whose rows must follow from its inputs")))
    }

    /// The time that AT, BEFORE or AS OF names.
    pub fn moment(&mut self, version: &TableVersion) -> Result<u64> {
        let usage = || {
            invalid(
                "write AT or BEFORE (TIMESTAMP => time), (OFFSET => seconds), (STATEMENT => id) or (STREAM => name)",
            )
        };
        let (is_before, how, value) = match version {
            TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time) => {
                (false, "timestamp".to_owned(), time)
            }
            TableVersion::Function(ast::Expr::Function(ast::Function {
                name,
                args: FunctionArguments::List(list),
                ..
            })) => match &list.args[..] {
                [FunctionArg::Named { name: how, arg: FunctionArgExpr::Expr(value), .. }] => {
                    (name_of(name)?.to_string() == "before", lower(how), value)
                }
                _ => return Err(usage()),
            },

            _ => return Err(usage()),
        };
        let environment = self.environment("time travel")?;
        let mut constant = |to: ColumnType| {
            self.constant(value, Some(&to.arrow_type()), "the time to read a table at")
        };
        let micros = match how.as_str() {
            "timestamp" => match constant(ColumnType::TimestampLtz)? {
                ScalarValue::TimestampMicrosecond(time, _) => time,
                _ => None,
            },
            "offset" => match constant(ColumnType::Double)? {
                ScalarValue::Float64(Some(seconds)) if !seconds.is_nan() => {
                    Some((environment.now() as i64).saturating_add((seconds * 1e6) as i64))
                }
                _ => None,
            },
            "stream" => match constant(ColumnType::TEXT)? {
                ScalarValue::Utf8(Some(stream)) => Some(environment.stream_offset(&stream)? as i64),
                _ => None,
            },
            "statement" => match constant(ColumnType::TEXT)? {
                ScalarValue::Utf8(Some(id)) => Some(environment.statement_time(&id)? as i64),
                _ => None,
            },
            _ => return Err(usage()),
        };
        let micros = micros.ok_or_else(|| invalid("the time to read a table at is NULL"))?;
        Ok((micros.max(0) as u64).saturating_sub(is_before.into()))
    }

    pub(super) fn bind_version(
        &mut self,
        name: &ast::ObjectName,
        version: Option<&TableVersion>,
    ) -> Result<Source> {
        let Some(version) = version else { return self.bind_name(name) };
        let parts = name_of(name)?.parts;
        if is_system(&parts) || self.ctes.iter().any(|cte| parts == [cte.name.clone()]) {
            return Err(invalid(format!("{name} is not stored, so it has no past to read")));
        }
        if let TableVersion::Changes { changes, at, end } = version {
            return self.bind_changes(&name_of(name)?, changes, at, end.as_ref());
        }
        let time = self.moment(version)?;
        let outer = self.at.replace(time);
        let source = self.bind_name(name);
        self.at = outer;
        source
    }

    pub(super) fn system_table(
        &mut self,
        name: &Name,
        arguments: Option<&[FunctionArg]>,
    ) -> Result<Option<Source>> {
        let is_bare =
            arguments.is_some() && BARE_TABLE_FUNCTIONS.contains(&name.to_string().as_str());
        if !is_bare && !is_system(&name.parts) {
            return Ok(None);
        }
        let environment = self.environment(name)?;
        let mut argument = |argument: &FunctionArg| -> Result<_> {
            let (parameter, value) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                    (Some(lower(name)), value)
                }
                other => return Err(Error::unsupported(format!("{other} as an argument"))),
            };
            let mut constant =
                |value| self.constant(value, None, &format!("an argument of {name}"));
            // A list is given as one text, with an item a line.
            let ast::Expr::Tuple(items) = value else { return Ok((parameter, constant(value)?)) };
            let items = items
                .iter()
                .map(|item| Ok(constant(item)?.to_string()))
                .collect::<Result<Vec<_>>>()?;
            Ok((parameter, items.join("\n").into()))
        };
        let arguments = arguments.map(|all| all.iter().map(&mut argument).collect()).transpose()?;
        Ok(Some(self.scan(&Arc::new(environment.table(name, arguments)?))))
    }

    pub(super) fn call_session_function(
        &mut self,
        function: &str,
        result: ColumnType,
        arguments: Vec<Scalar>,
    ) -> Result<Scalar> {
        let name = function.to_uppercase();
        let environment = self.environment(format!("{name}()"))?;
        let constant =
            |value| Ok((None, evaluate(value, environment, &format!("an argument of {name}"))?));
        let arguments = arguments.into_iter().map(constant).collect::<Result<_>>()?;
        let answer = Scalar::constant(ScalarValue::Utf8(environment.call(function, arguments)?));
        answer.cast(&result.arrow_type())
    }

    pub(super) fn variable(&mut self, name: &str) -> Result<Scalar> {
        let (column_type, text) = self.environment(format!("${name}"))?.variable(name)?;
        let text = Scalar::constant(ScalarValue::Utf8(text));
        match column_type {
            ColumnType::Variant | ColumnType::Object | ColumnType::Array => {
                self.call("parse_json", vec![text])
            }
            _ => text.cast(&column_type.arrow_type()),
        }
    }

    pub(super) fn local(&self, name: &str) -> Result<Scalar> {
        Ok(Scalar::constant(self.environment(format!(":{name}"))?.local(name)?))
    }

    /// In a block's own expressions, a variable needs no colon.
    pub(super) fn bare_local(&self, name: &str) -> Option<Scalar> {
        (self.has_bare_locals && self.expanding.is_empty()).then(|| self.local(name).ok())?
    }

    pub(super) fn constant(
        &mut self,
        value: &ast::Expr,
        to: Option<&DataType>,
        what: &str,
    ) -> Result<ScalarValue> {
        let sealed = Scope { hides_outer_names: true, ..Scope::default() };
        let value = self.scoped(sealed, |binder| binder.bind(value))?;
        let value = match to {
            Some(to) => value.cast(to)?,
            None => value,
        };
        evaluate(value, self.environment(what)?, what)
    }
}

fn is_system(parts: &[String]) -> bool {
    matches!(parts, [.., schema, _] if SYSTEM_SCHEMAS.contains(&schema.as_str()))
}

fn evaluate(value: Scalar, environment: &dyn Environment, what: &str) -> Result<ScalarValue> {
    if !value.columns().is_empty() {
        return Err(invalid(format!("{what} must be a constant"))
            .with_hint("SET name = (query) keeps a value to use as $name".to_owned()));
    }
    value.at(environment.now()).evaluate_constant()
}
