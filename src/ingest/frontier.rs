//! Moves a pipe's frontier with its commits, and has frozen regions take in their rows before it deletes any.

use std::time::Duration;

use tidewell_storage::Timestamp;
use tidewell_types::Result;

use super::pipes::Pipe;
use crate::writing::{StillWanted, Transaction};

/// Records that reach a source within this many microseconds of each other count as having come together.
pub const MOMENT: u64 = 1_000_000;

/// When the records of one commit reached their source.
#[derive(Clone, Copy)]
pub struct Arrivals {
    /// The pipe's frontier while they wait, if the source tells that.
    pub before: Option<Timestamp>,
    /// Its frontier once they are committed.
    pub after: Option<Timestamp>,
    pub newest: Timestamp,
}

impl Pipe {
    /// Says that all which had reached the source by `time` is committed. A source's clock may be ahead.
    pub(super) fn reach(&self, time: Option<Timestamp>) {
        if let Some(time) = time.map(|time| time.min(self.catalog.store.now())) {
            self.refresher.pipe_frontiers.advance(self.object.id, time);
        }
    }

    pub(super) fn note_working(&self) {
        self.refresher.pipe_frontiers.set_stalled(self.object.id, false);
    }

    pub(super) fn commit_arrivals(
        &self,
        transaction: Transaction,
        arrivals: Arrivals,
        still_wanted: StillWanted,
    ) -> Result<Timestamp> {
        self.reach(arrivals.before);
        self.freeze_before_deleting(&transaction, arrivals)?;
        let time = transaction.commit(still_wanted)?;
        self.reach(arrivals.after);
        Ok(time)
    }

    /// A deletion counts as asked for when it reached the source. Regions can freeze by that time only if the
    /// frontier gets there before the commit, which must then have no other row for them.
    fn freeze_before_deleting(&self, transaction: &Transaction, arrivals: Arrivals) -> Result<()> {
        let (refresher, tables) = (&self.refresher, transaction.retracted_tables());
        if tables.is_empty() {
            return Ok(());
        }
        let time = arrivals.newest.min(self.catalog.store.now());
        if !refresher.has_due_rows(&tables, time)? {
            return Ok(());
        }
        let Some(deletion) = transaction.deletion(time)? else { return Ok(()) };
        if time <= refresher.pipe_frontiers.of(self.object.id) + MOMENT {
            self.reach(Some(time));
        } else if refresher.only_deletes_due_rows(&deletion, &self.activity)? {
            self.reach(arrivals.after.min(Some(time)));
        }
        refresher.freeze_due(&deletion.tables, time, Duration::ZERO, &self.activity)?;
        refresher.freeze_or_refuse(&deletion, &|_| false, &self.activity)
    }
}
