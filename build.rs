//! Takes a fingerprint of the source, by which a server and its workers know that their rows have the same bytes.

use std::path::Path;
use std::{env, fs, io};

const SOURCES: [&str; 3] = ["src", "sql-frontend/src", "Cargo.lock"];

fn main() -> io::Result<()> {
    detect_shared_data();
    let mut hash = 0xcbf2_9ce4_8422_2325;
    for source in SOURCES.map(Path::new).into_iter().filter(|source| source.exists()) {
        println!("cargo::rerun-if-changed={}", source.display());
        absorb(source, &mut hash)?;
    }
    let architecture = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    println!("cargo::rustc-env=TIDEWELL_FINGERPRINT={hash:016x}.{architecture}");
    Ok(())
}

/// The tests of public data are ignored unless it is beside the repository.
fn detect_shared_data() {
    println!("cargo::rustc-check-cfg=cfg(shared_data)");
    // Cargo would run this script at every build if it watched a path that is absent.
    if Path::new("../shared/data").is_dir() {
        println!("cargo::rerun-if-changed=../shared/data");
        println!("cargo::rustc-cfg=shared_data");
    }
}

/// FNV-1a, since the standard hasher may change from one compiler to the next.
fn absorb(path: &Path, hash: &mut u64) -> io::Result<()> {
    if path.is_dir() {
        let mut entries =
            fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        return entries.iter().try_for_each(|entry| absorb(entry, hash));
    }
    if path.extension().is_some_and(|extension| extension == "rs" || extension == "lock") {
        for byte in fs::read(path)? {
            *hash = (*hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(())
}
