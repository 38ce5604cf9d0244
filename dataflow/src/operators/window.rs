//! Window functions and top-k.
//!
//! Invariant: the output changes by the difference between two evaluations of a run of rows around
//! each change, as it was and as it is. Rows near a cut end of the run get wrong values, but the
//! same ones both times, provided that no row's extent (the rows that its value depends on) touches
//! both that end and the change. The run doubles until that holds.
//!
//! State: each partition's rows in order. A function that looks back to the partition's start also
//! stores each row's carry: its running state, from which a later run can resume.
//!
//! Cost: proportional to the rows whose values can differ, which for a running total is the rest of
//! the partition. Top-k reads about k rows from the start of each changed partition.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Int64Type, SchemaRef};
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_sql::functions::{Evaluated, WindowFunction};
use tidewell_sql::plan::Window;
use tidewell_storage::Timestamp;
use tidewell_types::Result;
use timely::dataflow::operators::core::OkErr;

use super::changed::{PendingBatch, Turn, when_complete};
use super::failure::{Outcome, Outcomes, failure};
use crate::arrangement::{arrange, wait_for_arrangement};
use crate::batch::Update;
use crate::chunk::{Chunk, Chunks, is_full};
use crate::containers::FlatRows;
use crate::halt::Fatal;
use crate::pack::{pack_chunks, pack_updates};
use crate::reader::{TraceHandle, Values};
use crate::row::{Codec, Row};

const FIRST_MARGIN: usize = 4;

struct Operator {
    window: Window,
    key: Arc<Codec>,
    value: Arc<Codec>,
    results: Codec,
    output: SchemaRef,
}

/// Distinct rows of a partition in order, each with its count before the change and after it.
struct Run<'a> {
    entries: Vec<(&'a [u8], [i64; 2])>,
    /// Whether the partition has more rows before the run, and after it. If it has some before, the
    /// first entry stands for all the rows up to there.
    is_cut: [bool; 2],
    /// How many unchanged rows it starts with, and ends with.
    unchanged: [usize; 2],
}

/// One state of a run, evaluated.
struct Version {
    /// For each row, the index of its entry in the run.
    entries: Vec<usize>,
    calls: Vec<Evaluated>,
}

/// The output of one time.
struct Changes<'a> {
    time: Timestamp,
    emit: &'a mut dyn FnMut(Result<Outcome, Update>),
    /// Keys, values and results.
    parts: [FlatRows; 3],
    diffs: Vec<i64>,
}

pub(crate) fn window<'scope>(
    input: Chunks<'scope>,
    schema: &SchemaRef,
    output: &SchemaRef,
    window: &Window,
    fatal: Fatal,
) -> Result<Outcomes<'scope>> {
    let width = schema.fields().len();
    let key = Arc::new(Codec::new(schema, window.partition.iter().copied())?);
    let value = Arc::new(Codec::ordered(schema, &window.total_order(0..width))?);
    let rows = arrange(pack_chunks(input, key.clone(), value.clone()), "Window");
    let results = Codec::new(output, width..output.fields().len())?;
    let operator = Operator { window: window.clone(), key, value, results, output: output.clone() };
    let carries: Rc<RefCell<Option<TraceHandle>>> = Rc::default();
    let ((ticks, pending), mut rows, stored) =
        (PendingBatch::of(&rows), TraceHandle::new(rows.trace), carries.clone());
    let outcomes = when_complete(ticks, "Window", move |time, emit| {
        let mut changes = Changes { time, emit, parts: Default::default(), diffs: Vec::new() };
        let (mut rows, mut carries) =
            (rows.read(time), stored.borrow_mut().as_mut().expect("it is set below").read(time));
        let turn = pending.take(pending.stop().as_ref());
        for (key, changed) in turn.iter().flat_map(Turn::values) {
            let outcome = match operator.window.top {
                Some((call, limit)) => {
                    operator.update_top(key, rows.get(key), call, limit, &mut changes)
                }
                None => operator.update(
                    key,
                    &Vec::from_iter(changed),
                    rows.get(key),
                    carries.get(key),
                    &mut changes,
                ),
            };
            outcome.unwrap_or_else(|error| fatal.raise(error));
        }
        operator.flush(&mut changes);
        pending.progress()
    });
    let (outcomes, updates) = outcomes.ok_err(|outcome| outcome);
    let arranged = arrange(pack_updates(updates), "Carries");
    let outcomes = wait_for_arrangement(outcomes, &arranged);
    *carries.borrow_mut() = Some(TraceHandle::new(arranged.trace));
    Ok(outcomes)
}

impl<'a> Run<'a> {
    /// The run from `margins[0]` rows before `first` until `margins[1]` consecutive rows are
    /// unchanged. Changes before `first` have been handled, so both states include them.
    fn around(first: &[u8], values: Values<'a>, margins: [usize; 2], time: Timestamp) -> Self {
        let values = values.from(first);
        let mut behind = values.clone();
        let earlier = std::iter::from_fn(|| behind.previous())
            .map(|entry| (entry.value, [entry.counts(time)[1]; 2]));
        let mut entries: Vec<_> =
            earlier.filter(|(_, counts)| counts[0] > 0).take(margins[0] + 1).collect();
        entries.reverse();
        let mut is_cut = [entries.len() > margins[0], false];
        if is_cut[0] {
            entries[0].1 = [1, 1];
        }
        let (mut unchanged, mut quiet) =
            ([entries.iter().map(|(_, counts)| counts[0] as usize).sum(), 0], 0);
        for (value, counts) in values
            .map(|entry| (entry.value, entry.counts(time)))
            .filter(|(_, counts)| *counts != [0, 0])
        {
            if quiet >= margins[1] {
                is_cut[1] = true;
                break;
            }
            (quiet, unchanged[1]) = if counts[0] == counts[1] {
                (quiet + 1, unchanged[1] + counts[0] as usize)
            } else {
                (0, 0)
            };
            entries.push((value, counts));
        }
        Self { entries, is_cut, unchanged }
    }

    /// Whether more rows are needed before the run, and after it. A row whose carry differs counts
    /// as changed, since later rows depend on it.
    fn is_short(&self, old: &Version, new: &Version) -> [bool; 2] {
        let same_carries = |(old, new): (&Evaluated, &Evaluated)| match old.carries.is_empty() {
            true => usize::MAX,
            false => old
                .carries
                .iter()
                .rev()
                .zip(new.carries.iter().rev())
                .take_while(|(one, other)| one == other)
                .count(),
        };
        let settled =
            old.calls.iter().zip(&new.calls).map(same_carries).fold(self.unchanged[1], usize::min)
                as i64;
        let mut is_short = [false; 2];
        for version in [old, new] {
            let rows = version.entries.len() as i64;
            for [low, high] in version.calls.iter().flat_map(|call| &call.extents) {
                is_short[0] |= self.is_cut[0] && *low <= 0 && *high >= self.unchanged[0] as i64;
                is_short[1] |= self.is_cut[1] && *high >= rows - 1 && *low < rows - settled;
            }
        }
        is_short
    }
}

impl Operator {
    fn update(
        &self,
        key: &[u8],
        mut changed: &[&[u8]],
        values: Values<'_>,
        carries: Values<'_>,
        changes: &mut Changes,
    ) -> Result<()> {
        // A later run of this partition may start at a row whose carry an earlier run has changed.
        let (mut new_carries, time) = (HashMap::<&[u8], Vec<u8>>::new(), changes.time);
        let has_carries = self.window.calls.iter().any(|call| call.has_carry());
        while let [first, ..] = *changed {
            let mut margins = [FIRST_MARGIN; 2];
            let (run, versions) = loop {
                let run = Run::around(first, values.clone(), margins, time);
                let stored = |row: &[u8]| {
                    Some(
                        &carries.clone().from(row).find(|entry| entry.counts(time)[0] > 0)?.value
                            [row.len()..],
                    )
                };
                let seed = run.entries.first().filter(|_| run.is_cut[0] && has_carries);
                let seed = seed.and_then(|(row, _)| {
                    new_carries.get(row).map(Vec::as_slice).or_else(|| stored(row))
                });
                let versions = [
                    self.evaluate(key, &run, 0, Some(seed))?,
                    self.evaluate(key, &run, 1, Some(seed))?,
                ];
                match run.is_short(&versions[0], &versions[1]) {
                    [false, false] => break (run, versions),
                    is_short => {
                        (0..2).filter(|end| is_short[*end]).for_each(|end| margins[end] *= 2)
                    }
                }
            };
            self.emit_difference(key, &run, &versions, |_, _| true, changes);
            let [old, new] = versions
                .each_ref()
                .map(|version| if has_carries { version.carries() } else { BTreeMap::new() });
            for (side, other, diff) in [(&old, &new, -1), (&new, &old, 1)] {
                for (entry, carry) in
                    side.iter().filter(|(entry, carry)| other.get(entry) != Some(carry))
                {
                    let row = run.entries[*entry].0;
                    (changes.emit)(Err(((Row::new(key), Row::concat(&[row, carry])), time, diff)));
                    new_carries.extend((diff > 0 && run.is_cut[1]).then(|| (row, carry.clone())));
                }
            }
            let last = run.entries[..].last().map_or(first, |(row, _)| (*row).max(first));
            changed = &changed[changed.partition_point(|row| *row <= last)..];
        }
        Ok(())
    }

    /// Reads from the partition's start until both states have a row beyond the wanted rank.
    fn update_top(
        &self,
        key: &[u8],
        values: Values,
        call: usize,
        limit: i64,
        changes: &mut Changes,
    ) -> Result<()> {
        let rank = |version: &Version, row: usize| {
            version.calls[call].values.as_primitive::<Int64Type>().value(row)
        };
        // Further copies of a row would only get further numbers.
        let most = if self.window.calls[call].function == WindowFunction::RowNumber {
            limit.max(0).saturating_add(1)
        } else {
            i64::MAX
        };
        let time = changes.time;
        let counted =
            values.map(|entry| (entry.value, entry.counts(time).map(|count| count.min(most))));
        let mut rest = counted.filter(|(_, counts)| *counts != [0, 0]).peekable();
        let mut run = Run { entries: Vec::new(), is_cut: [false; 2], unchanged: [0; 2] };
        let versions = loop {
            let wanted =
                run.entries.len().max((limit.max(0) as usize).saturating_add(FIRST_MARGIN));
            run.entries.extend(rest.by_ref().take(wanted));
            let versions = [self.evaluate(key, &run, 0, None)?, self.evaluate(key, &run, 1, None)?];
            let is_past = |version: &Version| {
                version.entries.len().checked_sub(1).is_some_and(|last| rank(version, last) > limit)
            };
            if rest.peek().is_none() || versions.iter().all(is_past) {
                break versions;
            }
        };
        self.emit_difference(
            key,
            &run,
            &versions,
            |version, row| rank(version, row) <= limit,
            changes,
        );
        Ok(())
    }

    /// `state` is 0 for before the change and 1 for after it.
    fn evaluate(
        &self,
        key: &[u8],
        run: &Run,
        state: usize,
        seed: Option<Option<&[u8]>>,
    ) -> Result<Version> {
        let copies = run.entries.iter().enumerate().flat_map(|(entry, (_, counts))| {
            std::iter::repeat_n(entry, counts[state].max(0) as usize)
        });
        let entries: Vec<usize> = copies.collect();
        if entries.is_empty() {
            return Ok(Version { entries, calls: Vec::new() });
        }
        let mut columns = vec![None; self.output.fields().len()];
        self.key.decode_into(std::iter::repeat_n(key, entries.len()), &mut columns);
        self.value.decode_into(entries.iter().map(|entry| run.entries[*entry].0), &mut columns);
        let columns: Vec<ArrayRef> = columns.into_iter().flatten().collect();
        let mut seeds = seed.flatten();
        let calls = self.window.calls.iter().map(|call| {
            let carry = seeds.as_mut().filter(|_| call.has_carry()).map(take_carry);
            call.evaluate(&columns, entries.len(), &self.window.order, seed.map(|_| carry))
        });
        Ok(Version { calls: calls.collect::<Result<_, _>>()?, entries })
    }

    fn emit_difference(
        &self,
        key: &[u8],
        run: &Run,
        versions: &[Version; 2],
        is_wanted: impl Fn(&Version, usize) -> bool,
        changes: &mut Changes,
    ) {
        let encoded = versions.each_ref().map(|version| {
            let results: Vec<ArrayRef> =
                version.calls.iter().map(|call| call.values.clone()).collect();
            self.results.encode_projected(&results)
        });
        let mut rows: Vec<(usize, &[u8], i64)> = Vec::new();
        for ((version, results), diff) in versions.iter().zip(&encoded).zip([-1, 1]) {
            let wanted =
                version.entries.iter().enumerate().filter(|(row, _)| is_wanted(version, *row));
            rows.extend(wanted.map(|(row, entry)| (*entry, results.row(row), diff)));
            for (_, error) in version.calls.iter().flat_map(|call| &call.failures) {
                (changes.emit)(Ok(Err(failure(&error.clone(), changes.time, diff))));
            }
        }
        rows.sort();
        for same in rows.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1)) {
            let diff: i64 = same.iter().map(|(.., diff)| diff).sum();
            if diff != 0 {
                changes
                    .parts
                    .iter_mut()
                    .zip([key, run.entries[same[0].0].0, same[0].1])
                    .for_each(|(part, bytes)| part.push_ref(bytes));
                changes.diffs.push(diff);
            }
            if is_full(changes.diffs.len(), changes.parts.iter().map(FlatRows::byte_count).sum()) {
                self.flush(changes);
            }
        }
    }

    fn flush(&self, changes: &mut Changes) {
        let mut columns = vec![None; self.output.fields().len()];
        for (codec, part) in [&*self.key, &self.value, &self.results]
            .into_iter()
            .zip(std::mem::take(&mut changes.parts))
        {
            codec.decode_into(part.iter(), &mut columns);
        }
        let (columns, diffs) =
            (columns.into_iter().flatten().collect(), std::mem::take(&mut changes.diffs));
        (changes.emit)(Ok(Ok(Chunk::new(changes.time, &self.output, columns, diffs.into()))));
    }
}

impl Version {
    /// For each entry, the carries of its last copy, each prefixed with its length.
    fn carries(&self) -> BTreeMap<usize, Vec<u8>> {
        let packed = |row: usize| {
            let carries = self.calls.iter().filter_map(|call| call.carries.get(row));
            carries
                .flat_map(|carry| {
                    (carry.len() as u32).to_le_bytes().into_iter().chain(carry.iter().copied())
                })
                .collect()
        };
        let lasts = self
            .entries
            .iter()
            .enumerate()
            .filter(|(row, entry)| self.entries.get(row + 1) != Some(entry));
        lasts.map(|(row, entry)| (*entry, packed(row))).collect()
    }
}

fn take_carry<'a>(packed: &mut &'a [u8]) -> &'a [u8] {
    let (length, rest) = packed.split_first_chunk().expect("each carry has its length");
    let (carry, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
    *packed = rest;
    carry
}
