//! After a purge no file has a deleted value, unless the purge has named what holds it.

use crate::support::*;

/// Its values do not compress, so they can be found in a file.
fn with_people(rows: u32) -> (Db, Vec<u8>) {
    let mut db = Db::new(2);
    db.run(&format!(
        "CREATE TABLE people (id INT PRIMARY KEY, secret BINARY);
         INSERT INTO people SELECT SEQ4(), MD5(SEQ4()::VARCHAR)::BINARY FROM TABLE(GENERATOR(ROWCOUNT => {rows}));
         CREATE DYNAMIC TABLE near AS SELECT * FROM people;
         CREATE DYNAMIC TABLE far AS SELECT secret FROM near"
    ));
    let secret =
        u128::from_str_radix(&db.rows("SELECT MD5('3')")[0], 16).unwrap().to_be_bytes().to_vec();
    (db, secret)
}

#[test]
fn a_purge_reaches_files_indexes_history_and_dynamic_tables() {
    for rows in [10, 20_000] {
        for change in [
            "DELETE FROM people WHERE id = 3",
            "UPDATE people SET secret = NULL WHERE id = 3",
            "TRUNCATE people",
        ] {
            let (mut db, secret) = with_people(rows);
            db.run(&format!(
                "SET before = CURRENT_TIMESTAMP(); SELECT 'a name' FROM people LIMIT 1; {change}"
            ));
            let (kept, everything) = (
                db.rows("SELECT COUNT(*), SUM(id) FROM people"),
                "SELECT COUNT(*), SUM(id) FROM near",
            );
            assert!(!db.files_with(&secret).is_empty());
            assert_eq!(db.rows("ALTER TABLE people PURGE"), [""; 0]);
            let files = [db.files_with(&secret), db.files_with("a name")].concat();
            assert!(files.is_empty(), "{files:?} with {rows} rows after {change}");
            assert_eq!(
                db.try_run("SELECT * FROM people AT (TIMESTAMP => $before)")
                    .unwrap_err()
                    .sqlstate(),
                "55000"
            );
            db.restart(1);
            assert_eq!(db.rows(&format!("ALTER DYNAMIC TABLE far REFRESH; {everything}")), kept);
            db.run("DELETE FROM people WHERE id = 4; INSERT INTO people VALUES (4, NULL)");
        }
    }
}

#[test]
fn what_still_holds_the_rows_is_named_and_left_whole() {
    let (mut db, secret) = with_people(10);
    db.run("CREATE TABLE copy CLONE people; CREATE STREAM changes ON TABLE people; ALTER DYNAMIC TABLE far SUSPEND;
            DELETE FROM people WHERE id = 3; CREATE STREAM later ON TABLE people");
    let holders = "ALTER TABLE people PURGE ->> SELECT kind, name FROM $1";
    assert_eq!(db.rows(holders), ["DYNAMIC TABLE far", "STREAM changes", "TABLE copy"]);
    assert_eq!(db.rows("SELECT id, metadata$action FROM changes"), ["3 DELETE"]);
    db.run("CREATE TABLE seen AS SELECT id FROM changes; ALTER DYNAMIC TABLE far RESUME; DROP TABLE copy");
    assert_eq!(db.rows(holders), ["TABLE copy"]);
    db.run(
        "UNDROP TABLE copy; ALTER TABLE copy SET DATA_RETENTION_TIME_IN_DAYS = 0; DROP TABLE copy",
    );
    assert!(db.rows(holders).is_empty() && db.files_with(&secret).is_empty());
}

#[test]
fn a_table_that_no_longer_reads_the_purged_one_is_purged_or_named() {
    for cut in [
        "ALTER TABLE people RENAME TO persons",
        "ALTER DYNAMIC TABLE near SET DATA_RETENTION_TIME_IN_DAYS = 0; DROP DYNAMIC TABLE near",
        "CREATE OR REPLACE DYNAMIC TABLE near AS SELECT 1 AS id, NULL::BINARY AS secret",
        "DROP DYNAMIC TABLE far; DROP DYNAMIC TABLE near; ALTER TABLE people RENAME TO persons",
    ] {
        let (mut db, secret) = with_people(10);
        let table = if cut.contains("persons") { "persons" } else { "people" };
        db.run(&format!("{cut}; DELETE FROM {table} WHERE id = 3"));
        let holders = db.rows(&format!("ALTER TABLE {table} PURGE"));
        let is_named = holders.iter().any(|holder| holder.contains("far"));
        assert!(is_named || db.files_with(&secret).is_empty(), "{cut}: {holders:?}");
    }
}

#[test]
fn a_purge_erases_the_statements_that_may_show_its_rows_and_no_others() {
    let mut db = Db::new(1);
    db.run(
        "CREATE TABLE e (mail VARCHAR); CREATE VIEW v AS SELECT * FROM e; CREATE STREAM s ON TABLE e;
         CREATE PROCEDURE p(mail VARCHAR) RETURNS INT AS BEGIN RETURN 1; END;
         SELECT 'gone' FROM v; SELECT 'gone' FROM s; CALL p('gone'); SELECT 'kept';
         ALTER TABLE e PURGE",
    );
    assert!(db.files_with("gone").is_empty() && !db.files_with("kept").is_empty());
}

#[test]
fn a_purge_erases_the_values_in_the_errors_of_refreshes_and_tasks() {
    let mut db = Db::new(1);
    db.run(
        "CREATE TABLE e (mail VARCHAR); CREATE DYNAMIC TABLE d AS SELECT mail::INT AS n FROM e;
         CREATE TASK k AS SELECT mail::INT FROM e; INSERT INTO e SELECT 'private' || '-value';
         EXECUTE TASK k",
    );
    assert!(db.try_run("ALTER DYNAMIC TABLE d REFRESH").is_err());
    let quoting = "SELECT 'refresh' FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY()) WHERE state_message LIKE '%private%'
        UNION SELECT 'task' FROM TABLE(TASK_HISTORY()) WHERE error_message LIKE '%private%'";
    db.wait_for(quoting, &["refresh", "task"]);
    db.run("DELETE FROM e; ALTER TABLE e PURGE");
    assert_eq!(db.rows(quoting), [""; 0]);
    db.restart(1);
    assert_eq!(db.files_with("private-value"), Vec::<std::path::PathBuf>::new());
}
