//! A disk that is full or failing: writes fail and say why, reads go on, and all recovers by itself.

use serde_json::json;

use crate::disk::Disk;
use crate::support::*;

#[test]
fn writes_fail_clearly_and_resume_when_the_disk_does() {
    for (fault, status, code) in
        [("28 write", 507, "53100"), ("5 write", 500, "58030"), ("5 sync", 500, "58030")]
    {
        let disk = Disk::new();
        std::fs::create_dir(disk.path("inbox")).unwrap();
        let mut server = disk.serve(2);
        server.client.sql(&format!(
            "CREATE TABLE t AS {};
             CREATE TABLE keyed (n INT PRIMARY KEY);
             CREATE DYNAMIC TABLE counted TARGET_LAG = '100 ms' AS SELECT COUNT(*) AS n FROM t;
             CREATE STAGE uploads;
             CREATE STAGE inbox URL = 'file://{}';
             CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @inbox FILE_FORMAT = (TYPE = CSV)",
            numbered(50_000),
            disk.path("inbox").display()
        ));
        let files = || std::fs::read_dir(disk.path("data/segments")).unwrap().count();
        let before = files();

        disk.order("fail", fault);
        drop_file(&disk.path("inbox/late.csv"), "1\n2\n");
        for restarts in [false, true] {
            if restarts && fault != "5 sync" {
                drop(server);
                server = disk.serve(1);
            }
            let client = &server.client;
            for write in [
                "INSERT INTO t VALUES (1)",
                "INSERT INTO t SELECT * FROM t",
                "DELETE FROM t",
                "INSERT INTO keyed VALUES (1)",
                "DROP TABLE t",
            ] {
                assert_eq!(
                    client.post("/v1/sql", &[], write).error(status)["code"],
                    code,
                    "{fault}: {write}"
                );
            }
            assert_eq!(
                client
                    .try_send("PUT", "/v1/stages/uploads/a.csv", &[], b"1")
                    .unwrap()
                    .error(status)["code"],
                code
            );
            assert_eq!(
                client.sql("SELECT COUNT(*), MAX(counted.n) FROM t, counted"),
                json!([[50_000, 50_000]])
            );
        }
        eventually(|| {
            Some(server.client.get("/v1/lag").ok()).filter(|lag| lag["pipes"][0]["error"].is_null())
        });

        disk.withdraw("fail");
        server.client.sql("INSERT INTO t VALUES (1); INSERT INTO keyed VALUES (1)");
        eventually(|| {
            Some(server.client.sql("SELECT * FROM counted"))
                .filter(|rows| *rows != json!([[50_003]]))
        });
        assert_eq!(files(), before, "{fault}");
        drop(server);
        assert_eq!(disk.serve(2).client.sql("SELECT COUNT(*) FROM t"), json!([[50_003]]));
    }
}

#[test]
fn a_checkpoint_fails_with_any_write_behind_it() {
    let disk = Disk::new();
    let server = disk.serve(1);
    server.client.sql(&format!(
        "CREATE WAREHOUSE w; CREATE TABLE t AS SELECT n, n || REPEAT('x', 20000) AS s FROM {};
         CREATE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM WAREHOUSE = w AS
         SELECT COUNT(DISTINCT s) FROM t",
        numbered(2000)
    ));
    // The last is a file system that has no such call.
    for (deleted, (number, is_lost)) in (1..).zip([(5, true), (28, true), (38, false)]) {
        disk.order("fail", &format!("{number} write-behind"));
        let reply = server.client.post("/v1/sql", &[], "ALTER WAREHOUSE w SUSPEND").ok();
        assert_eq!(reply.to_string().contains("d has no checkpoint"), is_lost, "{reply}");
        disk.withdraw("fail");
        let rows = server.client.sql(&format!(
            "DELETE FROM t WHERE n = {deleted}; ALTER DYNAMIC TABLE d REFRESH; SELECT * FROM d"
        ));
        assert_eq!(rows, json!([[2000 - deleted]]));
    }
}
