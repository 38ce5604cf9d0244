use std::time::Duration;

use mysql::{Conn, DriverError, OptsBuilder, SslOpts};

use super::{Address, CONNECT_TIMEOUT, Security};
use crate::Error;
use crate::options::OptionReader;

const SETTINGS: [&str; 2] = [
    "SET NAMES utf8mb4",
    "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'",
];
const KEEPALIVE_MS: u32 = 30_000;
const LARGEST_PACKET: usize = 1 << 30;

pub fn address(given: &mut OptionReader) -> Result<Address, Error> {
    Address::new(given, ["mysql", "mariadb"], 3306)
}

/// A server that is silent for longer than `timeout` is given up.
pub fn connect(address: &Address, timeout: Duration) -> Result<Conn, Error> {
    let is_trusting = address.security != Security::VerifyFull;
    let tls = SslOpts::default()
        .with_root_cert_path(address.root_certificate.clone())
        .with_danger_accept_invalid_certs(is_trusting)
        .with_danger_skip_domain_validation(is_trusting);
    let plain = OptsBuilder::new()
        .ip_or_hostname(Some(&address.host))
        .tcp_port(address.port)
        .user(Some(&address.user))
        .pass(Some(&address.password))
        .db_name(Some(&address.database))
        .prefer_socket(false)
        .init(SETTINGS.to_vec())
        .max_allowed_packet(Some(LARGEST_PACKET))
        .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
        .tcp_keepalive_time_ms(Some(KEEPALIVE_MS))
        .read_timeout(Some(timeout))
        .write_timeout(Some(timeout));
    match Conn::new(
        plain.clone().ssl_opts(Some(tls).filter(|_| address.security != Security::Disable)),
    ) {
        Err(mysql::Error::DriverError(DriverError::TlsNotSupported))
            if address.security == Security::Prefer =>
        {
            Conn::new(plain)
        }
        outcome => outcome,
    }
    .map_err(|error| {
        Error::Remote(format!("cannot connect to MySQL at {address}: {}", reason(&error)))
    })
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn reason(error: &mysql::Error) -> String {
    match error {
        mysql::Error::MySqlError(reported) => reported.message.clone(),
        mysql::Error::IoError(cause) => cause.to_string(),
        mysql::Error::CodecError(cause) => cause.to_string(),
        mysql::Error::DriverError(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

impl From<mysql::Error> for Error {
    fn from(error: mysql::Error) -> Self {
        /// Truncation, a wrong value and a failed CHECK, which have no state of their own.
        const OF_A_ROW: [u16; 3] = [1265, 1366, 3819];
        let fact = format!("MySQL: {}", reason(&error));
        match error {
            mysql::Error::MySqlError(reported)
                if OF_A_ROW.contains(&reported.code)
                    || matches!(reported.state.get(..2), Some("22" | "23" | "45")) =>
            {
                Self::Refused(fact)
            }
            _ => Self::Remote(fact),
        }
    }
}
