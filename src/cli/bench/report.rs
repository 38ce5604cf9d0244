//! Prints results, each a list of named figures: as a table, or as a line of JSON for each.

use std::io::{self, Write};

use serde_json::Value;

use crate::cli::Failure;
use crate::cli::print::table;

/// One result, as names and values.
pub type Figures = Vec<(&'static str, Value)>;

/// The flag that chooses how results are printed.
#[derive(clap::Args)]
pub struct Report {
    /// Print a line of JSON for each result
    #[arg(long)]
    json: bool,
}

impl Report {
    /// Writes the results to standard output.
    pub fn print(&self, results: &[Figures]) -> Result<(), Failure> {
        let text = match results {
            _ if self.json => {
                let line =
                    |figures: &Figures| figures.iter().cloned().collect::<Value>().to_string();
                results.iter().map(line).collect::<Vec<_>>().join("\n")
            }
            [] => return Ok(()),
            [only] => table(
                ["figure", "value"],
                only.iter().map(|(name, value)| vec![name.replace('_', " "), shown(value)]),
            )
            .to_string(),
            [first, ..] => {
                let names: Vec<String> =
                    first.iter().map(|(name, _)| name.replace('_', " ")).collect();
                let rows = results
                    .iter()
                    .map(|figures| figures.iter().map(|(_, value)| shown(value)).collect());
                table(names.iter().map(String::as_str), rows).to_string()
            }
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.2}", number.as_f64().unwrap_or_default())
        }
        Value::Null => "NULL".to_owned(),
        other => other.to_string(),
    }
}
