//! What the protocols share: accepting connections up to a limit, TLS, and shutdown.

mod listener;
mod tls;

pub use listener::{Closing, ConnectionLimit, accept};
pub use tls::Tls;
