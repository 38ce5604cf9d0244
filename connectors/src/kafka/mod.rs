//! Reads a Kafka topic from offsets that the caller stores.
//!
//! The caller commits each batch together with its offsets, which is what makes a load exactly
//! once. So the reader assigns partitions itself, and keeps no position at the brokers.

mod client;
mod config;
mod reader;

pub use self::config::{KafkaConfig, KafkaStart};
pub use self::reader::{KafkaBatch, KafkaReader};
