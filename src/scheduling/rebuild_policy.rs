//! Decides when to build a dataflow anew only to release its state.
//!
//! An arrangement keeps the rows that have frozen, and keeps deleted ones until later changes push
//! them out. A rebuild waits until it frees at least half, so its cost is in proportion to that.

use tidewell_storage::Timestamp;
use tidewell_storage::activity::Activity;
use tidewell_types::Result;

use super::maintained_query::{MaintainedQuery, input_rows};
use crate::catalog::CatalogSnapshot;

/// Inputs that never had this many rows left too little behind to matter.
const MIN_PEAK_ROWS: u64 = 100_000;
const MIN_CHECK_INTERVAL_MICROS: u64 = 1_000_000;

#[derive(Default)]
pub struct RebuildPolicy {
    peak_rows: u64,
    /// When the dataflow was built, and when its frozen rows were last counted.
    counted: Option<(Timestamp, Timestamp)>,
}

impl MaintainedQuery {
    /// Why to rebuild now, if that is worth it. `is_idle_refresh` means that nothing has changed
    /// and no statement is waiting.
    pub fn reason_to_release(
        &mut self,
        inputs: &CatalogSnapshot,
        activity: &Activity,
        frozen_at: Timestamp,
        is_idle_refresh: bool,
    ) -> Result<Option<&'static str>> {
        let (Some(dataflow), Some(time), false) = (&self.dataflow, self.time, self.is_ahead) else {
            return Ok(None);
        };
        let (rows, now) = (input_rows(&self.binding, inputs), inputs.snapshot.time);
        if is_idle_refresh && self.rebuild_policy.peak_rows >= MIN_PEAK_ROWS.max(4 * rows) {
            return Ok(Some("to release the state of deleted rows"));
        }
        let Some(region) = self.region.as_ref().filter(|region| region.moves_with_clock()) else {
            return Ok(None);
        };
        // Counting reads the whole result, so it gets rarer as the dataflow ages.
        let (built, counted) = self.rebuild_policy.counted.get_or_insert((time, time));
        if now - *counted < MIN_CHECK_INTERVAL_MICROS.max((now - *built) / 8) {
            return Ok(None);
        }
        *counted = now;

        let (mut all, mut frozen) = (0, 0);
        for rows in dataflow.fetch(activity)?.all_rows() {
            let rows = rows?;
            all += rows.batch.num_rows();
            frozen += region.holds(&rows.batch, frozen_at)?.true_count();
        }
        Ok((frozen > 0 && 2 * frozen >= all).then_some("to release the state of frozen rows"))
    }

    pub fn note_size(&mut self, inputs: &CatalogSnapshot) {
        self.rebuild_policy.peak_rows =
            self.rebuild_policy.peak_rows.max(input_rows(&self.binding, inputs));
    }
}
