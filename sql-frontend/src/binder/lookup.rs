//! Which column or alias a name in an expression stands for.

use std::ops::ControlFlow;
use std::rc::Rc;

use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem};
use tidewell_types::identifier::{self, best_matches, matches, matches_exactly};
use tidewell_types::{Code, Error, Result, suggest};

use super::scope::{Scope, ScopeColumn};
use super::{Binder, name_in};
use crate::scalar::Scalar;

type Test = fn(&str, &str) -> bool;

/// What a reference found: its name, and its value.
type Found<'a> = (&'a str, &'a Scalar);

const MAX_REPEATED_ALIAS_PARTS: usize = 1024;
/// A larger alias becomes a column. That is the last resort, since it is evaluated whatever guards its use.
const MAX_COPIED_ALIAS_PARTS: usize = 4096;

/// The aliases of a select list, with their expressions, which a join's ON is bound before.
pub(super) type UnboundAliases = Rc<[(String, Expr)]>;

impl Scope {
    /// The columns of the table that a qualifier finds.
    pub fn columns_of(&self, table: &[String]) -> Result<Vec<&ScopeColumn>> {
        let of = |test| {
            Vec::from_iter(
                self.names.iter().filter(|named| identifier::ends_with(&named.table, table, test)),
            )
        };
        let exact = of(matches_exactly);
        if !exact.is_empty() {
            return Ok(exact);
        }
        let others = of(matches);
        match others.windows(2).all(|pair| pair[0].table.last() == pair[1].table.last()) {
            true => Ok(others),
            false => {
                let message = format!("table {} is ambiguous", table.join("."));
                Err(Error::new(Code::AmbiguousColumn, message))
            }
        }
    }

    /// The columns of `table.*`, or with no table of `*`.
    pub fn wildcard_columns(&self, table: &[String]) -> Result<Vec<&ScopeColumn>> {
        let mut columns = self.columns_of(table)?;
        columns
            .retain(|named| if table.is_empty() { !named.is_hidden } else { !named.is_metadata() });
        Ok(columns)
    }

    /// A column comes before an alias that passes the same test.
    fn find(&self, table: &[String], name: &str, test: Test) -> Result<Option<Found<'_>>> {
        let ambiguous = |hint: Option<String>| {
            Err(Error::new(Code::AmbiguousColumn, format!("column {name} is ambiguous"))
                .with_hint(hint))
        };
        let either = |one: &str, other: &str| Some(format!("write {one} or {other}"));
        let mut columns = self.columns_of(table)?.into_iter().filter(|named| {
            test(&named.name, name)
                && (!table.is_empty() || !named.is_hidden || named.is_metadata())
        });
        if let Some(one) = columns.next() {
            return match columns.find(|other| other.value != one.value) {
                None => Ok(Some((&one.name, &one.value))),
                Some(other) if one.table == other.table && one.name != other.name => {
                    ambiguous(either(&one.name, &other.name))
                }
                Some(other) => ambiguous(
                    (one.table.last().filter(|_| one.table != other.table))
                        .map(|table| format!("put its table's name first, as in {table}.{name}")),
                ),
            };
        }
        let mut aliases =
            self.aliases.iter().filter(|(alias, _)| table.is_empty() && test(alias, name));
        let Some((one, value)) = aliases.next() else { return Ok(None) };
        match aliases.find(|(other, _)| !matches_exactly(one, other)) {
            Some((other, _)) => ambiguous(either(one, other)),
            None => Ok(Some((one, value))),
        }
    }
}

impl Binder<'_> {
    pub(super) fn visible_scopes(&self) -> &[Scope] {
        &self.scopes[self.scopes.iter().rposition(|scope| scope.hides_outer_names).unwrap_or(0)..]
    }

    /// An exact match in an outer query comes before one in another case in an inner query. The exception is an inner
    /// name that prints as the reference does: PostgreSQL's clients write `id` and `"id"` for the same column.
    fn find(&self, parts: &[String]) -> Result<Option<Found<'_>>> {
        let (name, table) = parts.split_last().expect("a name has parts");
        let prints_alike: Test = |one, other| {
            matches(one, other) && identifier::spelling(one) == identifier::spelling(other)
        };
        let scopes = || self.visible_scopes().iter().rev();
        for scope in scopes() {
            if let Some(found) = scope.find(table, name, matches_exactly)? {
                return Ok(Some(found));
            } else if scope.find(table, name, prints_alike)?.is_some() {
                return scope.find(table, name, matches);
            }
        }
        scopes().find_map(|scope| scope.find(table, name, matches).transpose()).transpose()
    }

    pub(super) fn look_up(&self, parts: &[String]) -> Result<Scalar> {
        self.look_up_named(parts).map(|(_, value)| value)
    }

    /// The value of a reference, with the name of what it found.
    pub(super) fn look_up_named(&self, parts: &[String]) -> Result<(String, Scalar)> {
        if let Some((name, value)) = self.find(parts)? {
            return Ok((name.to_owned(), value.clone()));
        }
        let name = parts.last().expect("a name has parts");
        let known = || self.visible_scopes().iter().rev().flat_map(|scope| &scope.names);
        let elsewhere =
            known().find(|named| matches(&named.name, name)).and_then(|named| named.table.last());
        let some: Vec<&str> = known().take(20).map(|named| named.name.as_str()).collect();
        let hint = (elsewhere.map(|table| format!("did you mean {table}.{name}?")))
            .or_else(|| suggest(name, known().map(|named| &named.name)))
            .or_else(|| (!some.is_empty()).then(|| format!("the columns are {}", some.join(", "))));
        Err(Error::new(Code::UndefinedColumn, format!("column {} does not exist", parts.join(".")))
            .with_hint(hint))
    }

    /// The name of the column that an expression with no alias makes. A reference takes that of what it finds.
    pub(super) fn column_name(&self, expression: &Expr) -> String {
        let mut parts: Vec<String> = match expression {
            Expr::Identifier(name) => vec![name_in(name)],
            Expr::CompoundIdentifier(parts) => parts.iter().map(name_in).collect(),
            Expr::Function(call)
                if let name = call.name.to_string().to_lowercase()
                    && super::sets::is_set(&name) =>
            {
                return name;
            }
            other => return other.to_string().to_lowercase().replace('`', "\""),
        };
        match self.find(&parts) {
            Ok(Some((name, _))) => name.to_owned(),
            _ => parts.pop().unwrap_or_default(),
        }
    }

    /// Lets the later clauses use an alias. If its own expression has used its name for a column, as in
    /// `TRIM(city) AS city` over a column `"City"`, that name goes on standing for the column.
    pub(super) fn add_alias(&mut self, alias: &str, written: &Expr, value: Scalar) {
        let scope = self.scope();
        let name = match best_matches(alias, scope.names.iter().map(|named| &named.name))[..] {
            [column, ..] if mentions(written, alias) => &scope.names[column].name,
            _ => alias,
        };
        scope.aliases.push((name.to_owned(), value));
    }

    /// An item of the select list. Its large aliases are evaluated once, or each link of a chain could double it.
    pub(super) fn bind_using_aliases(&mut self, written: &Expr) -> Result<Scalar> {
        let exceeds = |value: &Scalar, parts| value.subexpressions().nth(parts).is_some();
        let value = self.bind(written)?;
        if !exceeds(&value, MAX_REPEATED_ALIAS_PARTS) {
            return Ok(value);
        }
        let read = self.scope().aliases.iter().filter(|(name, _)| mentions(written, name));
        let (read, mut pairs) = (Vec::from_iter(read.map(|(_, it)| it.clone())), Vec::new());
        for aliased in read.iter().filter(|it| exceeds(it, MAX_COPIED_ALIAS_PARTS)) {
            let column = self.column_for(aliased.clone());
            pairs.push((aliased.clone(), self.columns.scalar(column)));
        }
        Ok(self.without_repeats(value.replace_parts(&pairs), &read))
    }

    /// The item of the select list that a key of ORDER BY names. It comes before a column that matches no better.
    pub(super) fn named_item(&self, key: &Expr, items: &[(String, Scalar)]) -> Option<Scalar> {
        let Expr::Identifier(written) = key else { return None };
        let name = name_in(written);
        let found = best_matches(&name, items.iter().map(|(name, _)| name));
        let (item, value) = &items[*found.first()?];
        let has_better = !matches_exactly(item, &name)
            && self
                .scopes
                .last()?
                .find(&[], &name, matches_exactly)
                .is_ok_and(|found| found.is_some());
        (!has_better && found.iter().all(|other| items[*other].1 == *value)).then(|| value.clone())
    }

    /// Binds a FROM clause, in whose joins an ON can use the aliases of the select list.
    pub(super) fn with_aliases_of<T>(
        &mut self,
        select: &ast::Select,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let has_join = select.from.iter().any(|item| {
            !item.joins.is_empty() || matches!(item.relation, ast::TableFactor::NestedJoin { .. })
        });
        let aliased = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if has_join => {
                Some((name_in(alias), expr.clone()))
            }
            _ => None,
        });
        let outer = std::mem::replace(&mut self.select_aliases, aliased.collect());
        let outcome = bind(self);
        self.select_aliases = outer;
        outcome
    }

    /// In an ON, the value of the alias that a name stands for, unless a column matches as well.
    pub(super) fn bind_unbound_alias(&mut self, name: &str) -> Option<Result<Scalar>> {
        let count = self.scopes.last()?.unbound_aliases;
        let aliases = self.select_aliases.clone();
        let visible = aliases.get(..count)?;
        let position = *best_matches(name, visible.iter().map(|(alias, _)| alias)).first()?;
        let (alias, expression) = &visible[position];
        match self.find(&[name.to_owned()]) {
            Ok(None) => {}
            Ok(Some((column, _)))
                if matches_exactly(alias, name)
                    && !matches_exactly(column, name)
                    && !mentions(expression, name) => {}
            _ => return None,
        }
        // An alias sees only those before it.
        self.scope().unbound_aliases = position;
        let value = self.bind(expression);
        self.scope().unbound_aliases = count;
        // It is bound only once, however often later aliases use it.
        Some(value.inspect(|value| self.scope().aliases.push((alias.clone(), value.clone()))))
    }
}

/// Whether an expression refers to a column by this very name.
fn mentions(expression: &Expr, name: &str) -> bool {
    let visit = |part: &Expr| {
        let last = match part {
            Expr::Identifier(only) => Some(only),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        match last.is_some_and(|last| name_in(last) == name) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    };
    ast::visit_expressions(expression, visit).is_break()
}
