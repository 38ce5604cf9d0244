//! Every later build must open each directory in `tests/formats` whole. `tests/formats/README.md` says how one is made.

use std::path::Path;

use crate::support::*;

#[test]
fn a_directory_of_each_format_opens_whole() {
    let all =
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")).unwrap();
    let fixtures: Vec<_> =
        all.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let directory = tempfile::tempdir().unwrap();
        let data = directory.path().join("data");
        copy_directory(&fixture.join("data"), &data);
        let check =
            || assert!(tidewell().args(["check", "--data"]).arg(&data).status().unwrap().success());
        check();
        let mut read = tidewell();
        read.args(["sql", "--format", "csv", "--data"])
            .arg(&data)
            .arg("-f")
            .arg(fixture.join("read.sql"));
        let output = read.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(
            String::from_utf8(output.stdout).unwrap(),
            std::fs::read_to_string(fixture.join("read.csv")).unwrap()
        );
        check();
    }
}

#[test]
fn a_newer_format_is_refused() {
    let mut db = Db::new(1);
    db.close();
    let metadata = rusqlite::Connection::open(db.path("data/metadata.sqlite")).unwrap();
    metadata.pragma_update(None, "user_version", 99).unwrap();
    drop(metadata);
    assert!(tidewell::Engine::open(db.path("data")).err().unwrap().message().contains("format 99"));
}
