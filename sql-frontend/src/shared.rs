//! Rows that several places in a query read, and that are planned and computed once.
//!
//! A WITH query or a view is written out wherever it is used, so that conditions can move into it. Done at each of
//! many levels, that doubles the plan each time, so a large one that is used twice becomes a leaf of its readers instead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use tidewell_types::Result;

use crate::relation::{ColumnId, Columns, Relation};
use crate::scalar::Scalar;

/// Up to this many operators are written out at each use.
const MAX_REPEATED_OPERATORS: usize = 100;
/// So is all of a query that then has up to this many.
const MAX_WRITTEN_OUT: usize = 1_000;
/// The same, where a reader's conditions may be all that keeps an expression from failing, or from being volatile.
const MAX_WRITTEN_OUT_FOR_GUARDS: usize = 8_000;

pub(crate) struct SharedRows {
    /// It is greater than the id of any that these are computed from.
    pub id: usize,
    pub relation: Relation,
    /// How many operators it would have if all were written out.
    size: usize,
    /// What [`Relation::estimated_rows`] gives, without its filters and with them.
    pub estimates: [f64; 2],
}

impl Relation {
    pub fn written_out_size(&self) -> usize {
        let size = |operator: &Self| match operator {
            Self::Shared { rows, .. } => rows.size,
            _ => 1,
        };
        self.operators().map(size).fold(0, usize::saturating_add)
    }

    pub fn is_too_large_to_repeat(&self) -> bool {
        self.written_out_size() > MAX_REPEATED_OPERATORS
    }

    pub fn is_worth_sharing(&self) -> bool {
        let needs_readers =
            |it: &Scalar| it.fails_by_row() || it.reads_clock() || it.volatile_call().is_some();
        match self.written_out_size() {
            ..=MAX_WRITTEN_OUT => false,
            size if size > MAX_WRITTEN_OUT_FOR_GUARDS => true,
            _ => !self.all_operators().flat_map(Self::expressions).any(needs_readers),
        }
    }

    /// The same rows and columns, in a form that is cheap to copy if they are large and not correlated.
    pub fn shared_if_large(self, columns: &mut Columns) -> Self {
        if !self.is_too_large_to_repeat()
            || matches!(self, Self::Shared { .. })
            || !self.is_closed()
        {
            return self;
        }
        let (outputs, size) = (self.columns(), self.written_out_size());
        let estimates = [false, true].map(|is_filtered| self.estimated_rows(is_filtered));
        let rows =
            SharedRows { id: columns.fresh("", DataType::Null), relation: self, size, estimates };
        Self::Shared { rows: Arc::new(rows), columns: outputs }
    }

    /// Whether it reads nothing of an outer query, or of a recursion that it is part of.
    pub fn is_closed(&self) -> bool {
        let is_inside = |recursion: &Vec<ColumnId>| {
            (self.operators())
                .any(|each| matches!(each, Self::Recursive { columns, .. } if columns == recursion))
        };
        let is_outside = |each: &Self| matches!(each, Self::Previous { of, .. } if !is_inside(of));
        self.free_columns().is_empty() && !self.operators().any(is_outside)
    }

    /// Like [`Self::operators`], with those of each of the shared rows once.
    pub fn all_operators(&self) -> impl Iterator<Item = &Self> {
        let (mut pending, mut seen) = (vec![self], BTreeSet::new());
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            match next {
                Self::Shared { rows, .. } if seen.insert(rows.id) => pending.push(&rows.relation),
                _ => pending.extend(next.inputs()),
            }
            Some(next)
        })
    }

    /// Writes out the shared rows that have a single reader, or all if the query stays small.
    pub fn without_needless_sharing(self) -> Result<Self> {
        let mut uses = BTreeMap::<usize, usize>::new();
        for operator in self.all_operators() {
            if let Self::Shared { rows, .. } = operator {
                *uses.entry(rows.id).or_default() += 1;
            }
        }
        if uses.is_empty() {
            return Ok(self);
        } else if !self.is_worth_sharing() {
            return self.written_out(&|_| true);
        }
        self.rewrite_each(&[], |relation, _| relation.written_out(&|id| uses[&id] == 1))
    }

    /// Writes out the shared rows whose ids are chosen.
    pub fn written_out(self, is_chosen: &dyn Fn(usize) -> bool) -> Result<Self> {
        match self {
            Self::Shared { rows, .. } if is_chosen(rows.id) => {
                rows.relation.clone().written_out(is_chosen)
            }
            other => other.map_inputs(|input| input.written_out(is_chosen)),
        }
    }

    /// Rewrites this relation and each of the shared rows once, given the columns that are read of it.
    pub fn rewrite_each(
        self,
        wanted: &[ColumnId],
        mut rewrite: impl FnMut(Self, &[ColumnId]) -> Result<Self>,
    ) -> Result<Self> {
        let (root, mut pending, mut rewritten) = (rewrite(self, wanted)?, Uses::new(), Vec::new());
        root.note_uses(&mut pending);
        while let Some((_, (old, read))) = pending.pop_last() {
            let relation = rewrite(old.relation.clone(), &Vec::from_iter(read))?;
            relation.note_uses(&mut pending);
            rewritten.push(SharedRows { relation, ..*old });
        }
        let mut linked = BTreeMap::new();
        while let Some(rows) = rewritten.pop() {
            let relation = rows.relation.reading(&linked)?;
            linked.insert(rows.id, Arc::new(SharedRows { relation, ..rows }));
        }
        if linked.is_empty() { Ok(root) } else { root.reading(&linked) }
    }

    fn note_uses(&self, uses: &mut Uses) {
        for operator in self.operators() {
            if let Self::Shared { rows, columns } = operator {
                let (_, read) = uses.entry(rows.id).or_insert((rows.clone(), BTreeSet::new()));
                read.extend(columns);
            }
        }
    }

    fn reading(self, all: &BTreeMap<usize, Arc<SharedRows>>) -> Result<Self> {
        match self {
            Self::Shared { rows, columns } => {
                Ok(Self::Shared { rows: all[&rows.id].clone(), columns })
            }
            other => other.map_inputs(|input| input.reading(all)),
        }
    }
}

/// Shared rows by their id, with the columns that are read of them.
type Uses = BTreeMap<usize, (Arc<SharedRows>, BTreeSet<ColumnId>)>;
