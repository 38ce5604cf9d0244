//! The reports that the HTTP API gives as JSON.

pub mod graph;
pub mod lag;
