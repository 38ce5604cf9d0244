//! `tidewell bench`. Every benchmark syncs its commits, and checks its result once the clock has stopped.

mod capture;
mod change;
mod cluster;
mod http;
mod iot;
mod isolation;
#[cfg_attr(not(feature = "kafka"), path = "kafka_left_out.rs")]
mod kafka;
mod lag;
mod latency;
mod measure;
mod merge;
mod nexmark;
mod process;
mod report;
mod restart;
mod soak;
mod spill;
mod state;
mod tpch;

use super::Failure;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Load sensor readings as JSON and keep a query over them fresh
    Iot(iot::Arguments),
    /// Time a windowed rollup from acknowledgement to visible, and lookups in it
    Latency(latency::Arguments),
    /// Compare the cost of a one-row change on a small table and on a large one
    Change(change::Arguments),
    /// Measure the index that ten joins share
    State(state::Arguments),
    /// Keep the Nexmark queries fresh
    Nexmark(nexmark::Arguments),
    /// Build the TPC-H queries, and refresh them after a small change
    Tpch(tpch::Arguments),
    /// Keep many dynamic tables within their lags, and then leave them idle
    Lag(lag::Arguments),
    /// Merge a thousand changed rows into a large table with a primary key
    Merge(merge::Arguments),
    /// Kill a server that has loaded a hundred million readings, and time its return
    Restart(restart::Arguments),
    /// Build and refresh a join whose state is several times the memory limit
    Spill(spill::Arguments),
    /// Run a mixed load for half an hour, and see whether memory and files level off
    Soak(soak::Arguments),
    /// Follow a PostgreSQL table that changes quickly
    Capture(capture::Arguments),
    /// Build a large join on one, two and three worker processes
    Cluster(cluster::Arguments),
    /// Watch the lag of a small table while another warehouse builds a large join
    Isolation(isolation::Arguments),
}

pub fn run(benchmark: &Benchmark) -> Result<(), Failure> {
    if cfg!(debug_assertions) {
        eprintln!("This build is not optimised; measure one made with --release.");
    }
    match benchmark {
        Benchmark::Iot(arguments) => iot::run(arguments),
        Benchmark::Latency(arguments) => latency::run(arguments),
        Benchmark::Change(arguments) => change::run(arguments),
        Benchmark::State(arguments) => state::run(arguments),
        Benchmark::Nexmark(arguments) => nexmark::run(arguments),
        Benchmark::Tpch(arguments) => tpch::run(arguments),
        Benchmark::Lag(arguments) => lag::run(arguments),
        Benchmark::Merge(arguments) => merge::run(arguments),
        Benchmark::Restart(arguments) => restart::run(arguments),
        Benchmark::Spill(arguments) => spill::run(arguments),
        Benchmark::Soak(arguments) => soak::run(arguments),
        Benchmark::Capture(arguments) => capture::run(arguments),
        Benchmark::Cluster(arguments) => cluster::run(arguments),
        Benchmark::Isolation(arguments) => isolation::run(arguments),
    }
}
