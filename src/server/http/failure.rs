//! An error as an HTTP response.

use axum::Json;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tidewell_types::{Code, Error};

pub struct Failure {
    status: StatusCode,
    error: Box<Error>,
}

impl Failure {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error: Box::new(error) }
    }

    pub fn bad_request(status: StatusCode, message: impl Into<String>) -> Self {
        Self::new(status, Error::new(Code::InvalidOption, message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            // An unknown name in a script is a fault of the body; in a route it is a fault of the URL.
            Code::UndefinedTable | Code::UndefinedSchema | Code::UndefinedDatabase
                if error.statement.is_none() =>
            {
                StatusCode::NOT_FOUND
            }
            Code::Conflict | Code::DuplicateKey | Code::InUse | Code::WrongState => {
                StatusCode::CONFLICT
            }
            Code::ShuttingDown | Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::Overloaded | Code::TooManyConnections => StatusCode::TOO_MANY_REQUESTS,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            Code::Expired if error.statement.is_none() => StatusCode::GONE,
            Code::Expired => StatusCode::CONFLICT,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::Remote => StatusCode::BAD_GATEWAY,
            Code::Io | Code::Corrupt | Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error)
    }
}

macro_rules! from_rejection {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Failure {
            fn from(rejection: $rejection) -> Self {
                Self::bad_request(rejection.status(), rejection.body_text())
            }
        }
    )*};
}

from_rejection!(BytesRejection, PathRejection, QueryRejection);

impl Failure {
    pub fn into_parts(self) -> (StatusCode, Value) {
        let error = self.error;
        let mut body =
            json!({"code": error.sqlstate(), "message": error.message(), "hint": error.hint()});
        if let Some(statement) = error.statement() {
            body["statement"] = statement.into();
        }
        if let Some((line, column)) = error.position() {
            (body["line"], body["column"]) = (line.into(), column.into());
        }
        (self.status, body)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, error) = self.into_parts();
        // Naming Basic would make a browser keep the password, and send it for any page.
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        let pause = (status == StatusCode::TOO_MANY_REQUESTS).then_some([("retry-after", "1")]);
        (status, challenge, pause, Json(json!({"error": error}))).into_response()
    }
}
