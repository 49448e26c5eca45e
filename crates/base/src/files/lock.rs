//! Prevents two processes from writing the same output, without lock files.
//!
//! A capture is locked with `flock`, which the self-profiler also takes and which works across
//! hosts. That is not enough, because a capture has no name until its command has started, or
//! with `--last` until the end. So a writer also locks the name: it takes a record lock on one byte
//! of the *folder*, at an offset that is a hash of the name.
//!
//! The kernel releases both locks when the process ends, and both descriptors close on `exec`. On a
//! file system without locks, writing goes ahead unprotected.

use std::ffi::{OsStr, c_int};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

const MAX_ATTEMPTS: usize = 6;

/// Takes the lock on a file's contents. Returns false if another writer has it.
pub fn lock_file(file: &File) -> bool {
    flock(file, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK)
}

/// Whether a writer has locked the file at `path`.
pub fn is_locked(path: &Path) -> bool {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    file.is_ok_and(|file| {
        flock(file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
    })
}

/// An exclusive lock on a name in a folder. Dropping it releases the lock.
pub struct NameLock {
    _folder: Option<File>,
}

impl NameLock {
    /// Returns `None` if another writer holds the name.
    pub fn acquire(folder: &Path, name: &OsStr) -> Option<Self> {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(folder);
        let Ok(folder) = folder else { return Some(Self { _folder: None }) };
        let offset = i64::from(crc32fast::hash(name.as_encoded_bytes()));
        // A folder cannot be opened for writing, so it takes only shared locks. Each writer takes
        // one and then checks for others. If two writers collide, both retry after a random delay.
        for _ in 0..MAX_ATTEMPTS {
            record_lock(&folder, libc::F_OFD_SETLK, libc::F_RDLCK, offset);
            let other = record_lock(&folder, libc::F_OFD_GETLK, libc::F_WRLCK, offset);
            let is_contended = other
                .is_some_and(|lock| c_int::from(lock.l_type) != libc::F_UNLCK && lock.l_len == 1);
            if !is_contended {
                return Some(Self { _folder: Some(folder) });
            }
            record_lock(&folder, libc::F_OFD_SETLK, libc::F_UNLCK, offset);
            let mut random = [0];
            let _ = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::NONBLOCK);
            std::thread::sleep(Duration::from_micros(50) * u32::from(random[0]));
        }
        None
    }
}

/// Runs a locking `command` on the byte at `offset`, and returns the kernel's answer.
fn record_lock(file: &File, command: c_int, kind: c_int, offset: i64) -> Option<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and the locking commands take a pointer to a `flock`.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0).then_some(lock)
}
