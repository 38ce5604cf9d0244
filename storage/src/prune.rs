//! Passes over the files and row groups whose least and greatest values show that none is wanted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Scalar};
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use serde::{Deserialize, Serialize};
use tidewell_types::time::ordinals;
use tidewell_types::{Bound, Literal};

use crate::ColumnCache;
use crate::activity::Activity;
use crate::log::SegmentFacts;
use crate::statistics::{converted, converter, has_ordinals};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pruning {
    ranges: Vec<Range>,
    /// Is told how many row groups there were, and how many were read.
    #[serde(skip)]
    observer: Option<Arc<Activity>>,
    #[serde(skip)]
    pub(super) cache: Option<Arc<ColumnCache>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Range {
    field: String,
    data_type: String,
    /// Of `low` and `high`.
    ordinals: [Option<i64>; 2],
    low: Option<Literal>,
    high: Option<Literal>,
    allows_null: bool,
}

impl Pruning {
    /// `bounds` know the fields of `layout` by position.
    pub fn new(bounds: &[Bound], layout: &Schema, observer: &Arc<Activity>) -> Self {
        let ranges = bounds.iter().filter_map(|bound| Range::new(bound, layout)).collect();
        Self { ranges, observer: Some(observer.clone()), cache: None }
    }

    /// The row groups that remain are read through it.
    pub fn through(self, cache: &Arc<ColumnCache>) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    /// Whether the metadata shows that a file need not be opened.
    pub(super) fn skips_file(&self, facts: &SegmentFacts) -> bool {
        let skips = self.ranges.iter().any(|range| range.excludes_file(facts) == Some(true));
        facts.statistics.iter().filter(|_| skips).for_each(|it| self.count(it.row_groups, 0));
        skips
    }

    /// Whether each row group is to be read.
    pub(super) fn row_groups(&self, footer: &ArrowReaderMetadata) -> Vec<bool> {
        let mut wanted = vec![true; footer.metadata().num_row_groups()];
        for excluded in self.ranges.iter().filter_map(|range| range.excludes(footer)) {
            wanted.iter_mut().zip(excluded).for_each(|(wanted, excluded)| *wanted &= !excluded);
        }
        self.count(wanted.len(), wanted.iter().filter(|wanted| **wanted).count());
        wanted
    }

    pub(super) fn count(&self, total: usize, scanned: usize) {
        if let Some(observer) = &self.observer {
            observer.partitions_total.add(total as u64);
            observer.partitions_scanned.add(scanned as u64);
        }
    }
}

impl Range {
    pub(crate) fn new(bound: &Bound, layout: &Schema) -> Option<Self> {
        // A file's statistics leave out NaN.
        let field =
            layout.fields().get(bound.column).filter(|it| *it.data_type() != DataType::Float64)?;
        let data_type = field.data_type();
        let ordinal = |limit: &Option<ScalarValue>| {
            let is_comparable =
                |it: &&ScalarValue| has_ordinals(data_type) && it.data_type() == *data_type;
            ordinals(&limit.as_ref().filter(is_comparable)?.to_array().ok()?).ok()?.iter().next()?
        };
        Some(Self {
            field: field.name().clone(),
            data_type: data_type.to_string(),
            ordinals: [ordinal(&bound.low), ordinal(&bound.high)],
            low: bound.low.clone().map(Literal),
            high: bound.high.clone().map(Literal),
            allows_null: bound.allows_null,
        })
    }

    /// `None` if the metadata says nothing.
    pub(crate) fn excludes_file(&self, facts: &SegmentFacts) -> Option<bool> {
        let column = facts.statistics.as_ref()?.column(&self.field, &self.data_type)?;
        let ((least, greatest), [low, high]) = (column.range, self.ordinals);
        let is_beyond =
            low.is_some_and(|low| greatest < low) || high.is_some_and(|high| least > high);
        Some(is_beyond && !(column.has_nulls && self.allows_null))
    }

    /// Whether it excludes each row group. `None` if the footer says nothing.
    pub(crate) fn excludes(&self, footer: &ArrowReaderMetadata) -> Option<Vec<bool>> {
        let statistics = converter(footer.metadata(), footer.schema(), &self.field)?;
        let groups = footer.metadata().row_groups();
        let beyond = |values: ArrayRef, limit: &Option<Literal>, is_low: bool| {
            let limit: &ScalarValue = &limit.as_ref()?.0;
            let (values, limit) =
                (converted(&values, &limit.data_type())?, Scalar::new(limit.to_array().ok()?));
            if is_low { cmp::lt(&values, &limit).ok() } else { cmp::gt(&values, &limit).ok() }
        };
        let sides = [
            beyond(statistics.row_group_maxes(groups).ok()?, &self.low, true),
            beyond(statistics.row_group_mins(groups).ok()?, &self.high, false),
        ];
        let nulls = statistics.row_group_null_counts(groups).ok()?;
        let excludes = |group| {
            let has_no_null = nulls.is_valid(group) && nulls.value(group) == 0;
            (has_no_null || !self.allows_null)
                && sides.iter().flatten().any(|side| side.is_valid(group) && side.value(group))
        };
        Some((0..groups.len()).map(excludes).collect())
    }
}
