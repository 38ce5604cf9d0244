//! One HTTP request, retried after a transient failure. No redirect is followed, since it could lead
//! anywhere, and no message has more of the URL than its host, since the rest can be a secret.

use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::Agent;
use ureq::http::{self, HeaderMap, HeaderName, HeaderValue, Method};
use ureq::tls::{RootCerts, TlsConfig};
use url::{Host, Url};

use super::{IsCancelled, interruptible, pause};
use crate::Error;
use crate::options::OptionReader;

const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSES_MS: [u64; 4] = [50, 200, 800, 2000];
const MAX_REPLY_BYTES: u64 = 64 << 20;
const QUOTED_REPLY_CHARS: usize = 200;

#[derive(Clone)]
pub(crate) struct Request {
    pub url: Url,
    pub headers: HeaderMap,
    /// A request with no body is a GET.
    pub body: Option<Vec<u8>>,
}

pub(crate) struct Reply {
    pub status: u16,
    pub location: Option<Url>,
    pub body: Vec<u8>,
}

pub(crate) fn url(option: &str, text: &str) -> Result<Url, Error> {
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.password().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::InvalidOption(format!(
            "{option} must be an http:// or https:// URL with no user in it"
        ))
    })
}

pub(crate) fn headers(
    pairs: impl IntoIterator<Item = (String, String)>,
) -> Result<HeaderMap, Error> {
    let header = |(name, value): (String, String)| {
        let wrong = || {
            Error::InvalidOption(format!(
                "header {name:?} has a character that HTTP does not allow"
            ))
        };
        let name = HeaderName::try_from(&name).map_err(|_| wrong())?;
        if ["host", "content-length", "transfer-encoding"].contains(&name.as_str()) {
            return Err(Error::InvalidOption(format!("header {name} cannot be given")));
        }
        Ok((name, HeaderValue::try_from(value).map_err(|_| wrong())?))
    };
    pairs.into_iter().map(header).collect()
}

/// The URL with these after its path.
pub(crate) fn below(url: &Url, segments: &[&str]) -> Url {
    let mut url = url.clone();
    url.path_segments_mut()
        .into_iter()
        .for_each(|mut path| _ = path.pop_if_empty().extend(segments));
    url
}

/// The header's value for `USER` and `PASSWORD`.
pub(crate) fn basic_login(given: &mut OptionReader) -> Result<Option<String>, Error> {
    match (given.text("USER")?, given.text("PASSWORD")?) {
        (None, Some(_)) => Err(given.missing("USER with PASSWORD")),
        (user, password) => Ok(user.map(|user| {
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{}", password.unwrap_or_default()))
            )
        })),
    }
}

pub(crate) fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

fn agent(url: &Url) -> &'static Agent {
    static AGENTS: LazyLock<[Agent; 2]> = LazyLock::new(|| {
        [ureq::Proxy::try_from_env(), None].map(|proxy| {
            Agent::config_builder()
                .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
                .proxy(proxy)
                .http_status_as_error(false)
                .max_redirects(0)
                .timeout_global(Some(TIMEOUT))
                .build()
                .into()
        })
    });
    &AGENTS[usize::from(url.host().is_some_and(|host| is_loopback(&host)))]
}

impl Request {
    pub fn send(&self, is_cancelled: IsCancelled) -> Result<Reply, Error> {
        let mut pauses = RETRY_PAUSES_MS.into_iter();
        loop {
            let request = self.clone();
            let outcome = interruptible(is_cancelled, move || request.send_once());
            let may_pass = match &outcome {
                Ok(reply) => reply.status == 429 || reply.status >= 500,
                Err(error) => matches!(error, Error::Remote(_)),
            };
            match pauses.next().filter(|_| may_pass) {
                Some(millis) => pause(Duration::from_millis(millis), is_cancelled)?,
                None => return outcome,
            }
        }
    }

    /// Posts a body without retrying, and returns the response's body unless the status is a failure.
    pub fn post(&self, body: Vec<u8>) -> Result<Vec<u8>, Error> {
        let reply = Self { body: Some(body), ..self.clone() }.send_once()?;
        match reply.status {
            200..300 => Ok(reply.body),
            400 | 413 | 422 => Err(Error::Refused(self.refused(&reply).to_string())),
            _ => Err(self.refused(&reply)),
        }
    }

    pub fn send_once(&self) -> Result<Reply, Error> {
        self.send_as(Method::POST)
    }

    /// The method is for a request with a body.
    pub fn send_as(&self, method: Method) -> Result<Reply, Error> {
        let exchange = || -> Result<Reply, ureq::Error> {
            let mut request = http::Request::builder().uri(self.url.as_str());
            request.headers_mut().into_iter().for_each(|headers| headers.clone_from(&self.headers));
            let response = match &self.body {
                Some(body) => agent(&self.url).run(request.method(method).body(body)?)?,
                None => agent(&self.url).run(request.body(())?)?,
            };
            let location = response
                .headers()
                .get("location")
                .and_then(|location| self.url.join(location.to_str().ok()?).ok());
            Ok(Reply {
                status: response.status().as_u16(),
                location,
                body: response
                    .into_body()
                    .into_with_config()
                    .limit(MAX_REPLY_BYTES)
                    .read_to_vec()?,
            })
        };
        exchange().map_err(|cause| {
            Error::Remote(format!("{} did not answer: {cause}", self.url.authority()))
        })
    }

    pub fn refused(&self, reply: &Reply) -> Error {
        let said: String =
            String::from_utf8_lossy(&reply.body).trim().chars().take(QUOTED_REPLY_CHARS).collect();
        let colon = if said.is_empty() { "" } else { ": " };
        Error::Remote(format!("{} answered {}{colon}{said}", self.url.authority(), reply.status))
    }
}
