//! The metrics, the graph and the log.

use serde_json::Value;

use crate::support::*;

#[test]
fn the_metrics_the_graph_and_the_log_tell_of_a_failing_pipeline() {
    let directory = tempfile::tempdir().unwrap();
    let flags = ["serve", "--log-format", "json", "--log-level", "debug", "--data"];
    let server = Server::from_command(tidewell().args(flags).arg(directory.path()));
    server.client.sql(
        "CREATE TABLE t (n INT); CREATE TABLE copies (n INT); CREATE STAGE files;
         CREATE VIEW v AS SELECT * FROM t;
         CREATE DYNAMIC TABLE d TARGET_LAG = '0 seconds' AS SELECT 1 / n AS n FROM v;
         CREATE STREAM s ON TABLE t; CREATE WAREHOUSE w;
         CREATE PROCEDURE keep() RETURNS INT AS $$ BEGIN INSERT INTO copies SELECT n FROM s; END $$;
         CREATE TASK k AS CALL keep();
         COPY INTO @files/zero.csv FROM (SELECT 0) SINGLE = TRUE;
         CREATE PIPE p AS COPY INTO t FROM @files",
    );
    let metrics = || server.client.get("/metrics").text().to_owned();
    eventually(|| {
        Some(metrics())
            .filter(|text| !text.contains(r#"tidewell_failing{kind="dynamic_table",name="d"} 1"#))
    });
    let text = metrics();
    assert!(text.contains(r#"tidewell_pipe_rows_loaded_total{kind="pipe",name="p"} 1"#), "{text}");
    let rules = include_str!("../../examples/prometheus/alerts.yml");
    for name in rules
        .split(|each: char| !each.is_alphabetic() && each != '_')
        .filter(|word| word.starts_with("tidewell_"))
    {
        assert!(text.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name}");
    }

    let graph = server.client.get("/v1/graph").ok();
    let name = |id: &Value| {
        graph["nodes"].as_array().unwrap().iter().find(|node| node["id"] == *id).unwrap()["name"]
            .as_str()
            .unwrap()
    };
    let mut edges: Vec<_> = graph["edges"]
        .as_array()
        .unwrap()
        .iter()
        .map(|edge| [name(&edge["from"]), name(&edge["to"])].join(">"))
        .collect();
    edges.sort();
    assert_eq!(edges, ["files>p", "k>copies", "p>t", "s>k", "t>s", "t>v", "v>d"]);

    let has = |field: &str, value: &str| {
        server
            .log
            .lock()
            .unwrap()
            .iter()
            .any(|line| serde_json::from_str::<Value>(line).unwrap()[field] == value)
    };
    eventually(|| {
        (!has("table", "d") || !has("sqlstate", "22012") || !has("kind", "CREATE_PIPE"))
            .then_some("a line of the log")
    });
}
