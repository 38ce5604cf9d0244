//! Made-up sensor readings as JSON Lines files, for the demo and the benchmarks.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use chrono::{NaiveDateTime, Timelike};
use rand::prelude::*;

/// A seeded generator of readings.
pub struct Feed {
    devices: u32,
    sites: u32,
    random: StdRng,
}

impl Feed {
    /// The devices are spread evenly over the sites.
    pub fn new(devices: u32, sites: u32) -> Self {
        Self { devices, sites, random: StdRng::seed_from_u64(0) }
    }

    /// The same devices, with other readings.
    pub fn reseeded(self, seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), ..self }
    }

    /// Writes `devices/devices.json`, and makes the folder `readings`.
    pub fn prepare(&self, root: &Path) -> io::Result<()> {
        fs::create_dir_all(root.join("devices"))?;
        fs::create_dir_all(root.join("readings"))?;
        let line = |device| {
            format!(
                "{{\"device_id\":\"dev-{device:06}\",\"site\":\"site-{:03}\"}}\n",
                device % self.sites
            )
        };
        fs::write(
            root.join("devices/devices.json"),
            (0..self.devices).map(line).collect::<String>(),
        )
    }

    /// Writes file `number` of `readings`, with rows spread evenly over `span` from `start`.
    pub fn write(
        &mut self,
        root: &Path,
        number: u64,
        rows: u32,
        start: NaiveDateTime,
        span: Duration,
    ) -> io::Result<()> {
        let unfinished = root.join("readings/next.tmp");
        let mut out = BufWriter::new(File::create(&unfinished)?);
        self.write_to(&mut out, rows, start, span)?;
        out.flush()?;
        fs::rename(unfinished, root.join(format!("readings/{number:06}.json")))
    }

    /// Writes lines of readings, spread evenly over `span` from `start`.
    pub fn write_to(
        &mut self,
        out: &mut impl Write,
        rows: u32,
        start: NaiveDateTime,
        span: Duration,
    ) -> io::Result<()> {
        // Formatting times and floats would take longer than the engine does to read them.
        let mut second = (None, String::new());
        for row in 0..rows {
            let (random, time) = (&mut self.random, start + span * row / rows);
            if second.0 != time.with_nanosecond(0) {
                second = (time.with_nanosecond(0), time.format("%Y-%m-%d %H:%M:%S").to_string());
            }
            let device = random.random_range(0..self.devices);
            let temperature: u32 = (0..3).map(|_| random.random_range(100..1300)).sum();
            let (humidity, battery) = (random.random_range(200..950), random.random_range(0..=100));
            writeln!(
                out,
                "{{\"device_id\":\"dev-{device:06}\",\"event_ts\":\"{}.{:06}\",\
                 \"temperature\":{}.{:02},\"humidity\":{}.{},\"battery\":{battery}}}",
                second.1,
                time.nanosecond() / 1000,
                temperature / 100,
                temperature % 100,
                humidity / 10,
                humidity % 10,
            )?;
        }
        Ok(())
    }
}

/// The statements that make the feed's two tables, and a stage over `root`.
pub fn tables(root: &Path) -> io::Result<String> {
    Ok(include_str!("../../examples/iot/tables.sql").replace("file:///tmp/iot", &url(root)?))
}

/// A folder's URL, which is safe between quotes.
pub fn url(folder: &Path) -> io::Result<String> {
    let path = folder.canonicalize()?.display().to_string();
    Ok(format!("file://{}", path.replace('%', "%25").replace('\'', "%27").replace('\\', "%5C")))
}
