//! Where a sink writes, as far as its options tell, so that two sinks can be kept out of each other's way.

use std::fmt;

use url::Url;

/// The names by which a machine reaches itself.
const LOCAL_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

#[derive(Clone, PartialEq)]
pub struct Place {
    system: &'static str,
    /// Each server through which it is reached, with the database or folder there.
    addresses: Vec<String>,
    /// What the system calls such a place.
    noun: &'static str,
    name: String,
    /// Whether it covers every name that starts with `name`.
    is_prefix: bool,
}

/// One spelling for a server. Names are not looked up, so an alias is known only by the target's mark.
pub(crate) fn server(host: &str, port: u16) -> String {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
    format!("{}:{port}", if LOCAL_HOSTS.contains(&host.as_str()) { LOCAL_HOSTS[0] } else { &host })
}

/// Includes the URL's path, by which a proxy may choose among servers.
pub(crate) fn web_server(url: &Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    server(url.host_str().unwrap_or_default(), port) + url.path().trim_end_matches('/')
}

impl Place {
    pub(crate) fn new(
        system: &'static str,
        noun: &'static str,
        addresses: impl IntoIterator<Item = String>,
        name: &str,
    ) -> Self {
        let (addresses, name) = (addresses.into_iter().collect(), name.to_owned());
        Self { system, addresses, noun, name, is_prefix: false }
    }

    pub(super) fn into_prefix(self) -> Self {
        Self { is_prefix: true, ..self }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.system == other.system
            && self.addresses.iter().any(|address| other.addresses.contains(address))
            && self.names_overlap(&self.name, &other.name)
    }

    /// Whether they could overlap, if their addresses were aliases and their server ignored case.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.system == other.system
            && self.names_overlap(&self.name.to_lowercase(), &other.name.to_lowercase())
    }

    fn names_overlap(&self, one: &str, other: &str) -> bool {
        one == other || self.is_prefix && (one.starts_with(other) || other.starts_with(one))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} '{}' of {}", self.noun, self.name, self.system)
    }
}
