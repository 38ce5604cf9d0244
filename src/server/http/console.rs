//! The console's files, which a release build holds in the binary.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tidewell_types::{Code, Error};

use super::failure::Failure;

/// Even if a value were ever taken for markup, it could run nothing and send nothing away.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'";

#[derive(rust_embed::Embed)]
#[folder = "console/static"]
struct Files;

pub async fn page() -> Result<Response, Failure> {
    respond("index.html")
}

pub async fn file(path: Result<Path<String>, PathRejection>) -> Result<Response, Failure> {
    respond(&path?.0)
}

fn respond(path: &str) -> Result<Response, Failure> {
    let file = Files::get(path).ok_or_else(|| {
        Failure::new(
            StatusCode::NOT_FOUND,
            Error::new(Code::UndefinedObject, format!("the console has no file {path}")),
        )
    })?;
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let headers = [
        ("content-type", media_type),
        ("content-security-policy", POLICY),
        ("cache-control", "no-cache"),
    ];
    Ok((headers, file.data).into_response())
}
