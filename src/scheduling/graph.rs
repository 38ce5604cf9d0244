//! Which dynamic table reads which, and how fresh each must be, for one version of the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidewell_sql::binder::Dependencies;
use tidewell_sql::statement::TargetLag;

use crate::catalog::{DynamicTable, Object, Objects, Path, State};
use crate::error::{Code, Error, Result};
use crate::storage::Id;

pub struct Graph {
    pub objects: Arc<Objects>,
    pub nodes: BTreeMap<Id, Node>,
}

pub struct Node {
    pub object: Arc<Object>,
    /// What the names in its query stand for now, or why the query has no meaning.
    pub binding: Result<Dependencies>,
    /// The dynamic tables that it reads.
    pub upstream: Vec<Id>,
    /// The lag to which it is refreshed for its own sake.
    pub schedule: Option<Duration>,
    /// The lag that it keeps: for DOWNSTREAM, that of its strictest consumer.
    pub target: Option<Duration>,
}

impl Node {
    pub fn table(&self) -> &DynamicTable {
        self.object.as_dynamic_table().expect("the graph holds only dynamic tables")
    }

    fn declared_lag(&self) -> Option<Duration> {
        match self.table().target_lag {
            TargetLag::Within { lag, .. } => Some(lag),
            TargetLag::Downstream => None,
        }
    }
}

impl Graph {
    /// Plans only the queries whose names have changed meaning since `previous`.
    pub fn new(state: &State, previous: Option<&Self>) -> Self {
        let objects = state.objects.clone();
        let is_unchanged = |binding: &&Dependencies| {
            binding.iter().all(|(name, id)| {
                objects.get(&name.clone().into()).is_some_and(|object| object.id == *id)
            })
        };
        let node = |object: &Arc<Object>| {
            let table = object.as_dynamic_table()?;
            let known =
                previous.and_then(|graph| graph.nodes.get(&object.id)?.binding.as_ref().ok());
            let binding = match known.filter(is_unchanged) {
                Some(binding) => Ok(binding.clone()),
                None => state.resolve(table).map(|resolved| resolved.dependencies),
            };
            let upstream = binding.as_ref().map(|binding| dynamic_tables(&objects, binding));
            let upstream = upstream.unwrap_or_default();
            let node =
                Node { object: object.clone(), binding, upstream, schedule: None, target: None };
            Some((object.id, node))
        };
        let mut graph = Self { nodes: objects.iter().filter_map(node).collect(), objects };
        graph.derive_lags();
        graph
    }

    fn derive_lags(&mut self) {
        let order = self.closure(&self.nodes.keys().copied().collect::<Vec<_>>());
        let consumed: BTreeSet<Id> = self.nodes.values().flat_map(|n| n.upstream.clone()).collect();
        let mut inherited: BTreeMap<Id, Duration> = BTreeMap::new();
        for id in &order {
            let Some(node) = self.nodes.get_mut(id) else { continue };
            let longest_upstream = node.upstream.iter().filter_map(|up| inherited.get(up)).max();
            let lag = node.declared_lag().or(longest_upstream.copied());
            inherited.extend(lag.map(|lag| (*id, lag)));
            node.schedule = if consumed.contains(id) { node.declared_lag() } else { lag };
            node.target = node.schedule;
        }
        for id in order.iter().rev() {
            let Node { upstream, target, .. } = &self.nodes[id];
            let needed = *target;
            for upstream in upstream.clone() {
                let upstream =
                    self.nodes.get_mut(&upstream).filter(|up| up.declared_lag().is_none());
                upstream
                    .into_iter()
                    .for_each(|up| up.target = up.target.into_iter().chain(needed).min());
            }
        }
    }

    /// These tables and all that they read, each after those it reads unless they form a cycle.
    pub fn closure(&self, tables: &[Id]) -> Vec<Id> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending: Vec<(Id, bool)> = tables.iter().rev().map(|id| (*id, false)).collect();
        while let Some((id, is_expanded)) = pending.pop() {
            if is_expanded {
                order.push(id);
            } else if let Some(node) = self.nodes.get(&id)
                && seen.insert(id)
            {
                pending.push((id, true));
                pending.extend(node.upstream.iter().map(|upstream| (*upstream, false)));
            }
        }
        order
    }

    /// Fails if a table at `path` with this binding would read itself.
    pub fn check_acyclic(&self, path: &Path, binding: &Dependencies) -> Result<()> {
        let upstream = self.closure(&dynamic_tables(&self.objects, binding));
        match upstream.iter().any(|id| self.nodes[id].object.path == *path) {
            true => Err(cycle(path)),
            false => Ok(()),
        }
    }
}

pub fn cycle(path: &Path) -> Error {
    Error::new(Code::InvalidStatement, format!("dynamic table {path} would read itself"))
}

pub fn dynamic_tables(objects: &Objects, binding: &Dependencies) -> Vec<Id> {
    let is_dynamic = |id: &Id| objects.by_id(*id).is_some_and(|o| o.as_dynamic_table().is_some());
    binding.values().copied().filter(is_dynamic).collect()
}
