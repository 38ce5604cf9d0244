//! The report of /v1/lag: how fresh every dynamic table is, and how every pipe and sink is doing.

use std::time::Duration;

use serde::Serialize;
use tidewell_sql::statement::{ObjectKind, Privilege};
use tidewell_storage::{Id, Timestamp};
use tidewell_types::Error;

use crate::context::Context;
use crate::history::Action;
use crate::system_tables::object_info;

#[derive(Serialize)]
pub struct LagReport {
    pub tables: Vec<TableLag>,
    pub pipes: Vec<PipeLag>,
    pub sinks: Vec<SinkLag>,
}

#[derive(Serialize)]
pub struct SinkLag {
    #[serde(skip)]
    pub id: Id,
    pub name: String,
    pub state: &'static str,
    pub frontier: Option<Timestamp>,
    pub lag_ms: f64,
    pub rows_sent: u64,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct TableLag {
    #[serde(skip)]
    pub id: Id,
    pub name: String,
    pub frontier: Timestamp,
    pub lag_ms: f64,
    pub target_lag_ms: Option<u64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub rows: i64,
    pub state: &'static str,
    pub last_refresh_action: Option<&'static str>,
    /// The pipe that keeps its frozen region from moving.
    pub held_back_by: Option<String>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct PipeLag {
    #[serde(skip)]
    pub id: Id,
    pub name: String,
    pub state: &'static str,
    pub lag_ms: f64,
    pub rows_loaded: u64,
    pub records_rejected: u64,
    pub backlog: Option<u64>,
    pub last_loaded_at: Option<Timestamp>,
    pub last_rejection: Option<String>,
    pub dropped_fields: Vec<String>,
    pub error: Option<String>,
}

/// Covers the objects that the session may monitor.
pub fn lag_report(context: &Context) -> LagReport {
    let (state, graph) = context.services.refresher.graph();
    let rights = context.rights(&state.objects);
    let monitored = || state.objects.iter().filter(|object| rights.has(object, Privilege::Monitor));
    let millis = |duration: Duration| duration.as_micros() as f64 / 1000.0;
    let table =
        |id| {
            let (node, log) = (graph.nodes.get(&id)?, state.snapshot.log(id).ok()?);
            let frontier = log.frontier();
            let holder = context.services.refresher.held_back_by(&graph, node, state.snapshot.time);
            Some(context.services.refresher.with_status(id, |status| {
                TableLag {
                    id,
                    name: node.object.path.to_string(),
                    frontier,
                    lag_ms: millis(Duration::from_micros(state.snapshot.time.saturating_sub(
                        if frontier > 0 { frontier } else { node.object.created_at },
                    ))),
                    target_lag_ms: node.target.map(|lag| lag.as_millis() as u64),
                    p50_ms: status.lags.percentile(0.5).map(millis),
                    p99_ms: status.lags.percentile(0.99).map(millis),
                    rows: log.rows(),
                    last_refresh_action: status
                        .last
                        .as_ref()
                        .filter(|last| last.fault.is_none())
                        .and_then(|last| last.action)
                        .map(Action::name),
                    state: object_info::scheduling_state(node),
                    held_back_by: holder.map(|pipe| pipe.path.to_string()),
                    error: status.error(),
                }
            }))
        };
    let pipes = monitored().filter(|object| object.kind() == ObjectKind::Pipe).map(|pipe| {
        let status = context.services.pipes.status(pipe.id);
        PipeLag {
            id: pipe.id,
            name: pipe.path.to_string(),
            state: status.state(pipe),
            lag_ms: millis(Duration::from_micros(status.lag(state.snapshot.time))),
            rows_loaded: status.rows_loaded,
            records_rejected: status.records_rejected,
            backlog: status.known_backlog(pipe),
            last_loaded_at: status.last_loaded_at,
            last_rejection: status.last_rejection,
            dropped_fields: status.dropped.listed(),
            error: status.error.as_ref().map(Error::to_string),
        }
    });
    let sinks = monitored().filter(|object| object.kind() == ObjectKind::Sink).map(|sink| {
        let status = context.services.sinks.status(sink, &state);
        SinkLag {
            id: sink.id,
            name: sink.path.to_string(),
            state: status.state,
            frontier: status.frontier,
            lag_ms: millis(Duration::from_micros(status.lag)),
            rows_sent: status.rows_sent,
            error: status.error.as_ref().map(Error::to_string),
        }
    });
    let tables = monitored().filter_map(|object| table(object.id));
    LagReport { tables: tables.collect(), pipes: pipes.collect(), sinks: sinks.collect() }
}
