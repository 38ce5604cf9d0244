//! `tidewell bench`.

mod iot;
mod lag;
mod merge;

use super::Failure;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Load sensor readings from JSON files and keep a query over them fresh
    Iot(iot::Arguments),
    /// Keep many dynamic tables within their lags, and then leave them idle
    Lag(lag::Arguments),
    /// Merge a thousand changed rows into a large table with a primary key
    Merge(merge::Arguments),
}

pub fn run(benchmark: &Benchmark) -> Result<(), Failure> {
    if cfg!(debug_assertions) {
        eprintln!("This build is not optimised; measure one made with --release.");
    }
    match benchmark {
        Benchmark::Iot(arguments) => iot::run(arguments),
        Benchmark::Lag(arguments) => lag::run(arguments),
        Benchmark::Merge(arguments) => merge::run(arguments),
    }
}
