//! Keeps a log quick to read and frees its expired history, by merging and summarising.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use tidewell_types::Result;

use super::log::{Data, Log, Segment};
use super::tiers::Merge;
use super::{Batches, Commit, HiddenColumns, Id, LATEST, Part, Rows, Store, Timestamp, Written};

/// Fewer retractions than this are cheaper to read past than to remove.
const TOLERATED_RETRACTIONS: u64 = 1024;
/// Fewer rows than this are cheaper to read than to put in order.
const TOLERATED_UNCLUSTERED_ROWS: u64 = 1 << 15;
/// A summary is kept for time travel if it saves reading this many changes.
const SUMMARY_SPACING: u64 = 1 << 18;

/// A log, with what is needed to rewrite it. All the fields must be from one moment, since an older
/// layout would drop the values of a newer column.
pub struct Rewritable<'a> {
    pub table: Id,
    pub log: Arc<Log>,
    pub layout: SchemaRef,
    pub has_row_ids: bool,
    pub clustering: Option<Clustering<'a>>,
    /// Gives the contents at a time, if they are at hand without summing the log.
    pub in_memory: Option<&'a dyn Fn(Timestamp) -> Option<Batches<Rows>>>,
    /// It is called after each batch, and may wait for more urgent work.
    pub pause: &'a dyn Fn(),
}

pub struct Clustering<'a> {
    /// Distinguishes this clustering key from the table's earlier ones.
    pub stamp: u32,
    pub keys: &'a dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>>,
}

/// The most urgent piece of upkeep that a log needs.
pub struct CompactionJob(JobKind);

enum JobKind {
    /// Drop what comes before the summary at this time.
    Expire(Timestamp),
    /// The same, and leave no file that has a row which was deleted by then.
    Erase(Timestamp),
    Summarise {
        time: Timestamp,
        reorders_all: bool,
    },
    Merge(Merge),
}

impl Log {
    pub fn merge_job(&self, now: Timestamp) -> Option<CompactionJob> {
        self.next_merge(now).map(JobKind::Merge).map(CompactionJob)
    }

    /// The most urgent job but for merges, given that no state before `horizon` is wanted any more.
    pub fn compaction_job(
        &self,
        horizon: Timestamp,
        clustered_by: Option<u32>,
    ) -> Option<CompactionJob> {
        let expired = self.summary_at(horizon).map(|summary| summary.time).filter(|time| {
            self.summaries[0].time < *time
                || self.changes.front().is_some_and(|first| first.facts.first_time <= *time)
        });
        let summary = || {
            let time = if self.is_slow_to_read(clustered_by) {
                self.last_change()
            } else {
                let is_overdue = self.overdue_at(horizon).is_some_and(|time| time <= horizon);
                is_overdue.then(|| horizon.min(self.facts.last_change))
            };
            time.map(|time| JobKind::Summarise { time, reorders_all: false })
        };
        expired.map(JobKind::Expire).or_else(summary).map(CompactionJob)
    }

    /// For a log that has no job at `horizon`, the first horizon at which it may have one.
    pub fn next_horizon(&self, horizon: Timestamp) -> Option<Timestamp> {
        let mut summaries = self.summaries.iter().map(|summary| summary.time);
        summaries.find(|time| *time > horizon).into_iter().chain(self.overdue_at(horizon)).min()
    }

    /// The next step in removing the rows that were deleted by `time`, with the history that has them. One
    /// step sums the log at that time, and the next drops what comes before.
    pub fn erasure(&self, time: Timestamp) -> Option<CompactionJob> {
        let is_summed = self.summary_at(time).is_some_and(|summary| summary.time == time);
        let kind = if is_summed {
            JobKind::Erase(time)
        } else {
            JobKind::Summarise { time, reorders_all: false }
        };
        let has_retractions = self.between(0, time).any(|segment| segment.facts.retractions > 0);
        (time > self.facts.since && has_retractions).then_some(CompactionJob(kind))
    }

    /// Puts all rows in the order of the clustering key, as far as they fit in memory together.
    pub fn reclustering(&self) -> Option<CompactionJob> {
        self.last_change()
            .map(|time| CompactionJob(JobKind::Summarise { time, reorders_all: true }))
    }

    /// The thresholds grow with the table, so a row is rewritten a constant number of times on
    /// average.
    fn is_slow_to_read(&self, clustered_by: Option<u32>) -> bool {
        let summary = self.summary_at(LATEST);
        let base = summary.map_or(0, |summary| summary.time);
        // Skip a merged segment that starts before the summary, since its counts include older
        // changes.
        let changes = self.between(base, LATEST).filter(|segment| segment.facts.first_time > base);
        let (mut rows, mut retractions, mut unclustered) = (0, 0, 0);
        for segment in summary.iter().flat_map(|summary| &summary.segments).chain(changes) {
            rows += segment.facts.rows;
            retractions += segment.facts.retractions;
            if clustered_by.is_some() && segment.facts.clustered_by != clustered_by {
                unclustered += segment.facts.rows;
            }
        }
        retractions >= TOLERATED_RETRACTIONS.max(rows / 4)
            || unclustered >= TOLERATED_UNCLUSTERED_ROWS.max(rows / 16)
    }

    /// The horizon that deleted rows will have outlived by so long that rewriting their files is a
    /// small share of the time: 10 seconds, and up to an hour for a large table.
    fn overdue_at(&self, horizon: Timestamp) -> Option<Timestamp> {
        let base = self.summary_at(horizon).map_or(0, |summary| summary.time);
        let grace =
            (self.rows().max(0) as u64).saturating_mul(100).clamp(10_000_000, 3_600_000_000);
        (self.facts.last_retraction > base).then_some(())?;
        let first = self.between(base, LATEST).find(|segment| segment.facts.retractions > 0)?;
        Some(first.facts.first_time.max(base + 1) + grace)
    }

    /// The last summary, if one at `time` would leave it of little use.
    fn redundant_summary(&self, time: Timestamp) -> Option<Timestamp> {
        let last = self.summary_at(time)?.time;
        let before = self.summary_at(last - 1).map_or(0, |summary| summary.time);
        let saved: u64 = self.between(before, last).map(|segment| segment.facts.rows).sum();
        (last == time || last > self.facts.since && saved < SUMMARY_SPACING).then_some(last)
    }
}

impl Store {
    /// Only one thread may do this for a table at a time.
    pub fn compact(
        &self,
        target: &Rewritable,
        CompactionJob(compaction_job): CompactionJob,
    ) -> Result<()> {
        let (table, log, mut commit) = (target.table, &target.log, Commit::default());
        match compaction_job {
            JobKind::Expire(time) => self.expire(target, time, &mut commit)?,
            JobKind::Erase(time) => {
                let later = log.between(time, LATEST);
                for old in later.filter(|it| matches!(it.data, Data::FileWithGaps(..))) {
                    let copy = self.merged(target, &[Part::new(old, 0, LATEST)], true)?;
                    commit.rewrite(table, std::slice::from_ref(old), copy, 0);
                }
                self.expire(target, time, &mut commit)?;
            }
            JobKind::Summarise { time, reorders_all } => {
                commit.summarise(
                    table,
                    time,
                    self.summary(target, time, reorders_all)?,
                    log.redundant_summary(time),
                );
            }
            JobKind::Merge(Merge { run, is_last }) => {
                let parts = Part::gather(run.iter().map(|segment| Part::new(segment, 0, LATEST)));
                commit.rewrite(table, &run, self.merged(target, &parts, is_last)?, 0);
            }
        }
        self.commit(commit).map(drop)
    }

    fn expire(&self, target: &Rewritable, time: Timestamp, commit: &mut Commit) -> Result<()> {
        let old = Vec::from_iter(target.log.between(0, time).cloned());
        let later = old.iter().filter(|segment| segment.facts.last_time > time);
        let rest: Vec<Part> = later.map(|segment| Part::new(segment, time, LATEST)).collect();
        commit.rewrite(target.table, &old, self.merged(target, &rest, false)?, time);
        Ok(())
    }

    /// Gives the new table `clone` the contents that `source` had at `time`. They share their files,
    /// but for the few that also hold changes from outside the span that is wanted.
    pub fn clone_log(
        &self,
        source: &Rewritable,
        time: Timestamp,
        clone: Id,
        commit: &mut Commit,
    ) -> Result<()> {
        let summary = source.log.summary_at(time);
        let (base, mut changes) = (summary.map_or(0, |summary| summary.time), Written::default());
        for part in source.log.between(base, time).map(|segment| Part::new(segment, base, time)) {
            match part.whole_segment() {
                Some(segment) => changes.segments.push(Segment::clone(segment)),
                None => changes.segments.extend(self.merged(source, &[part], false)?.segments),
            }
        }
        let summed = summary
            .iter()
            .flat_map(|summary| &summary.segments)
            .map(|segment| Segment::clone(segment));
        let summed = Written { segments: summed.collect(), ..Written::default() };
        let mut facts = source.log.facts;
        facts.rows = summed
            .segments
            .iter()
            .chain(&changes.segments)
            .map(|segment| segment.facts.net_rows)
            .sum();
        let listed =
            summed.segments.iter().chain(&changes.segments).map(|segment| segment.facts.last_time);
        facts.last_change = listed.fold(base, Timestamp::max);
        // For a past time, the only known frontier is that of the last change before it.
        facts.frontier = Some(source.log.frontier())
            .filter(|frontier| *frontier <= time)
            .unwrap_or(facts.last_change.max(source.log.facts.first_frontier));
        facts.frozen_at =
            Some(source.log.frozen_at()).filter(|frozen_at| *frozen_at < facts.frontier);
        facts.last_retraction = facts.last_retraction.min(facts.last_change);
        facts.since = base;
        commit.copy_log(clone, facts);
        if summary.is_some() {
            commit.summarise(clone, base, summed, None);
        }
        commit.rewrite(clone, &[], changes, 0);
        Ok(())
    }

    /// The same changes, with their ids and times, in as few segments as will hold them.
    fn merged(&self, target: &Rewritable, parts: &[Part], to_file: bool) -> Result<Written> {
        let hidden = HiddenColumns { diffs: true, ids: target.has_row_ids, times: true };
        let writer = self.writer(&target.layout, hidden);
        let mut writer = if to_file { writer.never_inline() } else { writer };
        for rows in parts.iter().flat_map(|part| part.read(&target.layout, hidden)) {
            writer.push(rows?)?;
            (target.pause)();
        }
        writer.finish()
    }
}
