//! An index gives each reader the state that it asks for, in whatever order they ask.

use rand::prelude::*;
use tidewell_storage::activity::Activity;

use super::*;
use crate::query::renamed;

#[test]
fn an_index_goes_back_for_a_reader_that_is_behind() {
    let mut simulation = Simulation::new("CREATE TABLE t (k INT, x INT); CREATE INDEX ON t (k)");
    let (mut random, mut states) = (StdRng::seed_from_u64(1), Vec::new());
    for step in 0..40 {
        simulation.run(&match random.random_range(0..8) {
            0 => format!("DELETE FROM t WHERE x % 3 = {}", step % 3),
            1 => "UPDATE t SET k = 1 - k WHERE x % 2 = 0".to_owned(),
            2 => format!("ALTER TABLE t ADD COLUMN c{step} INT DEFAULT {step}"),
            3 => format!("ALTER TABLE t ADD COLUMN gone INT DEFAULT 1; INSERT INTO t (k, x) VALUES (1, {step})"),
            _ => format!("INSERT INTO t (k, x) VALUES (1, {step}), (0, {step}), (NULL, 0)"),
        });
        for _ in 0..2 {
            states.push((
                simulation.services().catalog.state(),
                simulation.run("SELECT * FROM t WHERE k + 0 = 1"),
            ));
            simulation
                .run("ALTER TABLE t DROP COLUMN IF EXISTS gone; DELETE FROM t WHERE x % 13 = 5");
        }
        let (state, expected) =
            &states[states.len() - random.random_range(1..=states.len().min(6))];
        let (table, indexes) = (
            state.objects.iter().find(|object| object.path.name() == "t").unwrap(),
            &simulation.services().refresher.indexes,
        );
        let columns = table.columns().unwrap();
        indexes
            .get(
                &simulation.services().refresher.warehouses.default_workers,
                table.id,
                &columns.ids[..1],
            )
            .at(state, tidewell_storage::LATEST, &columns.ids, &Activity::default())
            .unwrap();
        let one: arrow::array::ArrayRef = Arc::new(arrow::array::Int64Array::from(vec![1]));
        let mut found = Vec::new();
        for rows in indexes
            .look_up(table, &[(0, one)], state, false)
            .unwrap()
            .all_rows()
            .flat_map(|rows| rows.unwrap().repeated())
        {
            let batch = renamed(&rows.unwrap().batch, &columns.layout()).unwrap();
            let cell =
                |values, row| arrow::util::display::array_value_to_string(values, row).unwrap();
            found.extend((0..batch.num_rows()).map(|row| {
                batch.columns().iter().map(|values| cell(values, row)).collect::<Vec<_>>().join(" ")
            }));
        }
        found.sort();
        assert_eq!(&found, expected, "step {step}");
    }
}
