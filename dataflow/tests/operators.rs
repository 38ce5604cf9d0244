//! Each operator under seeded changes, against a plain loop over the rows. It needs no engine, so it
//! is the quickest test to build after a change to an operator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use rand::prelude::*;
use tidewell_dataflow::resources::{Resources, Settings};
use tidewell_dataflow::{DataflowSpec, Feed, RefreshContext, Refreshed, Spool, Version, Workers};
use tidewell_sql::binder::{Binder, Catalog, Dependencies, Origin, Stored, StoredFunction, Table};
use tidewell_sql::parse;
use tidewell_sql::plan::{Operator, Plan};
use tidewell_storage::activity::Activity;
use tidewell_storage::clock::Clock;
use tidewell_storage::{HiddenColumns, KeySource, Pruning, Rows, Store, Written};
use tidewell_types::{Column, ColumnType, ObjectName, Result, SchemaName, SessionParameters};

/// A row of `a` or `b`: its columns `k` and `x`.
type Pair = [i64; 2];

/// It claims that `a` has so many rows.
struct TwoTables(u64);

impl Catalog for TwoTables {
    fn relation(&self, name: &ObjectName, _: Option<u64>, _: Option<u64>) -> Result<Stored> {
        let column =
            |name: &str| Column { name: name.into(), column_type: ColumnType::Int, nullable: true };
        Ok(Stored::Table(Arc::new(Table {
            id: u64::from(name.name == "b"),
            name: name.clone(),
            columns: vec![column("k"), column("x")],
            column_ids: vec![0, 1],
            key: Vec::new(),
            append_only: false,
            rows: if name.name == "a" { self.0 } else { 0 },
            distinct: BTreeMap::new(),
            defaults: BTreeMap::new(),
            sequences: Default::default(),
            normalized: Vec::new(),
            frozen: None,
            origin: Origin::Present,
        })))
    }

    fn stream_log(&self, _: u64) -> Result<(Arc<Table>, Dependencies)> {
        unreachable!("there is no stream")
    }

    fn functions(&self, _: &ObjectName, _: Option<u64>) -> Result<Vec<StoredFunction>> {
        Ok(Vec::new())
    }
}

fn layout(columns: &[u32]) -> SchemaRef {
    let field = |id| Field::new(format!("c{id}"), DataType::Int64, true);
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))))
}

/// Changes `table` at random, and gives the changes with their diffs.
fn change(table: &mut Vec<Pair>, random: &mut StdRng) -> Rows {
    let mut changes = Vec::new();
    for _ in 0..random.random_range(0..=table.len().min(5)) {
        changes.push((table.swap_remove(random.random_range(0..table.len())), -1));
    }
    for _ in 0..random.random_range(1..7) {
        let row = [random.random_range(0..6), random.random_range(0..9)];
        table.push(row);
        changes.push((row, 1));
    }
    let column = |position: usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(changes.iter().map(|(row, _)| row[position])))
    };
    let batch = RecordBatch::try_new(layout(&[0, 1]), vec![column(0), column(1)]).unwrap();
    Rows { diffs: Some(changes.iter().map(|(_, diff)| *diff).collect()), ..batch.into() }
}

#[track_caller]
fn check(query: &str, expected: impl Fn(&[Pair], &[Pair]) -> Vec<Pair>) {
    let bound = |tables| {
        let binder = Binder::new(&tables, &SchemaName::new("d", "s"), SessionParameters::DEFAULTS);
        binder.query(&parse::query(query).unwrap()).unwrap()
    };
    let kept = bound(TwoTables(0)).dataflow_plan().unwrap();
    let lean = bound(TwoTables(1 << 30)).plan_with_lookups(&Default::default()).unwrap();
    for mut plan in [kept, lean.clone(), Plan { is_write_only: true, ..lean }] {
        // Shared indexes are the engine's.
        plan.share(|_| false);
        check_plan(query, Arc::new(plan), &expected);
    }
}

#[track_caller]
fn check_plan(query: &str, plan: Arc<Plan>, expected: impl Fn(&[Pair], &[Pair]) -> Vec<Pair>) {
    let activity = Arc::new(Activity::default());
    for threads in [1, 3] {
        let directory = tempfile::tempdir().unwrap();
        let no_bucket = |_: &_, _| unreachable!("there is no bucket");
        let store = Store::open(directory.path(), &KeySource::Ephemeral, 2, Clock::Real, no_bucket);
        let (store, settings) =
            (Arc::new(store.unwrap()), Settings { workers: threads, ..Settings::default() });
        let resources = Resources::new(settings, directory.path().join("scratch"));
        let workers = Workers::new(Arc::new(resources), None, None);
        let spec = DataflowSpec {
            plan: plan.clone(),
            index_key: None,
            start: 1,
            saved: None,
            spool: plan
                .is_write_only
                .then(|| Spool::new(store.clone(), layout(&[0, 1]), &settings)),
            input_rows: 0,
        };
        let dataflow = workers.install(spec, &activity).unwrap();
        let (mut random, mut history) = (StdRng::seed_from_u64(threads as u64), Vec::new());
        let (mut tables, mut counts) = ([Vec::new(), Vec::new()], BTreeMap::<Pair, i64>::new());
        for time in 1..40 {
            history.push(tables.each_mut().map(|table| {
                let mut writer = store.writer(&layout(&[0, 1]), HiddenColumns::DIFFS);
                if random.random_ratio(3, 4) {
                    writer.push(change(table, &mut random)).unwrap();
                }
                writer.finish().unwrap()
            }));
            let feeds = |scan: usize, steps: &[[Written; 2]]| {
                let Operator::Scan { table, columns, .. } = &plan.nodes[scan].operator else {
                    return Vec::new();
                };
                let parts = steps.iter().flat_map(|step| step[*table as usize].parts(0));
                Vec::from_iter(
                    parts.map(|part| Feed::new(scan, &layout(columns), part, &Pruning::default())),
                )
            };
            let (earlier, latest) = history.split_at(history.len() - 1);
            let contents = |scan, version, _| {
                Ok(feeds(scan, if version == Version::Before { earlier } else { &history }))
            };
            let fed = (0..plan.nodes.len()).flat_map(|scan| feeds(scan, latest)).collect();
            let context = RefreshContext { time, ..RefreshContext::default() };
            let changes = match dataflow.refresh(&context, fed, &contents, &activity).unwrap() {
                Refreshed::Changes(changes) => changes,
                Refreshed::RowFailed(error) => panic!("{query}: {error}"),
            };
            // As after a commit that has failed.
            if random.random_ratio(1, 5) {
                continue;
            }
            for rows in changes.all_rows() {
                let rows = rows.unwrap();
                for row in 0..rows.batch.num_rows() {
                    let value =
                        |column| rows.batch.column(column).as_primitive::<Int64Type>().value(row);
                    *counts.entry([0, 1].map(value)).or_default() += rows.diff(row);
                }
            }
            dataflow.publish(time);
            counts.retain(|_, count| *count != 0);
            let mut wanted = BTreeMap::new();
            for row in expected(&tables[0], &tables[1]) {
                *wanted.entry(row).or_default() += 1;
            }
            assert_eq!(
                counts,
                wanted,
                "{query}\nat time {time}, on {threads} workers: {:#?}",
                plan.lines()
            );
        }
        drop(dataflow);
        workers.stop();
    }
}

fn pairs<'a>(a: &'a [Pair], b: &'a [Pair]) -> impl Iterator<Item = (Pair, Pair)> + 'a {
    a.iter().flat_map(move |left| b.iter().map(move |right| (*left, *right)))
}

/// The values of `x` for each `k`, in order.
fn groups(table: &[Pair]) -> BTreeMap<i64, Vec<i64>> {
    let mut groups = BTreeMap::<i64, Vec<i64>>::new();
    table.iter().for_each(|[k, x]| groups.entry(*k).or_default().push(*x));
    groups.values_mut().for_each(|values| values.sort_unstable());
    groups
}

#[test]
fn filter_and_union() {
    check("SELECT k, x + 1 FROM a WHERE x > 3 UNION ALL SELECT * FROM b", |a, b| {
        a.iter().filter(|[_, x]| *x > 3).map(|[k, x]| [*k, x + 1]).chain(b.to_vec()).collect()
    });
}

#[test]
fn distinct() {
    check("SELECT DISTINCT k, x FROM a", |a, _| {
        BTreeSet::from_iter(a.to_vec()).into_iter().collect()
    });
}

#[test]
fn join() {
    check("SELECT a.x, b.x FROM a JOIN b ON a.k + 1 = b.k + 1", |a, b| {
        pairs(a, b).filter(|(a, b)| a[0] == b[0]).map(|(a, b)| [a[1], b[1]]).collect()
    });
    check("SELECT * FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k + 1 = a.k + 1)", |a, b| {
        a.iter().filter(|a| b.iter().all(|b| b[0] != a[0])).copied().collect()
    });
}

#[test]
fn outer_semi_and_mark_joins() {
    // One key is NULL on both sides, and the second kind of key is no integer.
    for key in ["NULLIF(@.k, 0)", "NULLIF(@.k, 0)::VARCHAR"] {
        let on = format!("{} = {}", key.replace('@', "a"), key.replace('@', "b"));
        let matches = |a: Pair, b: &[Pair]| {
            Vec::from_iter(b.iter().filter(|b| b[0] == a[0] && a[0] > 0).map(|b| b[1]))
        };
        check(&format!("SELECT a.x, COALESCE(b.x, -1) FROM a LEFT JOIN b ON {on}"), |a, b| {
            let padded = |xs: Vec<i64>| if xs.is_empty() { vec![-1] } else { xs };
            a.iter().flat_map(|a| padded(matches(*a, b)).into_iter().map(|x| [a[1], x])).collect()
        });
        let exists = format!("EXISTS (SELECT 1 FROM b WHERE {on})");
        for (not, is_wanted) in [("", true), ("NOT", false)] {
            check(&format!("SELECT * FROM a WHERE {not} {exists}"), |a, b| {
                a.iter().filter(|a| matches(**a, b).is_empty() != is_wanted).copied().collect()
            });
        }
        check(&format!("SELECT x, IFF({exists}, 1, 0) FROM a"), |a, b| {
            a.iter().map(|a| [a[1], i64::from(!matches(*a, b).is_empty())]).collect()
        });
    }
}

#[test]
fn joins_in_a_row_and_within_a_side() {
    let expected = |a: &[Pair], b: &[Pair]| {
        let first =
            Vec::from_iter(pairs(a, b).filter(|(a, b)| a[0] == b[0]).map(|(a, b)| [b[1], a[1]]));
        pairs(&first, b).filter(|(ab, c)| ab[0] == c[0]).map(|(ab, c)| [ab[1], c[1]]).collect()
    };
    check("SELECT a.x, c.x FROM a JOIN b ON a.k = b.k JOIN b AS c ON b.x = c.k", expected);
    check(
        "SELECT a.x, c.x FROM a JOIN b ON a.k = b.k JOIN b AS c ON b.x + a.x - a.x = c.k",
        expected,
    );
}

#[test]
fn band_join() {
    check("SELECT a.x, b.x FROM a JOIN b ON a.k = b.k AND b.x BETWEEN a.x AND a.x + 2", |a, b| {
        let is_near = |(a, b): &(Pair, Pair)| a[0] == b[0] && (a[1]..=a[1] + 2).contains(&b[1]);
        pairs(a, b).filter(is_near).map(|(a, b)| [a[1], b[1]]).collect()
    });
}

#[test]
fn reduce() {
    check("SELECT k, (SUM(x) * 100 + MIN(x) * 10 + MAX(x))::INT FROM a GROUP BY k", |a, _| {
        let total = |xs: &[i64]| xs.iter().sum::<i64>() * 100 + xs[0] * 10 + xs[xs.len() - 1];
        groups(a).iter().map(|(k, xs)| [*k, total(xs)]).collect()
    });
}

#[test]
fn window() {
    check("SELECT x, RANK() OVER (PARTITION BY k ORDER BY x) FROM a", |a, _| {
        let lower = |[k, x]: Pair| a.iter().filter(|row| row[0] == k && row[1] < x).count();
        a.iter().map(|row| [row[1], lower(*row) as i64 + 1]).collect()
    });
}

#[test]
fn top_k() {
    for limit in [1, 2] {
        let qualify = format!("ROW_NUMBER() OVER (PARTITION BY k ORDER BY x) <= {limit}");
        check(&format!("SELECT * FROM a QUALIFY {qualify}"), |a, _| {
            let first = |(k, xs): (i64, Vec<i64>)| xs.into_iter().take(limit).map(move |x| [k, x]);
            groups(a).into_iter().flat_map(first).collect()
        });
    }
}

#[test]
fn recursion() {
    let query = "WITH RECURSIVE paths (k, x) AS (
                     SELECT * FROM a UNION SELECT paths.k, a.x FROM paths JOIN a ON a.k = paths.x)
                 SELECT * FROM paths";
    check(query, |a, _| {
        let mut paths = BTreeSet::from_iter(a.to_vec());
        loop {
            let known = Vec::from_iter(paths.clone());
            let steps = pairs(&known, a).filter(|(path, step)| path[1] == step[0]);
            paths.extend(steps.map(|(path, step)| [path[0], step[1]]));
            if paths.len() == known.len() {
                return known;
            }
        }
    });
}
