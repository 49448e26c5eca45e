//! The shared-memory ring through which one thread sends frames to the recorder.
//!
//! The layout is that of Sysprof's collector: a page that starts with a [`Header`], then the body.
//! The producer owns the body from `tail` up to just before `head`, and the consumer owns the rest.
//! Each moves only its own position, with a release that the other's acquire pairs with. This module
//! is that arithmetic; the callers touch the bytes.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// Names the socket on which a recorder that follows Sysprof's protocol hands out rings.
pub const CONTROL_FD: &core::ffi::CStr = c"SYSPROF_CONTROL_FD";
/// What a thread sends there to get one.
pub const REQUEST: &[u8; 10] = b"CreatRing\0";

/// Holds `NAME:SECRET`. A thread makes its own ring and sends it, with the secret, to the abstract
/// socket of that name. So it waits for nothing, and needs no inherited descriptor.
pub const RECORDER: &core::ffi::CStr = c"SYSCAP_RECORDER";
/// The length of that secret.
pub const SECRET_LEN: usize = 32;
/// In place of a ring, a preloaded library may send its dialect and the text of a warning after the
/// secret. Together those take at most this many bytes.
pub const MAX_WARNING: usize = 480;

/// A ring that takes a flat-out thread's frames while the recorder is off the CPU.
const LARGE_BODY: u32 = 64 << 20;
const USUAL_BODY: u32 = 4 << 20;

/// The size for a ring, when `open` others exist. Only pages that are in use take memory, but many
/// threads at full speed could use them all.
pub const fn body_size(open: usize) -> u32 {
    if open < 4 { LARGE_BODY } else { USUAL_BODY }
}

/// The start of a ring's first page. All of it is the client's to corrupt.
#[repr(C)]
#[derive(Default)]
pub struct Header {
    /// Where the consumer reads next.
    pub head: AtomicU32,
    /// Where the producer writes next.
    pub tail: AtomicU32,
    /// Where the body starts: the size of a page.
    pub offset: AtomicU32,
    /// The size of the body.
    pub size: AtomicU32,
    /// Sysprof has nothing past here. This is [`Header::SYSCAP`] if what follows is filled in.
    pub dialect: AtomicU32,
    /// The thread that writes.
    pub tid: AtomicU32,
    /// The same in all rings that share counter ids: those of one process, until it forks or execs.
    pub program: AtomicU64,
    /// How many events the thread could not send. It is here so that it survives a kill.
    pub dropped: AtomicU64,
    /// The recorder changes this several times a second in a heap library's ring, as long as it runs.
    pub heartbeat: AtomicU32,
    /// The recorder sets this to 1 when it refuses the ring, or stops reading it for good.
    pub is_closed: AtomicU32,
}

impl Header {
    /// See [`dialect`](Self::dialect).
    pub const SYSCAP: u32 = u32::from_le_bytes(*b"sc\x00\x01");
    /// As [`SYSCAP`](Self::SYSCAP), for a ring of the [preloaded sampler's](crate::agent).
    pub const SAMPLER: u32 = u32::from_le_bytes(*b"sc\x00\x02");
    /// As [`SAMPLER`](Self::SAMPLER), for a ring of a profiler that the program started itself.
    pub const PROFILER: u32 = u32::from_le_bytes(*b"sc\x00\x03");
    /// For a ring of the [heap library's](crate::heap), which holds no frames.
    pub const HEAP: u32 = u32::from_le_bytes(*b"sc\x00\x04");
    /// For a ring in which the heap library only counts what it [`dropped`](Self::dropped).
    pub const HEAP_LOSSES: u32 = u32::from_le_bytes(*b"sc\x00\x05");

    /// Whether `dialect` is one of syscap's for a ring of frames.
    pub const fn is_ours(dialect: u32) -> bool {
        matches!(dialect, Self::SYSCAP | Self::SAMPLER | Self::PROFILER)
    }
}

/// An atomic position. The model checker has its own type for one.
pub trait Position {
    /// As [`AtomicU32::load`].
    fn load(&self, order: Ordering) -> u32;
    /// As [`AtomicU32::store`].
    fn store(&self, value: u32, order: Ordering);
}

impl Position for AtomicU32 {
    #[inline]
    fn load(&self, order: Ordering) -> u32 {
        self.load(order)
    }

    #[inline]
    fn store(&self, value: u32, order: Ordering) {
        self.store(value, order);
    }
}

/// The writing side.
#[derive(Clone, Copy)]
pub struct Producer {
    size: u32,
    tail: u32,
    /// Bytes known to be free. Until they are used up, the consumer's cache line is left alone.
    free: u32,
}

impl Producer {
    /// For an empty body of `size` bytes, which is below 2 GiB.
    pub const fn new(size: u32) -> Self {
        Self { size, tail: 0, free: 0 }
    }

    /// How many bytes the consumer has not given back. `None` if `head` makes no sense.
    #[inline]
    pub fn used(&self, head: &impl Position) -> Option<u32> {
        distance(head.load(Ordering::Acquire), self.tail, self.size)
    }

    /// Where `len` bytes may be written, if there is room. They may run on past the body's end.
    #[inline]
    pub fn reserve(&mut self, head: &impl Position, len: u32) -> Option<u32> {
        if self.free < len {
            // A ring that was full to the last byte would look empty.
            self.free = self.size - self.used(head)? - 1;
        }
        (len <= self.free).then_some(self.tail)
    }

    /// Hands over the first `len` of the bytes that were reserved.
    #[inline]
    pub fn commit(&mut self, tail: &impl Position, len: u32) {
        self.free -= len;
        self.tail = advance(self.tail, len, self.size);
        tail.store(self.tail, Ordering::Release);
    }
}

/// The reading side. It keeps its own position, and so trusts nothing in the header.
pub struct Consumer {
    size: u32,
    /// Where it reads next.
    next: u32,
    /// What the producer has been told; the bytes from here to `next` are read but held back.
    head: u32,
}

impl Consumer {
    /// For an empty body of `size` bytes, which is below 2 GiB.
    pub const fn new(size: u32) -> Self {
        Self { size, next: 0, head: 0 }
    }

    /// Where the unread bytes start, and how many there are. `None` if `tail` makes no sense.
    pub fn unread(&self, tail: &impl Position) -> Option<(u32, u32)> {
        let filled = distance(self.head, tail.load(Ordering::Acquire), self.size)?;
        Some((self.next, filled.checked_sub(self.held().1)?))
    }

    /// Marks `len` unread bytes as read.
    pub fn consume(&mut self, len: u32) {
        self.next = advance(self.next, len, self.size);
    }

    /// Where the bytes that are read but not released start, and how many there are.
    pub fn held(&self) -> (u32, u32) {
        (self.head, distance(self.head, self.next, self.size).unwrap_or(0))
    }

    /// Gives all that is read back to the producer.
    pub fn release(&mut self, head: &impl Position) {
        self.head = self.next;
        head.store(self.head, Ordering::Release);
    }
}

#[inline]
fn advance(position: u32, by: u32, size: u32) -> u32 {
    (position + by).checked_sub(size).unwrap_or(position + by)
}

#[inline]
fn distance(from: u32, to: u32, size: u32) -> Option<u32> {
    (from < size && to < size).then(|| to.checked_sub(from).unwrap_or_else(|| to + size - from))
}
