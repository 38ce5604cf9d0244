//! `tidewell sql --dry-run`.

use crate::support::*;

const PIPELINE: &str = "
    CREATE TABLE t (n INT, s TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b');
    CREATE VIEW v AS SELECT s FROM t;
    CREATE DYNAMIC TABLE d AS SELECT SUM(n) AS n FROM t;
    CREATE DYNAMIC TABLE e AS SELECT n + 1 AS n FROM d;
    CREATE STREAM changes ON TABLE t";

#[test]
fn a_dry_run_says_what_would_happen_and_changes_nothing() {
    let mut db = Db::new(1);
    drop_file(&db.path("inbox/a.csv"), "3,c\n");
    db.run(&format!(
        "{PIPELINE}; CREATE STAGE inbox URL = 'file://{}'",
        db.path("inbox").display()
    ));
    let export = "SELECT GET_DDL('SCHEMA', 'public'), (SELECT COUNT(*) FROM t)";
    let before = db.rows(export);
    db.close();
    let dry_run = |script: &str| {
        let output = tidewell()
            .args(["sql", "--dry-run", "--format", "csv", "-c", script, "--data"])
            .arg(db.path("data"))
            .output()
            .unwrap();
        String::from_utf8(if output.status.success() { output.stdout } else { output.stderr })
            .unwrap()
    };
    let report = dry_run(
        "DELETE FROM t;
         CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @inbox PURGE = TRUE;
         CREATE DYNAMIC TABLE f AS SELECT COUNT(*) AS n FROM changes, e;
         CREATE OR ALTER DYNAMIC TABLE e AS SELECT n + 2 AS n FROM d;
         ALTER DYNAMIC TABLE d SET TARGET_LAG = '1 hour';
         DROP DYNAMIC TABLE f; DROP PIPE p;
         CREATE OR REPLACE TABLE t (n INT)",
    );
    let expected = [
        "1,skip,,\"DELETE is valid, and was not run\"",
        "2,create,pipe p,",
        "3,create,dynamic table f,its refreshes are INCREMENTAL",
        "4,rebuild,dynamic table e,it has 1 rows",
        "5,alter,dynamic table d,",
        "6,drop,dynamic table f,",
        "7,drop,pipe p,",
        "8,replace,table t,it has 2 rows",
        "8,rebuild,dynamic table d,it has 1 rows",
        "8,break,view v,column s does not exist",
    ];
    assert_eq!(report.lines().skip(1).collect::<Vec<_>>(), expected);
    assert!(dry_run("DROP TABLE t;\nINSERT INTO t VALUES (1)").contains("statement 2, at line 2"));
    for script in ["TRUNCATE TABLE absent", "COPY INTO absent FROM @inbox"] {
        assert!(dry_run(script).contains("absent does not exist"), "{script}");
    }
    assert!(dry_run("SHOW TABLES ->> SELECT name FROM $1").contains("SELECT was not run"));
    for script in ["EXPLAIN SELECT * FROM absent", "SELECT 'from $1', 'RESULT_SCAN' FROM absent"] {
        assert!(dry_run(script).contains("absent does not exist"), "{script}");
    }
    let after_block = dry_run("BEGIN CREATE TABLE made (n INT); END; DESCRIBE made; DROP VIEW v");
    assert!(after_block.contains("unless a block") && after_block.contains("3,drop,view v"));
    let inside = format!("CREATE STAGE own URL = 'file://{}'", db.path("data").display());
    assert!(dry_run(&inside).contains("data directory"));
    db.restart(1);
    assert!(db.rows(export) == before && db.path("inbox/a.csv").exists());
}
