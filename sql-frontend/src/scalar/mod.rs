//! Scalar expressions, as typed plain data.
//!
//! A column is a number: an id that is unique in its query while the query is planned, and a
//! position in the input once it is in a dataflow's plan.

mod attempt;
mod build;
mod coerce;
mod collation;
mod compile;
mod display;
mod lambda;
mod outcomes;
mod path;
mod repeats;
mod time;

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
pub use attempt::{Attempt, FAILURE_COLUMN};
pub(crate) use coerce::{common_type, comparable, unify};
pub(crate) use collation::without_collation;
use datafusion::common::ScalarValue;
pub(crate) use lambda::{Iteration, Lambda};
use serde::{Deserialize, Serialize};
use tidewell_types::Literal;
use tidewell_types::cancellation::{NODE, spend};
pub(crate) use time::crosses_zone;

use crate::functions::{self, CANONICAL, CAST, NOW};

pub type ParameterType = std::sync::Arc<std::sync::OnceLock<DataType>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    Column(usize, DataType),
    Literal(Literal),
    Apply(Function, Vec<Scalar>, DataType),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Named(String),
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    Like {
        ignores_case: bool,
    },
    /// The arguments are the tested value, then constants that are not NULL.
    In,
    /// The arguments are conditions and results in turn, then the ELSE result.
    Case,
    Lambda(Box<Lambda>),
    Attempt(Attempt),
    /// The value of this body, whose columns are the arguments.
    Let(Box<Scalar>),
    /// An external function, which never appears in a dataflow. Variants that serde skips must come
    /// last, or a worker would decode the later ones with the wrong index.
    #[serde(skip)]
    Remote(functions::Remote),
    /// A parameter that has no value yet. It takes the first type that it is converted to, and is then NULL.
    #[serde(skip)]
    Parameter(ParameterType),
    #[serde(skip)]
    NextValue(functions::NextValue),
    /// A value that each run of a short program gives anew. If it is text that spells a number, its argument is
    /// that number's slot.
    #[serde(skip)]
    Slot(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    /// IS NOT DISTINCT FROM.
    Same,
}

impl Comparison {
    /// The comparison that holds with the operands exchanged.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            symmetric => symmetric,
        }
    }

    /// The comparison that is false where this one is true, and NULL where it is NULL.
    pub fn negated(self) -> Option<Self> {
        Some(match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
            Self::Same => return None,
        })
    }
}

impl Scalar {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Column(_, data_type) | Self::Apply(.., data_type) => data_type.clone(),
            Self::Literal(Literal(value)) => value.data_type(),
        }
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Self::Column(column, _) = self { Some(*column) } else { None }
    }

    pub(crate) fn as_literal(&self) -> Option<&ScalarValue> {
        if let Self::Literal(Literal(value)) = self { Some(value) } else { None }
    }

    pub(crate) fn as_integer(&self) -> Option<i64> {
        if let ScalarValue::Int64(value) = self.as_literal()? { *value } else { None }
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        if let ScalarValue::Utf8(value) = self.as_literal()? { value.as_deref() } else { None }
    }

    pub(crate) fn as_truth(&self) -> Option<bool> {
        if let ScalarValue::Boolean(value) = self.as_literal()? { *value } else { None }
    }

    pub(crate) fn as_comparison(&self) -> Option<(&Self, Comparison, &Self)> {
        match self {
            Self::Apply(Function::Compare(how), operands, _) => {
                Some((&operands[0], *how, &operands[1]))
            }
            _ => None,
        }
    }

    pub(crate) fn as_call(&self) -> Option<(&str, &[Self])> {
        if let Self::Apply(Function::Named(name), arguments, _) = self {
            Some((name, arguments))
        } else {
            None
        }
    }

    pub(crate) fn is_null_literal(&self) -> bool {
        self.as_literal().is_some_and(ScalarValue::is_null)
    }

    /// This expression and all inside it, outermost first.
    pub(crate) fn subexpressions(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            spend(NODE);
            let next = pending.pop()?;
            if let Self::Apply(_, arguments, _) = next {
                pending.extend(arguments.iter().rev());
            }
            Some(next)
        })
    }

    pub(crate) fn columns(&self) -> BTreeSet<usize> {
        self.subexpressions().filter_map(Self::as_column).collect()
    }

    pub(crate) fn reads_only(&self, columns: &[usize]) -> bool {
        self.subexpressions().filter_map(Self::as_column).all(|column| columns.contains(&column))
    }

    /// Whether this condition is known never to be true where all of `columns` are NULL.
    pub(crate) fn rejects_nulls(&self, columns: &[usize]) -> bool {
        let nulled = self.replace(&|part| {
            columns.contains(&part.as_column()?).then(|| Self::null(&part.data_type()))
        });
        nulled.is_null_literal() || nulled.as_truth() == Some(false)
    }

    pub(crate) fn reads_clock(&self) -> bool {
        self.subexpressions().filter_map(Self::as_call).any(|(name, _)| name == NOW)
    }

    /// The first call that may give another value for the same row.
    pub(crate) fn volatile_call(&self) -> Option<&str> {
        self.subexpressions().find_map(|part| match part {
            Self::Apply(Function::Remote(remote), ..) => Some(remote.name.as_str()),
            Self::Apply(Function::Lambda(lambda), ..) => lambda.volatile_call(),
            Self::Apply(Function::NextValue(next), ..) => Some(next.name.as_str()),
            _ => part.as_call().map(|(name, _)| name).filter(|name| functions::is_volatile(name)),
        })
    }

    pub(crate) fn can_fail(&self) -> bool {
        match self {
            Self::Apply(Function::Attempt(Attempt::OrElse | Attempt::Failure), ..) => false,
            Self::Apply(_, arguments, _) => {
                self.fails_itself() || arguments.iter().any(Self::can_fail)
            }
            _ => false,
        }
    }

    /// Whether it can fail though its arguments do not.
    fn fails_itself(&self) -> bool {
        spend(NODE);
        match self.as_call() {
            Some((CAST, [value])) => {
                !coerce::always_converts(&value.data_type(), &self.data_type())
            }
            Some((functions::COLLATION_KEY | functions::FORM_OF, _)) => false,
            Some(_) if self.as_converted_time().is_some() => false,
            Some((name, _)) => name != CANONICAL && name != NOW,
            None if let Self::Apply(Function::Let(body), ..) = self => body.can_fail(),
            None => {
                self.is_check()
                    || matches!(self, Self::Apply(Function::Remote(_) | Function::Lambda(_), ..))
            }
        }
    }

    /// Replaces the outermost parts for which `replacement` has one, and simplifies what that allows.
    pub(crate) fn replace(&self, replacement: &dyn Fn(&Self) -> Option<Self>) -> Self {
        spend(NODE);
        match (replacement(self), self) {
            (Some(replaced), _) => replaced,
            (None, Self::Apply(function, arguments, data_type)) => {
                let replaced: Vec<Self> =
                    arguments.iter().map(|each| each.replace(replacement)).collect();
                let has_constant = replaced.iter().any(|argument| argument.as_literal().is_some());
                match has_constant && replaced != *arguments {
                    true => Self::apply(function.clone(), replaced, data_type.clone()),
                    false => Self::Apply(function.clone(), replaced, data_type.clone()),
                }
            }
            (None, leaf) => leaf.clone(),
        }
    }

    /// Replaces each column that is in `definitions` with its expression.
    pub(crate) fn substitute(&self, definitions: &[(usize, Self)]) -> Self {
        self.replace(&|part| {
            let column = part.as_column()?;
            spend(definitions.len());
            definitions
                .iter()
                .find(|(defined, _)| *defined == column)
                .map(|(_, value)| value.clone())
        })
    }

    /// Replaces each part that is the first of a pair with the second.
    pub(crate) fn replace_parts(&self, pairs: &[(Self, Self)]) -> Self {
        self.replace(&|part| pairs.iter().find(|(old, _)| old == part).map(|(_, new)| new.clone()))
    }

    /// The same for rows that have just these columns, which include all that it reads.
    pub(crate) fn by_position(&self, columns: &[usize]) -> Self {
        self.renumber(&|id| columns.iter().position(|it| *it == id).expect("it reads only those"))
    }

    pub(crate) fn renumber(&self, number: &dyn Fn(usize) -> usize) -> Self {
        self.replace(&|part| Some(Self::Column(number(part.as_column()?), part.data_type())))
    }
}
