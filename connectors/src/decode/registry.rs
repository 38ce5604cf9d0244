//! Avro messages whose schemas are in a registry, as Confluent frames them: a zero, an id, and a datum.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;

use arrow::array::StructArray;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::columnar::guard;
use crate::Error;
use crate::encode::cell_text;
use crate::outbound::http::{self, Request};

/// The field of the record in which a schema of any other type is put, since the library reads only records.
const WRAPPED: &str = "wrapped";

#[derive(Clone)]
pub struct SchemaRegistry(Request);

impl SchemaRegistry {
    /// `user_info` is `user:password`.
    pub(crate) fn new(url: &str, user_info: Option<String>) -> Result<Self, Error> {
        let authorization = user_info.map(|info| {
            ("authorization".to_owned(), format!("Basic {}", BASE64_STANDARD.encode(info)))
        });
        Ok(Self(Request {
            url: http::url("SCHEMA_REGISTRY", url)?,
            headers: http::headers(authorization)?,
            body: None,
        }))
    }

    /// `None` if the registry has no such schema.
    fn fetch(&self, id: u32) -> Result<Option<Value>, Error> {
        let mut request = self.0.clone();
        request
            .url
            .set_path(&format!("{}/schemas/ids/{id}", self.0.url.path().trim_end_matches('/')));
        let reply = request.send(&|| false)?;
        match (reply.status, serde_json::from_slice::<Value>(&reply.body)) {
            (200, Ok(answer)) if answer["schema"].is_string() => Ok(Some(answer)),
            (404, Ok(answer)) if answer["error_code"] == 40403 => Ok(None),
            _ => Err(request.refused(&reply)),
        }
    }
}

impl fmt::Debug for SchemaRegistry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.url.authority())
    }
}

pub(super) struct AvroReader {
    registry: SchemaRegistry,
    schemas: HashMap<u32, Result<RegisteredSchema, String>>,
}

struct RegisteredSchema {
    schema: AvroSchema,
    is_wrapped: bool,
    /// A decoder that has failed may hold a part of a record, so it is not used again.
    decoder: Option<Decoder>,
}

impl AvroReader {
    pub fn new(registry: SchemaRegistry) -> Self {
        Self { registry, schemas: HashMap::new() }
    }

    /// The message as JSON, or the reason for rejecting it. The outer error is the registry's, and may be transient.
    pub fn json_of(&mut self, message: &[u8]) -> Result<Result<String, String>, Error> {
        let &[0, a, b, c, d, ref datum @ ..] = message else {
            return Ok(Err(
                "the message does not start with a zero and the id of an Avro schema".to_owned()
            ));
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        let known = match self.schemas.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                unknown.insert(RegisteredSchema::new(id, self.registry.fetch(id)?))
            }
        };
        Ok(known.as_mut().map_err(|reason| reason.clone()).and_then(|known| known.read(datum)))
    }
}

impl RegisteredSchema {
    fn new(id: u32, answer: Option<Value>) -> Result<Self, String> {
        let answer = answer.ok_or_else(|| format!("the registry has no schema {id}"))?;
        let schema =
            answer["schema"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let schema =
            schema.filter(|_| answer["schemaType"].as_str().is_none_or(|kind| kind == "AVRO"));
        let schema = schema.ok_or_else(|| format!("schema {id} is not Avro"))?;
        let is_wrapped = schema["type"] != "record";
        let record = if is_wrapped {
            json!({"type": "record", "name": WRAPPED, "fields": [{"name": WRAPPED, "type": schema}]})
        } else {
            schema
        };
        Ok(Self { schema: AvroSchema::new(record.to_string()), is_wrapped, decoder: None })
    }

    fn read(&mut self, datum: &[u8]) -> Result<String, String> {
        let text = guard("Avro", || {
            let mut decoder = match self.decoder.take() {
                Some(decoder) => decoder,
                None => {
                    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
                    store.set(Fingerprint::Id(0), self.schema.clone())?;
                    let builder = ReaderBuilder::new()
                        .with_writer_schema_store(store)
                        .with_active_fingerprint(Fingerprint::Id(0));
                    builder
                        .with_batch_size(1)
                        .with_decoder_mode(DecoderMode::UnframedDatum)
                        .build_decoder()?
                }
            };
            let is_whole = decoder.decode(datum)? == datum.len();
            let row = decoder.flush()?.filter(|_| is_whole).ok_or("it does not fit its schema")?;
            self.decoder = Some(decoder);
            Ok(match self.is_wrapped {
                true => cell_text(row.column(0), 0)?.map(|text| Value::from(text).to_string()),
                false => cell_text(&StructArray::from(row), 0)?,
            })
        });
        text.map(Option::unwrap_or_default).map_err(|error| error.to_string())
    }
}
