//! A table with a UNIQUE KEY in Apache Doris, through Stream Load.

use std::time::Duration;

use serde_json::Value;
use ureq::http::Method;

use super::chunk::{objects, request_name};
use super::place::web_server;
use super::{Chunk, Destination, Place, Shape, Span, Target};
use crate::Error;
use crate::options::OptionReader;
use crate::outbound::http::{self, Request};

const DELETE_SIGN: &str = "__DORIS_DELETE_SIGN__";
const HEADERS: [(&str, &str); 7] = [
    ("expect", "100-continue"),
    ("format", "json"),
    ("read_json_by_line", "true"),
    ("hidden_columns", DELETE_SIGN),
    ("strict_mode", "true"),
    ("max_filter_ratio", "0"),
    ("timezone", "+00:00"),
];

struct Table {
    load: Request,
    shape: Shape,
}

pub(super) fn destination(given: &mut OptionReader) -> Result<Destination, Error> {
    let url = http::url("URL", &given.required("URL")?)?;
    let (database, table) = (given.required("DATABASE")?, given.required("TABLE")?);
    let folder = format!("{}/{database}", web_server(&url));
    let place = Some(Place::new("Doris", "table", [folder], &table));
    let url = http::below(&url, &["api", &database, &table, "_stream_load"]);
    let login = http::basic_login(given)?.ok_or_else(|| given.missing("USER"))?;
    let headers = HEADERS.into_iter().chain([("authorization", &*login)]);
    let load = Request {
        url,
        headers: http::headers(headers.map(|(name, value)| (name.to_owned(), value.to_owned())))?,
        body: None,
    };
    let open = move |shape| Ok(Table { load: load.clone(), shape });
    // Each load makes a version, and Doris wants few large ones.
    Ok(Destination {
        place,
        interval: Duration::from_secs(1),
        chunk_rows: 100_000,
        ..Destination::of(open)
    })
}

impl Target for Table {
    fn write(&mut self, span: Span, chunk: &Chunk) -> Result<(), Error> {
        let sign = u8::from(chunk.is_deletion);
        let signed = |row: String| format!("{{\"{DELETE_SIGN}\":{sign},{}\n", &row[1..]);
        let body = String::from_iter(objects(&chunk.rows)?.into_iter().map(signed)).into_bytes();
        let label = http::headers([("label".to_owned(), request_name(&self.shape, span, &body))])?;
        let mut request = Request { body: Some(body), ..self.load.clone() };
        request.headers.extend(label);
        let mut reply = request.send_as(Method::PUT)?;
        // A frontend names the backend that takes the load, with the user in the URL.
        if let Some(mut backend) = reply.location.take().filter(|_| reply.status == 307) {
            let _ = (backend.set_username(""), backend.set_password(None));
            request.url = backend;
            reply = request.send_as(Method::PUT)?;
        }
        let answer: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        match [&answer["Status"], &answer["ExistingJobStatus"]].map(Value::as_str) {
            [Some("Success" | "Publish Timeout"), _]
            | [Some("Label Already Exists"), Some("FINISHED")] => Ok(()),
            [Some(status), _] => {
                let details =
                    [&answer["Message"], &answer["ErrorURL"]].into_iter().filter_map(Value::as_str);
                let fact =
                    format!("Doris answered {status}: {}", details.collect::<Vec<_>>().join("; "));
                Err(if status == "Fail" { Error::Refused(fact) } else { Error::Remote(fact) })
            }
            _ => Err(request.refused(&reply)),
        }
    }
}
