//! Records every table that a dynamic table has ever read. PURGE and frozen regions need this, and
//! a changed definition no longer shows it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidewell_storage::{Commit, Id, Record, Store};
use tidewell_types::Result;

use super::{Graph, Refresher};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ancestors(pub BTreeSet<Id>);

impl Record for Ancestors {
    const KIND: &str = "ancestors";
}

impl Ancestors {
    pub fn stored(table: Id, store: &Store) -> Result<Self> {
        Ok(store.record(table, "")?.unwrap_or_default())
    }

    pub fn with(&self, table: Id) -> Self {
        Self(self.0.iter().copied().chain([table]).collect())
    }

    /// The ancestors of each dynamic table: the stored ones, and all that it reads now, however
    /// indirectly.
    pub fn of_all(graph: &Graph, store: &Store) -> Result<BTreeMap<Id, Self>> {
        let stored = graph.nodes.keys().map(|id| Ok((*id, Self::stored(*id, store)?)));
        let mut all: BTreeMap<Id, Self> = stored.collect::<Result<_>>()?;
        loop {
            let mut has_grown = false;
            for (id, node) in &graph.nodes {
                let mut ancestors = all[id].clone();
                for input in node.inputs() {
                    ancestors.0.insert(input.id);
                    ancestors.0.extend(all.get(&input.id).into_iter().flat_map(|above| &above.0));
                }
                has_grown |= ancestors != all[id];
                all.insert(*id, ancestors);
            }
            if !has_grown {
                return Ok(all);
            }
        }
    }
}

impl Refresher {
    /// Call it before a change of definitions that may cut a table off from one that it has read.
    pub fn store_lineage(&self) -> Result<()> {
        let (store, (_, graph)) = (&self.catalog.store, self.graph());
        let mut commit = Commit::default();
        for (table, ancestors) in Ancestors::of_all(&graph, store)? {
            if ancestors != Ancestors::stored(table, store)? {
                commit.put(table, "", &ancestors);
            }
        }
        if commit.is_empty() { Ok(()) } else { store.commit(commit).map(drop) }
    }
}
