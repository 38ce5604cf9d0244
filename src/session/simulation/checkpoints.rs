//! A restart goes on from a checkpoint of any age, and a bad one or a panic costs at most a rebuild.

use rand::prelude::*;
use tidewell_dataflow::{CheckpointReason, Feed, RefreshContext};
use tidewell_types::Error;

use super::*;

const QUERIES: [&str; 8] = [
    "SELECT k, MAX(x) AS high, AVG(x) AS mean, COUNT(DISTINCT x) AS n FROM a GROUP BY k",
    "SELECT COUNT(*) AS n, MIN(x) AS low FROM a",
    "SELECT a.x, b.x AS other FROM a JOIN b USING (k)",
    "SELECT a.x, v0.high FROM a LEFT JOIN v0 ON v0.k = a.x",
    "SELECT k, x, SUM(x) OVER (PARTITION BY k ORDER BY x) AS running FROM b UNION ALL SELECT 9, 9, 9",
    "SELECT k, COUNT(*) AS n FROM a WHERE at > CURRENT_TIMESTAMP() - INTERVAL '30 seconds' GROUP BY k",
    "SELECT k, 12 / x AS share FROM b",
    "SELECT a.x, b.k FROM a JOIN b ON a.x BETWEEN b.x AND b.x + 2",
];
pub(super) const REBUILDS: &str = "SELECT COUNT(*) FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY()) WHERE reinit_reason LIKE '%no checkpoint%'";

impl Simulation {
    pub(super) fn save_checkpoints(&self) {
        self.services().upkeep.save_checkpoints(CheckpointReason::Interval, &|| Ok(()));
    }

    fn checkpoint_files(&self) -> Vec<std::path::PathBuf> {
        std::fs::read_dir(self.directory.path().join("checkpoints"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    fn check_all(&mut self, history: &str) {
        self.check_each(&QUERIES, history);
    }

    fn create_each(&mut self, queries: &[&str]) {
        for (number, query) in queries.iter().enumerate() {
            self.run(&format!("CREATE DYNAMIC TABLE v{number} TARGET_LAG = DOWNSTREAM AS {query}"));
        }
    }

    fn check_each(&mut self, queries: &[&str], history: &str) {
        for (number, query) in queries.iter().enumerate() {
            let kept = self.try_run(&format!(
                "ALTER DYNAMIC TABLE v{number} REFRESH; SELECT * FROM v{number}"
            ));
            assert_eq!(kept.ok(), self.try_run(query).ok(), "{query}\n{history}");
        }
    }
}

fn built() -> Simulation {
    let mut simulation = Simulation::new(
        "CREATE TABLE a (k INT, x INT, at TIMESTAMP_LTZ DEFAULT CURRENT_TIMESTAMP()); CREATE TABLE b (k INT, x INT);
         INSERT INTO a (k, x) VALUES (1, 1), (2, 2); INSERT INTO b VALUES (1, 3)",
    );
    simulation.create_each(&QUERIES);
    simulation
}

fn saved() -> Simulation {
    let simulation = built();
    simulation.save_checkpoints();
    simulation
}

#[test]
fn a_restart_goes_on_from_a_checkpoint_of_any_age() {
    for seed in 0..3 {
        let (mut simulation, mut random, mut history) =
            (saved(), StdRng::seed_from_u64(seed), String::new());
        for _ in 0..60 {
            let (table, [k, x]) = (
                ["a", "b"][random.random_range(0..2)],
                [3, 7].map(|end| random.random_range(0..end)),
            );
            let step = match random.random_range(0..12) {
                0..4 => format!("INSERT INTO {table} (k, x) VALUES ({k}, {x}), ({x}, {k} + 1)"),
                4 => format!("DELETE FROM {table} WHERE x IN (0, {x})"),
                5 => format!("UPDATE {table} SET k = {k} WHERE x > {x}"),
                6 => format!("ALTER DYNAMIC TABLE v{x} REFRESH"),
                other => ["save", "save", "restart", "restart", "check"][other - 7].to_owned(),
            };
            history += &format!("{step};\n");
            simulation.jump(SECOND * x);
            match step.as_str() {
                "save" => simulation.save_checkpoints(),
                "restart" => simulation.restart_with(random.random_range(1..4)),
                "check" => simulation.check_all(&history),
                change => drop(simulation.try_run(change)),
            }
        }
        simulation.check_all(&history);
        // Only the first retractions from `a` outdate a checkpoint here.
        assert_eq!(
            simulation.number(&format!("{REBUILDS} AND name NOT IN ('V0', 'V1')")),
            0.0,
            "{history}"
        );
    }
}

#[test]
fn a_recursion_goes_on_from_its_checkpoint() {
    let steps = [
        "SELECT n, n FROM roots UNION SELECT r.a, e.b FROM r JOIN edges e ON e.a = r.b",
        "SELECT a, b FROM edges UNION SELECT r.a, e.b FROM r JOIN edges e ON e.a = r.b",
        "SELECT n, 0 FROM roots UNION ALL SELECT e.b, r.b + 1 FROM r JOIN edges e USING (a) WHERE r.b < 4",
        "SELECT 0, 0 UNION SELECT r.a, e.b FROM r JOIN edges e ON e.a = r.b",
        "SELECT n, 0 FROM roots UNION SELECT column2, 0 FROM r JOIN (VALUES (0, 1), (1, 2), (2, 5), (5, 0)) ON column1 = a",
        "SELECT n, 0 FROM roots UNION SELECT f.b, 0 FROM r JOIN fixed f USING (a)",
        "SELECT n, 0 FROM roots UNION ALL SELECT a + 1, b + 1 FROM r WHERE b < 5 AND EXISTS (SELECT 1 FROM edges e WHERE e.a <= r.a AND e.b > r.a)",
        "SELECT n, 0 FROM roots UNION SELECT f.b, 0 FROM r JOIN edges e USING (a) JOIN fixed f ON f.a = e.b",
        "SELECT n, n FROM roots UNION ALL SELECT a, b + 1 FROM r WHERE b < 9",
    ];
    let queries = steps.map(|step| format!("WITH RECURSIVE r (a, b) AS ({step}) SELECT * FROM r"));
    let queries = queries.each_ref().map(String::as_str);
    for seed in 0..3 {
        let mut simulation = Simulation::new(
            "CREATE TABLE roots AS SELECT 0 AS n; CREATE TABLE edges (a INT, b INT);
             INSERT INTO edges VALUES (0, 1), (1, 2), (2, 3), (3, 1), (3, 4);
             CREATE TABLE fixed AS SELECT b AS a, b + 1 AS b FROM edges",
        );
        simulation.create_each(&queries);
        simulation.save_checkpoints();
        let (mut random, mut history) = (StdRng::seed_from_u64(seed), String::new());
        for _ in 0..20 {
            let [a, b] = [(); 2].map(|()| random.random_range(0..7));
            let change = match random.random_range(0..6) {
                0..2 => format!("INSERT INTO edges VALUES ({a}, {b}), ({b}, {b} + 1)"),
                2 => format!("DELETE FROM edges WHERE a = {a}"),
                3 => format!("UPDATE edges SET b = {b} WHERE b = {a}"),
                4 => format!("INSERT INTO roots VALUES ({a})"),
                _ => format!("UPDATE roots SET n = {b} WHERE n <= {a}"),
            };
            history += &format!("{change};\n");
            simulation.run(&change);
            if random.random_bool(0.5) {
                history += "restart;\n";
                simulation.restart_with(random.random_range(1..4));
            }
            simulation.check_each(&queries, &history);
            if random.random_bool(0.6) {
                history += "save;\n";
                simulation.save_checkpoints();
            }
        }
        assert_eq!(simulation.number(REBUILDS), 0.0, "{history}");
    }
}

#[test]
fn a_checkpoint_that_is_of_no_use_costs_a_rebuild() {
    let damages: [&dyn Fn(&std::path::Path); 3] = [
        &|path| std::fs::remove_file(path).unwrap(),
        &|path| std::fs::write(path, "").unwrap(),
        &|path| {
            let mut bytes = std::fs::read(path).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            std::fs::write(path, bytes).unwrap();
        },
    ];
    for damage in damages {
        let mut simulation = saved();
        simulation
            .checkpoint_files()
            .iter()
            .filter(|path| path.metadata().unwrap().len() > 0)
            .for_each(|path| damage(path));
        simulation.restart();
        simulation.run("INSERT INTO b VALUES (2, 1)");
        simulation.check_all("damaged");
        assert!(simulation.number(REBUILDS) >= 7.0);
    }
}

#[test]
fn a_checkpoint_is_not_used_for_another_meaning() {
    for change in [
        "CREATE OR REPLACE TABLE b AS SELECT 2 AS k, 4 AS x",
        "CREATE TABLE c AS SELECT 2 AS k, 4 AS x; ALTER TABLE b SWAP WITH c",
        "ALTER TABLE b RENAME COLUMN k TO y; ALTER TABLE b RENAME COLUMN x TO k; ALTER TABLE b RENAME COLUMN y TO x",
        "ALTER TABLE b DROP COLUMN x; ALTER TABLE b ADD COLUMN x INT DEFAULT 2",
    ] {
        let mut simulation = saved();
        simulation.run(change);
        simulation.restart();
        simulation.check_all(change);
    }
}

#[test]
fn a_checkpoint_outlasts_what_does_not_change_its_meaning() {
    let mut simulation = saved();
    simulation.run(
        "CREATE INDEX ON a (x); CREATE INDEX ON v0 (k); ANALYZE a; ANALYZE v0;
         COMMENT ON COLUMN b.x IS 'a comment'; CREATE WAREHOUSE w WORKERS = 3;
         ALTER DYNAMIC TABLE v0 SET WAREHOUSE = w; ALTER DYNAMIC TABLE v0 SET TARGET_LAG = '1 day';
         INSERT INTO a (k, x) VALUES (1, 2), (3, 1)",
    );
    simulation.restart();
    simulation.check_all("harmless changes");
    assert_eq!(simulation.number(REBUILDS), 0.0);
}

#[test]
fn a_checkpoint_outlasts_a_time_when_files_cannot_be_read() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t AS SELECT SEQ8() AS k FROM TABLE(GENERATOR(ROWCOUNT => 50000));
         CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS SELECT COUNT(DISTINCT k) FROM t",
    );
    simulation.save_checkpoints();
    simulation.restart();
    simulation.run("INSERT INTO t VALUES (7), (-1)");
    let folders = ["checkpoints", "segments"].map(|name| simulation.directory.path().join(name));
    folders
        .iter()
        .for_each(|folder| std::fs::rename(folder, folder.with_extension("away")).unwrap());
    let failure = simulation.try_run("ALTER DYNAMIC TABLE v REFRESH").unwrap_err();
    assert_eq!(failure.sqlstate(), "58030", "{failure}");
    folders
        .iter()
        .for_each(|folder| std::fs::rename(folder.with_extension("away"), folder).unwrap());
    assert_eq!(simulation.run("ALTER DYNAMIC TABLE v REFRESH; SELECT * FROM v"), ["50001"]);
    assert_eq!(simulation.number(&format!("{REBUILDS} AND state = 'SUCCEEDED'")), 0.0);
}

#[test]
fn closing_saves_what_the_background_gives_up_half_way() {
    for definition in [
        "CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS SELECT DISTINCT k FROM t",
        "CREATE INDEX ON t (k)",
    ] {
        let simulation = Simulation::new(&format!("CREATE TABLE t AS SELECT 1 AS k; {definition}"));
        let (upkeep, folder) =
            (&simulation.services().upkeep, simulation.directory.path().join("checkpoints"));
        let (writing, is_writing) = std::sync::mpsc::channel();
        let until_it_writes = move || {
            if std::fs::read_dir(&folder).into_iter().flatten().next().is_none() {
                return Ok(());
            }
            let _ = writing.send(());
            std::thread::sleep(SECOND / 5);
            Err(Error::shutting_down())
        };
        std::thread::scope(|scope| {
            scope.spawn(move || {
                upkeep.save_checkpoints(CheckpointReason::Interval, &until_it_writes)
            });
            is_writing.recv().unwrap();
            upkeep.save_checkpoints(CheckpointReason::Closing, &|| Ok(()));
        });
        assert_eq!(simulation.checkpoint_files().len(), 1, "{definition}");
    }
}

#[test]
fn checkpoints_go_with_their_tables_and_with_purged_rows() {
    let mut simulation = Simulation::new(
        "CREATE TABLE t AS SELECT 'se' || 'cret' AS s; CREATE INDEX ON t (s);
         CREATE DYNAMIC TABLE v TARGET_LAG = DOWNSTREAM AS SELECT DISTINCT s FROM t",
    );
    simulation.save_checkpoints();
    assert_eq!(simulation.checkpoint_files().len(), 2);
    simulation.run("DELETE FROM t; ALTER TABLE t PURGE");
    assert_eq!(simulation.checkpoint_files().len(), 0);
    simulation.save_checkpoints();
    assert_eq!(
        simulation
            .checkpoint_files()
            .iter()
            .map(|path| path.metadata().unwrap().len())
            .collect::<Vec<_>>(),
        [0, 0]
    );
    simulation.run("DROP DYNAMIC TABLE v; DROP TABLE t");
    simulation.save_checkpoints();
    assert_eq!(simulation.checkpoint_files().len(), 0);
}

#[test]
fn a_panic_in_a_worker_costs_a_load_of_the_checkpoint_or_else_a_rebuild() {
    const REASONS: &str = "SELECT name, reinit_reason FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY()) WHERE reinit_reason IS NOT NULL";
    for (mut simulation, reasons) in [(saved(), &[][..]), (built(), &["V0 a worker failed"])] {
        let state = simulation.services().catalog.state();
        let named =
            |name: &str| state.objects.iter().find(|object| object.path.name() == name).unwrap();
        let dataflow = simulation.services().refresher.serving(named("v0")).unwrap();
        let (part, layout) = (
            state.snapshot.log(named("a").id).unwrap().changes_after(0).remove(0),
            named("a").columns().unwrap().layout(),
        );
        let for_no_scan = Feed::new(usize::MAX, &layout, part, &Default::default());
        let configuration =
            RefreshContext { time: state.snapshot.time + 1, ..RefreshContext::default() };
        assert!(
            dataflow
                .refresh(
                    &configuration,
                    vec![for_no_scan],
                    &|_, _, _| Ok(Vec::new()),
                    &Default::default()
                )
                .is_err()
        );
        drop(dataflow);
        simulation.run("INSERT INTO a (k, x) VALUES (1, 5)");
        simulation.check_all("a panic");
        assert_eq!(simulation.run(REASONS), reasons);
    }
}
