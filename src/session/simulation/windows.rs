//! Filters on the clock that read rows again, against their queries with the clock stopped.

use rand::prelude::*;

use super::*;

const QUERIES: [&str; 5] = [
    "SELECT k, COUNT(*) AS n, MAX(id) AS last FROM t WHERE at > CURRENT_TIMESTAMP - INTERVAL '20 seconds' GROUP BY k",
    "SELECT COUNT(*) AS n, SUM(id) AS ids FROM t WHERE k > 0 AND at <= CURRENT_TIMESTAMP - INTERVAL '5 seconds'",
    "SELECT SUM(id) AS ids FROM t WHERE at BETWEEN CURRENT_TIMESTAMP - INTERVAL '1 hour' AND CURRENT_TIMESTAMP",
    "SELECT at >= CURRENT_TIMESTAMP AS is_ahead, SUM(id) AS ids FROM t GROUP BY 1",
    "SELECT SUM(id) AS ids FROM t WHERE day >= CURRENT_TIMESTAMP::DATE - 1",
];

fn insert(rows: u32, first_id: u32, millis: &str) -> String {
    format!(
        "INSERT INTO t SELECT id, id % 3, at, at::DATE
         FROM (SELECT SEQ4() + {first_id} AS id, DATEADD(ms, {millis}, SYSDATE()) AS at FROM TABLE(GENERATOR(ROWCOUNT => {rows})))"
    )
}

#[test]
fn rows_cross_a_bound_once_whatever_their_order_and_the_pace_of_refreshes() {
    for seed in 0..3 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut simulation =
            Simulation::new("CREATE TABLE t (id INT, k INT, at TIMESTAMP, day DATE)");
        for (number, query) in QUERIES.iter().enumerate() {
            simulation.run(&format!("CREATE DYNAMIC TABLE v{number} SCHEDULER = DISABLE REFRESH_MODE = INCREMENTAL AS {query}"));
        }
        for step in 0..40 {
            let change = match random.random_range(0..10) {
                0..3 => insert(50, step * 10_000, "SEQ4() * 100 - 2000"),
                3 | 4 => {
                    insert(50, step * 10_000, "IFF(SEQ4() % 9 = 0, NULL, HASH(SEQ4()) % 40000)")
                }
                5 if step < 12 => insert(9000, step * 10_000, "HASH(SEQ4()) % 100000"),
                6 => format!("DELETE FROM t WHERE id % 7 = {}", step % 7),
                7 => "UPDATE t SET at = at + INTERVAL '3 seconds' WHERE id % 11 = 0".to_owned(),
                _ => "SELECT 1".to_owned(),
            };
            simulation.run(&change);
            simulation.keep_up();
            let millis = if step % 16 == 15 {
                80_000_000
            } else {
                *[1, 100, 250, 900, 6000].choose(&mut random).unwrap()
            };
            simulation.jump(Duration::from_millis(millis));
            for (number, query) in QUERIES.iter().enumerate().filter(|_| random.random_ratio(2, 3))
            {
                let round = format!(
                    "ALTER DYNAMIC TABLE v{number} REFRESH ->> SELECT DATE_PART(epoch_microsecond, data_timestamp) FROM $1"
                );
                let now = format!("TO_TIMESTAMP_LTZ({}, 6)", simulation.run(&round)[0]);
                let expected = simulation.run(&query.replace("CURRENT_TIMESTAMP", &now));
                assert_eq!(
                    simulation.run(&format!("SELECT * FROM v{number}")),
                    expected,
                    "seed {seed}, step {step}: {query}"
                );
            }
        }
    }
}

#[test]
fn a_window_keeps_only_the_rows_about_to_leave_it() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t (id INT, k INT, at TIMESTAMP, day DATE);
         CREATE DYNAMIC TABLE v SCHEDULER = DISABLE AS SELECT COUNT(*) AS n FROM t WHERE at > CURRENT_TIMESTAMP - INTERVAL '20 seconds'",
    );
    for second in 0..30 {
        simulation.run(&format!(
            "{}; ALTER DYNAMIC TABLE v REFRESH",
            insert(500, second * 500, "SEQ4() * 2 - 1000")
        ));
        simulation.jump(SECOND);
    }
    assert!(simulation.number("SELECT n FROM v") > 9900.0);
    let kept = "EXPLAIN ANALYZE DYNAMIC TABLE v ->> SELECT SUM(state_rows) FROM $1 WHERE operator LIKE '%Clock filter%'";
    assert!(simulation.number(kept) < 2500.0);
}
