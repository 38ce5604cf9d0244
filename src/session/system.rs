//! The system's procedures.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::ScalarValue;
use tidewell_sql::binder::Arguments;
use tidewell_sql::parse;
use tidewell_sql::statement::{ObjectKind, Privilege};
use tidewell_storage::activity::CANCEL_CHECK_INTERVAL;
use tidewell_types::{Code, Error, Name, Result};

use super::Session;
use super::inspect::Given;
use crate::catalog::{Object, instant};
use crate::history::QueryId;

const MAX_RETURN_VALUE_BYTES: usize = 10_000;

impl Session {
    pub(super) fn call_system(&mut self, name: &str, arguments: Arguments) -> Result<ScalarValue> {
        let count = arguments.len();
        let given = |parameters| Given::new(name, parameters, arguments);
        let text = match name {
            "system$send_email" => {
                let parameters: &[&str] = match count {
                    2 => &["recipients", "body"],
                    3 => &["recipients", "subject", "body"],
                    _ => &["integration", "recipients", "subject", "body", "mime_type"],
                };
                return self.send_email(&given(parameters)?).map(|()| true.into());
            }
            "system$send_snowflake_notification" => {
                self.send_notification(&given(&["message", "integration"])?)?
            }
            "system$backup" => self.back_up(&given(&["directory"])?.required("directory")?)?,
            "system$cancel_query" => {
                self.cancel_query(given(&["query_id"])?.required("query_id")?.parse()?)?
            }
            "system$set_stream_offset" => {
                let given = given(&["stream", "time"])?;
                let time =
                    given.required("time").and_then(|_| given.time("time"))?.unwrap_or_default();
                self.move_stream(&given.required("stream")?, time).map(|()| instant(time))?
            }
            "system$set_return_value" => {
                self.set_return_value(given(&["value"])?.required("value")?)?
            }
            "system$task_dependents_enable" => {
                let root = self.named_with(
                    ObjectKind::Task,
                    &given(&["task"])?.required("task")?,
                    Privilege::Operate,
                )?;
                format!("{} tasks are resumed", self.resume_graph(&root)?)
            }
            "system$user_task_cancel_ongoing_executions" => {
                let task = self.named_with(
                    ObjectKind::Task,
                    &given(&["task"])?.required("task")?,
                    Privilege::Operate,
                )?;
                format!("{} runs are cancelled", self.services.tasks.cancel(task.id))
            }
            _ => self.wait(&given(&["amount", "unit"])?)?,
        };
        Ok(text.into())
    }

    /// The object that a string names.
    pub(super) fn named(&self, kind: ObjectKind, text: &str) -> Result<Arc<Object>> {
        let name = parse::name(text).map_err(|error| error.within(format!("name '{text}'")))?;
        self.require(kind, &Name { location: None, ..name }, |_| false)
    }

    pub(super) fn named_with(
        &self,
        kind: ObjectKind,
        text: &str,
        privilege: Privilege,
    ) -> Result<Arc<Object>> {
        let object = self.named(kind, text)?;
        self.rights(&self.services.catalog.objects()).require(&object, privilege).map(|()| object)
    }
    fn cancel_query(&self, id: QueryId) -> Result<String> {
        let objects = self.services.catalog.objects();
        let rights = self.rights(&objects);
        let activity = match (self.services.journal.statements.activity(id), id.as_refresh()) {
            (Some((author, _)), _) if !self.answers_for(author, &objects) => {
                return Err(rights.refusal(format!("did not start {id}")));
            }
            (Some((_, activity)), _) => Some(activity),
            (None, Some((_, table))) => {
                // A table that is being created is not in the catalog yet.
                match objects.by_id(table) {
                    Some(table) => rights.require(table, Privilege::Operate),
                    None => rights
                        .require_admin("cancel the refresh of a table that does not exist yet"),
                }?;
                self.services.refresher.activity(id)
            }
            (None, None) => None,
        };
        Ok(match activity.inspect(|activity| activity.cancel()) {
            Some(_) => format!("query [{id}] terminated."),
            None => "Identified SQL statement is not currently executing.".to_owned(),
        })
    }

    fn set_return_value(&mut self, value: String) -> Result<String> {
        if value.len() > MAX_RETURN_VALUE_BYTES {
            return Err(Error::new(
                Code::StringTooLong,
                format!("a task's return value has at most {MAX_RETURN_VALUE_BYTES} bytes"),
            ));
        }
        let job =
            self.job.as_mut().ok_or_else(|| super::jobs::outside("SYSTEM$SET_RETURN_VALUE"))?;
        Ok(job.report.return_value.insert(value).clone())
    }

    fn wait(&self, given: &Given) -> Result<String> {
        let unit = given.text("unit")?.unwrap_or_else(|| "seconds".to_owned()).to_lowercase();
        let text = format!("{} {unit}", given.required("amount")?);
        let (time, started) = (parse::duration("SYSTEM$WAIT", &text)?, Instant::now());
        while let Some(left) = time.checked_sub(started.elapsed()) {
            self.activity.check()?;
            std::thread::sleep(left.min(CANCEL_CHECK_INTERVAL));
        }
        Ok(format!("waited {text}"))
    }
}
