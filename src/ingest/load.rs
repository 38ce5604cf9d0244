//! Decoded records into a table: the part that files, topics and appends share.

use tidewell_connectors::{Decoded, Dialect, DroppedFields, Operation, Rejected};
use tidewell_sql::statement::OnError;
use tidewell_storage::{Commit, HiddenColumns, Rows, Store, Writer};
use tidewell_types::{Code, Error, Result, identifier};

use super::events;
use super::rejected::{Attempt, Rejections};
use super::target::Target;

/// What became of the records of one input.
#[derive(Clone, Default)]
pub struct LoadCounts {
    pub parsed: u64,
    pub loaded: u64,
    pub rejected: u64,
    pub first_error: Option<String>,
    pub first_error_line: Option<u64>,
    pub first_error_column: Option<String>,
    /// What to tell the user if good records were left out with the bad.
    pub skipped: Option<String>,
    pub notes: Vec<&'static str>,
    /// The fields that had no column, and so were not loaded.
    pub dropped: DroppedFields,
}

/// What to tell the user, if any field was dropped.
pub fn dropped_notice(dropped: &DroppedFields) -> Option<String> {
    (!dropped.is_empty())
        .then(|| format!("{dropped}, so the rows were loaded without those values"))
}

/// One input on its way into a table.
pub struct Load<'a> {
    store: &'a Store,
    target: &'a Target,
    on_error: OnError,
    rows: Writer<'a>,
    rejections: Rejections<'a>,
    is_unreadable: bool,
    /// Whether the table must learn the keys of its records even if it is skipped.
    reports_keys: bool,
    /// How many of its rows are only the keys of rejected events.
    rejected_keys: u64,
    counts: LoadCounts,
}

impl<'a> Load<'a> {
    /// If it `has_changes`, a row with a diff of -1 stands for the deletion of its key.
    pub fn new(
        store: &'a Store,
        target: &'a Target,
        on_error: OnError,
        has_changes: bool,
        attempt: Attempt,
    ) -> Self {
        let layout =
            if target.has_events { events::layout(&target.layout) } else { target.layout.clone() };
        Self {
            store,
            target,
            on_error,
            rows: store.writer(
                &layout,
                if has_changes { HiddenColumns::DIFFS } else { HiddenColumns::NONE },
            ),
            rejections: Rejections::new(store, attempt),
            is_unreadable: false,
            reports_keys: has_changes && target.has_events,
            rejected_keys: 0,
            counts: LoadCounts::default(),
        }
    }

    pub fn push(
        &mut self,
        Decoded { batch, deletions, events, rejected, dialect, notes, dropped, .. }: Decoded,
    ) -> Result<()> {
        let keys = events.iter().filter(|event| event.operation == Operation::Rejected).count();
        self.rejected_keys += keys as u64;
        self.counts.parsed += (batch.num_rows() - keys + rejected.len()) as u64;
        self.counts.notes.retain(|note| !notes.contains(note));
        self.counts.notes.extend(notes);
        self.counts.dropped.merge(&dropped);
        rejected.into_iter().try_for_each(|bad| self.reject(bad, dialect.as_ref()))?;
        if self.is_skipped(false) && !self.reports_keys {
            return Ok(());
        }
        for (start, piece) in self.target.pieces(batch) {
            let rows = start..start + piece.num_rows();
            let mut batch = self.target.widen(&piece, self.store)?;
            if self.target.has_events {
                let (events, attempt) = (&events[rows.clone()], self.rejections.attempt());
                batch = events::with_events(&batch, events, attempt, dialect.as_ref())?;
            }
            let diff = |row| if deletions.binary_search(&row).is_ok() { -1 } else { 1 };
            let diffs = (!deletions.is_empty()).then(|| rows.map(diff).collect());
            self.rows.push(Rows { diffs, ..batch.into() })?;
        }
        Ok(())
    }

    /// Gives up on the input as a whole.
    pub fn reject_input(&mut self, reason: String) -> Result<()> {
        self.is_unreadable = true;
        self.report(None, reason)
    }

    /// Records an error that belongs to no single record.
    pub fn report(&mut self, topic: Option<&str>, reason: String) -> Result<()> {
        let source = self.rejections.source(topic);
        self.count(format!("{source}: {reason}"))?;
        self.rejections.note(source, reason)
    }

    fn reject(&mut self, bad: Rejected, dialect: Option<&Dialect>) -> Result<()> {
        if self.counts.rejected == 0 {
            self.counts.first_error_column =
                bad.column.as_deref().map(|name| identifier::spelling(name).into_owned());
            self.counts.first_error_line = bad.record.place.line();
        }
        let source = self
            .rejections
            .source(bad.record.envelope.as_ref().map(|envelope| envelope.topic.as_str()));
        self.count(format!("{source}, {}: {}", bad.record.place, bad.reason))?;
        self.rejections.push(source, bad, dialect)
    }

    fn count(&mut self, description: String) -> Result<()> {
        if self.on_error == OnError::AbortStatement {
            return Err(Error::new(Code::BadData, description));
        }
        self.counts.first_error.get_or_insert(description);
        self.counts.rejected += 1;
        Ok(())
    }

    fn is_skipped(&self, has_ended: bool) -> bool {
        self.is_unreadable
            || match self.on_error {
                OnError::SkipFile(limit) => self.counts.rejected >= limit,
                OnError::SkipShare(percent) => {
                    has_ended
                        && self.counts.rejected * 100 > self.counts.parsed.saturating_mul(percent)
                }
                OnError::Continue | OnError::AbortStatement => false,
            }
    }

    /// Adds the rows, unless the input is skipped, and the rejected records to `commit`.
    pub fn finish(mut self, commit: &mut Commit) -> Result<LoadCounts> {
        let (target, is_skipped) = (self.target, self.is_skipped(true));
        if !is_skipped {
            let written = self.rows.finish()?;
            self.counts.loaded = written.rows() - self.rejected_keys;
            commit.append(target.table.id, written);
        } else if self.reports_keys {
            let (written, attempt) = (self.rows.finish()?, self.rejections.attempt());
            let keys = events::all_rejected(written, &target.layout, attempt, self.store)?;
            commit.append(target.table.id, keys);
        }
        if is_skipped
            && let good @ 1.. = self
                .counts
                .parsed
                .saturating_sub(self.counts.rejected - u64::from(self.is_unreadable))
        {
            let other_way = if self.is_unreadable { "" } else { ", or use ON_ERROR = CONTINUE" };
            let reason = format!(
                "the whole file was skipped, with its {good} good records; mend it{other_way}"
            );
            self.rejections.note(self.rejections.source(None), reason.clone())?;
            self.counts.skipped = Some(reason);
        }
        if self.counts.loaded == 0 {
            self.counts.dropped = DroppedFields::default();
        }
        self.rejections.finish(commit)?;
        Ok(self.counts)
    }
}
