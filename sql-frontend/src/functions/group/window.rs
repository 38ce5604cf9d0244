//! Evaluates a window function over runs of partitions' rows, as if each were a whole partition.
//!
//! Two further results let a dataflow evaluate only the rows around a change. A row's *extent* is
//! the range of rows that were looked at for it. A function that looks back to the partition's
//! start instead has a *carry* for each row, which sums up all rows through that one; a run may
//! begin at any row, given that row's carry.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, new_empty_array, new_null_array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use tidewell_types::{Error, Result, cancellation};

use super::pattern::Matcher;
use super::{Collected, Number, SortKey, Total, Totals, Weights, row_converter};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(i64),
    /// LEAD by so many rows, or LAG if that is negative.
    Shift {
        value: usize,
        rows: i64,
        default: Option<usize>,
    },
    /// The value of the frame's nth row from 1, or from its end if that is negative.
    Nth {
        value: usize,
        n: i64,
    },
    Total(Total, usize),
    DistinctTotal(Total, usize),
    /// The first value in this order: MIN or MAX.
    Extreme(SortKey),
    Collected(Collected),
    /// An array or a list with no order of its own, which follows the window's.
    Sequence(Collected),
    /// The matches of a pattern that the row is in.
    Matches(Matcher),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameBound {
    Unbounded,
    /// So many rows after the current one.
    Rows(i64),
    /// The rows that tie with the current one.
    Peers,
    /// The rows whose one sort key is the current row's value in this column.
    Value(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WindowCall {
    pub function: WindowFunction,
    pub frame: [FrameBound; 2],
    /// `Shift` and `Nth` pass over the rows in which this column is NULL.
    pub present: Option<usize>,
}

/// Rows that are evaluated as one partition.
pub struct Partition<'a> {
    pub rows: Range<usize>,
    /// The first row's carry, unless that row starts the partition.
    pub seed: Option<&'a [u8]>,
}

pub struct Evaluated {
    pub values: ArrayRef,
    /// Inclusive, and perhaps reaching past either end of the row's partition.
    pub extents: Vec<[i64; 2]>,
    /// Empty unless they were asked for and the call has them.
    carries: Vec<u8>,
    carry_ends: Vec<usize>,
    /// The rows that have no value, and why.
    pub failures: Vec<(usize, Error)>,
}

impl Evaluated {
    pub fn carry(&self, row: usize) -> Option<&[u8]> {
        let end = *self.carry_ends.get(row)?;
        Some(&self.carries[row.checked_sub(1).map_or(0, |before| self.carry_ends[before])..end])
    }
}

impl WindowCall {
    pub(crate) fn of(function: WindowFunction) -> Self {
        Self { function, frame: [FrameBound::Unbounded, FrameBound::Rows(0)], present: None }
    }

    pub fn is_ranking(&self) -> bool {
        matches!(
            self.function,
            WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank
        )
    }

    pub fn has_carry(&self) -> bool {
        use WindowFunction::{Extreme, Nth};
        let can_carry =
            matches!(self.function, WindowFunction::Total(..) | Extreme(_) | Nth { n: 1 | -1, .. });
        self.is_ranking() || can_carry && self.frame[0] == FrameBound::Unbounded
    }

    pub(crate) fn columns(&self) -> Vec<usize> {
        let columns = std::cell::RefCell::new(Vec::new());
        self.renumber(&|column| {
            columns.borrow_mut().push(column);
            column
        });
        columns.into_inner()
    }

    pub(crate) fn renumber(&self, number: &dyn Fn(usize) -> usize) -> Self {
        use WindowFunction::{DistinctTotal, Extreme, Matches, Nth, Sequence, Shift};
        let function = match &self.function {
            &Shift { value, rows, default } => {
                Shift { value: number(value), rows, default: default.map(number) }
            }
            &Nth { value, n } => Nth { value: number(value), n },
            WindowFunction::Total(total, value) => WindowFunction::Total(*total, number(*value)),
            Extreme(key) => Extreme(key.renumber(number)),
            WindowFunction::Collected(collected) => {
                WindowFunction::Collected(collected.renumber(number))
            }
            DistinctTotal(total, value) => DistinctTotal(*total, number(*value)),
            Sequence(collected) => Sequence(collected.renumber(number)),
            Matches(matcher) => Matches(matcher.renumber(number)),
            plain => plain.clone(),
        };
        let bound = |bound| {
            if let FrameBound::Value(column) = bound {
                FrameBound::Value(number(column))
            } else {
                bound
            }
        };
        Self { function, frame: self.frame.map(bound), present: self.present.map(number) }
    }

    /// The partitions follow each other, and have all the rows of `columns`, which are some.
    pub fn evaluate(
        &self,
        columns: &[ArrayRef],
        partitions: &[Partition],
        order: &[SortKey],
        wants_carries: bool,
    ) -> Result<Evaluated> {
        let compares_rows = self.function != WindowFunction::RowNumber && !order.is_empty();
        let keys = compares_rows.then(|| encode(columns, order)).transpose()?.map(|(_, keys)| keys);
        let rows = partitions.last().map_or(0, |last| last.rows.end);
        let mut run = Run {
            call: self,
            columns,
            rows,
            partitions,
            order,
            keys,
            wants_carries: wants_carries && self.has_carry(),
            out: Evaluated {
                values: new_empty_array(&DataType::Null),
                extents: Vec::with_capacity(rows),
                carries: Vec::new(),
                carry_ends: Vec::new(),
                failures: Vec::new(),
            },
        };
        run.out.values = match &self.function {
            WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank => {
                run.ranks()
            }
            WindowFunction::PercentRank | WindowFunction::CumeDist | WindowFunction::Ntile(_) => {
                run.distribution()
            }
            WindowFunction::Shift { value, rows, default } => {
                run.shifted(*value, *rows, *default)?
            }
            WindowFunction::Nth { value, n } => run.nth(*value, *n)?,
            WindowFunction::Total(total, value) => run.totals(*total, *value, false)?,
            WindowFunction::DistinctTotal(total, value) => run.totals(*total, *value, true)?,
            WindowFunction::Extreme(key) => run.extremes(*key)?,
            WindowFunction::Collected(collected) => run.collected(collected, false)?,
            WindowFunction::Sequence(collected) => run.collected(collected, true)?,
            WindowFunction::Matches(matcher) => run.matches(matcher)?,
        };
        Ok(run.out)
    }
}

/// The NTILE, from 1, of the row at this position from 0.
pub fn tile(row: i64, rows: i64, tiles: i64) -> i64 {
    let (size, larger) = (rows / tiles, rows % tiles);
    1 + if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

fn encode(columns: &[ArrayRef], order: &[SortKey]) -> Result<(RowConverter, Rows)> {
    let converter = row_converter(order, |column| columns[column].data_type())?;
    let rows = converter.convert_columns(
        &order.iter().map(|key| columns[key.column].clone()).collect::<Vec<_>>(),
    )?;
    Ok((converter, rows))
}

/// Decodes one column's values, of which `None` is NULL.
fn decode<'a>(
    converter: &RowConverter,
    like: &ArrayRef,
    values: impl Iterator<Item = Option<&'a [u8]>>,
) -> Result<ArrayRef> {
    let (null, parser) =
        (converter.convert_columns(&[new_null_array(like.data_type(), 1)])?, converter.parser());
    let rows: Vec<_> =
        values.map(|value| parser.parse(value.unwrap_or(null.row(0).data()))).collect();
    Ok(converter.convert_rows(rows)?.remove(0))
}

/// Calls `change` for each row that joins (true) or leaves the frame on its way to `to`.
fn slide(frame: &mut Range<usize>, to: &Range<usize>, mut change: impl FnMut(usize, bool)) {
    let outside = |one: &Range<usize>, other: &Range<usize>| {
        (one.start..one.end.min(other.start)).chain(one.start.max(other.end)..one.end)
    };
    outside(frame, to).for_each(|row| change(row, false));
    outside(to, frame).for_each(|row| change(row, true));
    *frame = to.clone();
}

struct Run<'a> {
    call: &'a WindowCall,
    columns: &'a [ArrayRef],
    rows: usize,
    partitions: &'a [Partition<'a>],
    order: &'a [SortKey],
    keys: Option<Rows>,
    wants_carries: bool,
    out: Evaluated,
}

impl<'a> Run<'a> {
    fn key(&self, row: usize) -> &[u8] {
        self.keys.as_ref().map_or(&[], |keys| keys.row(row).data())
    }

    /// Each row, with the rows of its partition.
    fn each_row(&self) -> impl Iterator<Item = (usize, &'a Range<usize>)> + use<'a> {
        (self.partitions.iter()).flat_map(|it| it.rows.clone().map(move |row| (row, &it.rows)))
    }

    /// The partitions that have rows, each with its seed.
    fn seeded(&self) -> impl Iterator<Item = (Range<usize>, Option<&'a [u8]>)> + use<'a> {
        let (has_carry, filled) =
            (self.call.has_carry(), self.partitions.iter().filter(|it| !it.rows.is_empty()));
        filled.map(move |it| (it.rows.clone(), it.seed.filter(|_| has_carry)))
    }

    /// The first of the rows whose key is at least `key`, or beyond it.
    fn search(&self, rows: &Range<usize>, key: &[u8], is_beyond: bool) -> usize {
        let (mut low, mut high) = (rows.start, rows.end);
        while low < high {
            let middle = low.midpoint(high);
            let is_before =
                if is_beyond { self.key(middle) <= key } else { self.key(middle) < key };
            if is_before { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// For each row, the first that ties with it, or else the first after those.
    fn peer_edges(&self, is_end: bool) -> Vec<i64> {
        let mut edges = Vec::with_capacity(self.rows);
        for (row, rows) in self.each_row() {
            if row + 1 == rows.end || self.key(row) != self.key(row + 1) {
                edges.resize(row + 1, if is_end { row + 1 } else { edges.len() } as i64);
            }
        }
        edges
    }

    fn carry(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.wants_carries {
            write(&mut self.out.carries);
            self.out.carry_ends.push(self.out.carries.len());
        }
    }

    /// Each row's frame. Its extent has one row more on each side, which shows where the frame ends.
    fn frames(&mut self) -> Result<Vec<Range<usize>>> {
        let mut edges = [Vec::new(), Vec::new()];
        for (is_end, edge) in [false, true].into_iter().zip(&mut edges) {
            let rows = self.each_row();
            *edge = match self.call.frame[usize::from(is_end)] {
                FrameBound::Unbounded => {
                    rows.map(|(_, all)| if is_end { all.end } else { all.start } as i64).collect()
                }
                FrameBound::Rows(after) => rows
                    .map(|(row, _)| after.saturating_add(row as i64 + i64::from(is_end)))
                    .collect(),
                FrameBound::Peers => self.peer_edges(is_end),
                FrameBound::Value(column) => {
                    let (_, bounds) = encode(self.columns, &[SortKey { column, ..self.order[0] }])?;
                    rows.map(|(row, all)| self.search(all, bounds.row(row).data(), is_end) as i64)
                        .collect()
                }
            };
        }
        let has_carry = self.call.has_carry();
        let frames = self.each_row().map(|(row, all)| {
            let (start, end, row) = (edges[0][row], edges[1][row], row as i64);
            let earliest = if has_carry { end } else { start.min(end) };
            self.out.extents.push([row.min(earliest.saturating_sub(1)), row.max(start).max(end)]);
            let [start, end] =
                [start, end].map(|edge| edge.clamp(all.start as i64, all.end as i64) as usize);
            start..end.max(start)
        });
        Ok(frames.collect())
    }

    /// For a function that looks at all of its partition.
    fn extend_to_partitions(&mut self) {
        let extents = self.each_row().map(|(_, all)| [all.start as i64 - 1, all.end as i64]);
        self.out.extents.extend(extents);
    }

    fn ranks(&mut self) -> ArrayRef {
        let mut ranks = Vec::with_capacity(self.rows);
        for (rows, seed) in self.seeded() {
            let number =
                |index: usize| Some(i64::from_le_bytes(*seed?.get(index * 8..)?.first_chunk()?));
            let (mut rank, mut position) = (number(0).unwrap_or(1), number(1).unwrap_or(1));
            for row in rows.clone() {
                if row > rows.start {
                    position += 1;
                    rank = match self.call.function {
                        WindowFunction::RowNumber => position,
                        _ if self.key(row) == self.key(row - 1) => rank,
                        WindowFunction::Rank => position,
                        _ => rank + 1,
                    };
                }
                let needs_position = self.call.function != WindowFunction::DenseRank;
                let numbers = [rank, if needs_position { position } else { 0 }];
                self.carry(|carry| carry.extend(numbers.map(i64::to_le_bytes).as_flattened()));
                self.out.extents.push([row as i64; 2]);
                ranks.push(rank);
            }
        }
        Arc::new(Int64Array::from(ranks))
    }

    /// Evaluates NTILE, PERCENT_RANK and CUME_DIST, which depend on the partition's size.
    fn distribution(&mut self) -> ArrayRef {
        self.extend_to_partitions();
        if let WindowFunction::Ntile(tiles) = self.call.function {
            let tiles = (self.each_row())
                .map(|(row, all)| tile((row - all.start) as i64, all.len() as i64, tiles));
            return Arc::new(Int64Array::from_iter_values(tiles));
        }
        let is_cumulative = self.call.function == WindowFunction::CumeDist;
        let shares = self.each_row().zip(self.peer_edges(is_cumulative)).map(|((_, all), edge)| {
            let of = all.len() - usize::from(!is_cumulative);
            (edge as usize - all.start) as f64 / of.max(1) as f64
        });
        Arc::new(Float64Array::from_iter_values(shares))
    }

    fn matches(&mut self, matcher: &Matcher) -> Result<ArrayRef> {
        self.extend_to_partitions();
        let mut parts = Vec::new();
        for (rows, _) in self.seeded() {
            let columns = self.columns.iter().map(|column| column.slice(rows.start, rows.len()));
            let (matches, failure) = matcher.evaluate(&Vec::from_iter(columns), rows.len())?;
            self.out.failures.extend(failure.map(|error| (rows.start, error)));
            parts.push(matches);
        }
        Ok(arrow::compute::concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
    }

    fn present_rows(&self) -> Vec<usize> {
        let nulls = self.call.present.and_then(|column| self.columns[column].logical_nulls());
        (0..self.rows)
            .filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)))
            .collect()
    }

    fn shifted(&mut self, value: usize, by: i64, default: Option<usize>) -> Result<ArrayRef> {
        let (values, present) = (&self.columns[value], self.present_rows());
        let fallback = default.map_or_else(
            || new_null_array(values.data_type(), self.rows),
            |column| self.columns[column].clone(),
        );
        let mut passed = 0;
        let places = self.each_row().map(|(row, all)| {
            while present.get(passed).is_some_and(|other| *other < row + usize::from(by > 0)) {
                passed += 1;
            }
            let index = usize::try_from((passed as i64).saturating_add(by) - i64::from(by > 0));
            let found = match by {
                0 => Some(row),
                _ => {
                    index.ok().and_then(|it| present.get(it).copied()).filter(|it| all.contains(it))
                }
            };
            let beyond = if by < 0 { all.start as i64 - 1 } else { all.end as i64 };
            let reach = found.map_or(beyond, |found| found as i64);
            self.out.extents.push([reach.min(row as i64), reach.max(row as i64)]);
            found.map_or((1, row), |found| (0, found))
        });
        Ok(arrow::compute::interleave(&[values, &fallback], &places.collect::<Vec<_>>())?)
    }

    /// The carry is the value that was picked so far, or nothing.
    fn nth(&mut self, value: usize, n: i64) -> Result<ArrayRef> {
        let (converter, encoded) = encode(self.columns, &[SortKey::ascending(value)])?;
        let (frames, mut picked) = (self.frames()?, Vec::with_capacity(self.rows));
        let mut all_present = self.present_rows().into_iter().peekable();
        for (rows, seed) in self.seeded() {
            let own = std::iter::from_fn(|| all_present.next_if(|row| *row < rows.end));
            let own = own.filter(|row| seed.is_none() || *row > rows.start);
            let present = Vec::from_iter(
                (seed.filter(|seed| !seed.is_empty()).map(|seed| (rows.start, seed)).into_iter())
                    .chain(own.map(|row| (row, encoded.row(row).data()))),
            );
            let pick = |frame: &Range<usize>| {
                let [start, end] = [frame.start, frame.end]
                    .map(|edge| present.partition_point(|(row, _)| *row < edge));
                let index = if n > 0 { n - 1 } else { (end - start) as i64 + n };
                present[start..end].get(usize::try_from(index).ok()?).map(|(_, value)| *value)
            };
            for row in rows.clone() {
                self.carry(|carry| carry.extend(pick(&(rows.start..row + 1)).unwrap_or_default()));
                picked.push(pick(&frames[row]));
            }
        }
        decode(&converter, &self.columns[value], picked.into_iter())
    }

    fn totals(&mut self, function: Total, value: usize, is_distinct: bool) -> Result<ArrayRef> {
        let values = &self.columns[value];
        let distinct = is_distinct.then(|| encode(self.columns, &[SortKey::ascending(value)]));
        let (distinct, mut row_totals) =
            (distinct.transpose()?, vec![Totals::default(); self.rows]);
        function.add(&mut row_totals, |row| row, 0, values, Weights::Same(1));
        let (frames, mut numbers) = (self.frames()?, Vec::with_capacity(self.rows));
        for (rows, seed) in self.seeded() {
            if let Some(seed) = seed {
                row_totals[rows.start] = Totals::default();
                row_totals[rows.start].add_part(0, seed, 1);
            }
            let (mut so_far, mut inside) = (Totals::default(), Totals::default());
            let (mut frame, mut copies) = (rows.start..rows.start, BTreeMap::<&[u8], i64>::new());
            for row in rows {
                self.carry(|carry| {
                    so_far.merge(&row_totals[row]);
                    so_far.write_part(0, carry);
                });
                slide(&mut frame, &frames[row], |row, joins| {
                    if let Some((_, encoded)) = &distinct {
                        let copies = copies.entry(encoded.row(row).data()).or_default();
                        *copies += if joins { 1 } else { -1 };
                        // Only a value's first copy to join counts, and its last to leave.
                        if *copies != i64::from(joins) {
                            return;
                        }
                    }
                    match joins {
                        true => inside.merge(&row_totals[row]),
                        false => inside.subtract(&row_totals[row]),
                    }
                });
                numbers.push(function.read(&inside, 0, values.data_type()).unwrap_or_else(
                    |error| {
                        self.out.failures.push((row, error));
                        Number::Null
                    },
                ));
            }
        }
        Ok(function.array(values.data_type(), numbers.into_iter()))
    }

    fn extremes(&mut self, key: SortKey) -> Result<ArrayRef> {
        let (converter, encoded) = encode(self.columns, &[key])?;
        let (frames, mut firsts) = (self.frames()?, Vec::with_capacity(self.rows));
        for (rows, seed) in self.seeded() {
            let value_at =
                |row: usize| seed.filter(|_| row == rows.start).unwrap_or(encoded.row(row).data());
            let (mut so_far, mut inside) = (value_at(rows.start), BTreeSet::new());
            let mut frame = rows.start..rows.start;
            for row in rows.clone() {
                so_far = so_far.min(value_at(row));
                self.carry(|carry| carry.extend(so_far));
                slide(&mut frame, &frames[row], |row, joins| {
                    let _ = match joins {
                        true => inside.insert((value_at(row), row)),
                        false => inside.remove(&(value_at(row), row)),
                    };
                });
                firsts.push(inside.first().map(|(value, _)| *value));
            }
        }
        decode(&converter, &self.columns[key.column], firsts.into_iter())
    }

    /// Each frame that differs from the one before is aggregated anew.
    fn collected(&mut self, collected: &Collected, is_sequence: bool) -> Result<ArrayRef> {
        let (converter, encoded) = encode(self.columns, &collected.order)?;
        let (mut counted, mut frame, mut outcome) = (BTreeMap::<_, i64>::new(), 0..0, None);
        let (mut results, check) = (Vec::with_capacity(self.rows), cancellation::current());
        for (row, wanted) in self.frames()?.into_iter().enumerate() {
            outcome.take_if(|_| wanted != frame);
            slide(&mut frame, &wanted, |row, joins| {
                let count = counted.entry(encoded.row(row)).or_default();
                *count += if joins { 1 } else { -1 };
                if *count == 0 {
                    counted.remove(&encoded.row(row));
                }
            });
            check()?;
            let result = outcome.get_or_insert_with(|| {
                let (rows, counts): (Vec<_>, Vec<_>) = match is_sequence {
                    true => wanted.map(|row| (encoded.row(row), 1)).unzip(),
                    false => (counted.iter().take(collected.function.rows_read()))
                        .map(|(row, count)| (*row, *count))
                        .unzip(),
                };
                collected.finish(&converter.convert_rows(rows)?, &counts)
            });
            results.push(result.clone().or_else(|error| {
                self.out.failures.push((row, error));
                ScalarValue::try_from(&collected.result)
            })?);
        }
        Ok(ScalarValue::iter_to_array(results)?)
    }
}
