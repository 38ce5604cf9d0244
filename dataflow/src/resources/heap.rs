//! Asks the program's allocator, mimalloc, to give freed memory back. It otherwise keeps about as much again.

#![allow(unsafe_code)]

use libmimalloc_sys::{mi_collect, mi_option_set, mi_option_t};

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: mi_option_t = 15;
const PURGE_DELAY_MS: std::ffi::c_long = 10;

/// Makes the allocator return freed memory sooner, at some cost in speed. Call it before any other
/// thread starts.
pub fn keep_little_spare() {
    // SAFETY: both only set a flag, and no other thread is reading it.
    unsafe {
        mi_option_set(PURGE_DELAY, PURGE_DELAY_MS);
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64);
    }
}

pub(crate) fn release_free_memory() {
    // SAFETY: any thread may call it at any time.
    unsafe { mi_collect(true) }
}
