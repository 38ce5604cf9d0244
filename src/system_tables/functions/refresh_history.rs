//! SYSTEM$GET_DYNAMIC_TABLE_REFRESH_HISTORY.

use serde_json::{Value, json};
use tidewell_sql::parse;
use tidewell_sql::statement::{ObjectKind, Privilege};
use tidewell_storage::clock::seconds;
use tidewell_types::{Name, Result};

use crate::catalog::instant;
use crate::history::Action;
use crate::system_tables::tables::refreshes::{self, Refresh};
use crate::system_tables::tables::{credits, qualified};
use crate::system_tables::{NamedArguments, QueryEnvironment, object_info};

const REFRESHES_IN_JSON: usize = 100;

pub fn refresh_history_json(
    environment: &QueryEnvironment,
    arguments: &NamedArguments,
) -> Result<String> {
    let (context, text) = (environment.context, arguments.required("name")?);
    let name = Name {
        location: None,
        ..parse::name(&text).map_err(|error| error.within(format!("name '{text}'")))?
    };
    let table = context.require(ObjectKind::DynamicTable, &name, ObjectKind::is_dynamic)?;
    environment.rights().require(&table, Privilege::Monitor)?;
    let (state, graph) = context.services.refresher.graph();
    let node = graph.nodes.get(&table.id).ok_or_else(tidewell_storage::dropped)?;
    let frontier = node.table().readable_from.and(Some(state.snapshot.log(table.id)?.frontier()));
    let refresh = |entry: &Refresh| {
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
            "statistics": refreshes::statistics(entry),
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
        "scheduling_state": object_info::scheduling_state(node),
        "data_timestamp": frontier.map(instant),
        "current_lag_in_seconds": seconds(lag),
        "target_lag_in_seconds": node.target.map(|lag| lag.as_secs_f64()),
        "refreshes": refreshes,
    });
    Ok(report.to_string())
}
