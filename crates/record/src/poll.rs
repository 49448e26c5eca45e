//! Waits for file descriptors to become readable.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

/// Waits until a descriptor is readable. Returns false only if `timeout` passed first.
pub fn wait_readable(descriptors: &[BorrowedFd<'_>], timeout: Duration) -> bool {
    let mut polled: Vec<_> = descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    rustix::event::poll(&mut polled, Timespec::try_from(timeout).ok().as_ref()) != Ok(0)
}
