//! Binds a large WITH query or view once, however often it is read.

use tidewell_types::Result;

use super::Binder;
use super::from::Source;
use crate::relation::Relation;
use crate::scalar::Scalar;

/// Its rows, and each name with the column that has its values.
#[derive(Clone)]
pub(super) struct Reusable(Relation, Vec<(String, Scalar)>);

impl Binder<'_> {
    /// Its casts are settled now, by the parameters of the definition that it is part of.
    pub(super) fn shared_if_large(&mut self, mut relation: Relation) -> Relation {
        if relation.is_too_large_to_repeat() {
            self.settle(&mut relation);
        }
        relation.shared_if_large(&mut self.columns)
    }

    /// The rows of `known`, or else of `bind`, with what a later use should pass as `known`.
    pub(super) fn reuse(
        &mut self,
        known: Option<Reusable>,
        bind: impl FnOnce(&mut Self) -> Result<Source>,
    ) -> Result<(Source, Option<Reusable>)> {
        // These give the same text another meaning.
        if self.at.is_some() || self.policy.is_some() || !self.query_arguments.is_empty() {
            return Ok((bind(self)?, None));
        }
        let known = match known {
            Some(known) => known,
            None => {
                let Source { relation, names } = bind(self)?;
                let relation = self.shared_if_large(relation);
                if !matches!(relation, Relation::Shared { .. }) {
                    return Ok((Source { relation, names }, None));
                }
                Reusable(relation, names.into_iter().map(|it| (it.name, it.value)).collect())
            }
        };
        let (mut outputs, mut names) = (Vec::new(), Vec::new());
        for (name, value) in &known.1 {
            let column = self.columns.fresh(name, value.data_type());
            self.inherit_normalized(column, value);
            outputs.push((column, value.clone()));
            names.push(self.named(name, column));
        }
        Ok((Source { relation: known.0.clone().project(outputs), names }, Some(known)))
    }
}
