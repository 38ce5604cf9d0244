//! Stages on a real MinIO, which `.ci/run` installs and names in `MINIO`.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::support::*;

struct Minio(Child);

impl Drop for Minio {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs MinIO"]
fn files_are_unloaded_listed_piped_once_and_purged() {
    let mut db = Db::new(2);
    let [address, console] = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|own| own.local_addr().unwrap().to_string());
    std::fs::create_dir_all(db.path("minio/bucket")).unwrap();
    let mut command = Command::new(std::env::var("MINIO").unwrap());
    command.envs([
        ("MINIO_UPDATE", "off"),
        ("MINIO_BROWSER", "off"),
        ("MINIO_ROOT_USER", "tester"),
        ("MINIO_ROOT_PASSWORD", "not-a-secret"),
    ]);
    command.arg("server").arg(db.path("minio")).args([
        "--address",
        &address,
        "--console-address",
        &console,
    ]);
    let _minio = Minio(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually(|| TcpStream::connect(&address).err());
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
