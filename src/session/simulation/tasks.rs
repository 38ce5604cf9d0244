//! Tasks' schedules, across restarts and changes of daylight-saving time.

use std::time::Duration;

use super::{DAY, MINUTE, SECOND, Simulation};

const TIMES: &str = "SELECT TO_CHAR(scheduled_time::TIMESTAMP, 'MM-DD HH24:MI') FROM TABLE(TASK_HISTORY()) WHERE state = 'SUCCEEDED'";

fn scheduled(schedule: &str, after_days: u32) -> Simulation {
    let mut simulation =
        Simulation::new(&format!("CREATE TASK t SCHEDULE = '{schedule}' AS SELECT 1"));
    simulation.jump(after_days * DAY);
    simulation.run("ALTER TASK t RESUME");
    simulation
}

fn pass_in_steps(simulation: &mut Simulation, days: u32) {
    for _ in 0..days * 24 * 4 {
        simulation.jump(15 * MINUTE);
        simulation.pass(Duration::ZERO);
    }
}

#[test]
fn an_interval_counts_from_resume_and_no_time_runs_twice() {
    let mut simulation = scheduled("10 minutes", 0);
    simulation.pass(21 * MINUTE);
    simulation.restart();
    simulation.pass(10 * MINUTE);
    assert_eq!(simulation.run(TIMES), ["01-01 00:10", "01-01 00:20", "01-01 00:30"]);
    // The last run is in no stored record yet, but its time is.
    simulation.crash();
    simulation.pass(MINUTE);
    assert_eq!(simulation.run(TIMES), ["01-01 00:10", "01-01 00:20"]);
    // Of the times that are missed, one is made up for.
    simulation.jump(60 * MINUTE);
    simulation.restart();
    simulation.pass(9 * MINUTE);
    assert_eq!(simulation.run(TIMES)[2..], ["01-01 00:40", "01-01 01:40"]);
}

/// In 2030, Oslo's clocks go from 02:00 to 03:00 on 31 March, and from 03:00 to 02:00 on 27 October.
#[test]
fn a_time_of_day_runs_once_a_day_when_the_clocks_change() {
    for (day, expected) in [
        (88, ["03-30 01:30", "03-31 01:00", "04-01 00:30"]),
        (298, ["10-26 00:30", "10-27 00:30", "10-28 01:30"]),
    ] {
        let mut simulation = scheduled("USING CRON 30 2 * * * Europe/Oslo", day);
        for _ in 0..3 {
            pass_in_steps(&mut simulation, 1);
            simulation.restart();
        }
        assert_eq!(simulation.run(TIMES), expected);
    }
}

#[test]
fn cron_has_last_days_steps_and_either_kind_of_day() {
    let cases = [
        ("0 0 L * *", "01-31 00:00"),
        ("0 0 * * 5L", "01-25 00:00"),
        ("0 4/3 * feb *", "02-01 04:00"),
        ("0 0 20 * SUN", "01-06 00:00"),
    ];
    for (fields, expected) in cases {
        let mut simulation = scheduled(&format!("USING CRON {fields} UTC"), 0);
        assert_eq!(
            simulation.run(&TIMES.replace("SUCCEEDED", "SCHEDULED")),
            [expected],
            "{fields}"
        );
    }
}

#[test]
fn failures_in_a_row_are_counted_across_restarts() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t AS SELECT 0 AS n;
         CREATE TASK divide SCHEDULE = '1 minute' SUSPEND_TASK_AFTER_NUM_FAILURES = 3 AS SELECT 1 / n FROM t;
         ALTER TASK divide RESUME",
    );
    for (n, state) in [
        (0, "started"),
        (0, "started"),
        (1, "started"),
        (0, "started"),
        (0, "started"),
        (0, "suspended"),
    ] {
        simulation.run(&format!("UPDATE t SET n = {n}"));
        simulation.pass(MINUTE + SECOND);
        simulation.restart();
        assert_eq!(simulation.run("SHOW TASKS ->> SELECT state FROM $1"), [state]);
    }
}

#[test]
fn a_stream_that_is_found_empty_does_not_go_stale() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t (n INT); CREATE STREAM s ON TABLE t; INSERT INTO t VALUES (1); DELETE FROM t",
    );
    for _ in 0..4 {
        simulation.jump(6 * DAY);
        simulation.keep_up();
        assert_eq!(simulation.run("SELECT SYSTEM$STREAM_HAS_DATA('s')"), ["false"]);
    }
}
