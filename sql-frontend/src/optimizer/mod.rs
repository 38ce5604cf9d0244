//! The rewrites of a [`Relation`], in the order in which they run. Each keeps the rows, NULLs and
//! duplicates of its input, and none makes an expression fail on a row that its query drops: see
//! [`defer`] for conditions, [`outer_joins`] for those of ON, and [`guard_keys`] for the keys of joins.

mod barrier;
mod decorrelate;
mod defer;
mod flatten;
mod guard_keys;
mod hoist;
mod join_order;
mod lookups;
mod outer_joins;
mod prune;
mod pushdown;
mod split_aggregates;

pub use lookups::ChangeRates;
pub(crate) use lookups::small_side;
use tidewell_types::Result;

use crate::relation::{ColumnId, Columns, Relation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinOrder {
    ByStatistics,
    /// Ignores statistics, so that the plan depends only on the query.
    AsWritten,
}

/// The result has exactly the columns `wanted`, in some order.
pub(crate) fn optimize(
    relation: Relation,
    wanted: &[ColumnId],
    columns: &mut Columns,
    joins: JoinOrder,
) -> Result<Relation> {
    relation
        .rewrite_each(wanted, |relation, wanted| optimize_tree(relation, wanted, columns, joins))
}

fn optimize_tree(
    relation: Relation,
    wanted: &[ColumnId],
    columns: &mut Columns,
    joins: JoinOrder,
) -> Result<Relation> {
    let relation = prune::drop_unread_subqueries(relation, wanted)?;
    let relation = decorrelate::decorrelate(relation, columns)?;
    let mut relation = pushdown::push_down(relation, Vec::new(), columns)?;
    if joins == JoinOrder::ByStatistics {
        relation = join_order::order_joins(relation)?;
    }
    let relation = outer_joins::check_above_outer_joins(relation, columns)?;
    let relation = defer::defer_failures(relation, columns)?;
    let relation = barrier::remove_barriers(relation)?;
    let wanted = wanted.iter().copied().collect();
    let relation = prune::prune(relation, &wanted, columns)?;
    let relation = hoist::hoist_before_unnests(relation, &wanted, columns)?;
    flatten::narrow_flattens(relation, columns)
}

/// A further rewrite for dataflows, whose joins store all their input rows.
pub(crate) fn shrink_state(
    relation: Relation,
    wanted: &[ColumnId],
    columns: &mut Columns,
    rates: Option<&ChangeRates>,
) -> Result<Relation> {
    relation.rewrite_each(wanted, |relation, wanted| {
        let relation = split_aggregates::split_aggregates(relation, columns, rates)?;
        prune::prune(relation, &wanted.iter().copied().collect(), columns)
    })
}
