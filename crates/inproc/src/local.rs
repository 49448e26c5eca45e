//! Rings whose reader is in the same process: the profiler that the program started itself.
//!
//! The reader has a mapping of its own, so either side may go first.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use syscap_rt::ring::{Consumer, Header};

use crate::link::{self, Failure};
use crate::process::PROCESS;
use crate::ring::Ring;
use crate::sys::portable_call;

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
    let view = Ring::map(&file, ring.size()).ok_or(Failure::ForNow)?;
    view.mapping().keep_from_children();
    let node = view.mapping().start().wrapping_add(NODE).cast::<Posted>();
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

/// Takes the rings that were posted since the last call, newest first. The caller must use them all.
pub fn arrivals() -> impl Iterator<Item = Inbox> {
    let mut node = PROCESS.posted.swap(core::ptr::null_mut(), Acquire);
    core::iter::from_fn(move || {
        // SAFETY: each node is whole before it is listed, and is taken off the list once.
        let Posted { next, view } = (!node.is_null()).then(|| unsafe { node.read() })?;
        node = next;
        Some(Inbox { consumer: Consumer::new(view.size()), view })
    })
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
            unsafe { core::slice::from_raw_parts(self.view.body().add(at as usize), len as usize) };
        let result = read(frames);
        self.consumer.consume(len);
        self.consumer.release(&self.view.header().head);
        result
    }
}

impl Drop for Inbox {
    /// The writing thread keeps its mapping until its next event, which may never come.
    fn drop(&mut self) {
        let (body, len) = (self.view.body(), self.view.size());
        // SAFETY: the pages are the ring's, and no one reads them any more.
        let _ = unsafe { portable_call!(SYS_madvise, madvise(body, len, libc::MADV_REMOVE)) };
    }
}
