//! SQLite's cross-engine test files: each query is run plainly, and as a dynamic table that is built
//! before its data arrives. One query in `ONE_IN` is tried; `ONE_IN=1` tries all, and
//! `CONTAINING=text` only those with that text. Every query that is tried must give SQLite's answer.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, DataType, Expr, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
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

/// Rewrites each `/` to mean what it does in SQLite, where it truncates if both sides are integers, and gives
/// NULL if the divisor is zero.
fn with_sqlite_division(sql: &str) -> String {
    if !sql.contains('/') {
        return sql.to_owned();
    }
    let parser = |text: &str| Parser::new(&GenericDialect).try_with_sql(text).unwrap();
    let mut statement = parser(sql).parse_statement().unwrap();
    // Operands are visited before their operator, so a replacement is not rewritten again.
    let _: ControlFlow<()> = visit_expressions_mut(&mut statement, |expression| {
        match expression {
            // Otherwise `- - 1` would be printed as `--1`, which starts a comment.
            Expr::UnaryOp { expr: operand, .. } => **operand = Expr::Nested(operand.clone()),
            Expr::BinaryOp { left, op: BinaryOperator::Divide, right } => {
                let (dividend, divisor) = (format!("({left})"), format!("NULLIF({right}, 0)"));
                let quotient = match is_real(left) || is_real(right) {
                    true => format!("{dividend} / {divisor}"),
                    false => format!(
                        "CAST(({dividend} - {dividend} % {divisor}) / {divisor} AS INTEGER)"
                    ),
                };
                *expression = parser(&quotient).parse_expr().unwrap();
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    statement.to_string()
}

/// The files' columns and constants have no fractions, so only a cast or an average makes one.
fn is_real(expression: &Expr) -> bool {
    match expression {
        Expr::Cast { data_type, .. } => *data_type == DataType::Real,
        Expr::Function(function) => function.name.to_string().eq_ignore_ascii_case("AVG"),
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => is_real(inner),
        Expr::BinaryOp { left, right, .. } => is_real(left) || is_real(right),
        _ => false,
    }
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
    let wanted = std::env::var("CONTAINING").unwrap_or_default();
    cases.retain(|case| case.sql.contains(&wanted));
    cases.iter_mut().for_each(|case| case.sql = with_sqlite_division(&case.sql));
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
                (Ok(plain), Ok(_)) => tally.wrong.push(format!(
                    "{}\n{:?} is not {:?}",
                    case.sql,
                    sorted(&plain),
                    case.expected
                )),
                (Err(error), _) | (_, Err(error)) => {
                    tally.refused.push(format!("{error}: {}", case.sql))
                }
            }
        }
    }
}

#[test]
#[cfg_attr(not(shared_data), ignore = "needs ../shared")]
fn every_answer_is_that_of_sqlite() {
    let mut tally = Tally::default();
    for path in files_in(&shared("data/sqllogictest"), "test") {
        run_file(&std::fs::read_to_string(path).unwrap(), &mut tally);
    }
    let Tally { right, refused, wrong } = tally;
    println!("{right} right, {} refused, {} wrong", refused.len(), wrong.len());
    refused.iter().chain(&wrong).take(40).for_each(|case| println!("{case}"));
    assert!(wrong.is_empty() && refused.is_empty() && right > 0);
}

#[test]
fn a_rewritten_division_means_what_it_does_in_sqlite() {
    let sql = "SELECT 7 / 2, - 7 / 2, 7 / - - 2 * 2, 1999999 / 2000000, 100 / 7 / 3, 1 / 0, CAST(7 AS REAL) / 2";
    assert_eq!(Db::new(1).rows(&with_sqlite_division(sql)), ["3 -3 6 0 4 NULL 3.5"]);
}
