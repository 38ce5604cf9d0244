//! Where a stream stands, and what it has to give from there.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewell_sql::statement::{ObjectKind, StreamOptions};

use super::{Changes, Start};
use crate::catalog::{DAY_MICROS, Definition, Object, Path, State, instant};
use crate::error::{Code, Error, Result};
use crate::storage::{Id, Record, Store, Timestamp};

/// All that a stream stores. It is JSON, so its fields keep their names.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    pub table: Id,
    /// The changes through this time have been consumed.
    pub time: Timestamp,
    /// The contents at that time have not.
    pub owes_contents: bool,
}

impl Record for Offset {
    const KIND: &str = "offset";
}

/// A stream's next changes, and the offsets before and after them.
#[derive(Clone)]
pub struct Position {
    pub from: Offset,
    pub to: Offset,
    pub changes: Changes,
}

impl Offset {
    /// The end of a table's changes, as far as they are final at `time`.
    pub fn at(table: &Object, time: Timestamp, state: &State) -> Result<Self> {
        let frontier =
            if table.kind().is_dynamic() { state.snapshot.log(table.id)?.frontier() } else { time };
        Ok(Self { table: table.id, time: time.min(frontier), owes_contents: false })
    }

    pub fn of(stream: &Object, store: &Store) -> Result<Self> {
        store.record(stream.id, "")?.ok_or_else(crate::storage::dropped)
    }

    /// For each table, the earliest offset of its streams.
    pub fn earliest(state: &State, store: &Store) -> Result<BTreeMap<Id, Timestamp>> {
        let mut earliest = BTreeMap::new();
        for stream in state.objects.iter().filter(|object| object.kind() == ObjectKind::Stream) {
            let Some(Self { table, time, .. }) = store.record(stream.id, "")? else { continue };
            earliest
                .entry(table)
                .and_modify(|held: &mut Timestamp| *held = time.min(*held))
                .or_insert(time);
        }
        Ok(earliest)
    }

    /// The table that the stream is on: whichever has the name, or else the one that had it.
    pub fn source<'a>(
        self,
        stream: &Object,
        state: &'a State,
    ) -> Result<(&'a Arc<Object>, StreamOptions)> {
        let Definition::Stream { source, options } = &stream.definition else {
            unreachable!("only a stream has an offset")
        };
        let named = state.objects.require(&Path::Relation(source.clone()));
        let table = match (named, state.objects.by_id(self.table)) {
            (Ok(named), _) if named.kind().has_rows() => named,
            (_, Some(renamed)) => renamed,
            (Ok(named), None) => {
                return Err(Error::new(
                    Code::WrongObjectKind,
                    format!("{stream} is on {named}, which has no changes"),
                ));
            }
            (Err(error), None) => return Err(error.within(stream)),
        };
        Ok((table, *options))
    }

    /// When its oldest unconsumed change may be lost. With none, that is yet to be made.
    pub fn stale_after(self, state: &State) -> Timestamp {
        let (Some(table), Ok(log)) =
            (state.objects.kept(self.table), state.snapshot.log(self.table))
        else {
            return self.time;
        };
        if log.since() > self.time {
            return self.time;
        }
        let days = state.objects.retention_days(table).max(state.objects.extension_days(table));
        let expiry = log.first_change_after(self.time).unwrap_or(state.snapshot.time + 1)
            + u64::from(days) * DAY_MICROS;
        table.dropped.map_or(expiry, |dropped| expiry.min(dropped.until))
    }

    pub fn position(self, stream: &Object, state: &State) -> Result<Position> {
        let (table, options) = self.source(stream, state)?;
        let stale = |reason: String| {
            let hint = "create it again, or move it with SYSTEM$SET_STREAM_OFFSET".to_owned();
            Error::new(Code::WrongState, format!("{stream} is STALE: {reason}")).with_hint(hint)
        };
        let old = state
            .objects
            .kept(self.table)
            .filter(|_| self.stale_after(state) > state.snapshot.time);
        let old = old.ok_or_else(|| {
            stale(format!("its changes after {} are no longer kept", instant(self.time)))
        })?;
        let latest = Self::at(table, state.snapshot.time, state)?;
        let (start, to) = if old.id != table.id {
            let columns = |table: &Object| {
                table.columns().map(|columns| {
                    columns
                        .list
                        .iter()
                        .map(|column| (column.name.clone(), column.column_type.arrow_type()))
                        .collect::<Vec<_>>()
                })
            };
            if options.append_only || columns(old) != columns(table) {
                return Err(stale(format!(
                    "{table} was replaced, and the difference cannot be told as its changes"
                )));
            }
            (
                if self.owes_contents {
                    Start::Nothing
                } else {
                    Start::Predecessor(old.clone(), state.snapshot.log(old.id)?.clone(), self.time)
                },
                latest,
            )
        } else if self.owes_contents
            && super::has_rows(table, state.snapshot.log(table.id)?, self.time)?
        {
            (Start::Nothing, Self { owes_contents: false, ..self })
        } else {
            // Another consumer may have passed the state's time while this one waited for it.
            (Start::After(self.time), Self { time: latest.time.max(self.time), ..latest })
        };
        Ok(Position {
            from: self,
            to,
            changes: Changes::new(table, (start, to.time), options.append_only, state)?,
        })
    }
}
