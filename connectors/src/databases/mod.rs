//! Connections to PostgreSQL and MySQL, which sinks and change capture share.

#[cfg(feature = "mysql")]
pub(crate) mod mysql;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::Error;
use crate::options::{OptionReader, choice};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// It has a password, and so is not `Debug`.
#[derive(Clone)]
pub struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) database: String,
    pub(crate) security: Security,
    pub(crate) root_certificate: Option<PathBuf>,
}

/// As libpq's `sslmode`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Security {
    Disable,
    Prefer,
    Require,
    VerifyFull,
}

impl Address {
    /// Takes `URL` and `PASSWORD`. No message quotes the URL, which may have a password.
    pub(crate) fn new(
        given: &mut OptionReader,
        schemes: [&str; 2],
        port: u16,
    ) -> Result<Self, Error> {
        let wrong = || {
            Error::InvalidOption(format!(
                "write the URL as {}://user@host:port/database",
                schemes[0]
            ))
        };
        let url = Url::parse(&given.required("URL")?).map_err(|_| wrong())?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut address = Self {
            host: match url.host().ok_or_else(wrong)? {
                Host::Ipv6(address) => address.to_string(),
                other => other.to_string(),
            },
            port: url.port().unwrap_or(port),
            user: decoded(url.username()),
            password: given.text("PASSWORD")?.or(url.password().map(decoded)).unwrap_or_default(),
            database: decoded(url.path().trim_start_matches('/')),
            security: Security::Prefer,
            root_certificate: None,
        };
        if !schemes.contains(&url.scheme())
            || address.user.is_empty()
            || address.database.is_empty()
        {
            return Err(wrong());
        }
        for (name, value) in url.query_pairs() {
            let modes = [
                ("disable", Security::Disable),
                ("prefer", Security::Prefer),
                ("require", Security::Require),
                ("verify-full", Security::VerifyFull),
            ];
            match &*name {
                "sslmode" => address.security = choice("sslmode", &[value.into_owned()], &modes)?,
                "sslrootcert" => address.root_certificate = Some(PathBuf::from(&*value)),
                _ => {
                    let fact = format!("the URL has {name}; it takes sslmode and sslrootcert");
                    return Err(Error::UnsupportedOption(fact));
                }
            }
        }
        if address.root_certificate.is_some() && address.security != Security::VerifyFull {
            return Err(Error::InvalidOption("sslrootcert needs sslmode=verify-full".to_owned()));
        }
        Ok(address)
    }
}

/// The server and the database, with no user.
impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}/{}", self.host, self.port, self.database)
    }
}

pub(crate) fn listed(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}
