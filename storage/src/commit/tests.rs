//! Groups of commits, and what a start makes of their journal.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Int64Array, RecordBatch};
use rand::prelude::*;
use serde::Deserialize;
use tempfile::TempDir;
use tidewell_types::{Code, Result};

use super::*;
use crate::clock::Clock;
use crate::journal::JOURNALS;
use crate::{HiddenColumns, KeySource, LATEST, Rewritable, Store};

const TABLE: Id = 1;

#[derive(Serialize, Deserialize)]
struct Count(i64);

impl Record for Count {
    const KIND: &str = "count";
}

fn open(path: &Path) -> Result<Store> {
    Store::open(path, &KeySource::Inside, 10, Clock::Real, |_, _| unreachable!())
}

fn fresh() -> (TempDir, Store) {
    let (directory, mut commit) = (TempDir::new().unwrap(), Commit::default());
    let store = open(directory.path()).unwrap();
    commit.create_log(TABLE);
    store.commit(commit).unwrap();
    (directory, store)
}

fn one_row(value: i64) -> RecordBatch {
    RecordBatch::try_from_iter([("c0", Arc::new(Int64Array::from(vec![value])) as _)]).unwrap()
}

/// A row, with a record of how many this writer has added.
fn addition(store: &Store, writer: u64, count: i64) -> Commit {
    let (row, mut commit) = (one_row(count), Commit::default());
    let mut rows = store.writer(&row.schema(), HiddenColumns::NONE);
    rows.push(row).unwrap();
    commit.append(TABLE, rows.finish().unwrap());
    commit.put(TABLE, &writer.to_string(), &Count(count));
    commit
}

/// The rows that it has, once they are seen to agree with its records.
fn rows_of(store: &Store) -> i64 {
    let parts = store.log(TABLE).unwrap().parts_at(LATEST);
    let rows = parts.iter().flat_map(|part| part.read(&one_row(0).schema(), HiddenColumns::NONE));
    let rows: usize = rows.map(|rows| rows.unwrap().batch.num_rows()).sum();
    let counted: i64 = store.records::<Count>(TABLE).unwrap().values().map(|count| count.0).sum();
    assert_eq!(rows as i64, counted);
    assert!(store.verify().unwrap().faults.is_empty());
    counted
}

/// What a kill would leave.
fn killed(store: &Store) -> TempDir {
    let (copy, _no_fold) = (TempDir::new().unwrap(), store.metadata.lock());
    for entry in fs::read_dir(store.path()).unwrap().map(Result::unwrap) {
        if entry.path().is_file() {
            fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
    }
    copy
}

#[test]
fn commits_that_wait_together_share_an_entry_and_are_not_seen_before_it() {
    let (_directory, store) = fresh();
    let (entries, before) = (store.queue.lock().unfolded.last, store.now());
    let submit = |count| store.submit(addition(&store, 0, count), None).unwrap();
    let submitted = Vec::from_iter((1..=50).map(submit));
    // One that is refused leaves nothing of itself in the group.
    let mut refused = addition(&store, 1, 1);
    refused.mark_dropped(TABLE + 1, true);
    assert!(store.submit(refused, None).is_err());
    assert!(submitted.is_sorted_by(|one, next| one.time < next.time));
    assert!((before..submitted[0].time).contains(&store.now()));
    assert_eq!((rows_of(&store), store.tip().log(TABLE).unwrap().rows()), (0, 50));

    let last = submitted.into_iter().map(|each| each.wait().unwrap()).last().unwrap();
    assert_eq!((rows_of(&store), store.queue.lock().unfolded.last), (50, entries + 1));
    assert!(store.now() >= last);
}

#[test]
fn a_failed_group_takes_with_it_whatever_was_built_on_it() {
    let (directory, store) = fresh();
    // The next file of the journal cannot be opened.
    fs::create_dir(directory.path().join(JOURNALS[0])).unwrap();
    store.tidy().unwrap();
    let first = store.submit(addition(&store, 0, 1), None).unwrap();
    let tip = store.tip();
    assert!(first.wait().is_err() && store.await_tip(&tip).is_err());

    fs::remove_dir(directory.path().join(JOURNALS[0])).unwrap();
    assert!(store.submit(addition(&store, 0, 2), Some(&tip)).is_err());
    store.submit(addition(&store, 0, 1), Some(&store.tip())).unwrap().wait().unwrap();
    assert_eq!((rows_of(&store), rows_of(&open(killed(&store).path()).unwrap())), (1, 1));
}

#[test]
fn a_removal_that_fails_gives_no_row_id_again() {
    let ((directory, store), mut removal) = (fresh(), Commit::default());
    let taken = store.new_row_ids(TABLE, 1);
    fs::create_dir(directory.path().join(JOURNALS[0])).unwrap();
    store.tidy().unwrap();
    removal.remove(TABLE);
    assert!(store.commit(removal).is_err() && store.new_row_ids(TABLE, 1) > taken);
}

#[test]
fn a_kill_or_a_backup_at_any_point_of_folds_and_merges_has_every_acknowledged_commit() {
    let ((_directory, store), is_done) = (fresh(), AtomicBool::new(false));
    let mut random = StdRng::seed_from_u64(3);
    let write = |writer| {
        for count in (1..500).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            store.commit(addition(&store, writer, count)).unwrap();
            let stored = store.record::<Count>(TABLE, &writer.to_string()).unwrap();
            assert_eq!(stored.unwrap().0, count);
        }
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|writer| drop(scope.spawn(move || write(writer))));
        for _ in 0..40 {
            let log = store.log(TABLE).unwrap();
            match (random.random_range(0..5), log.compaction_job(0, None)) {
                (0, _) => store.tidy().unwrap(),
                (1, _) => store.scrub().unwrap(),
                (2, Some(job)) => {
                    let (layout, has_row_ids) = (one_row(0).schema(), true);
                    let (table, clustering, in_memory) = (TABLE, None, None);
                    let target = Rewritable {
                        table,
                        log,
                        layout,
                        has_row_ids,
                        clustering,
                        in_memory,
                        pause: &|| {},
                    };
                    store.compact(&target, job).unwrap();
                }
                (3, _) => {
                    let copy = TempDir::new().unwrap();
                    store.back_up(copy.path(), &|| Ok(()), || Ok(())).unwrap();
                    assert!(rows_of(&open(copy.path()).unwrap()) >= log.rows());
                }
                _ => assert!(rows_of(&open(killed(&store).path()).unwrap()) >= log.rows()),
            }
        }
        is_done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn only_the_last_entry_may_be_torn() {
    let (_directory, store) = fresh();
    let marks = [0x1111_1111_1111_1111_i64, 0x2222_2222_2222_2222, 0x3333_3333_3333_3333];
    for mark in marks {
        let (mut commit, row) = (Commit::default(), one_row(mark));
        let mut rows = store.writer(&row.schema(), HiddenColumns::NONE);
        rows.push(row).unwrap();
        commit.append(TABLE, rows.finish().unwrap());
        store.commit(commit).unwrap();
    }
    let rows_after_damage = |mark: i64| {
        let copy = killed(&store);
        let path = copy.path().join(JOURNALS[1]);
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(8).position(|window| window == mark.to_le_bytes()).unwrap();
        bytes[at] ^= 1;
        fs::write(path, bytes).unwrap();
        open(copy.path()).map(|store| store.log(TABLE).unwrap().rows()).map_err(|it| it.code())
    };
    assert_eq!(marks.map(rows_after_damage), [Err(Code::Corrupt), Err(Code::Corrupt), Ok(2)]);
}
