//! One SELECT: its clauses are all bound, and then built in the order in which SQL applies them.

use std::collections::HashSet;

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, Expr, GroupByExpr, OrderByKind, SelectItem};
use tidewell_types::{Code, Error, Result, identifier};

use super::from::Source;
use super::hierarchy::late_where;
use super::marked_join::split_marked;
use super::scope::{PendingColumn, Scope};
use super::{Binder, BoundQuery, at, invalid, name_in, name_of, refuse};
use crate::functions::SortKey;
use crate::relation::{ColumnId, Relation};
use crate::scalar::Scalar;

const MAX_GROUPING_SETS: usize = 256;

type Items = Vec<(String, Scalar)>;

/// A value to sort by, whether it descends, and whether its NULLs come first.
pub(super) type OrderKey = (Scalar, bool, bool);

impl Binder<'_> {
    pub(super) fn bind_select(
        &mut self,
        select: &ast::Select,
        order: Option<&ast::OrderBy>,
    ) -> Result<BoundQuery> {
        let top = select.top.as_ref();
        refuse([
            (top.is_some_and(|top| top.percent || top.with_ties), "TOP with PERCENT or WITH TIES"),
            (select.into.is_some(), "SELECT INTO"),
            (select.exclude.is_some(), "EXCLUDE after the select list"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
            (
                !select.cluster_by.is_empty()
                    || !select.distribute_by.is_empty()
                    || !select.sort_by.is_empty(),
                "CLUSTER, DISTRIBUTE or SORT BY",
            ),
        ])?;
        let (source, mut filters) = self.with_aliases_of(select, |binder| {
            Ok(match split_marked(select) {
                Some((marked, plain)) => (binder.bind_marked_from(&select.from, &marked)?, plain),
                None => (binder.bind_from(&select.from)?, Vec::from_iter(&select.selection)),
            })
        })?;
        filters.extend(select.connect_by.iter().filter_map(late_where));
        let bound = self.select_from(source, select, &filters, order)?;
        let count = match top.and_then(|top| top.quantity.as_ref()) {
            Some(ast::TopQuantity::Expr(count)) => self.row_count(count)?,
            Some(ast::TopQuantity::Constant(count)) => i64::try_from(*count).ok(),
            None => None,
        };
        Ok(bound.limited(0, count))
    }

    /// Binds the clauses of `select` but FROM and WHERE, for which it takes `source` and `filters`.
    pub(super) fn select_from(
        &mut self,
        source: Source,
        select: &ast::Select,
        filters: &[&Expr],
        order: Option<&ast::OrderBy>,
    ) -> Result<BoundQuery> {
        let scope = Scope { has_positions: true, ..Scope::of(source.names) };
        self.scoped(scope, |binder| binder.bind_clauses(source.relation, select, filters, order))
    }

    fn bind_clauses(
        &mut self,
        mut relation: Relation,
        select: &ast::Select,
        filters: &[&Expr],
        order: Option<&ast::OrderBy>,
    ) -> Result<BoundQuery> {
        if !select.connect_by.is_empty() {
            self.open_hierarchy(select)?;
        }
        for ast::NamedWindowDefinition(name, window) in &select.named_window {
            let ast::NamedWindowExpr::WindowSpec(window) = window else {
                return Err(Error::unsupported("a window that only names another"));
            };
            let window = self.resolve_window(window)?;
            self.scope().windows.push((name_in(name), window));
        }
        let mut items = Items::new();
        self.scope().allows_set = true;
        for item in &select.projection {
            items.extend(self.bind_item(item).map_err(at(item))?);
        }
        self.scope().allows_set = false;
        let filter = filters.iter().map(|written| self.bind_condition(written));
        let filter = Scalar::all(filter.collect::<Result<Vec<_>>>()?);
        let mut condition = |written: &Option<Expr>| {
            written.as_ref().map(|written| self.bind_condition(written)).transpose()
        };
        let (having, qualify) = (condition(&select.having)?, condition(&select.qualify)?);
        let sets = self.grouping_sets(&select.group_by, &items)?;
        let mut sorted =
            order.map(|order| self.bind_order(order, &items)).transpose()?.unwrap_or_default();
        // The keys of DISTINCT ON are computed as further keys to sort by.
        let order_length = sorted.len();
        if let Some(ast::Distinct::On(keys)) = &select.distinct {
            for key in keys {
                sorted.push((self.bind_sort_value(key, &items)?, false, false));
            }
        }

        if !select.connect_by.is_empty() {
            relation = self.connect(relation, &select.connect_by)?;
        }
        if let Some(written) = filters.first() {
            relation = self.filter(relation, filter).map_err(at(*written))?;
        }
        let has_aggregate = self.scope().pending.values().any(|pending| {
            matches!(pending, PendingColumn::Aggregate(_) | PendingColumn::Grouping(_))
        });
        let deferred = self.defer_aggregates(having.as_ref())?;
        if let Some(sets) = sets.or((has_aggregate || having.is_some()).then(|| vec![Vec::new()])) {
            relation = self.group(relation, sets)?;
        }
        relation = having.into_iter().try_fold(relation, |relation, having| {
            let having = self.scope().with_aliases_of_ungrouped(&having);
            self.filter_deferred(relation, having, &deferred)
        })?;
        self.scope().allows_windows = true;
        let values: Vec<Scalar> = items
            .iter()
            .map(|(_, value)| value)
            .chain(sorted.iter().map(|(value, ..)| value))
            .cloned()
            .collect();
        let deferred = self.defer_windows(qualify.as_ref())?;
        // Every window sees the rows from before QUALIFY.
        let windows = self
            .scope()
            .pending
            .iter()
            .filter(|(_, pending)| pending.is_window())
            .map(|(column, _)| *column)
            .collect();
        relation = self.add_pending_columns(relation, windows)?;
        relation = qualify.into_iter().try_fold(relation, |relation, qualify| {
            self.filter_deferred(relation, qualify, &deferred)
        })?;
        let (relation, mut values) =
            self.add_pending(relation, &values).map_err(at(&select.projection[0]))?;

        let sorted = values
            .split_off(items.len())
            .into_iter()
            .zip(sorted)
            .map(|(value, (_, descending, nulls_first))| (value, descending, nulls_first));
        let items = items.into_iter().zip(values).map(|((name, _), value)| (name, value)).collect();
        let is_distinct = matches!(select.distinct, Some(ast::Distinct::Distinct));
        let mut bound = self.results(relation, items, sorted.collect(), is_distinct)?;
        let keys: Vec<ColumnId> = bound.order.drain(order_length..).map(|key| key.column).collect();
        if !keys.is_empty() {
            let order = bound.order.iter().filter(|key| !keys.contains(&key.column));
            let order = order.cloned().collect();
            bound.relation =
                bound.relation.limit_per_partition(keys, order, 0, Some(1), &mut self.columns)?;
        }
        Ok(bound)
    }

    /// Computes the select list, then applies DISTINCT, then computes the sort keys.
    fn results(
        &mut self,
        relation: Relation,
        items: Items,
        sorted: Vec<OrderKey>,
        is_distinct: bool,
    ) -> Result<BoundQuery> {
        let outputs: Vec<_> = items
            .iter()
            .map(|(name, value)| (name.clone(), self.columns.fresh(name, value.data_type())))
            .collect();
        let ids: Vec<ColumnId> = outputs.iter().map(|(_, column)| *column).collect();
        ids.iter().zip(&items).for_each(|(id, (_, value))| self.inherit_normalized(*id, value));
        let key = |value: &Scalar| {
            if is_distinct && value.data_type() != DataType::Null {
                value.clone().grouped_value()
            } else {
                value.clone()
            }
        };
        let mut relation = relation.extend(
            ids.iter().zip(&items).map(|(id, (_, value))| (*id, key(value))).collect(),
            &self.columns,
        );
        if is_distinct {
            relation = relation.group(ids.clone(), Vec::new(), &mut self.columns);
        }
        let (mut order, mut keys, present) = (Vec::new(), Vec::new(), relation.columns());
        for (value, descending, nulls_first) in sorted {
            let output = |part: &Scalar| {
                items
                    .iter()
                    .position(|(_, item)| item == part)
                    .map(|index| self.columns.scalar(ids[index]))
            };
            let value = value.replace(&output).order_key();
            if value
                .columns()
                .iter()
                .any(|column| !present.contains(column) && self.scope().owns(*column))
            {
                return Err(invalid("with DISTINCT, ORDER BY can use only the select list"));
            }
            let column =
                value.as_column().filter(|column| present.contains(column)).unwrap_or_else(|| {
                    keys.push((self.columns.fresh_for(&value), value));
                    keys[keys.len() - 1].0
                });
            order.push(SortKey { column, descending, nulls_first });
        }
        Ok(BoundQuery { relation: relation.extend(keys, &self.columns), outputs, order })
    }

    /// ORDER BY after a set operation, VALUES or parentheses.
    pub(super) fn order_outputs(
        &mut self,
        bound: BoundQuery,
        order: &ast::OrderBy,
    ) -> Result<BoundQuery> {
        let source = self.source(bound);
        let items: Items =
            source.names.iter().map(|named| (named.name.clone(), named.value.clone())).collect();
        self.scoped(Scope::of(source.names), |binder| {
            let sorted = binder.bind_order(order, &items)?;
            let (relation, _) = binder.add_pending(
                source.relation,
                &sorted.iter().map(|(value, ..)| value.clone()).collect::<Vec<_>>(),
            )?;
            binder.results(relation, items, sorted, false)
        })
    }

    fn bind_item(&mut self, item: &SelectItem) -> Result<Items> {
        Ok(match item {
            SelectItem::UnnamedExpr(expression) => {
                vec![(self.column_name(expression), self.bind_using_aliases(expression)?)]
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                let value = self.bind_using_aliases(expr)?;
                let item = (name_in(alias), self.with_one_next_value(value));
                self.add_alias(&item.0, expr, item.1.clone());
                vec![item]
            }
            SelectItem::Wildcard(options) => self.wildcard(&[], options)?,
            SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                options,
            ) => self.wildcard(&name_of(table)?.parts, options)?,
            other => return Err(Error::unsupported(other)),
        })
    }

    pub(super) fn wildcard(
        &mut self,
        table: &[String],
        options: &ast::WildcardAdditionalOptions,
    ) -> Result<Items> {
        refuse([(
            options.opt_except.is_some() || options.opt_alias.is_some(),
            "EXCEPT or an alias after *",
        )])?;
        let mut items: Items = (self.scope().wildcard_columns(table)?.into_iter())
            .map(|named| (named.name.clone(), named.value.clone()))
            .collect();
        let find = |items: &Items, name: String| {
            let missing = || {
                Error::new(Code::UndefinedColumn, format!("column {name} is not among those of *"))
            };
            let names = items.iter().map(|(name, _)| name);
            identifier::best_matches(&name, names).first().copied().ok_or_else(missing)
        };
        if let Some(ast::IlikeSelectItem { pattern }) = &options.opt_ilike {
            let names = StringArray::from_iter_values(
                items.iter().map(|(name, _)| identifier::spelling(name)),
            );
            let matches = arrow::compute::ilike(&names, &StringArray::new_scalar(pattern))?;
            items = items
                .into_iter()
                .zip(matches.values())
                .filter(|(_, is_match)| *is_match)
                .map(|(item, _)| item)
                .collect();
        }
        let excluded = match &options.opt_exclude {
            Some(ast::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ast::ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for name in excluded {
            items.remove(find(&items, name_of(name)?.to_string())?);
        }
        for replaced in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let position = find(&items, name_in(&replaced.column_name))?;
            items[position].1 = self.bind(&replaced.expr)?;
        }
        let renamed = match &options.opt_rename {
            Some(ast::RenameSelectItem::Single(one)) => std::slice::from_ref(one),
            Some(ast::RenameSelectItem::Multiple(all)) => all,
            None => &[],
        };
        let positions = renamed
            .iter()
            .map(|each| find(&items, name_in(&each.ident)))
            .collect::<Result<Vec<_>>>()?;
        positions
            .into_iter()
            .zip(renamed)
            .for_each(|(position, each)| items[position].0 = name_in(&each.alias));
        match (items.is_empty(), table) {
            (false, _) => Ok(items),
            (true, []) => Err(invalid("* stands for no columns")),
            (true, _) => Err(Error::new(
                Code::UndefinedTable,
                format!("table {} is not in FROM", table.join(".")),
            )),
        }
    }

    /// Binds a key of GROUP BY or ORDER BY, where a number is a position in the select list.
    fn bind_reference(&mut self, written: &Expr, items: &Items) -> Result<Scalar> {
        match written {
            Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. })
                if let Ok(position) = digits.parse::<usize>() =>
            {
                let item = position.checked_sub(1).and_then(|index| items.get(index));
                item.map(|(_, value)| value.clone()).ok_or_else(|| {
                    at(written)(invalid(format!("the select list has no position {position}")))
                })
            }
            _ => self.bind(written),
        }
    }

    fn bind_order(&mut self, order: &ast::OrderBy, items: &Items) -> Result<Vec<OrderKey>> {
        refuse([(order.interpolate.is_some(), "INTERPOLATE")])?;
        match &order.kind {
            OrderByKind::All(options) => {
                items.iter().map(|(_, value)| sorted(value.clone(), options)).collect()
            }
            OrderByKind::Expressions(keys) => keys
                .iter()
                .map(|key| sorted(self.bind_sort_value(&key.expr, items)?, &key.options))
                .collect(),
        }
    }

    /// A name means an item of the select list before it means a column.
    fn bind_sort_value(&mut self, key: &Expr, items: &Items) -> Result<Scalar> {
        self.named_item(key, items).map_or_else(|| self.bind_reference(key, items), Ok)
    }

    /// `None` without GROUP BY.
    fn grouping_sets(
        &mut self,
        written: &GroupByExpr,
        items: &Items,
    ) -> Result<Option<Vec<Vec<Scalar>>>> {
        let elements = match written {
            GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)
                if !modifiers.is_empty() =>
            {
                return Err(Error::unsupported("GROUP BY ... WITH"));
            }
            GroupByExpr::All(_) => {
                let is_of_many = |pending: &PendingColumn| {
                    !matches!(pending, PendingColumn::Computed(_) | PendingColumn::Subquery { .. })
                };
                let is_key = |value: &&Scalar| {
                    value.as_literal().is_none()
                        && !self.scope().reaches(value.columns(), &is_of_many)
                };
                return Ok(Some(vec![
                    items.iter().map(|(_, value)| value).filter(is_key).cloned().collect(),
                ]));
            }
            GroupByExpr::Expressions(elements, _) if elements.is_empty() => return Ok(None),
            GroupByExpr::Expressions(elements, _) => elements,
        };
        let too_many = || {
            Error::new(
                Code::TooComplex,
                format!("GROUP BY has over {MAX_GROUPING_SETS} grouping sets"),
            )
        };
        let mut sets: Vec<Vec<Scalar>> = vec![Vec::new()];
        for element in elements {
            let mut bind = |groups: &[Vec<Expr>]| -> Result<Vec<Vec<Scalar>>> {
                groups
                    .iter()
                    .map(|group| group.iter().map(|key| self.bind_reference(key, items)).collect())
                    .collect()
            };
            let choices = match element {
                Expr::GroupingSets(groups) => bind(groups)?,
                Expr::Rollup(groups) => bind(groups).map(|groups| {
                    (0..=groups.len()).rev().map(|count| groups[..count].concat()).collect()
                })?,
                Expr::Cube(groups) if groups.len() > MAX_GROUPING_SETS.ilog2() as usize => {
                    return Err(too_many());
                }
                Expr::Cube(groups) => {
                    let double = |sets: Vec<Vec<Scalar>>, group: Vec<Scalar>| {
                        sets.into_iter()
                            .flat_map(|set| [[set.clone(), group.clone()].concat(), set])
                            .collect()
                    };
                    bind(groups)?.into_iter().fold(vec![Vec::new()], double)
                }
                Expr::Tuple(keys) => bind(std::slice::from_ref(keys))?,
                key => bind(&[vec![key.clone()]])?,
            };
            if sets.len() * choices.len() > MAX_GROUPING_SETS {
                return Err(too_many());
            }
            sets = sets
                .iter()
                .flat_map(|set| choices.iter().map(|choice| [&set[..], choice].concat()))
                .collect();
        }
        Ok(Some(sets))
    }

    /// One aggregation for each grouping set, with NULL for the keys that the set lacks.
    pub(super) fn group(&mut self, relation: Relation, sets: Vec<Vec<Scalar>>) -> Result<Relation> {
        let mut keys: Vec<(Scalar, ColumnId)> = Vec::new();
        for grouped in sets.iter().flatten() {
            if keys.iter().all(|(known, _)| known != grouped) {
                keys.push((grouped.clone(), self.column_for(grouped.clone().grouped_value())));
            }
        }
        // Different keys can share a column, as untyped NULLs do, so the columns are deduplicated.
        let mut seen = HashSet::new();
        let key_columns: Vec<ColumnId> =
            keys.iter().map(|(_, column)| *column).filter(|column| seen.insert(*column)).collect();
        let (mut calls, mut groupings) = (Vec::new(), Vec::new());
        for (column, pending) in &self.scope().pending {
            match pending {
                PendingColumn::Aggregate(call) => calls.push((*column, call.clone())),
                PendingColumn::Grouping(arguments) => groupings.push((*column, arguments.clone())),
                _ => {}
            }
        }
        if groupings
            .iter()
            .flat_map(|(_, arguments)| arguments)
            .any(|argument| keys.iter().all(|(key, _)| key != argument))
        {
            return Err(Error::new(
                Code::Grouping,
                "the arguments of GROUPING must be in GROUP BY",
            ));
        }
        let read =
            key_columns.iter().copied().chain(calls.iter().flat_map(|(_, call)| call.columns()));
        let input = self.add_pending_columns(relation, read.collect())?;
        let input = if sets.len() > 1 { self.shared_if_large(input) } else { input };
        let branch = |set: &Vec<Scalar>| {
            let is_in_set = |id: &ColumnId| {
                keys.iter().any(|(key, key_column)| key_column == id && set.contains(key))
            };
            let (present, absent): (Vec<_>, Vec<_>) =
                key_columns.iter().copied().partition(is_in_set);
            let nulls = absent
                .iter()
                .map(|column| (*column, Scalar::null(self.columns.field(*column).data_type())));
            let bits = |arguments: &Vec<Scalar>| {
                arguments
                    .iter()
                    .fold(0_i64, |bits, argument| bits << 1 | i64::from(!set.contains(argument)))
            };
            let added = nulls.chain(
                groupings
                    .iter()
                    .map(|(column, arguments)| (*column, Scalar::constant(bits(arguments)))),
            );
            let added = added.collect();
            let groups = input.clone().group(present, calls.clone(), &mut self.columns);
            groups.extend(added, &self.columns)
        };
        let mut inputs: Vec<Relation> = sets.iter().map(branch).collect();
        let columns = inputs.first().ok_or_else(|| invalid("GROUPING SETS has no sets"))?.columns();
        self.scope().keys = keys
            .into_iter()
            .map(|(grouped, column)| (grouped, self.columns.scalar(column)))
            .collect();
        Ok(if inputs.len() == 1 { inputs.remove(0) } else { Relation::Union { inputs, columns } })
    }
}

/// NULL sorts highest.
pub(super) fn sorted(value: Scalar, options: &ast::OrderByOptions) -> Result<OrderKey> {
    refuse([(matches!(options.sort, Some(ast::OrderBySort::Using(_))), "ORDER BY ... USING")])?;
    let descending = matches!(options.sort, Some(ast::OrderBySort::Desc));
    Ok((value, descending, options.nulls_first.unwrap_or(descending)))
}
