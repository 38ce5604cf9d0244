//! The network protocols. Each turns its clients' messages into calls on a session.
//!
//! [`http`] and [`postgres`] never import each other. What both need is in [`common`].

pub mod common;
pub mod http;
pub mod postgres;
