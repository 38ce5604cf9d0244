//! The first row of each group in one order, among rows that are only ever added.
//!
//! Encoding and comparing whole rows is dear. So each row gets a lead, a number that never contradicts
//! the order, and only the rows that have their group's least lead are compared in full.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use tidewell_sql::functions::{Grouped, SortKey};

use crate::row::{Codec, Row, compare};

/// The more rows wait, the fewer turn out to be worth encoding.
const WAITING_ROWS: usize = 1 << 17;
const WAITING_BYTES: usize = 16 << 20;

pub(super) struct Firsts {
    order: Arc<Codec>,
    leading: SortKey,
    least_leads: Vec<u64>,
    waiting: Vec<Waiting>,
    waiting_rows: usize,
    waiting_bytes: usize,
    /// Empty for a group that has none yet.
    best: Vec<Row>,
}

struct Waiting {
    columns: Vec<ArrayRef>,
    groups: Vec<u32>,
    leads: Vec<u64>,
}

impl Firsts {
    pub(super) fn new(order: Arc<Codec>, leading: SortKey) -> Self {
        let (least_leads, waiting, best) = Default::default();
        Self { order, leading, least_leads, waiting, waiting_rows: 0, waiting_bytes: 0, best }
    }

    pub(super) fn add(&mut self, rows: Grouped, all: &[ArrayRef]) {
        let leads = leads(&all[self.leading.column], self.leading);
        self.least_leads.resize(rows.group_count, u64::MAX);
        for (group, lead) in rows.groups.iter().zip(&leads) {
            let least = &mut self.least_leads[*group as usize];
            *least = (*least).min(*lead);
        }
        let columns: Vec<ArrayRef> =
            self.order.columns.iter().map(|column| all[*column].clone()).collect();
        self.waiting_rows += leads.len();
        self.waiting_bytes += columns.iter().map(Array::get_buffer_memory_size).sum::<usize>();
        self.waiting.push(Waiting { columns, groups: rows.groups.to_vec(), leads });
        if self.waiting_rows >= WAITING_ROWS || self.waiting_bytes >= WAITING_BYTES {
            self.settle();
        }
    }

    /// The first row of each group.
    pub(super) fn finish(mut self) -> Vec<Row> {
        self.settle();
        self.best
    }

    fn settle(&mut self) {
        self.best.resize(self.least_leads.len(), Row::default());
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        for Waiting { columns, groups, leads } in self.waiting.drain(..) {
            let is_leader = |row: &u32| {
                leads[*row as usize] == self.least_leads[groups[*row as usize] as usize]
            };
            let leaders = UInt32Array::from_iter_values(
                (0..leads.len() as u32).filter(is_leader).collect::<Vec<_>>(),
            );
            let taken = |column| take(column, &leaders, None).expect("these are rows of it");
            let encoded = self
                .order
                .encode_own(&columns.iter().map(|column| taken(column)).collect::<Vec<_>>());
            for (index, row) in leaders.values().iter().enumerate() {
                let (best, candidate) =
                    (&mut self.best[groups[*row as usize] as usize], encoded.row(index));
                if best.is_empty() || compare(candidate, best).is_lt() {
                    *best = Row::new(candidate);
                }
            }
        }
    }
}

fn leads(values: &ArrayRef, key: SortKey) -> Vec<u64> {
    let flip = if key.descending { u64::MAX } else { 0 };
    let signed = |value: i64| (value ^ i64::MIN) as u64 ^ flip;
    let mut leads: Vec<u64> = match values.data_type() {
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
        leads
            .iter_mut()
            .zip(&nulls)
            .filter(|(_, is_valid)| !is_valid)
            .for_each(|(lead, _)| *lead = of_null);
    }
    leads
}
