//! The procedures that send mail and notifications.

use serde_json::{Map, Value};
use tidewell_connectors::outbound::{Channel, Message};
use tidewell_sql::statement::{IntegrationKind, ObjectKind, Privilege};
use tidewell_types::{Code, Error, Result};

use crate::catalog::Objects;
use crate::context::Context;
use crate::engine::outbound::{integration, notifier, notify};
use crate::system_tables::NamedArguments;

pub fn send_email(context: &Context, arguments: &NamedArguments) -> Result<()> {
    let objects = context.services.catalog.objects();
    let is_email = |name: &str| {
        notifier(&objects, name).map(|sender| matches!(sender.channel, Channel::Email(_)))
    };
    let all = objects
        .iter()
        .filter(|object| object.kind() == ObjectKind::Integration)
        .map(|object| object.path.name());
    let name = match (
        arguments.text("integration")?,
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
            let message = format!("no integration is named, and {} have TYPE = EMAIL", some.len());
            return Err(Error::new(Code::UndefinedObject, message).with_hint(hint.to_owned()));
        }
    };
    let is_html = match arguments.text("mime_type")?.as_deref() {
        None | Some("text/plain") => false,
        Some("text/html") => true,
        Some(other) => {
            return Err(Error::new(
                Code::InvalidOption,
                format!("the MIME type must be text/plain or text/html, not {other}"),
            ));
        }
    };
    let recipients = arguments.text("recipients")?.unwrap_or_default();
    let recipients = recipients
        .split(',')
        .filter(|address| !address.trim().is_empty())
        .map(str::to_owned)
        .collect();
    let message = Message {
        body: arguments.required("body")?,
        is_html,
        subject: arguments.text("subject")?,
        recipients,
    };
    send(context, &objects, &name, &message)
}

pub fn send(context: &Context, objects: &Objects, name: &str, message: &Message) -> Result<()> {
    context
        .rights(objects)
        .require(integration(objects, name, IntegrationKind::Notification)?.0, Privilege::Usage)?;
    notify(objects, name, message, &context.activity)
}

/// Takes what the functions of SNOWFLAKE.NOTIFICATION give, or a plain text and a plain name.
pub fn send_notification(context: &Context, arguments: &NamedArguments) -> Result<String> {
    let (text, targets) = (arguments.required("message")?, arguments.required("integration")?);
    let is_typed = |bodies: &Map<String, Value>| bodies.keys().all(|key| key.contains('/'));
    let bodies = members(&text).filter(is_typed).unwrap_or_default();
    let objects = context.services.catalog.objects();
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
        let addresses = addresses.as_array().map_or(std::slice::from_ref(addresses), Vec::as_slice);
        let message = Message {
            body,
            is_html: media_type == "text/html",
            subject: config.get("subject").map(plain),
            recipients: addresses.iter().filter(|address| !address.is_null()).map(plain).collect(),
        };
        send(context, &objects, &name, &message)?;
    }
    Ok("Enqueued notifications".to_owned())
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
