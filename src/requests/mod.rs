//! What a client can ask for by an object's name, with no SQL: a table's rows, an append, a stage's file, and changes.

mod stages;
mod streams;
mod subscription;
mod tables;

pub use stages::{download, upload};
pub use streams::{acknowledge, stream_page};
pub use subscription::Subscription;
pub use tables::{TableRead, append_rows, look_up, read_table};
