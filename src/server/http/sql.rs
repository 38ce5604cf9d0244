//! `POST /v1/sql`.

use axum::Extension;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use tidewell_connectors::encode::Encoding;
use tidewell_sql::parse::Parameter;
use tidewell_types::{Code, Error, Result};

use super::admission::Admission;
use super::attended;
use super::encode::{negotiate, stream, write_result};
use super::failure::Failure;
use super::guard::Caller;
use super::requests::Requests;
use crate::context::SessionState;
use crate::session::{Session, dry_run};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    sql: String,
    params: Option<Vec<Box<RawValue>>>,
    /// The session state from an earlier response, so that a client keeps its schema and variables.
    session: Option<SessionState>,
    /// Each result ends after so many rows, with a notice.
    max_rows: Option<usize>,
    #[serde(default)]
    dry_run: bool,
    /// The client promises a `hold` request for an open transaction, which is abandoned without one.
    #[serde(default)]
    hold: bool,
    /// The times in a JSON response follow the session's output formats, as those in CSV always do.
    #[serde(default)]
    formatted: bool,
}

pub async fn run(
    caller: Caller,
    Extension(requests): Extension<Requests>,
    Extension(admission): Extension<Admission>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let (admitted, body) = admission.enter_with(body).await?;
    let (encoding, mut request) = (negotiate(&headers)?, parse(&{ body })?);
    let parameters =
        request.params.iter().flatten().map(|raw| parameter(raw)).collect::<Result<Vec<_>, _>>()?;
    attended(move || {
        let (_admitted, mut session) = (admitted.begin_script(), caller.session());
        let id = headers.get("tidewell-request").map(|id| id.as_bytes().escape_ascii().to_string());
        let _known =
            id.map(|id| requests.begin((caller.pass.user, id), &session.activity)).transpose()?;
        session.is_unlisted = headers.get("tidewell-unlisted").is_some_and(|truth| truth == "true");
        let is_continued = request.session.is_some();
        session.client.state = request.session.take().unwrap_or_default();
        match encoding {
            Encoding::JsonArrays => {
                Ok(all_results(&mut session, &request, &parameters, is_continued))
            }
            _ => last_result(&mut session, &request, &parameters, encoding),
        }
    })
    .await
}

impl Request {
    fn run(
        &self,
        session: &mut Session,
        parameters: &[Parameter],
        mut take: impl FnMut(crate::response::Response, bool) -> Result<()>,
    ) -> Result<()> {
        session.resume_temporaries()?;
        match self.dry_run {
            true => take(dry_run(session, &self.sql, parameters)?, true),
            false => session.run(&self.sql, parameters, take),
        }
    }
}
/// No SQL starts with a brace, so the body says what it is better than its `Content-Type` does.
fn parse(body: &[u8]) -> Result<Request, Failure> {
    let invalid = |message| Failure::bad_request(StatusCode::BAD_REQUEST, message);
    let text =
        str::from_utf8(body).map_err(|cause| invalid(format!("the body is not UTF-8: {cause}")))?;
    if !text.trim_start().starts_with('{') {
        return Ok(Request { sql: text.to_owned(), ..Request::default() });
    }
    serde_json::from_str(text)
        .map_err(|cause| invalid(format!(r#"the body is not {{"sql", "params"}}: {cause}"#)))
}

fn parameter(raw: &RawValue) -> Result<Parameter, Failure> {
    let invalid = || {
        let message = format!("parameter {raw} is not a string, a number, a boolean or null");
        Failure::bad_request(StatusCode::BAD_REQUEST, message)
    };
    Ok(match raw.get() {
        "null" => Parameter::Null,
        "true" => Parameter::Boolean(true),
        "false" => Parameter::Boolean(false),
        digits if digits.starts_with(|first: char| first == '-' || first.is_ascii_digit()) => {
            Parameter::Number(digits.to_owned())
        }
        text => Parameter::Text(serde_json::from_str(text).map_err(|_| invalid())?),
    })
}

/// A failure comes with the results of the statements before it, which have committed unless they are
/// in a transaction. The transaction stays open only for a client that keeps a session.
fn all_results(
    session: &mut Session,
    request: &Request,
    parameters: &[Parameter],
    is_continued: bool,
) -> Response {
    let (mut body, room) =
        (Vec::new(), session.engine.clone().resources().settings.memory_limit / 8);
    let outcome = request.run(session, parameters, |response, _| {
        let before = body.len();
        body.extend((before > 0).then_some(b','));
        let written = if request.formatted { response } else { response.unformatted() }
            .at_most(request.max_rows)
            .and_then(|result| write_result(result, &mut body, room));
        written.inspect_err(|_| body.truncate(before))
    });
    if outcome.is_err() && !is_continued {
        session.abandon();
    } else if request.hold {
        session.expect_hold();
    }
    session.park_temporaries();
    let (status, error) = outcome.err().map(|error| Failure::from(error).into_parts()).unzip();
    let error = error.map(|error| format!(r#""error":{error},"#)).unwrap_or_default();
    let state = std::mem::take(&mut session.client.state);
    let state = serde_json::to_string(&state).expect("it is plain data");
    let start = format!(r#"{{{error}"session":{state},"results":["#);
    body.splice(0..0, start.bytes());
    body.extend(b"]}");
    (status.unwrap_or_default(), [("content-type", "application/json")], body).into_response()
}

/// These formats hold one table, so earlier statements are run to their end and not shown.
fn last_result(
    session: &mut Session,
    request: &Request,
    parameters: &[Parameter],
    encoding: Encoding,
) -> Result<Response> {
    let mut last = ().into_response();
    request.run(session, parameters, |mut response, is_last| match is_last {
        true => {
            stream(response.at_most(request.max_rows)?, encoding).map(|streamed| last = streamed)
        }
        false => response.batches.try_for_each(|batch| batch.map(drop)),
    })?;
    if session.client.state.transaction.is_some() {
        let message = "the script left a transaction open, which only a JSON response can carry on; it was rolled back";
        return Err(Error::new(Code::InTransaction, message));
    }
    Ok(last)
}
