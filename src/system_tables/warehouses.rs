//! What each warehouse is doing, and what it has cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidewell_dataflow::ProcessShare;
use tidewell_sql::statement::Privilege;
use tidewell_types::Result;

use super::arguments::Given;
use super::{QueryEnvironment, credits};
use crate::catalog::{DAY_MICROS, Object, Objects};
use crate::context::Context;
use crate::response::{Listed, Listing, Response};
use crate::scheduling::Warehouse;

pub const METERING_PARAMETERS: &[&str] = &["date_range_start", "date_range_end", "warehouse_name"];
const HOUR_MICROS: u64 = DAY_MICROS / 24;

/// A warehouse at one moment.
pub struct Survey {
    warehouse: Arc<Warehouse>,
    /// One for each process, or none while it has no dataflow.
    shares: Vec<ProcessShare>,
    pub error: Option<String>,
    /// Since the server started.
    pub cpu_micros: u64,
}

impl Survey {
    pub fn state(&self) -> &'static str {
        match &self.error {
            _ if self.warehouse.is_suspended() => "SUSPENDED",
            Some(_) => "UNAVAILABLE",
            None => "STARTED",
        }
    }

    pub fn state_bytes(&self) -> u64 {
        self.shares.iter().map(|share| share.state.bytes).sum()
    }

    fn spilled_bytes(&self, share: &ProcessShare) -> u64 {
        share.vitals.map_or_else(
            || self.warehouse.workers.resources.spilled_bytes(),
            |own| own.spilled_bytes,
        )
    }

    /// In each process. Worker processes that were not told have yet to say.
    fn workers(&self) -> Option<u64> {
        let Warehouse { options, workers, .. } = &*self.warehouse;
        let own = options.size.addresses.is_empty().then_some(workers.resources.settings.workers);
        self.shares
            .first()
            .map(|share| share.workers)
            .or(options.size.workers)
            .or(own)
            .map(|count| count as u64)
    }
}

pub fn survey_of(context: &Context, object: &Object) -> Option<Survey> {
    let (warehouses, name) = (&context.services.refresher.warehouses, object.path.name());
    let warehouse = warehouses.get(object.id).ok()?;
    Some(Survey {
        shares: warehouse.workers.shares(),
        error: warehouse.workers.fault().map(|error| error.to_string()),
        cpu_micros: warehouses.cpu_micros(name)
            + context.services.journal.statements.cpu_micros(name),
        warehouse,
    })
}

pub fn warehouse_columns<'a>(
    context: &Context,
    listing: Listing<'a, Arc<Object>>,
    objects: &Objects,
) -> Listing<'a, Arc<Object>> {
    let surveys: BTreeMap<_, _> =
        objects.warehouses().filter_map(|own| Some((own.id, survey_of(context, own)?))).collect();
    let of = |o: &Arc<Object>| surveys.get(&o.id);
    let monitored =
        |o: &Arc<Object>| of(o).filter(|_| context.rights(objects).has(o, Privilege::Monitor));
    let options = |o: &Arc<Object>| Some(&of(o)?.warehouse.options);
    let condition = |o: &Arc<Object>| Some(of(o)?.warehouse.condition());
    let written =
        |name| move |o: &Arc<Object>| Some(o.written_warehouse_options().get(name)?.join(", "));
    listing
        .word("state", |o| of(o).map(Survey::state))
        .text("type", |o| written("WAREHOUSE_TYPE")(o).map(|own| own.to_uppercase()))
        .text("size", |o| written("WAREHOUSE_SIZE")(o).map(|own| own.to_uppercase()))
        .count("workers", |o| of(o)?.workers())
        .text("addresses", written("ADDRESSES"))
        .count("memory_limit", |o| options(o)?.size.memory_limit)
        .count("min_cluster_count", |o| Some(options(o)?.cluster_counts[0].unwrap_or(1)))
        .count("max_cluster_count", |o| {
            Some(options(o)?.cluster_counts.into_iter().flatten().max().unwrap_or(1))
        })
        .count("auto_suspend", |o| options(o)?.auto_suspend.map(|idle| idle.as_secs()))
        .flag("auto_resume", |o| options(o).map(|own| !own.stays_suspended))
        .flag("is_current", |o| o.path.name() == context.warehouse())
        .count("tables", |o| objects.tables_on(o).count() as u64)
        .count("running", |o| condition(o).map(|own| own.running))
        .seconds("cpu_seconds", |o| monitored(o).map(|own| own.cpu_micros))
        .count("memory_bytes", |o| monitored(o).map(Survey::state_bytes))
        .count("spilled_bytes", |o| {
            monitored(o).map(|own| own.shares.iter().map(|share| own.spilled_bytes(share)).sum())
        })
        .time("suspended_on", |o| condition(o)?.suspended_at)
        .time("resumed_on", |o| condition(o)?.resumed_at)
        .text("last_error", |o| monitored(o)?.error.clone())
}

/// A row for each of its processes.
pub fn describe_warehouse(
    context: &Context,
    object: &Object,
    objects: &Objects,
) -> Result<Response> {
    context.rights(objects).require(object, Privilege::Monitor)?;
    let survey = &survey_of(context, object).ok_or_else(tidewell_storage::dropped)?;
    let addresses = &survey.warehouse.options.size.addresses;
    let share = |process: &usize| survey.shares.get(*process);
    Listing::of(&Vec::from_iter(0..addresses.len().max(1)))
        .text("name", |_| object.path.name().to_owned())
        .word("state", |_| survey.state())
        .text("address", |process| addresses.get(*process).cloned())
        .count("workers", |_| survey.workers())
        .count("state_rows", |process| share(process).map_or(0, |own| own.state.rows))
        .count("memory_bytes", |process| share(process).map_or(0, |own| own.state.bytes))
        .count("spilled_bytes", |process| share(process).map_or(0, |own| survey.spilled_bytes(own)))
        .count("resident_bytes", |process| Some(share(process)?.vitals?.resident_bytes))
        .count("bytes_from_bucket", |process| Some(share(process)?.vitals?.bytes_from_bucket))
        .count("bytes_from_server", |process| Some(share(process)?.vitals?.bytes_from_server))
        .finish(context.done().timestamp)
}

/// The processor time of the refreshes and statements in QUERY_HISTORY, by hour and name.
pub fn metering(environment: &QueryEnvironment, given: &Given) -> Result<Listed> {
    let (times, name) =
        (given.range("date_range_start", "date_range_end")?, given.text("warehouse_name")?);
    let mut hours: BTreeMap<(u64, String), u64> = BTreeMap::new();
    for job in super::queries::jobs(environment)?.into_iter().map(|job| job.statement) {
        if times.contains(&job.started_at)
            && name.as_ref().is_none_or(|name| name.to_lowercase() == job.warehouse())
        {
            *hours
                .entry((job.started_at / HOUR_MICROS, job.warehouse().to_owned()))
                .or_default() += job.cpu_micros;
        }
    }
    Listing::of(&Vec::from_iter(hours))
        .time("start_time", |((hour, _), _)| hour * HOUR_MICROS)
        .time("end_time", |((hour, _), _)| (hour + 1) * HOUR_MICROS)
        .text("warehouse_name", |((_, name), _)| name.to_uppercase())
        .number("credits_used", |(_, micros)| credits(*micros))
        .also(&["credits_used_compute"])
        .seconds("cpu_seconds", |(_, micros)| *micros)
        .listed()
}
