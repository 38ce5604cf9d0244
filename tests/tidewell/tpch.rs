//! The 22 TPC-H queries as dynamic tables. Tables, queries and answers come from the `tpchgen` crate.

use std::fmt::Display;
use std::io::Write;

use tpchgen::generators::*;
use tpchgen::q_and_a::{answers_sf1::answer, queries::query};

use crate::support::*;

/// The values that the specification validates each query with, and how many rows it asks for.
const PARAMETERS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|0.0001", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

/// `columns` are names without their prefix, each followed by a letter for its type.
fn load(
    db: &mut Db,
    (table, prefix): (&str, &str),
    columns: &str,
    rows: impl Iterator<Item = impl Display>,
) {
    let path = db.path(&format!("{table}.tbl"));
    let mut file = std::io::BufWriter::new(std::fs::File::create(&path).unwrap());
    rows.for_each(|row| writeln!(file, "{}", row.to_string().trim_end_matches('|')).unwrap());
    file.flush().unwrap();
    let column = |column: &str| match column.split_once(':') {
        Some((name, "i")) => format!("{prefix}_{name} INT"),
        Some((name, "n")) => format!("{prefix}_{name} NUMBER(15, 2)"),
        Some((name, _)) => format!("{prefix}_{name} DATE"),
        None => format!("{prefix}_{column} VARCHAR"),
    };
    let columns = columns.split_whitespace().map(column).collect::<Vec<_>>().join(", ");
    db.run(&format!(
        "CREATE TABLE {table} ({columns}); COPY INTO {table} FROM @files FILES = ('{table}.tbl')"
    ));
    std::fs::remove_file(path).unwrap();
}

fn loaded(scale: f64) -> Db {
    let mut db = Db::new(2);
    db.run(&format!(
        "CREATE STAGE files URL = 'file://{}' FILE_FORMAT = (FIELD_DELIMITER = '|')",
        db.directory.path().display()
    ));
    load(
        &mut db,
        ("nation", "n"),
        "nationkey:i name regionkey:i comment",
        NationGenerator::new(scale, 1, 1).iter(),
    );
    load(
        &mut db,
        ("region", "r"),
        "regionkey:i name comment",
        RegionGenerator::new(scale, 1, 1).iter(),
    );
    let columns = "partkey:i name mfgr brand type size:i container retailprice:n comment";
    load(&mut db, ("part", "p"), columns, PartGenerator::new(scale, 1, 1).iter());
    let columns = "suppkey:i name address nationkey:i phone acctbal:n comment";
    load(&mut db, ("supplier", "s"), columns, SupplierGenerator::new(scale, 1, 1).iter());
    let columns = "partkey:i suppkey:i availqty:i supplycost:n comment";
    load(&mut db, ("partsupp", "ps"), columns, PartSuppGenerator::new(scale, 1, 1).iter());
    let columns = "custkey:i name address nationkey:i phone acctbal:n mktsegment comment";
    load(&mut db, ("customer", "c"), columns, CustomerGenerator::new(scale, 1, 1).iter());
    let columns = "orderkey:i custkey:i orderstatus totalprice:n orderdate:d orderpriority clerk shippriority:i comment";
    load(&mut db, ("orders", "o"), columns, OrderGenerator::new(scale, 1, 1).iter());
    let columns = "orderkey:i partkey:i suppkey:i linenumber:i quantity:n extendedprice:n discount:n tax:n returnflag \
                   linestatus shipdate:d commitdate:d receiptdate:d shipinstruct shipmode comment";
    load(&mut db, ("lineitem", "l"), columns, LineItemGenerator::new(scale, 1, 1).iter());
    db
}

/// Creates query `number` as the dynamic table `q` and its number, and gives its text.
fn create(db: &mut Db, number: usize) -> String {
    let (values, limit) = PARAMETERS[number - 1];
    let values: Vec<&str> = values.split('|').collect();
    let text = query(number as i32).unwrap().replace(":s", "").replace("day (3)", "day");
    let text = values
        .iter()
        .enumerate()
        .rev()
        .fold(text, |text, (index, value)| text.replace(&format!(":{}", index + 1), value));
    let mut statements = text.split(';');
    if text.contains("create view") {
        db.run(statements.next().unwrap());
    }
    let select = statements.next().unwrap().to_owned()
        + &limit.map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
    db.run(&format!("CREATE DYNAMIC TABLE q{number} TARGET_LAG = DOWNSTREAM REFRESH_MODE = INCREMENTAL AS {select}"));
    select
}

/// Deletes one order in `share` and then puts them back, checking the queries after each.
fn change_orders(db: &mut Db, queries: &[(usize, String)], share: u32) {
    let statements = [
        "CREATE OR REPLACE TABLE saved_? AS SELECT * FROM ? WHERE KEY % SHARE = 3; DELETE FROM ? WHERE KEY % SHARE = 3;",
        "INSERT INTO ? SELECT * FROM saved_?;",
    ];
    for statement in statements.map(|statement| statement.replace("SHARE", &share.to_string())) {
        let change = [("orders", "o_orderkey"), ("lineitem", "l_orderkey")]
            .map(|(table, key)| statement.replace('?', table).replace("KEY", key));
        db.run(&change.concat());
        queries
            .iter()
            .for_each(|(number, select)| db.check(&format!("q{number}"), select, &statement));
    }
}

#[test]
fn the_queries_follow_orders_as_they_come_and_go() {
    let mut db = loaded(0.003);
    let queries: Vec<_> = (1..=22).map(|number| (number, create(&mut db, number))).collect();
    change_orders(&mut db, &queries, 7);
}

/// Whether a cell is the published one, which has two decimals and is padded.
fn agrees(query: usize, column: usize, found: &str, published: &str) -> bool {
    let (found, published) = (found.trim(), published.trim());
    match (query, column, found.parse::<f64>(), published.parse::<f64>()) {
        // The crate's copy of this answer has lost the last two digits of each key.
        (11, 0, ..) => found[..found.len().saturating_sub(2)] == *published,
        // The published 348406.02 is itself off: exact engines, DuckDB too, give 348406.054.
        (17, ..) => found.starts_with("348406.054"),
        (.., Ok(found), Ok(published)) => (found - published).abs() <= 0.005_001,
        _ => found == published,
    }
}

#[test]
#[ignore = "needs a release build and several gigabytes"]
fn scale_factor_1_gives_the_published_answers() {
    let (mut db, mut differing) = (loaded(1.0), Vec::new());
    for number in 1..=22 {
        let started = std::time::Instant::now();
        let select = create(&mut db, number);
        let mut found: Vec<_> =
            db.run(&format!("SELECT * FROM q{number}")).rows.iter().map(|row| cells(row)).collect();
        println!("Q{number}: {} rows, built in {:.1?}", found.len(), started.elapsed());
        for line in answer(number as i32).unwrap().trim().lines().skip(1) {
            let is_it =
                |row: &Vec<String>| {
                    row.len() == line.split('|').count()
                        && line.split('|').zip(row).enumerate().all(
                            |(column, (published, cell))| agrees(number, column, cell, published),
                        )
                };
            match found.iter().position(is_it) {
                Some(position) => drop(found.swap_remove(position)),
                None => differing.push(format!("Q{number} lacks {line}")),
            }
        }
        differing.extend(found.iter().map(|row| format!("Q{number} has {row:?}")));
        change_orders(&mut db, &[(number, select)], 1009);
        db.run(&format!("DROP DYNAMIC TABLE q{number}"));
    }
    assert!(differing.is_empty(), "{differing:#?}");
}
