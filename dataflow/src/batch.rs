//! Differential's immutable batch, behind a pointer that other threads can hold.
//!
//! Readers and other dataflows can thus use an arrangement without waiting for its workers.
//! Differential implements its traits only for `Rc`, so this module forwards them for `Arc`.

use std::ops::Deref;
use std::sync::Arc;

use differential_dataflow::trace::implementations::BatchContainer;
use differential_dataflow::trace::implementations::ord_neu::OrdValBatch;
use differential_dataflow::trace::implementations::ord_neu::val_batch::OrdValCursor;
use differential_dataflow::trace::implementations::spine_fueled::SpineBatch;
use differential_dataflow::trace::{Cursor, Navigable};
use differential_dataflow::{ExchangeData, difference::Semigroup};
use serde::{Deserialize, Serialize};
use tidewell_storage::Timestamp;

use super::chunk::Time;
use super::containers::{Diffs, FlatRows, Offsets, Times};
use super::merger::BatchMerger;
use super::row::Row;

pub trait Diff: Semigroup + ExchangeData + Default + Sync {
    /// The bytes of memory that `diffs` take.
    fn bytes(diffs: &[Self]) -> usize {
        size_of_val(diffs)
    }
}

impl Diff for i64 {}

pub(crate) type Update<T = Timestamp, R = i64> = ((Row, Row), T, R);

pub(crate) type Columns<T, R> = (FlatRows, FlatRows, Times<T>, Diffs<R>, Offsets);

#[derive(Clone)]
pub struct Batch<T: Time = Timestamp, R: Diff = i64>(Arc<OrdValBatch<Columns<T, R>>>, Size);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Size {
    pub rows: u64,
    pub bytes: u64,
}

impl Size {
    pub fn of<'a, T: Time, R: Diff>(batches: impl IntoIterator<Item = &'a Batch<T, R>>) -> Self {
        batches.into_iter().map(|batch| batch.1).sum()
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self {
            rows: sum.rows + size.rows,
            bytes: sum.bytes + size.bytes,
        })
    }
}

impl<T: Time, R: Diff> Deref for Batch<T, R> {
    type Target = OrdValBatch<Columns<T, R>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Time, R: Diff> From<OrdValBatch<Columns<T, R>>> for Batch<T, R> {
    fn from(batch: OrdValBatch<Columns<T, R>>) -> Self {
        let (keys, values, updates) =
            (&batch.storage.keys, &batch.storage.vals, &batch.storage.upds);
        let bytes = keys.byte_count()
            + values.offs.byte_count()
            + values.vals.byte_count()
            + updates.offs.byte_count()
            + updates.times.byte_count()
            + R::bytes(&updates.diffs.0);
        let size = Size { rows: values.vals.len() as u64, bytes: bytes as u64 };
        Self(Arc::new(batch), size)
    }
}

impl<T: Time, R: Diff> SpineBatch for Batch<T, R> {
    type Time = T;
    type Merger = BatchMerger<T, R>;

    fn len(&self) -> usize {
        self.0.len()
    }
}

impl<T: Time, R: Diff> Navigable for Batch<T, R> {
    type Cursor = BatchCursor<T, R>;

    fn cursor(&self) -> Self::Cursor {
        BatchCursor(self.0.cursor())
    }
}

pub struct BatchCursor<T: Time, R: Diff>(OrdValCursor<Columns<T, R>>);

impl<T: Time, R: Diff> Cursor for BatchCursor<T, R> {
    type Storage = Batch<T, R>;
    type Key<'a> = &'a [u8];
    type Val<'a> = &'a [u8];
    type ValOwn = Row;
    type Time = T;
    type TimeGat<'a> = &'a T;
    type Diff = R;
    type DiffGat<'a> = &'a R;
    type KeyContainer = FlatRows;
    type ValContainer = FlatRows;
    type TimeContainer = Times<T>;
    type DiffContainer = Diffs<R>;

    fn key_valid(&self, batch: &Self::Storage) -> bool {
        self.0.key_valid(batch)
    }

    fn val_valid(&self, batch: &Self::Storage) -> bool {
        self.0.val_valid(batch)
    }

    fn key<'a>(&self, batch: &'a Self::Storage) -> Self::Key<'a> {
        self.0.key(batch)
    }

    fn val<'a>(&self, batch: &'a Self::Storage) -> Self::Val<'a> {
        self.0.val(batch)
    }

    fn get_key<'a>(&self, batch: &'a Self::Storage) -> Option<Self::Key<'a>> {
        self.0.get_key(batch)
    }

    fn get_val<'a>(&self, batch: &'a Self::Storage) -> Option<Self::Val<'a>> {
        self.0.get_val(batch)
    }

    fn step_key(&mut self, batch: &Self::Storage) {
        self.0.step_key(batch)
    }

    fn seek_key(&mut self, batch: &Self::Storage, key: Self::Key<'_>) {
        self.0.seek_key(batch, key)
    }

    fn step_val(&mut self, batch: &Self::Storage) {
        self.0.step_val(batch)
    }

    fn seek_val(&mut self, batch: &Self::Storage, value: Self::Val<'_>) {
        self.0.seek_val(batch, value)
    }

    fn rewind_keys(&mut self, batch: &Self::Storage) {
        self.0.rewind_keys(batch)
    }

    fn rewind_vals(&mut self, batch: &Self::Storage) {
        self.0.rewind_vals(batch)
    }

    fn map_times<L: FnMut(Self::TimeGat<'_>, Self::DiffGat<'_>)>(
        &mut self,
        batch: &Self::Storage,
        logic: L,
    ) {
        self.0.map_times(batch, logic)
    }
}
