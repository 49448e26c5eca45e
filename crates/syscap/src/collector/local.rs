//! Rings whose reader is in the same process: the profiler that the program started itself.
//!
//! The reader has a mapping of its own, so either side may go first.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use syscap_rt::ring::{Consumer, Header};

use super::link::{self, Failure};
use super::process::PROCESS;
use super::ring::Ring;

/// Periods of threads that never got a ring for their samples.
pub static UNSENT_PERIODS: AtomicU64 = AtomicU64::new(0);

/// A list's node. It lies in the unused part of its ring's first page.
pub struct Posted {
    next: *mut Posted,
    view: Ring,
}

/// Makes a ring for the thread `tid`. It may be called in a signal handler.
pub fn post(tid: i32, size: u32, dialect: u32) -> Result<Ring, Failure> {
    const NODE: usize = 2048;
    let (file, ring) = link::create(tid, size, dialect)?;
    let view = Ring::map(file.as_fd(), ring.size()).ok_or(Failure::ForNow)?;
    view.keep_from_children();
    let node = view.first_page().wrapping_add(NODE).cast::<Posted>();
    // SAFETY: the node is aligned, lies within the page, and is no one else's until it is listed.
    unsafe {
        node.write(Posted { next: PROCESS.posted.load(Relaxed), view });
        while let Err(first) = PROCESS.posted.compare_exchange((*node).next, node, Release, Relaxed)
        {
            (*node).next = first;
        }
    }
    Ok(ring)
}

/// The rings that were posted since the last call, oldest first.
pub fn arrivals() -> Vec<Inbox> {
    let (mut node, mut inboxes) = (PROCESS.posted.swap(std::ptr::null_mut(), Acquire), Vec::new());
    while !node.is_null() {
        // SAFETY: each node is whole before it is listed, and is taken off the list once.
        let Posted { next, view } = unsafe { node.read() };
        inboxes.push(Inbox { consumer: Consumer::new(view.size()), view });
        node = next;
    }
    inboxes.reverse();
    inboxes
}

/// The reading side of a ring.
pub struct Inbox {
    view: Ring,
    consumer: Consumer,
}

impl Inbox {
    pub fn header(&self) -> &Header {
        self.view.header()
    }

    /// Shows `read` the frames that wait, and then gives their room back.
    pub fn read<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> T {
        let (at, len) = self.consumer.unread(&self.view.header().tail).unwrap_or_default();
        // SAFETY: the body is mapped twice in a row, and the writer leaves unread bytes alone.
        let frames =
            unsafe { std::slice::from_raw_parts(self.view.body().add(at as usize), len as usize) };
        let result = read(frames);
        self.consumer.consume(len);
        self.consumer.release(&self.view.header().head);
        result
    }
}

impl Drop for Inbox {
    /// The writing thread keeps its mapping until its next event, which may never come.
    fn drop(&mut self) {
        // SAFETY: the pages are the ring's, and no one reads them any more.
        unsafe {
            libc::madvise(self.view.body().cast(), self.view.size() as usize, libc::MADV_REMOVE)
        };
    }
}
