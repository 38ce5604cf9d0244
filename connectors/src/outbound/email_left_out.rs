//! Takes the place of `email.rs` in a build without the feature `email`.

use std::convert::Infallible;

use super::{IsCancelled, Message};
use crate::Error;
use crate::features::left_out;
use crate::options::OptionReader;

pub struct Email(Infallible);

impl Email {
    pub(super) fn new(_: &mut OptionReader) -> Result<Self, Error> {
        Err(left_out("email"))
    }

    pub(super) fn send(&self, _: &Message, _: IsCancelled) -> Result<(), Error> {
        match self.0 {}
    }
}
