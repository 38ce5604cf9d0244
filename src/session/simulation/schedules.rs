//! When tables refresh.

use rand::prelude::*;

use super::*;

#[test]
fn each_table_keeps_its_lag_with_no_refresh_to_spare() {
    let (mut simulation, lags) = (Simulation::new("CREATE TABLE t (n INT)"), [1, 3, 10, 45]);
    for lag in lags {
        simulation.run(&format!(
            "CREATE DYNAMIC TABLE v{lag} TARGET_LAG = '{lag} seconds' AS SELECT COUNT(*) FROM t"
        ));
        simulation.pass(SECOND / 3);
    }
    for _ in 0..30 {
        simulation.run("INSERT INTO t VALUES (1)");
        simulation.pass(6 * SECOND);
    }
    assert_eq!(simulation.run("SELECT DISTINCT time_within_target_lag_ratio = 1, maximum_lag_sec < target_lag_sec FROM TABLE(DYNAMIC_TABLES())"), ["true true"]);
    for lag in lags {
        let (count, needed) = (simulation.refreshes(&format!("v{lag}")), 181.0 / f64::from(lag));
        assert!(
            needed <= count && count <= needed * 8.0 / 7.0 + 3.0,
            "{count} refreshes at {lag} seconds"
        );
    }
}

#[test]
fn a_diamond_with_different_lags_never_shows_a_mixed_state() {
    let mut simulation = Simulation::new(
"CREATE TABLE accounts AS SELECT * FROM VALUES (1, 1000), (2, 0) AS v (id, balance);
         CREATE DYNAMIC TABLE top TARGET_LAG = DOWNSTREAM AS SELECT * FROM accounts;
         CREATE DYNAMIC TABLE one TARGET_LAG = '2 seconds' AS SELECT balance FROM top WHERE id = 1;
         CREATE DYNAMIC TABLE two TARGET_LAG = '1 minute' REFRESH_MODE = FULL AS SELECT balance FROM top WHERE id = 2;
         CREATE DYNAMIC TABLE bottom TARGET_LAG = '7 seconds' AS
           SELECT one.balance + two.balance AS total, two.balance AS moved FROM one, two");
    let mut random = StdRng::seed_from_u64(4);
    for step in 1..=120 {
        simulation.run("UPDATE accounts SET balance = balance + IFF(id = 1, -1, 1)");
        match random.random_range(0..30) {
            0 => simulation.restart(),
            1..4 => drop(simulation.run(&format!(
                "ALTER DYNAMIC TABLE {} REFRESH",
                ["top", "one", "two"].choose(&mut random).unwrap()
            ))),
            _ => {}
        }
        simulation.pass(Duration::from_millis(random.random_range(500..1500)));
        let at_frontier =
            "SET at = (SELECT latest_data_timestamp FROM TABLE(DYNAMIC_TABLES(name => 'bottom')));
             SELECT 1000, balance FROM accounts AT (TIMESTAMP => $at) WHERE id = 2";
        assert_eq!(simulation.run("SELECT * FROM bottom"), simulation.run(at_frontier));
        assert!(simulation.number("SELECT moved FROM bottom") >= f64::from(step - 14));
    }
}

#[test]
fn connected_tables_come_to_share_timestamps() {
    let mut simulation = Simulation::new("CREATE TABLE t (n INT)");
    for (name, lag, source) in
        [("a", 10, "t"), ("b", 10, "t"), ("c", 30, "a"), ("d", 13, "t"), ("e", 10, "d")]
    {
        simulation.run(&format!(
            "CREATE DYNAMIC TABLE {name} TARGET_LAG = '{lag} seconds' AS SELECT * FROM {source}"
        ));
        simulation.pass(3 * SECOND);
    }
    simulation.pass(MINUTE);
    simulation.run("SET since = CURRENT_TIMESTAMP()");
    simulation.pass(105 * SECOND);
    let rounds = simulation.run(
"SELECT tables, COUNT(*) FROM (
           SELECT LISTAGG(name) WITHIN GROUP (ORDER BY name) AS tables
           FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY(data_timestamp_start => $since)) GROUP BY data_timestamp
         ) GROUP BY 1");
    assert_eq!(rounds, ["ABCDE 4", "ABDE 8"]);
}

#[test]
fn each_kind_of_schedule_does_what_it_says() {
    let mut simulation = Simulation::new(
"CREATE TABLE t (n INT);
         CREATE DYNAMIC TABLE unread TARGET_LAG = DOWNSTREAM AS SELECT * FROM t;
         CREATE DYNAMIC TABLE manual SCHEDULER = DISABLE AS SELECT * FROM t;
         CREATE DYNAMIC TABLE after_manual TARGET_LAG = '10 seconds' AS SELECT * FROM manual;
         CREATE DYNAMIC TABLE deferred TARGET_LAG = '1 minute' INITIALIZE = ON_SCHEDULE AS SELECT * FROM t;
         CREATE DYNAMIC TABLE follower TARGET_LAG = DOWNSTREAM INITIALIZE = ON_SCHEDULE AS SELECT * FROM deferred;
         CREATE DYNAMIC TABLE periodic REFRESH START WITH '2030-01-01 00:02:00' INTERVAL 1 MINUTE AS SELECT * FROM t;
         INSERT INTO t VALUES (1)");
    simulation.pass(20 * SECOND);
    assert_eq!(simulation.try_run("SELECT * FROM deferred").unwrap_err().sqlstate(), "55000");
    simulation.pass(40 * SECOND);
    assert_eq!(simulation.run("SELECT * FROM follower"), ["1"]);
    simulation.pass(3 * MINUTE);
    assert!(simulation.run("SELECT * FROM unread UNION ALL SELECT * FROM after_manual").is_empty());
    let times = "SELECT DATE_TRUNC('second', data_timestamp)::TIME FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY(name => 'periodic'))";
    assert_eq!(simulation.run(times), ["00:00:02", "00:02:00", "00:03:00", "00:04:00"]);

    simulation.run("ALTER DYNAMIC TABLE manual REFRESH; ALTER DYNAMIC TABLE deferred SUSPEND; INSERT INTO t VALUES (2)");
    simulation.restart();
    simulation.pass(2 * MINUTE);
    assert_eq!(
        simulation.run("SELECT * FROM follower UNION ALL SELECT * FROM after_manual"),
        ["1", "1"]
    );
    simulation.run("ALTER DYNAMIC TABLE deferred RESUME");
    simulation.pass(SECOND);
    assert_eq!(simulation.run("SELECT * FROM follower"), ["1", "2"]);
}

#[test]
fn a_query_refreshes_only_what_is_staler_than_it_allows() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t (n INT);
         CREATE DYNAMIC TABLE v TARGET_LAG = '1 day' AS SELECT COUNT(*) FROM t;
         SET MAX_STALENESS = '30 seconds';
         INSERT INTO t VALUES (1)",
    );
    simulation.pass(29 * SECOND);
    assert_eq!(simulation.run("SELECT * FROM v"), ["0"]);
    simulation.pass(2 * SECOND);
    assert_eq!(simulation.run("SELECT * FROM v"), ["1"]);
}

#[test]
fn a_failure_is_never_suspended_and_heals_long_before_its_lag() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t AS SELECT 1 AS n;
         CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS SELECT SUM(6 / n)::INT AS total FROM t;
         CREATE DYNAMIC TABLE w TARGET_LAG = '2 minutes' AS SELECT * FROM v;
         INSERT INTO t VALUES (0), (2)",
    );
    simulation.pass(5 * MINUTE);
    assert_eq!(
        simulation.run("SELECT name, is_late, reason FROM TABLE(DYNAMIC_TABLE_LAG())"),
        ["V true FAILED", "W true UPSTREAM_FAILED"]
    );
    assert_eq!(simulation.run("SELECT * FROM w"), ["6"]);
    simulation.run("DELETE FROM t WHERE n = 0");
    simulation.pass(11 * SECOND);
    assert_eq!(simulation.run("SELECT * FROM w"), ["9"]);
}
