//! `tidewell-bench nexmark`: the auction queries of `benches/nexmark`, one at a time.
//!
//! The events are loaded from JSON files a step at a time, each followed by a refresh, and all of that is timed.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use serde_json::{Value, json};
use tidewell::bench_support::{Failure, Figures, Report, ScratchEngine, feed};

use crate::measure::state_mb;

const TABLES: &str = include_str!("../nexmark/tables.sql");
const LOAD: &str = include_str!("../nexmark/load.sql");
const QUERIES: &str = include_str!("../nexmark/queries.sql");
const FIRST_EVENT_MILLIS: u64 = 1_767_225_600_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many events: people, auctions and bids, as 1 to 3 to 46
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(500..))]
    events: u64,
    /// How many events come between two refreshes
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(50..))]
    step: u64,
    /// The queries to run [default: all]
    #[arg(long, value_name = "N", num_args = 1.., value_parser = clap::value_parser!(u8).range(0..=22))]
    query: Vec<u8>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let feed = tempfile::Builder::new().prefix("tidewell-feed-").tempdir()?;
    let steps = arguments.events.div_ceil(arguments.step);
    generate(feed.path(), steps, arguments.step)?;
    let queries = (0..).zip(QUERIES.split_terminator(";\n"));
    let chosen = queries
        .filter(|(number, _)| arguments.query.is_empty() || arguments.query.contains(number));
    let results = chosen.map(|(number, query)| {
        measure(feed.path(), steps, arguments.step, &format!("q{number}"), query)
    });
    arguments.report.print(&results.collect::<Result<Vec<_>, _>>()?)
}

fn measure(
    feed: &Path,
    steps: u64,
    events_a_step: u64,
    name: &str,
    query: &str,
) -> Result<Figures, Failure> {
    eprintln!("Running {name}.");
    let mut scratch = ScratchEngine::new()?;
    scratch.run(&format!(
        "CREATE STAGE events URL = '{}' FILE_FORMAT = (TYPE = JSON); {TABLES}",
        feed::url(feed)?
    ))?;
    scratch.run(&format!(
        "CREATE DYNAMIC TABLE {name} TARGET_LAG = '1 day' REFRESH_MODE = INCREMENTAL AS {query}"
    ))?;
    let (mut loading, mut refreshing) = (0.0, 0.0);
    for step in 0..steps {
        loading += scratch.run(&LOAD.replace("STEP", &step.to_string()))?;
        refreshing += scratch.run(&format!("ALTER DYNAMIC TABLE {name} REFRESH"))?;
    }
    Ok(vec![
        ("query", name.into()),
        (
            "events_per_second",
            (((steps * events_a_step) as f64 / (loading + refreshing)) as u64).into(),
        ),
        ("load_seconds", loading.into()),
        ("refresh_seconds", refreshing.into()),
        ("state_mb", state_mb(&mut scratch, name)?.into()),
        ("rows", scratch.check(name, query)?.into()),
    ])
}

fn generate(root: &Path, steps: u64, events_a_step: u64) -> Result<(), Failure> {
    let mut events =
        EventGenerator::new(NexmarkConfig { base_time: FIRST_EVENT_MILLIS, ..Default::default() });
    for step in 0..steps {
        let create =
            |table| File::create(root.join(format!("{table}-{step}.json"))).map(BufWriter::new);
        let mut files = [create("person")?, create("auction")?, create("bid")?];
        for (file, record) in events.by_ref().take(events_a_step as usize).map(record) {
            writeln!(files[file], "{record}")?;
        }
        files.iter_mut().try_for_each(Write::flush)?;
    }
    Ok(())
}

/// The index of the event's table, and its record.
fn record(event: Event) -> (usize, Value) {
    let time = |millis: u64| {
        let time = chrono::DateTime::from_timestamp_millis(millis as i64).unwrap_or_default();
        time.format("%Y-%m-%d %H:%M:%S%.3f").to_string()
    };
    match event {
        Event::Person(person) => (
            0,
            json!({
                "id": person.id, "name": person.name, "email_address": person.email_address, "credit_card": person.credit_card,
                "city": person.city, "state": person.state, "date_time": time(person.date_time), "extra": person.extra,
            }),
        ),
        Event::Auction(auction) => (
            1,
            json!({
                "id": auction.id, "item_name": auction.item_name, "description": auction.description, "initial_bid": auction.initial_bid,
                "reserve": auction.reserve, "date_time": time(auction.date_time), "expires": time(auction.expires), "seller": auction.seller,
                "category": auction.category, "extra": auction.extra,
            }),
        ),
        Event::Bid(bid) => (
            2,
            json!({
                "auction": bid.auction, "bidder": bid.bidder, "price": bid.price, "channel": bid.channel, "url": bid.url,
                "date_time": time(bid.date_time), "extra": bid.extra,
            }),
        ),
    }
}
