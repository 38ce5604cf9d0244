//! The pipelines in `examples`, with no refresh that they do not ask for themselves.

use crate::endpoints::Endpoint;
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
fn a_history_table_has_each_version() {
    let mut db = Db::new(2);
    db.run(include_str!("../../examples/history/pipeline.sql"));
    let versions = "SELECT id, city, valid_to IS NULL FROM customer_history";
    db.run("INSERT INTO customers VALUES (1, 'Oslo'), (2, 'Lima')");
    db.wait_for(versions, &["1 Oslo true", "2 Lima true"]);
    db.run("UPDATE customers SET city = 'Pune' WHERE id = 1; DELETE FROM customers WHERE id = 2");
    db.wait_for(versions, &["1 Oslo false", "1 Pune true", "2 Lima false"]);
}

#[test]
fn two_targets_of_one_stream_always_agree() {
    let mut db = Db::new(2);
    db.run(include_str!("../../examples/two_targets/pipeline.sql"));
    for payment in 1..=30 {
        db.run(&format!("INSERT INTO payments VALUES ('{}', {payment})", payment % 2));
        let agree = "SELECT EQUAL_NULL((SELECT SUM(amount) FROM ledger), (SELECT SUM(balance) FROM balances))";
        assert_eq!(db.rows(agree), ["true"]);
    }
    db.wait_for("SELECT * FROM balances", &["0 240.00", "1 225.00"]);
}

#[test]
fn a_person_is_forgotten() {
    let mut db = Db::new(2);
    db.run(include_str!("../../examples/erasure/pipeline.sql"));
    db.run(
        "INSERT INTO people VALUES (7, 'seven@example.com', 'NO'), (8, 'eight@example.com', 'NO');
            ALTER DYNAMIC TABLE mailing_list REFRESH",
    );
    assert!(db.rows("CALL forget(7)").is_empty());
    assert!(db.files_with("seven@").is_empty() && !db.files_with("eight@").is_empty());
}

#[test]
fn the_breaker_trips_once_and_is_reset() {
    let (mut db, hook) = (Db::new(2), Endpoint::start(|_| (200, String::new())));
    db.run(
        &include_str!("../../examples/circuit_breaker/pipeline.sql")
            .replace("http://127.0.0.1:9000", &hook.url),
    );
    let state = "SHOW DYNAMIC TABLES ->> SELECT scheduling_state FROM $1";
    db.run("INSERT INTO events VALUES (1, 0)");
    assert!(hook.next().json()["text"].as_str().unwrap().starts_with("shares is suspended"));
    db.wait_for("SELECT * FROM breaker", &["0"]);
    assert_eq!(db.try_run("CALL reset_breaker()").unwrap_err().sqlstate(), "22012");
    assert_eq!(db.rows(state), ["SUSPENDED"]);
    db.run("UPDATE events SET parts = 1; CALL reset_breaker()");
    assert_eq!(db.rows(state), ["RUNNING"]);
    assert!(hook.is_quiet());
}
