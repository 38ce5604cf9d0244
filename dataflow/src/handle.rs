//! A dataflow as the engine holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tidewell_sql::plan::Plan;
use tidewell_storage::activity::Activity;
use tidewell_storage::{Batches, LATEST, Rows, Timestamp};
use tidewell_types::{Error, Result};

use crate::build_context::SavedState;
use crate::checkpoint::Unsaved;
use crate::feeding::shared_out;
use crate::lanes::Workers;
use crate::operators::Failures;
use crate::output;
use crate::pool::Pool;
use crate::profile::OperatorMetrics;
use crate::protocol::{Answer, Command, DataflowId, Feed, RefreshContext};
use crate::resources::Resources;
use crate::snapshot::{ArrangedRows, Equality, IndexView, Snapshot};
use crate::sorter::net;
use crate::spool::{Spool, Spooled};
use crate::streaming::{Contents, Directly, KeyTables, Pipeline, SmallSides};

/// Dropping the handle drops the dataflow.
pub struct Dataflow {
    /// The id of the [`Workers`] that it is on.
    pub workers: u64,
    pub(crate) resources: Arc<Resources>,
    /// It has either workers, or what it needs to run without them.
    pub(crate) pool: Option<Arc<Pool>>,
    directly: Option<Mutex<Directly>>,
    /// For the work that is done on the caller's thread.
    pipeline: Option<Arc<Pipeline>>,
    small_sides: Option<Mutex<SmallSides>>,
    /// For a write-only plan, with its output since it was last published.
    spool: Option<(Spool, Mutex<Spooled>)>,
    id: DataflowId,
    pub plan: Arc<Plan>,
    output: Mutex<Published>,
    /// The rows that its inputs had when it was built, and those that it has been fed.
    input_rows: (u64, AtomicU64),
    pub(crate) unsaved: Mutex<Unsaved>,
}

/// What a dataflow is built from.
pub struct DataflowSpec {
    pub plan: Arc<Plan>,
    /// For an index, the columns by which its output is arranged.
    pub index_key: Option<Vec<usize>>,
    /// The time of its first refresh, or the time that `saved` is restored at.
    pub start: Timestamp,
    pub saved: Option<SavedState>,
    /// A write-only plan needs one, and no other has any.
    pub spool: Option<Spool>,
    /// The rows that its inputs have.
    pub input_rows: u64,
}

struct Published {
    /// As of the last refresh, which may be ahead of `time`.
    snapshot: Snapshot,
    time: Option<Timestamp>,
    /// The earliest time that can be read.
    since: Timestamp,
}

pub enum Refreshed {
    /// The net change since the last [`Dataflow::publish`].
    Changes(Changes),
    /// A row cannot be evaluated. A later refresh that retracts the row will succeed.
    RowFailed(Error),
}

pub enum Changes {
    Arranged(ArrangedRows),
    /// They are all insertions, or all retractions.
    Spooled(Spooled),
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Arranged(rows) => rows.is_empty(),
            Self::Spooled(rows) => rows.totals == [0, 0],
        }
    }

    pub fn all_rows(&self) -> Batches<Rows> {
        match self {
            Self::Arranged(rows) => rows.all_rows(),
            Self::Spooled(rows) => rows.all_rows(),
        }
    }
}

impl Dataflow {
    pub(crate) fn install(
        workers: &Workers,
        pool: Option<Arc<Pool>>,
        id: DataflowId,
        spec: DataflowSpec,
        activity: &Activity,
    ) -> Result<Self> {
        let DataflowSpec { plan, index_key, start, saved, spool, input_rows } = spec;
        assert_eq!(plan.is_write_only, spool.is_some());
        let (layout, resources) =
            (output::layout(&plan, index_key.as_deref())?, workers.resources.clone());
        let snapshot = Snapshot { schema: plan.schema().clone(), layout, shares: Arc::default() };
        let has_lookups = plan.lookups().next().is_some();
        let pipeline = (has_lookups || pool.is_none()).then(|| Pipeline::new(&plan)).transpose()?;
        let directly = pipeline.clone().zip(spool.clone()).filter(|_| pool.is_none()).map(
            |(pipeline, spool)| {
                Directly {
                    pipeline,
                    spool,
                    settings: resources.settings,
                    failures: Failures::default(),
                }
                .into()
            },
        );
        let small_sides = (pipeline.clone().filter(|_| has_lookups))
            .map(|pipeline| SmallSides::new(pipeline, resources.clone(), saved.is_some()).into());
        let dataflow = Self {
            workers: workers.id,
            resources,
            pool,
            directly,
            pipeline,
            small_sides,
            spool: spool.clone().map(|spool| (spool, Mutex::default())),
            id,
            plan,
            output: Mutex::new(Published { snapshot, time: None, since: LATEST }),
            input_rows: (input_rows, 0.into()),
            unsaved: Mutex::default(),
        };
        dataflow.ask(activity, |_| Command::Install {
            plan: dataflow.plan.clone(),
            start,
            index_key: index_key.clone(),
            saved: saved.clone(),
            spool: spool.clone(),
        })?;
        if saved.is_some() {
            let context = RefreshContext { time: start, ..RefreshContext::default() };
            dataflow.refresh(&context, Vec::new(), &|_, _, _| Ok(Vec::new()), activity)?;
            dataflow.publish(start);
            dataflow.unsaved.lock().note_saved(Default::default());
        }
        Ok(dataflow)
    }

    pub(crate) fn input_rows(&self) -> u64 {
        self.input_rows.0.max(self.input_rows.1.load(Ordering::Relaxed))
    }

    pub fn is_running(&self) -> bool {
        self.pool.as_ref().is_none_or(|pool| !pool.is_stopped())
    }

    /// Feeds changes at the context's time and waits for their effect. After an error, drop the
    /// dataflow. Only a plan with lookups asks for `contents`.
    pub fn refresh(
        &self,
        context: &RefreshContext,
        mut feeds: Vec<Feed>,
        contents: Contents,
        activity: &Activity,
    ) -> Result<Refreshed> {
        let count = |feeds: &[Feed]| feeds.iter().map(|feed| feed.part.rows()).sum();
        let (rows, mut tables, mut failures) = (count(&feeds), Arc::default(), Vec::new());
        self.input_rows.1.fetch_add(rows, Ordering::Relaxed);
        self.pipeline.iter().for_each(|pipeline| pipeline.start_refresh());
        if let Some(mut sides) = self.small_sides.as_ref().map(Mutex::lock) {
            tables = sides.prepare(&mut feeds, contents, activity)?;
            failures.extend(sides.failures());
        }
        activity.rows_to_read.add(count(&feeds));
        let (answers, state_rows) = self.compute(context, feeds, &tables, activity)?;
        let workers = self.pool.as_ref().map_or(1, |pool| pool.size());
        let (mut changes, mut outputs) = (vec![Vec::new(); workers], vec![Vec::new(); workers]);
        let mut spool = self.spool.as_ref().map(|(spool, output)| (spool, output.lock()));
        for answer in answers {
            match (answer, &mut spool) {
                (Answer::Spooled(share), Some((spool, output))) => spool.add(output, share)?,
                (Answer::Refreshed { worker, unpublished, output, .. }, _) => {
                    (changes[worker], outputs[worker]) = (unpublished, output)
                }
                (Answer::RowFailed(error), _) => failures.push(error),
                _ => unreachable!("a refresh has no other answer while its handle lives"),
            }
        }
        self.unsaved.lock().note_refresh(rows, state_rows, rows > 0 || self.plan.reads_clock());
        if let Some(first) =
            failures.into_iter().min_by(|one, other| one.message().cmp(other.message()))
        {
            return Ok(Refreshed::RowFailed(first));
        } else if let Some((_, mut output)) = spool {
            let unpublished = output.clone();
            output.is_used = true;
            return self.netted(unpublished, activity).map(Refreshed::Changes);
        }
        let mut output = self.output.lock();
        let (old, first) = (output.snapshot.clone(), output.time.map_or(1, |time| time + 1));
        output.snapshot.shares = outputs.into();
        // Freeing batches that have been merged takes time, which readers should not wait for.
        drop(output);
        let changes = Snapshot { shares: changes.into(), ..old }.select(first..=LATEST, &[])?;
        Ok(Refreshed::Changes(Changes::Arranged(changes)))
    }

    /// Gives the workers' answers, and the rows of their state.
    fn compute(
        &self,
        context: &RefreshContext,
        feeds: Vec<Feed>,
        tables: &Arc<KeyTables>,
        activity: &Activity,
    ) -> Result<(Vec<Answer>, u64)> {
        let Some(pool) = &self.pool else {
            let mut directly = self.directly.as_ref().expect("it has no workers").lock();
            let (outputs, failure) =
                directly.refresh(feeds, (context.time, tables), self.input_rows(), activity)?;
            let answers = outputs.into_iter().map(Answer::Spooled);
            return Ok((answers.chain(failure.map(Answer::RowFailed)).collect(), 0));
        };
        let (mut shares, mut context, mut state_rows) =
            (shared_out(feeds, pool.size()), context.clone(), 0);
        for (place, view) in &context.indexes {
            context
                .loans
                .extend(view.loan.as_ref().map(|loan| (*place, (loan.id, view.columns.clone()))));
        }
        let command = |worker: usize| Command::Refresh {
            context: context.clone(),
            feeds: std::mem::take(&mut shares[worker]),
            tables: tables.clone(),
        };
        let answers = pool.ask(self.id, command, activity, |usage| {
            state_rows = usage.state.rows;
            pool.settings.check_state(usage.state.bytes)?;
            pool.settings.check_joins(usage.joined_rows, self.input_rows())
        })?;
        Ok((answers, state_rows))
    }

    fn netted(&self, changes: Spooled, activity: &Activity) -> Result<Changes> {
        if changes.has_one_sign() {
            return Ok(Changes::Spooled(changes));
        }
        let signed = changes.all_rows().map(|rows| Ok((activity.check().and(rows)?, 1)));
        net(signed, self.plan.schema(), &self.resources).map(Changes::Arranged)
    }

    /// The rows that changes to its lookups' small sides have made it read, since the last call.
    pub fn take_reread_rows(&self) -> u64 {
        self.small_sides.as_ref().map_or(0, |sides| std::mem::take(&mut sides.lock().reread_rows))
    }

    pub fn publish(&self, time: Timestamp) {
        let mut output = self.output.lock();
        // The previous state stays readable, for statements that began just before this
        // publication.
        let since = output.time.replace(time).unwrap_or(time);
        output.since = since;
        drop(output);
        match (&self.spool, &self.pool) {
            (Some((_, unpublished)), _) => *unpublished.lock() = Spooled::default(),
            (None, pool) => pool
                .iter()
                .for_each(|pool| _ = pool.send(self.id, |_| Command::Publish { time, since })),
        }
    }

    /// The contents at a published `time`, or `None` if that time has been compacted away, or they are in other
    /// processes or only in storage.
    pub fn read(&self, time: Timestamp, equalities: &[Equality]) -> Option<ArrangedRows> {
        let is_at_hand = |output: &Published| {
            output.since <= time && self.remote_pool().is_none() && !self.plan.is_write_only
        };
        let snapshot =
            Some(self.output.lock()).filter(|output| is_at_hand(output))?.snapshot.clone();
        snapshot.select(0..=time, equalities).ok()
    }

    /// Its output as an index of the columns with these ids. `time` must have just been published.
    pub fn index_view(&self, time: Timestamp, columns: Arc<[u32]>) -> IndexView {
        let loan = self.remote_pool().map(|pool| Arc::new(pool.lend(self.id, time)));
        IndexView { snapshot: self.output.lock().snapshot.clone(), columns, loan }
    }

    fn remote_pool(&self) -> Option<&Arc<Pool>> {
        self.pool.as_ref().filter(|pool| pool.is_remote)
    }

    /// Fetches the whole output, even from other processes. No refresh may be running, and the plan must not be write-only.
    pub fn fetch(&self, activity: &Activity) -> Result<ArrangedRows> {
        let share = |answer| match answer {
            Answer::Refreshed { unpublished, .. } => unpublished,
            _ => unreachable!("it was asked for its output"),
        };
        let shares = self.ask(activity, |_| Command::Output)?.into_iter().map(share).collect();
        Snapshot { shares, ..self.output.lock().snapshot.clone() }.select(0..=LATEST, &[])
    }

    /// The metrics of each node and then of the result, summed over the workers.
    pub fn profile(
        &self,
        of_last_refresh: bool,
        activity: &Activity,
    ) -> Result<Vec<OperatorMetrics>> {
        let mut sums = vec![OperatorMetrics::default(); self.plan.nodes.len() + 1];
        let own = self.pipeline.iter().map(|it| Answer::Profile(it.measures(of_last_refresh)));
        for answer in own.chain(self.ask(activity, |_| Command::Profile { of_last_refresh })?) {
            if let Answer::Profile(share) = answer {
                sums.iter_mut().zip(share).for_each(|(sum, measures)| *sum += measures);
            }
        }
        // They are locked while they load.
        for sides in self.small_sides.iter().filter_map(Mutex::try_lock) {
            sides.sizes().for_each(|(id, size)| {
                (sums[id].state_rows, sums[id].state_bytes) = (size.rows, size.bytes)
            });
        }
        if self.pool.is_none() {
            sums[self.plan.nodes.len()].rows = sums[self.plan.result()].rows;
        }
        Ok(sums)
    }

    pub(crate) fn ask(
        &self,
        activity: &Activity,
        command: impl FnMut(usize) -> Command,
    ) -> Result<Vec<Answer>> {
        self.pool
            .as_ref()
            .map_or(Ok(Vec::new()), |pool| pool.ask(self.id, command, activity, |_| Ok(())))
    }
}

impl Drop for Dataflow {
    fn drop(&mut self) {
        self.pool.iter().for_each(|pool| pool.drop_dataflow(self.id));
    }
}
