//! A row that cannot be evaluated becomes an error with that row's time and diff, so retracting the
//! row retracts the error.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::util::display::array_value_to_string;
use tidewell_sql::plan::FAILURE_COLUMN;
use tidewell_storage::Timestamp;
use tidewell_types::{Error, Result, cancellation, contain_panic};
use timely::dataflow::Stream;

use crate::batch::Update;
use crate::chunk::{Chunk, Time};
use crate::halt::halt_if_stopped;
use crate::reader::Reader;
use crate::row::Row;

pub(crate) type Outcome<T = Timestamp> = Result<Chunk<T>, Update<T>>;
pub(crate) type Outcomes<'scope, T = Timestamp> = Stream<'scope, T, Vec<Outcome<T>>>;

const SHOWN_CHARACTERS: usize = 60;

pub(super) fn failure<T>(error: &Error, time: T, diff: i64) -> Update<T> {
    let encoded = serde_json::to_vec(error).expect("an error is plain data");
    ((Row::new(&encoded), Row::default()), time, diff)
}

/// The first error that has not been retracted.
pub(crate) fn first_failure(mut failures: Reader) -> Option<Error> {
    loop {
        let (encoded, mut values) = failures.next_key()?;
        if values.any(|entry| entry.count(|_| true) != 0) {
            return Some(decoded(encoded));
        }
    }
}

fn decoded(error: &[u8]) -> Error {
    serde_json::from_slice(error).expect("`failure` encoded this")
}

/// The errors that have not been retracted, outside any arrangement.
#[derive(Default)]
pub(crate) struct Failures(BTreeMap<Row, i64>);

impl Failures {
    pub(crate) fn add(&mut self, error: Row, diff: i64) {
        match self.0.entry(error) {
            Entry::Occupied(count) if *count.get() == -diff => drop(count.remove()),
            entry if diff != 0 => *entry.or_default() += diff,
            _ => {}
        }
    }

    pub(crate) fn extend(&mut self, other: Self) {
        other.0.into_iter().for_each(|(error, diff)| self.add(error, diff));
    }

    pub(crate) fn first(&self) -> Option<Error> {
        self.0.keys().next().map(|error| decoded(error))
    }
}

/// Applies `logic` to a chunk. A kernel fails a whole batch, so the chunk is halved until each
/// failure has one row: the outcome then does not depend on how rows fell into chunks.
pub(super) fn row_by_row<T: Time>(
    chunk: &Chunk<T>,
    names: &[String],
    logic: &impl Fn(&Chunk<T>) -> Result<Chunk<T>>,
) -> Vec<Outcome<T>> {
    halt_if_stopped();
    // A cancellation must not be taken for a row's failure.
    match contain_panic(|| logic(chunk)).inspect_err(|_| cancellation::poll()) {
        _ if chunk.len() == 0 => Vec::new(),
        Ok(result) if result.len() == 0 => Vec::new(),
        Ok(result) => vec![Ok(result)],
        Err(error) if chunk.len() == 1 => {
            vec![Err(failure(&naming_row(error, chunk, names), chunk.time, chunk.diffs[0]))]
        }
        Err(_) => {
            let half = chunk.len() / 2;
            let halves = [chunk.slice(0, half), chunk.slice(half, chunk.len() - half)];
            halves.iter().flat_map(|half| row_by_row(half, names, logic)).collect()
        }
    }
}

fn naming_row<T>(mut error: Error, chunk: &Chunk<T>, names: &[String]) -> Error {
    let named = chunk.batch.columns().iter().zip(names);
    let values = named.filter(|(_, name)| *name != FAILURE_COLUMN).map(|(column, name)| {
        let text = match column.logical_null_count() {
            0 => array_value_to_string(&tidewell_types::variant::as_json(column), 0)
                .unwrap_or_default(),
            _ => "NULL".to_owned(),
        };
        format!("{name} = {}", text.chars().take(SHOWN_CHARACTERS).collect::<String>())
    });
    let values: Vec<String> = values.collect();
    if !values.is_empty() {
        error.message += &format!(", for the row with {}", values.join(", "));
    }
    error
}
