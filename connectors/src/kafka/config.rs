//! The options of `KAFKA(...)`.

use crate::decode::MessageDecoder;
use crate::options::{invalid, single};
use crate::{Decoder, Error, Options};

#[derive(Clone, Debug)]
pub struct KafkaConfig {
    pub brokers: String,
    pub topic: String,
    pub start: KafkaStart,
}

/// Where a reader starts when no offsets are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaStart {
    Earliest,
    Latest,
}

impl KafkaConfig {
    pub fn from_options(options: &Options) -> Result<Self, Error> {
        if let Some(key) =
            options.keys().find(|key| !["BROKERS", "TOPIC", "START"].contains(&key.as_str()))
        {
            return Err(Error::UnsupportedOption(format!(
                "Kafka option {key} is not supported; the options are BROKERS, TOPIC and START"
            )));
        }
        let get = |key| options.get(key).map(|values| single(key, values)).transpose();
        let required = |key, example| match get(key)?.map(str::trim) {
            None | Some("") => Err(Error::InvalidOption(format!(
                "Kafka option {key} is missing; add {key} => '{example}'"
            ))),
            Some(value) => Ok(value),
        };
        let brokers = required("BROKERS", "host:9092")?;
        if brokers.contains(char::is_control) {
            return Err(invalid("BROKERS", brokers, "host:port pairs separated by commas"));
        }
        let topic = required("TOPIC", "name")?;
        if topic.len() > 249
            || !topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        {
            return Err(invalid("TOPIC", topic, "one name of letters, digits, '.', '_' and '-'"));
        }
        let start = match get("START")? {
            None => KafkaStart::Earliest,
            Some(value) if value.eq_ignore_ascii_case("earliest") => KafkaStart::Earliest,
            Some(value) if value.eq_ignore_ascii_case("latest") => KafkaStart::Latest,
            Some(value) => return Err(invalid("START", value, "'earliest' or 'latest'")),
        };
        Ok(Self { brokers: brokers.to_owned(), topic: topic.to_owned(), start })
    }

    /// Checks, without connecting, that the decoder's format can be read from messages.
    pub fn check_format(decoder: &Decoder) -> Result<(), Error> {
        MessageDecoder::new(decoder).map(drop)
    }
}
