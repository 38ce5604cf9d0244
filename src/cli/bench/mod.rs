//! `tidewell bench`.

mod iot;
mod lag;

use super::Failure;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Load sensor readings from JSON files and keep a query over them fresh
    Iot(iot::Arguments),
    /// Keep many dynamic tables within their lags, and then leave them idle
    Lag(lag::Arguments),
}

pub fn run(benchmark: &Benchmark) -> Result<(), Failure> {
    if cfg!(debug_assertions) {
        eprintln!("This build is not optimised; measure one made with --release.");
    }
    match benchmark {
        Benchmark::Iot(arguments) => iot::run(arguments),
        Benchmark::Lag(arguments) => lag::run(arguments),
    }
}
