//! Runs a plan that is all streamed on its caller's thread, since waking a worker would cost a small change more
//! than its work does. A large change is shared out among as many threads as there would be workers.

use std::sync::Arc;

use tidewell_storage::Timestamp;
use tidewell_storage::activity::Activity;
use tidewell_storage::background::side_by_side;
use tidewell_types::cancellation::interruptible;
use tidewell_types::{Error, Result};

use super::pipeline::{Pipeline, Yield};
use super::small_sides::KeyTables;
use crate::feeding::shared_out;
use crate::operators::Failures;
use crate::protocol::Feed;
use crate::resources::Settings;
use crate::spool::{Spool, Spooled};

/// Fewer rows are not worth a thread.
const ROWS_FOR_THREADS: u64 = 1 << 14;

pub(crate) struct Directly {
    pub pipeline: Arc<Pipeline>,
    pub spool: Spool,
    pub settings: Settings,
    pub failures: Failures,
}

impl Directly {
    /// Gives the output, and the first error that has not been retracted.
    pub(crate) fn refresh(
        &mut self,
        feeds: Vec<Feed>,
        (time, tables): (Timestamp, &Arc<KeyTables>),
        input_rows: u64,
        activity: &Activity,
    ) -> Result<(Vec<Spooled>, Option<Error>)> {
        let is_large = feeds.iter().map(|feed| feed.part.rows()).sum::<u64>() >= ROWS_FOR_THREADS;
        let shares = shared_out(feeds, if is_large { self.settings.workers } else { 1 });
        let run = |feeds| {
            let (mut output, mut failures) = (Spooled::default(), Failures::default());
            for next in self.pipeline.pass(feeds, time, tables.clone()) {
                match activity.check().and(next)? {
                    Yield::Read(rows) => activity.rows_read.add(rows as u64),
                    Yield::Rows(_, chunk) => {
                        self.settings.check_joins(self.pipeline.joined_rows(), input_rows)?;
                        self.spool.push(&mut output, chunk.into_rows())?;
                        self.settings.check_state(output.byte_count())?;
                    }
                    Yield::Failure(((error, _), _, diff)) => failures.add(error, diff),
                }
            }
            self.spool.finish(&mut output).map(|()| (output, failures))
        };
        let shares = shares.into_iter().filter(|share| !share.is_empty());
        let outputs = side_by_side(shares, |share| interruptible(|| run(share)))?.into_iter();
        let outputs =
            outputs.map(|(output, failures)| (self.failures.extend(failures), output).1).collect();
        Ok((outputs, self.failures.first()))
    }
}
