//! Records of what pipes have created at their sources, such as replication slots. A claim outlives
//! its pipe until the slot is dropped, since a slot that nobody reads fills its server's disk.

use serde::{Deserialize, Serialize};
use tidewell_connectors::capture::Source;
use tidewell_storage::{Commit, Record};
use tidewell_types::{Error, Result};

use crate::catalog::{Capture, Catalog, SOURCE_CLAIMS, Upstream};

/// Its key is the pipe's identity.
#[derive(Serialize, Deserialize)]
struct Claim(Upstream);

impl Record for Claim {
    const KIND: &str = "source_claim";
}

pub fn claim(capture: &Capture, commit: &mut Commit) {
    commit.put(SOURCE_CLAIMS, &capture.identity, &Claim(capture.source.clone()));
}

/// Releases each claim whose pipe is gone and whose identity `is_wanted`, and returns the first
/// failure.
pub fn release_claims(
    catalog: &Catalog,
    is_wanted: impl Fn(&str) -> bool,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<()> {
    let (mut claims, objects) = (catalog.store.records::<Claim>(SOURCE_CLAIMS)?, catalog.objects());
    objects
        .iter()
        .filter_map(|object| object.as_capture())
        .for_each(|live| drop(claims.remove(&live.identity)));
    let release = |(identity, Claim(upstream)): (String, Claim)| {
        let source = Source::new(&upstream.kind, &upstream.options)?;
        source.release(&identity, is_cancelled).map_err(|error| {
            Error::from(error)
                .within(format!("slot tidewell_{identity} of {source} is yet to be dropped"))
        })?;
        let mut commit = Commit::default();
        commit.delete::<Claim>(SOURCE_CLAIMS, &identity);
        catalog.store.commit(commit).map(drop)
    };
    claims
        .into_iter()
        .filter(|(identity, _)| is_wanted(identity))
        .map(release)
        .fold(Ok(()), Result::and)
}
