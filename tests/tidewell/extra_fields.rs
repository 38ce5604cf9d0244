//! No way of loading drops a field in silence.

use serde_json::json;

use crate::files::sample_parquet;
use crate::kafka::Topic;
use crate::support::*;

const BY_NAME: &str = "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE";

/// Each has a row with `n` of 5, and a field `NAME`.
fn inputs() -> [(&'static str, &'static str, Vec<u8>); 3] {
    let late = "{\"n\": 0}\n".repeat(10_000) + "{\"n\": 5, \"NAME\": \"eel\"}\n";
    [
        ("a.csv", "text/csv", "n,NAME\n5,eel\n".into()),
        ("a.json", "application/x-ndjson", late.into()),
        ("a.parquet", "application/vnd.apache.parquet", sample_parquet()),
    ]
}

fn dropped_by_pipe(db: &mut Db) -> serde_json::Value {
    let status = db.rows("SELECT SYSTEM$PIPE_STATUS('p')");
    serde_json::from_str::<serde_json::Value>(&status[0]).unwrap()["droppedFields"].take()
}

#[test]
fn the_load_command_and_appends_refuse_them_unless_told() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::start(&directory.path().join("data"), 1);
    let total = || server.client.sql("SELECT SUM(n) FROM t");
    for (name, content_type, bytes) in inputs() {
        server.client.sql("CREATE OR REPLACE TABLE t (n INT)");
        drop_file(&directory.path().join(name), &bytes);
        let load = |flags: &[&str]| {
            let mut command = tidewell();
            command.args(["load", name, "--table", "t", "--url", &server.client.url]).args(flags);
            let output = command.current_dir(&directory).output().unwrap();
            (output.status.success(), String::from_utf8(output.stderr).unwrap())
        };
        let append = |query: &str| {
            let headers = [("content-type", content_type)];
            server.client.post(&format!("/v1/tables/t/rows{query}"), &headers, &bytes)
        };
        for flags in [&[][..], &["--keep-going"]] {
            let (succeeded, said) = load(flags);
            let fact = format!(" {name}: field \"NAME\" matches no column");
            assert!(!succeeded && said.contains(&fact), "{said}");
            assert!(said.contains("--drop-extra-fields"), "{said}");
        }
        let error = append("").error(400).to_string();
        assert!(error.contains("NAME") && error.contains("drop_extra_fields=true"), "{error}");
        append("?drop_extra_fields=perhaps").error(400);
        assert_eq!(total(), json!([[null]]));

        let (succeeded, said) = load(&["--drop-extra-fields"]);
        assert!(succeeded && said.contains("\"NAME\""), "{said}");
        append("?drop_extra_fields=true").ok();
        assert_eq!(total(), json!([[10]]));
    }
}

#[test]
fn copy_and_pipes_drop_and_name_them() {
    for (name, _, bytes) in inputs() {
        let mut db = Db::new(1);
        drop_file(&db.path("in").join(name), bytes);
        let url = format!("file://{}", db.path("in").display());
        db.run(&format!("CREATE TABLE t (n INT); CREATE STAGE s URL = '{url}'"));
        let copy = format!("COPY INTO t FROM @s {BY_NAME}");
        let error = db.try_run(&format!("{copy} ERROR_ON_EXTRA_FIELDS = TRUE")).unwrap_err();
        assert_eq!(error.sqlstate(), "42703");
        for statement in [copy.clone(), format!("CREATE PIPE p AS {copy}")] {
            let notices = db.run(&statement).notices;
            assert!(notices[0].starts_with("field \"NAME\" matches no column"), "{notices:?}");
        }
        assert_eq!(db.rows("SELECT SUM(n) FROM t"), ["10"]);
        assert_eq!(dropped_by_pipe(&mut db), json!(["NAME"]));
        assert_eq!(db.rows("SHOW PIPES ->> SELECT dropped_fields FROM $1"), ["NAME"]);
    }
}

#[test]
fn a_pipe_from_a_topic_names_them_or_waits_for_their_columns() {
    let (mut db, topic) = (Db::new(1), Topic::new(1));
    db.run(&format!("CREATE TABLE t (n INT); {}", topic.pipe("p", "t")));
    topic.send(0, r#"{"n": 1}"#);
    topic.send(0, r#"{"n": 2, "colour": "red"}"#);
    eventually(|| Some(dropped_by_pipe(&mut db)).filter(|names| *names != json!(["colour"])));
    assert_eq!(db.rows("SELECT * FROM t"), ["1", "2"]);

    db.run(&format!("{} ERROR_ON_EXTRA_FIELDS = TRUE", topic.pipe("p", "t")));
    topic.send(0, r#"{"n": 3, "size": 9}"#);
    db.wait_for(
        "SHOW PIPES ->> SELECT status, last_error LIKE '%size%' FROM $1",
        &["STALLED true"],
    );
    db.run("ALTER TABLE t ADD COLUMN size INT");
    db.wait_for("SELECT * FROM t", &["1 NULL", "2 NULL", "3 9"]);
}
