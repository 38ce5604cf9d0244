//! Which dynamic table reads which, and how fresh each must be, for one version of the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidewell_sql::binder::Region;
use tidewell_sql::statement::TargetLag;
use tidewell_storage::Id;
use tidewell_storage::clock::micros;
use tidewell_types::{Code, Error, Result};

use super::pipe_frontiers::PipeTargets;
use super::timetable::Schedule;
use crate::catalog::{Binding, CatalogSnapshot, DynamicTable, Object, Objects, Path, Suspension};
use crate::history::GraphVersion;

pub struct Graph {
    pub objects: Arc<Objects>,
    pub nodes: BTreeMap<Id, Node>,
    /// By the id of the pipe.
    pipe_targets: BTreeMap<Id, Arc<PipeTargets>>,
    /// The pipes that load each table.
    loaders: BTreeMap<Id, Vec<Id>>,
}

pub struct Node {
    pub object: Arc<Object>,
    /// The objects that its query is bound to, or the error from binding it.
    pub binding: Result<Arc<Binding>>,
    /// The dynamic tables that it reads.
    pub upstream: Vec<Id>,
    /// The dynamic tables that read it.
    pub downstream: Vec<Id>,
    /// Those of `upstream` that are refreshed with it: all, unless either has no scheduler.
    pub cascade: Vec<Id>,
    /// Its own schedule, apart from the refreshes that its consumers cause.
    pub schedule: Option<Schedule>,
    /// The lag that it keeps: for DOWNSTREAM, that of its strictest consumer.
    pub target: Option<Duration>,
    /// The suspension that stops it, and the table that has it: this one, or one upstream.
    pub suspension: Option<(Id, Suspension)>,
    pub is_cyclic: bool,
    /// The continuous pipes that feed it, at any depth.
    pub pipes: BTreeSet<Id>,
    /// Its frozen region, if that grows with the clock.
    pub moving_region: Option<Region>,
    /// `None` for the server's own workers.
    pub warehouse: Option<Id>,
}

impl Node {
    pub fn table(&self) -> &DynamicTable {
        self.object.as_dynamic_table().expect("the graph holds only dynamic tables")
    }

    /// The tables and dynamic tables that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.binding.iter().flat_map(|binding| binding.tables())
    }

    /// Snowflake's code for why it is suspended.
    pub fn suspension_reason(&self) -> Option<String> {
        let (cause, suspension) = self.suspension?;
        let prefix = if cause == self.object.id { "" } else { "UPSTREAM_" };
        Some(format!(
            "{prefix}{}",
            if suspension.is_of_clone { "CLONED_AUTO_SUSPENDED" } else { "USER_SUSPENDED" }
        ))
    }

    pub fn version(&self) -> GraphVersion {
        let inputs = self.binding.iter().flat_map(|binding| &binding.objects);
        GraphVersion {
            name: self.object.path.clone(),
            inputs: inputs
                .map(|input| (input.path.clone(), input.kind().keywords().replace(' ', "_")))
                .collect(),
            lag_type: match self.table().target_lag {
                TargetLag::Within { .. } => "USER_DEFINED",
                TargetLag::Downstream => "DOWNSTREAM",
                TargetLag::Every { .. } => "INTERVAL",
                TargetLag::Unscheduled => "NONE",
            }
            .to_owned(),
            target_micros: self.target.map(micros),
            warehouse: self.table().warehouse().to_owned(),
            query: self.table().query.text.clone(),
            suspension: self
                .suspension_reason()
                .zip(self.suspension.map(|(_, suspension)| suspension.at)),
        }
    }

    /// A cheap test that saves building and comparing both versions. It may miss that they are
    /// equal.
    pub fn is_identical_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.object, &other.object)
            && (self.target, self.suspension) == (other.target, other.suspension)
            && matches!((&self.binding, &other.binding), (Ok(one), Ok(other)) if Arc::ptr_eq(one, other))
    }
}

impl Graph {
    /// Plans only the queries that have changed meaning since `previous`.
    pub fn new(state: &CatalogSnapshot, previous: Option<&Self>) -> Self {
        let objects = state.objects.clone();
        let node = |object: &Arc<Object>| {
            let table = object.as_dynamic_table()?;
            let known = previous
                .and_then(|graph| graph.nodes.get(&object.id))
                .filter(|old| old.table().revision == table.revision);
            let binding = match known
                .and_then(|old| old.binding.as_ref().ok())
                .filter(|binding| binding.holds_in(&objects))
            {
                Some(binding) => Ok(binding.clone()),
                None => {
                    state.resolve(object).map(|query| Arc::new(state.binding(&query.dependencies)))
                }
            };
            let inputs = binding.as_deref().cloned().unwrap_or_default();
            let node = Node {
                object: object.clone(),
                upstream: dynamic_tables(&inputs),
                downstream: Vec::new(),
                cascade: cascade(table, &inputs, &objects),
                binding,
                schedule: None,
                target: None,
                suspension: None,
                is_cyclic: false,
                pipes: BTreeSet::new(),
                moving_region: match known {
                    Some(old) => old.moving_region.clone(),
                    None => table.region().ok().flatten().filter(Region::moves_with_clock),
                },
                warehouse: objects.warehouse_of(object).map(|warehouse| warehouse.id),
            };
            Some((object.id, node))
        };
        let targets = |object: &Arc<Object>| {
            let known = previous.and_then(|graph| graph.pipe_targets.get(&object.id));
            let known = known.filter(|old| Arc::ptr_eq(&old.pipe, object)).cloned();
            Some((object.id, known.or_else(|| PipeTargets::of(object).map(Arc::new))?))
        };
        let pipe_targets: BTreeMap<Id, Arc<PipeTargets>> =
            objects.iter().filter_map(targets).collect();
        let mut loaders: BTreeMap<Id, Vec<Id>> = BTreeMap::new();
        for (pipe, targets) in &pipe_targets {
            for table in targets.tables.iter().filter_map(|name| objects.get(name)) {
                loaders.entry(table.id).or_default().push(*pipe);
            }
        }
        let nodes = objects.iter().filter_map(node).collect();
        let mut graph = Self { nodes, objects, pipe_targets, loaders };
        let order = graph.walk(graph.nodes.keys().copied(), |node| &node.upstream);
        graph.link(&order);
        graph.derive_lags(&order);
        for id in order {
            let read = graph.nodes[&id].binding.iter();
            graph.node_mut(id).pipes = read.flat_map(|read| graph.pipes_behind(read)).collect();
        }
        graph
    }

    /// The pipes that load a table.
    pub fn loaders(&self, table: Id) -> impl Iterator<Item = &PipeTargets> {
        self.loaders.get(&table).into_iter().flatten().map(|pipe| &*self.pipe_targets[pipe])
    }

    /// The continuous pipes that feed these inputs, at any depth.
    pub fn pipes_behind(&self, inputs: &Binding) -> BTreeSet<Id> {
        let direct = inputs.tables().flat_map(|input| self.loaders(input.id));
        let upstream = inputs.tables().filter_map(|input| self.nodes.get(&input.id));
        direct
            .filter(|targets| targets.is_continuous)
            .map(|targets| targets.pipe.id)
            .chain(upstream.flat_map(|node| node.pipes.iter().copied()))
            .collect()
    }

    pub fn pipes_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Arc<Object>> {
        node.pipes.iter().map(|pipe| &self.pipe_targets[pipe].pipe)
    }

    /// A table and all the dynamic tables that it comes from, each after those that it reads.
    pub fn with_upstream(&self, table: Id) -> impl Iterator<Item = &Node> {
        self.walk([table], |node| &node.upstream).into_iter().map(|id| &self.nodes[&id])
    }

    fn node_mut(&mut self, id: Id) -> &mut Node {
        self.nodes.get_mut(&id).expect("edges join nodes")
    }

    /// Cuts any cycle, since its tables would wait for each other, and passes suspensions down.
    fn link(&mut self, order: &[Id]) {
        let mut earlier = BTreeSet::new();
        for id in order.iter().copied() {
            let node = self.node_mut(id);
            if !node.upstream.iter().all(|upstream| earlier.contains(upstream)) {
                (node.upstream, node.cascade, node.is_cyclic) = (Vec::new(), Vec::new(), true);
                node.binding = Err(cycle(&node.object.path));
            }
            earlier.insert(id);
            node.upstream
                .clone()
                .into_iter()
                .for_each(|upstream| self.node_mut(upstream).downstream.push(id));
            let node = &self.nodes[&id];
            let inherited =
                node.cascade.iter().find_map(|upstream| self.nodes[upstream].suspension);
            self.node_mut(id).suspension =
                node.table().suspension.map(|suspension| (id, suspension)).or(inherited);
        }
    }

    fn derive_lags(&mut self, order: &[Id]) {
        let consumed: BTreeSet<Id> =
            self.nodes.values().flat_map(|node| node.cascade.clone()).collect();
        let (components, mut longest) = (self.components(), BTreeMap::<Id, Duration>::new());
        for id in order {
            let node = self.node_mut(*id);
            let inherited =
                node.cascade.iter().filter_map(|upstream| longest.get(upstream)).max().copied();
            let within =
                |lag| Schedule::Within { lag, component: components[id], is_covered: false };
            let schedule = match node.table().target_lag {
                TargetLag::Within { lag, .. } => Some(within(lag)),
                TargetLag::Every { period, start, .. } => Some(Schedule::Every {
                    period,
                    start: start.unwrap_or(node.object.created_at + micros(period)),
                }),
                TargetLag::Downstream => inherited.map(within),
                TargetLag::Unscheduled => None,
            };
            longest.extend(schedule.map(|schedule| (*id, schedule.lag())));
            node.schedule = schedule.filter(|_| {
                node.table().target_lag != TargetLag::Downstream || !consumed.contains(id)
            });
            node.target = node.schedule.map(Schedule::lag);
            node.schedule = node.schedule.filter(|_| node.suspension.is_none());
        }
        // The strictest lag among the running tables that read each, however indirectly.
        let mut demands: BTreeMap<Id, Duration> = BTreeMap::new();
        for id in order.iter().rev() {
            let (node, demand) = (self.node_mut(*id), demands.get(id).copied());
            if let Some(Schedule::Within { lag, is_covered, .. }) = &mut node.schedule {
                *is_covered = demand.is_some_and(|demand| demand <= *lag);
            }
            node.target = node.target.or(demand);
            for (upstream, needed) in node.cascade.iter().zip(
                node.schedule
                    .map(Schedule::lag)
                    .into_iter()
                    .chain(demand)
                    .min()
                    .into_iter()
                    .cycle(),
            ) {
                demands
                    .entry(*upstream)
                    .and_modify(|known| *known = needed.min(*known))
                    .or_insert(needed);
            }
        }
    }

    /// For each table, its connected component, named by the lowest id in it.
    fn components(&self) -> BTreeMap<Id, Id> {
        let mut parents: BTreeMap<Id, Id> = BTreeMap::new();
        let root_of = |parents: &BTreeMap<Id, Id>, id: Id| {
            std::iter::successors(Some(id), |id| parents.get(id).copied()).last().unwrap_or(id)
        };
        for (id, node) in &self.nodes {
            for input in node.inputs() {
                let (one, other) = (root_of(&parents, *id), root_of(&parents, input.id));
                parents.extend((one != other).then_some((one.max(other), one.min(other))));
            }
        }
        self.nodes.keys().map(|id| (*id, root_of(&parents, *id))).collect()
    }

    /// These tables and all that are refreshed with them, each after those that it reads.
    pub fn closure(&self, tables: &[Id]) -> Vec<Id> {
        self.walk(tables.iter().copied(), |node| &node.cascade)
    }

    /// The base tables and streams behind these inputs, however indirectly.
    pub fn sources(&self, inputs: &Binding) -> Vec<Arc<Object>> {
        let upstream = self.walk(dynamic_tables(inputs), |node| &node.upstream);
        let all = inputs.tables().chain(upstream.iter().flat_map(|id| self.nodes[id].inputs()));
        let sources: BTreeMap<Id, &Arc<Object>> =
            all.filter(|input| !input.kind().is_dynamic()).map(|input| (input.id, input)).collect();
        sources.into_values().cloned().collect()
    }

    /// Fails if `table` would read itself with these inputs.
    pub fn check_acyclic(&self, table: &Object, inputs: &Binding) -> Result<()> {
        match self.walk(dynamic_tables(inputs), |node| &node.upstream).contains(&table.id) {
            true => Err(cycle(&table.path)),
            false => Ok(()),
        }
    }

    fn walk(&self, starts: impl IntoIterator<Item = Id>, edges: fn(&Node) -> &Vec<Id>) -> Vec<Id> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending: Vec<(Id, bool)> = starts.into_iter().map(|id| (id, false)).collect();
        while let Some((id, is_expanded)) = pending.pop() {
            if is_expanded {
                order.push(id);
            } else if let Some(node) = self.nodes.get(&id)
                && seen.insert(id)
            {
                pending.push((id, true));
                pending.extend(edges(node).iter().map(|next| (*next, false)));
            }
        }
        order
    }
}

fn cycle(path: &Path) -> Error {
    Error::new(Code::InvalidStatement, format!("dynamic table {path} would read itself"))
}

pub fn dynamic_tables(inputs: &Binding) -> Vec<Id> {
    inputs.tables().filter(|input| input.kind().is_dynamic()).map(|input| input.id).collect()
}

/// The dynamic tables among `inputs` that are refreshed with `table`.
pub fn cascade(table: &DynamicTable, inputs: &Binding, objects: &Objects) -> Vec<Id> {
    let is_scheduled = |table: &DynamicTable| table.target_lag != TargetLag::Unscheduled;
    let follows = |id: &Id| {
        is_scheduled(table)
            && objects
                .by_id(*id)
                .and_then(|input| input.as_dynamic_table())
                .is_some_and(is_scheduled)
    };
    dynamic_tables(inputs).into_iter().filter(follows).collect()
}
