//! Each stateful operator with more state than fits in memory, or in one of its turns, across restarts from checkpoints.

use std::path::Path;

use serde_json::json;

use crate::support::*;

const QUERIES: [&str; 8] = [
    "SELECT a.n, a.s, b.s AS other FROM a JOIN b USING (n)",
    "SELECT a.n AS n, b.n AS other FROM (SELECT n + 0 AS n FROM a WHERE n < 17000) AS a, (SELECT n + 0 AS n FROM b WHERE n < 5) AS b",
    "SELECT a.n, b.n AS other FROM a JOIN b ON a.n BETWEEN b.n * 3 AND b.n * 3 + 4",
    "SELECT n % 35000 AS k, MAX(s) AS high, SUM(n) AS total, COUNT(DISTINCT n % 3) AS kinds FROM a GROUP BY 1",
    "SELECT n, SUM(n) OVER (PARTITION BY n % 1000 ORDER BY n) AS running FROM a",
    "SELECT n FROM a QUALIFY RANK() OVER (PARTITION BY n % 7 ORDER BY s DESC) <= 3",
    "SELECT DISTINCT s FROM b UNION ALL SELECT 'constant'",
    "SELECT a.n FROM a LEFT JOIN b ON b.n = a.n + 7 WHERE b.n IS NULL",
];

fn start(data: &Path, workers: usize) -> Server {
    Server::with_flags(
        data,
        &[
            "--memory-limit",
            "64MiB",
            "--checkpoint-interval",
            "0 seconds",
            "--workers",
            &workers.to_string(),
        ],
    )
}

fn csv(client: &Client, query: &str) -> Vec<String> {
    let reply = client.post("/v1/sql", &[("accept", "text/csv")], query);
    assert_eq!(reply.status, 200, "{}", reply.text());
    let mut lines: Vec<String> = reply.text().lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

#[test]
fn every_operator_works_from_disk_and_resumes_on_other_workers() {
    let (directory, mut reference) = (tempfile::tempdir().unwrap(), Db::new(2));
    let mut server = start(directory.path(), 2);
    let mut change = |server: &Server, script: &str| {
        server.client.sql(script);
        reference.run(script);
        for (number, query) in QUERIES.iter().enumerate() {
            // Its plain form would be a cross join in the batch engine.
            let query = query.replace("a.n BETWEEN b.n * 3 AND b.n * 3 + 4", "b.n = FLOOR(a.n / 3) UNION ALL SELECT a.n, b.n FROM a JOIN b ON b.n = FLOOR(a.n / 3) - 1 AND a.n % 3 < 2");
            let output = reference.run(&query);
            let mut expected: Vec<String> = output
                .rows
                .iter()
                .map(|row| cells(row).join(","))
                .chain([output.columns.join(",")])
                .collect();
            expected.sort();
            let create = format!(
                "CREATE DYNAMIC TABLE IF NOT EXISTS v{number} TARGET_LAG = DOWNSTREAM AS {}",
                QUERIES[number]
            );
            let kept = csv(
                &server.client,
                &format!(
                    "{create}; ALTER DYNAMIC TABLE v{number} REFRESH; SELECT * FROM v{number}"
                ),
            );
            assert!(kept == expected, "{query}\nafter {script}");
        }
    };
    change(
        &server,
        &format!(
            "CREATE TABLE a AS SELECT n, REPEAT('x', 100) || n AS s FROM {}; CREATE TABLE b CLONE a; DELETE FROM a WHERE n = 0",
            numbered(45_000)
        ),
    );
    assert!(server.metric("spilled_bytes") > 0.0);
    for (workers, script) in [
        (3, "UPDATE a SET n = n + 1 WHERE n % 2 = 0; DELETE FROM b WHERE n % 5 = 0"),
        (1, "DELETE FROM a WHERE n % 1000 = 7"),
    ] {
        server.terminate();
        eventually(|| server.exit_status().is_none().then_some(()));
        server = start(directory.path(), workers);
        change(&server, script);
    }
    let rebuilds = "SELECT reinit_reason FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY()) WHERE reinit_reason IS NOT NULL";
    assert_eq!(server.client.sql(rebuilds), json!([]));
}
