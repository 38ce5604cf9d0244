//! Joins: which side the hash table is built of, and what the other side's scans learn from it.

use std::sync::Arc;

use datafusion::common::{JoinConstraint, JoinType, NullEquality};
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan};
use tidewell_types::Result;

use super::key_filter::{KeyFilter, sources};
use super::{LARGE_ROWS, Readers, Stored, Translator, column};
use crate::relation::{JoinKeys, JoinKind, Relation};
use crate::scalar::Scalar;

/// A larger side goes straight into the join, which can split it if it does not fit.
const MAX_STORED_ROWS: f64 = 4_000_000.0;

impl Translator<'_> {
    pub(super) fn join(
        &mut self,
        kind: JoinKind,
        left: &Relation,
        right: &Relation,
        on: &[Scalar],
    ) -> Result<LogicalPlan> {
        let (sides, keys) = ([left, right], JoinKeys::of(on, &left.columns(), &right.columns()));
        let is_large = !keys.pairs.is_empty()
            && sides.iter().any(|side| side.estimated_rows(false) >= LARGE_ROWS);
        let rows = |side: usize| sides[side].estimated_rows(true);
        // The order of inner joins has put their smaller side first already.
        let built = usize::from(is_large && kind != JoinKind::Inner && rows(1) < rows(0));
        let mut plans = match self.join_by_lookups(kind, sides, &keys)? {
            Some(plans) => plans,
            // Its size then tells DataFusion whether all threads can share one hash table.
            None if is_large && rows(built) <= MAX_STORED_ROWS => {
                let stored = self.store(sides[built], Readers::One)?;
                self.filter_scans(kind, sides, built, &keys, &stored);
                let stored = self.read(stored, &sides[built].columns())?;
                let mut plans = [stored, self.plan(sides[1 - built])?];
                plans.rotate_left(built);
                plans
            }
            None => [self.plan(left)?, self.plan(right)?],
        };
        plans.rotate_left(built);
        let join_type = match kind {
            JoinKind::Inner | JoinKind::Single => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
            JoinKind::Mark(_) => JoinType::LeftMark,
        };
        let JoinKeys { pairs, nulls_match, residual } = keys;
        let equated =
            |pair: &[Scalar; 2]| (self.expression(&pair[built]), self.expression(&pair[1 - built]));
        let filter = (!residual.is_empty()).then(|| self.expression(&Scalar::guarded(residual)));
        // A join that compares many pairs can run long between two input batches, so it checks for
        // cancellation itself.
        let checkpoint = (filter.is_some() || pairs.is_empty()).then(|| self.source.checkpoint());
        let nulls = match nulls_match {
            true => NullEquality::NullEqualsNull,
            false => NullEquality::NullEqualsNothing,
        };
        let [build, probe] = plans;
        let joined = LogicalPlan::Join(logical::Join::try_new(
            build.into(),
            probe.into(),
            pairs.iter().map(equated).collect(),
            checkpoint.into_iter().chain(filter).reduce(Expr::and),
            if built == 0 { join_type } else { join_type.swap() },
            JoinConstraint::On,
            nulls,
            false,
        )?);
        let JoinKind::Mark(mark) = kind else { return Ok(joined) };
        let marked =
            joined.schema().columns().pop().map(|mark_column| (Expr::Column(mark_column), mark));
        self.project(
            joined,
            left.columns().iter().map(|id| (column(id), *id)).chain(marked).collect(),
        )
    }

    /// Tells the scans of one side which keys the other has, whose rows are `stored`.
    pub(super) fn filter_scans(
        &mut self,
        kind: JoinKind,
        sides: [&Relation; 2],
        built: usize,
        keys: &JoinKeys,
        stored: &Stored,
    ) {
        let (Stored::Memory(batches), probed) = (stored, 1 - built) else { return };
        let drops_unmatched = match kind {
            JoinKind::Inner | JoinKind::Semi => true,
            JoinKind::Left | JoinKind::Anti | JoinKind::Mark(_) => probed == 1,
            JoinKind::Full | JoinKind::Single => false,
        };
        let may_fail = keys.pairs.iter().any(|pair| pair[probed].fails_by_row());
        for pair in keys.pairs.iter().filter(|_| drops_unmatched && !keys.nulls_match) {
            let scans = pair[probed].as_column().map(|key| sources(sides[probed], key, may_fail));
            let Some(scans) = scans.filter(|scans| !scans.is_empty()) else { continue };
            let key = pair[built].by_position(&sides[built].columns());
            // If a key fails, that is for the join to say.
            if key.volatile_call().is_none()
                && let Ok(Some(filter)) = KeyFilter::of(&key, batches)
            {
                let filter = Arc::new(filter);
                for (scan, column) in scans {
                    self.key_filters.entry(scan).or_default().push((column, filter.clone()));
                }
            }
        }
    }
}
