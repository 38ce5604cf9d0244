//! `tidewell-bench state`: ten dynamic tables join the readings by device, and keep them once.

use tidewell::bench_support::{Failure, Report, ScratchEngine, feed, generate, peak_rss_mb};

const TABLES: u32 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    report: Report,
    /// How many files of 50,000 readings
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    files: u32,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut scratch = ScratchEngine::new()?;
    let root = scratch.path().join("feed");
    generate(&root, arguments.files)?;
    scratch.run(&feed::tables(&root)?)?;
    scratch
        .run("COPY INTO readings FROM @feed/readings/ MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE")?;
    let mut builds = Vec::new();
    for number in 0..TABLES {
        let query =
            format!("SELECT readings.* FROM readings JOIN watched_{number} USING (device_id)");
        scratch.run(&format!("CREATE TABLE watched_{number} AS SELECT device_id FROM devices WHERE device_id LIKE '%00{number}'"))?;
        builds.push(scratch.run(&format!(
            "CREATE DYNAMIC TABLE joined_{number} TARGET_LAG = '1 second' AS {query}"
        ))?);
        scratch.check(&format!("joined_{number}"), &query)?;
    }
    let mut of_indexes = |figure: &str| {
        scratch.number(&format!("SHOW INDEXES ON readings ->> SELECT {figure} FROM $1"))
    };
    let [indexes, joins, bytes] =
        [of_indexes("COUNT(*)")?, of_indexes("SUM(joins)")?, of_indexes("SUM(bytes)")?];
    // Every reading has a different time, so this index saves nothing by sharing keys between rows.
    let by_time = scratch.number("CREATE INDEX by_time ON readings (event_ts); SHOW INDEXES ->> SELECT bytes FROM $1 WHERE name = 'by_time'")?;
    let rows = scratch.number("SELECT COUNT(*) FROM readings")?;
    // A string, and four values of eight bytes.
    let value_bytes = scratch.number("SELECT AVG(LENGTH(device_id)) + 4 * 8 FROM readings")?;
    arguments.report.print(&[vec![
        ("indexes_of_readings", (indexes as u64).into()),
        ("joins", (joins as u64).into()),
        ("own_bytes_a_row", value_bytes.into()),
        ("bytes_a_row_by_device", (bytes / rows).into()),
        ("bytes_a_row_by_time", (by_time / rows).into()),
        ("first_build_seconds", builds[0].into()),
        ("last_build_seconds", builds[builds.len() - 1].into()),
        ("peak_rss_mb", peak_rss_mb().into()),
    ]])
}
