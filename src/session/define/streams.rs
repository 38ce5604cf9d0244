//! CREATE STREAM.

use std::sync::Arc;

use tidewell_sql::statement::{IfExists, ObjectKind, Stream, StreamOptions, Version};
use tidewell_storage::Commit;
use tidewell_types::{Error, Result};

use super::create::Creation;
use crate::catalog::{CatalogSnapshot, Definition, Object, StreamLog};
use crate::session::{Response, Session};
use crate::streams::{Offset, log_following};

impl Session {
    pub(super) fn create_stream(&self, creation: &Creation, stream: &Stream) -> Result<Response> {
        let state = self.make_way(creation)?;
        let has_changes = |kind: ObjectKind| kind.has_rows() || kind == ObjectKind::View;
        let source = self.require(ObjectKind::Table, &stream.source.table, has_changes)?;
        let at = self.moment(&stream.source, &state)?;
        let mut offset = Offset::at(&source, at.unwrap_or(state.snapshot.time), &state)?;
        offset.check_past(at, &state)?;
        offset.owes_contents = stream.options.shows_initial_rows;
        self.install_stream(creation, (&source, stream.options), offset, &state)
    }

    /// The clone stands where the original does.
    pub(super) fn clone_stream(&self, creation: &Creation, original: &Version) -> Result<Response> {
        let state = self.make_way(creation)?;
        let original = self.require(ObjectKind::Stream, &original.table, |_| false)?;
        let offset = Offset::of(&original, &self.services.catalog.store)?;
        self.install_stream(creation, offset.source(&original, &state)?, offset, &state)
    }

    /// The new stream may start at the old one's offset, which a consumer may be about to move.
    fn make_way(&self, creation: &Creation) -> Result<CatalogSnapshot> {
        if creation.statement.if_exists == IfExists::Alter {
            return Err(Error::unsupported("CREATE OR ALTER STREAM"));
        }
        if let Some(old) = &creation.existing {
            self.transaction().lock_stream(old.id, &|| self.activity.check())?;
        }
        Ok(self.state())
    }

    fn install_stream(
        &self,
        creation: &Creation,
        (source, options): (&Arc<Object>, StreamOptions),
        offset: Offset,
        state: &CatalogSnapshot,
    ) -> Result<Response> {
        let changes =
            offset.towards(source, offset.time, options.append_only, state, self.runner())?.changes;
        let definition = Definition::Stream {
            source: source.path.in_schema().expect("a table is in a schema").clone(),
            options,
            log: log_following(&StreamLog::default(), source, &changes).into(),
        };
        let object = creation
            .configured(self.services.catalog.new_object(creation.path.clone(), definition))?;
        let mut contents = Commit::default();
        contents.put(object.id, "", &offset);
        let (_, graph) = self.services.refresher.graph();
        let is_old =
            |input: &Arc<Object>| creation.existing.as_ref().is_some_and(|old| old.id == input.id);
        let readers = graph.nodes.values().filter(|node| node.inputs().any(is_old));
        let notices = readers
            .map(|node| format!("{} will have only the changes of the new stream", node.object));
        Ok(self.install_with(creation, object, contents)?.noting(notices))
    }
}
