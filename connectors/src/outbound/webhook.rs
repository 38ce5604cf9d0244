//! A message as a POST. In a template it is escaped for the body's type, so it stays text.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::HeaderValue;
use ureq::http::header::CONTENT_TYPE;

use super::IsCancelled;
use super::http::{self, Request};
use crate::Error;
use crate::options::OptionReader;

const PLACEHOLDER: &str = "SNOWFLAKE_WEBHOOK_MESSAGE";

pub struct Webhook {
    request: Request,
    template: Option<String>,
}

impl Webhook {
    pub(super) fn new(given: &mut OptionReader) -> Result<Self, Error> {
        let url = http::url("WEBHOOK_URL", &given.required("WEBHOOK_URL")?)?;
        let headers = http::headers(given.pairs("WEBHOOK_HEADERS")?)?;
        let template = given.text("WEBHOOK_BODY_TEMPLATE")?;
        if template.as_ref().is_some_and(|template| !template.contains(PLACEHOLDER)) {
            return Err(Error::InvalidOption(format!(
                "WEBHOOK_BODY_TEMPLATE must have {PLACEHOLDER} in it"
            )));
        }
        Ok(Self { request: Request { url, headers, body: None }, template })
    }

    pub(super) fn send(&self, message: &str, is_cancelled: IsCancelled) -> Result<(), Error> {
        let mut request = self.request.clone();
        let whole = self.template.as_deref().unwrap_or(message);
        let is_json =
            serde_json::from_str::<serde::de::IgnoredAny>(&whole.replace(PLACEHOLDER, "0")).is_ok();
        let usual = if is_json { "application/json" } else { "text/plain; charset=utf-8" };
        let media_type =
            request.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(usual));
        let media_type = media_type.to_str().unwrap_or_default().to_lowercase();
        let body = match &self.template {
            None => message.to_owned(),
            Some(template) if is_json || media_type.contains("json") => {
                json_filled(template, message)
            }
            Some(template) => template.replace(PLACEHOLDER, &escaped(message, &media_type)),
        };
        request.body = Some(body.into());
        let reply = request.send(is_cancelled)?;
        if (200..300).contains(&reply.status) { Ok(()) } else { Err(request.refused(&reply)) }
    }
}

/// Outside a string, the message is one value: the JSON that it is, or else a string.
fn json_filled(template: &str, message: &str) -> String {
    let quoted = serde_json::Value::from(message).to_string();
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(message).is_ok();
    let (mut body, mut is_in_string) = (String::new(), false);
    for (number, piece) in template.split(PLACEHOLDER).enumerate() {
        body += match (number, is_in_string) {
            (0, _) => "",
            (_, true) => &quoted[1..quoted.len() - 1],
            _ if is_json => message,
            _ => &quoted,
        };
        body += piece;
        is_in_string ^= piece.replace(r"\\", "").replace(r#"\""#, "").matches('"').count() % 2 == 1;
    }
    body
}

fn escaped(message: &str, media_type: &str) -> String {
    if media_type.contains("urlencoded") {
        utf8_percent_encode(message, NON_ALPHANUMERIC).to_string()
    } else if media_type.contains("xml") || media_type.contains("html") {
        let entities =
            [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
        entities
            .iter()
            .fold(message.to_owned(), |text, (plain, entity)| text.replace(plain, entity))
    } else {
        message.to_owned()
    }
}
