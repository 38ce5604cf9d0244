//! Tasks and alerts that start by themselves. Their schedules are tested on a simulated clock.

use crate::support::*;

#[test]
fn a_triggered_task_takes_each_change_once_through_kills() {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Server::start(directory.path(), 2);
    server.client.sql(
        "CREATE TABLE t (n INT); CREATE TABLE got (n INT); CREATE TABLE alerted (n INT); CREATE STREAM s ON TABLE t;
         CREATE TASK take WHEN SYSTEM$STREAM_HAS_DATA('s') AS INSERT INTO got SELECT n FROM s;
         CREATE ALERT odd IF (EXISTS (SELECT n FROM t WHERE n % 2 = 1)) THEN
           INSERT INTO alerted SELECT n FROM TABLE(RESULT_SCAN(SNOWFLAKE.ALERT.GET_CONDITION_QUERY_UUID()));
         ALTER TASK take RESUME; ALTER ALERT odd RESUME",
    );
    for n in 1..=60 {
        server.client.sql(&format!("INSERT INTO t VALUES ({n})"));
        if n % 10 == 0 {
            std::thread::sleep(std::time::Duration::from_millis(n / 4));
            drop(server);
            server = Server::start(directory.path(), 2);
        }
    }
    let totals = "SELECT COUNT(*), SUM(n) FROM got UNION ALL SELECT COUNT(*), SUM(n) FROM alerted ORDER BY 1";
    eventually(|| {
        Some(server.client.sql(totals))
            .filter(|rows| *rows != serde_json::json!([[30, 900], [60, 1830]]))
    });
}

#[test]
fn a_triggered_task_that_keeps_failing_is_suspended_and_loses_nothing() {
    let mut db = Db::new(1);
    db.run(
        "CREATE TABLE t (n INT); CREATE TABLE got (n INT); CREATE STREAM s ON TABLE t;
            CREATE TASK take SUSPEND_TASK_AFTER_NUM_FAILURES = 2 WHEN SYSTEM$STREAM_HAS_DATA('s')
              AS INSERT INTO got SELECT 6 / n FROM s;
            ALTER TASK take RESUME; INSERT INTO t VALUES (0), (2)",
    );
    db.wait_for(
        "SHOW TASKS ->> SELECT state, last_suspended_reason FROM $1",
        &["suspended SUSPENDED_DUE_TO_ERRORS"],
    );
    assert_eq!(
        db.rows("SELECT state FROM TABLE(TASK_HISTORY())"),
        ["FAILED", "FAILED_AND_AUTO_SUSPENDED"]
    );
    db.run("UPDATE t SET n = 1 WHERE n = 0; ALTER TASK take RESUME");
    db.wait_for("SELECT * FROM got", &["3", "6"]);
}

#[test]
fn runs_overlap_only_if_they_may() {
    let mut db = Db::new(1);
    for (name, policy) in [("alone", "NO_OVERLAP"), ("together", "ALLOW_ALL_OVERLAP")] {
        db.run(&format!(
            "CREATE TASK {name} SCHEDULE = '100 ms' OVERLAP_POLICY = {policy} AS CALL SYSTEM$WAIT(1, 'HOURS');
             ALTER TASK {name} RESUME"
        ));
    }
    let count = |name: &str, state: &str| {
        format!(
            "(SELECT COUNT(*) FROM TABLE(TASK_HISTORY(task_name => '{name}')) WHERE state = '{state}')"
        )
    };
    db.wait_for(
        &format!(
            "SELECT {} > 2, {} > 2, {}",
            count("together", "EXECUTING"),
            count("alone", "SKIPPED"),
            count("alone", "EXECUTING")
        ),
        &["true true 1"],
    );
    db.run("ALTER TASK alone SUSPEND; SELECT SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS('alone')");
    db.wait_for(&format!("SELECT {}", count("alone", "CANCELLED")), &["1"]);
    db.run("ALTER TASK together SUSPEND");
    db.restart(1);
    assert_eq!(db.rows(&format!("SELECT {}", count("together", "EXECUTING"))), ["0"]);
}
