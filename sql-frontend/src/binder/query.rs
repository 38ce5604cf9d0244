//! WITH, set operations, VALUES, ORDER BY and LIMIT.

use std::rc::Rc;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier};
use tidewell_types::cancellation::interruptible;
use tidewell_types::{Error, Result, identifier};

use super::from::Source;
use super::scope::Scope;
use super::{Binder, BoundQuery, at, check_width, invalid, name_in, refuse};
use crate::functions::{Arithmetic, Total};
use crate::location::start_of;
use crate::relation::{Aggregate, ColumnId, Relation};
use crate::scalar::{Comparison, Scalar, common_type, unify};

/// How many times a recursive query is bound again with wider column types before binding fails.
const MAX_WIDENINGS: usize = 40;

#[derive(Clone)]
pub(super) struct Cte {
    pub name: String,
    definition: Rc<ast::Cte>,
    /// How many scopes were open where it was written.
    scopes: usize,
    is_recursive: bool,
    /// The names and columns of the previous round, set while its recursive step is being bound.
    previous: Option<Vec<(String, ColumnId)>>,
    bound: Option<super::reuse::Reusable>,
}

impl Binder<'_> {
    pub(super) fn bind_query(&mut self, query: &ast::Query) -> Result<BoundQuery> {
        self.check_size()?;
        let known = self.ctes.len();
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let (name, definition) = (name_in(&cte.alias.name), Rc::new(cte.clone()));
            if self.ctes[known..]
                .iter()
                .any(|other| identifier::matches_exactly(&other.name, &name))
            {
                return Err(at(cte)(invalid(format!("WITH defines {name} twice"))));
            }
            let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
            self.ctes.push(Cte {
                name,
                definition,
                scopes: self.scopes.len(),
                is_recursive,
                previous: None,
                bound: None,
            });
        }
        let bound = interruptible(|| self.ordered_body(query)).map_err(at(query));
        self.ctes.truncate(known);
        bound
    }

    fn ordered_body(&mut self, query: &ast::Query) -> Result<BoundQuery> {
        let fetch = query.fetch.as_ref();
        refuse([
            (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
            (
                query.settings.is_some()
                    || query.format_clause.is_some()
                    || !query.pipe_operators.is_empty(),
                "this clause",
            ),
            (
                fetch.is_some_and(|fetch| fetch.percent || fetch.with_ties),
                "FETCH with PERCENT or WITH TIES",
            ),
        ])?;
        let bound = match (query.body.as_ref(), &query.order_by) {
            (SetExpr::Select(select), order) => self.bind_select(select, order.as_ref())?,
            (body, None) => self.bind_body(body)?,
            (body, Some(order)) => {
                let bound = self.bind_body(body)?;
                self.order_outputs(bound, order)?
            }
        };
        let (count, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => return Err(Error::unsupported("this form of LIMIT")),
            None => (None, None),
        };
        let fetched = fetch
            .map(|fetch| fetch.quantity.as_ref().map_or(Ok(Some(1)), |count| self.row_count(count)))
            .transpose()?;
        let count = count.map(|count| self.row_count(count)).transpose()?.or(fetched).flatten();
        let offset = offset.map(|offset| self.row_count(offset)).transpose()?.flatten();
        Ok(bound.limited(offset.unwrap_or(0), count))
    }

    /// `None` for NULL or empty text, which are no limit.
    pub(super) fn row_count(&mut self, count: &ast::Expr) -> Result<Option<i64>> {
        let value = self.scoped(Scope::default(), |binder| binder.bind(count))?;
        if value.as_text() == Some("") {
            return Ok(None);
        }
        let value = value.cast(&DataType::Int64)?;
        match value.as_integer() {
            Some(count @ 0..) => Ok(Some(count)),
            None if value.is_null_literal() => Ok(None),
            _ => Err(at(count)(invalid("a number of rows must be a constant, and not negative"))),
        }
    }

    fn bind_body(&mut self, body: &SetExpr) -> Result<BoundQuery> {
        match body {
            SetExpr::Select(select) => self.bind_select(select, None),
            SetExpr::Query(query) => self.bind_query(query),
            SetExpr::Values(values) => self.bind_values(values, None),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let mut sides = [self.bind_body(left)?, self.bind_body(right)?];
                if matches!(
                    set_quantifier,
                    SetQuantifier::ByName
                        | SetQuantifier::AllByName
                        | SetQuantifier::DistinctByName
                ) {
                    self.align_by_name(&mut sides);
                }
                let [left, right] = sides;
                self.combine(
                    *op,
                    matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName),
                    left,
                    right,
                )
            }
            _ => Err(Error::unsupported("a statement inside a query")),
        }
    }

    /// With a table and the positions of its columns, as in INSERT, each value is converted directly to its column's type, since
    /// a common type could lose digits.
    pub(super) fn bind_values(
        &mut self,
        values: &ast::Values,
        target: Option<(&super::Table, &[usize])>,
    ) -> Result<BoundQuery> {
        self.scoped(Scope::default(), |binder| {
            let width = target.map_or(values.rows[0].content.len(), |(_, all)| all.len());
            let mut by_column = vec![Vec::new(); width];
            for row in &values.rows {
                check_width(width, row.content.len())
                    .map_err(|error| error.at(start_of(row.opening_token.0.span)))?;
                for (index, value) in row.content.iter().enumerate() {
                    by_column[index].push(match target {
                        Some((table, positions)) => {
                            binder.assigned(value, table, positions[index])?
                        }
                        None => binder.bind(value)?,
                    });
                }
            }
            let by_column = by_column.into_iter().map(unify).collect::<Result<Vec<_>>>()?;
            let named = by_column
                .iter()
                .zip(1..)
                .map(|(values, number)| (format!("column{number}"), values[0].data_type()));
            let outputs: Vec<_> = named
                .map(|(name, data_type)| (name.clone(), binder.columns.fresh(&name, data_type)))
                .collect();
            let columns: Vec<ColumnId> = outputs.iter().map(|(_, column)| *column).collect();

            let (mut constant, mut inputs) = (Vec::new(), Vec::new());
            for row in 0..values.rows.len() {
                let row: Vec<Scalar> =
                    by_column.iter().map(|values| binder.settled(values[row].clone())).collect();
                match row.iter().map(|value| value.as_literal().cloned()).collect() {
                    Some(literals) => constant.push(literals),
                    None => {
                        let (source, row) = binder.add_pending(Relation::one_row(), &row)?;
                        inputs.push(source.project(columns.iter().copied().zip(row).collect()));
                    }
                }
            }
            inputs.insert(0, Relation::Values { columns: columns.clone(), rows: constant });
            let relation = if inputs.len() == 1 {
                inputs.remove(0)
            } else {
                Relation::Union { inputs, columns }
            };
            Ok(BoundQuery { relation, outputs, order: Vec::new() })
        })
    }

    /// The position of the innermost WITH query that a table's name finds.
    pub(super) fn find_cte(&self, parts: &[String]) -> Result<Option<usize>> {
        let [name] = parts else { return Ok(None) };
        let found = identifier::best_matches(name, self.ctes.iter().map(|cte| &cte.name));
        let is_same = |pair: &[usize]| {
            identifier::matches_exactly(&self.ctes[pair[0]].name, &self.ctes[pair[1]].name)
        };
        match found.windows(2).all(is_same) {
            true => Ok(found.last().copied()),
            false => Err(invalid(format!("table {name} is ambiguous"))),
        }
    }

    fn align_by_name(&mut self, sides: &mut [BoundQuery; 2]) {
        let own = sides
            .each_ref()
            .map(|side| Vec::from_iter(side.outputs.iter().map(|(name, _)| name.clone())));
        for (name, _) in &mut sides[1].outputs {
            if let Some(position) = identifier::counterpart(name, &own[1], &own[0]) {
                name.clone_from(&own[0][position]);
            }
        }
        let mut names: Vec<String> = Vec::new();
        for (name, _) in sides.iter().flat_map(|side| &side.outputs) {
            names.extend((!names.contains(name)).then(|| name.clone()));
        }
        for side in sides {
            let mut absent = Vec::new();
            let output = |name: &String| {
                side.outputs
                    .iter()
                    .find(|(output_name, _)| output_name == name)
                    .cloned()
                    .unwrap_or_else(|| {
                        let column = self.columns.fresh(name, DataType::Null);
                        absent.push((column, Scalar::null(&DataType::Null)));
                        (name.clone(), column)
                    })
            };
            side.outputs = names.iter().map(output).collect();
            side.relation = std::mem::replace(&mut side.relation, Relation::one_row())
                .extend(absent, &self.columns);
        }
    }

    /// New columns with the common types of both sides, named after the first side's.
    fn common_outputs(
        &mut self,
        one: &[(String, ColumnId)],
        other: &[(String, ColumnId)],
    ) -> Result<Vec<(String, ColumnId)>> {
        if one.len() != other.len() {
            return Err(invalid(format!(
                "the sides of a set operation have {} and {} columns",
                one.len(),
                other.len()
            )));
        }
        let common = |((name, one), (_, other)): (&(String, ColumnId), &(String, ColumnId))| {
            let data_type = common_type(
                self.columns.field(*one).data_type(),
                self.columns.field(*other).data_type(),
            )?;
            let column = self.columns.fresh(name, data_type);
            for side in [one, other] {
                self.inherit_normalized(column, &self.columns.scalar(*side));
            }
            Ok((name.clone(), column))
        };
        one.iter().zip(other).map(common).collect()
    }

    fn converted(
        &self,
        side: BoundQuery,
        to: &[(String, ColumnId)],
        is_compared: bool,
    ) -> Result<Relation> {
        let convert = |((_, from), (_, to)): (&(String, ColumnId), &(String, ColumnId))| {
            let value = self.columns.scalar(*from).cast(self.columns.field(*to).data_type())?;
            Ok((
                *to,
                if is_compared && value.data_type() != DataType::Null {
                    value.grouped_value()
                } else {
                    value
                },
            ))
        };
        Ok(side.relation.project(side.outputs.iter().zip(to).map(convert).collect::<Result<_>>()?))
    }

    /// INTERSECT and EXCEPT count each row on both sides, and give it as often as those counts say.
    fn combine(
        &mut self,
        operator: SetOperator,
        keeps_all: bool,
        left: BoundQuery,
        right: BoundQuery,
    ) -> Result<BoundQuery> {
        let outputs = self.common_outputs(&left.outputs, &right.outputs)?;
        let columns: Vec<ColumnId> = outputs.iter().map(|(_, column)| *column).collect();
        let is_compared = operator != SetOperator::Union || !keeps_all;
        let inputs = vec![
            self.converted(left, &outputs, is_compared)?,
            self.converted(right, &outputs, is_compared)?,
        ];
        if operator == SetOperator::Union {
            let all = Relation::Union { inputs, columns: columns.clone() };
            return Ok(BoundQuery {
                relation: if keeps_all {
                    all
                } else {
                    all.group(columns, Vec::new(), &mut self.columns)
                },
                outputs,
                order: Vec::new(),
            });
        }
        let marks = ["left", "right"].map(|name| self.columns.fresh(name, DataType::Boolean));
        let marked = |(input, side): (Relation, usize)| {
            input.extend(
                (0..2)
                    .map(|mark| (marks[mark], Scalar::constant((mark == side).then_some(true))))
                    .collect(),
                &self.columns,
            )
        };
        let both = Relation::Union {
            inputs: inputs.into_iter().zip(0..).map(marked).collect(),
            columns: [&columns[..], &marks].concat(),
        };
        let count = |column| Aggregate::Total { function: Total::Count, column, distinct: false };
        let calls = marks.map(count).into_iter().zip(["count(left)", "count(right)"]);
        let calls: Vec<_> =
            calls.map(|(call, name)| (self.columns.fresh(name, DataType::Int64), call)).collect();
        let [left, right] = [0, 1].map(|side| self.columns.scalar(calls[side].0));
        let (counted, zero) =
            (both.group(columns, calls, &mut self.columns), Scalar::constant(0_i64));
        let copies = match operator {
            SetOperator::Intersect => Scalar::case(
                vec![(left.clone().compare(Comparison::Less, right.clone())?, left)],
                Some(right),
            )?,
            _ if keeps_all => left.arithmetic(Arithmetic::Subtract, right)?,
            _ => left.only_if(right.compare(Comparison::Equal, zero.clone())?)?,
        };
        let relation = counted.filter(vec![copies.clone().compare(Comparison::Greater, zero)?]);
        let count = self.columns.fresh_for(&copies);
        let relation = match keeps_all {
            true => Relation::Repeat {
                input: relation.extend(vec![(count, copies)], &self.columns).into(),
                count,
            },
            false => relation,
        };
        Ok(BoundQuery { relation, outputs, order: Vec::new() })
    }

    /// Binds a reference to the WITH query at `index`, in the scopes that were visible at its
    /// definition.
    pub(super) fn bind_cte(&mut self, index: usize) -> Result<Source> {
        let cte = self.ctes[index].clone();
        if let Some(previous) = &cte.previous {
            let outputs: Vec<_> = previous
                .iter()
                .map(|(name, column)| (name.clone(), self.columns.fresh_like(*column)))
                .collect();
            let [of, columns] =
                [previous, &outputs].map(|named| named.iter().map(|(_, column)| *column).collect());
            return Ok(self.source(BoundQuery {
                relation: Relation::Previous { of, columns },
                outputs,
                order: Vec::new(),
            }));
        }
        let hidden = (self.scopes.split_off(cte.scopes), self.ctes.split_off(index));
        let bound = self.reuse(cte.bound.clone(), |binder| {
            binder.cte_rows(&cte).map(|bound| binder.source(bound))
        });
        self.scopes.extend(hidden.0);
        self.ctes.truncate(index);
        self.ctes.extend(hidden.1);
        let (source, bound) = bound?;
        self.ctes[index].bound = bound;
        Ok(source)
    }

    fn cte_rows(&mut self, cte: &Cte) -> Result<BoundQuery> {
        let ast::Cte { alias, query, .. } = cte.definition.as_ref();
        let renamed = |mut bound: BoundQuery| {
            if !alias.columns.is_empty() {
                check_width(alias.columns.len(), bound.outputs.len()).map_err(at(alias))?;
            }
            bound
                .outputs
                .iter_mut()
                .zip(&alias.columns)
                .for_each(|((name, _), written)| *name = name_in(&written.name));
            Ok(bound)
        };
        // As in Snowflake, RECURSIVE may be left out where the name can mean nothing else.
        let name = tidewell_types::Name {
            parts: vec![cte.name.clone()],
            location: None,
            parameter_types: None,
        }
        .as_object(&self.current)?;
        let may_recurse = cte.is_recursive
            || self
                .catalog
                .relation(&name, None, self.definition_id)
                .is_err_and(|error| error.code != tidewell_types::Code::Forbidden)
                && self.ctes.iter().all(|other| !identifier::matches(&other.name, &cte.name));
        let mentions_itself = |step: &SetExpr| {
            ast::visit_relations(step, |table| match super::name_of(table) {
                Ok(table) if matches!(&table.parts[..], [only] if identifier::matches(only, &cte.name)) => std::ops::ControlFlow::Break(()),
                _ => std::ops::ControlFlow::Continue(()),
            })
            .is_break()
        };
        match query.body.as_ref() {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
                if may_recurse && mentions_itself(right) =>
            {
                let has_clause = query.with.is_some()
                    || query.order_by.is_some()
                    || query.limit_clause.is_some()
                    || query.fetch.is_some();
                refuse([(has_clause, "WITH, ORDER BY or LIMIT on a recursive query")])?;
                let base = renamed(self.bind_body(left)?)?;
                self.recursion(cte, base, right, *set_quantifier != SetQuantifier::All)
                    .map_err(at(query.as_ref()))
            }
            _ => renamed(self.bind_query(query)?),
        }
    }

    /// The step is bound again until it widens no column's type.
    fn recursion(
        &mut self,
        cte: &Cte,
        base: BoundQuery,
        step: &SetExpr,
        is_distinct: bool,
    ) -> Result<BoundQuery> {
        let mut outputs = self.common_outputs(&base.outputs, &base.outputs)?;
        for _ in 0..MAX_WIDENINGS {
            self.ctes.push(Cte { previous: Some(outputs.clone()), ..cte.clone() });
            let next = self.bind_body(step);
            self.ctes.pop();
            let (next, columns) =
                (next?, outputs.iter().map(|(_, column)| *column).collect::<Vec<_>>());
            let wider = self.common_outputs(&outputs, &next.outputs)?;
            if wider.iter().zip(&columns).any(|((_, new), old)| {
                self.columns.field(*new).data_type() != self.columns.field(*old).data_type()
            }) {
                outputs = wider;
                continue;
            }
            check_linear(&next.relation, &columns)?;
            let compared = Vec::from_iter(
                columns.iter().filter(|_| is_distinct).map(|column| self.columns.scalar(*column)),
            );
            super::collation::refuse_collations("a recursive UNION without ALL", &compared)?;
            let (base, step) = (
                self.converted(base, &outputs, is_distinct)?.into(),
                self.converted(next, &outputs, is_distinct)?.into(),
            );
            return Ok(BoundQuery {
                relation: Relation::Recursive { base, step, columns, is_distinct },
                outputs,
                order: Vec::new(),
            });
        }
        Err(invalid(format!("the types of {} do not settle", cte.name))
            .with_hint("cast the columns of its step".to_owned()))
    }
}

/// A step must treat each previous row on its own, or the two engines could not agree on its result.
fn check_linear(step: &Relation, recursion: &[ColumnId]) -> Result<()> {
    use crate::relation::JoinKind::{Full, Inner};
    let reads = |relation: &Relation| relation.reads_previous(recursion) > 0;
    step.operators().filter(|operator| reads(operator)).try_for_each(|operator| match operator {
        Relation::Aggregate { .. } | Relation::Window { .. } | Relation::Limit { .. } | Relation::Recursive { .. } => {
            Err(invalid("a recursive query cannot apply an aggregate, DISTINCT, a window or LIMIT to its own rows"))
        }
        Relation::Join { kind, left, right, .. } if *kind == Full || reads(right) && (*kind != Inner || reads(left)) => {
            Err(invalid("a recursive query cannot read its own rows twice in a join, in a subquery, or on the padded side of a join"))
        }
        _ => Ok(()),
    })
}

impl BoundQuery {
    pub(super) fn limited(self, offset: i64, count: Option<i64>) -> Self {
        if offset == 0 && count.is_none() {
            return self;
        }
        Self {
            relation: Relation::Limit {
                input: self.relation.into(),
                order: self.order.clone(),
                offset,
                count,
            },
            ..self
        }
    }
}
