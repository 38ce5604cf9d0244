//! `GET /v1/tables/{name}` and `POST /v1/tables/{name}/rows`.

use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use tidewell_connectors::encode::Encoding;
use tidewell_connectors::{FileFormat, Options};
use tidewell_types::{Error, contain_panic};
use tokio::task::block_in_place;

use super::admission::Admission;
use super::attended;
use super::encode::{negotiate, stream};
use super::failure::Failure;
use super::guard::Caller;
use crate::requests::{self, TableRead};

const MAX_KEY_BYTES: usize = 1024;

fn invalid(key: &str, wanted: &str, value: &str) -> Failure {
    Failure::bad_request(StatusCode::BAD_REQUEST, format!("{key} must be {wanted}, not '{value}'"))
}

fn flag(key: &str, value: &str) -> Result<bool, Failure> {
    value.to_lowercase().parse().map_err(|_| invalid(key, "true or false", value))
}

pub async fn read(
    caller: Caller,
    Extension(admission): Extension<Admission>,
    name: Result<Path<String>, PathRejection>,
    parameters: Result<Query<Vec<(String, String)>>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let (Path(name), encoding, mut read) = (name?, negotiate(&headers)?, TableRead::default());
    for (key, value) in parameters?.0 {
        match key.as_str() {
            "limit" => {
                read.limit =
                    Some(value.parse().map_err(|_| invalid(&key, "a whole number", &value))?)
            }
            "fresh" => read.fresh = flag(&key, &value)?,
            _ => read.filters.push((key, value)),
        }
    }
    let session = caller.session();
    let look_up = || {
        requests::look_up(&session.context(), &name, &read)
            .map(|found| stream(found, encoding))
            .transpose()
    };
    // Even a lookup can meet a change of definitions that waits for the disk, or a page that has been spilled.
    match block_in_place(|| contain_panic(look_up))? {
        Some(response) => Ok(response),
        None => {
            let admitted = admission.enter().await?;
            attended(move || {
                let _admitted = admitted.begin();
                stream(requests::read_table(&session.context(), &name, &read)?, encoding)
            })
            .await
        }
    }
}

pub async fn append(
    caller: Caller,
    Extension(admission): Extension<Admission>,
    name: Result<Path<String>, PathRejection>,
    parameters: Result<Query<Vec<(String, String)>>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let (admitted, body) = admission.enter_with(body).await?;
    admission.check_memory()?;
    let (Path(name), format) = (name?, format(&headers)?);
    let given = parameters?.0.into_iter().find(|(key, _)| key == "drop_extra_fields");
    let drops_extra_fields = given.map_or(Ok(false), |(key, value)| flag(&key, &value))?;
    let key = match headers.get("idempotency-key").map(|key| key.as_bytes()) {
        Some(key) if key.is_empty() || key.len() > MAX_KEY_BYTES => {
            let message = format!("Idempotency-Key must have 1 to {MAX_KEY_BYTES} bytes");
            return Err(Failure::bad_request(StatusCode::BAD_REQUEST, message));
        }
        key => key.map(|key| key.escape_ascii().to_string()),
    };
    attended(move || {
        let _admitted = admitted.begin();
        stream(
            requests::append_rows(
                &caller.session().context(),
                &name,
                format,
                drops_extra_fields,
                body,
                key.as_deref(),
            )?,
            Encoding::JsonArrays,
        )
    })
    .await
}

fn format(headers: &HeaderMap) -> Result<FileFormat, Failure> {
    let given =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let name = match given.split(';').next().unwrap_or_default().trim().to_lowercase().as_str() {
        "application/x-ndjson"
        | "application/ndjson"
        | "application/jsonl"
        | "application/x-jsonlines"
        | "application/json" => "JSON",
        "text/csv" => "CSV",
        "application/vnd.apache.arrow.stream" | "application/vnd.apache.arrow.file" => "ARROW",
        "application/vnd.apache.parquet" | "application/x-parquet" | "application/parquet" => {
            "PARQUET"
        }
        _ => {
            let message = format!(
                "Content-Type '{given}' is not application/x-ndjson, text/csv, \
                 application/vnd.apache.arrow.stream or application/vnd.apache.parquet"
            );
            return Err(Failure::bad_request(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
    };
    let options = Options::from([("TYPE".to_owned(), vec![name.to_owned()])]);
    Ok(FileFormat::from_options(&options).map_err(Error::from)?)
}
