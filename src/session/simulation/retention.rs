//! The past: reading it, freezing it and freeing it.

use rand::prelude::*;

use super::*;

fn numbers(count: u32) -> String {
    format!("SELECT SEQ4() AS n, HASH(SEQ4()) AS noise FROM TABLE(GENERATOR(ROWCOUNT => {count}))")
}

#[test]
fn expired_history_leaves_the_disk() {
    let mut simulation = Simulation::new(&format!(
        "CREATE TABLE emptied DATA_RETENTION_TIME_IN_DAYS = 2 AS {0};
         CREATE TABLE thinned AS {0};
         CREATE TABLE dropped AS {0};
         SET before = CURRENT_TIMESTAMP()",
        numbers(100_000)
    ));
    let files = Simulation::bytes_in_files;
    let one_table = files(&simulation) / 3;
    simulation.jump(MINUTE);
    simulation.run("DELETE FROM emptied; DELETE FROM thinned WHERE n % 10 = 0; DROP TABLE dropped");
    let past = "SELECT COUNT(*) FROM emptied AT (TIMESTAMP => $before)";
    simulation.jump(DAY - MINUTE);
    simulation.keep_up();
    assert!(files(&simulation) > 3 * one_table);

    simulation.jump(DAY / 2);
    simulation.keep_up();
    assert_eq!(simulation.run(past), ["100000"]);
    assert_eq!(simulation.try_run("UNDROP TABLE dropped").unwrap_err().sqlstate(), "42704");
    simulation.jump(DAY);
    simulation.keep_up();
    assert_eq!(simulation.try_run(past).unwrap_err().sqlstate(), "55000");
    assert!(files(&simulation) < one_table, "{} of {one_table}", files(&simulation));
    assert_eq!(
        simulation
            .run("SELECT SUM(time_travel_bytes) FROM information_schema.table_storage_metrics"),
        ["0"]
    );
    assert_eq!(simulation.run("SELECT COUNT(*) FROM thinned"), ["90000"]);
}

#[test]
fn a_stream_holds_history_back_for_a_time_and_then_is_stale() {
    let mut simulation = Simulation::new(&format!(
        "CREATE TABLE t RETENTION_TIME = 0 MAX_DATA_EXTENSION_TIME_IN_DAYS = 3 AS {};
         CREATE STREAM s ON TABLE t",
        numbers(5000)
    ));
    simulation.jump(9 * DAY);
    simulation.run("DELETE FROM t WHERE n > 0");
    simulation.jump(2 * DAY);
    simulation.keep_up();
    assert_eq!(simulation.run("SELECT COUNT(*) FROM s"), ["4999"]);
    simulation.jump(2 * DAY);
    simulation.keep_up();
    for query in ["SELECT * FROM s", "SELECT SYSTEM$STREAM_HAS_DATA('s')"] {
        assert!(simulation.try_run(query).unwrap_err().message().contains("STALE"));
    }
    assert_eq!(
        simulation.run("SELECT time_travel_bytes FROM information_schema.table_storage_metrics"),
        ["0"]
    );
}

fn state_rows(simulation: &mut Simulation, table: &str) -> f64 {
    simulation.number(&format!(
        "EXPLAIN ANALYZE {table}; SELECT SUM(state_rows) FROM TABLE(RESULT_SCAN(LAST_QUERY_ID()))"
    ))
}

#[test]
fn deleted_rows_leave_memory() {
    let mut simulation = Simulation::new(&format!(
        "CREATE TABLE t AS {};
         CREATE DYNAMIC TABLE v TARGET_LAG = '1 second' AS SELECT COUNT(DISTINCT noise) FROM t;
         DELETE FROM t WHERE n >= 10",
        numbers(100_000)
    ));
    simulation.pass(3 * SECOND);
    assert_eq!(simulation.run("SELECT * FROM v"), ["10"]);
    assert!(state_rows(&mut simulation, "v") < 20.0);
}

#[test]
fn rollups_freeze_as_the_clock_moves_and_their_state_is_released() {
    let mut simulation = Simulation::new(
"CREATE TABLE events (at TIMESTAMP, n INT);
         CREATE DYNAMIC TABLE hourly TARGET_LAG = '1 day' FROZEN WHERE (hour < CURRENT_TIMESTAMP() - INTERVAL '3 hours') AS
           SELECT DATE_TRUNC('hour', at) AS hour, COUNT(DISTINCT n) AS n FROM events GROUP BY 1");
    let insert =
        "INSERT INTO events SELECT SYSDATE(), SEQ4() FROM TABLE(GENERATOR(ROWCOUNT => 100))";
    for hour in 1..=40 {
        simulation.run(insert);
        simulation.jump(DAY / 24);
        // These wait for a refresh until they are past the boundary, and must still be taken in.
        if (10..20).contains(&hour) {
            continue;
        }
        if hour > 20 {
            simulation.run("DELETE FROM events WHERE at < DATEADD(hour, -3, SYSDATE())");
        }
        if hour == 25 {
            simulation.restart();
        }
        simulation.run("ALTER DYNAMIC TABLE hourly REFRESH");
        assert_eq!(
            simulation.run("SELECT COUNT(*), MIN(n), MAX(n) FROM hourly"),
            [format!("{hour} 100 100")]
        );
    }
    assert!(state_rows(&mut simulation, "hourly") < 1000.0);
}

#[test]
fn a_moving_region_loses_no_row_to_a_failure_an_update_or_a_crash() {
    let mut simulation = Simulation::new(
"CREATE TABLE e (at TIMESTAMP, x INT);
         CREATE DYNAMIC TABLE kept TARGET_LAG = '1 day' FROZEN WHERE (at < SYSDATE() - INTERVAL '3 seconds') AS SELECT at, 10 / x AS n FROM e;
         CREATE DYNAMIC TABLE windowed TARGET_LAG = '1 second' FROZEN WHERE (at < SYSDATE() - INTERVAL '3 seconds') AS
           SELECT at FROM e WHERE at > SYSDATE() - INTERVAL '9 seconds' AND x > 0;
         INSERT INTO e VALUES (SYSDATE(), 0)");
    let counts = "ALTER DYNAMIC TABLE kept, windowed REFRESH; SELECT (SELECT COUNT(*) FROM kept), (SELECT COUNT(*) FROM windowed)";
    for _ in 0..8 {
        simulation.run("INSERT INTO e VALUES (SYSDATE(), 1)");
        simulation.pass(SECOND);
    }
    simulation.run("DELETE FROM e WHERE x = 0");
    assert_eq!(simulation.run(counts), ["8 8"]);

    simulation.run("INSERT INTO e VALUES (SYSDATE(), 1)");
    simulation.pass(20 * SECOND);
    simulation.run("UPDATE e SET x = 2");
    simulation.crash();
    assert_eq!(simulation.run(counts), ["9 9"]);

    simulation.run("INSERT INTO e VALUES (SYSDATE(), 1); ALTER DYNAMIC TABLE kept REFRESH");
    simulation.pass(5 * SECOND);
    simulation.run("DELETE FROM e");
    simulation.crash();
    assert_eq!(simulation.run(counts), ["10 10"]);
}

/// Each past state is noted, and must be read back the same after any amount of merging,
/// summarising, clustering, cloning and expiry.
#[test]
fn every_retained_state_can_be_read_and_cloned() {
    for seed in 0..std::env::var("SEEDS").map_or(2, |seeds| seeds.parse().unwrap()) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut simulation = Simulation::new(&format!(
            "CREATE TABLE t AS {}; CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS SELECT n % 1500 AS n, MAX(noise) AS noise FROM t GROUP BY 1",
            numbers(3000)
        ));
        let digest = |from: &str| format!("SELECT COUNT(*), HASH_AGG(n::INT, noise) FROM {from}");
        let mut states: Vec<(&str, u64, Vec<String>)> = Vec::new();
        for step in 0..70 {
            let (share, rest) =
                (*[1, 2, 50, 700].choose(&mut random).unwrap(), random.random_range(0..2));
            simulation.run(&match random.random_range(0..14) {
                0..4 => format!("UPDATE t SET noise = HASH(noise) WHERE n % {share} = {rest}"),
                4 => format!("DELETE FROM t WHERE n % {} = {rest}", share + 2),
                5 => format!("INSERT INTO t (n, noise) {}", numbers(random.random_range(1..2000))),
                6 => format!(
                    "ALTER TABLE {0} CLUSTER BY (noise); ALTER TABLE {0} RECLUSTER",
                    ["t", "v"][rest]
                ),
                7 => format!("ALTER TABLE t ADD COLUMN c{step} INT"),
                _ => "INSERT INTO t (n, noise) VALUES (1, 1);".repeat(12),
            });
            simulation.run("ALTER DYNAMIC TABLE v REFRESH");
            assert_eq!(
                simulation.run(&digest("v")),
                simulation
                    .run(&digest("(SELECT n % 1500 AS n, MAX(noise) AS noise FROM t GROUP BY 1)")),
                "seed {seed}"
            );
            simulation.jump(SECOND);
            for table in ["t", "v"] {
                states.push((table, simulation.now(), simulation.run(&digest(table))));
            }
            simulation.jump(DAY / random.random_range(8..40));
            match random.random_range(0..12) {
                0 => simulation.restart(),
                1..6 => simulation.keep_up(),
                _ => {}
            }

            states.retain(|(_, time, _)| time + micros(DAY) > simulation.now());
            let (table, time, expected) = states.choose(&mut random).unwrap();
            let past = format!("{table} AT (TIMESTAMP => TO_TIMESTAMP_LTZ({time}, 6))");
            assert_eq!(simulation.run(&digest(&past)), *expected, "seed {seed}, step {step}");
            let kind = if *table == "t" { "TABLE" } else { "DYNAMIC TABLE" };
            simulation.run(&format!(
                "CREATE OR REPLACE {kind} copy_{table} CLONE {past} RETENTION_TIME = 0"
            ));
            if step % 3 == 0 {
                simulation.keep_up();
            }
            assert_eq!(
                simulation.run(&digest(&format!("copy_{table}"))),
                *expected,
                "seed {seed}, step {step}"
            );
            let counted = format!(
                "SELECT row_count FROM information_schema.tables WHERE table_name = 'copy_{table}'"
            );
            assert_eq!(simulation.run(&counted)[0], expected[0].split(' ').next().unwrap());
        }
    }
}

#[test]
fn history_that_expires_during_a_failure_leaves_each_row_once() {
    let mut simulation = Simulation::new(
        "CREATE TABLE a AS SELECT * FROM VALUES (1, 1), (2, 2), (5, 5) AS a (k, v);
         CREATE DYNAMIC TABLE d SCHEDULER = DISABLE AS SELECT k, 10 / v AS share FROM a;
         DELETE FROM a WHERE k = 2; ALTER DYNAMIC TABLE d REFRESH",
    );
    simulation.try_run("INSERT INTO a VALUES (3, 5), (4, 0); DELETE FROM a WHERE k = 5; ALTER DYNAMIC TABLE d REFRESH").unwrap_err();
    simulation.jump(10 * MINUTE);
    simulation.run("DELETE FROM a WHERE k = 4; ALTER DYNAMIC TABLE d REFRESH");
    simulation.jump(DAY - 12 * MINUTE);
    for _ in 0..15 {
        simulation.jump(MINUTE);
        simulation.keep_up();
        assert_eq!(simulation.run("SELECT k FROM d AT (OFFSET => -5)"), ["1", "3"]);
    }
}

#[test]
fn a_stream_that_is_moving_to_another_table_keeps_the_changes_of_that() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t (n INT) DATA_RETENTION_TIME_IN_DAYS = 0; CREATE STREAM s ON TABLE t;
         CREATE TABLE other DATA_RETENTION_TIME_IN_DAYS = 0 AS SELECT 1 AS n FROM TABLE(GENERATOR(ROWCOUNT => 2000));
         CREATE TABLE ledger (n INT); ALTER TABLE t SWAP WITH other",
    );
    let consume = "INSERT INTO ledger SELECT IFF(metadata$action = 'INSERT', n, -n) FROM s";
    let mut consumer = simulation.running.as_ref().unwrap().1.engine.session();
    consumer.execute(&format!("BEGIN; {consume}")).unwrap();
    simulation.run("DELETE FROM t");
    for _ in 0..4 {
        simulation.jump(5 * SECOND);
        simulation.keep_up();
    }
    consumer.execute(&format!("COMMIT; {consume}")).unwrap();
    assert_eq!(simulation.run("SELECT SUM(n) FROM ledger"), ["0"]);
}

#[test]
fn a_replaced_table_is_kept_until_its_streams_have_read_the_difference() {
    for (days, is_consumed) in [(0, true), (1, true), (0, false)] {
        let table = format!("CREATE OR REPLACE TABLE t DATA_RETENTION_TIME_IN_DAYS = {days} AS");
        let mut simulation = Simulation::new(&format!(
            "{table} SELECT 1::INT AS n; CREATE STREAM s ON TABLE t; {table} SELECT 2::INT AS n"
        ));
        let kept = |simulation: &mut Simulation, days: u32| {
            simulation.jump(DAY * days);
            simulation.keep_up();
            simulation.services().catalog.objects().dropped().count()
        };
        assert_eq!(kept(&mut simulation, 2), 1);
        assert_eq!(simulation.run("SELECT n, metadata$action FROM s"), ["1 DELETE", "2 INSERT"]);
        if is_consumed {
            simulation.run("CREATE TABLE ledger AS SELECT n FROM s");
        }
        assert_eq!(kept(&mut simulation, if is_consumed { 0 } else { 13 }), 0);
    }
}
