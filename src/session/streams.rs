//! Creating, reading and moving streams.

use std::sync::Arc;

use tidewell_sql::statement::{ObjectKind, Stream};
use tidewell_sql::{Name, parse};

use super::Session;
use crate::catalog::{Definition, Object, Path, State};
use crate::error::{Code, Error, Result};
use crate::storage::Timestamp;
use crate::streams::{Changes, Offset};

impl Session {
    pub(super) fn define_stream(
        &self,
        stream: &Stream,
        at: Option<Timestamp>,
        state: &State,
    ) -> Result<(Definition, Offset)> {
        let table = self.require(ObjectKind::Table, &stream.source.table, ObjectKind::has_rows)?;
        let definition = Definition::Stream {
            source: state.table(&table, at)?.name.clone(),
            options: stream.options,
        };
        let offset = Offset {
            owes_contents: stream.options.shows_initial_rows,
            ..Offset::at(&table, at.unwrap_or(state.snapshot.time), state)?
        };
        Ok((definition, offset))
    }

    pub(super) fn stream_named(&self, text: &str) -> Result<(Arc<Object>, Offset)> {
        let name = Name {
            location: None,
            ..parse::name(text)
                .map_err(|error| Error::from(error).within(format!("name '{text}'")))?
        };
        let stream = self.require(ObjectKind::Stream, &name, |_| false)?;
        Offset::of(&stream, &self.services.catalog.store).map(|offset| (stream, offset))
    }

    pub(super) fn read_stream(
        &self,
        stream: &Object,
        state: &State,
        is_dry: bool,
    ) -> Result<Changes> {
        match is_dry {
            true => {
                let offset = Offset::of(stream, &self.services.catalog.store)?;
                Changes::new(
                    offset.source(stream, state)?.0,
                    (crate::streams::Start::After(offset.time), offset.time),
                    false,
                    state,
                )
            }
            false => self
                .transaction()
                .read_stream(stream, state, self.is_consuming, &|| self.activity.check()),
        }
    }

    /// The stream will give the changes after `time`, which may be earlier or later than it stands.
    pub(super) fn move_stream(&self, name: &str, time: Timestamp, state: &State) -> Result<()> {
        if self.memory.transaction.is_some() || self.is_consuming {
            return Err(Error::new(
                Code::InTransaction,
                "SYSTEM$SET_STREAM_OFFSET cannot be part of a transaction",
            ));
        }
        let (stream, offset) = self.stream_named(name)?;
        let (table, _) = offset.source(&stream, state)?;
        state.table(table, Some(time))?;
        let mut transaction = self.services.writing.begin();
        transaction
            .move_stream(stream.id, Offset::at(table, time, state)?, &|| self.activity.check())?;
        transaction.commit().map(drop)
    }
}

pub(super) fn source_path(stream: &Object) -> Option<Path> {
    if let Definition::Stream { source, .. } = &stream.definition {
        Some(Path::Relation(source.clone()))
    } else {
        None
    }
}
