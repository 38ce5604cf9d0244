//! A filter that compares a column with a bound computed from the clock.
//!
//! Invariant: the output is the input rows that pass the bound at the refresh's time.
//!
//! State: the rows that the bound may yet cross, in the column's order. A filter on a stored column
//! keeps only those up to a horizon, a little ahead of the bound. When the engine moves the
//! horizon, it feeds the table's rows between the old horizon and the new one again.
//!
//! Cost: a changed row is compared with the bound and, if kept, arranged. When the clock moves,
//! only the rows between the old bound and the new one are read, and they enter or leave the
//! output.

use std::cell::RefCell;
use std::rc::Rc;

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_sql::plan::{ClockFilter, Comparison, NodeId};
use tidewell_storage::Timestamp;
use tidewell_types::{Code, Error, Result};
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::core::{Map, OkErr};

use super::changed::{Progress, Ticks, when_complete};
use super::join::without_null_keys;
use crate::arrangement::{arrange, wait_for_arrangement};
use crate::batch::Update;
use crate::chunk::{Chunk, Chunks, is_full};
use crate::containers::FlatRows;
use crate::halt::Fatal;
use crate::pack::pack_updates;
use crate::protocol::SharedContext;
use crate::reader::TraceHandle;
use crate::row::{Codec, Row, compare};

/// The bounds at one time. Each is encoded as the least key that the bound has not passed.
#[derive(Clone, Default)]
struct Cutoffs {
    time: Timestamp,
    now: Row,
    /// The horizon before this refresh, and after it.
    horizons: Option<[Row; 2]>,
}

struct Filter {
    plan: ClockFilter,
    schema: SchemaRef,
    key: Codec,
    value: Codec,
    fatal: Fatal,
    node: NodeId,
    context: SharedContext,
    cutoffs: RefCell<Cutoffs>,
}

impl Filter {
    fn cutoffs(&self, time: Timestamp) -> Cutoffs {
        let mut known = self.cutoffs.borrow_mut();
        if known.time != time {
            let cutoff = |time| {
                self.compute_cutoff(time)
                    .map_err(|error| self.fatal.raise(error))
                    .unwrap_or_default()
            };
            let horizons =
                self.context.borrow().horizons.get(&self.node).map(|times| times.map(cutoff));
            *known = Cutoffs { time, now: cutoff(time), horizons };
        }
        known.clone()
    }

    fn compute_cutoff(&self, time: Timestamp) -> Result<Row> {
        let bound = self.plan.bound.at(time).evaluate_constant()?;
        if bound.is_null() {
            return Err(Error::new(Code::BadData, "a filter's bound on the clock is NULL"));
        }
        let encoded = self.key.encode(&vec![bound.to_array()?; self.plan.column + 1]);
        let is_past_equal = matches!(self.plan.keeps, Comparison::Greater | Comparison::AtMost);
        Ok(Row::concat(&[encoded.row(0), if is_past_equal { &[0] } else { &[] }]))
    }

    fn chunk(&self, time: Timestamp, rows: &mut FlatRows, diffs: &mut Vec<i64>) -> Chunk {
        Chunk::new(
            time,
            &self.schema,
            self.value.decode(std::mem::take(rows).iter()),
            std::mem::take(diffs).into(),
        )
    }

    /// The changes to pass on, and the rows to remember. Rows that are read again change the output only
    /// if the bound has crossed them.
    fn classify(&self, chunk: Chunk, is_reread: bool) -> Vec<Result<Chunk, Update>> {
        let chunk = without_null_keys(chunk, &[self.plan.column]);
        let (Cutoffs { now, horizons, .. }, keys) =
            (self.cutoffs(chunk.time), self.key.encode(chunk.batch.columns()));
        let is_before = |row, cutoff: &Row| compare(keys.row(row), cutoff).is_lt();
        let rows_where = |test: &dyn Fn(usize) -> bool| {
            chunk.filter(&BooleanArray::from((0..chunk.len()).map(test).collect::<Vec<_>>()))
        };
        let is_due = |row| {
            horizons
                .as_ref()
                .is_none_or(|[old, new]| is_before(row, new) && !(is_reread && is_before(row, old)))
        };
        let passing = match (is_reread, self.plan.keeps_later()) {
            (false, keeps_later) => rows_where(&|row| is_before(row, &now) != keeps_later),
            (true, false) => rows_where(&|row| is_due(row) && is_before(row, &now)),
            (true, true) => rows_where(&|row| is_due(row) && is_before(row, &now)).negated(),
        };
        let kept =
            rows_where(&|row| is_due(row) && !(self.plan.only_advances && is_before(row, &now)));
        let (keys, values) =
            (self.key.encode(kept.batch.columns()), self.value.encode(kept.batch.columns()));
        let update = |row| {
            Err(((Row::new(keys.row(row)), Row::new(values.row(row))), kept.time, kept.diffs[row]))
        };
        (0..kept.len()).map(update).chain([Ok(passing)]).collect()
    }
}

pub(crate) struct ClockInputs<'scope> {
    pub input: Chunks<'scope>,
    /// The stored rows that are fed again when the horizon moves.
    pub reread: Chunks<'scope>,
    /// Has a message for every worker at each refresh.
    pub ticks: Ticks<'scope>,
}

pub(crate) fn clock_filter<'scope>(
    ClockInputs { input, reread, ticks }: ClockInputs<'scope>,
    node: NodeId,
    schema: &SchemaRef,
    plan: &ClockFilter,
    context: SharedContext,
    fatal: Fatal,
) -> Result<Chunks<'scope>> {
    let (key, value) =
        (Codec::new(schema, [plan.column])?, Codec::new(schema, 0..schema.fields().len())?);
    let filter = Rc::new(Filter {
        plan: plan.clone(),
        schema: schema.clone(),
        key,
        value,
        fatal,
        node,
        context,
        cutoffs: RefCell::default(),
    });
    let (classifier, state): (_, Rc<RefCell<Option<TraceHandle>>>) =
        (filter.clone(), Rc::default());
    let (remembered, mut last_cutoff) = (state.clone(), None);
    let crossings = when_complete(ticks, "ClockFilter", move |time, emit| {
        let cutoff = filter.cutoffs(time).now;
        let (Some(before), Some(state)) =
            (last_cutoff.replace(cutoff.clone()), &mut *remembered.borrow_mut())
        else {
            return Progress::Done;
        };
        let sign = if (before < cutoff) == filter.plan.keeps_later() { -1 } else { 1 };
        let (mut reader, mut rows, mut diffs) = (state.read(time), FlatRows::default(), Vec::new());
        reader.skip_to((&before).min(&cutoff));
        while let Some((key, values)) =
            reader.next_key().filter(|(key, _)| *key < &**(&before).max(&cutoff))
        {
            for (row, count) in values
                .map(|entry| (entry.value, entry.counts(time)[0]))
                .filter(|(_, count)| *count != 0)
            {
                rows.push_ref(row);
                diffs.push(sign * count);
                if filter.plan.only_advances {
                    emit(Err(((Row::new(key), Row::new(row)), time, -count)));
                }
                if is_full(diffs.len(), rows.byte_count()) {
                    emit(Ok(filter.chunk(time, &mut rows, &mut diffs)));
                }
            }
        }
        emit(Ok(filter.chunk(time, &mut rows, &mut diffs)));
        Progress::Done
    });
    let classified = |chunks: Chunks<'scope>, is_reread| {
        let classifier = classifier.clone();
        chunks.flat_map(move |chunk| classifier.classify(chunk, is_reread))
    };
    let (rows, updates) = classified(input, false)
        .concat(classified(reread, true))
        .concat(crossings)
        .ok_err(|outcome| outcome);
    let arranged = arrange(pack_updates(updates), "ClockFilter");
    let rows = wait_for_arrangement(rows, &arranged);
    *state.borrow_mut() = Some(TraceHandle::new(arranged.trace));
    Ok(rows)
}
