//! A notification integration: a webhook or a mail server.

use super::IsCancelled;
use super::email::Email;
use super::webhook::Webhook;
use crate::options::{OptionReader, invalid};
use crate::{Error, Options};

pub struct Notifier {
    pub is_enabled: bool,
    pub channel: Channel,
}

pub enum Channel {
    Webhook(Webhook),
    Email(Email),
}

/// A webhook is sent only the body.
#[derive(Clone, Default)]
pub struct Message {
    pub body: String,
    pub is_html: bool,
    pub subject: Option<String>,
    pub recipients: Vec<String>,
}

impl Notifier {
    pub fn from_options(options: &Options) -> Result<Self, Error> {
        let mut given = OptionReader::new("a notification integration", options);
        let (kind, is_enabled) = (given.required("TYPE")?, given.flag("ENABLED")?.unwrap_or(true));
        let channel = match kind.to_uppercase().as_str() {
            "WEBHOOK" => Channel::Webhook(Webhook::new(&mut given)?),
            "EMAIL" => Channel::Email(Email::new(&mut given)?),
            _ => return Err(invalid("TYPE", &kind, "WEBHOOK or EMAIL")),
        };
        given.finish().map(|()| Self { is_enabled, channel })
    }

    pub fn send(&self, message: &Message, is_cancelled: IsCancelled) -> Result<(), Error> {
        match &self.channel {
            _ if !self.is_enabled => Err(Error::Forbidden("it has ENABLED = FALSE".to_owned())),
            Channel::Webhook(webhook) => webhook.send(&message.body, is_cancelled),
            Channel::Email(email) => email.send(message, is_cancelled),
        }
    }
}
