//! Two ways to put rows aside: in their order, or in pieces by a key.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use tidewell_storage::{Batches, Rows};
use tidewell_types::Result;

use super::memory::{Hold, Workspace, batch_bytes};
use super::scratch::{BatchFile, BatchWriter};

pub(super) const BATCH_ROWS: usize = 8192;

const PIECE_BITS: u32 = 4;
/// A piece's rows are gathered into batches of about this size, or of half of [`BATCH_ROWS`].
const GATHERED_BYTES: usize = 256 << 10;
/// DataFusion shares rows among threads by another seed.
const SEED: u64 = 0x7469_6465_7765_6c6c;

/// Keeps batches in memory while it may, and then all of them in a file.
pub struct Spool {
    hold: Hold,
    /// The memory that a batch will take when it is used, from its bytes and rows.
    cost: fn(usize, usize) -> usize,
    batches: Vec<RecordBatch>,
    file: BatchWriter,
    has_spilled: bool,
}

pub enum Spooled {
    Memory(Vec<RecordBatch>, Hold),
    File(BatchFile),
}

/// Deals rows out to files, so that those with equal keys stay together and in their order.
pub struct Splitter {
    depth: u32,
    pieces: Vec<BatchWriter>,
}

pub struct Piece {
    file: BatchFile,
    /// How often its rows have been split.
    pub depth: u32,
}

impl Spool {
    pub fn new(workspace: &Arc<Workspace>, cost: fn(usize, usize) -> usize) -> Self {
        let (hold, file) = (workspace.hold(), workspace.writer());
        Self { hold, cost, batches: Vec::new(), file, has_spilled: false }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let cost = (self.cost)(batch_bytes(&batch), batch.num_rows());
        self.has_spilled = self.has_spilled || !self.hold.grow(cost);
        self.batches.push(batch);
        if self.has_spilled {
            self.batches.drain(..).try_for_each(|batch| self.file.push(&batch))?;
            self.hold.resize(0);
        }
        Ok(())
    }

    /// Instead of spilling, it gives back all its batches.
    pub(super) fn push_or_give_back(&mut self, batch: RecordBatch) -> Option<Vec<RecordBatch>> {
        let fits = self.hold.grow((self.cost)(batch_bytes(&batch), batch.num_rows()));
        self.batches.push(batch);
        (!fits).then(|| std::mem::take(&mut self.batches))
    }

    pub fn finish(self) -> Result<Spooled> {
        Ok(match self.has_spilled {
            true => Spooled::File(self.file.finish()?),
            false => Spooled::Memory(self.batches, self.hold),
        })
    }
}

impl Spooled {
    pub fn into_batches(self) -> Batches {
        match self {
            Self::Memory(batches, hold) => holding(Box::new(batches.into_iter().map(Ok)), hold),
            Self::File(file) => file.read(),
        }
    }
}

/// Keeps `held` for as long as the batches.
pub(super) fn holding(batches: Batches, held: impl Send + 'static) -> Batches {
    Box::new(batches.inspect(move |_| {
        let _ = &held;
    }))
}

impl Splitter {
    /// `depth` is that of the piece that the rows come from, or else zero.
    pub fn new(workspace: &Workspace, depth: u32) -> Self {
        Self { depth, pieces: (0..1 << PIECE_BITS).map(|_| workspace.writer()).collect() }
    }

    pub fn push(&mut self, batch: RecordBatch, keys: &[ArrayRef]) -> Result<()> {
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(keys, &RandomState::with_seed(SEED), &mut hashes)?;
        let mut positions = vec![Vec::new(); self.pieces.len()];
        for (hash, row) in hashes.into_iter().zip(0..) {
            // Each depth reads other bits.
            let bits = hash.wrapping_mul(SEED | 1).rotate_left(self.depth * PIECE_BITS);
            positions[(bits >> (u64::BITS - PIECE_BITS)) as usize].push(row);
        }
        let rows = Rows::from(batch);
        for (piece, positions) in self.pieces.iter_mut().zip(positions) {
            if !positions.is_empty() {
                piece.push(&rows.take(positions)?.batch)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<Piece>> {
        let piece = |file: BatchWriter| Ok(Piece { file: file.finish()?, depth: self.depth + 1 });
        self.pieces.into_iter().map(piece).collect()
    }
}

impl Piece {
    pub(super) fn rows(&self) -> usize {
        self.file.rows
    }

    pub fn read(&self) -> Batches {
        let mut batches = self.file.read().fuse();
        let mut gather = move || {
            let (mut gathered, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while rows < BATCH_ROWS / 2
                && bytes < GATHERED_BYTES
                && let Some(batch) = batches.next().transpose()?
            {
                (rows, bytes) = (rows + batch.num_rows(), bytes + batch_bytes(&batch));
                gathered.push(batch);
            }
            let whole = |first: &RecordBatch| concat_batches(first.schema_ref(), &gathered);
            Ok(gathered.first().map(whole).transpose()?)
        };
        Box::new(std::iter::from_fn(move || gather().transpose()))
    }
}
