//! A query as relational algebra: what the binder makes, the optimizer rewrites and both engines
//! start from.
//!
//! A column is an id, not a position. An operator may read ids that nothing below it defines; those
//! belong to the left side of a join above, and the optimizer removes such correlation.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use tidewell_types::Result;
use tidewell_types::cancellation::{NODE, spend};

use crate::binder::Table;
use crate::functions::{Collected, Collector, SortKey, Total, WindowCall, WindowFunction};
use crate::scalar::{FAILURE_COLUMN, Scalar};
use crate::shared::SharedRows;

pub(crate) type ColumnId = usize;

/// What a visit to an operator spends, since most visits then go over its columns.
const OPERATOR_COST: usize = 32 * NODE;

/// The name and type of each column of a query.
#[derive(Clone, Default)]
pub(crate) struct Columns(Vec<Field>);

impl Columns {
    pub fn fresh(&mut self, name: &str, data_type: DataType) -> ColumnId {
        self.0.push(Field::new(name, data_type, true));
        self.0.len() - 1
    }

    pub fn fresh_like(&mut self, column: ColumnId) -> ColumnId {
        self.0.push(self.0[column].clone());
        self.0.len() - 1
    }

    /// A new column for the value of an expression, named after it.
    pub fn fresh_for(&mut self, value: &Scalar) -> ColumnId {
        let name: String = self.display(value).chars().take(80).collect();
        self.fresh(&name, value.data_type())
    }

    pub fn erase_collations(&mut self) {
        for field in &mut self.0 {
            field.set_data_type(crate::scalar::without_collation(field.data_type()));
        }
    }

    pub fn set_type(&mut self, column: ColumnId, data_type: DataType) {
        self.0[column].set_data_type(data_type);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn field(&self, column: ColumnId) -> &Field {
        &self.0[column]
    }

    pub fn scalar(&self, column: ColumnId) -> Scalar {
        Scalar::Column(column, self.0[column].data_type().clone())
    }

    pub fn display(&self, value: &Scalar) -> String {
        value.display(&|column| self.0[column].name().clone())
    }

    /// Projection outputs that pass these columns through unchanged.
    pub fn pass_through(
        &self,
        columns: impl IntoIterator<Item = ColumnId>,
    ) -> Vec<(ColumnId, Scalar)> {
        columns.into_iter().map(|column| (column, self.scalar(column))).collect()
    }
}

#[derive(Clone)]
pub(crate) enum Relation {
    /// Each column with its position in the table. The position after the last is the row id.
    Scan {
        table: Arc<Table>,
        columns: Vec<(ColumnId, usize)>,
    },
    Values {
        columns: Vec<ColumnId>,
        rows: Vec<Vec<ScalarValue>>,
    },
    Filter {
        input: Box<Relation>,
        conditions: Vec<Scalar>,
    },
    Project {
        input: Box<Relation>,
        outputs: Vec<(ColumnId, Scalar)>,
    },
    Join {
        kind: JoinKind,
        left: Box<Relation>,
        right: Box<Relation>,
        on: Vec<Scalar>,
    },
    /// With `always_has_row` there are no keys, and one row even if the input has none.
    Aggregate {
        input: Box<Relation>,
        keys: Vec<ColumnId>,
        calls: Vec<(ColumnId, Aggregate)>,
        always_has_row: bool,
    },
    Window {
        input: Box<Relation>,
        window: Window,
        outputs: Vec<ColumnId>,
    },
    Limit {
        input: Box<Relation>,
        order: Vec<SortKey>,
        offset: i64,
        count: Option<i64>,
    },
    /// The rows of `input`. No expression from above that can fail, or call out, is evaluated on any
    /// row or value but those.
    Barrier {
        input: Box<Relation>,
    },
    /// Each input has every one of `columns`.
    Union {
        inputs: Vec<Relation>,
        columns: Vec<ColumnId>,
    },
    /// A row for each element of a list, which takes the list's place.
    Unnest {
        input: Box<Relation>,
        list: ColumnId,
        element: ColumnId,
    },
    /// Each row as many times as its `count` says.
    Repeat {
        input: Box<Relation>,
        count: ColumnId,
    },
    /// `base`, then `step` of that, and so on. Both have every one of `columns`.
    Recursive {
        base: Box<Relation>,
        step: Box<Relation>,
        columns: Vec<ColumnId>,
        is_distinct: bool,
    },
    /// The previous round's rows of the recursion whose columns are `of`.
    Previous {
        of: Vec<ColumnId>,
        columns: Vec<ColumnId>,
    },
    /// Some columns of rows that are read elsewhere too. It is a leaf, so no rewrite of a reader reaches them.
    Shared {
        rows: Arc<SharedRows>,
        columns: Vec<ColumnId>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Each left row, with whether it has a match.
    Mark(ColumnId),
    /// The right side has exactly one row for each left row.
    Single,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aggregate {
    CountRows,
    Total {
        function: Total,
        column: usize,
        distinct: bool,
    },
    /// One column of the row that sorts first, or all of `order` if `only` is `None`.
    First {
        order: Vec<SortKey>,
        only: Option<usize>,
    },
    Collected(Collected),
    /// A partial total, computed below a join. With no column it counts rows.
    Partial {
        function: Total,
        column: Option<usize>,
    },
    /// Merges a column of partial totals above the join. `input` is the type of the values that
    /// were added.
    Merged {
        function: Total,
        column: usize,
        input: DataType,
    },
}

/// Rows that tie in `order` are ordered by their other columns, so that both engines agree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
    /// The index of a call and a limit: only rows that it ranks within the limit are needed. All
    /// calls are then rankings.
    pub top: Option<(usize, i64)>,
}

impl Aggregate {
    pub(crate) fn extreme(column: usize, descending: bool) -> Self {
        Self::First {
            order: vec![SortKey { column, descending, nulls_first: false }],
            only: Some(0),
        }
    }

    pub(crate) fn columns(&self) -> Vec<usize> {
        match self {
            Self::CountRows => Vec::new(),
            Self::Total { column, .. } | Self::Merged { column, .. } => vec![*column],
            Self::Partial { column, .. } => Vec::from_iter(*column),
            Self::First { order, .. } | Self::Collected(Collected { order, .. }) => {
                order.iter().map(|key| key.column).collect()
            }
        }
    }

    pub(crate) fn renumber(&self, number: &dyn Fn(usize) -> usize) -> Self {
        match self {
            Self::CountRows => Self::CountRows,
            &Self::Total { function, column, distinct } => {
                Self::Total { function, column: number(column), distinct }
            }
            Self::First { order, only } => Self::First {
                order: order.iter().map(|key| key.renumber(number)).collect(),
                only: *only,
            },
            Self::Collected(collected) => Self::Collected(collected.renumber(number)),
            &Self::Partial { function, column } => {
                Self::Partial { function, column: column.map(number) }
            }
            Self::Merged { function, column, input } => {
                Self::Merged { function: *function, column: number(*column), input: input.clone() }
            }
        }
    }

    /// Whether it only finds an error in a column of failures, which is nearly always NULL.
    pub(crate) fn finds_failure(&self, name: &dyn Fn(usize) -> String) -> bool {
        matches!(self, Self::First { order, .. } if name(order[0].column) == FAILURE_COLUMN)
    }

    /// The result for no rows, if that is not NULL.
    pub(crate) fn empty_result(&self) -> Option<ScalarValue> {
        let empty = |json| {
            Some(ScalarValue::LargeBinary(
                tidewell_types::variant::parse(json, Default::default()).ok(),
            ))
        };
        match self {
            Self::CountRows | Self::Total { function: Total::Count, .. } => Some(0_i64.into()),
            Self::Collected(Collected { function, .. }) => match function {
                Collector::Summary(summary) => summary.of_no_rows(),
                Collector::Array | Collector::Leading(_) => empty("[]"),
                Collector::Object => empty("{}"),
                Collector::List { .. } => Some("".into()),
                _ => None,
            },
            _ => None,
        }
    }
}

impl Window {
    pub(crate) fn columns(&self) -> Vec<usize> {
        let order = self.order.iter().map(|key| key.column);
        self.partition
            .iter()
            .copied()
            .chain(order)
            .chain(self.calls.iter().flat_map(WindowCall::columns))
            .collect()
    }

    pub(crate) fn renumber(&self, number: &dyn Fn(usize) -> usize) -> Self {
        Self {
            partition: self.partition.iter().copied().map(number).collect(),
            order: self.order.iter().map(|key| key.renumber(number)).collect(),
            calls: self.calls.iter().map(|call| call.renumber(number)).collect(),
            top: self.top,
        }
    }

    /// Whether it only numbers rows, of which just each partition's first is needed.
    pub(crate) fn picks_first_rows(&self) -> bool {
        self.top == Some((0, 1))
            && matches!(&self.calls[..], [only] if only.function == WindowFunction::RowNumber)
    }

    /// The order of a partition's rows, whose ties the rest of `columns` break.
    pub fn total_order(&self, columns: impl IntoIterator<Item = usize>) -> Vec<SortKey> {
        let mut order = SortKey::total_order(&self.order, columns);
        order.retain(|key| !self.partition.contains(&key.column));
        order
    }
}

/// Lists the inputs of a `&Relation` or a `&mut Relation`, as references of the same kind.
macro_rules! inputs_of {
    ($relation:expr) => {
        match $relation {
            Relation::Scan { .. }
            | Relation::Values { .. }
            | Relation::Previous { .. }
            | Relation::Shared { .. } => Vec::new(),
            Relation::Filter { input, .. }
            | Relation::Project { input, .. }
            | Relation::Aggregate { input, .. }
            | Relation::Window { input, .. }
            | Relation::Limit { input, .. }
            | Relation::Barrier { input }
            | Relation::Unnest { input, .. }
            | Relation::Repeat { input, .. } => vec![input],
            Relation::Join { left, right, .. }
            | Relation::Recursive { base: left, step: right, .. } => {
                vec![left, right]
            }
            Relation::Union { inputs, .. } => Vec::from_iter(inputs),
        }
    };
}

impl Relation {
    pub fn one_row() -> Self {
        Self::Values { columns: Vec::new(), rows: vec![Vec::new()] }
    }

    pub fn is_one_row(&self) -> bool {
        matches!(self, Self::Values { columns, rows } if columns.is_empty() && rows.len() == 1)
    }

    pub fn filter(self, conditions: Vec<Scalar>) -> Self {
        match self {
            _ if conditions.is_empty() => self,
            Self::Filter { input, conditions: earlier } => {
                Self::Filter { input, conditions: [earlier, conditions].concat() }
            }
            _ => Self::Filter { input: self.into(), conditions },
        }
    }

    pub fn project(self, outputs: Vec<(ColumnId, Scalar)>) -> Self {
        Self::Project { input: self.into(), outputs }
    }

    /// Adds columns, replacing any existing column with the same id.
    pub fn extend(self, added: Vec<(ColumnId, Scalar)>, columns: &Columns) -> Self {
        if added.is_empty() {
            return self;
        }
        let kept =
            self.columns().into_iter().filter(|column| added.iter().all(|(new, _)| new != column));
        let outputs = [columns.pass_through(kept), added].concat();
        self.project(outputs)
    }

    pub fn join(self, kind: JoinKind, right: Self, on: Vec<Scalar>) -> Self {
        match kind {
            JoinKind::Inner if self.is_one_row() => right.filter(on),
            JoinKind::Inner if right.is_one_row() => self.filter(on),
            _ => Self::Join { kind, left: self.into(), right: right.into(), on },
        }
    }

    /// Like [`Self::aggregate`], for keys whose equal values may differ, as instants do in their
    /// offsets. A group shows the least of its forms.
    pub fn group(
        self,
        mut keys: Vec<ColumnId>,
        mut calls: Vec<(ColumnId, Aggregate)>,
        columns: &mut Columns,
    ) -> Self {
        let wanted = Vec::from_iter(keys.iter().copied().chain(calls.iter().map(|call| call.0)));
        let (mut added, mut shown) = (Vec::new(), Vec::new());
        for key in &mut keys {
            let value = columns.scalar(*key);
            if value.has_equal_forms() {
                let least = columns.fresh_like(*key);
                calls.push((least, Aggregate::extreme(*key, false)));
                let output = *key;
                let (name, value) = (columns.field(*key).name().clone(), value.equality_key());
                *key = columns.fresh(&name, value.data_type());
                added.push((*key, value));
                shown.push((output, columns.scalar(least).form_of(columns.scalar(*key))));
            }
        }
        let groups = self.extend(added, columns).aggregate(keys, calls);
        if shown.is_empty() {
            return groups;
        }
        let kept = wanted.into_iter().filter(|column| shown.iter().all(|(key, _)| key != column));
        let kept = columns.pass_through(kept);
        groups.project([shown, kept].concat())
    }

    /// With no keys, there is always one row.
    pub fn aggregate(self, keys: Vec<ColumnId>, calls: Vec<(ColumnId, Aggregate)>) -> Self {
        Self::Aggregate { input: self.into(), always_has_row: keys.is_empty(), keys, calls }
    }

    /// Numbers the rows of each partition and keeps those from after `offset`.
    pub fn limit_per_partition(
        self,
        partition: Vec<ColumnId>,
        order: Vec<SortKey>,
        offset: i64,
        count: Option<i64>,
        columns: &mut Columns,
    ) -> Result<Self> {
        use crate::scalar::Comparison::{AtMost, Greater};
        let (number, last) = (
            columns.fresh("row_number", DataType::Int64),
            count.map(|count| count.saturating_add(offset)),
        );
        let calls = vec![WindowCall::of(WindowFunction::RowNumber)];
        let window = Window { partition, order, calls, top: last.map(|last| (0, last)) };
        let bounds = [(Greater, Some(offset).filter(|offset| *offset > 0)), (AtMost, last)];
        let bounds = bounds.into_iter().filter_map(|(how, bound)| {
            Some(columns.scalar(number).compare(how, Scalar::constant(bound?)))
        });
        let kept = columns.pass_through(self.columns());
        Ok(Self::Window { input: self.into(), window, outputs: vec![number] }
            .filter(bounds.collect::<Result<_>>()?)
            .project(kept))
    }

    pub fn columns(&self) -> Vec<ColumnId> {
        spend(OPERATOR_COST);
        match self {
            Self::Scan { columns, .. } => columns.iter().map(|(column, _)| *column).collect(),
            Self::Values { columns, .. }
            | Self::Union { columns, .. }
            | Self::Recursive { columns, .. }
            | Self::Previous { columns, .. }
            | Self::Shared { columns, .. } => columns.clone(),
            Self::Filter { input, .. } | Self::Limit { input, .. } | Self::Repeat { input, .. } => {
                input.columns()
            }
            Self::Barrier { input } => input.columns(),
            Self::Project { outputs, .. } => outputs.iter().map(|(column, _)| *column).collect(),
            Self::Join { kind: JoinKind::Semi | JoinKind::Anti, left, .. } => left.columns(),
            Self::Join { kind: JoinKind::Mark(mark), left, .. } => {
                [left.columns(), vec![*mark]].concat()
            }
            Self::Join { left, right, .. } => [left.columns(), right.columns()].concat(),
            Self::Aggregate { keys, calls, .. } => {
                keys.iter().copied().chain(calls.iter().map(|(column, _)| *column)).collect()
            }
            Self::Window { input, outputs, .. } => [input.columns(), outputs.clone()].concat(),
            Self::Unnest { input, list, element } => input
                .columns()
                .into_iter()
                .map(|column| if column == *list { *element } else { column })
                .collect(),
        }
    }

    pub fn inputs(&self) -> Vec<&Self> {
        spend(OPERATOR_COST);
        inputs_of!(self)
    }

    pub fn map_inputs(mut self, mut rewrite: impl FnMut(Self) -> Result<Self>) -> Result<Self> {
        spend(OPERATOR_COST);
        let inputs: Vec<&mut Self> = inputs_of!(&mut self);
        for input in inputs {
            *input = rewrite(std::mem::replace(input, Self::one_row()))?;
        }
        Ok(self)
    }

    /// This operator and all below it.
    pub fn operators(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|next| pending.extend(next.inputs())))
    }

    /// This operator's own expressions. Other operators read only plain columns of their input.
    pub fn expressions(&self) -> Vec<&Scalar> {
        match self {
            Self::Filter { conditions, .. } | Self::Join { on: conditions, .. } => {
                conditions.iter().collect()
            }
            Self::Project { outputs, .. } => outputs.iter().map(|(_, value)| value).collect(),
            _ => Vec::new(),
        }
    }

    /// Rewrites the expressions of this operator and of all below it.
    pub fn rewrite_expressions(&mut self, rewrite: &dyn Fn(Scalar) -> Scalar) {
        let mut pending = vec![self];
        while let Some(next) = pending.pop() {
            let each = |value: &mut Scalar| {
                *value = rewrite(std::mem::replace(value, Scalar::constant(false)))
            };
            match next {
                Self::Filter { conditions, .. } | Self::Join { on: conditions, .. } => {
                    conditions.iter_mut().for_each(each)
                }
                Self::Project { outputs, .. } => {
                    outputs.iter_mut().map(|(_, value)| value).for_each(each)
                }
                _ => {}
            }
            let inputs: Vec<&mut Self> = inputs_of!(next);
            pending.extend(inputs);
        }
    }

    /// The columns that this subtree reads and does not define, which are its correlated
    /// references.
    pub fn free_columns(&self) -> BTreeSet<ColumnId> {
        let mut free: BTreeSet<ColumnId> =
            self.expressions().into_iter().flat_map(Scalar::columns).collect();
        let inputs = self.inputs();
        free.extend(inputs.iter().flat_map(|input| input.free_columns()));
        if !free.is_empty() && !self.expressions().is_empty() || matches!(self, Self::Join { .. }) {
            inputs
                .iter()
                .flat_map(|input| input.columns())
                .for_each(|column| _ = free.remove(&column));
        }
        free
    }

    /// For an aggregate or a window, each computed key as an expression of the operator's other
    /// columns, with its column. A group's least value has the key that all its values have.
    pub fn computed_keys(&self) -> Vec<(Scalar, Scalar)> {
        let (input, keys) = match self {
            Self::Aggregate { input, keys, .. } => (input, keys),
            Self::Window { input, window, .. } => (input, &window.partition),
            _ => return Vec::new(),
        };
        let computed = |key: &ColumnId| {
            let value = input.definition(*key)?;
            let column = Scalar::Column(*key, value.data_type());
            let Self::Aggregate { calls, .. } = self else { return Some((value.clone(), column)) };
            let [source] = Vec::from_iter(value.columns())[..] else { return None };
            let (least, _) =
                calls.iter().find(|(_, call)| *call == Aggregate::extreme(source, false))?;
            Some((value.renumber(&|_| *least), column))
        };
        keys.iter().filter_map(computed).collect()
    }

    /// The call that the projections on top compute a column by, if its inputs are still there.
    fn definition(&self, column: ColumnId) -> Option<&Scalar> {
        let Self::Project { input, outputs } = self else { return None };
        let value = match &outputs.iter().find(|(id, _)| *id == column)?.1 {
            passed if passed.as_column() == Some(column) => input.definition(column)?,
            value => value,
        };
        let is_kept =
            |read| outputs.iter().any(|(id, value)| *id == read && value.as_column() == Some(read));
        let is_repeatable = matches!(value, Scalar::Apply(..)) && value.volatile_call().is_none();
        (is_repeatable && value.columns().into_iter().all(is_kept)).then_some(value)
    }

    pub fn reads_previous(&self, recursion: &[ColumnId]) -> usize {
        self.operators()
            .filter(|each| matches!(each, Self::Previous { of, .. } if of == recursion))
            .count()
    }
}

/// A join's conditions, as equalities between its sides and the rest.
pub(crate) struct JoinKeys {
    pub pairs: Vec<[Scalar; 2]>,
    pub nulls_match: bool,
    pub residual: Vec<Scalar>,
}

impl JoinKeys {
    pub fn is_key(condition: &Scalar, left: &[ColumnId], right: &[ColumnId]) -> bool {
        !Self::of(std::slice::from_ref(condition), left, right).pairs.is_empty()
    }

    /// A join treats NULL the same way in all its keys. If only some keys match NULL with NULL, all
    /// are made to, and the others get an IS NOT NULL test in `residual`.
    pub fn of(on: &[Scalar], left: &[ColumnId], right: &[ColumnId]) -> Self {
        use crate::scalar::Comparison::{Equal, Same};
        let key = |condition: &Scalar| {
            let (one, how @ (Equal | Same), other) = condition.as_comparison()? else {
                return None;
            };
            let is_of = |value: &Scalar, side| {
                !value.columns().is_empty() && value.reads_only(side) && !value.reads_clock()
            };
            let [one, other] = [[one, other], [other, one]]
                .into_iter()
                .find(|[one, other]| is_of(one, left) && is_of(other, right))?;
            Some(([one.clone(), other.clone()], how == Same))
        };
        let nulls_match = on.iter().filter_map(key).any(|(_, nulls_match)| nulls_match);
        let residual = on.iter().filter_map(|condition| match key(condition) {
            Some(([value, _], matches_null)) => {
                (matches_null != nulls_match).then(|| value.not_null_test())
            }
            None => Some(condition.clone()),
        });
        Self {
            residual: residual.collect(),
            pairs: on.iter().filter_map(key).map(|(pair, _)| pair).collect(),
            nulls_match,
        }
    }
}
