//! What the system can tell of a directory without a listing: what has changed, and what is being written.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

/// Past this many changes, a listing is cheaper.
const MAX_CHANGES: usize = 100_000;
/// A write may be reported with no close after it, as when only a file's time is set.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Watch {
    _watcher: RecommendedWatcher,
    state: Arc<Mutex<WatchState>>,
}

#[derive(Default)]
struct WatchState {
    changes: Changes,
    /// When each file that has not been closed was last written to.
    writing: HashMap<PathBuf, Instant>,
}

#[derive(Default)]
pub struct Changes {
    pub paths: HashSet<PathBuf>,
    pub are_incomplete: bool,
}

impl Watch {
    /// `None` if the system cannot watch it.
    pub fn new(directory: &Path) -> Option<Self> {
        let state = Arc::<Mutex<WatchState>>::default();
        let (shared, kinds) = (state.clone(), EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let mut watcher = RecommendedWatcher::new(
            move |event| lock(&shared).note(event),
            Config::default().with_event_kinds(kinds),
        )
        .ok()?;
        watcher.watch(directory, RecursiveMode::Recursive).ok()?;
        Some(Self { _watcher: watcher, state })
    }

    pub fn take_changes(&self) -> Changes {
        let mut state = lock(&self.state);
        state.writing.retain(|_, written| written.elapsed() < LONGEST_PAUSE);
        std::mem::take(&mut state.changes)
    }

    /// It knows of writers that [`open_for_writing`] may not look at, such as another user's.
    pub fn is_being_written(&self, path: &Path) -> bool {
        lock(&self.state).writing.contains_key(path)
    }
}

fn lock(state: &Mutex<WatchState>) -> MutexGuard<'_, WatchState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl WatchState {
    fn note(&mut self, event: notify::Result<Event>) {
        let Some(event) = event
            .ok()
            .filter(|event| !event.need_rescan() && self.changes.paths.len() < MAX_CHANGES)
        else {
            self.changes.are_incomplete = true;
            return;
        };
        for path in event.paths {
            match event.kind {
                // Only Linux reports a closing.
                EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                    _ = self.writing.insert(path.clone(), Instant::now())
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write)) | EventKind::Remove(_) => {
                    _ = self.writing.remove(&path)
                }
                EventKind::Access(_) => continue,
                _ => {}
            }
            self.changes.paths.insert(path);
        }
    }
}

/// The files that a process has open to write, as far as this one may see. Only Linux tells.
pub fn open_for_writing() -> HashSet<PathBuf> {
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    let descriptors = entries(Path::new("/proc"))
        .filter(is_process)
        .flat_map(|process| entries(&process.path().join("fd")));
    let writes = |link: &fs::DirEntry| {
        link.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o200 != 0)
    };
    descriptors.filter(writes).filter_map(|link| fs::read_link(link.path()).ok()).collect()
}
