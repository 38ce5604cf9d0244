//! Is preloaded into a process, and puts its wall clock ahead by the seconds in the file that `CLOCK_LEAD` names.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

const RTLD_NEXT: *mut c_void = -1_isize as _;
const CLOCK_REALTIME: c_int = 0;

type Reader = extern "C" fn(c_int, &mut [i64; 2]) -> c_int;

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int {
    static REAL: LazyLock<Reader> = LazyLock::new(|| unsafe {
        std::mem::transmute(dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()))
    });
    static LEAD: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("CLOCK_LEAD").unwrap().into());
    let outcome = REAL(clock, time);
    if clock == CLOCK_REALTIME {
        time[0] += std::fs::read_to_string(&*LEAD).unwrap().parse::<i64>().unwrap();
    }
    outcome
}
