//! Tells this build from any whose rows or plans might have other bytes.

use std::sync::LazyLock;

/// A server and its workers must have the same one, and a checkpoint of another is passed over.
///
/// It is made here and passed down, so that an edit in this crate rebuilds no other. A program that
/// embeds the engine has a lock file of its own, so the libraries that encode and compute rows are named too.
pub fn identity() -> &'static str {
    static IDENTITY: LazyLock<String> = LazyLock::new(|| {
        let source = concat!(env!("CARGO_PKG_VERSION"), "+", env!("TIDEWELL_FINGERPRINT"));
        format!(
            "{source}.arrow-{}.datafusion-{}",
            arrow::ARROW_VERSION,
            datafusion::DATAFUSION_VERSION
        )
    });
    &IDENTITY
}
