//! Reads Kafka topics from offsets that the caller stores.
//!
//! The caller commits each batch together with its offsets, which is what makes a load exactly
//! once. So the reader assigns partitions itself, and gives the consumer group its offsets only for
//! monitoring.

mod client;
mod config;
mod progress;
mod reader;
mod survey;

pub use self::config::{KafkaConfig, KafkaStart};
pub(crate) use self::config::{brokers, check_topic, security};
pub use self::progress::Progress;
pub use self::reader::{KafkaBatch, KafkaReader};
pub use self::survey::Reached;
