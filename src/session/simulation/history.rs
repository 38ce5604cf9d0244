//! What is kept of refreshes.

use super::*;

#[test]
fn history_is_bounded_at_zero_lag_and_its_totals_survive() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t (n INT); CREATE DYNAMIC TABLE v TARGET_LAG = '0 seconds' AS SELECT COUNT(*) FROM t",
    );
    let totals = "SELECT SUM(refresh_count), SUM(rows_updated), ROUND(SUM(cpu_seconds), 6) FROM snowflake.account_usage.dynamic_table_refresh_history";
    for _ in 0..6 {
        for _ in 0..150 {
            simulation.run("INSERT INTO t VALUES (1)");
            simulation.pass(Duration::from_millis(1));
        }
        let before = simulation.run(totals);
        simulation.keep_up();
        assert_eq!(simulation.run(totals), before);
        simulation.jump(2 * DAY);
    }
    let before = simulation.run(totals);
    simulation.restart();
    assert_eq!(simulation.run(totals), before);
    assert_eq!(before[0].split(' ').nth(1), Some("900"));
    assert!(
        simulation.number("SELECT COUNT(*) FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY())") < 520.0
    );
}

#[test]
fn an_idle_engine_stops_growing() {
    let mut simulation = Simulation::new("CREATE TABLE t AS SELECT 1 AS n");
    for lag in 1..=5 {
        simulation.run(&format!(
            "CREATE DYNAMIC TABLE v{lag} TARGET_LAG = '{lag} seconds' AS SELECT * FROM t"
        ));
    }
    let mut idle = |seconds| {
        for _ in 0..seconds {
            simulation.pass(SECOND);
            simulation.keep_up();
        }
        simulation.bytes_on_disk()
    };
    assert_eq!(idle(20), idle(330));
    assert!(simulation.refreshes("v1") > 350.0);
}
