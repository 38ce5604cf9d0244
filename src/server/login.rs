//! `POST` and `DELETE /v1/login`: a password traded for a token, so that a page need not keep it.

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::blocking;
use super::failure::Failure;
use super::guard::{Caller, authorization};
use crate::Engine;
use crate::session::Credentials;

/// Anyone can send one, so it is kept small.
const MAX_BODY_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    password: String,
}

pub async fn sign_in(State(engine): State<Engine>, body: Body) -> Result<Json<Value>, Failure> {
    let login = to_bytes(body, MAX_BODY_BYTES)
        .await
        .ok()
        .and_then(|body| serde_json::from_slice(&body).ok());
    let Login { user, password } = login.ok_or_else(|| {
        Failure::bad_request(StatusCode::BAD_REQUEST, r#"the body is not {"user", "password"}"#)
    })?;
    blocking(move || {
        let id = engine.authenticate(&Credentials::Password { user: &user, password: &password });
        let id = id
            .inspect_err(|_| tracing::warn!(protocol = "http", user, "credentials were refused"))?;
        Ok(Json(json!({"token": engine.sign_in(id), "user": user.to_lowercase()})))
    })
    .await
}

pub async fn sign_out(caller: Caller, headers: HeaderMap) -> StatusCode {
    caller.engine.sign_out(authorization(&headers, "Bearer").unwrap_or_default());
    StatusCode::NO_CONTENT
}
