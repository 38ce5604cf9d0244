//! A filter that compares a column with the clock.
//!
//! A change is judged against the bound at its own time. State: the rows that the bound may yet
//! cross, in the column's order. When the clock moves, only the rows between the old bound and the
//! new one are read, and they enter or leave.

use std::cell::RefCell;
use std::rc::Rc;

use arrow::datatypes::SchemaRef;
use differential_dataflow::trace::implementations::BatchContainer;
use tidewell_sql::plan::{ClockFilter, Comparison};
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::core::{Map, OkErr};

use super::changed::{Changed, when_complete};
use super::failure::Fatal;
use crate::dataflow::arrangement::{Update, arrange};
use crate::dataflow::chunk::{Chunk, Chunks, is_full};
use crate::dataflow::reader::State;
use crate::dataflow::row::{Codec, FlatRows, Row};
use crate::error::{Code, Error, Result};
use crate::storage::Timestamp;

struct Filter {
    plan: ClockFilter,
    schema: SchemaRef,
    key: Codec,
    value: Codec,
    fatal: Fatal,
    /// The last time that was asked about, and its cut.
    cut: RefCell<(Timestamp, Row)>,
}

impl Filter {
    /// Whether the rows from the cut on are the ones that pass.
    fn keeps_later(&self) -> bool {
        matches!(self.plan.keeps, Comparison::Greater | Comparison::AtLeast)
    }

    /// The least key that the bound has not passed.
    fn cut(&self, time: Timestamp) -> Row {
        let mut known = self.cut.borrow_mut();
        if known.0 != time {
            *known = (
                time,
                self.compute_cut(time).map_err(|error| self.fatal.raise(error)).unwrap_or_default(),
            );
        }
        known.1.clone()
    }

    fn compute_cut(&self, time: Timestamp) -> Result<Row> {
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

    /// The changes that pass, and those to remember.
    fn judge(&self, chunk: Chunk) -> Vec<Result<Chunk, Update>> {
        let chunk = super::join::without_null_keys(chunk, &[self.plan.column]);
        let (cut, keys, values) = (
            self.cut(chunk.time),
            self.key.encode(chunk.batch.columns()),
            self.value.encode(chunk.batch.columns()),
        );
        let is_later: Vec<bool> = (0..chunk.len()).map(|row| keys.row(row) >= &*cut).collect();
        let remembered = (0..chunk.len()).filter(|row| is_later[*row] || !self.plan.only_advances);
        let remembered = remembered.map(|row| {
            Err((
                (Row::new(keys.row(row)), Row::new(values.row(row))),
                chunk.time,
                chunk.diffs[row],
            ))
        });
        let passing = chunk.filter(
            &is_later.iter().map(|is_later| Some(*is_later == self.keeps_later())).collect(),
        );
        remembered.chain([Ok(passing)]).collect()
    }
}

/// `ticks` has a message for every worker at each refresh.
pub fn clock_filter<'scope>(
    input: Chunks<'scope>,
    ticks: Changed<'scope, ()>,
    schema: &SchemaRef,
    plan: &ClockFilter,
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
        cut: RefCell::default(),
    });
    let (judge, state): (_, Rc<RefCell<Option<State>>>) = (filter.clone(), Rc::default());
    let (remembered, mut last_cut) = (state.clone(), None);
    let crossings = when_complete(ticks, "ClockFilter", move |time, _, emit| {
        let cut = filter.cut(time);
        let (Some(before), Some(state)) =
            (last_cut.replace(cut.clone()), &mut *remembered.borrow_mut())
        else {
            return;
        };
        let sign = if (before < cut) == filter.keeps_later() { -1 } else { 1 };
        let (mut reader, mut rows, mut diffs) = (state.read(time), FlatRows::default(), Vec::new());
        reader.skip_to((&before).min(&cut));
        while let Some((key, values)) =
            reader.next_key().filter(|(key, _)| *key < &**(&before).max(&cut))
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
    });
    let (rows, updates) =
        input.flat_map(move |chunk| judge.judge(chunk)).concat(crossings).ok_err(|outcome| outcome);
    *state.borrow_mut() = Some(State::new(arrange(updates, "ClockFilter").trace));
    Ok(rows)
}
