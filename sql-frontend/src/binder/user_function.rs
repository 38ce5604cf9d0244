//! Users' functions. A body in SQL is written into the query that calls it, so it is as
//! incremental as that SQL would be.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use tidewell_types::{Column, ColumnType, Error, Name, Result, SessionParameter, VARIANT};

use super::from::Source;
use super::library::unknown_function;
use super::overloads::choose_overload;
use super::scope::{Scope, ScopeColumn};
use super::{
    Binder, Dependencies, Dependency, StoredFunction, cast_to_column, check_unique_names,
    check_width, invalid, name_in, refuse,
};
use crate::functions::{Remote, Script};
use crate::parse;
use crate::relation::{JoinKind, Relation};
use crate::scalar::{Function, Scalar};
use crate::statement::{FunctionDefinition, Language, Returns};

/// An argument, with its parameter's name if that was written.
type Argument = (Option<String>, Scalar);

impl Binder<'_> {
    /// Fails unless a function's body makes sense for its parameters. Gives what the body reads.
    pub fn function(mut self, definition: &FunctionDefinition) -> Result<Dependencies> {
        self.scopes.push(Scope::default());
        self.fill_defaults(definition, vec![None; definition.parameters.len()])?;
        let column = |(name, of): &(String, ColumnType)| {
            let column = self.columns.fresh(name, of.arrow_type());
            self.columns.scalar(column)
        };
        let parameters = definition.parameters.iter().map(column).collect();
        match &definition.returns {
            _ if definition.external.is_some() => {}
            returns if definition.language == Language::Javascript => {
                if let Returns::Table(columns) = returns {
                    check_unique_names(columns)?;
                }
                self.script_of("JavaScript", definition, &[])?.check()?
            }
            Returns::Value(_) => drop(self.function_value("it", definition, None, parameters)?),
            Returns::Table(columns) => {
                check_unique_names(columns)?;
                self.function_rows("it", definition, columns, parameters)?;
            }
        }
        Ok(self.dependencies)
    }

    pub(super) fn has_user_function(&self, name: &Name) -> Result<bool> {
        let [_] = &name.parts[..] else { return Ok(false) };
        Ok(!self.catalog.functions(&name.as_object(&self.current)?, self.definition_id)?.is_empty())
    }

    /// Binds a call of a function that is not built in.
    pub(super) fn bind_user_call(&mut self, name: &Name, call: &ast::Function) -> Result<Scalar> {
        let forms = self.catalog.functions(&name.as_object(&self.current)?, self.definition_id)?;
        if forms.is_empty() {
            return Err(unknown_function(&name.to_string()));
        }
        let is_modified = call.over.is_some()
            || call.filter.is_some()
            || call.null_treatment.is_some()
            || !call.within_group.is_empty()
            || call.parameters != FunctionArguments::None
            || matches!(&call.args, FunctionArguments::List(list)
                if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        refuse([(is_modified, "OVER, DISTINCT, FILTER or an order on a user's function")])?;
        let arguments = match &call.args {
            FunctionArguments::List(list) => self.bind_arguments(&list.args)?,
            FunctionArguments::Subquery(query) => vec![(None, self.scalar_subquery(query)?)],
            FunctionArguments::None => Vec::new(),
        };
        self.call_form(name, forms, arguments, |binder, function, arguments| {
            if matches!(function.definition.returns, Returns::Table(_)) {
                return Err(invalid("it returns a table")
                    .with_hint(format!("write FROM TABLE({name}(...))")));
            }
            let remote =
                |_| binder.environment("an external function")?.external_function(function.id);
            let remote = function.definition.external.as_ref().map(remote).transpose()?;
            let subject = format!("function {}", function.name.name);
            binder.function_value(&subject, &function.definition, remote, arguments)
        })
    }

    /// The rows of a user's table function or procedure. `None` if there is neither.
    pub(super) fn user_table_function(
        &mut self,
        name: &Name,
        arguments: &[FunctionArg],
    ) -> Result<Option<Source>> {
        let forms = self.catalog.functions(&name.as_object(&self.current)?, self.definition_id)?;
        if forms.is_empty() {
            return self.procedure_rows(name, arguments);
        }
        let (subqueries, arguments) = self.scoped(Scope::default(), |binder| {
            let (names, values): (Vec<_>, Vec<_>) =
                binder.bind_arguments(arguments)?.into_iter().unzip();
            let values =
                Vec::from_iter(values.into_iter().map(|value| binder.evaluated_once(value)));
            let has_pending = !binder.scope().pending.is_empty();
            let (relation, values) = binder.add_pending(Relation::one_row(), &values)?;
            Ok((has_pending.then_some(relation), names.into_iter().zip(values).collect()))
        })?;
        let mut rows =
            self.call_form(name, forms, arguments, |binder, function, arguments| match &function
                .definition
                .returns
            {
                Returns::Table(columns) => {
                    let subject = format!("function {}", function.name.name);
                    let mut rows =
                        binder.function_rows(&subject, &function.definition, columns, arguments)?;
                    if binder.catalog.is_secure(function.id) {
                        rows.relation = Relation::Barrier { input: rows.relation.into() };
                    }
                    Ok(rows)
                }
                Returns::Value(_) => Err(invalid("it returns a value, and not a table")),
            })?;
        if let Some(subqueries) = subqueries {
            rows.relation = subqueries.join(JoinKind::Inner, rows.relation, Vec::new());
        }
        Ok(Some(rows))
    }

    fn procedure_rows(&mut self, name: &Name, arguments: &[FunctionArg]) -> Result<Option<Source>> {
        let full_name = name.as_object(&self.current)?;
        let Some(environment) = self.environment.filter(|found| found.has_procedure(&full_name))
        else {
            return Ok(None);
        };
        refuse([(!self.expanding.is_empty(), "a procedure in a view or a function")])?;
        let what = format!("an argument of procedure {name}");
        let constant = |argument| {
            let (parameter, value) = written_argument(argument)?;
            Ok((parameter, self.constant(value, None, &what)?))
        };
        let arguments = arguments.iter().map(constant).collect::<Result<_>>()?;
        self.scan(&Arc::new(environment.procedure_rows(&full_name, arguments)?)).map(Some)
    }

    fn bind_arguments(&mut self, arguments: &[FunctionArg]) -> Result<Vec<Argument>> {
        let bind = |argument| {
            let (parameter, value) = written_argument(argument)?;
            Ok((parameter, self.bind(value)?))
        };
        arguments.iter().map(bind).collect()
    }

    /// Chooses the form that takes these arguments, and has `expand` bind its body to them.
    fn call_form<T>(
        &mut self,
        name: &Name,
        mut forms: Vec<StoredFunction>,
        arguments: Vec<Argument>,
        expand: impl FnOnce(&mut Self, &StoredFunction, Vec<Scalar>) -> Result<T>,
    ) -> Result<T> {
        let signatures = Vec::from_iter(forms.iter().map(|form| form.definition.signature()));
        let given =
            Vec::from_iter(arguments.iter().map(|(name, value)| (name.clone(), value.data_type())));
        let (index, places) = choose_overload(&format!("function {name}"), &signatures, &given)?;
        let function = forms.swap_remove(index);
        function.usage.clone()?;
        let values = places.into_iter().map(|place| Some(arguments[place?].1.clone())).collect();
        let (dependency, mut parameters) =
            (Dependency::Function(function.name.clone()), self.session_parameters.clone());
        // The body reads with its owner's rights, so its caller must not choose how it sees names.
        parameters.set(SessionParameter::IdentifierCase, None)?;
        self.bind_definition(
            dependency,
            function.id,
            function.written_in.clone(),
            parameters,
            |binder| {
                let values = binder.fill_defaults(&function.definition, values)?;
                expand(binder, &function, values.into_iter().flatten().collect())
            },
        )
    }

    /// Gives each parameter its argument or its DEFAULT, in its own type.
    fn fill_defaults(
        &mut self,
        definition: &FunctionDefinition,
        given: Vec<Option<Scalar>>,
    ) -> Result<Vec<Option<Scalar>>> {
        let fill = |((_, of, default), value): ((_, _, Option<String>), Option<Scalar>)| {
            let default =
                default.filter(|_| value.is_none()).map(|text| self.expand_with(&text, Vec::new()));
            value.map(Ok).or(default).map(|value| cast_to_column(value?, of)).transpose()
        };
        definition.signature().into_iter().zip(given).map(fill).collect()
    }

    fn function_value(
        &mut self,
        subject: &str,
        definition: &FunctionDefinition,
        remote: Option<Remote>,
        arguments: Vec<Scalar>,
    ) -> Result<Scalar> {
        let Returns::Value(returns) = definition.returns else {
            unreachable!("the caller has looked")
        };
        let (is_called, operands) = (is_called(definition, &arguments), arguments.clone());
        let value = match remote {
            Some(remote) => {
                let row = self.call("array_construct", arguments)?;
                Scalar::Apply(Function::Remote(remote), vec![row], VARIANT)
            }
            None if definition.language == Language::Javascript => {
                let script = self.script_of(subject, definition, &arguments)?;
                self.script_value(&script, arguments)?
            }
            None => {
                let names = definition.parameters.iter().map(|(name, _)| name.clone());
                self.expand_with(&definition.body, names.zip(arguments).collect())?
            }
        };
        Ok(self.without_repeats(cast_to_column(value, returns)?.only_if(is_called)?, &operands))
    }

    /// The body's query, in which the arguments are correlated values.
    fn function_rows(
        &mut self,
        subject: &str,
        definition: &FunctionDefinition,
        columns: &[Column],
        arguments: Vec<Scalar>,
    ) -> Result<Source> {
        let is_called = is_called(definition, &arguments);
        if definition.language == Language::Javascript {
            let script = self.script_of(subject, definition, &arguments)?;
            return self.script_rows(&script, columns, arguments, is_called);
        }
        let names = definition.parameters.iter().zip(arguments).map(|((name, _), value)| {
            ScopeColumn { table: Vec::new(), name: name.clone(), value, is_hidden: false }
        });
        let scope = Scope { names: names.collect(), hides_outer_names: true, ..Scope::default() };
        let bound =
            self.scoped(scope, |binder| binder.bind_query(&*parse::query(&definition.body)?))?;
        check_width(columns.len(), bound.outputs.len())?;
        let values = columns.iter().zip(&bound.outputs).map(|(column, (_, output))| {
            let value = cast_to_column(self.columns.scalar(*output), column.column_type);
            Ok((
                column.name.clone(),
                value.map_err(|error| error.within(format!("column {}", column.name)))?,
            ))
        });
        let values = values.collect::<Result<_>>()?;
        Ok(self.projected(bound.relation.filter(is_called.conjuncts()), values))
    }

    fn script_of(
        &self,
        subject: &str,
        definition: &FunctionDefinition,
        arguments: &[Scalar],
    ) -> Result<Script> {
        let zone = self.session_parameters.get(SessionParameter::Timezone);
        let FunctionDefinition { parameters, returns, body, is_immutable, .. } = definition;
        let new = |result| Script::new(subject.to_owned(), parameters.clone(), result, body, zone);
        let script = match returns {
            Returns::Value(_) => new(returns)?,
            Returns::Table(columns) => {
                let is_called_once = arguments.iter().all(|value| value.columns().is_empty());
                new(&Returns::Value(ColumnType::Variant))?.giving_rows(
                    parameters,
                    columns,
                    is_called_once,
                )?
            }
        };
        Ok(script.immutable_if(*is_immutable))
    }

    fn script_value(&mut self, script: &Script, arguments: Vec<Scalar>) -> Result<Scalar> {
        let (name, text, result) = script.as_call();
        let arguments = [vec![Scalar::constant(text)], self.script_arguments(script, arguments)?];
        self.expand(script.result_template(), vec![Scalar::named(name, arguments.concat(), result)])
    }

    /// Flattens the array of rows that a table function's script gives.
    fn script_rows(
        &mut self,
        script: &Script,
        columns: &[Column],
        arguments: Vec<Scalar>,
        is_called: Scalar,
    ) -> Result<Source> {
        let (relation, all) = self.scoped(Scope::default(), |binder| {
            let all = binder.script_value(script, arguments)?.only_if(is_called)?;
            let all = binder.evaluated_once(all);
            binder.add_pending(Relation::one_row(), &[all])
        })?;
        let rows = self.flatten_plainly(relation, all)?;
        let row = rows.names.iter().find(|named| named.name == "value").expect("FLATTEN gives it");
        let mut values = Vec::new();
        for ((column, (crossed, template)), position) in
            columns.iter().zip(script.column_templates()).zip(0_i64..)
        {
            let cell = self.call("get", vec![row.value.clone(), Scalar::constant(position)])?;
            let value = self.expand(template, vec![cell.cast(&DataType::Utf8)?.cast(&crossed)?])?;
            values.push((column.name.clone(), cast_to_column(value, column.column_type)?));
        }
        Ok(self.projected(rows.relation, values))
    }

    fn script_arguments(&mut self, script: &Script, arguments: Vec<Scalar>) -> Result<Vec<Scalar>> {
        let templates = script.argument_templates().zip(arguments);
        templates.map(|(template, value)| self.expand(template, vec![value])).collect()
    }

    /// Has `run` call a procedure's script, and converts the values that go in and the one that comes out.
    pub fn call_script(
        mut self,
        script: &Script,
        arguments: Vec<ScalarValue>,
        run: impl FnOnce(&[ScalarValue]) -> Result<ScalarValue>,
    ) -> Result<ScalarValue> {
        self.scopes.push(Scope::default());
        let arguments =
            self.script_arguments(script, arguments.into_iter().map(Scalar::constant).collect())?;
        let result =
            run(&arguments.iter().map(Scalar::evaluate_constant).collect::<Result<Vec<_>>>()?)?;
        self.expand(script.result_template(), vec![Scalar::constant(result)])?.evaluate_constant()
    }
}

/// False if the function is STRICT and an argument is NULL.
fn is_called(definition: &FunctionDefinition, arguments: &[Scalar]) -> Scalar {
    let tested = arguments.iter().filter(|_| definition.is_strict);
    Scalar::all(tested.map(|value| value.clone().not_null_test()))
}

fn written_argument(argument: &FunctionArg) -> Result<(Option<String>, &ast::Expr)> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok((None, value)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            Ok((Some(name_in(name)), value))
        }
        other => Err(Error::unsupported(format!("{other} as an argument"))),
    }
}
