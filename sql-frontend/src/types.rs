//! The types that a column can have, and how each is held in Arrow.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::sql::sqlparser::ast::{self, CharacterLength, ExactNumberInfo, TimezoneInfo};
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, suggest};

pub(crate) const MAX_PRECISION: u8 = 38;
/// A VARIANT is JSON text, in an Arrow type that nothing else uses.
pub(crate) const VARIANT: DataType = DataType::LargeUtf8;
const UTC: &str = "+00:00";
const TYPE_NAMES: &str = "BOOLEAN INT INTEGER BIGINT NUMBER DECIMAL FLOAT DOUBLE VARCHAR STRING \
    TEXT BINARY DATE TIME TIMESTAMP TIMESTAMP_NTZ TIMESTAMP_LTZ TIMESTAMP_TZ VARIANT OBJECT";

/// The catalog stores this enum's serialised form, so variants keep their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Boolean,
    Int,
    Number { precision: u8, scale: u8 },
    Double,
    Varchar { max_chars: Option<u32> },
    Binary,
    Date,
    Time,
    Timestamp,
    TimestampLtz,
    Variant,
    Object,
    Array,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    pub nullable: bool,
}

/// Every field is nullable: NOT NULL is checked where rows are written.
pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    let fields = columns.iter().map(|c| Field::new(&c.name, c.column_type.arrow_type(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl ColumnType {
    pub const TEXT: Self = Self::Varchar { max_chars: None };

    pub fn arrow_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Number { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Double => DataType::Float64,
            Self::Varchar { .. } => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Variant | Self::Object | Self::Array => VARIANT,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampLtz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        }
    }

    /// The column type that holds values of an expression's type, if there is one.
    pub fn holding(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int64 => Self::Int,
            DataType::Float64 => Self::Double,
            &DataType::Decimal128(precision, scale) => {
                Self::Number { precision, scale: scale as u8 }
            }
            DataType::Null | DataType::Utf8 => Self::TEXT,
            &VARIANT => Self::Variant,
            DataType::Binary => Self::Binary,
            DataType::Date32 => Self::Date,
            DataType::Time64(_) => Self::Time,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::TimestampLtz,
            _ => return None,
        })
    }

    /// The first byte of the JSON of an OBJECT or an ARRAY.
    pub fn opening(self) -> Option<u8> {
        match self {
            Self::Object => Some(b'{'),
            Self::Array => Some(b'['),
            _ => None,
        }
    }

    /// Whether `wider` holds every value of this type unchanged.
    pub fn widens_to(self, wider: Self) -> bool {
        const INT_DIGITS: u8 = 19;
        match (self, wider) {
            (Self::Varchar { max_chars: from }, Self::Varchar { max_chars: to }) => {
                to.is_none_or(|to| from.is_some_and(|from| from <= to))
            }
            (Self::Int, Self::Number { precision, scale }) => precision - scale >= INT_DIGITS,
            (Self::Number { precision: p, scale: s }, Self::Number { precision, scale }) => {
                scale >= s && precision - scale >= p - s
            }
            (Self::Date, Self::Timestamp) | (Self::Object | Self::Array, Self::Variant) => true,
            _ => self == wider,
        }
    }

    pub fn max_chars(self) -> Option<u32> {
        match self {
            Self::Varchar { max_chars } => max_chars,
            _ => None,
        }
    }

    pub(crate) fn from_sql(sql_type: &ast::DataType) -> Result<Self> {
        use ast::DataType as Sql;
        Ok(match sql_type {
            Sql::Boolean | Sql::Bool => Self::Boolean,
            Sql::TinyInt(_) | Sql::SmallInt(_) | Sql::Int(_) | Sql::Integer(_) => Self::Int,
            Sql::BigInt(_) | Sql::Int2(_) | Sql::Int4(_) | Sql::Int8(_) => Self::Int,
            Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => match *digits {
                ExactNumberInfo::None => number(MAX_PRECISION.into(), 0)?,
                ExactNumberInfo::Precision(precision) => number(precision, 0)?,
                ExactNumberInfo::PrecisionAndScale(precision, scale) => number(precision, scale)?,
            },
            Sql::Float(_) | Sql::Float4 | Sql::Float8 | Sql::Real => Self::Double,
            Sql::Double(_) | Sql::DoublePrecision => Self::Double,
            Sql::Char(None) | Sql::Character(None) => varchar(1)?,
            Sql::Varchar(length)
            | Sql::Nvarchar(length)
            | Sql::Char(length)
            | Sql::Character(length)
            | Sql::CharVarying(length)
            | Sql::CharacterVarying(length) => match length {
                Some(CharacterLength::IntegerLength { length, .. }) => varchar(*length)?,
                _ => Self::TEXT,
            },
            Sql::String(Some(length)) => varchar(*length)?,
            Sql::String(None) | Sql::Text | Sql::Uuid => Self::TEXT,
            Sql::Binary(None) | Sql::Varbinary(None) | Sql::Bytea => Self::Binary,
            Sql::Date => Self::Date,
            Sql::Array(ast::ArrayElemTypeDef::None) => Self::Array,
            Sql::JSON | Sql::JSONB => Self::Variant,
            Sql::Time(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                in_microseconds(Self::Time, *digits)?
            }
            Sql::Timestamp(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone)
            | Sql::TimestampNtz(digits)
            | Sql::Datetime(digits) => in_microseconds(Self::Timestamp, *digits)?,
            Sql::Timestamp(digits, _) => in_microseconds(Self::TimestampLtz, *digits)?,
            Sql::Custom(name, arguments) => custom(&name.to_string().to_uppercase(), arguments)?,
            other => return Err(Error::unsupported(format!("type {other}"))),
        })
    }
}

/// How a message names the type of an expression.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match (data_type, ColumnType::holding(data_type)) {
        (DataType::Null, _) => "NULL".to_owned(),
        (DataType::Interval(_) | DataType::Duration(_), _) => "INTERVAL".to_owned(),
        (_, Some(column_type)) => column_type.to_string(),
        (other, None) => other.to_string(),
    }
}

fn custom(name: &str, arguments: &[String]) -> Result<ColumnType> {
    let numbers: Option<Vec<u32>> = arguments.iter().map(|text| text.parse().ok()).collect();
    let first = numbers.as_ref().and_then(|numbers| numbers.first()).map(|first| u64::from(*first));
    match (name, numbers.as_deref()) {
        ("NUMBER", Some([] | [_])) => number(first.unwrap_or(MAX_PRECISION.into()), 0),
        ("NUMBER", Some(&[precision, scale])) => number(precision.into(), scale.into()),
        ("BYTEINT", Some([])) => Ok(ColumnType::Int),
        ("TIMESTAMPNTZ", Some([] | [_])) => in_microseconds(ColumnType::Timestamp, first),
        ("TIMESTAMP_LTZ" | "TIMESTAMPLTZ" | "TIMESTAMP_TZ", Some([] | [_])) => {
            in_microseconds(ColumnType::TimestampLtz, first)
        }
        ("VARIANT", Some([])) => Ok(ColumnType::Variant),
        ("OBJECT", Some([])) => Ok(ColumnType::Object),
        _ => Err(Error::new(Code::UndefinedObject, format!("type {name} does not exist"))
            .with_hint(suggest(name, TYPE_NAMES.split_whitespace()))),
    }
}

pub(crate) fn number(precision: u64, scale: i64) -> Result<ColumnType> {
    if !(1..=MAX_PRECISION.into()).contains(&precision) || !(0..=precision as i64).contains(&scale)
    {
        return Err(Error::new(
            Code::InvalidOption,
            format!("NUMBER({precision},{scale}) is invalid"),
        )
        .with_hint("the precision is 1 to 38, and the scale 0 to the precision".to_owned()));
    }
    Ok(ColumnType::Number { precision: precision as u8, scale: scale as u8 })
}

fn varchar(length: u64) -> Result<ColumnType> {
    match u32::try_from(length) {
        Ok(length @ 1..) => Ok(ColumnType::Varchar { max_chars: Some(length) }),
        _ => Err(Error::new(Code::InvalidOption, format!("VARCHAR({length}) is invalid"))),
    }
}

/// Asking for fewer digits than are kept would change values, so it is refused, not ignored.
fn in_microseconds(column_type: ColumnType, digits: Option<u64>) -> Result<ColumnType> {
    match digits {
        None | Some(6..=9) => Ok(column_type),
        Some(digits) => Err(Error::unsupported(format!("{column_type}({digits})"))
            .with_hint(format!("write {column_type}, which keeps microseconds"))),
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => out.write_str("BOOLEAN"),
            Self::Int => out.write_str("INT"),
            Self::Number { precision, scale } => write!(out, "NUMBER({precision},{scale})"),
            Self::Double => out.write_str("DOUBLE"),
            Self::Varchar { max_chars: None } => out.write_str("VARCHAR"),
            Self::Varchar { max_chars: Some(length) } => write!(out, "VARCHAR({length})"),
            Self::Binary => out.write_str("BINARY"),
            Self::Variant => out.write_str("VARIANT"),
            Self::Object => out.write_str("OBJECT"),
            Self::Array => out.write_str("ARRAY"),
            Self::Date => out.write_str("DATE"),
            Self::Time => out.write_str("TIME"),
            Self::Timestamp => out.write_str("TIMESTAMP"),
            Self::TimestampLtz => out.write_str("TIMESTAMP_LTZ"),
        }
    }
}
