//! File formats and their options.

use crate::options::{boolean, invalid, require, single};
use crate::{Error, Options};

#[derive(Clone, Debug)]
pub enum FileFormat {
    Json(JsonFormat),
    Csv(CsvFormat),
    Parquet,
    /// Arrow IPC, as a stream or a file.
    Arrow,
}

/// JSON Lines, which has no settings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JsonFormat;

/// The settings of delimited text.
#[derive(Clone, Debug)]
pub struct CsvFormat {
    /// Detected when absent.
    pub(crate) delimiter: Option<u8>,
    pub(crate) quote: Option<u8>,
    pub(crate) skip_header: u64,
    pub(crate) parse_header: Option<bool>,
    /// When absent, an unquoted `\N` is NULL.
    pub(crate) null_if: Option<Vec<String>>,
    pub(crate) empty_field_as_null: bool,
    pub(crate) trim_space: bool,
    /// When absent, blank lines are skipped unless records have just one field.
    pub(crate) skip_blank_lines: Option<bool>,
    pub(crate) error_on_column_count_mismatch: bool,
}

impl FileFormat {
    /// Reads the contents of `FILE_FORMAT = (...)`. `TYPE` defaults to CSV.
    pub fn from_options(options: &Options) -> Result<Self, Error> {
        let name = match options.get("TYPE") {
            Some(values) => single("TYPE", values)?.to_ascii_uppercase(),
            None => "CSV".to_owned(),
        };
        let mut format = match name.as_str() {
            "CSV" => Self::Csv(CsvFormat::default()),
            "JSON" => Self::Json(JsonFormat),
            "PARQUET" => Self::Parquet,
            "ARROW" => Self::Arrow,
            _ => {
                return Err(Error::UnsupportedOption(format!(
                    "TYPE = {name} is not supported; use CSV, JSON, PARQUET or ARROW"
                )));
            }
        };
        for (key, values) in options {
            match (key.as_str(), &mut format) {
                ("TYPE", _) => {}
                ("COMPRESSION", _) => require(key, values, &["AUTO", "NONE"])?,
                ("ENCODING", _) => require(key, values, &["UTF8", "UTF-8"])?,
                ("DATE_FORMAT" | "TIME_FORMAT" | "TIMESTAMP_FORMAT", _) => {
                    require(key, values, &["AUTO"])?;
                }
                ("BINARY_FORMAT", _) => require(key, values, &["HEX", "AUTO"])?,
                (_, Self::Csv(csv)) => csv.set(key, values)?,
                _ => return Err(unsupported(key, &name)),
            }
        }
        if let Self::Csv(csv) = &format
            && csv.delimiter.is_some()
            && csv.delimiter == csv.quote
        {
            return Err(Error::InvalidOption(
                "FIELD_DELIMITER and FIELD_OPTIONALLY_ENCLOSED_BY are the same character; \
                 change one"
                    .to_owned(),
            ));
        }
        Ok(format)
    }
}

impl Default for CsvFormat {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: Some(b'"'),
            skip_header: 0,
            parse_header: None,
            null_if: None,
            empty_field_as_null: true,
            trim_space: false,
            skip_blank_lines: None,
            error_on_column_count_mismatch: true,
        }
    }
}

impl CsvFormat {
    fn set(&mut self, key: &str, values: &[String]) -> Result<(), Error> {
        match key {
            "FIELD_DELIMITER" => self.delimiter = Some(character(key, single(key, values)?)?),
            "FIELD_OPTIONALLY_ENCLOSED_BY" => {
                self.quote = match single(key, values)? {
                    value if value.eq_ignore_ascii_case("NONE") => None,
                    value => Some(character(key, value)?),
                };
            }
            "SKIP_HEADER" => {
                let value = single(key, values)?;
                let lines = value.parse();
                self.skip_header = lines.map_err(|_| invalid(key, value, "a number of lines"))?;
            }
            "PARSE_HEADER" => self.parse_header = Some(boolean(key, values)?),
            "NULL_IF" => self.null_if = Some(values.to_vec()),
            "EMPTY_FIELD_AS_NULL" => self.empty_field_as_null = boolean(key, values)?,
            "TRIM_SPACE" => self.trim_space = boolean(key, values)?,
            "SKIP_BLANK_LINES" => self.skip_blank_lines = Some(boolean(key, values)?),
            "ERROR_ON_COLUMN_COUNT_MISMATCH" => {
                self.error_on_column_count_mismatch = boolean(key, values)?;
            }
            _ => return Err(unsupported(key, "CSV")),
        }
        Ok(())
    }
}

fn character(key: &str, value: &str) -> Result<u8, Error> {
    match value.as_bytes() {
        br"\t" => Ok(b'\t'),
        &[byte] if byte != b'\n' && byte != b'\r' => Ok(byte),
        _ => Err(invalid(key, value, "one ASCII character other than a line break")),
    }
}

fn unsupported(key: &str, format: &str) -> Error {
    Error::UnsupportedOption(format!(
        "option {key} is not supported for TYPE = {format}; remove it"
    ))
}
