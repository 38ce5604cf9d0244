//! Reading and moving streams.

use std::sync::Arc;

use tidewell_sql::statement::{ObjectKind, Privilege};
use tidewell_storage::Timestamp;
use tidewell_types::{Code, Error, Result};

use super::Session;
use crate::catalog::{CatalogSnapshot, Definition, Object, Path};
use crate::streams::{Changes, Offset, Start};

impl Session {
    pub(super) fn stream_named(&self, text: &str) -> Result<(Arc<Object>, Offset)> {
        let stream = self.named(ObjectKind::Stream, text)?;
        self.readable(&stream.path, &self.state())?;
        Offset::of(&stream, &self.services.catalog.store).map(|offset| (stream, offset))
    }

    pub(super) fn read_stream(
        &self,
        stream: &Object,
        state: &CatalogSnapshot,
        is_dry: bool,
    ) -> Result<Changes> {
        if !is_dry {
            return self.transaction().read_stream(stream, state, self.is_consuming, self.runner());
        }
        let offset = Offset::of(stream, &self.services.catalog.store)?;
        Changes::new(
            offset.source(stream, state)?.0,
            Start::After(offset.time),
            offset.time,
            false,
            state,
        )
    }

    pub(super) fn has_data(&self, name: &str, state: &CatalogSnapshot) -> Result<bool> {
        let (stream, offset) = self.stream_named(name)?;
        let changes = self.transaction().read_stream(&stream, state, false, self.runner())?;
        let is_empty = changes.is_empty(self.runner())?;
        let is_ageing = offset.last_waiting(offset.source(&stream, state)?.0, state).is_some()
            && offset.time.midpoint(offset.stale_after(state)) < state.snapshot.time;
        // Changes that come to nothing must not make it stale. If a consumer has it, that will move it.
        if is_empty && is_ageing && self.memory.transaction.is_none() && !self.is_consuming {
            let (mut own, busy) =
                (self.services.writing.begin(), || Err(Error::new(Code::InUse, "it is locked")));
            if own.lock_stream(stream.id, &busy).is_ok()
                && Offset::of(&stream, &self.services.catalog.store)? == offset
            {
                own.read_stream(&stream, state, true, self.runner())?;
                own.commit(&busy)?;
            }
        }
        Ok(!is_empty)
    }

    /// The stream will give the changes after `time`, which may be earlier or later than it stands.
    pub(super) fn move_stream(&self, name: &str, time: Timestamp) -> Result<()> {
        if self.memory.transaction.is_some() {
            return Err(Error::new(
                Code::InTransaction,
                "SYSTEM$SET_STREAM_OFFSET cannot be part of a transaction",
            ));
        }
        let ((stream, offset), state) = (self.stream_named(name)?, self.state());
        // Going back shows what its readers were never given.
        self.rights(&state.objects).require(&stream, Privilege::Ownership)?;
        let offset = Offset::at(offset.source(&stream, &state)?.0, time, &state)?;
        offset.check_past(Some(time), &state)?;
        let mut transaction = self.services.writing.begin();
        transaction.move_stream(stream.id, offset, &|| self.activity.check())?;
        transaction.commit(&|| self.activity.check()).map(drop)
    }
}

pub(super) fn source_path(stream: &Object) -> Option<Path> {
    if let Definition::Stream { source, .. } = &stream.definition {
        Some(Path::Relation(source.clone()))
    } else {
        None
    }
}
