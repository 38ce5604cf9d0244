//! Makes a set of effects durable and visible, all at one timestamp.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::log::{Log, Segment};
use super::metadata::{Transaction, to_json};
use super::{Id, Logs, Store, Timestamp, Written, dropped};
use crate::error::Result;

/// A small fact that commits with rows, such as a definition or an offset. Each belongs to an
/// object and goes when that does. It is stored as JSON, so its kind and fields keep their names.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// Effects, which happen in the order in which they were added.
#[derive(Default)]
pub struct Commit(Vec<Effect>);

enum Effect {
    CreateLog(Id),
    Remove(Id),
    Append { table: Id, written: Written, frontier: Option<Timestamp> },
    Rewrite { table: Id, old: Vec<Arc<Segment>>, new: Written, since: Timestamp },
    Put { owner: Id, kind: &'static str, key: String, value: String },
    Clear { owner: Id, kind: &'static str },
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn create_log(&mut self, table: Id) {
        self.0.push(Effect::CreateLog(table));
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

    /// Adds a dynamic table's changes at its new frontier.
    pub fn publish(&mut self, table: Id, written: Written, frontier: Timestamp) {
        self.0.push(Effect::Append { table, written, frontier: Some(frontier) });
    }

    /// Puts `new` in the place of a run of segments. The log forgets its history up to `since`.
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

    /// Removes all of an object's records of one kind.
    pub fn clear<R: Record>(&mut self, owner: Id) {
        self.0.push(Effect::Clear { owner, kind: R::KIND });
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

/// What a commit has done so far, which becomes visible only once it is durable.
struct Draft {
    time: Timestamp,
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
            before,
            changed: BTreeMap::new(),
            added: Vec::new(),
            removed: Vec::new(),
        };
        let outcome = metadata.transact(|transaction| {
            commit.0.into_iter().try_for_each(|effect| draft.apply(effect, transaction))?;
            for (id, log) in &draft.changed {
                log.iter().try_for_each(|log| transaction.put_log(*id, &log.facts))?;
            }
            transaction.set_lease(lease)?;
            transaction.set_next_id(self.next_id.load(Ordering::Relaxed))?;
            // A sync that reports failure may have happened, so from here the files must stay.
            set_listed(&draft.added, true);
            Ok(())
        });

        let mut current = self.current.lock();
        current.timeline.end_commit(outcome.is_ok().then_some((time, lease)));
        outcome?;
        set_listed(&draft.removed, false);
        let logs = Arc::make_mut(&mut current.logs);
        for (id, log) in draft.changed {
            let old = logs.remove(&id);
            if let Some(log) = log {
                log.advance_frontier(old.map_or(0, |old| old.frontier()));
                logs.insert(id, Arc::new(log));
            }
        }
        drop(current);
        for bell in self.subscribers.lock().iter() {
            let _ = bell.try_send(());
        }
        Ok(time)
    }
}

fn set_listed(segments: &[Arc<Segment>], is_listed: bool) {
    segments.iter().filter_map(|segment| segment.data.file()).for_each(|f| f.set_listed(is_listed));
}

impl Draft {
    fn log(&mut self, table: Id) -> Result<&mut Log> {
        let copy = |old: &Arc<Log>| Log {
            facts: old.facts,
            segments: old.segments.clone(),
            ..Log::default()
        };
        let log = self.changed.entry(table).or_insert_with(|| self.before.get(&table).map(copy));
        log.as_mut().ok_or_else(dropped)
    }

    fn apply(&mut self, effect: Effect, transaction: &Transaction) -> Result<()> {
        match effect {
            Effect::CreateLog(table) => drop(self.changed.insert(table, Some(Log::default()))),
            Effect::Remove(object) => {
                let segments = self.log(object).map(|log| std::mem::take(&mut log.segments));
                self.unlist(segments.unwrap_or_default(), transaction)?;
                self.changed.insert(object, None);
                transaction.remove_owner(object)?;
            }
            Effect::Append { table, mut written, frontier } => {
                let time = frontier.unwrap_or(self.time);
                let log = self.log(table)?;
                log.facts.frontier = frontier.unwrap_or(log.facts.frontier);
                for Segment { facts, .. } in &mut written.segments {
                    (facts.first_time, facts.last_time) = (time, time);
                    log.facts.has_retracted |= facts.retractions > 0;
                    if !written.hidden.ids {
                        facts.first_row_id = log.facts.next_row_id;
                        log.facts.next_row_id += facts.rows as i64;
                    }
                }
                let added = self.list(table, written, transaction)?;
                self.log(table)?.segments.extend(added);
            }
            Effect::Rewrite { table, old, new, since } => {
                let added = self.list(table, new, transaction)?;
                let log = self.log(table)?;
                let start = log.segments.iter().position(|segment| segment.id == old[0].id);
                let start = start.ok_or_else(dropped)?;
                log.segments.splice(start..start + old.len(), added);
                log.facts.since = log.facts.since.max(since);
                self.unlist(old, transaction)?;
            }
            Effect::Put { owner, kind, key, value } => {
                transaction.put_record((owner, kind, &key), self.time, &value)?;
            }
            Effect::Clear { owner, kind } => transaction.remove_records(owner, kind)?,
        }
        Ok(())
    }

    fn list(
        &mut self,
        table: Id,
        written: Written,
        transaction: &Transaction,
    ) -> Result<Vec<Arc<Segment>>> {
        let segments: Vec<_> = written.segments.into_iter().map(Arc::new).collect();
        segments.iter().try_for_each(|segment| transaction.add_segment(table, segment))?;
        self.added.extend_from_slice(&segments);
        Ok(segments)
    }

    fn unlist(&mut self, segments: Vec<Arc<Segment>>, transaction: &Transaction) -> Result<()> {
        segments.iter().try_for_each(|segment| transaction.remove_segment(segment.id))?;
        self.removed.extend(segments);
        Ok(())
    }
}
