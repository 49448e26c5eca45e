//! Writes output files so that a failure never damages the file that was there before.

mod destination;
mod lock;
mod replace;
mod staged;

use std::path::Path;

pub use destination::Destination;
pub use lock::{NameLock, is_locked, lock_file};
pub use replace::replace;
pub use staged::StagedFile;

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a write past `ulimit -f` fail with an error, as on a full disk, instead of killing the
/// process. A handler is used because child processes would inherit an ignored signal.
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler has the right signature, and does nothing.
    unsafe { libc::signal(libc::SIGXFSZ, do_nothing as *const () as libc::sighandler_t) };
}
