//! Runs a task or an alert in a session of its own, and answers what it asks about its run.

use std::sync::Arc;

use tidewell_connectors::outbound::Message;
use tidewell_sql::binder::Table;
use tidewell_sql::parse;
use tidewell_sql::statement::{Execute, ObjectKind, TaskOptions};
use tidewell_storage::activity::{Activity, CANCEL_CHECK_INTERVAL};
use tidewell_types::{Code, Error, Result};

use super::access::Identity;
use super::inspect::Given;
use super::listing::{Listed, Listing};
use super::{Engine, Response, Session, outbound};
use crate::catalog::{CatalogSnapshot, Object, instant};
use crate::history::{Cause, QueryId, Report, RunRecord};
use crate::streams::{Changes, Offset, Start};
use crate::tasks::{Executor, Job, Request, members};

pub struct Jobs(pub Engine);

pub struct Running {
    job: Job,
    pub report: Report,
    /// While the condition of an alert on new data runs, the offsets before and after its rows.
    new_data: Option<[Offset; 2]>,
    /// The rows of an alert's condition, which other statements must not push out of the journal.
    condition_rows: Option<Listed>,
}

pub fn outside(function: &str) -> Error {
    Error::new(Code::WrongState, format!("{function} can be used only by a task or an alert"))
}

impl Executor for Jobs {
    fn execute(
        &self,
        job: Job,
        activity: Arc<Activity>,
        acting: &mut dyn FnMut(),
    ) -> (Report, Result<()>) {
        let (mut session, task) = (self.0.session(), job.task.clone());
        job.parameters.iter().for_each(|parameter| session.memory.set_parameter(parameter));
        (session.memory.current, session.activity) = (task.schema().clone(), activity);
        session.memory.warehouse =
            task.task().options.get("WAREHOUSE").map(|name| name.concat().to_lowercase());
        session.identity = Identity { user: task.grants.owner, definer: Some(task.grants.owner) };
        session.job =
            Some(Running { job, report: Report::default(), new_data: None, condition_rows: None });
        let outcome = if task.task().watches.is_some() {
            session.watch(&task, acting)
        } else {
            session.act_if(&task, acting)
        };
        (std::mem::take(&mut session.running().report), outcome)
    }

    fn notify(
        &self,
        integration: &str,
        subject: String,
        body: String,
        activity: &Activity,
    ) -> Result<()> {
        let message = Message { body, subject: Some(subject), ..Message::default() };
        outbound::notify(&self.0.services.catalog.objects(), integration, &message, activity)
    }
}

impl Session {
    fn running(&mut self) -> &mut Running {
        self.job.as_mut().expect("the session is a job's")
    }

    fn act_if(&mut self, task: &Object, acting: &mut dyn FnMut()) -> Result<()> {
        let holds = match &task.task().condition {
            None => true,
            Some(condition) if task.task().is_alert => self.has_rows(condition)?,
            Some(condition) => {
                self.values(&parse::value(&format!("({condition})::BOOLEAN"))?)?[0] == true.into()
            }
        };
        self.running().new_data = None;
        if !holds {
            return Ok(());
        }
        self.running().report.has_acted = true;
        acting();
        let outcome = self.run_stored(&task.task().body);
        self.running().report.query_id = self.last_query_id();
        outcome.map(drop)
    }

    fn run_stored(&mut self, text: &str) -> Result<u64> {
        self.run_inner(parse::single(text, &[])?)?.drain()
    }

    fn last_query_id(&self) -> Option<QueryId> {
        self.memory.query_ids.last()?.parse().ok()
    }

    fn has_rows(&mut self, condition: &str) -> Result<bool> {
        // New rows are offered once, so all are kept for the action, however many they are.
        if self.running().new_data.is_some() {
            let rows = Listed::collect(self.run_inner(parse::single(condition, &[])?)?)?;
            let (id, has_any) = (self.last_query_id(), rows.rows.num_rows() > 0);
            (self.running().report.condition_id, self.running().condition_rows) = (id, Some(rows));
            return Ok(has_any);
        }
        let (rows, id) = (self.run_stored(condition), self.last_query_id());
        let kept = id.and_then(|id| self.services.journal.result(id, self.author()).ok());
        (self.running().report.condition_id, self.running().condition_rows) = (id, kept);
        Ok(rows? > 0)
    }

    /// The alert's offset moves in one transaction with what its action writes.
    fn watch(&mut self, alert: &Object, acting: &mut dyn FnMut()) -> Result<()> {
        let state = self.state();
        let table = state.objects.require(&crate::tasks::watched(alert)?[0])?;
        let from = Offset::of(alert, &self.services.catalog.store)?;
        let mut to = Offset::at(table, state.snapshot.time, &state)?;
        to.time = to.time.max(from.time);
        self.running().new_data = Some([from, to.clone()]);
        self.begin()?;
        self.in_transaction(|session| {
            session.transaction().move_stream(alert.id, to, &|| session.activity.check())?;
            Ok(session.done())
        })?;
        self.balanced(|session| session.act_if(alert, acting))?;
        self.commit().map(drop)
    }

    /// For the condition of an alert on new data, what stands in for its table.
    pub(super) fn new_rows(
        &self,
        table: &Arc<Object>,
        state: &CatalogSnapshot,
    ) -> Result<Option<Table>> {
        let Some([from, to]) = self.job.as_ref().and_then(|running| running.new_data.as_ref())
        else {
            return Ok(None);
        };
        if table.id != to.table {
            return Err(Error::new(
                Code::WrongState,
                format!("{table} is not the table that the alert watches"),
            ));
        } else if from.table != to.table || state.snapshot.log(table.id)?.since() > from.time {
            let message = format!(
                "the rows of {table} after {} are no longer told from the others",
                instant(from.time)
            );
            return Err(
                Error::new(Code::Expired, message).with_hint("create the alert again".to_owned())
            );
        }
        let changes = Changes::new(
            table,
            Start::After(from.time),
            to.time,
            !table.kind().is_dynamic(),
            state,
        )?;
        changes.into_table(self.runner()).map(Some)
    }

    pub(super) fn result(&self, id: QueryId) -> Result<Listed> {
        let own = self.job.as_ref().filter(|running| running.report.condition_id == Some(id));
        own.and_then(|running| running.condition_rows.clone())
            .map_or_else(|| self.services.journal.result(id, self.author()), Ok)
    }

    /// One of the functions that are about the run. Their one argument is `name`.
    pub(super) fn about_run(&self, function: &str, given: &Given) -> Result<Option<String>> {
        let running = self.job.as_ref().ok_or_else(|| outside(&function.to_uppercase()))?;
        let (job, name) = (&running.job, given.text("name")?);
        let qualified = |task: &Object| task.path.parts().join(".").to_uppercase();
        Ok(match function {
            "snowflake.alert.scheduled_time" => Some(instant(job.scheduled_at)),
            "snowflake.alert.last_successful_scheduled_time" => {
                Some(instant(job.last_success.unwrap_or(job.root.created_at)))
            }
            "snowflake.alert.get_condition_query_uuid" => {
                running.report.condition_id.map(|id| id.to_string())
            }
            "system$current_user_task_name" => Some(qualified(&job.task)),
            "system$get_task_graph_config" => {
                let Some(path) = name else { return Ok(job.config.clone()) };
                let config: serde_json::Value =
                    serde_json::from_str(job.config.as_deref().unwrap_or("{}")).unwrap_or_default();
                let value = path
                    .split('.')
                    .try_fold(&config, |value, key| value.get(key))
                    .filter(|value| !value.is_null());
                value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            }
            "system$task_runtime_info" => {
                Some(match given.required("name")?.to_uppercase().as_str() {
                    "CURRENT_TASK_NAME" => qualified(&job.task),
                    "CURRENT_ROOT_TASK_NAME" => qualified(&job.root),
                    "CURRENT_ROOT_TASK_UUID" => job.root.id.to_string(),
                    "CURRENT_TASK_GRAPH_RUN_GROUP_ID" => {
                        QueryId::of_refresh(job.scheduled_at, job.root.id).to_string()
                    }
                    "CURRENT_TASK_GRAPH_ORIGINAL_SCHEDULED_TIMESTAMP" => instant(job.scheduled_at),
                    "CURRENT_TASK_ATTEMPT_NUMBER" => job.attempt.to_string(),
                    "LAST_SUCCESSFUL_TASK_GRAPH_ORIGINAL_SCHEDULED_TIMESTAMP" => {
                        return Ok(job.last_success.map(instant));
                    }
                    other => {
                        return Err(Error::unsupported(format!(
                            "{other} in SYSTEM$TASK_RUNTIME_INFO"
                        )));
                    }
                })
            }
            _ => {
                let wanted = name.map(|name| self.named(ObjectKind::Task, &name)).transpose()?;
                let mut found = job
                    .predecessors
                    .iter()
                    .filter(|(task, _)| wanted.as_ref().is_none_or(|wanted| wanted.id == task.id));
                match (found.next(), found.next()) {
                    (Some((_, value)), None) => value.clone(),
                    _ => {
                        return Err(Error::new(
                            Code::InvalidOption,
                            format!("name one of the tasks that {} has run after", job.task),
                        ));
                    }
                }
            }
        })
    }

    pub(super) fn execute_task(&self, execute: &Execute) -> Result<Response> {
        let root = self.require(execute.kind, &execute.name, |_| false)?;
        let refuse = |reason: &str| Err(Error::new(Code::WrongState, format!("{root} {reason}")));
        if !root.task().is_root() {
            return refuse("is not the root of its graph, which is what can be executed");
        } else if execute.awaits
            && self.job.as_ref().is_some_and(|running| running.job.root.id == root.id)
        {
            return refuse("would wait for itself");
        } else if execute.awaits && self.memory.transaction.is_some() {
            return Err(Error::new(Code::InTransaction, "AWAIT cannot be part of a transaction"));
        }
        let (store, (done, outcome)) =
            (&self.services.catalog.store, crossbeam_channel::bounded(1));
        // Its time names the run, so no two may have the same.
        store.pass(store.now())?;
        let mut request =
            Request { done: Some(done), ..Request::new(&root, Cause::Execute, store.now()) };
        if let Some(config) = &execute.config {
            request.config =
                Some(TaskOptions::merged_config(root.task().option("CONFIG").as_deref(), config)?);
        }
        if execute.retries_last {
            request.earlier = self.last_run(&root)?;
            let Some(failed) = request.earlier.iter().find(|record| record.state.is_failure())
            else {
                return refuse("has no last run that failed");
            };
            (request.cause, request.scheduled_at, request.config) =
                (Cause::ManualRetry, failed.scheduled_at, failed.config.clone());
        }
        self.services.tasks.request(request)?;
        let mut is_waiting = execute.awaits;
        while is_waiting {
            match outcome.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(outcome) => is_waiting = outcome.map(|()| false)?,
                Err(cause) if cause.is_timeout() => self.activity.check()?,
                Err(_) => return refuse("was dropped before it could run"),
            }
        }
        let status = format!(
            "{root} {}",
            if execute.awaits { "has run" } else { "is scheduled to run immediately" }
        );
        Listing::of(&[status]).text("status", String::clone).finish(store.now())
    }

    /// The last record of each task in the graph's last run.
    fn last_run(&self, root: &Arc<Object>) -> Result<Vec<RunRecord>> {
        let of =
            |task: &Object| self.services.tasks.history.of(task.id, &self.services.catalog.store);
        let time = of(root)?
            .iter()
            .filter(|record| record.started_at.is_some())
            .map(|record| record.scheduled_at)
            .max();
        let is_of_run =
            |record: &RunRecord| record.root == root.id && Some(record.scheduled_at) == time;
        let last = |task: &Arc<Object>| {
            of(task).map(|records| records.into_iter().rfind(is_of_run)).transpose()
        };
        members(root, &self.services.catalog.objects()).iter().filter_map(last).collect()
    }
}
