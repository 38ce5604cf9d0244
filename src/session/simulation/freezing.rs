//! Deletions from the sources of a region that moves with the clock.

use super::*;

const OLD: &str = "at < SYSDATE() - INTERVAL '1 day'";
/// Every way to take the old rows out of `raw`.
const EXPIRIES: [&str; 11] = [
    "DELETE FROM raw WHERE {OLD}",
    "BEGIN; DELETE FROM raw WHERE {OLD}; COMMIT",
    "TRUNCATE raw",
    "INSERT OVERWRITE INTO raw SELECT * FROM raw WHERE NOT ({OLD})",
    "INSERT OVERWRITE ALL INTO raw SELECT * FROM raw WHERE NOT ({OLD})",
    "MERGE INTO raw USING (SELECT 1) ON {OLD} WHEN MATCHED THEN DELETE",
    "CREATE OR REPLACE TABLE raw AS SELECT * FROM raw WHERE NOT ({OLD})",
    "CREATE OR REPLACE TABLE raw CLONE empty",
    "ALTER TABLE empty SWAP WITH raw",
    "DROP TABLE raw; CREATE TABLE raw CLONE empty",
    "ALTER TABLE raw RENAME TO archive; CREATE TABLE raw CLONE empty",
];

/// `daily` has taken in one row and has yet to see another. Two days have passed, with no refresh.
fn with_due_rows(input: &str) -> Simulation {
    let mut simulation = Simulation::new(&format!(
        "CREATE TABLE raw (at TIMESTAMP, total INT, n INT); CREATE TABLE empty CLONE raw;
         INSERT INTO raw VALUES (SYSDATE(), 10, 1);
         CREATE DYNAMIC TABLE between TARGET_LAG = DOWNSTREAM AS SELECT * FROM raw;
         CREATE VIEW seen AS SELECT * FROM raw;
         CREATE DYNAMIC TABLE daily TARGET_LAG = '30 days' FROZEN WHERE (day < CURRENT_DATE() - 1) AS
           SELECT at::DATE AS day, SUM(total / n)::INT AS s FROM {input} GROUP BY 1;
         INSERT INTO raw VALUES (SYSDATE(), 5, 1)"
    ));
    simulation.jump(2 * DAY + MINUTE);
    simulation
}

fn rollup(simulation: &mut Simulation) -> Vec<String> {
    simulation.run("ALTER DYNAMIC TABLE daily REFRESH; SELECT s FROM daily")
}

#[test]
fn a_suspended_table_freezes_before_its_rows_go() {
    for (expiry, input) in EXPIRIES.iter().zip(["raw", "between"].iter().cycle()) {
        let mut simulation = with_due_rows(input);
        simulation.run("ALTER DYNAMIC TABLE between SUSPEND; ALTER DYNAMIC TABLE daily SUSPEND");
        simulation.run(&expiry.replace("{OLD}", OLD));
        simulation.crash();
        assert_eq!(rollup(&mut simulation), ["15"], "{expiry}");
    }
}

#[test]
fn a_query_between_that_leaves_rows_out_counts_as_a_deletion() {
    for (input, kind) in [("between", "DYNAMIC TABLE"), ("seen", "VIEW")] {
        for verb in ["REPLACE", "ALTER"] {
            let mut simulation = with_due_rows(input);
            simulation.run(&format!(
                "ALTER DYNAMIC TABLE daily SUSPEND;
                 CREATE OR {verb} {kind} {input} AS SELECT * FROM raw WHERE total > 100"
            ));
            assert_eq!(rollup(&mut simulation), ["15"], "{verb} {kind}");
        }
    }
}

#[test]
fn a_failing_table_has_the_deletion_refused_until_it_is_mended() {
    for (expiry, input) in EXPIRIES.iter().zip(["between", "raw"].iter().cycle()) {
        let (mut simulation, expiry) = (with_due_rows(input), expiry.replace("{OLD}", OLD));
        simulation
            .run("INSERT INTO raw VALUES (SYSDATE(), 1, 0), (SYSDATE() - INTERVAL '2 days', 1, 0)");
        let error = simulation.try_run(&expiry).unwrap_err();
        assert_eq!(error.sqlstate(), "55000", "{expiry}: {error}");
        assert!(error.message().contains("division by zero"), "{error}");
        assert_eq!(simulation.run("ROLLBACK; SELECT COUNT(*) FROM raw"), ["4"], "{expiry}");
        simulation.run(&format!("DELETE FROM raw WHERE n = 0; {expiry}"));
        assert_eq!(rollup(&mut simulation), ["15"], "{expiry}");
    }
}

#[test]
fn what_takes_no_due_row_goes_ahead_and_leaves_a_suspended_table_alone() {
    let mut simulation = with_due_rows("raw");
    simulation.run(
        "ALTER DYNAMIC TABLE daily SUSPEND; INSERT INTO raw VALUES (SYSDATE(), 1, 1);
         DELETE FROM raw WHERE total = 1; UPDATE raw SET total = 6 WHERE total = 5;
         INSERT OVERWRITE INTO raw SELECT * FROM raw; CREATE OR REPLACE TABLE raw CLONE raw",
    );
    assert_eq!(simulation.run("SELECT s FROM daily"), ["10"]);
    assert_eq!(rollup(&mut simulation), ["16"]);
}

#[test]
fn a_table_that_is_broken_or_not_built_yet_loses_nothing() {
    let mut simulation = with_due_rows("raw");
    simulation.run("ALTER TABLE raw RENAME COLUMN n TO m");
    assert_eq!(simulation.try_run("TRUNCATE raw").unwrap_err().sqlstate(), "55000");
    simulation.run(
        "ALTER TABLE raw RENAME COLUMN m TO n;
         CREATE DYNAMIC TABLE unbuilt INITIALIZE = ON_SCHEDULE FROZEN WHERE (total > 5) AS SELECT total FROM raw;
         TRUNCATE raw",
    );
    assert_eq!(rollup(&mut simulation), ["15"]);
    assert_eq!(
        simulation.run("ALTER DYNAMIC TABLE unbuilt REFRESH; SELECT * FROM unbuilt"),
        ["10"]
    );
}
