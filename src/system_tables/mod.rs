//! Everything that shows the engine's own state: SHOW and DESCRIBE, and the system's views and
//! functions, which a query reaches through its [`QueryEnvironment`].

mod arguments;
mod describe;
mod dynamic_tables;
mod external_functions;
mod grants;
mod indexes;
mod lag;
mod lateness;
mod loads;
mod overview;
mod postgres;
mod queries;
mod refreshes;
mod runs;
mod schema;
mod show;
mod tasks;
mod tokens;
mod variables;
mod warehouses;

use std::sync::Arc;

pub use arguments::Given;
use datafusion::common::ScalarValue;
pub use describe::{describe_object, is_relation, show_columns, show_definition};
pub use external_functions::external_function;
pub use grants::show_grants;
pub use indexes::show_indexes;
pub use lag::lag_report;
pub use overview::{Figures, Overview, Part, overview_of};
pub use postgres::postgres_type;
pub use refreshes::operator_listing;
pub use show::{show_objects, show_rejected_records};
use tidewell_sql::binder::{Arguments, ChangeSpan, Environment, Origin, Table};
use tidewell_sql::functions::Remote;
use tidewell_sql::statement::{Privilege, Source};
use tidewell_types::{Code, ColumnType, Error, Name, ObjectName, Result, SchemaName, suggest};
pub use tokens::show_tokens;
pub use variables::show_variables;

use crate::catalog::{CatalogSnapshot, Object, Path, Rights};
use crate::context::Context;
use crate::context::job::new_rows;
use crate::context::streams::{has_data, read_stream, stream_named};
use crate::history::QueryId;
use crate::ingest::{Feed, NameScope};
use crate::response::{Listed, Listing};
use crate::scheduling::Node;
use crate::streams::{Changes, Offset, Start};

/// What a query can see beyond its tables.
#[derive(Clone, Copy)]
pub struct QueryEnvironment<'a> {
    context: &'a Context<'a>,
    state: &'a CatalogSnapshot,
    /// Only the columns are wanted, so nothing is read or done.
    is_dry: bool,
}

/// A system view or table function: its name, its parameters, and what makes its rows.
type SystemTable =
    (&'static str, &'static [&'static str], fn(&QueryEnvironment, &Given) -> Result<Listed>);

const SYSTEM_TABLES: [SystemTable; 25] = [
    ("copy_history", loads::COPY_PARAMETERS, loads::copy_history),
    ("load_history", &["table_name"], loads::load_history),
    ("infer_schema", loads::INFER_PARAMETERS, loads::infer_schema),
    ("task_history", tasks::TASK_PARAMETERS, tasks::task_history),
    ("alert_history", tasks::ALERT_PARAMETERS, tasks::alert_history),
    ("task_dependents", &["task_name", "recursive"], tasks::dependents),
    ("procedures", &[], schema::procedures),
    ("dynamic_tables", dynamic_tables::PARAMETERS, dynamic_tables::current),
    (
        "dynamic_table_graph_history",
        dynamic_tables::GRAPH_PARAMETERS,
        dynamic_tables::graph_history,
    ),
    ("dynamic_table_lag", &["name"], lateness::list),
    ("dynamic_table_refresh_history", refreshes::PARAMETERS, refreshes::history),
    ("refresh_jobs", &["name"], refreshes::jobs),
    ("get_query_operator_stats", &["query_id"], refreshes::profile),
    ("query_history", queries::PARAMETERS, queries::history),
    ("warehouse_metering_history", warehouses::METERING_PARAMETERS, warehouses::metering),
    ("result_scan", &["query_id"], queries::result),
    ("databases", &[], schema::databases),
    ("schemata", &[], schema::schemata),
    ("tables", &[], schema::tables),
    ("table_storage_metrics", &[], schema::storage),
    ("columns", &[], schema::columns),
    ("views", &[], schema::views),
    ("functions", &[], schema::functions),
    ("stages", &[], schema::stages),
    ("pipes", &[], schema::pipes),
];

impl<'a> QueryEnvironment<'a> {
    pub fn new(context: &'a Context<'a>, state: &'a CatalogSnapshot) -> Self {
        Self { context, state, is_dry: false }
    }

    pub fn dry(self) -> Self {
        Self { is_dry: true, ..self }
    }

    /// Runs `items` unless only the columns are wanted.
    fn gather<T>(&self, items: impl FnOnce() -> Result<Vec<T>>) -> Result<Vec<T>> {
        if self.is_dry { Ok(Vec::new()) } else { items() }
    }

    fn rights(&self) -> Rights<'_> {
        self.context.rights(&self.state.objects)
    }

    /// Histories need this, since their errors quote rows.
    fn monitors(&self, object: &Object) -> bool {
        self.rights().has(object, Privilege::Monitor)
    }
    fn list(&self, name: &Name, arguments: Arguments) -> Result<Listed> {
        let (last, containers) = name.parts.split_last().expect("a name has parts");
        if containers.last().is_some_and(|schema| schema == "pg_catalog") {
            return postgres::table(self, last);
        }
        let (_, parameters, list) =
            SYSTEM_TABLES.iter().find(|(known, ..)| known == last).ok_or_else(|| {
                Error::new(Code::UndefinedTable, format!("system table {name} does not exist"))
                    .with_hint(suggest(last, SYSTEM_TABLES.map(|(known, ..)| known)))
            })?;
        let database = match containers {
            [.., schema] if schema == "account_usage" => None,
            [database, _] => Some(
                self.state
                    .objects
                    .require(&Path::Database(database.clone()))?
                    .path
                    .name()
                    .to_owned(),
            ),
            _ => Some(self.context.current().database.clone()),
        };
        list(self, &Given::new(last, parameters, arguments)?.within(database))
    }

    fn answer(&self, function: &str, arguments: Arguments) -> Result<Option<String>> {
        let given = |parameters| Given::new(function, parameters, arguments);
        let (context, current) = (self.context, self.context.current());
        Ok(match function {
            "current_database" => given(&[]).map(|_| Some(current.database.clone()))?,
            "current_schema" => given(&[]).map(|_| Some(current.schema.clone()))?,
            "current_user" => given(&[])
                .map(|_| self.state.objects.principal_name(context.client.identity.user))?,
            "current_role" => given(&[])
                .map(|_| self.state.objects.principal_name(context.creator(&self.state.objects)))?,
            "current_warehouse" | "current_vcluster" => {
                given(&[]).map(|_| context.client.state.warehouse.clone())?
            }
            "current_version" => given(&[]).map(|_| Some(env!("CARGO_PKG_VERSION").to_owned()))?,
            "last_query_id" => {
                let (ids, back) = (
                    &context.client.state.query_ids,
                    given(&["index"])?.integer("index")?.unwrap_or(-1),
                );
                if back >= 0 {
                    return Err(Error::unsupported(
                        "LAST_QUERY_ID with an index that is not negative",
                    ));
                }
                ids.len().checked_sub(back.unsigned_abs() as usize).map(|index| ids[index].clone())
            }
            _ if self.is_dry => None,
            "system$pg_lookup" => {
                Some(postgres::lookup(self, &given(&["kind"])?.required("kind")?)?)
            }
            "get_ddl" => {
                let given = given(&["kind", "name", "qualified"])?;
                Some(describe::ddl_of(
                    context,
                    &given.required("kind")?,
                    &given.required("name")?,
                    given.flag("qualified")?,
                    self.state,
                )?)
            }
            "system$pipe_status" => Some(self.pipe_status(&given(&["pipe"])?.required("pipe")?)?),
            "system$stream_has_data" => Some(
                has_data(context, &given(&["stream"])?.required("stream")?, self.state)?
                    .to_string(),
            ),
            "system$get_dynamic_table_refresh_history" => {
                Some(refreshes::as_json(self, &given(&["name"])?)?)
            }
            _ => runs::about_run(context, function, &given(&["name"])?)?,
        })
    }

    fn object(&self, id: u64) -> &Arc<Object> {
        self.state.objects.by_id(id).expect("it was found in this state")
    }

    fn changes_of(&self, source: &Arc<Object>, span: ChangeSpan) -> Result<Table> {
        let end = Offset::at(source, span.through, self.state)?;
        [span.after, span.through]
            .into_iter()
            .try_for_each(|time| end.check_past(Some(time), self.state))?;
        if let Some(transaction) = self.context.transaction.lock().as_mut() {
            end.tables().iter().for_each(|table| {
                transaction.note_read(*table, self.state, self.context.is_consuming)
            });
        }
        Changes::new(source, Start::After(span.after), span.through, span.append_only, self.state)?
            .into_table(self.context.runner())
    }
}

impl Environment for QueryEnvironment<'_> {
    fn now(&self) -> u64 {
        self.state.snapshot.time
    }

    fn variable(&self, name: &str) -> Result<(ColumnType, Option<String>)> {
        self.context.client.state.variable(name)
    }

    fn local(&self, name: &str) -> Result<ScalarValue> {
        match self.is_dry {
            true => Err(Error::unsupported("a parameter or variable in a stored definition")),
            false => self.context.client.locals.value(name),
        }
    }

    fn new_rows(&self, table: u64) -> Result<Option<Table>> {
        new_rows(self.context, self.object(table), self.state)
    }

    fn source(&self, source: Source, fields: usize, current: &SchemaName) -> Result<Table> {
        let feed = Feed::for_query(
            NameScope { current, ..self.context.names(self.state) },
            &source,
            fields,
            None,
            true,
        );
        Ok(feed?.into_table(self.context.activity.clone(), self.now()))
    }
    fn external_function(&self, id: u64) -> Result<Remote> {
        external_functions::external_function(self.context, self.object(id), &self.state.objects)
    }

    fn statement_time(&self, query_id: &str) -> Result<u64> {
        let find = || {
            let (id, services): (QueryId, _) = (query_id.parse()?, &self.context.services);
            let statement = || {
                Ok::<_, Error>(
                    services
                        .journal
                        .statements
                        .find(id, &services.catalog.store)?
                        .and_then(|record| record.time),
                )
            };
            let time = id.as_refresh().map_or_else(statement, |(time, _)| Ok(Some(time)))?;
            time.ok_or_else(|| {
                Error::new(
                    Code::UndefinedObject,
                    format!("QUERY_HISTORY has no statement {id} that succeeded"),
                )
            })
        };
        find()
    }

    fn call(&self, function: &str, arguments: Arguments) -> Result<Option<String>> {
        self.answer(function, arguments)
    }

    fn table(&self, name: &Name, arguments: Option<Arguments>) -> Result<Table> {
        if name.parts.last().is_some_and(|last| last == "rejected_records") && arguments.is_none() {
            return Ok(self.rejected_records());
        }
        let Listed { columns, rows } = self.list(name, arguments.unwrap_or_default())?;
        let (name, count) = (
            ObjectName { schema: SchemaName::default(), name: name.to_string() },
            rows.num_rows() as u64,
        );
        let generate = move |_: &[usize]| Box::new(std::iter::once(Ok(rows.clone()))) as _;
        Ok(Table::generated(name, columns, count, Origin::Generated(Arc::new(generate))))
    }

    fn stream_offset(&self, stream: &str) -> Result<u64> {
        stream_named(self.context, stream).map(|(_, offset)| offset.time)
    }

    fn stream(&self, id: u64) -> Result<Table> {
        let changes = read_stream(self.context, self.object(id), self.state, self.is_dry);
        changes.and_then(|changes| changes.into_table(self.context.runner()))
    }

    fn changes(&self, table: u64, span: ChangeSpan) -> Result<Table> {
        self.changes_of(self.object(table), span)
    }
}

pub fn scheduling_state(node: &Node) -> &'static str {
    if node.suspension.is_some() { "SUSPENDED" } else { "RUNNING" }
}

/// Snowflake's monitoring functions print names in upper case, and the queries written for them
/// expect that.
fn qualified(path: &Path) -> String {
    path.parts().join(".").to_uppercase()
}

fn named<'a, T>(items: &'a [T], path: impl Fn(&T) -> &Path) -> Listing<'a, T> {
    let part = |item: &T, index: usize| path(item).parts()[index].to_uppercase();
    Listing::of(items)
        .text("name", |item| part(item, 2))
        .text("schema_name", |item| part(item, 1))
        .text("database_name", |item| part(item, 0))
}

/// A credit is an hour of one processor.
fn credits(cpu_micros: u64) -> f64 {
    tidewell_storage::clock::seconds(cpu_micros) / 3600.0
}
