//! A pipe over a directory: loads each file once, when it has stopped changing.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tidewell_connectors::{Selection, StagedFile};

use super::files::{FileLoader, LoadedFile, file_key};
use super::load::Tally;
use super::pipes::Pipe;
use super::rejected::Rejections;
use crate::error::{Code, Result};
use crate::storage::{Commit, Timestamp};

/// How long a file must be left alone before it is taken to be complete.
const SETTLE_TIME: Duration = Duration::from_millis(500);
/// A commit takes files up to these limits, so that a long backlog shows progress.
const COMMIT_BYTES: u64 = 64 << 20;
const COMMIT_FILES: usize = 1000;

#[derive(Default)]
pub struct FileHistory {
    /// `None` until it is read from storage.
    loaded: Option<BTreeMap<String, LoadedFile>>,
    /// The size and modification time with which each waiting file was first seen, and when.
    settling: HashMap<String, ((u64, i64), Instant)>,
    /// When the directory was last found to have nothing waiting.
    drained_at: Timestamp,
}

/// Why a pipe is looking at its directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Watching,
    /// The user says that the files are ready, and wants those that failed tried again.
    Request,
}

impl FileHistory {
    /// Loads what is new. A file that cannot be read is reported after the others are loaded.
    pub fn catch_up(
        &mut self,
        pipe: &Pipe,
        (loader, selection): (&FileLoader, &Selection),
        occasion: Occasion,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut loaded = match self.loaded.take() {
            Some(loaded) => loaded,
            None => loader.store.records(pipe.object.id)?,
        };
        let (listed_at, mut waiting) = (loader.store.clock.wall(), Vec::new());
        let mut settling = HashMap::new();
        for file in loader.list(selection)? {
            let key = file_key(&file);
            let is_wanted = loaded.get(&key).is_none_or(|known| {
                let may_pass_now =
                    |time| occasion == Occasion::Request || time < pipe.object.created_at;
                !known.looks_like(&file) || known.failed_at.is_some_and(may_pass_now)
            });
            if !is_wanted {
                continue;
            }
            let look = (file.size, file.modified_micros);
            let seen = self.settling.get(&key).filter(|(seen, _)| *seen == look);
            let since = seen.map_or_else(Instant::now, |(_, since)| *since);
            if occasion == Occasion::Watching && since.elapsed().max(age(&file)) < SETTLE_TIME {
                settling.insert(key, (look, since));
            } else if let Some(known) =
                loaded.get_mut(&key).filter(|known| known.failed_at.is_none() && known.size > 0)
            {
                report_change(pipe, loader, &key, known, &file)?;
            } else {
                waiting.push(file);
            }
        }
        self.settling = settling;
        // A file that was moved in keeps a time from before it arrived.
        let earliest = self.drained_at.max(pipe.object.created_at);
        let arrival = |files: &[StagedFile]| {
            files.iter().map(|file| earliest.max(file.modified_micros.max(0) as u64)).min()
        };

        let (mut rest, mut first_failure) = (&waiting[..], None);
        while !rest.is_empty() && !is_stopping() {
            pipe.status.lock().backlog = Some((rest.len() + self.settling.len()) as u64);
            pipe.status.lock().waiting_since = arrival(rest);
            let files = rest.split_off(..commit_size(rest, loader.threads)).unwrap_or_default();
            let (mut commit, mut tallies) = (Commit::default(), Vec::new());
            for (file, outcome) in files.iter().zip(loader.read_all(files)) {
                match outcome {
                    Ok(read) => {
                        commit.extend(read.commit);
                        loaded.insert(file_key(file), read.record);
                        tallies.push(read.tally);
                    }
                    // It is still being written, and will be seen again.
                    Err(error) if error.code() == Code::Conflict => {}
                    Err(error) => first_failure = first_failure.or(Some(error)),
                }
            }
            if !commit.is_empty() {
                let time = pipe.commit(loader.copy.target.table.id, commit, is_stopping)?;
                tallies.iter().for_each(|tally| pipe.count(tally, time));
                pipe.status.lock().last_delay =
                    arrival(files).map(|since| time.saturating_sub(since));
            }
        }
        pipe.status.lock().backlog = Some((rest.len() + self.settling.len()) as u64);
        if rest.is_empty() && first_failure.is_none() {
            pipe.status.lock().waiting_since = None;
            if self.settling.is_empty() {
                self.drained_at = listed_at;
            }
        }
        // After a failed commit this is not reached, and the history is read from storage again.
        self.loaded = Some(loaded);
        first_failure.map_or(Ok(()), Err)
    }
}

fn age(file: &StagedFile) -> Duration {
    let modified = UNIX_EPOCH + Duration::from_micros(file.modified_micros.max(0) as u64);
    SystemTime::now().duration_since(modified).unwrap_or_default()
}

fn commit_size(files: &[StagedFile], threads: usize) -> usize {
    let mut bytes = 0;
    let fits = files.iter().take(COMMIT_FILES).take_while(|file| {
        bytes += file.size;
        bytes <= COMMIT_BYTES
    });
    fits.count().max(1).next_multiple_of(threads).min(files.len())
}

/// Loading it again would repeat rows, and passing over it in silence could lose some.
fn report_change(
    pipe: &Pipe,
    loader: &FileLoader,
    key: &str,
    known: &mut LoadedFile,
    file: &StagedFile,
) -> Result<()> {
    let reason = format!(
        "the file had {} bytes when it was loaded and has been written to since; \
         a pipe loads each name once, so put new rows in a new file",
        known.size
    );
    let tally =
        Tally { rejected: 1, first_error: Some(format!("{key}: {reason}")), ..Tally::default() };
    let mut rejections =
        Rejections::new(loader.store, &loader.copy.target.table.name, loader.pipe, key);
    rejections.push(None, reason, Vec::new())?;
    (known.size, known.modified_micros) = (file.size, file.modified_micros);
    let mut commit = Commit::default();
    rejections.finish(&mut commit)?;
    commit.put(pipe.object.id, key, known);
    pipe.count(&tally, loader.store.commit(commit)?);
    Ok(())
}
