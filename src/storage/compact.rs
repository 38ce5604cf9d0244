//! Keeps logs short. Only one thread may compact a table at a time.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::log::Segment;
use super::writer::{SEGMENT_BYTES, SEGMENT_ROWS};
use super::{Commit, Contents, Hidden, Id, Store, Timestamp};
use crate::error::Result;

/// How many small segments make a merge worth its write.
const MERGE_WIDTH: usize = 32;
/// Fewer retractions than this are cheaper to read past than to remove.
const TOLERATED_RETRACTIONS: u64 = 1024;

impl Store {
    /// Does one round of upkeep on a log whose readers are all at `since` or later.
    pub fn compact(
        &self,
        table: Id,
        layout: &SchemaRef,
        has_row_ids: bool,
        since: Timestamp,
    ) -> Result<()> {
        self.forget_history(table, layout, has_row_ids, since)?;
        while let Some(run) = mergeable(&self.log(table)?.segments) {
            let hidden = Hidden { diffs: true, ids: has_row_ids, times: true };
            let mut writer = self.writer(layout, hidden);
            for rows in run.iter().flat_map(|segment| segment.part(0).read(layout, hidden)) {
                writer.push(rows?)?;
            }
            let mut commit = Commit::default();
            commit.rewrite(table, run, writer.finish()?, 0);
            self.commit(commit)?;
        }
        Ok(())
    }

    /// Replaces the changes up to `since` by their sum, once at least half of them cancel. Each
    /// change is thus rewritten a constant number of times on average.
    fn forget_history(
        &self,
        table: Id,
        layout: &SchemaRef,
        has_row_ids: bool,
        since: Timestamp,
    ) -> Result<()> {
        let log = self.log(table)?;
        let mut count = log.segments.partition_point(|segment| segment.facts.last_time <= since);
        // The changes of one time stay together, so that the sum is a state that the table had.
        while count > 0
            && let Some(next) = log.segments.get(count)
            && next.facts.first_time == log.segments[count - 1].facts.last_time
        {
            count -= 1;
        }
        let old = &log.segments[..count];
        let retractions: u64 = old.iter().map(|segment| segment.facts.retractions).sum();
        let rows: u64 = old.iter().map(|segment| segment.facts.rows).sum();
        let Some(last) = old.last().filter(|_| retractions >= TOLERATED_RETRACTIONS.max(rows / 4))
        else {
            return Ok(());
        };
        let since = last.facts.last_time;
        let mut writer = self.writer(layout, Hidden { ids: has_row_ids, ..Hidden::DIFFS });
        for rows in Contents::of(old, layout, has_row_ids)?.read_counted(has_row_ids) {
            let rows = rows?;
            let live = (0..rows.batch.num_rows() as u32).filter(|row| rows.diff(*row as usize) > 0);
            writer.push(rows.take(live.collect())?)?;
        }
        let mut summed = writer.finish()?;
        for Segment { facts, .. } in &mut summed.segments {
            (facts.first_time, facts.last_time) = (since, since);
        }
        let mut commit = Commit::default();
        commit.rewrite(table, old, summed, since);
        self.commit(commit).map(drop)
    }
}

/// The first long run of small segments that no one of them dominates, so that a row is merged
/// only a logarithmic number of times.
fn mergeable(segments: &[Arc<Segment>]) -> Option<&[Arc<Segment>]> {
    let is_full = |segment: &Arc<Segment>| {
        segment.facts.rows >= SEGMENT_ROWS / 16 || segment.facts.bytes >= SEGMENT_BYTES / 64
    };
    segments.split(is_full).find_map(|mut run| {
        let mut rows: u64 = run.iter().map(|segment| segment.facts.rows).sum();
        while let [first, rest @ ..] = run
            && first.facts.rows > rows / 4
        {
            rows -= first.facts.rows;
            run = rest;
        }
        (run.len() >= MERGE_WIDTH).then_some(run)
    })
}
