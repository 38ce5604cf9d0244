//! `POST` and `DELETE /v1/login`: a password traded for a token, so that a page need not keep it.

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::blocking;
use super::failure::Failure;
use super::guard::{Caller, authorization};
use super::peer::Peer;
use crate::engine::{Credentials, Engine};

/// A login needs no credentials, so its body is kept small.
const MAX_BODY_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    password: String,
}

pub async fn sign_in(
    State(engine): State<Engine>,
    Extension(peer): Extension<Peer>,
    body: Body,
) -> Result<Json<Value>, Failure> {
    let login = to_bytes(body, MAX_BODY_BYTES)
        .await
        .ok()
        .and_then(|body| serde_json::from_slice(&body).ok());
    let Login { user, password } = login.ok_or_else(|| {
        Failure::bad_request(StatusCode::BAD_REQUEST, r#"the body is not {"user", "password"}"#)
    })?;
    let credentials = Credentials::Password { user: &user, password: &password };
    let pass = engine.authenticate(credentials, peer.origin).await?;
    Ok(Json(json!({"token": engine.sign_in(pass), "user": user.to_lowercase()})))
}

pub async fn sign_out(caller: Caller, headers: HeaderMap) -> Result<StatusCode, Failure> {
    blocking(move || {
        caller.engine.sign_out(authorization(&headers, "Bearer").unwrap_or_default());
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
