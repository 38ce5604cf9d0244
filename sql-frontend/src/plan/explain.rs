//! Prints a plan as a tree, result first. A node that two others read is printed once.

use super::{
    Aggregate, Candidates, JoinInput, Lookup, NodeId, Operator, Plan, Reduce, Scalar, SortKey,
    Window,
};
use crate::functions::{WindowCall, WindowFunction};

type Names<'a> = &'a dyn Fn(usize) -> String;

impl Plan {
    /// The lines of the tree, each with its node unless that is printed above.
    pub fn lines(&self) -> Vec<(Option<NodeId>, String)> {
        let (mut printed, mut lines) = (vec![false; self.nodes.len()], Vec::new());
        let mut pending = vec![(self.result(), 0)];
        while let Some((id, indent)) = pending.pop() {
            if std::mem::replace(&mut printed[id], true) {
                lines.push((None, format!("{:indent$}#{id} (above)", "")));
                continue;
            }
            lines.push((Some(id), format!("{:indent$}#{id} {}", "", self.describe(id))));
            let inputs = self.nodes[id].operator.inputs();
            pending.extend(inputs.into_iter().rev().map(|input| (input, indent + 2)));
        }
        lines
    }

    fn names(&self, node: NodeId) -> impl Fn(usize) -> String {
        move |column| self.nodes[node].schema.field(column).name().clone()
    }

    fn describe(&self, id: NodeId) -> String {
        let (column_name, width) =
            (self.names(id), |node: NodeId| self.nodes[node].schema.fields().len());
        let keys = |left: &JoinInput, right: &JoinInput, nulls_match: &bool| {
            let [left, right] = [left, right]
                .map(|side| list(side.keys.iter().copied().map(self.names(side.node))));
            format!(
                "({left}) {} ({right})",
                if *nulls_match { "IS NOT DISTINCT FROM" } else { "=" }
            )
        };
        match &self.nodes[id].operator {
            Operator::Scan { name, .. } => {
                format!("Scan {name} ({})", list((0..width(id)).map(column_name)))
            }
            Operator::Constant { rows } => format!("Constant, {} rows", rows.len()),
            Operator::Filter { input, predicate } => {
                format!("Filter {}", predicate.display(&self.names(*input)))
            }
            Operator::Project { input, outputs } => {
                let output =
                    |(index, output): (usize, &Scalar)| match output.display(&self.names(*input)) {
                        text if text.starts_with(&column_name(index))
                            && (text == column_name(index) || column_name(index).len() > 60) =>
                        {
                            text
                        }
                        text => format!("{text} AS {}", column_name(index)),
                    };
                format!("Project {}", list(outputs.iter().enumerate().map(output)))
            }
            Operator::Join { left, .. } if left.keys.is_empty() => "Join every pair".to_owned(),
            Operator::Join { left, right, nulls_match } => {
                let shared = [left, right].into_iter().filter(|side| side.is_shared);
                let shared = list(shared.filter_map(|side| Some(self.stored_side(side)?.name)));
                let note = if shared.is_empty() {
                    shared
                } else {
                    format!(" [reads the shared index of {shared}]")
                };
                format!("Join {}{note}", keys(left, right, nulls_match))
            }
            Operator::AntiJoin { left, right, nulls_match } => {
                format!("Anti join {}", keys(left, right, nulls_match))
            }
            Operator::Lookup(Lookup { input, side, kind, nulls_match }) => format!(
                "{kind:?} lookup {} [keeps only #{}, and reads both inputs again when that changes]",
                keys(input, side, nulls_match),
                side.node
            ),
            Operator::BandJoin { points, ranges, nulls_match } => {
                let last =
                    |side: &JoinInput, from_end| self.names(side.node)(width(side.node) - from_end);
                let keys =
                    (!points.keys.is_empty()).then(|| keys(points, ranges, nulls_match) + ", ");
                format!(
                    "Band join {}{} from {} to {}",
                    keys.unwrap_or_default(),
                    last(points, 1),
                    last(ranges, 2),
                    last(ranges, 1)
                )
            }
            Operator::Reduce(reduce) => describe_reduce(reduce, &self.names(reduce.input)),
            Operator::Window { input, window: Window { partition, order, top, calls } } => {
                let is_match =
                    |call: &WindowCall| matches!(call.function, WindowFunction::Matches(_));
                let (kind, cost) = match top {
                    Some((_, count)) => (format!("Top {count}"), ""),
                    None if calls.iter().any(is_match) => (
                        "Pattern".to_owned(),
                        " [matches all of a partition again when it changes]",
                    ),
                    None => ("Window".to_owned(), ""),
                };
                let (partition, calls) = (
                    list(partition.iter().copied().map(&column_name)),
                    list((width(*input)..width(id)).map(&column_name)),
                );
                format!(
                    "{kind} by ({partition}) in order of ({}): {calls}{cost}",
                    sort_keys(order, &column_name)
                )
            }
            Operator::ClockFilter(filter) => {
                let state = if filter.rereads {
                    "only the rows about to cross, which it reads from storage"
                } else if filter.only_advances {
                    "the rows that the bound has yet to pass"
                } else {
                    "every row"
                };
                format!(
                    "Clock filter {} {} {} [keeps {state}]",
                    column_name(filter.column),
                    filter.keeps.symbol(),
                    filter.bound.display(&column_name)
                )
            }
            Operator::Union { .. } => "Union".to_owned(),
            Operator::Negate { .. } => "Negate".to_owned(),
            Operator::Unnest { input, list } => format!("Unnest {}", self.names(*input)(*list)),
            Operator::Repeat { count, .. } => format!("Repeat {} times", column_name(*count)),
            Operator::Previous { .. } => "Previous round".to_owned(),
            Operator::Recursive { is_distinct, .. } => {
                format!("Recursive union{}", if *is_distinct { "" } else { " all" })
            }
        }
    }
}

fn describe_reduce(reduce: &Reduce, name: Names) -> String {
    let keys = list(reduce.keys.iter().copied().map(name));
    if reduce.aggregates.is_empty() {
        return format!("Distinct ({keys})");
    }
    let has = |is_kind: fn(&Aggregate) -> bool| {
        reduce.aggregates.iter().any(|each| is_kind(each) && !each.finds_failure(name))
    };
    let state = match reduce.candidates {
        _ if has(|each| matches!(each, Aggregate::Collected(_))) => {
            " [keeps every value, and rereads a group that changes]"
        }
        Candidates::Best => " [append-only: keeps one value a group]",
        Candidates::All if has(|each| matches!(each, Aggregate::First { .. })) => {
            " [keeps every value, in order]"
        }
        Candidates::All => "",
    };
    format!(
        "Reduce by ({keys}): {}{state}",
        list(reduce.aggregates.iter().map(|each| each.display(name)))
    )
}

impl Aggregate {
    pub(crate) fn display(&self, name: Names) -> String {
        match self {
            Self::CountRows => "count(*)".to_owned(),
            Self::Total { function, column, distinct } => {
                format!(
                    "{}({}{})",
                    function.name(),
                    if *distinct { "DISTINCT " } else { "" },
                    name(*column)
                )
            }
            Self::Partial { function, column } => {
                format!("partial {}({})", function.name(), column.map_or("*".to_owned(), name))
            }
            Self::Merged { column, .. } => format!("merge({})", name(*column)),
            Self::First { order, .. } => match order[..] {
                [only] if !only.nulls_first => format!(
                    "{}({})",
                    if only.descending { "max" } else { "min" },
                    name(only.column)
                ),
                _ => format!("first({})", sort_keys(order, name)),
            },
            Self::Collected(collected) => {
                format!("{}({})", collected.function.name(), sort_keys(&collected.order, name))
            }
        }
    }
}

fn sort_keys(order: &[SortKey], name: Names) -> String {
    list(order.iter().map(|key| {
        name(key.column)
            + match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, false) => " DESC NULLS LAST",
                (true, true) => " DESC",
            }
    }))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
