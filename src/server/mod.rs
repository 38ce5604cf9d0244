//! The HTTP API. Handlers parse a request, and do its work on a blocking thread.

mod changes;
mod encode;
mod failure;
mod sql;
mod stages;
mod tables;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
pub use encode::result_json;
use failure::Failure;

use crate::Engine;
use crate::error::{Code, Error, Result, contain_panic};

const MAX_BODY_BYTES: usize = 256 << 20;

/// Its sender is dropped when the server is to stop, which ends the requests that would wait on.
pub type Closing = tokio::sync::watch::Receiver<()>;

pub fn router(engine: Engine, closing: Closing) -> Router {
    let lag =
        |State(engine): State<Engine>| async { blocking(move || Ok(Json(engine.lag()))).await };
    let not_found = |status| {
        move |method: Method, uri: Uri| async move {
            let error = Error::new(
                Code::UndefinedObject,
                format!("there is no route {method} {}", uri.path()),
            );
            Failure::new(status, error.with_hint("send SQL with POST /v1/sql".to_owned()))
        }
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/v1/sql", post(sql::run))
        .route("/v1/tables/{name}", get(tables::read))
        .route("/v1/tables/{name}/rows", post(tables::append))
        .route("/v1/tables/{name}/changes", get(changes::subscribe))
        .route("/v1/streams/{name}", get(changes::read_stream))
        .route("/v1/streams/{name}/ack", post(changes::acknowledge))
        .route("/v1/stages/{stage}/{*name}", get(stages::download).put(stages::upload))
        .route("/v1/lag", get(lag))
        .fallback(not_found(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(not_found(StatusCode::METHOD_NOT_ALLOWED))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(axum::Extension(closing))
        .with_state(engine)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let outcome =
        tokio::task::spawn_blocking(|| contain_panic(|| crate::with_deep_stack(work))).await;
    Ok(outcome.map_err(|_| Error::shutting_down())??)
}
