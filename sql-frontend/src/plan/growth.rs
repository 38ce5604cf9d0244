//! Finds the operators whose state grows for as long as rows keep arriving.

use std::collections::BTreeSet;

use tidewell_types::time::TimeKind;

use super::{Aggregate, Candidates, NodeId, Operator, Plan, Reduce, TableId};

impl Plan {
    /// A warning for each such operator. `is_fed` says whether a table keeps receiving rows.
    ///
    /// The number of groups is assumed to be bounded unless a date or timestamp is among their
    /// keys.
    pub fn growth_warnings(&self, is_fed: &dyn Fn(TableId) -> bool) -> Vec<String> {
        // For each node, the tables that its rows grow with.
        let mut growth: Vec<BTreeSet<&str>> = Vec::new();
        let mut warnings = Vec::new();
        for (id, node) in self.nodes.iter().enumerate() {
            let inputs = node.operator.inputs();
            let mut tables: BTreeSet<&str> =
                inputs.iter().flat_map(|input| growth[*input].clone()).collect();
            if let Some(kept) = self.unbounded_state(id).filter(|_| !tables.is_empty()) {
                let tables = tables.iter().copied().collect::<Vec<_>>().join(", ");
                warnings.push(format!(
                    "#{id} keeps {kept}, so its state grows without bound as rows arrive in {tables}"
                ));
            }
            match &node.operator {
                Operator::Scan { table, name, .. } if is_fed(*table) => _ = tables.insert(name),
                Operator::ClockFilter(filter) if filter.keeps_later() => tables.clear(),
                Operator::Reduce(_) if self.time_key(id).is_none() => tables.clear(),
                _ => {}
            }
            growth.push(tables);
        }
        warnings
    }

    fn unbounded_state(&self, node: NodeId) -> Option<String> {
        let keeps_values = |aggregate: &Aggregate, reduce: &Reduce| match aggregate {
            _ if aggregate.finds_failure(&|column| {
                self.nodes[reduce.input].schema.field(column).name().clone()
            }) =>
            {
                false
            }
            Aggregate::CountRows | Aggregate::Partial { .. } | Aggregate::Merged { .. } => false,
            Aggregate::Total { distinct, .. } => *distinct,
            Aggregate::First { .. } => reduce.candidates == Candidates::All,
            Aggregate::Collected(_) => true,
        };
        match &self.nodes[node].operator {
            Operator::Join { .. } | Operator::AntiJoin { .. } | Operator::BandJoin { .. } => {
                Some("every row of both sides".to_owned())
            }
            Operator::Window { .. } | Operator::Recursive { .. } => Some("every row".to_owned()),
            Operator::ClockFilter(filter) if !filter.only_advances => Some("every row".to_owned()),
            Operator::Reduce(reduce)
                if reduce.aggregates.iter().any(|each| keeps_values(each, reduce)) =>
            {
                Some("every value".to_owned())
            }
            _ => self.time_key(node).map(|key| format!("a group for every {key}")),
        }
    }

    fn time_key(&self, node: NodeId) -> Option<&str> {
        let Operator::Reduce(reduce) = &self.nodes[node].operator else { return None };
        let mut keys = self.nodes[node].schema.fields().iter().take(reduce.keys.len());
        keys.find(|key| TimeKind::of(key.data_type()).is_some_and(|kind| kind != TimeKind::Time))
            .map(|key| key.name().as_str())
    }
}
