//! Results as text.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde_json::json;
use serde_json::value::RawValue;
use tidewell_connectors::encode::CsvWriter;

use super::client::SqlResult;

pub const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// A header, then a line a row; NULL is empty
    Csv,
    /// JSON Lines: an object a row
    Json,
}

pub fn write_rows(result: &SqlResult, format: Format, out: &mut impl Write) -> io::Result<()> {
    let names = || result.columns.iter().map(|column| column.name.as_str());
    match format {
        Format::Table => {
            let cells = |row: &Vec<Box<RawValue>>| {
                row.iter().map(|v| text(v).unwrap_or("NULL".into())).collect()
            };
            writeln!(out, "{}", table(names(), result.rows.iter().map(cells)))
        }
        Format::Csv => {
            let (writer, mut lines) = (CsvWriter::for_results(), Vec::new());
            writer.write_record(names().map(Some), &mut lines).map_err(io::Error::other)?;
            for row in &result.rows {
                let fields = Vec::from_iter(row.iter().map(|value| text(value)));
                let fields = fields.iter().map(Option::as_deref);
                writer.write_record(fields, &mut lines).map_err(io::Error::other)?;
            }
            out.write_all(&lines)
        }
        Format::Json => result.rows.iter().try_for_each(|row| {
            let members = names().zip(row).map(|(name, value)| format!("{}:{value}", json!(name)));
            writeln!(out, "{{{}}}", members.collect::<Vec<_>>().join(","))
        }),
    }
}

/// Columns of numbers are aligned right. Control characters are escaped, so that no value can
/// drive the terminal.
pub fn table<'a>(
    names: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Table {
    let printable = |text: &str| -> String {
        let shown = |c: char| {
            if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() }
        };
        text.chars().map(shown).collect()
    };
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(names.into_iter().map(printable));
    let mut is_numeric = vec![true; table.column_count()];
    for row in rows {
        for (is_numeric, cell) in is_numeric.iter_mut().zip(&row) {
            *is_numeric &= cell == "NULL" || cell.parse::<f64>().is_ok();
        }
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (column, _) in table.column_iter_mut().zip(is_numeric).filter(|(_, is_numeric)| *is_numeric)
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

/// `None` for NULL.
pub fn text(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}
