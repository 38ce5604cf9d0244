//! The first row of each group in one order, for input that never retracts.
//!
//! Invariant: each row gets a 64-bit prefix of its leading sort key, and a row with a smaller
//! prefix always sorts earlier. So a group's first row is among those with its least prefix.
//!
//! State: each group's least prefix and best row, and a bounded buffer of rows not yet compared. It
//! lasts until `accumulate` flushes its groups.
//!
//! Cost: one integer comparison for each row. Only rows that have their group's least prefix when
//! the buffer is flushed are encoded and compared in full.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use tidewell_sql::functions::{Grouped, SortKey};

use crate::row::{Codec, Row, compare};

/// The more rows are buffered, the fewer still have the least prefix and need encoding.
const WAITING_ROWS: usize = 1 << 17;
const WAITING_BYTES: usize = 16 << 20;

pub(super) struct Firsts {
    order: Arc<Codec>,
    leading: SortKey,
    least_prefixes: Vec<u64>,
    waiting: Vec<Waiting>,
    waiting_rows: usize,
    waiting_bytes: usize,
    /// Empty for a group that has none yet.
    best: Vec<Row>,
}

struct Waiting {
    columns: Vec<ArrayRef>,
    groups: Vec<u32>,
    prefixes: Vec<u64>,
}

impl Firsts {
    pub(super) fn new(order: Arc<Codec>, leading: SortKey) -> Self {
        let (least_prefixes, waiting, best) = Default::default();
        Self { order, leading, least_prefixes, waiting, waiting_rows: 0, waiting_bytes: 0, best }
    }

    pub(super) fn add(&mut self, rows: Grouped, all: &[ArrayRef]) {
        let prefixes = prefixes(&all[self.leading.column], self.leading);
        self.least_prefixes.resize(rows.group_count, u64::MAX);
        for (group, prefix) in rows.groups.iter().zip(&prefixes) {
            let least = &mut self.least_prefixes[*group as usize];
            *least = (*least).min(*prefix);
        }
        let columns: Vec<ArrayRef> =
            self.order.columns.iter().map(|column| all[*column].clone()).collect();
        self.waiting_rows += prefixes.len();
        self.waiting_bytes += columns.iter().map(Array::get_buffer_memory_size).sum::<usize>();
        self.waiting.push(Waiting { columns, groups: rows.groups.to_vec(), prefixes });
        if self.waiting_rows >= WAITING_ROWS || self.waiting_bytes >= WAITING_BYTES {
            self.flush();
        }
    }

    /// The first row of each group.
    pub(super) fn finish(mut self) -> Vec<Row> {
        self.flush();
        self.best
    }

    fn flush(&mut self) {
        self.best.resize(self.least_prefixes.len(), Row::default());
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        for Waiting { columns, groups, prefixes } in self.waiting.drain(..) {
            let has_least_prefix = |row: &u32| {
                prefixes[*row as usize] == self.least_prefixes[groups[*row as usize] as usize]
            };
            let tied_rows = UInt32Array::from_iter_values(
                (0..prefixes.len() as u32).filter(has_least_prefix).collect::<Vec<_>>(),
            );
            let taken = |column| take(column, &tied_rows, None).expect("these are rows of it");
            let encoded = self
                .order
                .encode_projected(&columns.iter().map(|column| taken(column)).collect::<Vec<_>>());
            for (index, row) in tied_rows.values().iter().enumerate() {
                let (best, candidate) =
                    (&mut self.best[groups[*row as usize] as usize], encoded.row(index));
                if best.is_empty() || compare(candidate, best).is_lt() {
                    *best = Row::new(candidate);
                }
            }
        }
    }
}

fn prefixes(values: &ArrayRef, key: SortKey) -> Vec<u64> {
    let flip = if key.descending { u64::MAX } else { 0 };
    let signed = |value: i64| (value ^ i64::MIN) as u64 ^ flip;
    let mut prefixes: Vec<u64> = match values.data_type() {
        DataType::Int64 => {
            values.as_primitive::<Int64Type>().values().iter().map(|value| signed(*value)).collect()
        }
        DataType::Date32 => values
            .as_primitive::<Date32Type>()
            .values()
            .iter()
            .map(|days| signed((*days).into()))
            .collect(),
        DataType::Timestamp(..) => values
            .as_primitive::<TimestampMicrosecondType>()
            .values()
            .iter()
            .map(|micros| signed(*micros))
            .collect(),
        DataType::Float64 => {
            let ordinal = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
            values
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .map(|value| signed(ordinal(value.to_bits() as i64)))
                .collect()
        }
        DataType::Decimal128(..) => {
            let nearest =
                |value: &i128| signed((*value).clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            values.as_primitive::<Decimal128Type>().values().iter().map(nearest).collect()
        }
        DataType::Utf8 => {
            let start = |text: Option<&str>| {
                u64::from_be_bytes(std::array::from_fn(|at| {
                    *text.unwrap_or_default().as_bytes().get(at).unwrap_or(&0)
                }))
            };
            values.as_string::<i32>().iter().map(|text| start(text) ^ flip).collect()
        }
        _ => vec![0; values.len()],
    };
    if let Some(nulls) = values.logical_nulls() {
        let of_null = if key.nulls_first { 0 } else { u64::MAX };
        prefixes
            .iter_mut()
            .zip(&nulls)
            .filter(|(_, is_valid)| !is_valid)
            .for_each(|(prefix, _)| *prefix = of_null);
    }
    prefixes
}
