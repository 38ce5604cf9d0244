//! The pipelines in `examples`, with no refresh that they do not ask for themselves.

use crate::support::*;

#[test]
fn fraud_alerts_follow_transactions_and_rules() {
    let mut db = Db::new(2);
    db.run(include_str!("../../examples/fraud/pipeline.sql"));
    // Dated tomorrow, so that the test can run across midnight.
    db.run(
        "INSERT INTO transactions
         SELECT column1, column2, column3, CURRENT_DATE() + column4
         FROM VALUES (1, 'a', 0.50, 1), (2, 'a', 50, 1), (3, 'b', 9600, 1), (4, 'c', 20000, -1)",
    );
    db.wait_for(
        "SELECT id, rule FROM alerts",
        &["1 card testing", "3 just under the limit", "3 large"],
    );
    db.wait_for("SELECT * FROM accounts_to_review", &["b 1 5"]);
    db.run("UPDATE rules SET high = 60, severity = 2 WHERE name = 'card testing'");
    db.wait_for("SELECT * FROM accounts_to_review", &["a 2 4", "b 1 5"]);
}

#[test]
fn the_national_summary_shows_which_regions_have_reported() {
    let mut db = Db::new(2);
    db.run(include_str!("../../examples/retail/pipeline.sql"));
    db.run("INSERT INTO sales VALUES ('east', 1, '2026-03-01', 10), ('west', 7, '2026-03-01', 5)");
    db.wait_for("SELECT * FROM national", &["2026-03-01 15.00 east,west false"]);
    db.run("INSERT INTO sales VALUES ('north', 4, '2026-03-01', 1)");
    db.wait_for("SELECT * FROM national", &["2026-03-01 16.00 east,north,west true"]);
}

#[test]
fn readings_leave_the_two_stage_rollup_as_they_age() {
    let mut db = Db::new(2);
    drop_file(
        &db.path("feed/devices/all.json"),
        r#"{"device_id": "a", "site": "x"} {"device_id": "b", "site": "x"}"#.replace("} ", "}\n"),
    );
    db.run(
        &include_str!("../../examples/iot/tables.sql")
            .replace("/tmp/iot", &db.path("feed").to_string_lossy()),
    );
    db.run(include_str!("../../examples/iot/recent.sql"));
    db.run(
        "INSERT INTO readings (device_id, event_ts, temperature)
         SELECT column1, DATEADD(second, column2, SYSDATE()), column3
         FROM VALUES ('a', 0, 10), ('a', 0, 20), ('b', 0, 60), ('b', -597, 99), ('b', -900, 99)",
    );
    db.wait_for("SELECT site, avg_temp::INT, devices FROM recent_per_site", &["x 30 2"]);
}

#[test]
fn a_rollout_is_compared_swapped_in_and_swapped_back() {
    let mut db = Db::new(2);
    db.run(include_str!("../../examples/rollout/1_live.sql"));
    assert_eq!(
        db.rows(include_str!("../../examples/rollout/2_compare.sql")),
        ["only in v1 c1 140", "only in v2 c1 100"]
    );
    for total in ["170", "210"] {
        db.run(include_str!("../../examples/rollout/3_swap.sql"));
        db.wait_for("SELECT * FROM dashboard", &[total]);
    }
}

#[test]
fn one_stream_feeds_a_history_table_and_an_audit_log() {
    let mut db = Db::new(2);
    db.run(include_str!("../../examples/history/tables.sql"));
    for change in [
        "SELECT 1",
        "INSERT INTO customers VALUES (1, 'Oslo'), (2, 'Lima')",
        "UPDATE customers SET city = 'Pune' WHERE id = 1; DELETE FROM customers WHERE id = 2",
        "SELECT 1",
    ] {
        db.run(change);
        db.run(include_str!("../../examples/history/apply.sql"));
    }
    assert_eq!(
        db.rows("SELECT id, city, valid_to IS NULL FROM customer_history"),
        ["1 Oslo false", "1 Pune true", "2 Lima false"]
    );
    assert_eq!(
        db.rows("SELECT id, change FROM audit"),
        ["1 INSERT", "1 UPDATE_AFTER", "1 UPDATE_BEFORE", "2 DELETE", "2 INSERT"]
    );
}
