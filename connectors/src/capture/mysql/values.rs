//! A value as text. A query knows its columns' types, but the binlog has only their bytes.

use encoding_rs::{Encoding, UTF_8};
use mysql::Value;

use crate::capture::{Cell, Kind, decimal};

#[derive(Clone, PartialEq)]
pub enum ValueFormat {
    Plain,
    /// An integer of this many bits. The binlog need not say whether it is signed.
    Unsigned(u32),
    Signed(u32),
    Bits,
    Year,
    Date,
    /// The binlog has seconds since 1970.
    Instant,
    Text(&'static Encoding),
    /// The binlog leaves out the zeros that pad it to this length.
    Bytes(usize),
    Enum(Vec<String>),
    Set(Vec<String>),
}

impl ValueFormat {
    /// `None` for a type that cannot be read.
    pub fn new(
        base: &str,
        declared: &str,
        charset: Option<&str>,
        size: i64,
        scale: i64,
    ) -> Option<(Kind, Self)> {
        let integer = |bits| match declared.contains("unsigned") {
            true => {
                (if bits == 64 { Kind::Decimal(20, 0) } else { Kind::Int }, Self::Unsigned(bits))
            }
            false => (Kind::Int, Self::Signed(bits)),
        };
        Some(match base {
            // The catalog has a question mark for each character of four bytes.
            "enum" | "set" if charset == Some("utf8mb4") && declared.contains('?') => return None,
            "enum" => (Kind::Text, Self::Enum(labels(declared))),
            "set" => (Kind::Text, Self::Set(labels(declared))),
            // MariaDB marks compressed columns and old formats of times so.
            _ if declared.contains("/*") => return None,
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "decimal" => (decimal(size, scale), Self::Plain),
            "float" | "double" => (Kind::Double, Self::Plain),
            "bit" => (if size < 64 { Kind::Int } else { Kind::Decimal(20, 0) }, Self::Bits),
            "year" => (Kind::Int, Self::Year),
            "date" => (Kind::Date, Self::Date),
            "time" => (Kind::Time, Self::Plain),
            "datetime" => (Kind::Timestamp, Self::Plain),
            "timestamp" => (Kind::Instant, Self::Instant),
            "json" => (Kind::Json, Self::Plain),
            "binary" => (Kind::Binary, Self::Bytes(size as usize)),
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                (Kind::Binary, Self::Bytes(0))
            }
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                (Kind::Text, Self::Text(encoding(charset?)?))
            }
            _ => return None,
        })
    }

    /// A query's text is in the connection's character set, and has the labels of an ENUM or a SET.
    pub fn in_a_query(&self) -> Self {
        match self {
            Self::Text(_) | Self::Enum(_) | Self::Set(_) => Self::Plain,
            other => other.clone(),
        }
    }

    pub fn cell(&self, value: Value) -> Cell {
        let unsigned = |bytes: &mut dyn Iterator<Item = &u8>| {
            bytes.fold(0_u64, |sum, byte| sum << 8 | u64::from(*byte))
        };
        Cell::Text(match (self, value) {
            (_, Value::NULL) => return Cell::Null,
            (Self::Unsigned(bits), Value::Int(number)) => {
                (number as u64 & u64::MAX >> (64 - bits)).to_string()
            }
            (Self::Signed(bits), Value::Int(number)) => {
                (number << (64 - bits) >> (64 - bits)).to_string()
            }
            (Self::Enum(labels), Value::Int(number)) => {
                labels.get((number as usize).wrapping_sub(1)).cloned().unwrap_or_default()
            }
            (Self::Set(labels), Value::Bytes(bytes)) => {
                let members = unsigned(&mut bytes.iter().rev());
                let present =
                    labels.iter().zip(0..64).filter(|(_, place)| members >> place & 1 == 1);
                present.map(|(label, _)| label.as_str()).collect::<Vec<_>>().join(",")
            }
            (Self::Bits, Value::Bytes(bytes)) => unsigned(&mut bytes.iter()).to_string(),
            // The zero year is counted from 1900 like any other.
            (Self::Year, Value::Bytes(bytes)) if bytes == b"1900" => "0".to_owned(),
            (Self::Instant, Value::Int(seconds)) => instant(&seconds.to_string()),
            (Self::Instant, Value::Bytes(bytes)) => instant(&String::from_utf8_lossy(&bytes)),
            (Self::Bytes(length), Value::Bytes(mut bytes)) => {
                bytes.resize(bytes.len().max(*length), 0);
                hex::encode(bytes)
            }
            (Self::Text(encoding), Value::Bytes(bytes)) => {
                encoding.decode_without_bom_handling(&bytes).0.into_owned()
            }
            (_, Value::Bytes(bytes)) => String::from_utf8_lossy(&bytes).into_owned(),
            (_, Value::Int(number)) => number.to_string(),
            (_, Value::UInt(number)) => number.to_string(),
            (_, Value::Float(number)) => format!("{number:?}"),
            (_, Value::Double(number)) => format!("{number:?}"),
            (Self::Date, Value::Date(year, month, day, ..)) => {
                format!("{year:04}-{month:02}-{day:02}")
            }
            (_, Value::Date(year, month, day, hour, minute, second, micros)) => {
                format!(
                    "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}"
                )
            }
            (_, Value::Time(is_negative, days, hours, minute, second, micros)) => {
                let (sign, hours) =
                    (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
                format!("{sign}{hours:02}:{minute:02}:{second:02}.{micros:06}")
            }
        })
    }
}

fn instant(text: &str) -> String {
    let (seconds, micros) = text.split_once('.').unwrap_or((text, "000000"));
    // Seconds after 2038 can come as a negative number, and 0 is the zero date.
    let seconds = seconds
        .parse::<i64>()
        .ok()
        .map(|seconds| i64::from(seconds as u32))
        .filter(|seconds| *seconds > 0);
    let time = seconds.and_then(|seconds| chrono::DateTime::from_timestamp(seconds, 0));
    format!(
        "{}.{micros}",
        time.map_or("0000-00-00 00:00:00".to_owned(), |time| time.naive_utc().to_string())
    )
}

fn encoding(charset: &str) -> Option<&'static Encoding> {
    match charset {
        "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => Some(UTF_8),
        "utf16" | "ucs2" => Some(encoding_rs::UTF_16BE),
        "latin1" | "latin2" | "cp1250" | "cp1251" | "gbk" | "gb2312" | "gb18030" | "big5"
        | "sjis" => Encoding::for_label(charset.as_bytes()),
        _ => None,
    }
}

/// Those in `enum('a','it''s')`.
fn labels(declared: &str) -> Vec<String> {
    let (mut labels, mut open, mut rest) =
        (Vec::new(), None::<String>, declared.chars().peekable());
    while let Some(each) = rest.next() {
        match (&mut open, each) {
            (None, '\'') => open = Some(String::new()),
            (None, _) => {}
            (Some(_), '\'') if rest.next_if_eq(&'\'').is_none() => labels.extend(open.take()),
            (Some(label), '\\') => label.extend(rest.next().map(|escaped| match escaped {
                'n' => '\n',
                'r' => '\r',
                '0' => '\0',
                other => other,
            })),
            (Some(label), _) => label.push(each),
        }
    }
    labels
}
