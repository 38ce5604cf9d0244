//! The benchmarks that do not ship with `tidewell`. Each syncs its commits, and checks its result once the
//! clock has stopped.
//!
//! `cargo run --release --bin tidewell-bench -- NAME` runs one.

mod capture;
mod chain;
mod change;
mod clients;
mod cluster;
mod duckdb;
mod everyday;
mod growth;
mod idle;
mod isolation;
mod kafka;
mod kafka_sink;
mod lag;
mod latency;
mod measure;
mod merge;
mod mqtt;
mod nexmark;
mod process;
mod restart;
mod sink;
mod soak;
mod spill;
mod state;
mod tpch;

use std::process::ExitCode;

use clap::Parser;
use tidewell::bench_support::{Failure, run_benchmark};

/// The same allocator as in `tidewell`, so that the figures are those of the product.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure this build of Tidewell on this machine.
#[derive(Parser)]
#[command(name = "tidewell-bench")]
enum Benchmark {
    /// Time a windowed rollup from acknowledgement to visible, and lookups in it
    Latency(latency::Arguments),
    /// Time one row through one dynamic table, and through a chain of a hundred
    Chain(chain::Arguments),
    /// Compare the cost of a one-row change on a small table and on a large one
    Change(change::Arguments),
    /// Measure the index that ten joins share
    State(state::Arguments),
    /// Run, build and refresh everyday queries, beside DuckDB
    Everyday(everyday::Arguments),
    /// Keep the Nexmark queries fresh
    Nexmark(nexmark::Arguments),
    /// Build the TPC-H queries, and refresh them after a small change
    Tpch(tpch::Arguments),
    /// Keep many dynamic tables within their lags, and then leave them idle
    Lag(lag::Arguments),
    /// Create thousands of dynamic tables, and leave them idle with subscribers and connections
    Idle(idle::Arguments),
    /// Merge a thousand changed rows into a large table with a primary key
    Merge(merge::Arguments),
    /// Send small statements over HTTP, from one client and from 32
    Clients(clients::Arguments),
    /// Kill a server that has loaded a hundred million readings, and time its return
    Restart(restart::Arguments),
    /// Compare the files, memory, start-up and a small query of a feed at two ages
    Growth(growth::Arguments),
    /// Build and refresh a join whose state is several times the memory limit
    Spill(spill::Arguments),
    /// Run a mixed load for half an hour, and see whether memory and files level off
    Soak(soak::Arguments),
    /// Follow a PostgreSQL table that changes quickly
    Capture(capture::Arguments),
    /// Read a topic into a rollup, beside a consumer that discards the messages
    Kafka(kafka::Arguments),
    /// Send sensor readings to a Kafka topic, beside a bare transactional producer
    KafkaSink(kafka_sink::Arguments),
    /// Work off a backlog of MQTT messages, beside a bare subscriber
    Mqtt(mqtt::Arguments),
    /// Send a table to a sink's target, and then updates and deletions
    Sink(sink::Arguments),
    /// Build a large join on one, two and three worker processes
    Cluster(cluster::Arguments),
    /// Watch the lag of a small table while another warehouse builds a large join
    Isolation(isolation::Arguments),
}

fn main() -> ExitCode {
    // Benchmarks start this program again as their server and workers, so there is only one program to build.
    if std::env::args_os().nth(1).is_some_and(|command| command == "serve" || command == "worker") {
        return tidewell::run_command_line();
    }
    let benchmark = Benchmark::parse();
    run_benchmark(|| run(&benchmark))
}

fn run(benchmark: &Benchmark) -> Result<(), Failure> {
    match benchmark {
        Benchmark::Latency(arguments) => latency::run(arguments),
        Benchmark::Chain(arguments) => chain::run(arguments),
        Benchmark::Change(arguments) => change::run(arguments),
        Benchmark::State(arguments) => state::run(arguments),
        Benchmark::Everyday(arguments) => everyday::run(arguments),
        Benchmark::Nexmark(arguments) => nexmark::run(arguments),
        Benchmark::Tpch(arguments) => tpch::run(arguments),
        Benchmark::Lag(arguments) => lag::run(arguments),
        Benchmark::Idle(arguments) => idle::run(arguments),
        Benchmark::Merge(arguments) => merge::run(arguments),
        Benchmark::Clients(arguments) => clients::run(arguments),
        Benchmark::Restart(arguments) => restart::run(arguments),
        Benchmark::Growth(arguments) => growth::run(arguments),
        Benchmark::Spill(arguments) => spill::run(arguments),
        Benchmark::Soak(arguments) => soak::run(arguments),
        Benchmark::Capture(arguments) => capture::run(arguments),
        Benchmark::Kafka(arguments) => kafka::run(arguments),
        Benchmark::KafkaSink(arguments) => kafka_sink::run(arguments),
        Benchmark::Mqtt(arguments) => mqtt::run(arguments),
        Benchmark::Sink(arguments) => sink::run(arguments),
        Benchmark::Cluster(arguments) => cluster::run(arguments),
        Benchmark::Isolation(arguments) => isolation::run(arguments),
    }
}
