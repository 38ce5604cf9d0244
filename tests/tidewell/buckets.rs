//! Stages and tables' files on a real MinIO, which `.ci/run` installs and names in `MINIO`.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::support::*;
use crate::workers::*;

struct Minio {
    child: Child,
    address: String,
}

impl Minio {
    /// It has a bucket `bucket`.
    fn start(directory: &Path, address: Option<&str>) -> Self {
        let [free, console] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().to_string());
        let address = address.map_or(free, str::to_owned);
        std::fs::create_dir_all(directory.join("minio/bucket")).unwrap();
        let mut command = Command::new(std::env::var("MINIO").unwrap());
        command.envs([
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
            ("MINIO_ROOT_USER", "tester"),
            ("MINIO_ROOT_PASSWORD", "not-a-secret"),
        ]);
        command.arg("server").arg(directory.join("minio")).args([
            "--address",
            &address,
            "--console-address",
            &console,
        ]);
        let minio = Self {
            child: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
            address,
        };
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        eventually(|| {
            agent.get(format!("http://{}/minio/health/cluster", minio.address)).call().err()
        });
        minio
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs MinIO"]
fn files_are_unloaded_listed_piped_once_and_purged() {
    let mut db = Db::new(2);
    let minio = Minio::start(db.directory.path(), None);
    let address = &minio.address;
    db.run(&format!(
        "CREATE TABLE t (n INT, padding VARCHAR);
         CREATE STAGE s URL = 's3://bucket/in/' ENDPOINT = 'http://{address}' CREDENTIALS = (AWS_KEY_ID = 'tester' AWS_SECRET_KEY = 'not-a-secret');
         CREATE STAGE anonymous URL = 's3://bucket/' ENDPOINT = 'http://{address}';
         CREATE STORAGE CONNECTION c TYPE oss ENDPOINT = 'http://{address}' ACCESS_ID = 'tester' ACCESS_KEY = 'not-a-secret';
         CREATE EXTERNAL VOLUME v LOCATION 'oss://bucket/in' USING CONNECTION c"
    ));
    eventually(|| db.try_run("LIST @s").err());
    assert!(db.try_run("LIST @anonymous").unwrap_err().message().contains("403"));

    // The first is large enough to go in parts.
    db.run(
        "COPY INTO '@s/a b/large.csv' FROM (SELECT SEQ4(), REPEAT('x', 1000) FROM TABLE(GENERATOR(ROWCOUNT => 20000)))
           FILE_FORMAT = (COMPRESSION = NONE) SINGLE = TRUE;
         CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s;
         COPY INTO @s/small FROM (SELECT 20000, 'y')",
    );
    let totals = "SELECT COUNT(*), COUNT(DISTINCT n) FROM t";
    db.wait_for(totals, &["20001 20001"]);
    db.restart(1);
    assert_eq!(db.rows(&format!("ALTER PIPE p REFRESH; {totals}")), ["20001 20001"]);
    assert_eq!(db.rows("SELECT $2 FROM @s/small"), ["y"]);
    db.run("DROP PIPE p; TRUNCATE t; COPY INTO t FROM @s FILES = ('a b/large.csv'); COPY INTO t FROM @s");
    assert_eq!(db.rows(totals), ["20001 20001"]);
    db.run("TRUNCATE t; CREATE PIPE p INGEST_MODE = 'LIST_PURGE' AS COPY INTO t FROM VOLUME v USING csv PURGE = TRUE");
    db.wait_for("LIST @s", &[]);
    assert_eq!(db.rows(totals), ["20001 20001"]);
}

#[test]
#[ignore = "needs MinIO"]
fn tables_live_in_a_bucket_where_workers_read_them() {
    let (directory, workers) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| Worker::start()));
    let (path, minio) =
        (|name: &str| directory.path().join(name), Minio::start(directory.path(), None));
    let (address, fill) = (
        minio.address.clone(),
        format!("INSERT INTO t SELECT n, 'row ' || n FROM {}", numbered(40_000)),
    );
    let names = |folder: &Path| {
        Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()))
    };
    let in_bucket = || names(&names(&path("minio/bucket/tables"))[0]).len() - 1;
    let (query, totals) =
        ("SELECT n % 3, COUNT(DISTINCT note) FROM t GROUP BY 1", "SELECT COUNT(*), SUM(n) FROM t");
    let check = |client: &Client| {
        let kept = client.sql("ALTER DYNAMIC TABLE d REFRESH; SELECT * FROM d ORDER BY 1");
        assert_eq!(kept, client.sql(&format!("{query} ORDER BY 1")));
    };

    // The files that it had before stay where they are.
    Server::start(&path("data"), 2)
        .client
        .sql(&format!("CREATE TABLE t (n INT, note VARCHAR); {fill}"));
    let endpoint = format!("http://{address}");
    let flags = |key| {
        [
            "--storage",
            "s3://bucket/tables",
            "--storage-endpoint",
            &endpoint,
            "--storage-key-id",
            "tester",
            "--storage-secret-key",
            key,
        ]
    };
    let refusal = |data: &str, flags: &[&str]| {
        let output = tidewell()
            .args(["serve", "--http", "127.0.0.1:0", "--pg", "127.0.0.1:0", "--data"])
            .arg(path(data))
            .args(flags)
            .output()
            .unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(refusal("data", &flags("wrong")).contains("403"));
    let server = server_with_secret(&path("data"), &flags("not-a-secret"));
    server.client.sql(&format!(
        "{fill}; {fill}; CREATE WAREHOUSE w {};
         CREATE DYNAMIC TABLE d (r, notes) TARGET_LAG = DOWNSTREAM WAREHOUSE = w AS {query}",
        addresses(&workers)
    ));
    check(&server.client);
    assert_eq!((names(&path("data/segments")).len(), in_bucket()), (1, 2));
    let routes = "COUNT_IF(bytes_from_bucket > 0) > 0, COUNT_IF(bytes_from_server > 0)";
    eventually(|| {
        Some(shown(&server.client, "DESCRIBE WAREHOUSE w", routes))
            .filter(|rows| *rows != json!([[true, 1]]))
    });

    // While the bucket is away a large write fails whole, and a small one needs no file.
    let before = server.client.sql(totals);
    drop(minio);
    server.client.post("/v1/sql", &[], &fill).error(500);
    server.client.sql("INSERT INTO t VALUES (0, 'small')");
    drop(server);
    let server = server_with_secret(&path("data"), &[]);
    server.client.post("/v1/sql", &[], totals).error(500);
    let minio = Minio::start(directory.path(), Some(&address));
    assert_eq!(server.client.sql(totals), json!([[120_001, before[0][1]]]));
    check(&server.client);

    // One that hangs holds up neither a start nor a cancellation, and a stray is removed once it answers.
    drop(server);
    let folder = &names(&path("minio/bucket/tables"))[0];
    copy_directory(&folder.join("tidewell"), &folder.join("1.parquet"));
    signal(&minio.child, "STOP");
    let server = server_with_secret(&path("data"), &["--statement-timeout", "1 second"]);
    for statement in [totals, &fill] {
        assert_eq!(server.client.post("/v1/sql", &[], statement).error(400)["code"], "57014");
    }
    signal(&minio.child, "CONT");
    eventually(|| folder.join("1.parquet").exists().then_some("a stray"));
    drop(server);
    let server = server_with_secret(&path("data"), &[]);

    // A backup needs no bucket, and erased rows leave it.
    server.client.sql(&format!("CALL SYSTEM$BACKUP('{}')", path("backup").display()));
    server.client.sql("DELETE FROM t WHERE n >= 10; ALTER TABLE t PURGE");
    check(&server.client);
    assert_eq!((names(&path("data/segments")).len(), in_bucket()), (0, 0));
    assert_eq!(Server::start(&path("backup"), 1).client.sql(totals)[0][0], 120_001);
    server.client.sql(&fill);
    drop(server);

    // Neither a copy nor a directory that has lost its metadata takes the files for strays.
    assert!(
        tidewell().args(["check", "--data"]).arg(path("data")).output().unwrap().status.success()
    );
    copy_directory(&path("data"), &path("copy"));
    assert!(refusal("copy", &[]).contains("is a copy of the data directory"));
    // On another disk, a copy may well get the inode that its original has.
    let (facts, noted) = (path("copy").metadata().unwrap(), path("copy/storage.json"));
    if facts.created().is_ok() {
        let mut storage: serde_json::Value =
            serde_json::from_slice(&std::fs::read(&noted).unwrap()).unwrap();
        storage["owner"][0] = facts.ino().into();
        std::fs::write(noted, storage.to_string()).unwrap();
        assert!(refusal("copy", &[]).contains("is a copy of the data directory"));
    }
    std::fs::remove_file(path("data/metadata.sqlite")).unwrap();
    assert!(refusal("data", &[]).contains("has rows but no metadata.sqlite"));
    assert_eq!(
        Server::with_flags(&path("copy"), &["--take-over-storage"]).client.sql(totals)[0][0],
        40_031
    );
}
