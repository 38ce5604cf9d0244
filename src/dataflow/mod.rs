//! Standing differential dataflows, one for each dynamic table.
//!
//! The engine holds a [`Dataflow`] handle and speaks to the workers through [`protocol`]. Each
//! worker builds the plan's [`operators`] with [`render`], reads its share of the changes straight
//! from storage, and keeps its share of the result in an [`output`] arrangement.

mod arrangement;
mod chunk;
mod operators;
mod output;
mod pool;
mod protocol;
mod reader;
mod render;
mod row;
mod worker;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use parking_lot::Mutex;
use pool::Pool;
pub use protocol::Feed;
use protocol::{Answer, Command, DataflowId, Read};
use row::{Codec, Row};
use tidewell_sql::plan::Plan;

use crate::error::{Error, Result};
use crate::storage::{Rows, Timestamp};

pub struct Workers {
    /// `None` once the engine is shutting down.
    pool: Mutex<Option<Arc<Pool>>>,
    next_id: AtomicU64,
}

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

impl Workers {
    pub fn start(count: usize) -> Result<Self> {
        Ok(Self {
            pool: Mutex::new(Some(Arc::new(Pool::start(count)?))),
            next_id: AtomicU64::new(0),
        })
    }

    /// Builds a dataflow, whose first refresh must be at `start`.
    pub fn install(&self, plan: Plan, start: Timestamp) -> Result<Dataflow> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let dataflow = Dataflow { pool: self.running_pool()?, id, plan: Arc::new(plan) };
        dataflow.ask(|_| Command::Install { plan: dataflow.plan.clone(), start })?;
        Ok(dataflow)
    }

    /// A worker's panic costs a new pool, on which each table builds its dataflow again.
    fn running_pool(&self) -> Result<Arc<Pool>> {
        let mut pool = self.pool.lock();
        let pool = pool.as_mut().ok_or_else(Error::shutting_down)?;
        if pool.is_stopped() {
            pool.stop();
            *pool = Arc::new(Pool::start(pool.size())?);
        }
        Ok(pool.clone())
    }

    /// Fails the refreshes that are running, and all later ones.
    pub fn stop(&self) {
        if let Some(pool) = self.pool.lock().take() {
            pool.stop();
        }
    }
}

impl Dataflow {
    pub fn is_running(&self) -> bool {
        !self.pool.is_stopped()
    }

    /// Feeds changes at `time` and waits for their effect. After an error, drop the dataflow.
    pub fn refresh(&self, time: Timestamp, mut feeds: Vec<Feed>) -> Result<Refreshed> {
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
        for answer in self.ask(command)? {
            match answer {
                Answer::Rows(rows) => changes.extend(rows),
                Answer::RowFailed(error) | Answer::Broken(error) => failures.push(error),
                Answer::Expired => unreachable!("a dataflow lives as long as its handle"),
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
        let answers =
            self.ask(|_| Command::Read(read.clone()))?.into_iter().map(|answer| match answer {
                Answer::Rows(rows) => Some(rows),
                _ => None,
            });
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

    fn ask(&self, command: impl FnMut(usize) -> Command) -> Result<Vec<Answer>> {
        self.pool.gather(&self.pool.send(self.id, command))
    }
}

impl Drop for Dataflow {
    fn drop(&mut self) {
        self.pool.send(self.id, |_| Command::Drop);
    }
}
