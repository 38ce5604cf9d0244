//! Decoded records into a table: the part that files, topics and appends share.

use arrow::array::RecordBatch;
use tidewell_connectors::{Decoded, Rejected};
use tidewell_sql::functions::canonical_variants;
use tidewell_sql::statement::OnError;

use super::rejected::Rejections;
use super::target::Target;
use crate::catalog::Object;
use crate::error::{Code, Error, Result};
use crate::storage::{Commit, Hidden, Store, Writer};

/// What became of the records of one input.
#[derive(Clone, Default)]
pub struct Tally {
    pub parsed: u64,
    pub loaded: u64,
    pub rejected: u64,
    pub first_error: Option<String>,
    /// What to tell the user if good records were left out with the bad.
    pub skipped: Option<String>,
}

/// One input on its way into a table.
pub struct Load<'a> {
    store: &'a Store,
    target: &'a Target,
    on_error: OnError,
    rows: Writer<'a>,
    rejections: Rejections<'a>,
    is_unreadable: bool,
    tally: Tally,
}

impl<'a> Load<'a> {
    /// `source` names the file or topic, and `pipe` whatever is loading it.
    pub fn new(
        store: &'a Store,
        target: &'a Target,
        on_error: OnError,
        source: &str,
        pipe: Option<&Object>,
    ) -> Self {
        Self {
            store,
            target,
            on_error,
            rows: store.writer(&target.layout, Hidden::NONE),
            rejections: Rejections::new(store, &target.table.name, pipe, source),
            is_unreadable: false,
            tally: Tally::default(),
        }
    }

    pub fn push(&mut self, Decoded { batch, rejected }: Decoded) -> Result<()> {
        self.tally.parsed += (batch.num_rows() + rejected.len()) as u64;
        for Rejected { place, reason, bytes } in rejected {
            self.reject(Some(place.to_string()), reason, bytes)?;
        }
        if !self.is_skipped() {
            let columns =
                batch.columns().iter().map(canonical_variants).collect::<Result<_, _>>()?;
            self.rows.push(
                self.target.widen(&RecordBatch::try_new(batch.schema(), columns)?, self.store)?,
            )?;
        }
        Ok(())
    }

    /// Gives up on the input as a whole.
    pub fn reject_input(&mut self, reason: String) -> Result<()> {
        self.is_unreadable = true;
        self.reject(None, reason, Vec::new())
    }

    fn reject(&mut self, place: Option<String>, reason: String, record: Vec<u8>) -> Result<()> {
        let source = &self.rejections.source;
        let describe = || match &place {
            Some(place) => format!("{source}, {place}: {reason}"),
            None => format!("{source}: {reason}"),
        };
        if self.on_error == OnError::AbortStatement {
            return Err(Error::new(Code::BadData, describe()));
        }
        self.tally.first_error.get_or_insert_with(describe);
        self.tally.rejected += 1;
        self.rejections.push(place, reason, record)
    }

    fn is_skipped(&self) -> bool {
        self.is_unreadable || self.on_error == OnError::SkipFile && self.tally.rejected > 0
    }

    /// Adds the rows, unless the input is skipped, and the rejected records to `commit`.
    pub fn finish(mut self, commit: &mut Commit) -> Result<Tally> {
        if !self.is_skipped() {
            let written = self.rows.finish()?;
            self.tally.loaded = written.rows();
            commit.append(self.target.table.id, written);
        } else if let good @ 1.. =
            self.tally.parsed.saturating_sub(self.tally.rejected - u64::from(self.is_unreadable))
        {
            let reason = format!(
                "the whole file was skipped, with its {good} good records; mend it, or use ON_ERROR = CONTINUE"
            );
            self.rejections.push(None, reason.clone(), Vec::new())?;
            self.tally.skipped = Some(reason);
        }
        self.rejections.finish(commit)?;
        Ok(self.tally)
    }
}
