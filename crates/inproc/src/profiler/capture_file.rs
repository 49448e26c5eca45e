//! Holds a capture's file open in a program that does not know about the descriptor, and may close it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use syscap_format::Writer;

/// The file, pipe or socket that a capture is written to.
pub struct CaptureFile {
    pub writer: Writer,
    pub descriptor: Descriptor,
}

/// The writer's descriptor, and the file that it referred to when it was opened.
#[derive(Clone, Copy)]
pub struct Descriptor {
    fd: RawFd,
    file: Option<FileId>,
}

#[derive(Clone, Copy, PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl CaptureFile {
    /// Duplicates `file` to a high descriptor. A daemon may close all descriptors and then open its
    /// own files, which take the lowest numbers.
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the request takes an integer.
        let duplicate =
            |lowest: i32| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) };
        let fd = [960, 200, 3]
            .into_iter()
            .map(duplicate)
            .find(|&fd| fd >= 0)
            .ok_or_else(io::Error::last_os_error)?;
        // SAFETY: the new descriptor has no other owner.
        let file = unsafe { File::from_raw_fd(fd) };
        let writer = if file.metadata()?.is_file() {
            Writer::from_file(file).map_err(to_io_error)?
        } else {
            Writer::from_stream(BlockingWriter(file))
        };
        Ok(Self { writer, descriptor: Descriptor { fd, file: file_id(fd) } })
    }

    /// Unlocks and closes the file, unless the program has closed or reused the descriptor.
    pub fn close(self) {
        if self.descriptor.check().is_err() {
            std::mem::forget(self);
            return;
        }
        // The child of a `fork` shares the lock, and would otherwise keep it.
        flock(self.descriptor.fd, libc::LOCK_UN);
    }
}

impl Descriptor {
    /// Fails if the descriptor no longer refers to the capture.
    pub fn check(self) -> io::Result<()> {
        if file_id(self.fd) != self.file {
            return Err(io::Error::other("the program closed the capture's descriptor"));
        }
        Ok(())
    }
}

fn file_id(fd: RawFd) -> Option<FileId> {
    // SAFETY: `stat` is plain data, which the call fills in.
    unsafe {
        let mut stat: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &mut stat) == 0)
            .then_some(FileId { device: stat.st_dev, inode: stat.st_ino })
    }
}

/// Takes an exclusive lock on `file` without waiting, and returns whether that succeeded.
pub fn try_lock(file: &File) -> bool {
    flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB)
}

fn flock(fd: RawFd, operation: i32) -> bool {
    // SAFETY: the call takes only integers.
    unsafe { libc::flock(fd, operation) == 0 }
}

/// A writer that waits when a non-blocking pipe or socket is full.
struct BlockingWriter(File);

impl Write for BlockingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let mut request =
                        libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
                    // SAFETY: the call is given one valid entry.
                    unsafe { libc::poll(&mut request, 1, 100) };
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Converts a writer's error and puts its cause in the text, because a C program sees only the text.
pub fn to_io_error(error: syscap_format::Error) -> io::Error {
    let cause =
        std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>());
    match cause {
        Some(cause) => io::Error::new(cause.kind(), format!("{error}: {cause}")),
        None => io::Error::other(error.to_string()),
    }
}
