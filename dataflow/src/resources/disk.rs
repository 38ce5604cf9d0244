//! Keeps scratch files and checkpoints from taking the disk's room, or its time, from commits.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use tidewell_types::{Code, Error, Result};

/// Scratch files leave this much of the disk to commits, or a twentieth of a small one.
const RESERVED_DISK_BYTES: u64 = 1 << 30;
const SHED_BYTES: u64 = 16 << 20;
const SHEDDING_PAUSE: Duration = Duration::from_millis(40);

/// Fails if so many more bytes of what can be done without would leave too little room for commits.
pub(crate) fn check_room(directory: &Path, bytes: u64) -> Result<()> {
    let Ok(disk) = rustix::fs::statvfs(directory) else { return Ok(()) };
    let (free, size) = (disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize);
    if free >= bytes + RESERVED_DISK_BYTES.min(size / 20) {
        return Ok(());
    }
    let message = format!("{} has only {} free", directory.display(), ByteSize(free));
    Err(Error::new(Code::DiskFull, message))
}

/// Frees a large file that has no name a little at a time. Freeing it at once holds up the syncs of a file system
/// that tells its disk of each free block.
pub(crate) fn shed(file: File, bytes: u64) {
    let shrink = move || {
        for step in (0..bytes / SHED_BYTES).rev() {
            drop(file.set_len(step * SHED_BYTES));
            std::thread::sleep(SHEDDING_PAUSE);
        }
    };
    if bytes > 4 * SHED_BYTES {
        drop(std::thread::Builder::new().name("shedding".to_owned()).spawn(shrink));
    }
}

/// Waits for what it last started, and starts writing the rest of a file out. The system would otherwise save up
/// gigabytes and write them at once, and every commit's sync would wait behind them.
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
