//! A query to the one logical plan that both engines start from.
//!
//! [`syntax`] rewrites the parsed query and refuses what DataFusion would ignore or get wrong.
//! DataFusion then resolves names and types through [`context`], and [`rewrite`] applies the
//! dialect's rules and optimises.

mod context;
mod dml;
mod rewrite;
mod syntax;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Column as PlanColumn;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;

pub use context::{ROW_ID, TableSource};

use crate::plan::{Plan, TableId};
use crate::statement::{ColumnDefinition, Query};
use crate::types::type_name;
use crate::{Code, Column, ColumnType, Error, ObjectName, Result, SchemaName};

/// What the planner needs of the catalog.
pub trait Relations {
    fn relation(&self, name: &ObjectName) -> Result<Relation>;
}

pub enum Relation {
    Table(Arc<Table>),
    View { id: u64, query: String, written_in: SchemaName, column_names: Vec<String> },
}

/// A table or a dynamic table.
#[derive(Debug)]
pub struct Table {
    pub id: TableId,
    pub name: ObjectName,
    pub columns: Vec<Column>,
    /// No row of it has ever been retracted.
    pub append_only: bool,
}

/// The id of the object that each name stood for, views and what they read included.
pub type Dependencies = BTreeMap<ObjectName, u64>;

/// A query whose names and types are resolved.
pub struct Resolved {
    plan: LogicalPlan,
    pub columns: Vec<Column>,
    pub dependencies: Dependencies,
}

pub struct Planner<'a> {
    relations: &'a dyn Relations,
    current: &'a SchemaName,
}

impl<'a> Planner<'a> {
    pub fn new(relations: &'a dyn Relations, current: &'a SchemaName) -> Self {
        Self { relations, current }
    }

    pub fn query(&self, query: Query) -> Result<Resolved> {
        self.resolve(query, None)?.cast_to(|_| None)
    }

    /// The query of a table or view, whose columns `declared` may rename and retype.
    pub fn definition(&self, query: Query, declared: &[ColumnDefinition]) -> Result<Resolved> {
        let resolved = self.resolve(query, None)?;
        if !declared.is_empty() {
            check_width(declared.len(), resolved.plan.schema().fields().len())?;
        }
        let mut resolved = resolved.cast_to(|index| declared.get(index)?.column_type)?;
        for (column, declared) in resolved.columns.iter_mut().zip(declared) {
            column.name.clone_from(&declared.name);
            column.nullable = declared.nullable;
        }
        check_unique_names(&resolved.columns)?;
        Ok(resolved)
    }

    fn resolve(&self, query: Query, target: Option<&Arc<Table>>) -> Result<Unshaped> {
        let dependencies = RefCell::default();
        let context = context::Context {
            relations: self.relations,
            current: self.current,
            target,
            dependencies: &dependencies,
            views: &[],
        };
        let plan = rewrite::analyze(context.plan(query)?)?;
        Ok(Unshaped { plan, dependencies: dependencies.into_inner() })
    }
}

/// A resolved query whose results may still have types that no column has.
struct Unshaped {
    plan: LogicalPlan,
    dependencies: Dependencies,
}

impl Unshaped {
    fn cast_to(self, wanted: impl Fn(usize) -> Option<ColumnType>) -> Result<Resolved> {
        let schema = self.plan.schema().clone();
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for (index, (qualifier, field)) in schema.iter().enumerate() {
            let name = syntax::display_name(field.name()).to_owned();
            let column_type = wanted(index).or(ColumnType::holding(field.data_type()));
            let column_type = column_type.ok_or_else(|| {
                Error::unsupported(format!(
                    "column {name} of type {}",
                    type_name(field.data_type())
                ))
            })?;
            let value = Expr::Column(PlanColumn::from((qualifier, field)));
            let value = value.cast_to(&column_type.arrow_type(), &schema).map_err(|_| {
                let found = type_name(field.data_type());
                let message = format!("column {name} is {found} and cannot become {column_type}");
                Error::new(Code::TypeMismatch, message)
            })?;
            let value = context::within_length(value, column_type);
            outputs.push(match value {
                Expr::Column(_) => value,
                cast => cast.alias_qualified(qualifier.cloned(), field.name()),
            });
            columns.push(Column { name, column_type, nullable: true });
        }
        let plan = LogicalPlanBuilder::from(self.plan).project(outputs)?.build()?;
        Ok(Resolved { plan, columns, dependencies: self.dependencies })
    }
}

impl Resolved {
    /// The plan for the batch engine, with the clock stopped at `now_micros`.
    pub fn batch_plan(&self, now_micros: u64) -> Result<LogicalPlan> {
        rewrite::optimize(self.plan.clone(), Some(now_micros))
    }

    /// The operators that keep this query's result up to date.
    pub fn dataflow_plan(&self) -> Result<Plan> {
        rewrite::check_deterministic(&self.plan)?;
        Plan::lower(&rewrite::optimize(self.plan.clone(), None)?)
    }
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
        return Err(Error::new(Code::InvalidStatement, "a table needs at least one column"));
    }
    let mut seen = std::collections::HashSet::new();
    match columns.iter().find(|column| !seen.insert(&column.name)) {
        Some(repeat) => {
            Err(Error::new(Code::DuplicateColumn, format!("column {} appears twice", repeat.name))
                .with_hint("give one of them another name".to_owned()))
        }
        None => Ok(()),
    }
}

fn check_width(columns: usize, values: usize) -> Result<()> {
    if columns == values {
        return Ok(());
    }
    let message = format!("the statement has {columns} columns but {values} values");
    Err(Error::new(Code::InvalidStatement, message))
}

fn cast_syntax(value: ast::Expr, column_type: ColumnType) -> ast::Expr {
    let data_type = column_type.to_sql();
    ast::Expr::Cast { kind: ast::CastKind::Cast, expr: Box::new(value), data_type, format: None }
}
