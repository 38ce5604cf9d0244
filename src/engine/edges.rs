//! Caches the edges of the console's graph, since finding them parses every definition.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tidewell_storage::Id;

use crate::catalog::Objects;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Edge {
    pub from: Id,
    pub to: Id,
}

/// The last version of the catalog that was asked about, and its edges.
#[derive(Default)]
pub struct KnownEdges(pub Mutex<(Arc<Objects>, BTreeSet<Edge>)>);
