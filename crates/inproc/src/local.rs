//! Rings that are read within the same process, by the self-profiler.
//!
//! The reader has its own mapping of each ring, so either side may unmap the ring first.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use syscap_rt::ring::{Consumer, Header};

use crate::link::{self, Failure};
use crate::process_state::PROCESS;
use crate::ring::Ring;
use crate::sys::portable_call;

/// The sampling periods that were lost by threads that never got a ring.
pub static UNSENT_PERIODS: AtomicU64 = AtomicU64::new(0);

/// A node in the list of rings that the reader has not taken yet. The node is stored in the unused
/// part of its ring's first page.
struct PendingRing {
    next: *mut PendingRing,
    view: Ring,
}

/// Creates a ring for thread `tid`, and queues it for the reader. This is safe in a signal handler.
pub fn open_ring(tid: i32, size: u32, protocol: u32) -> Result<Ring, Failure> {
    const NODE_OFFSET: usize = 2048;
    let (file, ring) = link::create_ring(tid, size, protocol)?;
    let view = Ring::map(&file, ring.size()).ok_or(Failure::Temporary)?;
    view.mapping().exclude_from_fork();
    let node = view.mapping().start().wrapping_add(NODE_OFFSET).cast::<PendingRing>();
    // SAFETY: the node is aligned and lies within the page, and no other thread sees it until it is
    // in the list.
    unsafe {
        node.write(PendingRing { next: PROCESS.pending_rings.load(Relaxed).cast(), view });
        while let Err(first) = PROCESS.pending_rings.compare_exchange(
            (*node).next.cast(),
            node.cast(),
            Release,
            Relaxed,
        ) {
            (*node).next = first.cast();
        }
    }
    Ok(ring)
}

/// Takes the rings that were opened since the last call, newest first. The caller must exhaust the
/// iterator, or the remaining rings leak.
pub fn take_new_rings() -> impl Iterator<Item = LocalReader> {
    let mut node = PROCESS.pending_rings.swap(core::ptr::null_mut(), Acquire).cast::<PendingRing>();
    core::iter::from_fn(move || {
        // SAFETY: each node is initialised before it is put in the list, and is taken off the list
        // once.
        let PendingRing { next, view } = (!node.is_null()).then(|| unsafe { node.read() })?;
        node = next;
        Some(LocalReader { consumer: Consumer::new(view.size()), view })
    })
}

/// The reading side of a ring.
pub struct LocalReader {
    view: Ring,
    consumer: Consumer,
}

impl LocalReader {
    pub fn header(&self) -> &Header {
        self.view.header()
    }

    /// Passes the unread capture frames to `read`, and then releases their space to the writer.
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

impl Drop for LocalReader {
    /// Frees the ring's pages. Unmapping would not free them, because the writing thread keeps its
    /// mapping until its next event, which may never come.
    fn drop(&mut self) {
        let body = self.view.body();
        let len = self.view.size();
        // SAFETY: the pages belong to the ring, and nothing reads them any more.
        let _ = unsafe { portable_call!(SYS_madvise, madvise(body, len, libc::MADV_REMOVE)) };
    }
}
