//! Decoded records into a table: the part that files, topics and appends share.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use tidewell_connectors::{ColumnMatch, Decoded, Decoder, FileFormat, Rejected, TargetColumn};
use tidewell_sql::binder::Table;
use tidewell_sql::functions::canonical_variants;
use tidewell_sql::statement::OnError;

use super::rejected::Rejections;
use crate::catalog::{Object, State};
use crate::error::{Code, Error, Result};
use crate::storage::{Commit, Hidden, Store, Writer};

/// Some of a table's columns, as the destination of rows.
pub struct Target {
    pub table: Arc<Table>,
    pub layout: SchemaRef,
    pub positions: Vec<usize>,
}

impl Target {
    /// Every column, if `columns` names none.
    pub fn new(state: &State, object: &Object, columns: &[tidewell_sql::Name]) -> Result<Self> {
        let table = state.table(object, None)?;
        let positions = table.positions(columns)?;
        let mut unnamed = table.columns.iter().enumerate().filter(|(p, _)| !positions.contains(p));
        if let Some((_, column)) = unnamed.find(|(_, column)| !column.nullable) {
            let message = format!("column {} is NOT NULL and is given no value", column.name);
            return Err(Error::new(Code::NullViolation, message));
        }
        let layout = object.columns().expect("a table has columns").layout();
        Ok(Self { table, layout, positions })
    }

    pub fn decoder(&self, format: FileFormat, matching: ColumnMatch) -> Result<Decoder> {
        let columns =
            self.positions.iter().map(|p| &self.table.columns[*p]).map(|column| TargetColumn {
                name: column.name.clone(),
                data_type: column.column_type.arrow_type(),
                nullable: column.nullable,
                max_chars: column.column_type.max_chars(),
                opening: column.column_type.opening(),
            });
        Ok(Decoder::new(columns.collect(), format, matching)?)
    }

    /// Whole rows, with NULL in the columns that were not named.
    pub fn widen(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.layout.fields().iter().enumerate().map(|(position, field)| {
            match self.positions.iter().position(|named| *named == position) {
                Some(index) => batch.column(index).clone(),
                None => new_null_array(field.data_type(), batch.num_rows()),
            }
        });
        Ok(RecordBatch::try_new(self.layout.clone(), columns.collect())?)
    }
}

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
            self.rows.push(self.target.widen(&RecordBatch::try_new(batch.schema(), columns)?)?)?;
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
