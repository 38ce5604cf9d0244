//! The history of refreshes, in each vendor's shape.

use serde_json::{Value, json};
use tidewell_sql::parse;
use tidewell_sql::statement::{ObjectKind, Privilege};
use tidewell_storage::Id;
use tidewell_storage::clock::seconds;
use tidewell_types::{Code, Error, Name, Result};

use super::arguments::Given;
use super::{QueryEnvironment, credits, named, qualified, scheduling_state};
use crate::catalog::{Path, instant};
use crate::history::{Action, OperatorRow, Outcome, QueryId, RefreshRecord, Trigger};
use crate::response::{Listed, Listing};

pub const PARAMETERS: &[&str] = &[
    "data_timestamp_start",
    "data_timestamp_end",
    "result_limit",
    "name",
    "name_prefix",
    "error_only",
    "time_range_start",
    "time_range_end",
];
const REFRESHES_IN_JSON: usize = 100;

/// A refresh, with how far it is if it is running.
pub struct Entry {
    pub record: RefreshRecord,
    pub progress: Option<f64>,
}

impl Entry {
    /// In microseconds. For several refreshes it is their mean.
    pub fn mean(&self, total: u64) -> u64 {
        total / self.record.count
    }

    pub fn duration(&self) -> u64 {
        self.mean(self.record.timing.computing)
    }
}

impl QueryEnvironment<'_> {
    /// One that is being created has no owner yet.
    fn monitors_table(&self, table: Id) -> bool {
        self.state.objects.kept(table).map_or_else(
            || self.rights().has_on_account(Privilege::Monitor),
            |table| self.monitors(table),
        )
    }
    /// The refreshes of the tables that are wanted, newest first, under the tables' present names.
    pub(super) fn refreshes(&self, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<Entry>> {
        let (services, objects) = (&self.context.services, &self.state.objects);
        self.gather(|| {
            let (running, mut entries) = (services.refresher.running(), Vec::new());
            for table in objects.iter().chain(objects.dropped()).filter(|table| {
                table.kind().is_dynamic() && is_wanted(&table.path) && self.monitors(table)
            }) {
                let records = services.refresher.history.of(table.id, &services.catalog.store)?;
                entries.extend(records.into_iter().map(|record| Entry {
                    record: RefreshRecord { name: table.path.clone(), ..record },
                    progress: None,
                }));
            }
            for (mut record, activity) in running
                .into_iter()
                .filter(|(record, _)| is_wanted(&record.name) && self.monitors_table(record.table))
            {
                record.timing.computing =
                    self.state.snapshot.time.saturating_sub(record.started_at);
                record.timing.cpu = activity.cpu_micros.get();
                // It may have ended since it was found running.
                if entries.iter().all(|entry| entry.record.query_id() != record.query_id()) {
                    entries.push(Entry { record, progress: activity.progress() });
                }
            }
            entries.sort_by_key(|entry| {
                std::cmp::Reverse((entry.record.time, entry.record.started_at))
            });
            Ok(entries)
        })
    }
}

pub fn history(environment: &QueryEnvironment, given: &Given) -> Result<Listed> {
    let mut entries = environment.refreshes(given.name_filter(environment)?)?;
    let (times, starts) = (
        given.range("data_timestamp_start", "data_timestamp_end")?,
        given.range("time_range_start", "time_range_end")?,
    );
    let errors_only = given.flag("error_only")?;
    entries.retain(|Entry { record, .. }| {
        times.contains(&record.time)
            && starts.contains(&record.started_at)
            && (!errors_only || record.fault.is_some() && record.outcome != Outcome::Skipped)
    });
    entries.truncate(given.limit()?);
    named(&entries, |e| &e.record.name)
        .word("state", |e| e.record.outcome.name())
        .text("state_code", |e| e.record.fault.as_ref().map(|fault| fault.code.clone()))
        .text("state_message", |e| e.record.fault.as_ref().map(|fault| fault.message.clone()))
        .text("query_id", |e| e.record.query_id().to_string())
        .time("data_timestamp", |e| e.record.time)
        .time("refresh_start_time", |e| e.record.started_at)
        .also(&["refresh_time", "start_time"])
        .time("refresh_end_time", |e| e.record.ended_at)
        .also(&["end_time"])
        .time("completion_target", |e| Some(e.record.previous_time? + e.record.target_micros?))
        .text("qualified_name", |e| qualified(&e.record.name))
        .json("last_completed_dependency", |e| json!(e.record.last_dependency.as_ref().map(|name| json!({"qualified_name": qualified(name), "data_timestamp": instant(e.record.time)}))))
.json("statistics", statistics)
        .word("refresh_action", |e| e.record.action.map(Action::name))
        .text("reinit_reason", |e| e.record.reinit_reason.clone())
        .word("refresh_trigger", |e| e.record.trigger.name())
        .seconds("target_lag_sec", |e| e.record.target_micros)
        .json("inputs_with_changed_data", |e| {
            e.record.changed_inputs.iter().map(|input| json!({"name": qualified(input)})).collect()
        })
        .text("dynamic_table_name", |e| e.record.name.name().to_uppercase())
        .text("warehouse_name", |e| e.record.warehouse.to_uppercase())
        .also(&["warehouse"])
        .count("refresh_count", |e| e.record.count)
        .seconds("duration", Entry::duration)
        .seconds("upstream_wait_sec", |e| e.mean(e.record.timing.upstream))
        .seconds("queued_sec", |e| e.mean(e.record.timing.queued))
        .count("rows_inserted", |e| e.record.inserted)
        .count("rows_updated", |e| e.record.updated)
        .count("rows_deleted", |e| e.record.deleted)
        .seconds("cpu_seconds", |e| e.record.timing.cpu)
        .number("credits_used", |e| credits(e.record.timing.cpu))
        .number("progress_percent", |e| e.progress)
        .flag("has_profile", |e| e.record.profile.is_some())
        .listed()
}

/// As in Snowflake, an updated row counts as inserted and as deleted.
fn statistics(entry: &Entry) -> Value {
    let record = &entry.record;
    json!({
        "numInsertedRows": record.inserted + record.updated,
        "numDeletedRows": record.deleted + record.updated,
        "numUpdatedRows": record.updated,
        "numCopiedRows": 0,
        "queuedTimeMs": entry.mean(record.timing.queued) / 1000,
        "executionTimeMs": entry.duration() / 1000,
    })
}

/// ClickZetta's SHOW DYNAMIC TABLE REFRESH HISTORY.
pub fn jobs(environment: &QueryEnvironment, given: &Given) -> Result<Listed> {
    let part = |index: usize| move |entry: &Entry| entry.record.name.parts()[index].to_owned();
    Listing::of(&environment.refreshes(given.name_filter(environment)?)?)
.text("workspace_name", part(0))
.text("schema_name", part(1))
.text("name", part(2))
.text("virtual_cluster", |e| e.record.warehouse.clone())
.time("start_time", |e| e.record.started_at)
.time("end_time", |e| e.record.ended_at)
.seconds("duration", Entry::duration)
.word("state", |e| match e.record.outcome { Outcome::Succeeded => "SUCCEED", Outcome::Executing => "RUNNING", Outcome::Skipped => "SKIPPED", _ => "FAILED" })
.word("refresh_trigger", |e| if e.record.trigger == Trigger::Scheduled { "SYSTEM_SCHEDULED" } else { "MANUAL" })
.word("refresh_mode", |e| e.record.action.map(|action| if action == Action::Reinitialize { Action::Full } else { action }.name()))
.text("error_message", |e| e.record.fault.as_ref().map(|fault| fault.message.clone()))
.json("source_tables", |e| e.record.changed_inputs.iter().map(Path::to_string).collect())
.json("stats", |e| json!({"rows_inserted": e.record.inserted + e.record.updated, "rows_deleted": e.record.deleted + e.record.updated}))
.text("job_id", |e| e.record.query_id().to_string())
.listed()
}

/// The operators of a slow refresh.
pub fn profile(environment: &QueryEnvironment, given: &Given) -> Result<Listed> {
    let services = &environment.context.services;
    let operators = environment.gather(|| {
        let id: QueryId = given.required("query_id")?.parse()?;
        let table =
            id.as_refresh().map(|(_, table)| table).filter(|id| environment.monitors_table(*id));
        let records =
            table.map(|table| services.refresher.history.of(table, &services.catalog.store));
        let record = records.transpose()?.into_iter().flatten().find(|own| own.query_id() == id);
        record.and_then(|record| record.profile).ok_or_else(|| {
            let hint = "only a slow refresh keeps one; EXPLAIN ANALYZE measures a table now";
            Error::new(Code::UndefinedObject, format!("{id} has no profile"))
                .with_hint(hint.to_owned())
        })
    })?;
    operator_listing(&operators).listed()
}

/// SYSTEM$GET_DYNAMIC_TABLE_REFRESH_HISTORY.
pub fn as_json(environment: &QueryEnvironment, given: &Given) -> Result<String> {
    let (context, text) = (environment.context, given.required("name")?);
    let name = Name {
        location: None,
        ..parse::name(&text).map_err(|error| error.within(format!("name '{text}'")))?
    };
    let table = context.require(ObjectKind::DynamicTable, &name, ObjectKind::is_dynamic)?;
    environment.rights().require(&table, Privilege::Monitor)?;
    let (state, graph) = context.services.refresher.graph();
    let node = graph.nodes.get(&table.id).ok_or_else(tidewell_storage::dropped)?;
    let frontier = node.table().readable_from.and(Some(state.snapshot.log(table.id)?.frontier()));
    let refresh = |entry: &Entry| {
        let record = &entry.record;
        json!({
            "query_id": record.query_id().to_string(),
            "state": record.outcome.name(),
            "state_message": record.fault.as_ref().map(|fault| &fault.message),
            "refresh_action": record.action.map(Action::name),
            "refresh_trigger": record.trigger.name(),
            "data_timestamp": instant(record.time),
            "refresh_start_time": instant(record.started_at),
            "refresh_end_time": record.ended_at.map(instant),
            "duration": seconds(entry.duration()),
            "credits_used": credits(record.timing.cpu),
            "statistics": statistics(entry),
        })
    };
    let refreshes: Vec<Value> = environment
        .refreshes(|path| *path == table.path)?
        .iter()
        .take(REFRESHES_IN_JSON)
        .map(refresh)
        .collect();
    let lag = state.snapshot.time.saturating_sub(frontier.unwrap_or(table.created_at));
    let report = json!({
        "name": qualified(&table.path),
        "scheduling_state": scheduling_state(node),
        "data_timestamp": frontier.map(instant),
        "current_lag_in_seconds": seconds(lag),
        "target_lag_in_seconds": node.target.map(|lag| lag.as_secs_f64()),
        "refreshes": refreshes,
    });
    Ok(report.to_string())
}

pub fn operator_listing(operators: &[OperatorRow]) -> Listing<'_, OperatorRow> {
    Listing::of(operators)
        .text("operator", |row| row.operator.clone())
        .count("rows", |row| row.measures.map(|measures| measures.rows))
        .number("time_ms", |row| row.measures.map(|measures| measures.micros as f64 / 1000.0))
        .count("state_rows", |row| row.measures.map(|measures| measures.state_rows))
        .count("state_bytes", |row| row.measures.map(|measures| measures.state_bytes))
}
