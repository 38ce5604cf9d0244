//! PIVOT, as aggregates with filters, and UNPIVOT, as a union.

use datafusion::sql::sqlparser::ast::{self, Expr, ExprWithAlias, PivotValueSource};
use tidewell_types::{Error, Result};

use super::from::Source;
use super::scope::{PendingColumn, Scope, ScopeColumn};
use super::{Binder, invalid, lower};
use crate::relation::Relation;
use crate::scalar::{Scalar, unify};

impl Binder<'_> {
    pub(super) fn pivot(
        &mut self,
        source: Source,
        aggregates: &[ExprWithAlias],
        tested: &[Expr],
        values: &PivotValueSource,
        default: Option<&Expr>,
    ) -> Result<Source> {
        let ([tested], PivotValueSource::List(values)) = (tested, values) else {
            return Err(Error::unsupported("a PIVOT on several columns, ANY or a subquery")
                .with_hint("list the values, since a table's columns are fixed".to_owned()));
        };
        self.scoped(Scope::of(source.names.clone()), |binder| {
            let mut results = Vec::new();
            for (value, aggregate) in
                values.iter().flat_map(|value| aggregates.iter().map(move |each| (value, each)))
            {
                let Expr::Function(mut call @ ast::Function { filter: None, over: None, .. }) =
                    aggregate.expr.clone()
                else {
                    return Err(invalid("PIVOT takes a plain aggregate"));
                };
                call.filter = Some(
                    Expr::IsNotDistinctFrom(tested.clone().into(), value.expr.clone().into())
                        .into(),
                );
                let mut result = binder.bind(&Expr::Function(call))?;
                if let Some(default) = default {
                    result = Scalar::coalesce(vec![result, binder.bind(default)?])?;
                }
                let name = value
                    .alias
                    .as_ref()
                    .map_or_else(|| value.expr.to_string().to_lowercase(), lower);
                results.push((
                    name + &aggregate
                        .alias
                        .as_ref()
                        .map(|alias| format!("_{}", lower(alias)))
                        .unwrap_or_default(),
                    result,
                ));
            }
            let mut read: Vec<_> =
                binder.scope().pending.values().flat_map(PendingColumn::columns).collect();
            read.extend(binder.bind(tested)?.columns());
            let is_key = |named: &ScopeColumn| {
                !named.is_hidden
                    && !named.value.columns().iter().any(|column| read.contains(column))
            };
            let keys: Vec<_> = source
                .names
                .into_iter()
                .filter(is_key)
                .map(|named| (named.name, named.value))
                .collect();
            let grouped = binder
                .group(source.relation, vec![keys.iter().map(|(_, key)| key.clone()).collect()])?;
            let (names, values): (Vec<_>, Vec<_>) = keys.into_iter().chain(results).unzip();
            let (relation, values) = binder.add_pending(grouped, &values)?;
            Ok(binder.projected(relation, names.into_iter().zip(values).collect()))
        })
    }

    /// Like Snowflake, it names each column in upper case.
    pub(super) fn unpivot(
        &mut self,
        source: Source,
        name: &ast::Ident,
        value: &Expr,
        listed: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Source> {
        let plain = |written: &Expr| match written {
            Expr::Identifier(name) => Ok(lower(name)),
            _ => Err(Error::unsupported("an UNPIVOT of anything but single columns")),
        };
        let names = listed.iter().map(|column| plain(&column.expr)).collect::<Result<Vec<_>>>()?;
        let scope = Scope { hides_outer_names: true, ..Scope::of(source.names.clone()) };
        let values = unify(self.scoped(scope, |binder| {
            listed.iter().map(|column| binder.bind(&column.expr)).collect()
        })?)?;
        let mut kept: Vec<ScopeColumn> =
            source.names.into_iter().filter(|named| !names.contains(&named.name)).collect();
        let first = values.first().ok_or_else(|| invalid("UNPIVOT lists no columns"))?;
        let added =
            [(lower(name), arrow::datatypes::DataType::Utf8), (plain(value)?, first.data_type())];
        let ids = added.clone().map(|(name, data_type)| self.columns.fresh(&name, data_type));
        let branch = |((column, name), value): ((&ExprWithAlias, &String), Scalar)| {
            let label = Scalar::constant(
                column.alias.as_ref().map_or(name, |alias| &alias.value).to_uppercase(),
            );
            let present = (!keeps_nulls).then(|| value.clone().not_null_test());
            source
                .relation
                .clone()
                .filter(present.into_iter().collect())
                .extend(vec![(ids[0], label), (ids[1], value)], &self.columns)
        };
        let inputs: Vec<Relation> = listed.iter().zip(&names).zip(values).map(branch).collect();
        kept.extend(added.iter().zip(ids).map(|((name, _), id)| self.named(name, id)));
        Ok(Source {
            relation: Relation::Union { columns: inputs[0].columns(), inputs },
            names: kept,
        })
    }
}
