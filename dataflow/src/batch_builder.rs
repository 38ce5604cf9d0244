//! Makes a batch of rows that are in order already, with no sorting.

use differential_dataflow::trace::implementations::BatchContainer;
use differential_dataflow::trace::implementations::ord_neu::layers::UpdsBuilder;
use differential_dataflow::trace::implementations::ord_neu::val_batch::OrdValStorage;
use differential_dataflow::trace::implementations::ord_neu::{OrdValBatch, Upds, Vals};
use tidewell_storage::Timestamp;

use super::batch::{Batch, Columns, Diff};
use super::containers::{Diffs, FlatRows, Times};

pub(crate) struct BatchBuilder<R: Diff> {
    storage: OrdValStorage<Columns<Timestamp, R>>,
    updates: UpdsBuilder<Times<Timestamp>, Diffs<R>>,
    time: Timestamp,
}

impl<R: Diff> BatchBuilder<R> {
    /// Reserves the expected size. Untouched capacity takes no memory, whereas growing a column
    /// would briefly hold it twice.
    pub(crate) fn new(time: Timestamp, rows: usize, key_bytes: usize, value_bytes: usize) -> Self {
        let mut storage = OrdValStorage::<Columns<Timestamp, R>> {
            keys: FlatRows::default(),
            vals: Vals::default(),
            upds: Upds::with_capacity(0, rows),
        };
        storage.keys.bytes.reserve_exact(key_bytes);
        storage.vals.vals.bytes.reserve_exact(value_bytes);
        Self { storage, updates: UpdsBuilder::default(), time }
    }

    pub(crate) fn push(&mut self, key: &[u8], value: &[u8], diff: R) {
        let OrdValStorage { keys, vals, upds } = &mut self.storage;
        self.updates.push(self.time, diff);
        if !self.updates.seal(upds) {
            return;
        }
        if keys.last() != Some(key) {
            if !keys.is_empty() {
                vals.offs.push_ref(vals.vals.len());
            }
            keys.push_ref(key);
        }
        vals.vals.push_ref(value);
    }

    pub(crate) fn finish(mut self) -> Option<Batch<Timestamp, R>> {
        let OrdValStorage { keys, vals, upds } = &mut self.storage;
        vals.offs.push_ref(vals.vals.len());
        for bytes in [&mut keys.bytes, &mut vals.vals.bytes] {
            bytes.shrink_to(2 * bytes.len());
        }
        upds.diffs.0.shrink_to(2 * upds.diffs.len());
        let updates = self.updates.total();
        (updates > 0).then(|| OrdValBatch { updates, storage: self.storage }.into())
    }
}
