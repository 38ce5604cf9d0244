//! Refuses an input that grows far more than data does when it is decompressed.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Error;

/// Any input may decompress to this size, plus `BYTES_FOR_EACH` times its compressed size.
const FREE_BYTES: u64 = 256 << 20;
const BYTES_FOR_EACH: u64 = 500;

pub(super) fn check(compressed: u64, plain: u64) -> Result<(), Error> {
    if plain <= FREE_BYTES.saturating_add(compressed.saturating_mul(BYTES_FOR_EACH)) {
        return Ok(());
    }
    Err(Error::Malformed(format!(
        "the input decompresses to more than {} MiB and {BYTES_FOR_EACH} times its size; load it uncompressed",
        FREE_BYTES >> 20
    )))
}

pub(super) struct CountingReader<R>(R, Arc<AtomicU64>);

struct BoundedReader<R> {
    plain: CountingReader<R>,
    compressed: Arc<AtomicU64>,
}

pub(super) fn bounded<S: Read, D: Read>(
    source: S,
    decompress: impl FnOnce(CountingReader<S>) -> io::Result<D>,
) -> io::Result<impl Read> {
    let compressed = Arc::<AtomicU64>::default();
    let plain =
        CountingReader(decompress(CountingReader(source, compressed.clone()))?, Arc::default());
    Ok(BoundedReader { plain, compressed })
}

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|count| _ = self.1.fetch_add(*count as u64, Relaxed))
    }
}

impl<R: Read> Read for BoundedReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        check(self.compressed.load(Relaxed), self.plain.1.load(Relaxed))
            .map_err(io::Error::other)?;
        self.plain.read(out)
    }
}
