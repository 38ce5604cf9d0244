//! The tests of public data are ignored unless it is beside the repository.

use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(shared_data)");
    // Cargo would run this script at every build if it watched a path that is absent.
    if Path::new("../../shared/data").is_dir() {
        println!("cargo::rerun-if-changed=../../shared/data");
        println!("cargo::rustc-cfg=shared_data");
    }
}
