//! An external function's calls, in Snowflake's batch protocol.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::http::{self, Request};
use super::{Api, IsCancelled, pause};
use crate::Error;

const DEFAULT_BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
const POLL_TIMEOUT: Duration = Duration::from_mins(10);
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(5);

static BATCHES: AtomicU64 = AtomicU64::new(0);
pub struct ExternalFunction {
    request: Request,
    batch_rows: usize,
    query_id: String,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    data: Vec<(usize, Option<&'a RawValue>)>,
}

impl ExternalFunction {
    /// `described` is its name, its signature and its type.
    pub fn new(
        api: &Api,
        url: &str,
        described: [String; 3],
        custom_headers: &[(String, String)],
        batch_rows: Option<usize>,
        query_id: String,
    ) -> Result<Self, Error> {
        let header =
            |name: &str, value: &str| (format!("sf-external-function-{name}"), value.to_owned());
        let mut headers = vec![
            ("content-type".to_owned(), "application/json".to_owned()),
            header("format", "json"),
            header("format-version", "1.0"),
            header("current-query-id", &query_id),
        ];
        for (name, text) in ["name", "signature", "return-type"].into_iter().zip(described) {
            headers.push(header(name, &text.replace(|each: char| !each.is_ascii_graphic(), " ")));
            headers.push(header(&format!("{name}-base64"), &BASE64_STANDARD.encode(text)));
        }
        headers.extend(
            custom_headers.iter().map(|(name, value)| (format!("sf-custom-{name}"), value.clone())),
        );
        headers.extend(api.key.clone().map(|key| ("x-api-key".to_owned(), key)));
        Ok(Self {
            request: Request { url: api.admit(url)?, headers: http::headers(headers)?, body: None },
            batch_rows: batch_rows.unwrap_or(DEFAULT_BATCH_ROWS),
            query_id,
        })
    }

    /// Takes each row's arguments as a JSON array, and gives its value as JSON.
    pub fn call(
        &self,
        mut rows: &[&str],
        is_cancelled: IsCancelled,
    ) -> Result<Vec<Option<String>>, Error> {
        let mut values = Vec::new();
        while !rows.is_empty() {
            let mut bytes = 0;
            let fits = rows.iter().take(self.batch_rows).take_while(|row| {
                bytes += row.len();
                bytes <= BATCH_BYTES
            });
            let (batch, rest) = rows.split_at(fits.count().max(1));
            values.extend(self.call_batch(batch, is_cancelled)?);
            rows = rest;
        }
        Ok(values)
    }

    fn call_batch(
        &self,
        rows: &[&str],
        is_cancelled: IsCancelled,
    ) -> Result<Vec<Option<String>>, Error> {
        let numbered = rows.iter().enumerate().map(|(number, row)| match *row {
            "[]" => format!("[{number}]"),
            _ => format!("[{number},{}", &row[1..]),
        });
        let body = format!(r#"{{"data":[{}]}}"#, numbered.collect::<Vec<_>>().join(","));
        let mut request = Request { body: Some(body.into()), ..self.request.clone() };
        let id = format!("{}:{}", self.query_id, BATCHES.fetch_add(1, Ordering::Relaxed));
        request
            .headers
            .extend(http::headers([("sf-external-function-query-batch-id".to_owned(), id)])?);

        let (started, mut reply) = (Instant::now(), request.send(is_cancelled)?);
        request.body = None;
        while reply.status == 202 && started.elapsed() < POLL_TIMEOUT {
            pause(
                started.elapsed().clamp(Duration::from_millis(50), LONGEST_POLL_PAUSE),
                is_cancelled,
            )?;
            reply = request.send(is_cancelled)?;
        }
        if reply.status != 200 {
            return Err(request.refused(&reply));
        }
        let wrong = |fault: String| {
            Error::Remote(format!("the answer of {} {fault}", request.url.authority()))
        };
        let Answer { data } = serde_json::from_slice(&reply.body).map_err(|cause| {
            wrong(format!(r#"is not {{"data": [[number, value], ...]}}: {cause}"#))
        })?;
        if !data.iter().map(|(number, _)| *number).eq(0..rows.len()) {
            return Err(wrong(format!("does not have rows 0 to {} in order", rows.len() - 1)));
        }
        Ok(data.into_iter().map(|(_, value)| value.map(|json| json.get().to_owned())).collect())
    }
}
