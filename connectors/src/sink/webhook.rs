//! A POST for each part of a batch, in order.

use serde_json::json;

use super::chunk::{RowImages, members, request_name};
use super::{Chunk, Destination, Shape, Span, Target};
use crate::Error;
use crate::databases::listed;
use crate::options::OptionReader;
use crate::outbound::http::{self, Request};

struct Webhook {
    request: Request,
    shape: Shape,
    parts_sent: u64,
    /// A part is held back until it is known whether it is the last of its batch.
    unsent: Vec<RowImages>,
}

pub(super) fn destination(given: &mut OptionReader) -> Result<Destination, Error> {
    let url = http::url("URL", &given.required("URL")?)?;
    let mut headers = http::headers([("content-type".to_owned(), "application/json".to_owned())])?;
    headers.extend(http::headers(given.pairs("HEADERS")?)?);
    let request = Request { url, headers, body: None };
    let open = move |shape| {
        Ok(Webhook { request: request.clone(), shape, parts_sent: 0, unsent: Vec::new() })
    };
    Ok(Destination { needs_key: false, ..Destination::of(open) })
}

impl Webhook {
    fn send(&mut self, span: Span, is_last: bool) -> Result<(), Error> {
        let changes =
            listed(self.unsent.drain(..).map(|images| format!("{{{}}}", members(&images))), ",");
        let body = format!(
            r#"{{"table":{},"since":{},"frontier":{},"part":{},"is_last":{is_last},"changes":[{changes}]}}"#,
            json!(self.shape.table.join(".")),
            span.since,
            span.frontier,
            self.parts_sent,
        );
        let key = request_name(&self.shape, span, body.as_bytes());
        self.request.headers.extend(http::headers([("idempotency-key".to_owned(), key)])?);
        self.parts_sent = if is_last { 0 } else { self.parts_sent + 1 };
        self.request.post(body.into_bytes()).map(drop)
    }
}

impl Target for Webhook {
    fn write(&mut self, span: Span, chunk: &Chunk) -> Result<(), Error> {
        if !self.unsent.is_empty() {
            self.send(span, false)?;
        }
        self.unsent = chunk.images()?;
        Ok(())
    }

    fn commit(&mut self, span: Span) -> Result<(), Error> {
        self.send(span, true)
    }
}
