//! The engine inside a program: `cargo run --example embedded`.

use std::time::Duration;

use tidewell::Engine;

const PIPELINE: &str = "
    CREATE TABLE scores (player VARCHAR, points INT);
    CREATE DYNAMIC TABLE leader TARGET_LAG = '0 seconds' AS
      SELECT player, SUM(points) AS points FROM scores GROUP BY 1 ORDER BY 2 DESC LIMIT 1";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let mut session = Engine::open(&directory)?.session();
    session.execute(PIPELINE)?;

    let mut changes = session.changes("leader", None)?;
    let mut leader = Vec::new();
    for (player, points) in [("red", 3), ("blue", 5), ("red", 4)] {
        session
            .execute_with("INSERT INTO scores VALUES (?, ?)", &[player.into(), points.into()])?;
        let batch = changes.next(Duration::from_secs(60))?.ok_or("the leader has not changed")?;
        for (row, diff) in batch.rows {
            leader = row.into_iter().flatten().collect();
            println!("{diff:+} {}", leader.join(" "));
        }
    }
    assert_eq!(leader, ["red", "7"]);
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
