//! Figures that several benchmarks take.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tidewell::bench_support::{Failure, ScratchEngine};

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// The least of three times.
pub fn fastest(mut time: impl FnMut() -> Result<f64, Failure>) -> Result<f64, Failure> {
    Ok(time()?.min(time()?).min(time()?))
}

/// Runs a race several times, and gives the median of each side.
pub fn medians<const SIDES: usize>(
    runs: u32,
    mut race: impl FnMut() -> Result<[f64; SIDES], Failure>,
) -> Result<[f64; SIDES], Failure> {
    let results = (0..runs).map(|_| race()).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|side| median(results.iter().map(|result| result[side]).collect())))
}

/// The processor time that all threads of this process have used.
pub fn process_cpu() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The size of a dynamic table's state, which includes its rows and the indexes that it shares.
pub fn state_mb(scratch: &mut ScratchEngine, table: &str) -> Result<f64, Failure> {
    scratch.number(&format!(
        "EXPLAIN ANALYZE DYNAMIC TABLE {table} ->> SELECT SUM(state_bytes) / 1e6::DOUBLE FROM $1"
    ))
}
