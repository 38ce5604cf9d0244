//! Window functions and top-k.
//!
//! Invariant: the output changes by the difference between two evaluations of a run of rows around
//! each change, as it was and as it is. Rows near a cut end of the run get wrong values, but the
//! same ones both times, provided that no row's extent (the rows that its value depends on) touches
//! both that end and the change. The run doubles until that holds.
//!
//! State: each partition's rows in order. A function that looks back to the partition's start also
//! stores the carry of about one row in eight: its running state, from which a later run can resume.
//!
//! Cost: proportional to the rows whose values can differ, which for a running total is the rest of
//! the partition. Top-k reads about k rows from the start of each changed partition. The runs of many
//! partitions are evaluated together, as a wave.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Int64Type, SchemaRef};
use tidewell_sql::functions::{Evaluated, Partition, WindowFunction};
use tidewell_sql::plan::Window;
use tidewell_storage::Timestamp;
use tidewell_types::Result;
use tidewell_types::size::rows_per_batch;
use timely::dataflow::operators::core::OkErr;

use super::changed::{PendingBatch, Turn, when_complete};
use super::failure::{Outcome, Outcomes, failure};
use crate::arrangement::{arrange, wait_for_arrangement};
use crate::batch::Update;
use crate::chunk::{Chunk, Chunks, is_full};
use crate::halt::{Fatal, halt_if_stopped};
use crate::pack::{pack_chunks, pack_updates};
use crate::reader::{TraceHandle, Values};
use crate::row::{Codec, Row};

const FIRST_MARGIN: usize = 4;
const ROWS_PER_CARRY: u32 = 8;

struct Operator {
    window: Window,
    has_carries: bool,
    key: Arc<Codec>,
    value: Arc<Codec>,
    results: Codec,
    output: SchemaRef,
}

/// A partition whose changes are yet to be handled.
struct Task<'a> {
    key: &'a [u8],
    /// The rows that changed, from the last to the first.
    changed: Vec<&'a [u8]>,
    values: Values<'a>,
    carries: Values<'a>,
    /// A later run may start at a row whose carry an earlier run has changed.
    new_carries: HashMap<&'a [u8], Vec<u8>>,
    /// How many unchanged rows the next run takes before its changes, and after them.
    margins: [usize; 2],
}

/// A distinct row, with its count before the change and after it.
type Entry<'a> = (&'a [u8], [i64; 2]);

/// Consecutive entries of a partition.
struct Run {
    /// Among those of its wave.
    entries: Range<usize>,
    /// Whether the partition has more rows before the run, and after it. If it has some before, the
    /// first entry stands for all the rows up to there.
    is_cut: [bool; 2],
    /// How many unchanged rows it starts with, and ends with.
    unchanged: [usize; 2],
}

#[derive(Default)]
struct Wave<'a> {
    runs: Vec<(Task<'a>, Run)>,
    entries: Vec<Entry<'a>>,
}

/// One state of a wave, evaluated.
struct Version {
    /// Where the rows of each entry start, and where the last one's end.
    starts: Vec<usize>,
    /// For each row, its entry.
    entries: Vec<u32>,
    calls: Vec<Evaluated>,
}

type Emit<'a> = &'a mut dyn FnMut(Result<Outcome, Update>);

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
    let has_carries = window.top.is_none() && window.calls.iter().any(|call| call.has_carry());
    let (window, output) = (window.clone(), output.clone());
    let operator = Operator { window, has_carries, key, value, results, output };
    let carries: Rc<RefCell<Option<TraceHandle>>> = Rc::default();
    let ((ticks, pending), mut rows, stored) =
        (PendingBatch::of(&rows), TraceHandle::new(rows.trace), carries.clone());
    let outcomes = when_complete(ticks, "Window", move |time, emit| {
        let (mut rows, mut carries) =
            (rows.read(time), stored.borrow_mut().as_mut().expect("it is set below").read(time));
        let turn = pending.take(pending.stop().as_ref());
        let keys = || turn.iter().flat_map(Turn::keys);
        let stored = rows.get_each(keys()).zip(carries.get_each(keys()));
        let tasks = turn.iter().flat_map(Turn::values).zip(stored).map(|(changes, stored)| {
            let (mut changed, new_carries) = (Vec::from_iter(changes.1), HashMap::new());
            changed.reverse();
            let ((values, carries), margins) = (stored, [FIRST_MARGIN; 2]);
            Task { key: changes.0, changed, values, carries, new_carries, margins }
        });
        operator.update(tasks, time, emit).unwrap_or_else(|error| fatal.raise(error));
        pending.progress()
    });
    let (outcomes, updates) = outcomes.ok_err(|outcome| outcome);
    let arranged = arrange(pack_updates(updates), "Carries");
    let outcomes = wait_for_arrangement(outcomes, &arranged);
    *carries.borrow_mut() = Some(TraceHandle::new(arranged.trace));
    Ok(outcomes)
}

/// It goes by the row alone, so that no change to another row alters it.
fn stores_carry(row: &[u8]) -> bool {
    crc32fast::hash(row).wrapping_mul(0x9e37_79b1) < u32::MAX / ROWS_PER_CARRY
}

impl<'a> Task<'a> {
    /// Adds the run from a margin before the first change until a margin of consecutive rows is
    /// unchanged. Earlier changes have been handled, so both states include them.
    fn run_around(&self, time: Timestamp, needs_carry: bool, entries: &mut Vec<Entry<'a>>) -> Run {
        let values = self.values.clone().from(self.changed[self.changed.len() - 1]);
        let (start, mut behind, mut is_cut) = (entries.len(), values.clone(), [false; 2]);
        while !is_cut[0]
            && let Some(entry) = behind.previous()
        {
            let count @ 1.. = entry.counts(time)[1] else { continue };
            is_cut[0] = entries.len() - start >= self.margins[0]
                && (!needs_carry || stores_carry(entry.value));
            entries.push((entry.value, [if is_cut[0] { 1 } else { count }; 2]));
        }
        entries[start..].reverse();
        let before = entries[start..].iter().map(|(_, counts)| counts[0] as usize).sum();
        let (mut unchanged, mut quiet) = ([before, 0], 0);
        for (value, counts) in counted(values, time) {
            if quiet >= self.margins[1] {
                is_cut[1] = true;
                break;
            }
            (quiet, unchanged[1]) = match counts[0] == counts[1] {
                true => (quiet + 1, unchanged[1] + counts[0] as usize),
                false => (0, 0),
            };
            entries.push((value, counts));
        }
        Run { entries: start..entries.len(), is_cut, unchanged }
    }

    /// Adds the partition's first rows: as many as are wanted, and a margin.
    fn first_run(&self, time: Timestamp, limit: i64, most: i64, into: &mut Vec<Entry<'a>>) -> Run {
        let (start, mut rest) = (into.len(), counted(self.values.clone(), time));
        let wanted = (limit.max(0) as usize).saturating_add(self.margins[1]);
        let taken = rest.by_ref().take(wanted);
        into.extend(taken.map(|(row, counts)| (row, counts.map(|count| count.min(most)))));
        Run {
            entries: start..into.len(),
            is_cut: [false, rest.next().is_some()],
            unchanged: [0; 2],
        }
    }

    fn carry_of(&self, row: &[u8], time: Timestamp) -> Option<&[u8]> {
        self.new_carries.get(row).map(Vec::as_slice).or_else(|| {
            let stored = self.carries.clone().from(row).find(|entry| entry.counts(time)[0] > 0)?;
            Some(&stored.value[row.len()..])
        })
    }
}

fn counted(values: Values<'_>, time: Timestamp) -> impl Iterator<Item = Entry<'_>> {
    let entries = values.map(move |entry| (entry.value, entry.counts(time)));
    entries.filter(|(_, counts)| *counts != [0, 0])
}

impl Run {
    /// Whether more rows are needed before the run, and after it. A row whose carry differs counts
    /// as changed, since later rows depend on it.
    fn is_short(&self, versions: &[Version; 2]) -> [bool; 2] {
        let mut is_short = [false; 2];
        if self.is_cut == is_short {
            return is_short;
        }
        let [old, new] = versions.each_ref().map(|version| version.rows(&self.entries));
        let has_same_carries = |(old, new): &(usize, usize)| {
            let mut calls = versions[0].calls.iter().zip(&versions[1].calls);
            calls.all(|(one, other)| one.carry(*old) == other.carry(*new))
        };
        let lasts = old.rev().zip(new.rev()).take(self.unchanged[1]);
        let settled = lasts.take_while(has_same_carries).count() as i64;
        for version in versions {
            let rows = version.rows(&self.entries);
            let (start, end) = (rows.start as i64, rows.end as i64);
            for [low, high] in version.calls.iter().flat_map(|call| &call.extents[rows.clone()]) {
                is_short[0] |=
                    self.is_cut[0] && *low <= start && *high >= start + self.unchanged[0] as i64;
                is_short[1] |= self.is_cut[1] && *high >= end - 1 && *low < end - settled;
            }
        }
        is_short
    }
}

impl Operator {
    fn update<'a>(
        &self,
        mut tasks: impl Iterator<Item = Task<'a>>,
        time: Timestamp,
        emit: Emit,
    ) -> Result<()> {
        let mut unfinished = Vec::new();
        loop {
            let (mut wave, mut bytes) = (Wave::default(), 0);
            while !is_full(wave.entries.len(), bytes)
                && let Some(task) = unfinished.pop().or_else(|| tasks.next())
            {
                let run = self.next_run(&task, time, &mut wave.entries);
                let rows = wave.entries[run.entries.clone()].iter();
                bytes += rows.map(|(row, _)| task.key.len() + row.len()).sum::<usize>();
                wave.runs.push((task, run));
            }
            if wave.runs.is_empty() {
                return Ok(());
            }
            halt_if_stopped();
            self.update_wave(wave, time, &mut unfinished, emit)?;
        }
    }

    fn next_run<'a>(&self, task: &Task<'a>, time: Timestamp, entries: &mut Vec<Entry<'a>>) -> Run {
        let Some((call, limit)) = self.window.top else {
            return task.run_around(time, self.has_carries, entries);
        };
        // Further copies of a row would only get further numbers.
        let most = match self.window.calls[call].function {
            WindowFunction::RowNumber => limit.max(0).saturating_add(1),
            _ => i64::MAX,
        };
        task.first_run(time, limit, most, entries)
    }

    fn update_wave<'a>(
        &self,
        wave: Wave<'a>,
        time: Timestamp,
        unfinished: &mut Vec<Task<'a>>,
        emit: Emit,
    ) -> Result<()> {
        let keys = (wave.runs.iter()).flat_map(|(task, run)| run.entries.clone().map(|_| task.key));
        let mut columns = vec![None; self.output.fields().len()];
        self.key.decode_into(keys, &mut columns);
        self.value.decode_into(wave.entries.iter().map(|(row, _)| *row), &mut columns);
        let columns: Vec<ArrayRef> = columns.into_iter().flatten().collect();
        let versions =
            [self.evaluate(&wave, &columns, 0, time)?, self.evaluate(&wave, &columns, 1, time)?];
        let mut is_final = vec![false; wave.entries.len()];
        for (mut task, run) in wave.runs {
            // A top-k is read until both states have a row beyond the wanted rank.
            let is_past = |version: &Version| {
                version.rows(&run.entries).last().is_some_and(|row| !self.is_wanted(version, row))
            };
            let is_short = match self.window.top {
                Some(_) => [false, run.is_cut[1] && !versions.iter().all(is_past)],
                None => run.is_short(&versions),
            };
            if is_short.contains(&true) {
                (0..2).filter(|end| is_short[*end]).for_each(|end| task.margins[end] *= 4);
                unfinished.push(task);
                continue;
            }
            is_final[run.entries.clone()].fill(true);
            if self.has_carries {
                update_carries(&mut task, &run, &wave.entries, &versions, time, emit);
            }
            if run.is_cut[1] && self.window.top.is_none() {
                let last = wave.entries[run.entries.end - 1].0;
                task.changed.truncate(task.changed.partition_point(|row| *row > last));
                task.margins = [FIRST_MARGIN; 2];
                unfinished.extend((!task.changed.is_empty()).then_some(task));
            }
        }
        self.emit_difference(&columns, &versions, &is_final, time, emit)
    }

    fn is_wanted(&self, version: &Version, row: usize) -> bool {
        self.window.top.is_none_or(|(call, limit)| {
            version.calls[call].values.as_primitive::<Int64Type>().value(row) <= limit
        })
    }

    /// `columns` have a row for each entry. `state` is 0 for before the change and 1 for after it.
    fn evaluate(
        &self,
        wave: &Wave,
        columns: &[ArrayRef],
        state: usize,
        time: Timestamp,
    ) -> Result<Version> {
        let mut version = Version { starts: vec![0], entries: Vec::new(), calls: Vec::new() };
        for ((_, counts), entry) in wave.entries.iter().zip(0..) {
            version.entries.extend(std::iter::repeat_n(entry, counts[state].max(0) as usize));
            version.starts.push(version.entries.len());
        }
        if version.entries.is_empty() {
            return Ok(version);
        }
        let columns = taken(columns, version.entries.clone())?;
        let mut seeds = Vec::from_iter(wave.runs.iter().map(|(task, run)| {
            let has_seed = run.is_cut[0] && self.has_carries;
            has_seed.then(|| task.carry_of(wave.entries[run.entries.start].0, time)).flatten()
        }));
        for call in &self.window.calls {
            let partitions = wave.runs.iter().zip(&mut seeds).map(|((_, run), seeds)| Partition {
                rows: version.rows(&run.entries),
                seed: seeds.as_mut().filter(|_| call.has_carry()).map(take_carry),
            });
            let (partitions, order) = (Vec::from_iter(partitions), &self.window.order);
            version.calls.push(call.evaluate(&columns, &partitions, order, self.has_carries)?);
        }
        Ok(version)
    }

    /// Leaves out each copy of a row whose results are those of the same copy in the other state.
    fn emit_difference(
        &self,
        columns: &[ArrayRef],
        versions: &[Version; 2],
        is_final: &[bool],
        time: Timestamp,
        emit: Emit,
    ) -> Result<()> {
        let results = versions
            .each_ref()
            .map(|version| Vec::from_iter(version.calls.iter().map(|call| call.values.clone())));
        let encoded = (results.iter().all(|results| !results.is_empty()))
            .then(|| results.each_ref().map(|results| self.results.encode_projected(results)));
        for (state, diff) in [(0, -1), (1, 1)] {
            let (version, other) = (&versions[state], &versions[1 - state]);
            let entry_of = |row: usize| version.entries[row] as usize;
            let differs = |row: &usize| {
                let entry = entry_of(*row);
                let twin = other.starts[entry] + row - version.starts[entry];
                let is_same = twin < other.starts[entry + 1]
                    && encoded
                        .as_ref()
                        .is_some_and(|it| it[state].row(*row) == it[1 - state].row(twin));
                is_final[entry] && self.is_wanted(version, *row) && !is_same
            };
            let rows = Vec::from_iter((0..version.entries.len()).filter(differs));
            let most = rows_per_batch(&[columns, &results[state]].concat());
            for rows in rows.chunks(most) {
                let entries = rows.iter().map(|row| version.entries[*row]).collect();
                let mut all = taken(columns, entries)?;
                all.extend(taken(&results[state], rows.iter().map(|row| *row as u32).collect())?);
                emit(Ok(Ok(Chunk::new(time, &self.output, all, vec![diff; rows.len()].into()))));
            }
            let failures = version.calls.iter().flat_map(|call| &call.failures);
            for (_, error) in failures.filter(|(row, _)| is_final[entry_of(*row)]) {
                emit(Ok(Err(failure(error, time, diff))));
            }
        }
        Ok(())
    }
}

fn update_carries<'a>(
    task: &mut Task<'a>,
    run: &Run,
    entries: &[Entry<'a>],
    versions: &[Version; 2],
    time: Timestamp,
    emit: Emit,
) {
    for entry in run.entries.clone().filter(|entry| stores_carry(entries[*entry].0)) {
        let (row, [old, new]) = (entries[entry].0, versions.each_ref().map(|it| it.carries(entry)));
        if old == new {
            continue;
        }
        for (carries, diff) in [(&old, -1), (&new, 1)] {
            if let Some(carries) = carries {
                emit(Err(((Row::new(task.key), Row::concat(&[row, carries])), time, diff)));
            }
        }
        task.new_carries.extend(new.filter(|_| run.is_cut[1]).map(|carries| (row, carries)));
    }
}

fn taken(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    let is_all = |column: &ArrayRef| rows.iter().copied().eq(0..column.len() as u32);
    match columns.first().is_none_or(is_all) {
        true => Ok(columns.to_vec()),
        false => Ok(take_arrays(columns, &UInt32Array::from(rows), None)?),
    }
}

impl Version {
    fn rows(&self, entries: &Range<usize>) -> Range<usize> {
        self.starts[entries.start]..self.starts[entries.end]
    }

    /// The carries of an entry's last copy, each prefixed with its length.
    fn carries(&self, entry: usize) -> Option<Vec<u8>> {
        let (row, mut packed) = (self.rows(&(entry..entry + 1)).last()?, Vec::new());
        for carry in self.calls.iter().filter_map(|call| call.carry(row)) {
            packed.extend((carry.len() as u32).to_le_bytes());
            packed.extend(carry);
        }
        Some(packed)
    }
}

fn take_carry<'a>(packed: &mut &'a [u8]) -> &'a [u8] {
    let (length, rest) = packed.split_first_chunk().expect("each carry has its length");
    let (carry, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
    *packed = rest;
    carry
}
