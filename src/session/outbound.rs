//! Integrations in use: external functions, mail and webhooks.

use std::sync::Arc;

use serde_json::{Map, Value};
use tidewell_connectors::outbound::{Api, Channel, ExternalFunction, Message, Notifier};
use tidewell_sql::functions::Remote;
use tidewell_sql::statement::{IntegrationKind, ObjectKind, Options, Privilege};
use tidewell_storage::activity::Activity;
use tidewell_types::{Code, Error, Result};

use super::Session;
use super::inspect::Given;
use crate::catalog::{Definition, Object, Objects, Path};

fn integration<'a>(
    objects: &'a Objects,
    name: &str,
    wanted: IntegrationKind,
) -> Result<(&'a Object, &'a Options)> {
    let object = objects.require(&Path::Integration(name.to_lowercase()))?;
    match &object.definition {
        Definition::Integration { kind, options } if *kind == wanted => Ok((object, options)),
        _ => Err(Error::new(
            Code::WrongObjectKind,
            format!("{object} is not of the kind {}", wanted.keyword()),
        )),
    }
}

pub(super) fn notifier(objects: &Objects, name: &str) -> Result<Notifier> {
    Ok(Notifier::from_options(integration(objects, name, IntegrationKind::Notification)?.1)?)
}

pub(super) fn notify(
    objects: &Objects,
    name: &str,
    message: &Message,
    activity: &Activity,
) -> Result<()> {
    let sent = notifier(objects, name)?.send(message, &|| activity.check().is_err());
    sent.or_else(|error| {
        activity
            .check()
            .and(Err(Error::from(error).within(format!("integration {}", name.to_lowercase()))))
    })
}

/// Fails if its options make no sense. Gives a notice if it will not do all that they suggest.
pub(super) fn check_integration(
    kind: IntegrationKind,
    options: &Options,
) -> Result<Option<String>> {
    let unsigned =
        "requests are not signed with a cloud's identity; API_KEY sends an x-api-key header";
    Ok(match kind {
        IntegrationKind::Api => {
            Api::from_options(options)?.names_identity.then(|| unsigned.to_owned())
        }
        IntegrationKind::Notification => Notifier::from_options(options).map(|_| None)?,
        IntegrationKind::Storage => crate::ingest::check_storage(options).map(|()| None)?,
    })
}

impl Session {
    /// Its address is checked at each use, since its integration can change.
    pub(super) fn remote(&self, object: &Object, objects: &Objects) -> Result<Remote> {
        let Definition::Function { function, .. } = &object.definition else {
            unreachable!("it was found as one")
        };
        let external = function.external.as_ref().expect("only an external function is called");
        let (owner, options) = integration(objects, &external.integration, IntegrationKind::Api)?;
        let api = Api::from_options(options)?;
        let parameters: Vec<String> =
            function.parameters.iter().map(|(name, of)| format!("{name} {of}")).collect();
        let described = [
            object.path.name().to_owned(),
            format!("({})", parameters.join(", ")),
            function.returns.to_string(),
        ];
        let client = ExternalFunction::new(
            &api,
            &function.body,
            described.map(|text| text.to_uppercase()),
            &external.headers,
            external.max_batch_rows,
            self.query_id.map(|id| id.to_string()).unwrap_or_default(),
        );
        let client = client.map_err(|error| Error::from(error).within(owner))?;
        let disabled = match (api.is_enabled, self.services.is_idle) {
            (false, _) => Some(Error::new(Code::Forbidden, format!("{owner} has ENABLED = FALSE"))),
            (_, true) => {
                Some(Error::new(Code::Unsupported, "a dry run calls no external function"))
            }
            _ => None,
        };
        let (activity, subject) = (self.activity.clone(), object.to_string());
        let call = move |rows: &[&str]| {
            let call = || {
                client
                    .call(rows, &|| activity.check().is_err())
                    .or_else(|error| activity.check().and(Err(error.into())))
            };
            disabled
                .clone()
                .map_or_else(|| crate::query::blocking(call), Err)
                .map_err(|error| error.within(&subject))
        };
        Ok(Remote::new(object.path.to_string(), Arc::new(call)))
    }

    pub(super) fn send_email(&self, given: &Given) -> Result<()> {
        let objects = self.services.catalog.objects();
        let is_email = |name: &str| {
            notifier(&objects, name).map(|own| matches!(own.channel, Channel::Email(_)))
        };
        let all = objects
            .iter()
            .filter(|object| object.kind() == ObjectKind::Integration)
            .map(|object| object.path.name());
        let name = match (
            given.text("integration")?,
            &all.filter(|name| is_email(name).unwrap_or(false)).collect::<Vec<_>>()[..],
        ) {
            (Some(name), _) if is_email(&name)? => name,
            (Some(name), _) => {
                return Err(Error::new(
                    Code::WrongObjectKind,
                    format!("integration {name} does not have TYPE = EMAIL"),
                ));
            }
            (None, [only]) => (*only).to_owned(),
            (None, some) => {
                let hint = if some.is_empty() {
                    "CREATE NOTIFICATION INTEGRATION name TYPE = EMAIL SMTP_HOST = '...'"
                } else {
                    "write SYSTEM$SEND_EMAIL(integration, recipients, subject, body)"
                };
                let message =
                    format!("no integration is named, and {} have TYPE = EMAIL", some.len());
                return Err(Error::new(Code::UndefinedObject, message).with_hint(hint.to_owned()));
            }
        };
        let is_html = match given.text("mime_type")?.as_deref() {
            None | Some("text/plain") => false,
            Some("text/html") => true,
            Some(other) => {
                return Err(Error::new(
                    Code::InvalidOption,
                    format!("the MIME type must be text/plain or text/html, not {other}"),
                ));
            }
        };
        let recipients = given.text("recipients")?.unwrap_or_default();
        let recipients = recipients
            .split(',')
            .filter(|address| !address.trim().is_empty())
            .map(str::to_owned)
            .collect();
        let message = Message {
            body: given.required("body")?,
            is_html,
            subject: given.text("subject")?,
            recipients,
        };
        self.send(&objects, &name, &message)
    }

    fn send(&self, objects: &Objects, name: &str, message: &Message) -> Result<()> {
        self.rights(objects).require(
            integration(objects, name, IntegrationKind::Notification)?.0,
            Privilege::Usage,
        )?;
        notify(objects, name, message, &self.activity)
    }

    /// Takes what the functions of SNOWFLAKE.NOTIFICATION give, or a plain text and a plain name.
    pub(super) fn send_notification(&self, given: &Given) -> Result<String> {
        let (text, targets) = (given.required("message")?, given.required("integration")?);
        let is_typed = |bodies: &Map<String, Value>| bodies.keys().all(|key| key.contains('/'));
        let bodies = members(&text).filter(is_typed).unwrap_or_default();
        let objects = self.services.catalog.objects();
        let targets = members(&targets).unwrap_or_else(|| Map::from_iter([(targets, Value::Null)]));
        if targets.is_empty() {
            return Err(Error::new(Code::InvalidOption, "the notification names no integration"));
        }
        for (name, config) in targets {
            let media_types = match notifier(&objects, &name)?.channel {
                Channel::Email(_) => ["text/html", "text/plain", "application/json"],
                Channel::Webhook(_) => ["application/json", "text/plain", "text/html"],
            };
            let chosen = media_types
                .into_iter()
                .find_map(|media_type| Some((media_type, plain(bodies.get(media_type)?))));
            let (media_type, body) = chosen.unwrap_or_else(|| ("text/plain", text.clone()));
            let mut options = config.as_object().into_iter().flat_map(Map::keys);
            if let Some(other) =
                options.find(|option| !["subject", "toAddress"].contains(&option.as_str()))
            {
                return Err(Error::unsupported(format!("{other} in a notification")));
            }
            let addresses = &config["toAddress"];
            let addresses =
                addresses.as_array().map_or(std::slice::from_ref(addresses), Vec::as_slice);
            let message = Message {
                body,
                is_html: media_type == "text/html",
                subject: config.get("subject").map(plain),
                recipients: addresses
                    .iter()
                    .filter(|address| !address.is_null())
                    .map(plain)
                    .collect(),
            };
            self.send(&objects, &name, &message)?;
        }
        Ok("Enqueued notifications".to_owned())
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Of a JSON object, or of all the objects in an array, which may each be in a string.
fn members(text: &str) -> Option<Map<String, Value>> {
    match serde_json::from_str(text).ok()? {
        Value::Object(members) => Some(members),
        Value::Array(items) => items
            .iter()
            .map(|item| serde_json::from_str::<Map<_, _>>(&plain(item)).ok())
            .collect::<Option<Vec<_>>>()
            .map(|all| all.into_iter().flatten().collect()),
        _ => None,
    }
}
