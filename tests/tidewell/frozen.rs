//! A frozen region waits for the pipes that feed it.

use crate::kafka::Topic;
use crate::support::*;

const TABLES: &str = "
    CREATE TABLE r (id INT PRIMARY KEY, at TIMESTAMP);
    CREATE DYNAMIC TABLE between TARGET_LAG = DOWNSTREAM AS SELECT * FROM r;
    CREATE DYNAMIC TABLE d TARGET_LAG = '100 ms' FROZEN WHERE (at < SYSDATE() - INTERVAL '3 seconds') AS SELECT * FROM between";
const HOLDER: &str = "SHOW DYNAMIC TABLES LIKE 'd' ->> SELECT held_back_by FROM $1";
const FROZEN: &str = "SELECT id, metadata$is_frozen FROM d";

fn reading(db: &mut Db, id: u32) -> String {
    format!(r#"{{"id": {id}, "at": "{}"}}"#, db.rows("SELECT SYSDATE()")[0])
}

/// Waits until the table has been refreshed at a time that puts all readings so far in its region.
fn outwait_the_edge(db: &mut Db) {
    db.run("SET edge = CURRENT_TIMESTAMP() + INTERVAL '4 seconds'");
    db.wait_for(
        "SHOW DYNAMIC TABLES LIKE 'd' ->> SELECT data_timestamp > $edge FROM $1",
        &["true"],
    );
}

fn with_file_pipe(format: &str) -> Db {
    let mut db = Db::new(1);
    std::fs::create_dir(db.path("in")).unwrap();
    db.run(&format!(
        "{TABLES}; CREATE STAGE inbox URL = 'file://{}';
         CREATE PIPE p AUTO_INGEST = TRUE SETTLE_TIME = '0 ms' AS COPY INTO r FROM @inbox
           FILE_FORMAT = (TYPE = {format}) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
        db.path("in").display()
    ));
    db
}

#[test]
fn files_that_wait_in_a_paused_pipe_are_not_late_even_after_a_restart() {
    let mut db = with_file_pipe("JSON");
    db.run("ALTER PIPE p PAUSE");
    drop_file(&db.path("in/1.json"), reading(&mut db, 1));
    db.restart(1);
    outwait_the_edge(&mut db);
    assert_eq!(db.rows(HOLDER), ["p"]);
    db.run("ALTER PIPE p RESUME");
    db.wait_for(FROZEN, &["1 true"]);
    assert_eq!(db.rows(HOLDER), ["NULL"]);
}

#[test]
fn messages_that_wait_behind_a_broker_that_is_down_are_not_late() {
    let (mut db, topic) = (Db::new(1), Topic::new(2));
    db.run(&format!("{TABLES}; {}; ALTER PIPE p PAUSE", topic.pipe("p", "r")));
    topic.send(0, &reading(&mut db, 1));
    topic.send(1, &reading(&mut db, 2));
    topic.cluster.broker_down(1).unwrap();
    db.run("ALTER PIPE p RESUME");
    db.wait_for(HOLDER, &["p"]);
    outwait_the_edge(&mut db);
    topic.cluster.broker_up(1).unwrap();
    db.wait_for(FROZEN, &["1 true", "2 true"]);
    assert_eq!(
        db.rows(&format!("DELETE FROM r; ALTER DYNAMIC TABLE d REFRESH; {FROZEN}")).len(),
        2
    );
}

#[test]
fn a_deletion_waits_for_a_paused_pipe_or_for_freeze() {
    let mut db = with_file_pipe("JSON");
    db.run("ALTER PIPE p PAUSE; INSERT INTO r VALUES (1, SYSDATE())");
    drop_file(&db.path("in/2.json"), reading(&mut db, 2));
    outwait_the_edge(&mut db);
    let error = db.try_run("DELETE FROM r").unwrap_err();
    assert!(error.message().contains("pipe p"), "{error}");
    assert!(error.hint().unwrap().contains("ALTER DYNAMIC TABLE d FREEZE"));
    db.run("ALTER DYNAMIC TABLE d FREEZE; DELETE FROM r");
    db.restart(1);
    db.run("ALTER PIPE p RESUME; ALTER PIPE p REFRESH; ALTER DYNAMIC TABLE d REFRESH");
    assert_eq!(db.rows(FROZEN), ["1 true"]);
}

#[test]
fn a_pipe_that_loads_only_on_request_holds_nothing_back() {
    let mut db = with_file_pipe("JSON");
    db.run("ALTER PIPE p SET AUTO_INGEST = FALSE; INSERT INTO r VALUES (1, SYSDATE())");
    db.wait_for(FROZEN, &["1 true"]);
}

#[test]
fn a_deletion_that_comes_through_a_pipe_has_the_table_freeze_first() {
    let mut db = with_file_pipe("JSON ENVELOPE = DEBEZIUM");
    db.run("ALTER DYNAMIC TABLE d SUSPEND; ALTER PIPE p PAUSE");
    let row = reading(&mut db, 1);
    drop_file(&db.path("in/1.json"), format!(r#"{{"op": "c", "after": {row}}}"#));
    db.run("SET edge = CURRENT_TIMESTAMP() + INTERVAL '4 seconds'");
    db.wait_for("SELECT CURRENT_TIMESTAMP() > $edge", &["true"]);
    drop_file(&db.path("in/2.json"), format!(r#"{{"op": "d", "before": {row}}}"#));
    db.run("ALTER PIPE p RESUME; ALTER PIPE p REFRESH; ALTER DYNAMIC TABLE d REFRESH");
    assert_eq!((db.rows("SELECT * FROM r").len(), db.rows(FROZEN)), (0, vec!["1 true".to_owned()]));
}
