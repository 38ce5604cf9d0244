//! SQLite's cross-engine test files: each query is run plainly, and as a dynamic table that is built
//! before its data arrives. One query in `ONE_IN` is tried; `ONE_IN=1` tries all.

use md5::{Digest, Md5};
use rand::prelude::*;
use tidewell::Output;

use crate::support::*;

const TABLES_AT_ONCE: usize = 40;

struct Case {
    sql: String,
    types: String,
    sorting: String,
    expected: Vec<String>,
}

#[derive(Debug, Default)]
struct Tally {
    right: usize,
    /// The answer depends on `/` truncating, or on its giving NULL for zero.
    left_out: usize,
    refused: Vec<String>,
    wrong: Vec<String>,
}

/// The statements and queries that are for every engine but MySQL's own spellings.
fn parse(text: &str) -> (Vec<String>, Vec<Case>) {
    let (mut statements, mut cases) = (Vec::new(), Vec::new());
    for record in text.replace('\r', "").split("\n\n").filter(|record| !record.contains("onlyif "))
    {
        let mut lines = record.lines().filter(|line| {
            !line.is_empty() && !line.starts_with(['#']) && !line.starts_with("skipif")
        });
        let header: Vec<&str> = lines.next().unwrap_or_default().split(' ').collect();
        let sql = lines.by_ref().take_while(|line| *line != "----").collect::<Vec<_>>().join("\n");
        match header[..] {
            ["statement", "ok"] if !sql.starts_with("CREATE INDEX") => statements.push(sql),
            ["query", types, sorting, ..] => {
                cases.push(Case {
                    sql,
                    types: types.into(),
                    sorting: sorting.into(),
                    expected: lines.map(str::to_owned).collect(),
                });
            }
            _ => {}
        }
    }
    (statements, cases)
}

/// A dynamic table's rows have no order, so it is compared with the plain query's instead.
fn is_expected(case: &Case, output: &Output) -> bool {
    let shown = |(cell, kind): (String, char)| match (kind, cell.parse::<f64>()) {
        ('I', Ok(number)) => (number as i64).to_string(),
        ('R', Ok(number)) => format!("{number:.3}"),
        _ => cell,
    };
    let mut rows: Vec<Vec<String>> = output
        .rows
        .iter()
        .map(|row| cells(row).into_iter().zip(case.types.chars()).map(shown).collect())
        .collect();
    if case.sorting == "rowsort" {
        rows.sort();
    }
    let mut values = rows.concat();
    if case.sorting == "valuesort" {
        values.sort();
    }
    let digest: String =
        Md5::digest(values.iter().map(|value| format!("{value}\n")).collect::<String>())
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
    case.expected == values
        || case.expected == [format!("{} values hashing to {digest}", values.len())]
}

fn run_file(text: &str, tally: &mut Tally) {
    let ((statements, mut cases), mut db, mut random) =
        (parse(text), Db::new(2), StdRng::seed_from_u64(3));
    cases.retain(|_| random.random_ratio(1, setting("ONE_IN", 40) as u32));
    db.run(&format!("CREATE SCHEMA data; {}", statements.join(";")));
    let tables: Vec<String> =
        db.run("SHOW TABLES").rows.into_iter().map(|row| row[1].clone().unwrap()).collect();
    let for_each_table =
        |sql: &str| tables.iter().map(|table| sql.replace('?', table)).collect::<String>();
    for cases in cases.chunks(TABLES_AT_ONCE) {
        db.run(&format!(
            "CREATE OR REPLACE SCHEMA work; {}",
            for_each_table("CREATE TABLE ? AS SELECT * FROM data.? WHERE FALSE;")
        ));
        let create = |(index, case): (usize, &Case)| {
            let columns: Vec<String> =
                (0..case.types.len()).map(|column| format!("c{column}")).collect();
            let options = "TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL";
            db.try_run(&format!(
                "CREATE DYNAMIC TABLE v{index} ({}) {options} AS {}",
                columns.join(", "),
                case.sql
            ))
        };
        let created: Vec<_> = cases.iter().enumerate().map(create).collect();
        db.run(&for_each_table("INSERT INTO ? SELECT * FROM data.?;"));
        for (index, (case, created)) in cases.iter().zip(created).enumerate() {
            let kept = created.and_then(|_| {
                db.try_run(&format!("ALTER DYNAMIC TABLE v{index} REFRESH; SELECT * FROM v{index}"))
            });
            match (db.try_run(&case.sql), kept) {
                (Ok(plain), Ok(kept)) if sorted(&plain) != sorted(&kept) => {
                    tally.wrong.push(format!("the engines differ: {}", case.sql))
                }
                (Ok(plain), Ok(_)) if is_expected(case, &plain) => tally.right += 1,
                (Ok(_), Ok(_)) if case.sql.contains('/') => tally.left_out += 1,
                (Ok(plain), Ok(_)) => tally.wrong.push(format!(
                    "{}\n{:?} is not {:?}",
                    case.sql,
                    sorted(&plain),
                    case.expected
                )),
                (Err(error), _) | (_, Err(error)) if error.sqlstate() == "22012" => {
                    tally.left_out += 1
                }
                (Err(error), _) | (_, Err(error)) => {
                    tally.refused.push(format!("{error}: {}", case.sql))
                }
            }
        }
    }
}

#[test]
fn no_answer_is_wrong_and_nearly_all_are_given() {
    let Some(folder) = shared("data/sqllogictest") else { return };
    let mut tally = Tally::default();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "test") {
            run_file(&std::fs::read_to_string(path).unwrap(), &mut tally);
        }
    }
    let Tally { right, left_out, refused, wrong } = tally;
    println!(
        "{right} right, {left_out} left out, {} refused, {} wrong",
        refused.len(),
        wrong.len()
    );
    refused.iter().chain(&wrong).take(40).for_each(|case| println!("{case}"));
    assert!(wrong.is_empty() && right > 0 && refused.len() * 99 <= right);
}
