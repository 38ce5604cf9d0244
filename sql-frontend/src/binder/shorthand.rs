//! Functions that are short for other SQL.

use arrow::datatypes::DataType;
use tidewell_types::{ColumnType, Result};

use super::call::convert;
use super::{Binder, invalid};
use crate::functions::{NOW, date_part_name};
use crate::scalar::{Comparison, Scalar, unify};

/// Names, the number of arguments, and the SQL, in which the arguments are `a`, `b` and so on.
const DEFINITIONS: &[(&str, usize, &str)] = &[
    ("iff if", 3, "CASE WHEN a THEN b ELSE c END"),
    ("nvl ifnull", 2, "COALESCE(a, b)"),
    ("nvl2", 3, "CASE WHEN a IS NULL THEN c ELSE b END"),
    ("nullif", 2, "CASE WHEN a = b THEN NULL ELSE a END"),
    ("zeroifnull", 1, "COALESCE(a, 0)"),
    ("nullifzero", 1, "NULLIF(a, 0)"),
    ("equal_null", 2, "a IS NOT DISTINCT FROM b"),
    ("div0", 2, "CASE WHEN b = 0 THEN a * 0 ELSE a / b END"),
    ("div0null", 2, "DIV0(a, COALESCE(b, 0))"),
    ("mod", 2, "a % b"),
    ("square", 1, "a::DOUBLE * a::DOUBLE"),
    ("sign", 1, "CASE WHEN a > 0 THEN 1 WHEN a < 0 THEN -1 WHEN a = 0 THEN 0 END"),
    ("uniform", 3, "a + ABS(c % (b - a + 1))"),
    (
        "width_bucket",
        4,
        "CASE WHEN a < b THEN 0 WHEN a >= c THEN d + 1 ELSE FLOOR((a - b)::DOUBLE * d / (c - b))::INT + 1 END",
    ),
    ("booland", 2, "a AND b"),
    ("boolor", 2, "a OR b"),
    ("boolnot", 1, "NOT a"),
    ("boolxor", 2, "a::BOOLEAN <> b::BOOLEAN"),
    ("space", 1, "REPEAT(' ', a)"),
    ("instr", 2, "POSITION(b, a)"),
    ("insert", 4, "LEFT(a, b - 1) || d || SUBSTR(a, b + c)"),
    ("bit_length", 1, "OCTET_LENGTH(a) * 8"),
    ("sha2 sha2_hex", 1, "SHA2(a, 256)"),
    ("current_date", 0, "CURRENT_TIMESTAMP()::DATE"),
    ("current_time", 0, "CURRENT_TIMESTAMP()::TIME"),
    ("sysdate", 0, "CURRENT_TIMESTAMP()::TIMESTAMP"),
    (
        "add_months",
        2,
        "IFF(a::DATE = LAST_DAY(a), DATEADD(day, -1, DATEADD(month, b, DATEADD(day, 1, a))), DATEADD(month, b, a))",
    ),
    (
        "months_between",
        2,
        "DATEDIFF(month, b, a) + IFF(DAY(a) = DAY(b) OR a::DATE = LAST_DAY(a) AND b::DATE = LAST_DAY(b), 0, (DAY(a) - DAY(b)) / 31)",
    ),
    (
        "next_day",
        2,
        "a::DATE + ((DECODE(LOWER(LEFT(b, 2)), 'su', 0, 'mo', 1, 'tu', 2, 'we', 3, 'th', 4, 'fr', 5, 'sa', 6) - DAYOFWEEK(a) + 6) % 7 + 1)",
    ),
    ("as_integer", 1, "IFF(IS_INTEGER(a), a, NULL)::INT"),
    ("as_varchar as_char", 1, "IFF(IS_VARCHAR(a), a, NULL)::VARCHAR"),
    ("as_boolean", 1, "IFF(IS_BOOLEAN(a), a, NULL)::BOOLEAN"),
    ("as_double as_real", 1, "IFF(TYPEOF(a) IN ('INTEGER', 'DECIMAL', 'DOUBLE'), a, NULL)::DOUBLE"),
    ("as_array", 1, "IFF(IS_ARRAY(a), a, NULL)"),
    ("as_object", 1, "IFF(IS_OBJECT(a), a, NULL)"),
    ("dayname", 1, "TO_CHAR(a::TIMESTAMP, 'DY')"),
    ("monthname", 1, "TO_CHAR(a::TIMESTAMP, 'MON')"),
    ("convert_timezone", 2, "CONVERT_TIMEZONE('UTC', a, b)"),
    ("to_variant", 1, "a::VARIANT"),
    ("to_boolean", 1, "a::BOOLEAN"),
    ("try_to_boolean", 1, "TRY_CAST(a AS BOOLEAN)"),
    ("to_double", 1, "a::DOUBLE"),
    ("try_to_double", 1, "TRY_CAST(a AS DOUBLE)"),
    ("to_binary hex_decode_binary", 1, "a::BINARY"),
    ("to_char to_varchar", 1, "a::VARCHAR"),
    ("json_extract_path_text", 2, "GET_PATH(PARSE_JSON(a), b)::VARCHAR"),
    ("strip_null_value", 1, "IFF(IS_NULL_VALUE(a), NULL, a)"),
    ("is_null_value", 1, "TYPEOF(a) = 'NULL_VALUE'"),
    ("is_array", 1, "TYPEOF(a) = 'ARRAY'"),
    ("is_object", 1, "TYPEOF(a) = 'OBJECT'"),
    ("is_boolean", 1, "TYPEOF(a) = 'BOOLEAN'"),
    ("is_integer", 1, "TYPEOF(a) = 'INTEGER'"),
    ("is_varchar is_char", 1, "TYPEOF(a) = 'VARCHAR'"),
    ("snowflake.notification.text_plain", 1, "TO_JSON(OBJECT_CONSTRUCT('text/plain', a))"),
    ("snowflake.notification.text_html", 1, "TO_JSON(OBJECT_CONSTRUCT('text/html', a))"),
    (
        "snowflake.notification.application_json",
        1,
        "TO_JSON(OBJECT_CONSTRUCT('application/json', a))",
    ),
    ("snowflake.notification.integration", 1, "TO_JSON(OBJECT_CONSTRUCT(a, OBJECT_CONSTRUCT()))"),
    (
        "snowflake.notification.email_integration_config",
        3,
        "TO_JSON(OBJECT_CONSTRUCT(a, OBJECT_CONSTRUCT('subject', b, 'toAddress', c)))",
    ),
    (
        "snowflake.notification.sanitize_webhook_content",
        1,
        "REPLACE(a, 'SNOWFLAKE_WEBHOOK_SECRET', 'REDACTED')",
    ),
];

const DATE_PARTS: &str = "year quarter month week weekofyear weekiso day dayofmonth dayofweek dayofweekiso dayofyear \
    yearofweek yearofweekiso hour minute second";
const TO_TIMES: &str = "date to_date try_to_date time to_time try_to_time to_timestamp try_to_timestamp to_timestamp_ntz \
    try_to_timestamp_ntz to_timestamp_ltz try_to_timestamp_ltz to_timestamp_tz try_to_timestamp_tz";
const TO_NUMBERS: &str =
    "to_number to_decimal to_numeric try_to_number try_to_decimal try_to_numeric";
const OTHERS: &str = "coalesce decode greatest least greatest_ignore_nulls least_ignore_nulls datediff timediff \
    timestampdiff current_timestamp localtimestamp now getdate systimestamp seq4 seq8";

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    DEFINITIONS
        .iter()
        .map(|(names, ..)| *names)
        .chain([DATE_PARTS, TO_TIMES, TO_NUMBERS, OTHERS])
        .flat_map(str::split_whitespace)
}

impl Binder<'_> {
    /// `None` if no shorthand has this name and takes these arguments.
    pub(super) fn shorthand(&mut self, name: &str, arguments: &[Scalar]) -> Result<Option<Scalar>> {
        let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
        if let Some((.., text)) = DEFINITIONS
            .iter()
            .find(|(names, count, _)| *count == arguments.len() && is_among(names))
        {
            return self.expand(text, arguments.to_vec()).map(Some);
        }
        let cast = if name.starts_with("try_") { Scalar::try_cast } else { Scalar::cast };
        Ok(Some(match (name, arguments) {
            ("current_timestamp" | "localtimestamp" | "now" | "getdate" | "systimestamp", []) => {
                Scalar::named(NOW, Vec::new(), ColumnType::TimestampLtz.arrow_type())
            }
            ("coalesce", [_, ..]) => Scalar::coalesce(arguments.to_vec())?,
            ("decode", [value, cases @ ..]) if cases.len() > 1 => {
                let pairs = cases.chunks_exact(2);
                let otherwise = pairs.remainder().first().cloned();
                let branches = pairs.map(|pair| {
                    Ok((value.clone().compare(Comparison::Same, pair[0].clone())?, pair[1].clone()))
                });
                Scalar::case(branches.collect::<Result<_>>()?, otherwise)?
            }
            ("greatest" | "least" | "greatest_ignore_nulls" | "least_ignore_nulls", [_, ..]) => {
                extreme(name, arguments)?
            }
            // DATEDIFF becomes a subtraction, so that a comparison with the clock can be rearranged
            // into a clock filter.
            ("datediff" | "timediff" | "timestampdiff", [part, from, to]) => {
                let [from, to] = [from, to]
                    .map(|time| self.call("$units_since_epoch", vec![part.clone(), time.clone()]));
                self.expand("b - a", vec![from?, to?])?
            }
            (_, [time]) if is_among(DATE_PARTS) => {
                self.call("date_part", vec![Scalar::constant(date_part_name(name)?), time.clone()])?
            }
            ("trunc", [time, part]) if time.data_type().is_temporal() => {
                self.call("date_trunc", vec![part.clone(), time.clone()])?
            }
            ("convert_timezone", [_, _, _]) => {
                self.call("$convert_timezone", arguments.to_vec())?
            }
            ("to_char" | "to_varchar", [value, format]) => match value.data_type() {
                DataType::Binary if is_utf8(format) => {
                    self.call("$utf8_text", vec![value.clone()])?
                }
                number if number.is_numeric() => self.call("$format_number", arguments.to_vec())?,
                _ => self.call("$format_time", arguments.to_vec())?,
            },
            ("to_binary", [text, format]) if is_utf8(format) => {
                self.expand("HEX_ENCODE(a)::BINARY", vec![text.clone()])?
            }
            ("sha2" | "sha2_hex", [value, bits]) => {
                let bits = bits.as_integer().filter(|bits| [224, 256, 384, 512].contains(bits));
                let digest = self.call(
                    &format!(
                        "$sha{}",
                        bits.ok_or_else(|| invalid("SHA2 takes 224, 256, 384 or 512 bits"))?
                    ),
                    vec![value.clone()],
                )?;
                self.expand("LOWER(HEX_ENCODE(a))", vec![digest])?
            }
            (_, [value, digits @ ..]) if is_among(TO_NUMBERS) && digits.len() <= 2 => {
                let digits = digits.iter().map(Scalar::as_integer).collect::<Option<Vec<_>>>();
                let digits = digits.ok_or_else(|| {
                    invalid(format!(
                        "{} takes a precision and a scale, not a format",
                        name.to_uppercase()
                    ))
                })?;
                let to = crate::sql_types::number(
                    digits.first().map_or(38, |precision| *precision as u64),
                    digits.get(1).copied().unwrap_or(0),
                )?;
                cast(value.clone(), &to.arrow_type())?
            }
            (_, [value, how @ ..]) if is_among(TO_TIMES) && how.len() <= 1 => {
                let time = self.read_time(name.starts_with("try_"), value.clone(), how.first())?;
                cast(time, &time_type(name).arrow_type())?
            }
            ("seq4" | "seq8", []) => {
                let number = self.look_up(&["$generator".to_owned(), "$n".to_owned()]);
                number.map_err(|_| {
                    invalid("SEQ4 and SEQ8 number the rows of GENERATOR")
                        .with_hint("use ROW_NUMBER() elsewhere".to_owned())
                })?
            }
            _ => return Ok(None),
        }))
    }

    /// `how` is a format for text, or the scale of a count since the epoch.
    fn read_time(
        &mut self,
        is_lenient: bool,
        value: Scalar,
        how: Option<&Scalar>,
    ) -> Result<Scalar> {
        match how {
            Some(scale) if let Some(scale @ 0..=9) = scale.as_integer() => self.expand(
                &format!("(a::NUMBER(38, 6) / {})::TIMESTAMP", 10_i64.pow(scale as u32)),
                vec![convert(value, "number")?],
            ),
            Some(_) if value.data_type().is_temporal() => Ok(value),
            Some(format) => self.call(
                if is_lenient { "$try_parse_time" } else { "$parse_time" },
                vec![value, format.clone()],
            ),
            None => Ok(value),
        }
    }
}

fn is_utf8(format: &Scalar) -> bool {
    format
        .as_text()
        .is_some_and(|format| ["utf-8", "utf8"].contains(&format.to_lowercase().as_str()))
}

fn time_type(function: &str) -> ColumnType {
    match function.rsplit('_').next() {
        Some("date") => ColumnType::Date,
        Some("time") => ColumnType::Time,
        Some("ltz" | "tz") => ColumnType::TimestampLtz,
        _ => ColumnType::Timestamp,
    }
}

/// GREATEST or LEAST, as a CASE that picks the first value that no later one beats.
fn extreme(name: &str, arguments: &[Scalar]) -> Result<Scalar> {
    let (values, mut branches) = (unify(arguments.to_vec())?, Vec::new());
    let how = if name.starts_with("greatest") { Comparison::AtLeast } else { Comparison::AtMost };
    let any_null = Scalar::any(
        values.iter().filter(|_| !name.ends_with("nulls")).map(|value| value.clone().null_test()),
    );
    branches.push((any_null, Scalar::null(&values[0].data_type())));
    for (index, value) in values.iter().enumerate() {
        let beats = |other: &Scalar| {
            Ok(Scalar::any([other.clone().null_test(), value.clone().compare(how, other.clone())?]))
        };
        let beats_rest = values[index + 1..].iter().map(beats).collect::<Result<Vec<_>>>()?;
        branches.push((
            Scalar::all([value.clone().not_null_test()].into_iter().chain(beats_rest)),
            value.clone(),
        ));
    }
    Scalar::case(branches, None)
}
