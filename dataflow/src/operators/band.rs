//! A join of points to the ranges that contain them.
//!
//! Invariant: the output pairs each point with each range of the same key for which `start <= point
//! <= end`.
//!
//! State: two arrangements by key. Points are in order. Ranges are grouped by the number of bits in
//! their width, and then ordered by their start.
//!
//! Cost: a changed range reads the points inside it. A changed point reads, in each group of
//! widths, the ranges that start no further below it than that group's greatest width.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use tidewell_types::Result;
use timely::container::ContainerBuilder;
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::core::Map;

use super::changed::{PendingBatch, Progress, when_complete};
use super::join::without_null_keys;
use super::pairs::{MATCHES_PER_TURN, PairsBuilder, assemble};
use crate::arrangement::{Arrangement, arrange};
use crate::chunk::{Chunk, Chunks};
use crate::pack::Packer;
use crate::reader::{Entry, TraceHandle, Values};
use crate::row::{Layout, Row};

/// The prefix of a point's stored value: its position.
const POINT_BYTES: usize = 8;
/// The prefix of a range's stored value: the number of bits in its width, its start and its end.
const RANGE_BYTES: usize = 17;

pub(crate) struct BandSide<'scope> {
    rows: Arrangement<'scope>,
    layout: Layout,
}

impl<'scope> BandSide<'scope> {
    /// The last `ends` columns are a point, or the two ends of a range.
    pub(crate) fn new(
        input: Chunks<'scope>,
        schema: &Schema,
        keys: &[usize],
        nulls_match: bool,
        ends: usize,
    ) -> Result<Self> {
        let width = schema.fields().len() - ends;
        let layout = Layout::new(schema, keys, width)?;
        let required: Vec<usize> =
            keys.iter().copied().filter(|_| !nulls_match).chain(width..width + ends).collect();
        let (Layout { key, value, .. }, workers) = (layout.clone(), input.scope().peers());
        let updates = input.flat_map(move |chunk: Chunk| {
            let chunk = without_null_keys(chunk, &required);
            let columns = chunk.batch.columns();
            let (keys, values) = (key.encode(columns), value.encode(columns));
            let end = |column: usize, row| {
                (columns[column].as_primitive::<Int64Type>().value(row) ^ i64::MIN) as u64
            };
            let mut packer = Packer::new(chunk.time, workers);
            for (row, diff) in chunk.diffs.iter().enumerate() {
                let (low, high) = (end(width, row), end(width + ends - 1, row));
                let Some(span) = high.checked_sub(low) else { continue };
                let bits = [(u64::BITS - span.leading_zeros()) as u8];
                let (low, high, value) = (low.to_be_bytes(), high.to_be_bytes(), values.row(row));
                match ends {
                    1 => packer.push(keys.row(row), &[&low, value], *diff),
                    _ => packer.push(keys.row(row), &[&bits, &low, &high, value], *diff),
                }
            }
            packer.finish()
        });
        Ok(Self { rows: arrange(updates, "Band"), layout })
    }
}

/// The change is the changed ranges against the old points, plus the changed points against the new
/// ranges.
pub(crate) fn band_join<'scope>(
    points: BandSide<'scope>,
    ranges: BandSide<'scope>,
    schema: SchemaRef,
) -> Chunks<'scope> {
    let ((ticks, new_points), (more_ticks, new_ranges)) =
        (PendingBatch::of(&points.rows), PendingBatch::of(&ranges.rows));
    let layouts = [points.layout, ranges.layout];
    let (mut points, mut ranges) =
        (TraceHandle::new(points.rows.trace), TraceHandle::new(ranges.rows.trace));
    let (mut changes, mut is_range) = (VecDeque::new(), false);
    // The value at which the first change goes on, if a turn ended among its matches.
    let mut resume_at = Row::default();
    when_complete(ticks.concat(more_ticks), "BandJoin", move |time, emit| {
        let (mut pairs, mut matches) = (PairsBuilder::default(), 0);
        while matches < MATCHES_PER_TURN {
            if changes.is_empty() {
                is_range = new_points.progress() == Progress::Done;
                changes = if is_range { &new_ranges } else { &new_points }.take_changes().into();
            }
            let mut other = if is_range { points.read_before(time) } else { ranges.read(time) };
            while let Some(key) = changes
                .front()
                .map(|((key, _), ..)| key.clone())
                .filter(|_| matches < MATCHES_PER_TURN)
            {
                let values = other.get(&key);
                while let Some(change) = changes.pop_front_if(|((changed_key, _), ..)| {
                    *changed_key == key && matches < MATCHES_PER_TURN
                }) {
                    let ((_, changed), _, diff) = &change;
                    let unmet = values.clone().from(&std::mem::take(&mut resume_at));
                    let mut pair = |other: Entry| {
                        if matches >= MATCHES_PER_TURN {
                            return ControlFlow::Break(Row::new(other.value));
                        }
                        let count = other.count(|_| true);
                        let [point, range]: [&[u8]; 2] =
                            if is_range { [other.value, changed] } else { [changed, other.value] };
                        if count != 0 {
                            let parts = [&key, &point[POINT_BYTES..], &range[RANGE_BYTES..]];
                            matches += pairs.push(parts, time, count * diff);
                        }
                        ControlFlow::Continue(())
                    };
                    let ending = match is_range {
                        true => (unmet.from(&changed[1..9]))
                            .take_while(|point| {
                                point.value[..POINT_BYTES] <= changed[9..RANGE_BYTES]
                            })
                            .try_for_each(&mut pair),
                        false => ranges_around(&changed[..POINT_BYTES], unmet, pair),
                    };
                    matches += 1;
                    if let ControlFlow::Break(value) = ending {
                        resume_at = value;
                        changes.push_front(change);
                    }
                    while let Some(full) = pairs.extract() {
                        full.drain(..).for_each(|full| emit(assemble(full, &layouts, &schema)));
                    }
                }
            }
            if is_range && new_ranges.progress() == Progress::Done {
                break;
            }
        }
        while let Some(rest) = pairs.finish() {
            rest.drain(..).for_each(|rest| emit(assemble(rest, &layouts, &schema)));
        }
        // Neither arrangement is compacted past the last time at which it was read.
        [&mut points, &mut ranges].into_iter().for_each(|state| state.forget_before(time));
        if changes.is_empty() && new_points.progress() == Progress::Done {
            new_ranges.progress()
        } else {
            Progress::More
        }
    })
}

/// Visits them in order.
fn ranges_around(
    point: &[u8],
    mut ranges: Values,
    mut visit: impl FnMut(Entry) -> ControlFlow<Row>,
) -> ControlFlow<Row> {
    let position = u64::from_be_bytes(point.try_into().expect("a point has eight bytes"));
    while let Some(bits) = ranges.clone().next().map(|range| range.value[0]) {
        let reach = u64::MAX.checked_shr(u64::BITS - u32::from(bits)).unwrap_or(0);
        let nearby = ranges
            .clone()
            .from(&Row::concat(&[&[bits], &position.saturating_sub(reach).to_be_bytes()]));
        let nearby =
            nearby.take_while(|range| range.value[0] == bits && range.value[1..9] <= *point);
        nearby.filter(|range| range.value[9..RANGE_BYTES] >= *point).try_for_each(&mut visit)?;
        ranges.skip_to(&[bits + 1]);
    }
    ControlFlow::Continue(())
}
