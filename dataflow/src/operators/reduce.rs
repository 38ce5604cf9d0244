//! GROUP BY, and the first row of each group.
//!
//! Invariant: the output has one row for each group that has rows, or always one if there is no
//! GROUP BY. When a group's results change, its old row is retracted and the new one inserted.
//!
//! State: an accumulator for each group. If the input can retract, each MIN, MAX or first row also
//! keeps the group's distinct candidates in order. An aggregate that collects its group keeps the
//! distinct values in the same way, and a DISTINCT total keeps a count of each value.
//!
//! Cost: a changed group takes a seek for its accumulator and one for the front of each order,
//! however large the group is. A percentile steps from where it was. Only another collecting aggregate reads the whole group.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use differential_dataflow::difference::Semigroup;
use differential_dataflow::trace::implementations::BatchContainer;
use smallvec::SmallVec;
use tidewell_sql::functions::{Collected, Number, Total};
use tidewell_sql::plan::{Aggregate, Candidates, Reduce};
use tidewell_storage::Timestamp;
use tidewell_types::Result;
use timely::dataflow::operators::core::Map;
use timely::dataflow::operators::{Concat, Concatenate};

use super::accumulate::{AccumulateSpec, Accumulator, Addend, ROWS, accumulate};
use super::changed::{PendingBatch, Progress, Turn, when_complete};
use super::distinct::distinct;
use super::failure::{Outcome, Outcomes, failure};
use super::once::once;
use super::percentile::{Bookmark, Ranked};
use super::recent::{self, GroupCache, MAX_CACHED_GROUPS, prefix};
use crate::arrangement::arrange;
use crate::build_context::BuildContext;
use crate::chunk::{Chunk, Chunks, is_full};
use crate::containers::FlatRows;
use crate::pack::{Packer, Packs};
use crate::reader::{Reader, TraceHandle, Values};
use crate::row::{Codec, Row};

/// The slot that keeps the one group of a query with no GROUP BY alive without rows.
const SEED: u32 = 1;
const FIRST_AGGREGATE: u32 = 2;

/// How each aggregate is read, in the order of the output.
enum AggregateSource {
    Total {
        function: Total,
        slot: u32,
        input: DataType,
    },
    /// A slot as it is, to be merged with others later.
    Part(u32),
    /// A stored row, and which of its columns are wanted.
    First(Arc<Codec>, Option<usize>),
    Collected(Arc<Codec>),
}

struct OutputSpec {
    key: Arc<Codec>,
    sources: Vec<AggregateSource>,
    /// The row of NULLs in each order, which is the first of no rows.
    absent_firsts: Vec<Row>,
    /// How many firsts are found among the candidates, and not in the accumulators.
    candidate_orders: usize,
    output: SchemaRef,
    /// Among the candidates, the orders of these come after those of the firsts.
    collections: Vec<Collection>,
}

struct Collection {
    aggregate: Collected,
    order: Arc<Codec>,
    /// The row of NULLs in that order.
    null: Row,
    result: Arc<Codec>,
}

/// Those of percentiles, by their group and their order.
type Bookmarks = foldhash::HashMap<(Row, usize), Bookmark>;

/// A collection's distinct rows in order, and the count of each.
type Counted<'a> = (Vec<&'a [u8]>, Vec<i64>);

/// A group's aggregates.
#[derive(PartialEq)]
struct Results {
    numbers: SmallVec<[Number; 2]>,
    parts: Vec<Vec<u8>>,
    /// The firsts, then the results of the collections.
    rows: SmallVec<[Row; 1]>,
}

pub(crate) fn reduce<'scope>(
    input: Chunks<'scope>,
    schema: &Schema,
    output: &SchemaRef,
    plan: &Reduce,
    start: Option<Timestamp>,
) -> Result<Outcomes<'scope>> {
    let scope = input.scope();
    let key = Arc::new(Codec::new(schema, plan.keys.iter().copied())?);
    let mut spec =
        AccumulateSpec { key: key.clone(), totals: vec![(Addend::Rows, ROWS)], firsts: vec![] };
    let (mut sources, mut parts, mut collections) = (Vec::new(), Vec::new(), Vec::new());
    let nulls: Vec<ArrayRef> =
        schema.fields().iter().map(|f| new_null_array(f.data_type(), 1)).collect();
    for (slot, aggregate) in (FIRST_AGGREGATE..).zip(&plan.aggregates) {
        sources.push(match *aggregate {
            Aggregate::CountRows => {
                AggregateSource::Total { function: Total::Count, slot: ROWS, input: DataType::Null }
            }
            Aggregate::Total { function, column, distinct: is_distinct } => {
                match is_distinct {
                    true => parts.push(distinct_total(
                        input.clone(),
                        schema,
                        plan,
                        function,
                        slot,
                        column,
                    )?),
                    false => spec.totals.push((Addend::Values(function, column), slot)),
                }
                AggregateSource::Total {
                    function,
                    slot,
                    input: schema.field(column).data_type().clone(),
                }
            }
            Aggregate::Partial { column: None, .. } => AggregateSource::Part(ROWS),
            Aggregate::Partial { function, column: Some(column) } => {
                spec.totals.push((Addend::Values(function, column), slot));
                AggregateSource::Part(slot)
            }
            Aggregate::Merged { function, column, ref input } => {
                spec.totals.push((Addend::Parts(column), slot));
                AggregateSource::Total { function, slot, input: input.clone() }
            }
            Aggregate::First { ref order, only } => {
                let codec = Arc::new(Codec::ordered(schema, order)?);
                spec.firsts.push((codec.clone(), order[0]));
                AggregateSource::First(codec, only)
            }
            Aggregate::Collected(ref aggregate) => {
                let result = Arc::new(Codec::new(
                    &Schema::new(vec![Field::new("", aggregate.result.clone(), true)]),
                    [0],
                )?);
                let order = Arc::new(Codec::ordered(schema, &aggregate.order)?);
                collections.push(Collection {
                    aggregate: aggregate.clone(),
                    null: Row::new(order.encode(&nulls).row(0)),
                    order,
                    result: result.clone(),
                });
                AggregateSource::Collected(result)
            }
        });
    }
    let absent_firsts =
        spec.firsts.iter().map(|(order, _)| Row::new(order.encode(&nulls).row(0))).collect();
    let mut orders = if plan.candidates == Candidates::All {
        spec.firsts.drain(..).map(|(order, _)| order).collect()
    } else {
        Vec::new()
    };
    let candidate_orders = orders.len();
    orders.extend(collections.iter().map(|collection| collection.order.clone()));
    let output_spec = OutputSpec {
        key: key.clone(),
        sources,
        absent_firsts,
        candidate_orders,
        output: output.clone(),
        collections,
    };

    let candidates =
        (!orders.is_empty()).then(|| arrange(candidates(input.clone(), key, orders), "Candidates"));
    parts.push(accumulate(input, spec));
    if plan.always_has_row {
        let mut seed = Accumulator::default();
        seed.totals.add_count(SEED, 1);
        let seed = start.filter(|_| scope.index() == 0).map(|start| {
            let mut packer = Packer::new(start, scope.peers());
            packer.push(&[], &[], seed);
            (start, packer.finish().remove(0))
        });
        parts.push(once(scope, seed));
    }
    let accumulators = arrange(scope.concatenate(parts), "Accumulators");

    let (ticks, new_totals) = PendingBatch::of(&accumulators);
    let (more_ticks, new_candidates) = candidates.as_ref().map(PendingBatch::of).unzip();
    let ticks = more_ticks.into_iter().fold(ticks, Concat::concat);
    let (mut accumulators, recent) = (TraceHandle::new(accumulators.trace), recent::profiled());
    let mut candidates = candidates.map(|candidates| TraceHandle::new(candidates.trace));
    let (mut is_cached, resources) =
        (None, BuildContext::with(|build_context| build_context.resources.clone()));
    let mut bookmarks = Bookmarks::default();
    Ok(when_complete(ticks, "Reduce", move |time, emit| {
        let most_keys = new_candidates
            .iter()
            .map(PendingBatch::key_count)
            .fold(new_totals.key_count(), usize::max);
        let uses_cache = *is_cached
            .get_or_insert(most_keys <= MAX_CACHED_GROUPS && !resources.is_under_pressure());
        let stop =
            new_candidates.iter().filter_map(PendingBatch::stop).chain(new_totals.stop()).min();
        let totals = new_totals.take(stop.as_ref());
        let changed = new_candidates.as_ref().and_then(|pending| pending.take(stop.as_ref()));
        let mut keys: Vec<Row> = (totals.iter().flat_map(Turn::keys))
            .chain(changed.iter().flat_map(Turn::keys))
            .map(Row::new)
            .collect();
        keys.sort();
        keys.dedup();
        let changed = Vec::from_iter(changed.map(|turn| turn.0));
        let mut percentiles = (Reader::new(changed.clone()), &mut bookmarks);
        let mut groups = Groups {
            time,
            candidate_orders,
            totals: [
                accumulators.read(time),
                Reader::new(Vec::from_iter(totals.map(|turn| turn.0))),
            ],
            candidates: [
                candidates
                    .as_mut()
                    .map_or_else(|| Reader::new(Vec::new()), |trace| trace.read(time)),
                Reader::new(changed),
            ],
        };
        let recent = &mut recent.borrow_mut();
        output_spec.update(&keys, &mut groups, &mut percentiles, recent, uses_cache, emit);
        if stop.is_some() {
            return Progress::More;
        }
        is_cached = None;
        Progress::Done
    }))
}

/// Adds each distinct value of a column to a slot of its group.
fn distinct_total<'scope>(
    input: Chunks<'scope>,
    schema: &Schema,
    plan: &Reduce,
    function: Total,
    slot: u32,
    column: usize,
) -> Result<Packs<'scope, Accumulator>> {
    let columns = [&plan.keys[..], &[column]].concat();
    let key = Arc::new(Codec::new(&schema.project(&columns)?, 0..plan.keys.len())?);
    let totals = vec![(Addend::Values(function, plan.keys.len()), slot)];
    let spec = AccumulateSpec { key, totals, firsts: Vec::new() };
    Ok(accumulate(distinct(input, schema, &columns)?, spec))
}

/// Each row once for each order, under a prefix that keeps the orders apart.
fn candidates(input: Chunks<'_>, key: Arc<Codec>, orders: Vec<Arc<Codec>>) -> Packs<'_> {
    let workers = input.scope().peers();
    input.flat_map(move |chunk: Chunk| {
        let (keys, mut packer) =
            (key.encode(chunk.batch.columns()), Packer::new(chunk.time, workers));
        for (index, order) in orders.iter().enumerate() {
            let values = order.encode(chunk.batch.columns());
            let rows = chunk.diffs.iter().copied().enumerate();
            let are_all_same = (1..chunk.len()).all(|row| values.row(row) == values.row(0));
            if !are_all_same {
                packer.reserve(
                    chunk.len(),
                    keys.byte_count() + values.byte_count() + 2 * chunk.len(),
                );
            }
            let push =
                |(row, diff)| packer.push(keys.row(row), &[&prefix(index), values.row(row)], diff);
            if !are_all_same {
                rows.for_each(push);
                continue;
            }
            // A column of failures is nearly always all NULL, and then one update serves a group.
            let mut groups = foldhash::HashMap::default();
            rows.for_each(|(row, diff)| groups.entry(keys.row(row)).or_insert((row, 0)).1 += diff);
            groups.into_values().for_each(push);
        }
        packer.finish()
    })
}

/// Output rows that have not been decoded into a chunk yet.
#[derive(Default)]
struct Pending {
    keys: FlatRows,
    results: Vec<Results>,
    diffs: Vec<i64>,
    bytes: usize,
}

/// Reads the groups that changed at one time, in order.
struct Groups {
    time: Timestamp,
    candidate_orders: usize,
    /// Each pair reads the whole arrangement, and only its changes at that time.
    totals: [Reader<Accumulator>; 2],
    candidates: [Reader; 2],
}

impl Groups {
    /// Returns a group's accumulators before and after the time, and its candidates if they
    /// `are_wanted`.
    fn read(
        &mut self,
        key: &Row,
        known: Option<Accumulator>,
        are_wanted: bool,
    ) -> ([Accumulator; 2], Option<Values<'_>>) {
        let ([totals, new_totals], [candidates, new_candidates]) =
            (&mut self.totals, &mut self.candidates);
        let mut states = match known {
            Some(before) => {
                let after = recent::updated(
                    &before,
                    new_totals.get(key),
                    new_candidates.get(key),
                    self.candidate_orders,
                );
                [before, after]
            }
            None => {
                let mut states = [Accumulator::default(), Accumulator::default()];
                for entry in totals.get(key) {
                    for (changed, diff) in entry.changes() {
                        states[usize::from(changed == self.time)].plus_equals(diff);
                    }
                }
                let [before, change] = &mut states;
                change.plus_equals(before);
                states
            }
        };
        let lacks_firsts = states.iter().any(|state| {
            state.firsts.len() < self.candidate_orders && state.totals.count(ROWS) > 0
        });
        let mut values = (are_wanted || lacks_firsts).then(|| candidates.get(key));
        for order in 0..self.candidate_orders {
            values.iter_mut().for_each(|values| find_firsts(values, order, self.time, &mut states));
        }
        (states, values)
    }
}

impl OutputSpec {
    fn update(
        &self,
        keys: &[Row],
        groups: &mut Groups,
        (changes, bookmarks): &mut (Reader, &mut Bookmarks),
        recent: &mut GroupCache,
        is_cached: bool,
        emit: &mut dyn FnMut(Outcome),
    ) {
        let (time, mut pending) = (groups.time, Pending::default());

        if !is_cached {
            *recent = GroupCache::default();
        }
        for key in keys {
            if recent.len() >= MAX_CACHED_GROUPS {
                recent.clear();
            }
            let mut known = recent.get_mut(key);
            let (states, values) = groups.read(
                key,
                known.as_deref_mut().map(std::mem::take),
                !self.collections.is_empty(),
            );
            let collected = match values.as_ref().filter(|_| !self.collections.is_empty()) {
                Some(values) => self.collect(key, values, changes.get(key), bookmarks, time),
                None => Vec::new(),
            };
            let [before, after] = [0, 1]
                .map(|side| self.results(&states[side], collected.iter().map(|rows| &rows[side])));
            match (known, states) {
                (Some(_), [_, state]) if state.totals.is_zero() => drop(recent.remove(key)),
                (Some(known), [_, state]) => *known = state,
                (None, [_, state]) if is_cached && !state.totals.is_zero() => {
                    drop(recent.insert(key.clone(), state))
                }
                (None, _) => {}
            }
            if matches!((&before, &after), (Some(Ok(before)), Some(Ok(after))) if before == after) {
                continue;
            }
            for (results, diff) in [(before, -1), (after, 1)] {
                match results {
                    Some(Ok(results)) => {
                        pending.bytes +=
                            key.len() + results.rows.iter().map(|f| f.len()).sum::<usize>();
                        pending.keys.push_ref(key);
                        pending.results.push(results);
                        pending.diffs.push(diff);
                    }
                    Some(Err(error)) => emit(Err(failure(&error, time, diff))),
                    None => {}
                }
            }
            if is_full(pending.diffs.len(), pending.bytes) {
                emit(Ok(self.chunk(time, std::mem::take(&mut pending))));
            }
        }
        if !pending.diffs.is_empty() {
            emit(Ok(self.chunk(time, pending)));
        }
    }

    /// The rows that each collection reads, before the time and after it.
    fn collect<'a>(
        &'a self,
        key: &Row,
        values: &Values<'a>,
        changes: Values,
        bookmarks: &mut Bookmarks,
        time: Timestamp,
    ) -> Vec<[Counted<'a>; 2]> {
        let collect = |(order, Collection { aggregate, null, .. }): (usize, &'a Collection)| {
            let prefix = prefix(order);
            if aggregate.is_plain_percentile() && !aggregate.order[0].nulls_first {
                let (place, ranked) = (
                    (key.clone(), order),
                    Ranked { aggregate, values, prefix: &prefix, null, time },
                );
                let (middles, mark) = ranked.middles(bookmarks.remove(&place), changes.clone());
                bookmarks.extend(mark.map(|mark| (place, mark)));
                return middles;
            }
            [0, 1].map(|side| {
                (values.clone().from(&prefix))
                    .take_while(|entry| entry.value.starts_with(&prefix))
                    .map(|entry| (&entry.value[prefix.len()..], entry.counts(time)[side]))
                    .filter(|(_, count)| *count > 0)
                    .take(aggregate.function.rows_read())
                    .unzip()
            })
        };
        (self.candidate_orders..).zip(&self.collections).map(collect).collect()
    }

    /// `None` for a group that does not exist.
    fn results<'a>(
        &self,
        state: &Accumulator,
        collected: impl Iterator<Item = &'a Counted<'a>>,
    ) -> Option<Result<Results>> {
        let totals = &state.totals;
        let read = |source: &AggregateSource| match source {
            AggregateSource::Total { function, slot, input } => {
                Some(function.read(totals, *slot, input))
            }
            _ => None,
        };
        (totals.count(ROWS) > 0 || totals.count(SEED) > 0).then(|| {
            let numbers = self.sources.iter().filter_map(read).collect::<Result<_, _>>();
            let part = |source: &AggregateSource| {
                if let AggregateSource::Part(slot) = source {
                    Some(totals.part(*slot))
                } else {
                    None
                }
            };
            let parts = self.sources.iter().filter_map(part).collect();
            let mut rows = SmallVec::new();
            state
                .firsts
                .iter()
                .chain(&self.absent_firsts[state.firsts.len()..])
                .for_each(|first| rows.push(first.clone()));
            for ((distinct, counts), collection) in collected.zip(&self.collections) {
                let columns = collection.order.decode(distinct.iter().copied());
                let result = collection.aggregate.finish(&columns, counts)?;
                rows.push(Row::new(collection.result.encode(&[result.to_array()?]).row(0)));
            }
            Ok(Results { numbers: numbers?, parts, rows })
        })
    }

    fn chunk(&self, time: Timestamp, pending: Pending) -> Chunk {
        let mut columns = self.key.decode(pending.keys.iter());
        let (mut number, mut part, mut first, mut collected) = (0, 0, 0, self.absent_firsts.len());
        for source in &self.sources {
            let results = pending.results.iter();
            match source {
                AggregateSource::Total { function, input, .. } => {
                    columns.push(function.array(input, results.map(|row| row.numbers[number])));
                    number += 1;
                }
                AggregateSource::Part(_) => {
                    columns.push(Arc::new(BinaryArray::from_iter_values(
                        results.map(|row| &row.parts[part]),
                    )));
                    part += 1;
                }
                AggregateSource::First(order, only) => {
                    let decoded =
                        order.decode(results.map(|row| &*row.rows[first])).into_iter().enumerate();
                    columns.extend(
                        decoded
                            .filter(|(index, _)| only.is_none_or(|only| only == *index))
                            .map(|(_, values)| values),
                    );
                    first += 1;
                }
                AggregateSource::Collected(result) => {
                    columns.extend(result.decode(results.map(|row| &*row.rows[collected])));
                    collected += 1;
                }
            }
        }
        Chunk::new(time, &self.output, columns, pending.diffs.into())
    }
}

/// Gives the states before and at `time` their first candidate in one order.
fn find_firsts(
    candidates: &mut Values,
    order: usize,
    time: Timestamp,
    states: &mut [Accumulator; 2],
) {
    let prefix = prefix(order);
    let lacks_first =
        |state: &Accumulator| state.firsts.len() == order && state.totals.count(ROWS) > 0;
    candidates.skip_to(&prefix);
    while states.iter().any(lacks_first) {
        let entry = candidates.next().expect("each row of a group is a candidate in each order");
        for (state, count) in states.iter_mut().zip(entry.counts(time)) {
            if count > 0 && lacks_first(state) {
                state.firsts.push(Row::new(&entry.value[prefix.len()..]));
            }
        }
    }
}
