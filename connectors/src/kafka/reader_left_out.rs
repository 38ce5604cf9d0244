//! Takes the place of `reader.rs` in a build without the feature `kafka`.

use std::convert::Infallible;
use std::time::Duration;

use super::{KafkaBatch, KafkaConfig, Progress, Reached};
use crate::features::left_out;
use crate::{Decoder, Error};

pub struct KafkaReader(Infallible);

impl KafkaReader {
    pub fn connect(_: &KafkaConfig, _: &Decoder, _: Progress) -> Result<Self, Error> {
        Err(left_out("kafka"))
    }

    pub fn limit(&mut self) -> Result<(), Error> {
        match self.0 {}
    }

    pub fn progress(&self) -> &Progress {
        match self.0 {}
    }

    pub fn reached(&mut self) -> Option<Reached> {
        match self.0 {}
    }

    pub fn tell_group(&self) {
        match self.0 {}
    }

    pub fn poll(&mut self, _: Duration) -> Result<KafkaBatch, Error> {
        match self.0 {}
    }
}
