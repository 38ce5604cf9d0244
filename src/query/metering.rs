//! Counts the processor time of the tasks that DataFusion starts for the query that started them.

use std::any::Any;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::future::{BoxFuture, poll_fn};
use tidewell_storage::activity::Activity;

type Output = Box<dyn Any + Send>;

struct Meter;

/// A process has one tracer. If a program that embeds the engine has set its own, that one stays.
pub fn install() {
    let _ = set_join_set_tracer(&Meter);
}

impl JoinSetTracer for Meter {
    fn trace_future(&self, mut task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let Some(activity) = Activity::current() else { return task };
        Box::pin(poll_fn(move |context| activity.metered(|| task.as_mut().poll(context))))
    }

    fn trace_block(
        &self,
        task: Box<dyn FnOnce() -> Output + Send>,
    ) -> Box<dyn FnOnce() -> Output + Send> {
        let Some(activity) = Activity::current() else { return task };
        Box::new(move || activity.metered(task))
    }
}
