//! An API integration: the URLs that its external functions may call.

use percent_encoding::percent_decode_str;
use url::Url;

use super::http;
use crate::options::OptionReader;
use crate::{Error, Options};

pub struct Api {
    pub is_enabled: bool,
    /// The integration names a cloud role, but requests are not signed with it.
    pub names_identity: bool,
    allowed: Vec<Url>,
    blocked: Vec<Url>,
    pub(super) key: Option<String>,
}

impl Api {
    pub fn from_options(options: &Options) -> Result<Self, Error> {
        let mut given = OptionReader::new("an API integration", options);
        let mut urls = |key| -> Result<Vec<Url>, Error> {
            given.list(key).iter().flatten().map(|text| http::url(key, text)).collect()
        };
        let (allowed, blocked) = (urls("API_ALLOWED_PREFIXES")?, urls("API_BLOCKED_PREFIXES")?);
        let identities =
            ["API_AWS_ROLE_ARN", "AZURE_TENANT_ID", "AZURE_AD_APPLICATION_ID", "GOOGLE_AUDIENCE"];
        let names_identity = identities.map(|key| given.list(key)).iter().any(Option::is_some);
        given.text("API_PROVIDER")?;
        let (is_enabled, key) = (given.flag("ENABLED")?.unwrap_or(true), given.text("API_KEY")?);
        let missing = given.missing("API_ALLOWED_PREFIXES");
        given.finish()?;
        if allowed.is_empty() {
            Err(missing)
        } else {
            Ok(Self { is_enabled, names_identity, allowed, blocked, key })
        }
    }

    pub(super) fn admit(&self, text: &str) -> Result<Url, Error> {
        let url = http::url("the function's address", text)?;
        let path = segments(&url);
        let is_under =
            |prefix: &Url| prefix.origin() == url.origin() && path.starts_with(&segments(prefix));
        if path.iter().any(|segment| segment.starts_with(".."))
            || !self.allowed.iter().any(is_under)
        {
            Err(Error::Forbidden(format!("{url} is not under its API_ALLOWED_PREFIXES")))
        } else if self.blocked.iter().any(is_under) {
            Err(Error::Forbidden(format!("{url} is under its API_BLOCKED_PREFIXES")))
        } else {
            Ok(url)
        }
    }
}

/// The path as a server that decodes it first would see it.
fn segments(url: &Url) -> Vec<String> {
    let path = percent_decode_str(url.path()).decode_utf8_lossy();
    path.split(['/', '\\'])
        .filter(|segment| !["", "."].contains(segment))
        .map(str::to_owned)
        .collect()
}
