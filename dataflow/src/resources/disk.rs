//! Keeps scratch files and checkpoints from using the disk space or bandwidth that commits need.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use tidewell_types::{Code, Error, Result};

/// Scratch files leave this much of the disk to commits, or a twentieth of a small one.
const RESERVED_DISK_BYTES: u64 = 1 << 30;
const SHRINK_BYTES: u64 = 16 << 20;
const SHRINK_PAUSE: Duration = Duration::from_millis(40);

/// Fails if writing `bytes` of scratch or checkpoint data would leave too little room for commits.
pub(crate) fn check_room(directory: &Path, bytes: u64) -> Result<()> {
    let Ok(disk) = rustix::fs::statvfs(directory) else { return Ok(()) };
    let (free, size) = (disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize);
    if free >= bytes + RESERVED_DISK_BYTES.min(size / 20) {
        return Ok(());
    }
    let message = format!("{} has only {} free", directory.display(), ByteSize(free));
    Err(Error::new(Code::DiskFull, message))
}

/// Frees a large unlinked file a little at a time. On a file system that discards freed blocks,
/// freeing it at once would stall other syncs.
pub(crate) fn shrink_gradually(file: File, bytes: u64) {
    let shrink = move || {
        for step in (0..bytes / SHRINK_BYTES).rev() {
            drop(file.set_len(step * SHRINK_BYTES));
            std::thread::sleep(SHRINK_PAUSE);
        }
    };
    if bytes > 4 * SHRINK_BYTES {
        drop(std::thread::Builder::new().name("shedding".to_owned()).spawn(shrink));
    }
}

/// Waits for the previous writeback of a file, and starts the next. The kernel would otherwise
/// buffer gigabytes and write them at once, and every commit's sync would wait behind them.
#[cfg(target_os = "linux")]
pub(crate) fn write_behind(file: &File) -> io::Result<()> {
    let steps = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: the file is open, and no memory is passed.
    let status =
        unsafe { libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, steps) };
    // A failed write is reported once, so a later sync would not know of it. Any other error means no support.
    let error = (status != 0).then(io::Error::last_os_error);
    let is_of_write = |error: &io::Error| {
        matches!(error.raw_os_error(), Some(libc::EIO | libc::ENOSPC | libc::EDQUOT))
    };
    error.filter(is_of_write).map_or(Ok(()), Err)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn write_behind(_: &File) -> io::Result<()> {
    Ok(())
}
