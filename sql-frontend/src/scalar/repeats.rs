//! Keeps nested expressions as large as their text, and no larger.
//!
//! COALESCE, DECODE and most functions that are written in SQL repeat an operand, so nesting them would double it at
//! each level. A large operand is therefore evaluated once, and the rest becomes a closed body that reads it as a column.
//! An operand's failure counts only for the rows whose body reads it, just as if it had been written out.

use std::cell::RefCell;

use super::{Function, Scalar};

/// A smaller operand is written out, which lets the optimizer see into it.
const MAX_REPEATED_PARTS: usize = 64;
/// The conjuncts of a condition stay in sight for longer, since a join may be planned by them.
const MAX_CONDITION_PARTS: usize = 1024;
/// DataFusion's form of an AND or an OR that can fail has each operand twice.
const MAX_NESTED_CONNECTIVES: usize = 4;

impl Scalar {
    pub(crate) fn is_too_large_to_repeat(&self) -> bool {
        matches!(self, Self::Apply(..)) && self.subexpressions().nth(MAX_REPEATED_PARTS).is_some()
    }

    /// The same value, in which no large one of the `operands` that it was made of is there twice.
    pub(crate) fn without_repeats_of(self, operands: &[Self]) -> Self {
        let is_in_sight = matches!(self, Self::Apply(Function::And, ..))
            && self.subexpressions().nth(MAX_CONDITION_PARTS).is_none();
        if is_in_sight || self.volatile_call().is_some() {
            return self;
        }
        let read = RefCell::new(Vec::<(Self, usize)>::new());
        let body = self.replace(&|part| {
            let is_read = match part {
                Self::Literal(_) => false,
                Self::Column(..) | Self::Apply(Function::Slot(_), ..) => true,
                Self::Apply(_, arguments, _) => arguments.is_empty() || operands.contains(part),
            };
            let mut read = is_read.then(|| read.borrow_mut())?;
            let position = read.iter().position(|(known, _)| known == part).unwrap_or_else(|| {
                read.push((part.clone(), 0));
                read.len() - 1
            });
            read[position].1 += 1;
            Some(Self::Column(position, part.data_type()))
        });
        let read = read.into_inner();
        if !read.iter().any(|(operand, uses)| *uses > 1 && operand.is_too_large_to_repeat()) {
            return self;
        }
        let arguments = read.into_iter().map(|(operand, _)| operand).collect();
        let body = Box::new(body.with_collations_erased());
        Self::Apply(Function::Let(body), arguments, self.data_type())
    }

    /// Whether to evaluate its arguments one by one, and not in DataFusion's form, which would repeat them.
    pub(super) fn is_evaluated_by_parts(&self) -> bool {
        match self {
            Self::Apply(Function::Let(_), ..) => true,
            Self::Apply(Function::And | Function::Or, ..) => {
                self.nested_connectives() > MAX_NESTED_CONNECTIVES && self.can_fail()
            }
            _ => false,
        }
    }

    fn nested_connectives(&self) -> usize {
        let Self::Apply(function, arguments, _) = self else { return 0 };
        usize::from(matches!(function, Function::And | Function::Or))
            + arguments.iter().map(Self::nested_connectives).max().unwrap_or(0)
    }
}
