//! An index of OpenSearch or Elasticsearch. Each document's version is its frontier, so a late request changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::chunk::objects;
use super::place::web_server;
use super::{Chunk, Destination, Place, Shape, Span, Target};
use crate::Error;
use crate::options::OptionReader;
use crate::outbound::http::{self, Request};

const RETRY_PAUSES_MS: [u64; 4] = [50, 200, 800, 2000];

struct Index {
    bulk: Request,
    shape: Shape,
    name: String,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<BTreeMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    #[serde(default)]
    error: Value,
}

pub(super) fn destination(given: &mut OptionReader) -> Result<Destination, Error> {
    let (url, name) = (http::url("URL", &given.required("URL")?)?, given.required("INDEX")?);
    let login =
        given.text("API_KEY")?.map(|key| format!("ApiKey {key}")).or(http::basic_login(given)?);
    let headers = login.map(|login| ("authorization".to_owned(), login));
    let headers = http::headers(
        headers.into_iter().chain([("content-type".to_owned(), "application/x-ndjson".to_owned())]),
    )?;
    let bulk = Request { url: http::below(&url, &["_bulk"]), headers, body: None };
    let place = Some(Place::new("the search server", "index", [web_server(&url)], &name));
    let open = move |shape| {
        // A user who may write can be forbidden this request, but must pass authentication.
        let greeting = Request { url: url.clone(), ..bulk.clone() };
        match greeting.send_once()? {
            reply if reply.status == 401 => Err(greeting.refused(&reply)),
            _ => Ok(Index { bulk: bulk.clone(), shape, name: name.clone() }),
        }
    };
    Ok(Destination { place, ..Destination::of(open) })
}

impl Target for Index {
    fn write(&mut self, span: Span, chunk: &Chunk) -> Result<(), Error> {
        let mut waiting = Vec::new();
        for (row, document) in objects(&chunk.rows)?.into_iter().enumerate() {
            let id = chunk.key_text(&self.shape, row)?;
            let about = json!({"_index": self.name, "_id": id, "version": span.frontier, "version_type": "external_gte"});
            let lines = match chunk.is_deletion {
                true => format!("{}\n", json!({"delete": about})),
                false => format!("{}\n{document}\n", json!({"index": about})),
            };
            waiting.push((id, lines));
        }
        let mut pauses = RETRY_PAUSES_MS.into_iter();
        loop {
            let body =
                self.bulk.post(waiting.iter().flat_map(|(_, lines)| lines.bytes()).collect())?;
            let answer = serde_json::from_slice::<Answer>(&body)
                .ok()
                .filter(|answer| answer.items.len() == waiting.len());
            let answer = answer.ok_or_else(|| {
                Error::Remote("the answer to a bulk request lacks its items".to_owned())
            })?;
            let (mut again, mut last_fact) = (Vec::new(), String::new());
            for ((id, lines), item) in
                waiting.into_iter().zip(answer.items.into_iter().flat_map(BTreeMap::into_values))
            {
                let fact = || {
                    format!(
                        "document {id} got {}: {}",
                        item.status,
                        item.error["reason"].as_str().unwrap_or_default()
                    )
                };
                match item.status {
                    // A conflict means that a later version is there.
                    200..300 | 409 => {}
                    404 if chunk.is_deletion => {}
                    429 | 500.. => {
                        last_fact = fact();
                        again.push((id, lines));
                    }
                    400 => return Err(Error::Refused(fact())),
                    _ => return Err(Error::Remote(fact())),
                }
            }
            match pauses.next() {
                _ if again.is_empty() => return Ok(()),
                Some(millis) => std::thread::sleep(Duration::from_millis(millis)),
                None => return Err(Error::Remote(last_fact)),
            }
            waiting = again;
        }
    }
}
