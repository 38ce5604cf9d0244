//! A table's turn in a round: what comes before and after its refresh, and goes into history.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewell_sql::statement::ObjectKind;
use tidewell_storage::activity::Activity;
use tidewell_storage::clock::micros;
use tidewell_storage::{Id, Timestamp};
use tidewell_types::{Code, Result, contain_panic};

use super::publication::Staged;
use super::queues::TurnOutcome;
use super::refresh::{Produced, Refresh, redefined_meanwhile};
use super::round::{RefreshFailure, RefreshResult, RefreshedTable, Round};
use super::{Refresher, TableState};
use crate::catalog::{CatalogSnapshot, Object};
use crate::history::{Action, Outcome, RefreshRecord, Timing, operator_rows};

/// A refresh keeps its profile if it takes this long, or if it takes a tenth of this and exceeds
/// its target lag.
const SLOW: Duration = Duration::from_secs(1);

/// A refresh that is listed as running until this is dropped.
pub(super) struct Attempt {
    refresher: Arc<Refresher>,
    object: Arc<Object>,
    pub state: Arc<TableState>,
    pub activity: Arc<Activity>,
    pub record: RefreshRecord,
    /// On the steady clock.
    began: u64,
    computed: u64,
    /// How long it waited for the rest of its round after that.
    waited: u64,
    /// The time from which its lag counts.
    behind_since: Option<Timestamp>,
}

impl Refresher {
    /// Takes turns for as long as there are any to take.
    pub(super) fn run_turns(self: &Arc<Self>) {
        while let Some((table, round)) = self.rounds.take() {
            let outcome = contain_panic(|| Ok(self.take_turn(table, &round)))
                .unwrap_or_else(|error| TurnOutcome::Ended(Err(error.into())));
            if self.rounds.pass_on(table, &round, outcome, self.catalog.store.clock.steady()) {
                self.admit();
                self.publish(&round);
            } else {
                self.publish_in_time(&round);
            }
            self.rounds.free_runner();
            self.admit();
        }
    }

    fn take_turn(self: &Arc<Self>, table: Id, round: &Round) -> TurnOutcome {
        let node = &round.graph.nodes[&table];
        let mut attempt = Attempt::begin(self, node.object.clone(), round, node.target);
        // A stream's log is committed by itself. After a failure the inputs may well fail again, and undoing them has a cost.
        let reads_ahead = node.inputs().all(|input| input.kind() != ObjectKind::Stream)
            && attempt.state.status.lock().pace.failure_streak.is_none();
        let awaited = if reads_ahead { Ok(()) } else { self.store_inputs(round, table) };
        let inputs = awaited.and_then(|()| round.inputs(&round.tables[&table]));
        let produced = inputs.and_then(|inputs| {
            let current = self.catalog.objects();
            if current
                .by_id(table)
                .and_then(|now| now.as_dynamic_table())
                .is_none_or(|now| now.revision != node.table().revision)
            {
                return Err(redefined_meanwhile().into());
            }
            node.binding
                .as_ref()
                .err()
                .filter(|_| node.is_cyclic)
                .map_or(Ok(()), |cycle| Err(cycle.clone()))?;
            let read = node.binding.as_deref().cloned().unwrap_or_default();
            let inputs = self.with_stream_logs(inputs, &read, &attempt.activity)?;
            let loaded_through = round.loaded_through(table, &read, &inputs);
            Ok(attempt
                .refresh(&inputs, |refresh| refresh.run(&node.object, round, loaded_through))?)
        });
        let refreshed_table = match produced {
            Ok(Produced::Staged(output)) => {
                return TurnOutcome::Staged(Box::new(Staged { attempt, output }));
            }
            Ok(Produced::Stored(refreshed_table)) => Ok(refreshed_table),
            // Its next refresh must know whether what this one has read was stored.
            Err(failure) => self.store_inputs(round, table).and(Err(failure)),
        };
        TurnOutcome::Ended(attempt.conclude(round, refreshed_table))
    }
}

impl Attempt {
    pub fn begin(
        refresher: &Arc<Refresher>,
        object: Arc<Object>,
        round: &Round,
        target: Option<Duration>,
    ) -> Self {
        let (store, table) = (
            &refresher.catalog.store,
            object.as_dynamic_table().expect("only a dynamic table is refreshed"),
        );
        let began = store.clock.steady();
        let ready = round
            .tables
            .get(&object.id)
            .and_then(|_| round.upstream_computed(object.id).ok())
            .unwrap_or(began);
        let record = RefreshRecord {
            table: object.id,
            name: object.path.clone(),
            warehouse: table.warehouse().to_owned(),
            target_micros: target.map(micros),
            count: 1,
            first_time: round.time(),
            time: round.time(),
            previous_time: store
                .log(object.id)
                .ok()
                .map(|log| log.frontier())
                .filter(|frontier| *frontier > 0),
            started_at: round.time() + (began - round.started),
            ended_at: None,
            trigger: round.trigger,
            outcome: Outcome::Executing,
            action: None,
            reinit_reason: None,
            fault: None,
            changed_inputs: Vec::new(),
            last_dependency: round.last_upstream(object.id),
            inserted: 0,
            updated: 0,
            deleted: 0,
            timing: Timing {
                upstream: ready - round.started,
                queued: began.saturating_sub(ready),
                ..Timing::default()
            },
            profile: None,
        };
        let (state, activity) =
            (refresher.table(object.id), Activity::for_statement(round.statement.as_ref()));
        state.status.lock().running.push((record.clone(), activity.clone()));
        refresher.in_progress.lock().insert((began, object.id));
        refresher.eager_refreshes.fetch_add(usize::from(record.target_micros == Some(0)), Relaxed);
        Self {
            refresher: refresher.clone(),
            object,
            state,
            activity,
            record,
            began,
            computed: began,
            waited: 0,
            behind_since: None,
        }
    }

    pub fn refresh<T>(
        &mut self,
        inputs: &CatalogSnapshot,
        work: impl FnOnce(&mut Refresh) -> Result<T>,
    ) -> Result<T> {
        let Self { refresher, object, state, activity, record, .. } = self;
        let (owner, warehouse) = (object.grants.owner, refresher.warehouses.of(object)?);
        let mut refresh = Refresh {
            refresher,
            state,
            inputs,
            activity,
            record,
            oldest_change: None,
            owner,
            warehouse,
            lease: None,
        };
        let outcome = activity
            .check()
            .and_then(|()| activity.metered_apart(|| contain_panic(|| work(&mut refresh))))
            .map_err(|error| inputs.without_secure_values(object, error))
            .map_err(|error| inputs.without_protected_values(object, error));
        if outcome.as_ref().is_err_and(|error| error.code() == Code::Internal) {
            state.discard();
            refresher.discard_checkpoint(refresh.record.table);
        }
        // A table with zero lag is not behind until there is a change.
        let oldest_change = refresh.oldest_change;
        self.behind_since =
            if record.target_micros == Some(0) { oldest_change } else { record.previous_time };
        self.computed = refresher.catalog.store.clock.steady();
        outcome
    }

    /// Notes that its output is about to be committed.
    pub fn stop_waiting(&mut self) {
        self.waited = self.refresher.catalog.store.clock.steady() - self.computed;
    }

    /// Ends a refresh of the table itself, which sets the pace of its next.
    pub fn conclude(
        mut self,
        round: &Round,
        refreshed_table: Result<RefreshedTable, RefreshFailure>,
    ) -> RefreshResult {
        let (now, record) = (
            self.refresher.catalog.store.clock.steady(),
            self.close(refreshed_table.as_ref().err()),
        );
        let is_running =
            round.graph.nodes.get(&record.table).is_none_or(|node| node.suspension.is_none());
        let landed_at: Timestamp = record.ended_at.unwrap_or(record.time);
        let mut status = self.state.status.lock();
        let last_error = status.error();
        status.conclude(&record, round.started, now);
        if let Some(since) = self.behind_since.filter(|_| refreshed_table.is_ok())
            && status.lags.is_counting()
            && record.action != Some(Action::Reinitialize)
        {
            status.lags.record_peak(landed_at.saturating_sub(since));
        }
        status.pace.lacks_workers = refreshed_table
            .as_ref()
            .is_err_and(|failure| failure.error.code() == Code::Unavailable);
        if refreshed_table.is_ok() && is_running {
            status.lags.count_to(
                landed_at,
                record.previous_time.unwrap_or(landed_at),
                record.target_micros.map(Duration::from_micros),
            );
        }
        drop(status);
        if let Err(RefreshFailure { outcome: Outcome::Failed, error }) = &refreshed_table
            && last_error.as_deref() != Some(error.message())
        {
            tracing::warn!(table = %self.object.path, sqlstate = error.sqlstate(), %error, "a refresh failed");
        }
        refreshed_table.map(|refreshed_table| (refreshed_table, record))
    }

    /// Puts the refresh into history.
    pub fn close(&mut self, failure: Option<&RefreshFailure>) -> Arc<RefreshRecord> {
        let (mut record, took) =
            (self.record.clone(), self.refresher.catalog.store.clock.steady() - self.began);
        record.ended_at = Some(record.started_at + took);
        let took = took - self.waited;
        record.timing.queued += self.waited;
        (record.timing.computing, record.timing.cpu) = (took, self.activity.cpu_micros.get());
        record.outcome = failure.map_or(Outcome::Succeeded, |failure| failure.outcome);
        if let Some(failure) = failure {
            record.fault = Some((&failure.error).into());
            (record.inserted, record.updated, record.deleted) = (0, 0, 0);
        }
        let slow = record.target_micros.unwrap_or(u64::MAX).clamp(micros(SLOW) / 10, micros(SLOW));
        if took >= slow && failure.is_none() && record.action != Some(Action::NoData) {
            let dataflow = self
                .state
                .maintained
                .lock()
                .as_ref()
                .and_then(|maintained| maintained.dataflow.clone());
            let of_last_refresh = record.action == Some(Action::Incremental);
            record.profile = dataflow.and_then(|dataflow| {
                Some(operator_rows(
                    &dataflow.plan,
                    &dataflow.profile(of_last_refresh, &self.activity).ok()?,
                ))
            });
        }
        self.refresher.warehouses.charge(&record.warehouse, record.timing.cpu);
        self.refresher.history.add(record.clone());
        Arc::new(record)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.refresher.in_progress.lock().remove(&(self.began, self.object.id));
        let is_eager = self.record.target_micros == Some(0);
        self.refresher.eager_refreshes.fetch_sub(usize::from(is_eager), Relaxed);
        self.state
            .status
            .lock()
            .running
            .retain(|(_, activity)| !Arc::ptr_eq(activity, &self.activity));
    }
}
