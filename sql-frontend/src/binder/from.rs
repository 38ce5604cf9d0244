//! FROM: tables, views, subqueries and joins.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};
use tidewell_types::{Code, Error, Result, identifier};

use super::resample::resample_arguments;
use super::scope::{Scope, ScopeColumn};
use super::sets::SERIES;
use super::{
    Binder, BoundQuery, Dependency, Stored, at, check_width, invalid, name_in, name_of, refuse,
};
use crate::functions::{SortKey, WindowCall, WindowFunction};
use crate::parse;
use crate::relation::{ColumnId, JoinKind, Relation, Window};
use crate::scalar::{Comparison, Scalar};

pub(super) struct Source {
    pub relation: Relation,
    pub names: Vec<ScopeColumn>,
}

impl Source {
    fn qualified_by(mut self, table: Vec<String>) -> Self {
        // SEQ4 and SEQ8 find the numbers of GENERATOR's rows whatever it is called.
        let is_numbering = |named: &ScopeColumn| named.table == ["$generator"];
        self.names.retain(|named| !named.is_hidden || named.is_metadata() || is_numbering(named));
        for named in self.names.iter_mut().filter(|named| !is_numbering(named)) {
            named.table.clone_from(&table);
        }
        self
    }

    fn aliased(self, alias: Option<&ast::TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        refuse([(
            alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()),
            "this form of alias",
        )])?;
        let mut source = self.qualified_by(vec![name_in(&alias.name)]);
        if alias.columns.len() > source.names.len() {
            check_width(alias.columns.len(), source.names.len())?;
        }
        source
            .names
            .iter_mut()
            .zip(&alias.columns)
            .for_each(|(named, column)| named.name = name_in(&column.name));
        Ok(source)
    }
}

impl Binder<'_> {
    pub(super) fn named(&self, name: &str, column: ColumnId) -> ScopeColumn {
        ScopeColumn {
            table: Vec::new(),
            name: name.to_owned(),
            value: self.columns.scalar(column),
            is_hidden: false,
        }
    }

    pub(super) fn source(&self, bound: BoundQuery) -> Source {
        let relation = bound
            .relation
            .project(self.columns.pass_through(bound.outputs.iter().map(|(_, column)| *column)));
        Source {
            relation,
            names: bound.outputs.iter().map(|(name, column)| self.named(name, *column)).collect(),
        }
    }

    pub(super) fn bind_from(&mut self, items: &[ast::TableWithJoins]) -> Result<Source> {
        let mut all = Source { relation: Relation::one_row(), names: Vec::new() };
        for item in items {
            let known = self.pending_seqs.len();
            let next = self.bind_joins(item, &all.names)?;
            self.number_rows(&mut all, known);
            all.names.extend(next.names);
            all.relation = all.relation.join(JoinKind::Inner, next.relation, Vec::new());
        }
        Ok(all)
    }

    /// `earlier` are the names to the left in FROM, which a lateral table can read.
    fn bind_joins(
        &mut self,
        item: &ast::TableWithJoins,
        earlier: &[ScopeColumn],
    ) -> Result<Source> {
        let mut left = self.bind_table(&item.relation, earlier)?;
        for join in &item.joins {
            let known = self.pending_seqs.len();
            let right = self.bind_table(&join.relation, &[earlier, &left.names].concat())?;
            self.number_rows(&mut left, known);
            left = self
                .scoped(Scope::of(earlier.to_vec()), |binder| {
                    binder.bind_join(left, right, &join.join_operator)
                })
                .map_err(at(join))?;
        }
        Ok(left)
    }

    pub(super) fn bind_table(
        &mut self,
        table: &TableFactor,
        earlier: &[ScopeColumn],
    ) -> Result<Source> {
        self.check_size()?;
        let mut bind = || {
            let lateral = || Scope::of(earlier.to_vec());
            let (source, alias) = match table {
                TableFactor::Table {
                    name,
                    alias,
                    args,
                    with_hints,
                    version,
                    with_ordinality,
                    partitions,
                    json_path,
                    sample,
                    index_hints,
                } => {
                    refuse([
                        (version.is_some() && args.is_some(), "AT or BEFORE on a function"),
                        (!partitions.is_empty(), "PARTITION"),
                        (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                        (*with_ordinality || json_path.is_some(), "this form of table"),
                    ])?;
                    let source = match args {
                        Some(arguments) => self.scoped(lateral(), |binder| {
                            binder.table_function(name, &arguments.args)
                        })?,
                        None => self.bind_version(name, version.as_ref())?,
                    };
                    (self.sampled(source, sample.as_ref())?, alias)
                }
                TableFactor::Derived { lateral: is_lateral, subquery, alias, sample } => {
                    let bound = self.scoped(
                        if *is_lateral { lateral() } else { Scope::default() },
                        |binder| binder.bind_query(subquery),
                    )?;
                    let source = self.source(bound);
                    (self.sampled(source, sample.as_ref())?, alias)
                }
                TableFactor::Function { name, args, with_ordinality: false, alias, .. } => {
                    (self.scoped(lateral(), |binder| binder.table_function(name, args))?, alias)
                }
                TableFactor::TableFunction {
                    expr:
                        ast::Expr::Function(ast::Function {
                            name,
                            args: ast::FunctionArguments::List(list),
                            over: None,
                            ..
                        }),
                    alias,
                } => (
                    self.scoped(lateral(), |binder| binder.table_function(name, &list.args))?,
                    alias,
                ),
                TableFactor::TableFunction {
                    expr: ast::Expr::Function(ast::Function { over: Some(_), .. }),
                    ..
                } => return Err(Error::unsupported("OVER on a table function")),
                TableFactor::NestedJoin { table_with_joins, alias } => {
                    (self.bind_joins(table_with_joins, earlier)?, alias)
                }
                TableFactor::Pivot { table, aggregate_functions, alias, .. }
                    if let Some(arguments) = resample_arguments(aggregate_functions) =>
                {
                    let source = self.bind_table(table, earlier)?;
                    (self.resample(source, &arguments, &aggregate_functions[1..])?, alias)
                }
                TableFactor::Pivot {
                    table,
                    aggregate_functions,
                    value_column,
                    value_source,
                    default_on_null,
                    alias,
                } => {
                    let source = self.bind_table(table, earlier)?;
                    (
                        self.pivot(
                            source,
                            aggregate_functions,
                            value_column,
                            value_source,
                            default_on_null.as_ref(),
                        )?,
                        alias,
                    )
                }
                TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                    let (source, keeps_nulls) = (
                        self.bind_table(table, earlier)?,
                        matches!(null_inclusion, Some(ast::NullInclusion::IncludeNulls)),
                    );
                    (self.unpivot(source, name, value, columns, keeps_nulls)?, alias)
                }
                TableFactor::MatchRecognize { alias, .. } => {
                    (self.match_recognize(table, earlier)?, alias)
                }
                _ => {
                    return Err(Error::unsupported("this kind of table")
                        .with_hint("LATERAL FLATTEN turns an array into rows".to_owned()));
                }
            };
            let mut source = source.aliased(alias.as_ref())?;
            // As in PostgreSQL, a series' one column takes its table's alias.
            if let ([only], Some(alias)) = (&mut source.names[..], alias)
                && only.name == SERIES
                && alias.columns.is_empty()
                && matches!(
                    table,
                    TableFactor::Table { args: Some(_), .. }
                        | TableFactor::Function { .. }
                        | TableFactor::TableFunction { .. }
                )
            {
                only.name = name_in(&alias.name);
            }
            Ok(source)
        };
        bind().map_err(at(table))
    }

    pub(super) fn bind_name(&mut self, written: &ast::ObjectName) -> Result<Source> {
        if let Some(source) = self.bind_source(written)? {
            return Ok(source);
        }
        let name = name_of(written)?;
        if let Some(index) = self.find_cte(&name.parts)? {
            return Ok(self.bind_cte(index)?.qualified_by(name.parts));
        }
        if let Some(table) = self.system_table(&name, None)? {
            return Ok(table.qualified_by(name.parts));
        }
        let (is_dual, name) = (name.unquoted().parts == ["dual"], name.as_object(&self.current)?);
        let full_name =
            vec![name.schema.database.clone(), name.schema.schema.clone(), name.name.clone()];
        let stored = match self.catalog.relation(&name, self.at, self.definition_id) {
            Err(error) if is_dual && error.code() == Code::UndefinedTable => {
                let column = ("column1".to_owned(), Scalar::null(&DataType::Utf8));
                return Ok(self
                    .projected(Relation::one_row(), vec![column])
                    .qualified_by(full_name));
            }
            found => found?,
        };
        let source = match stored {
            Stored::Table(table) => {
                self.depend_on(Dependency::Relation(name), table.id);
                if let Some(new) = self
                    .environment
                    .map(|environment| environment.new_rows(table.id))
                    .transpose()?
                    .flatten()
                {
                    return self.insertions(new).map(|source| source.qualified_by(full_name));
                }
                let source = self.scan(&table)?.qualified_by(full_name);
                return self.with_frozen_flag(source, &table);
            }
            Stored::Stream { id, is_table_stream } => {
                let source = self.bind_stream(id, is_table_stream)?;
                self.depend_on(Dependency::Relation(name), id);
                source
            }
            Stored::View { id, query, written_in, parameters, column_names } => {
                let bind = |binder: &mut Self| {
                    let sealed = Scope { hides_outer_names: true, ..Scope::default() };
                    let mut bound = binder
                        .scoped(sealed, |binder| binder.bind_query(&*parse::query(&query)?))?;
                    binder.settle(&mut bound.relation);
                    if !column_names.is_empty() {
                        check_width(column_names.len(), bound.outputs.len())?;
                    }
                    bound
                        .outputs
                        .iter_mut()
                        .zip(column_names)
                        .for_each(|((name, _), given)| *name = given);
                    let mut source = binder.source(bound);
                    if binder.catalog.is_secure(id) {
                        source.relation = Relation::Barrier { input: source.relation.into() };
                    }
                    binder.protect_view(source, id)
                };
                // A policy may treat each reader of the view differently.
                let (reading, name) = ((id, self.definition_id), Dependency::Relation(name));
                self.bind_definition(name, id, written_in, parameters, |binder| {
                    let (source, known) =
                        binder.reuse(binder.views.get(&reading).cloned(), bind)?;
                    binder.views.extend(known.map(|known| (reading, known)));
                    Ok(source)
                })?
            }
        };
        Ok(source.qualified_by(full_name))
    }

    fn bind_join(
        &mut self,
        left: Source,
        right: Source,
        operator: &JoinOperator,
    ) -> Result<Source> {
        use JoinOperator as Written;
        let (kind, is_mirrored, constraint) = match operator {
            Written::Join(on) | Written::Inner(on) | Written::CrossJoin(on) => {
                (JoinKind::Inner, false, on)
            }
            Written::Left(on) | Written::LeftOuter(on) | Written::AsOf { constraint: on, .. } => {
                (JoinKind::Left, false, on)
            }
            Written::Right(on) | Written::RightOuter(on) => (JoinKind::Left, true, on),
            Written::FullOuter(on) => (JoinKind::Full, false, on),
            Written::Semi(on) | Written::LeftSemi(on) => (JoinKind::Semi, false, on),
            Written::RightSemi(on) => (JoinKind::Semi, true, on),
            Written::Anti(on) | Written::LeftAnti(on) => (JoinKind::Anti, false, on),
            Written::RightAnti(on) => (JoinKind::Anti, true, on),
            _ => {
                return Err(Error::unsupported("this kind of join")
                    .with_hint("use JOIN LATERAL or LEFT JOIN LATERAL".to_owned()));
            }
        };
        if is_mirrored
            && left
                .relation
                .columns()
                .iter()
                .any(|column| right.relation.free_columns().contains(column))
        {
            return Err(invalid("a FULL or RIGHT join cannot be LATERAL"));
        }
        let (mut sides, mut merged, mut conditions) =
            ([left.names, right.names], Vec::new(), Vec::new());
        let kept_names = matches!(kind, JoinKind::Semi | JoinKind::Anti)
            .then(|| sides[usize::from(is_mirrored)].clone());
        for name in shared_names(constraint, &sides)? {
            let [one, other] = [0, 1].map(|side| {
                self.scoped(
                    Scope { hides_outer_names: true, ..Scope::of(sides[side].clone()) },
                    |b| b.look_up_named(std::slice::from_ref(&name)),
                )
            });
            let ((name, one), (other_name, other)) = (one?, other?);
            conditions.push(self.compare(one.clone(), Comparison::Equal, other.clone())?);
            for (side, found) in sides.iter_mut().zip([&name, &other_name]) {
                side.iter_mut().for_each(|named| named.is_hidden |= named.name == *found);
            }
            let value = match kind {
                JoinKind::Full => {
                    let sides = [one, other];
                    self.without_repeats(Scalar::coalesce(sides.to_vec())?, &sides)
                }
                _ if is_mirrored => other,
                _ => one,
            };
            merged.push(ScopeColumn { table: Vec::new(), name, value, is_hidden: false });
        }
        let names = [merged, sides.concat()].concat();
        let mut relations = [left.relation, right.relation];
        if is_mirrored {
            relations.reverse();
        }
        let relation = self.scoped(Scope::of(names.clone()), |binder| {
            if let JoinConstraint::On(condition) = constraint {
                binder.scope().unbound_aliases = binder.select_aliases.len();
                conditions.push(binder.bind_condition(condition)?);
            }
            match operator {
                Written::AsOf { match_condition, .. } => {
                    binder.as_of(relations, match_condition, Scalar::all(conditions))
                }
                _ => {
                    let [left, right] = relations;
                    binder.join_on(kind, left, right, Scalar::all(conditions))
                }
            }
        })?;
        Ok(Source { relation, names: kept_names.unwrap_or(names) })
    }

    pub(super) fn join_on(
        &mut self,
        kind: JoinKind,
        left: Relation,
        right: Relation,
        condition: Scalar,
    ) -> Result<Relation> {
        if self.scope().pending.is_empty() {
            return Ok(left.join(kind, right, condition.conjuncts()));
        }
        if kind == JoinKind::Inner {
            return self.filter(left.join(kind, right, Vec::new()), condition);
        }
        // A subquery is evaluated on the side that it reads. One that reads both makes the join lateral.
        let (mut sides, pending) = ([left, right], self.scope().pending.clone());
        for (column, pending) in pending {
            let read: Vec<ColumnId> =
                pending.columns().into_iter().filter(|read| self.scope().owns(*read)).collect();
            let side = usize::from(!read.iter().all(|read| sides[0].columns().contains(read)));
            let input_columns = std::mem::take(&mut self.scope().input_columns);
            let on_left = sides[0].columns();
            let hidden: Vec<_> = self
                .scope()
                .pending
                .extract_if(.., |id, _| side == 1 && on_left.contains(id))
                .collect();
            sides[side] = self.add_pending_columns(
                std::mem::replace(&mut sides[side], Relation::one_row()),
                vec![column],
            )?;
            self.scope().input_columns = input_columns;
            self.scope().pending.extend(hidden);
        }
        let [left, right] = sides;
        if kind == JoinKind::Full
            && left.columns().iter().any(|column| right.free_columns().contains(column))
        {
            return Err(Error::unsupported(
                "a subquery that reads both sides of a FULL join in its ON",
            ));
        }
        Ok(left.join(kind, right, condition.conjuncts()))
    }

    /// Binds an ASOF join as a window: the rows of both sides are sorted together by time, and each
    /// left row takes the columns of the last right row before it.
    fn as_of(&mut self, sides: [Relation; 2], closest: &ast::Expr, on: Scalar) -> Result<Relation> {
        let side_columns = [sides[0].columns(), sides[1].columns()];
        let split = |condition: &Scalar| {
            let (one, how, other) = condition.as_comparison()?;
            let mut ways = [(one, how, other), (other, how.mirrored(), one)].into_iter();
            ways.find(|(left, _, right)| {
                left.reads_only(&side_columns[0]) && right.reads_only(&side_columns[1])
            })
            .map(|(l, how, r)| (how, [l.clone(), r.clone()]))
        };
        let is_order = |(how, _): &(Comparison, _)| {
            !matches!(how, Comparison::Equal | Comparison::NotEqual | Comparison::Same)
        };
        let (how, times) =
            split(&self.bind_condition(closest)?).filter(is_order).ok_or_else(|| {
                invalid("MATCH_CONDITION must compare the two sides with >=, >, <= or <")
            })?;
        let keys = on
            .conjuncts()
            .iter()
            .map(|each| {
                split(each).filter(|(how, _)| *how == Comparison::Equal).map(|(_, pair)| pair)
            })
            .collect::<Option<Vec<_>>>();
        let mut shared = keys.ok_or_else(|| {
            invalid("the ON of an ASOF join can have only equalities between its sides")
        })?;
        shared.push(times);
        let ids: Vec<ColumnId> =
            shared.iter().map(|[left, _]| self.columns.fresh_for(left)).collect();
        let is_right = self.columns.fresh("is_right", DataType::Boolean);
        let carried: Vec<ColumnId> =
            side_columns[1].iter().map(|column| self.columns.fresh_like(*column)).collect();

        let mut inputs = Vec::new();
        for (side, relation) in sides.into_iter().enumerate() {
            let of = |owner: usize, column: &ColumnId| match side == owner {
                true => self.columns.scalar(*column),
                false => Scalar::null(self.columns.field(*column).data_type()),
            };
            let mut outputs: Vec<_> =
                side_columns[0].iter().map(|column| (*column, of(0, column))).collect();
            outputs.extend(
                carried.iter().zip(&side_columns[1]).map(|(copy, column)| (*copy, of(1, column))),
            );
            outputs.extend(ids.iter().zip(&shared).map(|(id, pair)| (*id, pair[side].clone())));
            outputs.push((is_right, Scalar::constant((side == 1).then_some(true))));
            let can_match =
                shared.iter().filter(|_| side == 1).map(|[_, right]| right.clone().not_null_test());
            inputs.push(relation.filter(can_match.collect()).project(outputs));
        }
        let (time, partition) = ids.split_last().expect("the time is shared");
        let order = vec![
            SortKey {
                column: *time,
                descending: matches!(how, Comparison::Less | Comparison::AtMost),
                nulls_first: true,
            },
            SortKey {
                column: is_right,
                descending: false,
                nulls_first: matches!(how, Comparison::Less | Comparison::Greater),
            },
        ];
        let last = |value: &ColumnId| WindowCall {
            present: Some(is_right),
            ..WindowCall::of(WindowFunction::Nth { value: *value, n: -1 })
        };
        let window = Window {
            partition: partition.to_vec(),
            order,
            calls: carried.iter().map(last).collect(),
            top: None,
        };
        let input = Relation::Union { columns: inputs[0].columns(), inputs }.into();
        Ok(Relation::Window { input, window, outputs: side_columns[1].clone() }
            .filter(vec![self.columns.scalar(is_right).null_test()]))
    }
}

fn shared_names(constraint: &JoinConstraint, sides: &[Vec<ScopeColumn>; 2]) -> Result<Vec<String>> {
    let visible = |side: usize| {
        sides[side].iter().filter(|named| !named.is_hidden).map(|named| named.name.clone())
    };
    match constraint {
        JoinConstraint::Using(names) => {
            names.iter().map(|name| Ok(name_of(name)?.to_string())).collect()
        }
        JoinConstraint::Natural => Ok(visible(0)
            .filter(|name| visible(1).any(|other| identifier::matches(&other, name)))
            .collect()),
        JoinConstraint::On(_) | JoinConstraint::None => Ok(Vec::new()),
    }
}
