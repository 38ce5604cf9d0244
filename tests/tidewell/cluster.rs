//! Warehouses of worker processes: their shares of the state, their loss, and who may use them.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::*;
use crate::workers::*;

const JOIN: &str = "SELECT a.n % 10 AS digit, COUNT(*) AS pairs, SUM(a.n + b.n) AS total FROM a JOIN b USING (n) GROUP BY 1";

#[test]
fn a_worker_killed_in_a_refresh_loses_and_repeats_no_change() {
    let (directory, mut workers) =
        (tempfile::tempdir().unwrap(), [(); 3].map(|()| Worker::start()));
    let server = server_with_secret(directory.path(), &["--checkpoint-interval", "1 day"]);
    let client = &server.client;
    client.sql(&format!(
        "CREATE WAREHOUSE w {};
         CREATE TABLE a AS SELECT n FROM {1}; CREATE TABLE b AS SELECT n FROM {1};
         CREATE DYNAMIC TABLE sums TARGET_LAG = '1 second' WAREHOUSE = w AS {JOIN};
         CREATE DYNAMIC TABLE beside TARGET_LAG = '1 second' AS SELECT COUNT(*) FROM a;
         CREATE STREAM changes ON DYNAMIC TABLE sums SHOW_INITIAL_ROWS = TRUE;
         CREATE TABLE seen AS SELECT * FROM changes",
        addresses(&workers),
        numbered(60_000)
    ));
    let thirds =
        "COUNT_IF(state_rows BETWEEN 38000 AND 42000), COUNT_IF(bytes_from_server > 0) > 0";
    eventually(|| {
        Some(shown(client, "DESCRIBE WAREHOUSE w", thirds))
            .filter(|rows| *rows != json!([[3, true]]))
    });

    // The only checkpoint is written now, since one in the background could be what the worker holds up.
    client.sql(
        "ALTER WAREHOUSE w SUSPEND; ALTER WAREHOUSE w RESUME; ALTER DYNAMIC TABLE sums REFRESH",
    );

    // A worker that stands still keeps the refresh from ending before it is killed.
    let before = client.sql("SELECT * FROM sums ORDER BY 1");
    workers[1].signal("STOP");
    client.sql(&format!("INSERT INTO a SELECT n FROM {}", numbered(60_000)));
    let history = "SELECT COUNT(*) > 0 FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY(NAME => 'sums'))";
    let awaited = |condition: &str| {
        eventually(|| {
            Some(client.sql(&format!("{history} WHERE {condition}")))
                .filter(|rows| *rows != json!([[true]]))
        })
    };
    awaited("state = 'EXECUTING' AND refresh_action = 'INCREMENTAL'");
    workers[1].kill();
    awaited(&format!(
        "state = 'FAILED' AND state_code = '58000' AND state_message LIKE '%{}%'",
        workers[1].address
    ));

    client.sql("DELETE FROM b WHERE n < 500; INSERT INTO a VALUES (1000)");
    eventually(|| {
        Some(client.sql("SELECT * FROM beside")).filter(|rows| *rows != json!([[120_001]]))
    });
    assert_eq!(client.sql("SELECT * FROM sums ORDER BY 1"), before);
    assert_eq!(shown(client, "SHOW WAREHOUSES", "state"), json!([["UNAVAILABLE"]]));
    assert_eq!(server.metric(r#"warehouse_unavailable{kind="warehouse",name="w"}"#), 1.0);
    eventually(|| {
        Some(server.metric(r#"lag_seconds{kind="dynamic_table",name="sums"}"#))
            .filter(|lag| *lag < 2.0)
    });
    client.post("/v1/sql", &[], "ALTER DYNAMIC TABLE sums REFRESH").error(503);

    workers[1] = Worker::at(&workers[1].address);
    let expected = client.sql(&format!("{JOIN} ORDER BY 1"));
    eventually(|| {
        Some(client.sql("SELECT * FROM sums ORDER BY 1")).filter(|rows| *rows != expected)
    });
    let changes = |action| {
        client.sql(&format!(
            "SELECT digit, pairs, total FROM changes WHERE metadata$action = '{action}' ORDER BY 1"
        ))
    };
    assert_eq!([changes("DELETE"), changes("INSERT")], [before, expected]);
    assert_eq!(shown(client, "SHOW WAREHOUSES", "state, last_error"), json!([["STARTED", null]]));
    assert!(workers.iter_mut().all(Worker::is_running));
}

#[test]
fn only_a_server_with_the_secret_is_worked_for() {
    let (directory, mut worker) = (tempfile::tempdir().unwrap(), [Worker::start()]);
    let create = format!("CREATE WAREHOUSE w {}", addresses(&worker));
    for (secret, refusal) in [
        ("", "TIDEWELL_CLUSTER_SECRET is not set"),
        ("another", "has another TIDEWELL_CLUSTER_SECRET"),
    ] {
        let server = Server::from_command(
            tidewell().env(SECRET.0, secret).args(["serve", "--data"]).arg(directory.path()),
        );
        let error = server.client.post("/v1/sql", &[], &create).error(503);
        assert!(error["message"].as_str().unwrap().contains(refusal), "{error}");
    }
    let output = tidewell()
        .env_remove(SECRET.0)
        .args(["worker", "--listen", "127.0.0.1:0"])
        .output()
        .unwrap();
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("is not set")
    );

    let older: &[u8] = b"\0\x0etidewell 0.0.1\0\0";
    for (sent, is_greeted) in
        [(older, true), (b"GET / HTTP/1.1\r\n\r\n", false), (&[0xff; 300], false)]
    {
        let (mut socket, mut answer) =
            (TcpStream::connect(&worker[0].address).unwrap(), Vec::new());
        socket.write_all(sent).unwrap();
        drop(socket.read_to_end(&mut answer));
        assert_eq!(
            String::from_utf8_lossy(&answer).contains(env!("CARGO_PKG_VERSION")),
            is_greeted
        );
    }
    let server = server_with_secret(directory.path(), &[]);
    let rows = server.client.sql(&format!("{create}; CREATE TABLE t AS SELECT 1 AS n; CREATE DYNAMIC TABLE d WAREHOUSE = w AS SELECT n FROM t; SELECT * FROM d"));
    assert_eq!(rows, json!([[1]]));

    // One that is away is no mistake, and a dry run calls nobody.
    worker[0].kill();
    let reply = server
        .client
        .post("/v1/sql", &[], format!("CREATE WAREHOUSE later {}", addresses(&worker)))
        .ok();
    assert!(
        reply["results"][0]["notices"][0].as_str().unwrap().contains(&worker[0].address),
        "{reply}"
    );
    let dry_run = json!({"sql": "CREATE DYNAMIC TABLE e WAREHOUSE = later AS SELECT n FROM t", "dry_run": true});
    server
        .client
        .post("/v1/sql", &[("content-type", "application/json")], dry_run.to_string())
        .ok();
}

#[test]
fn a_worker_short_of_memory_stops_the_warehouse_that_is_busy() {
    let directory = tempfile::tempdir().unwrap();
    let worker = [Worker::from_command(
        tidewell().envs([SECRET, ("TIDEWELL_MEMORY_LIMIT", "64MiB")]),
        "127.0.0.1:0",
    )];
    let server = server_with_secret(directory.path(), &[]);
    server.client.sql(&format!(
        "CREATE WAREHOUSE heavy {0}; CREATE WAREHOUSE light {0}; CREATE TABLE t (n INT);
         CREATE DYNAMIC TABLE large TARGET_LAG = DOWNSTREAM WAREHOUSE = heavy AS
           SELECT n, LAG(s) OVER (ORDER BY n) AS s FROM (SELECT n, REPEAT('x', 4000) || n AS s FROM t);
         CREATE DYNAMIC TABLE small TARGET_LAG = DOWNSTREAM WAREHOUSE = light AS SELECT COUNT(*) FROM t;
         INSERT INTO t SELECT n FROM {1}",
        addresses(&worker),
        numbered(60_000)
    ));
    assert_eq!(
        server.client.post("/v1/sql", &[], "ALTER DYNAMIC TABLE large REFRESH").error(400)["code"],
        "53200"
    );
    assert_eq!(
        shown(&server.client, "SHOW WAREHOUSES LIKE 'light'", "state"),
        json!([["STARTED"]])
    );
}

#[test]
fn a_warehouse_that_stands_still_holds_up_no_other() {
    let (directory, worker) = (tempfile::tempdir().unwrap(), [Worker::start()]);
    let server = server_with_secret(directory.path(), &[]);
    let client = &server.client;
    client.sql(&format!(
        "CREATE WAREHOUSE far {}; CREATE WAREHOUSE near; CREATE TABLE t AS SELECT 1 AS n;
         CREATE DYNAMIC TABLE there TARGET_LAG = DOWNSTREAM WAREHOUSE = far AS SELECT n FROM t;
         CREATE DYNAMIC TABLE here TARGET_LAG = DOWNSTREAM WAREHOUSE = near AS SELECT n FROM t",
        addresses(&worker)
    ));
    worker[0].signal("STOP");
    let far = |columns| shown(client, "SHOW WAREHOUSES LIKE 'far'", columns);
    std::thread::scope(|scope| {
        let create = scope
            .spawn(|| client.sql("CREATE DYNAMIC TABLE new WAREHOUSE = far AS SELECT n FROM t"));
        eventually(|| Some(far("running")).filter(|rows| *rows != json!([[1]])));
        let suspend = scope.spawn(|| client.sql("ALTER WAREHOUSE far SUSPEND"));
        eventually(|| Some(far("state")).filter(|rows| *rows != json!([["SUSPENDED"]])));
        client.sql("ALTER WAREHOUSE near SUSPEND");
        assert!(!suspend.is_finished() && !create.is_finished());
        worker[0].signal("CONT");
    });
    assert_eq!(far("state, tables, running, memory_bytes"), json!([["SUSPENDED", 2, 0, 0]]));
}
