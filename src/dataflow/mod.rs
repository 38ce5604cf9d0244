//! Standing differential dataflows, one for each dynamic table.
//!
//! The engine holds a [`Dataflow`] handle and speaks to the workers through [`protocol`]. Each
//! worker builds the plan's [`operators`] with [`render`], reads its share of the changes straight
//! from storage, and keeps its share of the result in an [`output`] arrangement.

mod arrangement;
mod chunk;
mod halt;
mod lanes;
mod operators;
mod output;
mod pool;
mod profile;
mod protocol;
mod reader;
mod render;
mod row;
mod worker;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
pub use lanes::Workers;
use pool::Pool;
pub use profile::Measures;
pub use protocol::Feed;
use protocol::{Answer, Command, DataflowId, Read};
use row::{Codec, Row};
use tidewell_sql::plan::Plan;

use crate::activity::Activity;
use crate::error::{Error, Result};
use crate::storage::{Rows, Timestamp};

/// How long a reader waits for workers that are busy, before it turns to storage.
const READ_PATIENCE: Duration = Duration::from_millis(200);

/// Dropping the handle drops the dataflow.
pub struct Dataflow {
    pool: Arc<Pool>,
    id: DataflowId,
    pub plan: Arc<Plan>,
}

pub enum Refreshed {
    /// The net change since the last [`Dataflow::publish`].
    Changes(Vec<Rows>),
    /// A row cannot be evaluated. A later refresh that retracts the row will succeed.
    RowFailed(Error),
}

/// A condition that a column equals a value, which is an array of one.
pub type Equality = (usize, ArrayRef);

impl Dataflow {
    fn install(
        pool: Arc<Pool>,
        id: DataflowId,
        plan: Arc<Plan>,
        start: Timestamp,
        activity: &Activity,
    ) -> Result<Self> {
        let dataflow = Self { pool, id, plan };
        dataflow.ask(activity, |_| Command::Install { plan: dataflow.plan.clone(), start })?;
        Ok(dataflow)
    }

    pub fn is_running(&self) -> bool {
        !self.pool.is_stopped()
    }

    /// Feeds changes at `time` and waits for their effect. After an error, drop the dataflow.
    pub fn refresh(
        &self,
        time: Timestamp,
        mut feeds: Vec<Feed>,
        activity: &Activity,
    ) -> Result<Refreshed> {
        activity.rows_to_read.add(feeds.iter().map(|feed| feed.part.rows()).sum());
        feeds.sort_by_key(|feed| Reverse(feed.part.rows()));
        let mut shares = vec![(0, Vec::new()); self.pool.size()];
        for feed in feeds {
            if let Some((rows, share)) = shares.iter_mut().min_by_key(|(rows, _)| *rows) {
                *rows += feed.part.rows();
                share.push(feed);
            }
        }
        let (mut changes, mut failures) = (Vec::new(), Vec::new());
        let command =
            |worker: usize| Command::Refresh { time, feeds: std::mem::take(&mut shares[worker].1) };
        for answer in self.ask(activity, command)? {
            match answer {
                Answer::Rows(rows) => changes.extend(rows),
                Answer::RowFailed(error) | Answer::Broken(error) => failures.push(error),
                _ => unreachable!("a refresh has no other answer while its handle lives"),
            }
        }
        let first = failures.into_iter().min_by(|one, other| one.message().cmp(other.message()));
        Ok(first.map_or(Refreshed::Changes(changes), Refreshed::RowFailed))
    }

    pub fn publish(&self, time: Timestamp) {
        self.pool.send(self.id, |_| Command::Publish { time });
    }

    /// The contents at a published `time`, with counts as diffs, or `None` if that time has been
    /// compacted away. `equalities` and `limit` only save work: the caller must still apply them.
    pub fn read(
        &self,
        time: Timestamp,
        columns: &[usize],
        equalities: &[Equality],
        limit: Option<usize>,
    ) -> Result<Option<Vec<Rows>>> {
        let (prefix, used) = self.prefix(equalities)?;
        let limit = limit.filter(|_| used == equalities.len());
        let read = Read { time, prefix, columns: columns.to_vec(), limit };
        let answers = self.pool.send(self.id, |_| Command::Read(read.clone()));
        let answers =
            self.pool.gather(&answers, &Activity::default(), READ_PATIENCE)?.into_iter().map(
                |answer| match answer {
                    Answer::Rows(rows) => Some(rows),
                    _ => None,
                },
            );
        Ok(answers.collect::<Option<Vec<_>>>().map(|shares| shares.concat()))
    }

    /// What all rows that pass start with, and how many of the equalities that takes care of.
    fn prefix(&self, equalities: &[Equality]) -> Result<(Row, usize)> {
        let schema = self.plan.schema();
        let mut values: Vec<_> =
            schema.fields().iter().map(|f| new_null_array(f.data_type(), 1)).collect();
        let mut known = output::stored_order(&self.plan);
        let count = known.iter().map_while(|column| {
            // Floats can be equal and differ in their bits.
            let is_usable =
                |(c, value): &&Equality| c == column && *value.data_type() != DataType::Float64;
            values[*column] = equalities.iter().find(is_usable)?.1.clone();
            Some(())
        });
        let count = count.count();
        known.truncate(count);
        Ok((Row::new(Codec::new(schema, known)?.encode(&values).row(0)), count))
    }

    /// The measures of each node and then of the result, summed over the workers.
    pub fn profile(&self, of_last_refresh: bool, activity: &Activity) -> Result<Vec<Measures>> {
        let mut sums = vec![Measures::default(); self.plan.nodes.len() + 1];
        for answer in self.ask(activity, |_| Command::Profile { of_last_refresh })? {
            if let Answer::Profile(share) = answer {
                sums.iter_mut().zip(share).for_each(|(sum, measures)| *sum += measures);
            }
        }
        Ok(sums)
    }

    fn ask(
        &self,
        activity: &Activity,
        command: impl FnMut(usize) -> Command,
    ) -> Result<Vec<Answer>> {
        self.pool.gather(&self.pool.send(self.id, command), activity, Duration::MAX)
    }
}

impl Drop for Dataflow {
    fn drop(&mut self) {
        self.pool.send(self.id, |_| Command::Drop);
    }
}
