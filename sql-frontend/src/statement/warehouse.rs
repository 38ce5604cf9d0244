//! The options of a warehouse.

use std::time::Duration;

use bytesize::ByteSize;
use tidewell_types::{Code, Error, Result, suggest};

use super::Options;

pub const MAX_WORKERS: usize = 256;
const MIN_MEMORY: ByteSize = ByteSize::mb(64);
const MAX_ADDRESSES: usize = 256;

/// The names of each size. The first has one worker, and each next has twice as many, up to
/// [`MAX_WORKERS`].
const SIZES: [&[&str]; 10] = [
    &["XSMALL"],
    &["SMALL"],
    &["MEDIUM"],
    &["LARGE"],
    &["XLARGE"],
    &["XXLARGE", "X2LARGE", "2XLARGE"],
    &["XXXLARGE", "X3LARGE", "3XLARGE"],
    &["X4LARGE", "4XLARGE"],
    &["X5LARGE", "5XLARGE"],
    &["X6LARGE", "6XLARGE"],
];

/// ClickZetta's option names, each with the name that it is stored under.
const SPELLINGS: [(&str, &str); 5] = [
    ("VCLUSTER_SIZE", "WAREHOUSE_SIZE"),
    ("VCLUSTER_TYPE", "WAREHOUSE_TYPE"),
    ("AUTO_SUSPEND_IN_SECOND", "AUTO_SUSPEND"),
    ("MIN_REPLICAS", "MIN_CLUSTER_COUNT"),
    ("MAX_REPLICAS", "MAX_CLUSTER_COUNT"),
];

const EFFECTIVE: [&str; 7] = [
    "WORKERS",
    "WAREHOUSE_SIZE",
    "ADDRESSES",
    "MEMORY_LIMIT",
    "AUTO_SUSPEND",
    "AUTO_RESUME",
    "INITIALLY_SUSPENDED",
];

#[derive(Clone, Default)]
pub struct WarehouseOptions {
    pub size: WarehouseSize,
    pub auto_suspend: Option<Duration>,
    pub stays_suspended: bool,
    pub is_initially_suspended: bool,
    pub cluster_counts: [Option<u64>; 2],
}

/// The resources of a warehouse. A value that is not given is left to the process that runs the
/// workers.
#[derive(Clone, Default, PartialEq)]
pub struct WarehouseSize {
    /// The addresses of its worker processes. With none, its workers are threads of the server.
    pub addresses: Vec<String>,
    /// Workers for each process. `memory_limit` is also for each process.
    pub workers: Option<usize>,
    pub memory_limit: Option<u64>,
}

impl WarehouseOptions {
    /// Options that are accepted and stored, but have no effect.
    pub const RECORDED: [&str; 4] =
        ["MIN_CLUSTER_COUNT", "MAX_CLUSTER_COUNT", "SCALING_POLICY", "WAREHOUSE_TYPE"];

    /// The two options that set the size. Setting either replaces the other.
    pub const OF_SIZE: [&str; 2] = ["WORKERS", "WAREHOUSE_SIZE"];

    pub fn new(options: &Options) -> Result<Self> {
        let mut all = Self::default();
        options.iter().try_for_each(|(name, values)| all.set(name, values))?;
        match all.cluster_counts {
            [Some(least), Some(most)] if least > most => {
                Err(invalid("MIN_CLUSTER_COUNT cannot be more than MAX_CLUSTER_COUNT".to_owned()))
            }
            _ => Ok(all),
        }
    }

    /// The name that an option is kept under.
    pub(crate) fn name(written: &str) -> Result<&'static str> {
        let canonical = EFFECTIVE.into_iter().chain(Self::RECORDED).map(|name| (name, name));
        let known = canonical.chain(SPELLINGS);
        let found = known.clone().find(|(spelling, _)| *spelling == written);
        found.map(|(_, name)| name).ok_or_else(|| {
            Error::unsupported(format!("option {written} of a warehouse"))
                .with_hint(suggest(written, known.map(|(spelling, _)| spelling)))
        })
    }

    pub(crate) fn set(&mut self, name: &str, values: &[String]) -> Result<()> {
        let value = match values {
            _ if name == "ADDRESSES" => {
                return addresses(values).map(|all| self.size.addresses = all);
            }
            [value] => value.to_uppercase(),
            _ => return Err(invalid(format!("{name} takes exactly one value"))),
        };
        let expected = |what: &str| invalid(format!("{name} must be {what}, not '{}'", values[0]));
        let count = value.parse::<usize>().ok().filter(|count| (1..=MAX_WORKERS).contains(count));
        let whole =
            || count.ok_or_else(|| expected(&format!("a whole number from 1 to {MAX_WORKERS}")));
        let truth = || value.to_lowercase().parse::<bool>().map_err(|_| expected("TRUE or FALSE"));
        match name {
            "WORKERS" => self.size.workers = Some(whole()?),
            "WAREHOUSE_SIZE" => {
                let step =
                    SIZES.iter().position(|names| names.contains(&value.replace('-', "").as_str()));
                let workers = count.or(step.map(|step| MAX_WORKERS.min(1 << step)));
                let sizes = "XSMALL, SMALL, MEDIUM, LARGE, XLARGE, X2LARGE to X6LARGE, or a number of workers";
                self.size.workers = Some(workers.ok_or_else(|| expected(sizes))?)
            }
            "MEMORY_LIMIT" => {
                let bytes = value.parse::<ByteSize>().ok().filter(|size| *size >= MIN_MEMORY);
                let sizes =
                    format!("a size such as '8GB', and at least {}", MIN_MEMORY.display().si());
                self.size.memory_limit = Some(bytes.ok_or_else(|| expected(&sizes))?.0)
            }
            "AUTO_SUSPEND" if ["NULL", "0", "-1"].contains(&value.as_str()) => {}
            "AUTO_SUSPEND" => {
                let seconds: u32 =
                    value.parse().map_err(|_| expected("a whole number of seconds, or NULL"))?;
                self.auto_suspend = Some(Duration::from_secs(seconds.into()))
            }
            "AUTO_RESUME" => self.stays_suspended = !truth()?,
            "INITIALLY_SUSPENDED" => self.is_initially_suspended = truth()?,
            "MIN_CLUSTER_COUNT" => self.cluster_counts[0] = Some(whole()? as u64),
            "MAX_CLUSTER_COUNT" => self.cluster_counts[1] = Some(whole()? as u64),
            _ => {}
        }
        Ok(())
    }
}

fn addresses(values: &[String]) -> Result<Vec<String>> {
    if !(1..=MAX_ADDRESSES).contains(&values.len()) {
        return Err(invalid(format!("ADDRESSES takes 1 to {MAX_ADDRESSES} addresses")));
    }
    for (position, address) in values.iter().enumerate() {
        let is_host = |host: &str| {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
        };
        let is_valid = |(host, port): (&str, &str)| {
            is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0)
        };
        if !address.rsplit_once(':').is_some_and(is_valid) {
            return Err(invalid(format!("'{address}' is not an address such as 'host-a:7481'")));
        } else if values[..position].contains(address) {
            return Err(invalid(format!("ADDRESSES has '{address}' twice")));
        }
    }
    Ok(values.to_vec())
}

fn invalid(message: String) -> Error {
    Error::new(Code::InvalidOption, message)
}
