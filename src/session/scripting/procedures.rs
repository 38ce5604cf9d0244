//! The statements that run others: a block, CALL and EXECUTE IMMEDIATE.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use tidewell_connectors::encode::cell_text;
use tidewell_sql::binder::{Arguments, SYSTEM_PROCEDURES, converted};
use tidewell_sql::parse::{self, Parameter};
use tidewell_sql::statement::{Block, Call, ObjectKind, Procedure, Query, Returns};
use tidewell_types::{Code, Column, ColumnType, Error, Result, arrow_schema};

use super::as_type;
use super::locals::Local;
use super::steps::Returned;
use crate::catalog::{Definition, Object};
use crate::session::listing::Listed;
use crate::session::{Response, Session};

const MAX_DEPTH: usize = 64;

impl Session {
    pub(in crate::session) fn anonymous_block(&mut self, block: &Block) -> Result<Response> {
        let returned = self.balanced(|session| session.interpret(block))?;
        self.returning("anonymous block", returned)
    }

    pub(in crate::session) fn call(&mut self, call: &Call) -> Result<Response> {
        let values = call.arguments.as_ref().map(|arguments| self.values(arguments)).transpose()?;
        let arguments: Arguments =
            call.names.iter().cloned().zip(values.unwrap_or_default()).collect();
        if let Some(name) =
            SYSTEM_PROCEDURES.into_iter().find(|name| call.procedure.parts == [*name])
        {
            let value = self.call_system(name, arguments)?;
            return self.one_value(&call.column, &value);
        }
        let object = self.require(ObjectKind::Procedure, &call.procedure, |_| false)?;
        let Definition::Procedure(procedure) = &object.definition else {
            unreachable!("it was found as one")
        };
        let schema =
            if procedure.runs_as_caller { self.current() } else { object.schema() }.clone();
        let caller = std::mem::replace(&mut self.memory.current, schema);
        let (identity, role) = (self.identity, self.memory.role.clone());
        if !procedure.runs_as_caller {
            (self.identity.definer, self.memory.role) = (Some(object.grants.owner), None);
        }
        let returned = self.apart(|session| session.run_procedure((&object, procedure), arguments));
        if !procedure.runs_as_caller {
            (self.memory.current, self.identity, self.memory.role) = (caller, identity, role);
        }
        self.returning(&call.column, returned?)
    }

    pub(in crate::session) fn execute_immediate(&mut self, operands: &Query) -> Result<Response> {
        let values = self.values(operands)?;
        let text = values[0]
            .try_as_str()
            .flatten()
            .ok_or_else(|| Error::new(Code::TypeMismatch, "EXECUTE IMMEDIATE needs text"))?;
        self.check_size(text)?;
        let parameters = values[1..].iter().map(parameter).collect::<Result<Vec<_>>>()?;
        self.apart(|session| session.run_inner(parse::single(text, &parameters)?))
            .map_err(|error| inside(error, "the text of EXECUTE IMMEDIATE"))
    }

    /// Runs `work` with none of the present variables.
    fn apart<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.locals.depth == MAX_DEPTH {
            return Err(Error::new(
                Code::TooComplex,
                format!("calls are nested over {MAX_DEPTH} deep"),
            ));
        }
        let outer = std::mem::take(&mut self.locals);
        self.locals.depth = outer.depth + 1;
        let outcome = tidewell_types::contain_panic(|| work(self));
        self.locals = outer;
        outcome
    }

    fn run_procedure(
        &mut self,
        (object, procedure): (&Object, &Procedure),
        arguments: Arguments,
    ) -> Result<Returned> {
        let wrong = |fault: String| {
            Error::new(Code::UndefinedFunction, format!("{object} {fault}"))
                .with_hint(format!("it takes {}", crate::catalog::signature(procedure)))
        };
        let mut given = BTreeMap::new();
        for (position, (name, value)) in arguments.into_iter().enumerate() {
            let named =
                |name: String| procedure.parameters.iter().position(|(own, ..)| *own == name);
            let position = name
                .map_or(Some(position), named)
                .filter(|position| *position < procedure.parameters.len());
            if position.is_none_or(|position| given.insert(position, value).is_some()) {
                return Err(wrong("was given an argument that it does not take".to_owned()));
            }
        }
        self.locals.scopes.push(BTreeMap::new());
        for (position, (name, declared, default)) in procedure.parameters.iter().enumerate() {
            let value = match (given.remove(&position), default) {
                (Some(value), _) => value,
                (None, Some(default)) => self.values(&parse::value(default)?)?.remove(0),
                (None, None) => return Err(wrong(format!("was given no {name}"))),
            };
            self.locals.declare(name, Local::Value(Some(*declared), ScalarValue::Null));
            self.locals.assign(name, value)?;
        }
        let body = parse::block(&procedure.body)?;
        let returned = self
            .balanced(|session| session.interpret(&body))
            .map_err(|error| inside(error, object))?;
        let conformed = match (returned, &procedure.returns) {
            (Returned::Value(value), Returns::Value(declared)) => {
                as_type(&value, *declared).map(Returned::Value)
            }
            (Returned::Table(rows), Returns::Table(columns)) => {
                with_columns(rows, columns).map(Returned::Table)
            }
            _ => Err(Error::new(Code::TypeMismatch, "it is not what RETURNS says")),
        };
        conformed.map_err(|error| error.within(format!("the result of {object}")))
    }

    fn returning(&self, column: &str, returned: Returned) -> Result<Response> {
        match returned {
            Returned::Value(value) => self.one_value(column, &value),
            Returned::Table(rows) => Ok(rows.into_response(self.done().timestamp)),
        }
    }
}

/// A message that a block raised stays as it was written.
fn inside(mut error: Error, text: impl std::fmt::Display) -> Error {
    if matches!(error.code(), Code::Raised | Code::TooComplex) {
        error.location = None;
        error
    } else {
        error.within_text(text)
    }
}

fn with_columns(listed: Listed, columns: &[Column]) -> Result<Listed> {
    if columns.is_empty() {
        return Ok(listed);
    } else if columns.len() != listed.columns.len() {
        return Err(Error::new(
            Code::TypeMismatch,
            format!("it has {} columns, not {}", listed.columns.len(), columns.len()),
        ));
    }
    let values = listed
        .rows
        .columns()
        .iter()
        .zip(columns)
        .map(|(values, column)| converted(values, column.column_type));
    Ok(Listed {
        rows: RecordBatch::try_new(arrow_schema(columns), values.collect::<Result<_, _>>()?)?,
        columns: columns.to_vec(),
    })
}

fn parameter(value: &ScalarValue) -> Result<Parameter> {
    Ok(match (value, cell_text(&value.to_array()?, 0)?) {
        (_, None) => Parameter::Null,
        (ScalarValue::Boolean(truth), _) => Parameter::Boolean(*truth == Some(true)),
        (ScalarValue::Float64(Some(number)), _) if number.is_finite() => {
            Parameter::Number(format!("{number:e}"))
        }
        (ScalarValue::Int64(_) | ScalarValue::Decimal128(..), Some(digits)) => {
            Parameter::Number(digits)
        }
        (_, Some(text)) => match ColumnType::holding(&value.data_type()) {
            None | Some(ColumnType::Varchar { .. }) => Parameter::Text(text),
            Some(column_type) => Parameter::Typed(text, column_type),
        },
    })
}
