//! A message as mail, through an SMTP server.

use std::time::Duration;

use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{SmtpTransport, Transport};

use super::http::is_loopback;
use super::{IsCancelled, Message, interruptible};
use crate::Error;
use crate::options::{OptionReader, invalid};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Email {
    server: SmtpTransport,
    host: String,
    sender: Mailbox,
    allowed: Option<Vec<Mailbox>>,
    default_recipients: Vec<Mailbox>,
    default_subject: String,
}

fn mailboxes(addresses: &[String]) -> Result<Vec<Mailbox>, Error> {
    let mailbox = |address: &String| {
        let parsed =
            address.trim().parse().ok().filter(|_| !address.trim().contains(char::is_control));
        parsed.ok_or_else(|| Error::InvalidOption(format!("{address:?} is not an email address")))
    };
    addresses.iter().map(mailbox).collect()
}

impl Email {
    pub(super) fn new(given: &mut OptionReader) -> Result<Self, Error> {
        let host = given.required("SMTP_HOST")?;
        let is_local = url::Host::parse(&host).is_ok_and(|host| is_loopback(&host));
        let security = given.text("SMTP_SECURITY")?.map(|word| word.to_uppercase());
        let server = match security.as_deref().unwrap_or(if is_local { "NONE" } else { "STARTTLS" })
        {
            "STARTTLS" => SmtpTransport::starttls_relay(&host),
            "TLS" => SmtpTransport::relay(&host),
            "NONE" => Ok(SmtpTransport::builder_dangerous(&host)),
            other => return Err(invalid("SMTP_SECURITY", other, "STARTTLS, TLS or NONE")),
        };
        let mut server =
            server.map_err(|cause| Error::InvalidOption(format!("SMTP_HOST: {cause}")))?;
        if let Some(port) = given.text("SMTP_PORT")? {
            server =
                server.port(port.parse().map_err(|_| invalid("SMTP_PORT", &port, "1 to 65535"))?);
        }
        match (given.text("SMTP_USER")?, given.text("SMTP_PASSWORD")?) {
            (Some(user), Some(password)) => {
                server = server.credentials(Credentials::new(user, password))
            }
            (None, None) => {}
            _ => return Err(given.missing("both SMTP_USER and SMTP_PASSWORD, or neither")),
        }
        let sender = given.text("SENDER")?.unwrap_or_else(|| "tidewell@localhost".to_owned());
        Ok(Self {
            server: server.timeout(Some(TIMEOUT)).build(),
            host,
            sender: mailboxes(&[sender])?.remove(0),
            allowed: given.list("ALLOWED_RECIPIENTS").as_deref().map(mailboxes).transpose()?,
            default_recipients: mailboxes(&given.list("DEFAULT_RECIPIENTS").unwrap_or_default())?,
            default_subject: given
                .text("DEFAULT_SUBJECT")?
                .unwrap_or_else(|| "Tidewell notification".to_owned()),
        })
    }

    pub(super) fn send(&self, message: &Message, is_cancelled: IsCancelled) -> Result<(), Error> {
        let subject = message.subject.as_ref().unwrap_or(&self.default_subject);
        let mut mail = lettre::Message::builder()
            .from(self.sender.clone())
            .subject(subject.replace(char::is_control, " "))
            .header(if message.is_html { ContentType::TEXT_HTML } else { ContentType::TEXT_PLAIN });
        for recipient in self.recipients(message)? {
            mail = mail.to(recipient);
        }
        let mail = mail
            .body(message.body.clone())
            .map_err(|cause| Error::InvalidValue(cause.to_string()))?;
        let (server, host) = (self.server.clone(), self.host.clone());
        interruptible(is_cancelled, move || {
            server
                .send(&mail)
                .map(drop)
                .map_err(|cause| Error::Remote(format!("{host} did not take the mail: {cause}")))
        })
    }

    fn recipients(&self, message: &Message) -> Result<Vec<Mailbox>, Error> {
        let recipients = match &message.recipients[..] {
            [] if self.default_recipients.is_empty() => {
                return Err(Error::InvalidOption(
                    "the mail has no recipient, and there are no DEFAULT_RECIPIENTS".to_owned(),
                ));
            }
            [] => self.default_recipients.clone(),
            given => mailboxes(given)?,
        };
        let is_allowed = |recipient: &Mailbox| {
            let is_same = |mailbox: &Mailbox| {
                mailbox.email.to_string().eq_ignore_ascii_case(recipient.email.as_ref())
            };
            self.allowed.as_ref().is_none_or(|allowed| allowed.iter().any(is_same))
        };
        match recipients.iter().find(|recipient| !is_allowed(recipient)) {
            Some(other) => Err(Error::Forbidden(format!(
                "{} is not among its ALLOWED_RECIPIENTS",
                other.email
            ))),
            None => Ok(recipients),
        }
    }
}
