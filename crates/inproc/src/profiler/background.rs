//! Starts and recognises the self-profiler's background threads.

use std::io::{self, Write};
use std::thread::{self, JoinHandle};

use super::tasks;
use crate::sys::{mask_signals, pid};

const THREAD_NAME: &str = "syscap-profiler";

/// Starts a thread that blocks signals, so that it receives none of the program's. A closed pipe or
/// a file size limit then gives the thread an error, and does not kill the process.
pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // glibc needs signals 32 and 33 in every thread, to cancel threads and to change user ids.
    const GLIBC_SIGNALS: u64 = 0b11 << 31;
    let old_mask = mask_signals(libc::SIG_BLOCK, !GLIBC_SIGNALS);
    let thread = thread::Builder::new().name(THREAD_NAME.into()).spawn(work);
    mask_signals(libc::SIG_SETMASK, old_mask);
    thread.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot start the profiler's thread: {error}"))
    })
}

/// Whether the calling thread is a background thread.
pub fn is_current_thread() -> bool {
    thread::current().name() == Some(THREAD_NAME)
}

/// Whether `tid` is a background thread.
pub fn is_thread(tid: i32) -> bool {
    tasks::status_field(tid, "Name").as_deref() == Some(THREAD_NAME)
}

/// Whether all of the program's threads have exited, so that only background threads remain.
pub fn has_outlived_program() -> bool {
    // A main thread that exits before the others stays listed, as a zombie.
    tasks::status_field(pid(), "State").is_some_and(|state| state.starts_with('Z'))
        && tasks::list().is_ok_and(|tids| tids.iter().all(|&tid| tid == pid() || is_thread(tid)))
}

/// Writes an error to standard error, where there is no caller to return it to.
pub fn report_error(result: io::Result<()>) {
    if let Err(error) = result {
        let _ = io::stderr().write_all(format!("syscap: {error}\n").as_bytes());
    }
}
