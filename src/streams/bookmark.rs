//! The offset of a reader of changes, and the changes that follow it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewell_sql::statement::{ObjectKind, StreamOptions};
use tidewell_storage::{Id, Record, Store, Timestamp};
use tidewell_types::{Code, Error, Result};

use super::{Changes, Runner, Start};
use crate::catalog::{CatalogSnapshot, DAY_MICROS, Definition, Object, instant};

/// All that a stream stores. It is JSON, so its fields keep their names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    /// A table or a view.
    pub table: Id,
    /// The changes through this time have been consumed.
    pub time: Timestamp,
    /// Whether the table's rows at that time are still to be delivered, as initial rows.
    pub owes_contents: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    view: Option<ViewFingerprint>,
    /// Whether its unconsumed changes are kept indefinitely.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lasting: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct ViewFingerprint {
    tables: Vec<Id>,
    /// The CRC-32 of its text, and of that of the views and functions that it uses, in the order of their names.
    checksum: u32,
    /// The same in the order of their texts, which no renaming changes. Format 1 lacks it.
    #[serde(default)]
    unordered: Option<u32>,
}

impl PartialEq for ViewFingerprint {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |(one, other)| one == other;
        BTreeSet::from_iter(&self.tables) == BTreeSet::from_iter(&other.tables)
            && self.unordered.zip(other.unordered).map_or(self.checksum == other.checksum, is_same)
    }
}

impl Record for Offset {
    const KIND: &str = "offset";
}

/// The next changes, and the offsets before and after them.
#[derive(Clone)]
pub struct Position {
    pub from: Offset,
    pub to: Offset,
    pub changes: Changes,
}

impl ViewFingerprint {
    fn of(view: &Arc<Object>, state: &CatalogSnapshot) -> Result<Self> {
        let read = state.binding(&state.resolve_streamed_view(view)?.dependencies);
        let text_of = |object: &Arc<Object>| {
            let text = object.first_text.as_ref().or(object.inlined_text())?;
            Some(match &object.definition {
                Definition::View { column_names, query } => {
                    let parameters =
                        query.parameters.iter().flat_map(|(name, value)| [name.name(), value]);
                    column_names.concat() + text + &String::from_iter(parameters)
                }
                _ => text.clone(),
            })
        };
        let mut texts = Vec::from_iter(read.objects.iter().chain([view]).filter_map(text_of));
        let checksum = crc32fast::hash(texts.concat().as_bytes());
        texts.sort();
        Ok(Self {
            tables: read.tables().map(|table| table.id).collect(),
            checksum,
            unordered: Some(crc32fast::hash(texts.concat().as_bytes())),
        })
    }
}

impl Offset {
    /// The end of a table's or view's changes, as far as they are final at `time`.
    pub fn at(source: &Arc<Object>, time: Timestamp, state: &CatalogSnapshot) -> Result<Self> {
        let frontier = if source.kind().is_dynamic() {
            state.snapshot.log(source.id)?.frontier()
        } else {
            time
        };
        let view = (source.kind() == ObjectKind::View)
            .then(|| ViewFingerprint::of(source, state))
            .transpose()?;
        Ok(Self {
            table: source.id,
            time: time.min(frontier),
            owes_contents: false,
            view,
            is_lasting: false,
        })
    }

    pub fn lasting(self) -> Self {
        Self { is_lasting: true, ..self }
    }

    pub fn owing_contents(self) -> Self {
        Self { owes_contents: true, ..self }
    }

    pub fn of(stream: &Object, store: &Store) -> Result<Self> {
        store.record(stream.id, "")?.ok_or_else(tidewell_storage::dropped)
    }

    /// The offsets of all streams, stream logs, sinks and alerts on new data, each with its object.
    pub fn all(state: &CatalogSnapshot, store: &Store) -> Result<Vec<(Arc<Object>, Self)>> {
        let is_reader =
            |object: &&Arc<Object>| object.as_task().is_none_or(|alert| alert.watches.is_some());
        let mut all = Vec::new();
        for reader in [ObjectKind::Stream, ObjectKind::Sink, ObjectKind::Alert]
            .into_iter()
            .flat_map(|kind| state.objects.of_kind(kind))
            .filter(is_reader)
        {
            all.extend(
                store.records(reader.id)?.into_values().map(|offset| (reader.clone(), offset)),
            );
        }
        Ok(all)
    }

    /// Fails unless its tables can be read `at` a time.
    pub fn check_past(&self, at: Option<Timestamp>, state: &CatalogSnapshot) -> Result<()> {
        let mut tables = self.tables().iter().filter_map(|table| state.objects.by_id(*table));
        tables.try_for_each(|table| state.table(table, at).map(drop))
    }

    /// The tables whose logs the offset points into.
    pub fn tables(&self) -> &[Id] {
        self.view.as_ref().map_or(std::slice::from_ref(&self.table), |view| &view.tables)
    }

    /// The tables whose commits can give it changes, now that its source is `source`.
    pub fn watched(&self, source: &Object) -> impl Iterator<Item = Id> + use<'_> {
        self.tables().iter().copied().chain([source.id])
    }

    pub fn source<'a>(
        &self,
        stream: &Object,
        state: &'a CatalogSnapshot,
    ) -> Result<(&'a Arc<Object>, StreamOptions)> {
        let Definition::Stream { options, .. } = &stream.definition else {
            unreachable!("only a stream has a source")
        };
        Ok((state.source_of(stream, self.table)?, *options))
    }

    /// Whether [`Self::may_move_to`] holds for any table.
    pub fn may_move(&self, stream: &Object, state: &CatalogSnapshot) -> bool {
        let own = state.objects.by_id(self.table);
        stream.kind() == ObjectKind::Stream
            && (own.is_some_and(|own| own.renamed_at >= Some(self.time))
                || self.source(stream, state).is_ok_and(|(source, _)| source.id != self.table))
    }

    /// Whether its table has been replaced, and it has yet to read the difference.
    pub fn needs_predecessor(&self, reader: &Object, state: &CatalogSnapshot) -> bool {
        let follows_name = match &reader.definition {
            Definition::Stream { options, .. } => !options.append_only && self.view.is_none(),
            other => matches!(other, Definition::Sink(_)),
        };
        follows_name && self.stale_after(state) > state.snapshot.time
    }

    /// Whether `table` has had the name of the stream's source since this offset. A consumer may then be
    /// about to commit an offset into it.
    pub fn may_move_to(&self, table: &Object, stream: &Object, state: &CatalogSnapshot) -> bool {
        let was_renamed = |table: &Object| table.renamed_at >= Some(self.time);
        stream.kind() == ObjectKind::Stream
            && self.table != table.id
            && (self.source(stream, state).is_ok_and(|(source, _)| source.id == table.id)
                || [self.table, table.id]
                    .iter()
                    .all(|id| state.objects.by_id(*id).is_some_and(|it| was_renamed(it))))
    }

    /// The time of the last change that may be unconsumed. This is a cheap check, which gives
    /// `None` only if there is surely none.
    pub fn last_waiting(&self, source: &Object, state: &CatalogSnapshot) -> Option<Timestamp> {
        let last_change = |table: &Id| {
            state.snapshot.log(*table).map_or(Some(Timestamp::MAX), |log| log.last_change())
        };
        let has_lost_name = |table: &Id| {
            self.view.is_some()
                && state
                    .objects
                    .by_id(*table)
                    .is_none_or(|table| table.renamed_at >= Some(self.time))
        };
        let is_unsettled = self.owes_contents
            || source.id != self.table
            || self.tables().iter().any(has_lost_name);
        let last = self
            .tables()
            .iter()
            .chain(source.columns().map(|_| &source.id))
            .filter_map(last_change)
            .max();
        last.filter(|last| *last > self.time).or(is_unsettled.then(|| last.unwrap_or(0)))
    }

    /// When its oldest unconsumed change may expire. If there is none, it assumes a change made
    /// now.
    pub fn stale_after(&self, state: &CatalogSnapshot) -> Timestamp {
        let of_table = |id: &Id| {
            let (table, log) = (
                state.objects.kept(*id)?,
                state.snapshot.log(*id).ok().filter(|log| log.since() <= self.time)?,
            );
            let days = state.objects.retention_days(table).max(state.objects.extension_days(table));
            let first = log.first_change_after(self.time).or(table.dropped.map(|it| it.at));
            let expiry = first.unwrap_or(state.snapshot.time + 1) + u64::from(days) * DAY_MICROS;
            let expiry = if self.is_lasting { Timestamp::MAX } else { expiry };
            // A table that was replaced is kept for its readers.
            let is_replaced = self.view.is_none() && state.objects.get(&table.path).is_some();
            let dropped = table.dropped.filter(|_| !is_replaced);
            Some(dropped.map_or(expiry, |dropped| expiry.min(dropped.until)))
        };
        self.tables()
            .iter()
            .map(|table| of_table(table).unwrap_or(self.time))
            .min()
            .unwrap_or(Timestamp::MAX)
    }

    pub fn position(
        &self,
        stream: &Object,
        state: &CatalogSnapshot,
        runner: Runner,
    ) -> Result<Position> {
        self.position_through(stream, state.snapshot.time, state, runner)
    }

    pub fn position_through(
        &self,
        stream: &Object,
        through: Timestamp,
        state: &CatalogSnapshot,
        runner: Runner,
    ) -> Result<Position> {
        let (source, options) = self.source(stream, state)?;
        self.towards(source, through, options.append_only, state, runner).map_err(|error| {
            match error.code() {
                Code::Expired => error.within(format!("{stream} is STALE")).with_hint(
                    "create it again, or move it with SYSTEM$SET_STREAM_OFFSET".to_owned(),
                ),
                _ => error,
            }
        })
    }

    /// The changes from this offset to the contents of `source` at a time. `source` may have
    /// replaced the offset's table.
    pub fn towards(
        &self,
        source: &Arc<Object>,
        through: Timestamp,
        append_only: bool,
        state: &CatalogSnapshot,
        runner: Runner,
    ) -> Result<Position> {
        let expired = |reason: String| Err(Error::new(Code::Expired, reason));
        let latest = Self::at(source, through, state)?;
        if self.view != latest.view {
            return expired(format!(
                "{source} has another definition, or a table that it reads was replaced"
            ));
        } else if self.stale_after(state) <= state.snapshot.time {
            return expired(format!("its changes after {} are no longer kept", instant(self.time)));
        }
        let predecessor =
            state.objects.kept(self.table).filter(|old| self.view.is_none() && old.id != source.id);
        let has_rows = || {
            Changes::new(source, Start::Nothing, self.time, append_only, state)?
                .is_empty(runner)
                .map(|is_empty| !is_empty)
        };
        let (start, to) = match predecessor {
            Some(old) if append_only || shape(old) != shape(source) => {
                return expired(format!(
                    "{source} was replaced, and the difference cannot be told as its changes"
                ));
            }
            Some(_) if self.owes_contents => (Start::Nothing, latest),
            // The difference would show the old table's rows with the new one's policies.
            Some(old) if state.objects.is_protected(old) || state.objects.is_protected(source) => {
                return expired(format!("{source} was replaced, and one of the two has a policy"));
            }
            Some(old) => (
                Start::Predecessor(old.clone(), state.snapshot.log(old.id)?.clone(), self.time),
                latest,
            ),
            None if self.owes_contents && has_rows()? => {
                (Start::Nothing, Self { time: self.time, ..latest })
            }
            // Another consumer may have passed the state's time while this one waited for it.
            None => (Start::After(self.time), Self { time: latest.time.max(self.time), ..latest }),
        };
        let changes = Changes::new(source, start, to.time, append_only, state)?;
        Ok(Position { from: self.clone(), to, changes })
    }
}

fn shape(table: &Object) -> Vec<(&String, arrow::datatypes::DataType)> {
    let columns = table.columns().into_iter().flat_map(|columns| &columns.list);
    columns.map(|column| (&column.name, column.column_type.arrow_type())).collect()
}
