//! A capture's open file, in a program that does not know of the descriptor.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use syscap_format::Writer;

pub struct Outlet {
    pub writer: Writer,
    pub descriptor: Descriptor,
}

/// The number that the writer uses, and the file that it stood for.
#[derive(Clone, Copy)]
pub struct Descriptor(RawFd, Option<(u64, u64)>);

impl Outlet {
    /// A daemon may close all descriptors and open its own, which then take the lowest numbers. So
    /// this one gets a high one.
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the request takes an integer.
        let copy =
            |lowest: i32| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) };
        let fd = [960, 200, 3]
            .into_iter()
            .map(copy)
            .find(|&fd| fd >= 0)
            .ok_or_else(io::Error::last_os_error)?;
        // SAFETY: the new descriptor has no other owner.
        let file = unsafe { File::from_raw_fd(fd) };
        let writer = match file.metadata()?.is_file() {
            true => Writer::from_file(file).map_err(described)?,
            false => Writer::from_stream(Patient(file)),
        };
        Ok(Self { writer, descriptor: Descriptor(fd, identity(fd)) })
    }

    /// It leaves a descriptor alone that is no longer its own.
    pub fn close(self) {
        if self.descriptor.check().is_err() {
            return std::mem::forget(self);
        }
        // A child of `fork` shares the lock, and would keep it.
        flock(self.descriptor.0, libc::LOCK_UN);
    }
}

impl Descriptor {
    pub fn check(self) -> io::Result<()> {
        match identity(self.0) == self.1 {
            true => Ok(()),
            false => Err(io::Error::other("the program closed the capture's descriptor")),
        }
    }
}

fn identity(fd: RawFd) -> Option<(u64, u64)> {
    // SAFETY: it is plain data, which the call fills in.
    unsafe {
        let mut stat: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &mut stat) == 0).then_some((stat.st_dev, stat.st_ino))
    }
}

pub fn flock(fd: RawFd, operation: i32) -> bool {
    // SAFETY: it takes integers.
    unsafe { libc::flock(fd, operation) == 0 }
}

/// Waits for a pipe or a socket that does not block.
struct Patient(File);

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let mut ready =
                        libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
                    // SAFETY: it is given one entry.
                    unsafe { libc::poll(&mut ready, 1, 100) };
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// With its cause in the text, since that is all that a C program gets.
pub fn described(error: syscap_format::Error) -> io::Error {
    let cause =
        std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>());
    match cause {
        Some(cause) => io::Error::new(cause.kind(), format!("{error}: {cause}")),
        None => io::Error::other(error.to_string()),
    }
}
