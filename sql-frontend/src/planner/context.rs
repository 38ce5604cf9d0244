//! What DataFusion's SQL planner asks of us: tables, views, types, functions and operators.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column as PlanColumn, DFSchema, ScalarValue, TableReference};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannerResult, RawBinaryExpr, RawScalarExpr, TypePlanner,
};
use datafusion::logical_expr::{
    self, AggregateUDF, Expr, ExprSchemable, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder,
    ScalarUDF, WindowUDF, cast, lit,
};
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use datafusion::sql::sqlparser::ast;

use super::{Dependencies, Relation, Relations, Table, check_width, syntax};
use crate::functions::{self, Arithmetic, LIMIT_LENGTH};
use crate::statement::Query;
use crate::{
    Code, Column, ColumnType, Error, Location, Name, ObjectName, Result, SchemaName, arrow_schema,
    parse,
};

type PlanResult<T> = datafusion::common::Result<T>;

/// The hidden last column of the table that an UPDATE or DELETE changes.
pub const ROW_ID: &str = "$row_id";
/// The name under which that table is scanned.
pub(super) const TARGET: &str = "$target";
const MAX_VIEW_DEPTH: usize = 64;

pub(super) static CONFIG: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut config = ConfigOptions::default();
    config.execution.time_zone = "+00:00".parse().ok();
    Arc::new(config)
});

/// A scan's table. The engine that runs the plan supplies the rows.
#[derive(Debug)]
pub struct TableSource {
    pub table: Arc<Table>,
    schema: SchemaRef,
}

impl TableSource {
    pub fn of(scan: &logical_expr::TableScan) -> Result<&Self> {
        let source: &dyn std::any::Any = scan.source.as_ref();
        source
            .downcast_ref()
            .ok_or_else(|| Error::unsupported(format!("reading {}", scan.table_name)))
    }
}

impl logical_expr::TableSource for TableSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// DataFusion puts a view's plan in the place of its scan.
struct ViewSource(LogicalPlan);

impl logical_expr::TableSource for ViewSource {
    fn schema(&self) -> SchemaRef {
        self.0.schema().inner().clone()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        Some(Cow::Borrowed(&self.0))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub relations: &'a dyn Relations,
    pub current: &'a SchemaName,
    pub target: Option<&'a Arc<Table>>,
    pub dependencies: &'a RefCell<Dependencies>,
    /// The views that are being expanded, outermost first.
    pub views: &'a [ObjectName],
}

impl Context<'_> {
    pub fn plan(&self, mut query: Query) -> Result<LogicalPlan> {
        syntax::rewrite(&mut query)?;
        let options = ParserOptions::new()
            .with_parse_float_as_decimal(true)
            .with_map_string_types_to_utf8view(false)
            .with_collect_spans(true);
        let planner = SqlToRel::new_with_options(self, options);
        Ok(planner.sql_statement_to_plan(ast::Statement::Query(query))?)
    }

    fn view(
        &self,
        name: &ObjectName,
        query: &str,
        written_in: &SchemaName,
        column_names: &[String],
    ) -> Result<LogicalPlan> {
        if self.views.contains(name) || self.views.len() >= MAX_VIEW_DEPTH {
            let message =
                format!("view {name} reads itself, or is over {MAX_VIEW_DEPTH} views deep");
            return Err(Error::new(Code::InvalidStatement, message));
        }
        let views = [self.views, std::slice::from_ref(name)].concat();
        let inner = Context { current: written_in, target: None, views: &views, ..*self };
        let plan = inner.plan(parse::query(query)?)?;
        if column_names.is_empty() {
            return Ok(plan);
        }
        check_width(column_names.len(), plan.schema().fields().len())?;
        let columns = plan.schema().iter().map(|field| Expr::Column(PlanColumn::from(field)));
        let renamed: Vec<Expr> = columns.zip(column_names).map(|(c, name)| c.alias(name)).collect();
        Ok(LogicalPlanBuilder::from(plan).project(renamed)?.build()?)
    }
}

impl ContextProvider for Context<'_> {
    fn get_table_source(
        &self,
        name: TableReference,
    ) -> PlanResult<Arc<dyn logical_expr::TableSource>> {
        if let Some(table) = self.target.filter(|_| name.table() == TARGET) {
            let row_id =
                Column { name: ROW_ID.into(), column_type: ColumnType::Int, nullable: false };
            let schema = arrow_schema(&[&table.columns[..], &[row_id]].concat());
            return Ok(Arc::new(TableSource { table: table.clone(), schema }));
        }
        let name = Name { parts: name.to_vec(), location: None }.as_object(self.current)?;
        match self.relations.relation(&name)? {
            Relation::Table(table) => {
                self.dependencies.borrow_mut().insert(name, table.id);
                Ok(Arc::new(TableSource { schema: arrow_schema(&table.columns), table }))
            }
            Relation::View { id, query, written_in, column_names } => {
                // A place in the view's own text would mean nothing in this statement.
                let plan =
                    self.view(&name, &query, &written_in, &column_names).map_err(|error| {
                        let message = format!("in view {name}: {}", error.message);
                        Error { message, location: None, ..error }
                    })?;
                self.dependencies.borrow_mut().insert(name, id);
                Ok(Arc::new(ViewSource(plan)))
            }
        }
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        static PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(|| {
            let ours: Arc<dyn ExprPlanner> = Arc::new(Dialect);
            [ours].into_iter().chain(SessionStateDefaults::default_expr_planners()).collect()
        });
        &PLANNERS
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Dialect))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::scalar(name)
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        functions::aggregate(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        functions::window(name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &CONFIG
    }

    fn udf_names(&self) -> Vec<String> {
        functions::names().map(str::to_owned).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.udf_names()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.udf_names()
    }
}

/// Fails for a value that is longer than `column_type` allows.
pub(super) fn within_length(value: Expr, column_type: ColumnType) -> Expr {
    match column_type.max_chars() {
        Some(length) => functions::call(LIMIT_LENGTH, vec![value, lit(length as i64), lit(false)]),
        None => value,
    }
}

#[derive(Debug)]
struct Dialect;

impl TypePlanner for Dialect {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> PlanResult<Option<FieldRef>> {
        if matches!(sql_type, ast::DataType::Interval { .. }) {
            return Ok(None);
        }
        Ok(Some(Arc::new(Field::new("", ColumnType::from_sql(sql_type)?.arrow_type(), true))))
    }
}

impl ExprPlanner for Dialect {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> PlanResult<PlannerResult<RawBinaryExpr>> {
        let Some(operator) = Arithmetic::from_symbol(&raw.op.to_string()) else {
            return Ok(PlannerResult::Original(raw));
        };
        let mut operands = vec![raw.left, raw.right];
        // An operand that names a select alias has no type yet; the function checks it later.
        if let (Ok(left), Ok(right)) = (operands[0].get_type(schema), operands[1].get_type(schema))
        {
            operator.types(&left, &right).map_err(|error| error.at(place_of(&operands)))?;
            if left == DataType::Date32 && is_part_of_a_day(&operands[1]) {
                operands[0] = cast(operands[0].clone(), ColumnType::Timestamp.arrow_type());
            }
        }
        Ok(PlannerResult::Planned(functions::call(operator.symbol(), operands)))
    }

    fn plan_scalar(
        &self,
        raw: RawScalarExpr,
        schema: &DFSchema,
    ) -> PlanResult<PlannerResult<RawScalarExpr>> {
        let last_type = raw.args.last().and_then(|argument| argument.get_type(schema).ok());
        let result = match (raw.func.name(), last_type) {
            ("now", _) => ColumnType::TimestampLtz,
            ("date_trunc", Some(DataType::Date32)) => ColumnType::Date,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(PlannerResult::Planned(cast(raw.func.call(raw.args), result.arrow_type())))
    }
}

fn is_part_of_a_day(value: &Expr) -> bool {
    matches!(value, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _)
        if interval.nanoseconds != 0)
}

/// Where the first column of these expressions was written.
fn place_of(expressions: &[Expr]) -> Option<Location> {
    let columns = expressions.iter().flat_map(Expr::column_refs);
    let starts = columns.filter_map(|column| Some(column.spans().first()?.start));
    starts.map(|start| Location { line: start.line, column: start.column }).min()
}
