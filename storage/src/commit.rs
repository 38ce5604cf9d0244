//! Makes a set of effects durable and visible, all at one timestamp.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidewell_types::Result;

use super::counters::{Counters, Counts};
use super::directory::DataFile;
use super::log::{Frontier, Log, LogFacts, Segment, Summary};
use super::metadata::{CHANGES, Transaction, to_json};
use super::{Id, Logs, Store, Timestamp, Written, dropped};

/// A small fact that commits with rows, such as a definition or an offset. Each belongs to an
/// object and goes when that does. It is stored as JSON, so its kind and fields keep their names.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// Effects, which happen in the order in which they were added.
#[derive(Default)]
pub struct Commit(Vec<Effect>);

enum Effect {
    CreateLog(Id, LogFacts),
    Remove(Id),
    MarkDropped { table: Id, is_dropped: bool },
    Summarise { table: Id, time: Timestamp, written: Written, replaced: Option<Timestamp> },
    Delete { owner: Id, kind: &'static str, key: String },
    Append { table: Id, written: Written, frontier: Option<Frontier> },
    Rewrite { table: Id, old: Vec<Arc<Segment>>, new: Written, since: Timestamp },
    Put { owner: Id, kind: &'static str, key: String, value: String },
    Clear { owner: Id, kind: &'static str },
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn create_log(&mut self, table: Id) {
        self.copy_log(table, LogFacts::default());
    }

    pub(super) fn copy_log(&mut self, table: Id, facts: LogFacts) {
        self.0.push(Effect::CreateLog(table, facts));
    }

    /// A dropped table's log is kept as it is, and a write that was under way fails.
    pub fn mark_dropped(&mut self, table: Id, is_dropped: bool) {
        self.0.push(Effect::MarkDropped { table, is_dropped });
    }

    pub(super) fn summarise(
        &mut self,
        table: Id,
        time: Timestamp,
        written: Written,
        replaced: Option<Timestamp>,
    ) {
        self.0.push(Effect::Summarise { table, time, written, replaced });
    }

    /// Removes an object's records, and its log if it has one.
    pub fn remove(&mut self, object: Id) {
        self.0.push(Effect::Remove(object));
    }

    /// Adds changes at the commit's own time.
    pub fn append(&mut self, table: Id, written: Written) {
        if !written.segments.is_empty() {
            self.0.push(Effect::Append { table, written, frontier: None });
        }
    }

    /// Adds changes at their log's new frontier, or at their own times if they were written with those.
    pub fn publish(&mut self, table: Id, written: Written, frontier: impl Into<Frontier>) {
        self.0.push(Effect::Append { table, written, frontier: Some(frontier.into()) });
    }

    /// Puts `new` in the place of a run of changes. The log forgets its states before `since`.
    pub(super) fn rewrite(
        &mut self,
        table: Id,
        old: &[Arc<Segment>],
        new: Written,
        since: Timestamp,
    ) {
        self.0.push(Effect::Rewrite { table, old: old.to_vec(), new, since });
    }

    pub fn put<R: Record>(&mut self, owner: Id, key: &str, record: &R) {
        let (key, value) = (key.to_owned(), to_json(record));
        self.0.push(Effect::Put { owner, kind: R::KIND, key, value });
    }

    pub fn delete<R: Record>(&mut self, owner: Id, key: &str) {
        self.0.push(Effect::Delete { owner, kind: R::KIND, key: key.to_owned() });
    }

    /// Removes all of an object's records of one kind.
    pub fn clear<R: Record>(&mut self, owner: Id) {
        self.0.push(Effect::Clear { owner, kind: R::KIND });
    }

    /// Removes the changes that it would add to a table.
    pub fn take_appends(&mut self, from: Id) -> Vec<Written> {
        let appends = self.0.extract_if(
            ..,
            |effect| matches!(effect, Effect::Append { table, .. } if *table == from),
        );
        appends
            .filter_map(|effect| {
                if let Effect::Append { written, .. } = effect { Some(written) } else { None }
            })
            .collect()
    }

    /// A record's value after this commit, or `None` if the commit neither puts nor clears it.
    pub fn record<R: Record>(&self, of: Id, named: &str) -> Option<Option<R>> {
        self.0.iter().rev().find_map(|effect| match effect {
            Effect::Put { owner, kind, key, value }
                if (*owner, *kind, key.as_str()) == (of, R::KIND, named) =>
            {
                Some(serde_json::from_str(value).ok())
            }
            Effect::Clear { owner, kind } if (*owner, *kind) == (of, R::KIND) => Some(None),
            _ => None,
        })
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

/// What a commit has done so far, which becomes visible only once it is durable.
struct Draft<'a> {
    time: Timestamp,
    counters: &'a Counters,
    before: Arc<Logs>,
    /// `None` for a log that is removed.
    changed: BTreeMap<Id, Option<Log>>,
    added: Vec<Arc<Segment>>,
    removed: Vec<Arc<Segment>>,
}

impl Store {
    /// Returns once every effect is synced.
    pub fn commit(&self, commit: Commit) -> Result<Timestamp> {
        let mut metadata = self.metadata.lock();
        let (before, (time, lease)) = {
            let mut current = self.current.lock();
            (current.logs.clone(), current.timeline.begin_commit())
        };
        let mut draft = Draft {
            time,
            counters: &self.counters,
            before,
            changed: BTreeMap::new(),
            added: Vec::new(),
            removed: Vec::new(),
        };
        let mut in_doubt = Vec::new();
        let outcome = metadata.transact(|transaction| {
            commit.0.into_iter().try_for_each(|effect| draft.apply(effect, transaction))?;
            for (id, log) in &draft.changed {
                log.iter().try_for_each(|log| transaction.put_log(*id, &log.facts))?;
            }
            transaction.set_lease(lease)?;
            transaction.set_next_id(self.next_id.load(Ordering::Relaxed))?;
            // A sync that reports failure may have happened, so from here the files must stay.
            files(&draft.added).for_each(DataFile::list);
            in_doubt.extend(
                draft.added.iter().filter(|segment| segment.data.file().is_some()).cloned(),
            );
            Ok(())
        });

        let mut current = self.current.lock();
        current.timeline.end_commit(outcome.is_ok().then_some((time, lease)));
        outcome.inspect_err(|_| current.in_doubt.append(&mut in_doubt))?;
        draft.removed.append(&mut current.in_doubt);
        files(&draft.removed).for_each(DataFile::unlist);
        let logs = Arc::make_mut(&mut current.logs);
        for (id, log) in draft.changed {
            let old = logs.remove(&id);
            if let Some(log) = log {
                log.advance_frontier(old.map(|old| old.reached()).unwrap_or_default());
                logs.insert(id, Arc::new(log));
            }
        }
        drop(current);
        self.subscribers.lock().retain(|subscriber| {
            !subscriber.try_send(()).is_err_and(|error| error.is_disconnected())
        });
        self.change_signal.send_replace(());
        Ok(time)
    }
}

pub(super) fn files(segments: &[Arc<Segment>]) -> impl Iterator<Item = &DataFile> {
    segments.iter().filter_map(|segment| segment.data.file())
}

impl Draft<'_> {
    fn log(&mut self, table: Id) -> Result<&mut Log> {
        let copy = |old: &Arc<Log>| Log {
            facts: old.facts.with_frontier(old.reached()),
            changes: old.changes.clone(),
            summaries: old.summaries.clone(),
            ..Log::default()
        };
        let log = self.changed.entry(table).or_insert_with(|| self.before.get(&table).map(copy));
        log.as_mut().ok_or_else(dropped)
    }

    fn apply(&mut self, effect: Effect, transaction: &Transaction) -> Result<()> {
        match effect {
            Effect::CreateLog(table, facts) => drop(self.changed.insert(
                table,
                Some(Log { facts: LogFacts { created: self.time, ..facts }, ..Log::default() }),
            )),
            Effect::MarkDropped { table, is_dropped } => {
                self.log(table)?.facts.is_dropped = is_dropped
            }
            Effect::Remove(object) => {
                let segments: Vec<_> =
                    self.log(object).iter().flat_map(|log| log.segments()).cloned().collect();
                self.removed.extend(segments);
                self.changed.insert(object, None);
                self.counters.forget(object);
                transaction.remove_owner(object)?;
            }
            Effect::Append { table, written, frontier } => {
                self.append(table, written, frontier, transaction)?
            }
            Effect::Rewrite { table, old, new, since } => {
                self.unlist(table, CHANGES, &old, transaction)?;
                let added = self.list(table, CHANGES, new, transaction)?;
                let log = self.log(table)?;
                let start = old
                    .first()
                    .map(|first| log.changes.iter().position(|segment| segment.id == first.id));
                let start = start.unwrap_or(Some(0)).ok_or_else(dropped)?;
                log.changes.splice(start..start + old.len(), added);
                log.facts.since = log.facts.since.max(since);
                self.remove_summaries(table, |time| time < since, transaction)?;
            }
            Effect::Summarise { table, time, written, replaced } => {
                self.remove_summaries(table, |old| Some(old) == replaced, transaction)?;
                transaction.add_summary(table, time)?;
                let segments = self.list(table, time, written, transaction)?;
                let summaries = Arc::make_mut(&mut self.log(table)?.summaries);
                let position = summaries.partition_point(|summary| summary.time < time);
                summaries.insert(position, Arc::new(Summary { time, segments }));
            }
            Effect::Put { owner, kind, key, value } => {
                transaction.put_record(owner, kind, &key, self.time, &value)?
            }
            Effect::Delete { owner, kind, key } => transaction.remove_record(owner, kind, &key)?,
            Effect::Clear { owner, kind } => transaction.remove_records(owner, kind)?,
        }
        Ok(())
    }

    fn append(
        &mut self,
        table: Id,
        mut written: Written,
        frontier: Option<Frontier>,
        transaction: &Transaction,
    ) -> Result<()> {
        let time = frontier.map_or(self.time, |frontier| frontier.time);
        let counters = self.counters;
        let log = &mut self.log(table)?.facts;
        if log.is_dropped {
            return Err(dropped());
        }
        counters.number(table, log, &mut written);
        *log = log.with_frontier(log.stored_frontier().max(frontier.unwrap_or_default()));
        if log.first_frontier == 0 {
            log.first_frontier = log.frontier;
        }
        for Segment { facts, .. } in &mut written.segments {
            if !written.hidden.times {
                (facts.first_time, facts.last_time) = (time, time);
            }
            log.last_change = facts.last_time;
            log.rows = log.rows.saturating_add(facts.net_rows);
            if facts.retractions > 0 {
                log.last_retraction = time;
            }
        }
        let counts = counters.take(table, log, Counts::default());
        (log.next_row_id, log.serials) = (counts.row_ids, counts.serials);
        let added = self.list(table, CHANGES, written, transaction)?;
        self.log(table)?.changes.extend(added);
        Ok(())
    }

    fn remove_summaries(
        &mut self,
        table: Id,
        should_remove: impl Fn(Timestamp) -> bool,
        transaction: &Transaction,
    ) -> Result<()> {
        let summaries = Arc::make_mut(&mut self.log(table)?.summaries);
        for summary in
            summaries.extract_if(.., |summary| should_remove(summary.time)).collect::<Vec<_>>()
        {
            self.unlist(table, summary.time, &summary.segments, transaction)?;
            transaction.remove_summary(table, summary.time)?;
        }
        Ok(())
    }

    fn list(
        &mut self,
        table: Id,
        summary: Timestamp,
        written: Written,
        transaction: &Transaction,
    ) -> Result<Vec<Arc<Segment>>> {
        let segments: Vec<_> = written.segments.into_iter().map(Arc::new).collect();
        segments.iter().try_for_each(|segment| transaction.add_segment(table, summary, segment))?;
        self.added.extend_from_slice(&segments);
        Ok(segments)
    }

    fn unlist(
        &mut self,
        table: Id,
        summary: Timestamp,
        segments: &[Arc<Segment>],
        transaction: &Transaction,
    ) -> Result<()> {
        segments
            .iter()
            .try_for_each(|segment| transaction.remove_segment(table, summary, segment.id))?;
        self.removed.extend_from_slice(segments);
        Ok(())
    }
}
