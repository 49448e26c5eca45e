//! The shared-memory ring through which one thread sends capture frames to the recorder.
//!
//! The layout is that of Sysprof's collector: a page that starts with a [`Header`], then the body.
//! The producer owns the body from `tail` up to just before `head`, and the consumer owns the rest.
//! Each side advances only its own position, with a release store that pairs with the other side's
//! acquire load. This module computes the positions; its callers read and write the bytes.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// The environment variable that holds the descriptor of the socket on which a recorder hands out
/// rings, in Sysprof's protocol.
pub const CONTROL_FD_VARIABLE: &core::ffi::CStr = c"SYSPROF_CONTROL_FD";
/// The message with which a thread requests a ring on Sysprof's socket.
pub const RING_REQUEST: &[u8; 10] = b"CreatRing\0";

/// The environment variable that holds the recorder's address as `NAME:SECRET`. A thread creates
/// its own ring and sends it, with the secret, to the abstract socket `NAME`. So the thread never
/// waits for the recorder, and needs no inherited descriptor.
pub const RECORDER_VARIABLE: &core::ffi::CStr = c"SYSCAP_RECORDER";
/// The length of the secret in the recorder's address.
pub const SECRET_LEN: usize = 32;
/// The maximum length of a warning message. Instead of a ring, a preloaded library may send its
/// protocol id and the text of a warning after the secret; the limit covers both.
pub const MAX_WARNING_LEN: usize = 480;

/// A size that absorbs a thread's output at full speed while the recorder is off the CPU.
const LARGE_BODY_SIZE: u32 = 64 << 20;
const DEFAULT_BODY_SIZE: u32 = 4 << 20;

/// The body size for a new ring in a process that already has `open` rings. Only pages that are in
/// use take memory, but many threads at full speed could use them all.
pub const fn body_size(open: usize) -> u32 {
    if open < 4 { LARGE_BODY_SIZE } else { DEFAULT_BODY_SIZE }
}

/// The start of a ring's first page. The client can write to all of it, so the recorder must not
/// trust it.
#[repr(C)]
#[derive(Default)]
pub struct Header {
    /// Where the consumer reads next.
    pub head: AtomicU32,
    /// Where the producer writes next.
    pub tail: AtomicU32,
    /// The offset of the body, which is the size of a page.
    pub offset: AtomicU32,
    /// The size of the body.
    pub size: AtomicU32,
    /// The protocol id, such as [`Header::SYSCAP`]. Sysprof's header ends before this field, so the
    /// fields below are valid only if this is one of syscap's ids.
    pub protocol: AtomicU32,
    /// The id of the thread that writes to the ring.
    pub tid: AtomicU32,
    /// An id that is the same in all rings that share counter ids: the rings of one process, until
    /// it forks or execs.
    pub program_id: AtomicU64,
    /// The number of events that the thread could not send. It is in shared memory, so that it
    /// survives if the process is killed.
    pub dropped: AtomicU64,
    /// A value that the recorder changes several times a second in the heap library's rings, to
    /// show that it is still running.
    pub heartbeat: AtomicU32,
    /// A flag that the recorder sets to 1 when it rejects the ring, or permanently stops reading
    /// it.
    pub is_closed: AtomicU32,
}

impl Header {
    /// The protocol of a ring of marks, logs and counters from syscap's client library.
    pub const SYSCAP: u32 = u32::from_le_bytes(*b"sc\x00\x01");
    /// The protocol of a ring of the preloaded [signal sampler](crate::agent).
    pub const SAMPLER: u32 = u32::from_le_bytes(*b"sc\x00\x02");
    /// The protocol of a ring of the self-profiler, which sends the same messages as
    /// [`SAMPLER`](Self::SAMPLER).
    pub const SELF_PROFILER: u32 = u32::from_le_bytes(*b"sc\x00\x03");
    /// The protocol of a ring of the [heap library](crate::heap), which holds records instead of
    /// capture frames.
    pub const HEAP: u32 = u32::from_le_bytes(*b"sc\x00\x04");
    /// The protocol of an empty ring in which the heap library only counts
    /// [`dropped`](Self::dropped) events.
    pub const HEAP_LOSSES: u32 = u32::from_le_bytes(*b"sc\x00\x05");

    /// Whether `protocol` is one of syscap's protocols that carry capture frames.
    pub const fn is_syscap_frame_protocol(protocol: u32) -> bool {
        matches!(protocol, Self::SYSCAP | Self::SAMPLER | Self::SELF_PROFILER)
    }
}

/// An atomic position in the ring. This is a trait so that tests can substitute the model checker's
/// atomic type.
pub trait Position {
    /// Loads the position, like [`AtomicU32::load`].
    fn load(&self, order: Ordering) -> u32;
    /// Stores the position, like [`AtomicU32::store`].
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

/// The writing side of a ring.
#[derive(Clone, Copy)]
pub struct Producer {
    size: u32,
    tail: u32,
    /// The number of bytes that are known to be free. Until they are used up, the producer does not
    /// touch the consumer's cache line.
    free: u32,
}

impl Producer {
    /// Creates the producer of an empty body of `size` bytes, which must be below 2 GiB.
    pub const fn new(size: u32) -> Self {
        Self { size, tail: 0, free: 0 }
    }

    /// The number of bytes that the consumer has not released, or `None` if `head` is invalid.
    #[inline]
    pub fn used(&self, head: &impl Position) -> Option<u32> {
        distance(head.load(Ordering::Acquire), self.tail, self.size)
    }

    /// Returns the offset at which `len` bytes may be written, or `None` if they do not fit. The
    /// bytes may extend past the end of the body.
    #[inline]
    pub fn reserve(&mut self, head: &impl Position, len: u32) -> Option<u32> {
        if self.free < len {
            // A ring that was full to the last byte would look empty.
            self.free = self.size - self.used(head)? - 1;
        }
        (len <= self.free).then_some(self.tail)
    }

    /// Publishes the first `len` of the reserved bytes to the consumer.
    #[inline]
    pub fn commit(&mut self, tail: &impl Position, len: u32) {
        self.free -= len;
        self.tail = advance(self.tail, len, self.size);
        tail.store(self.tail, Ordering::Release);
    }
}

/// The reading side of a ring. It keeps its own position, so it need not trust the header.
pub struct Consumer {
    size: u32,
    /// The offset of the next unread byte.
    next: u32,
    /// The position that was last published to the producer. The bytes from here to `next` have
    /// been read but not released.
    head: u32,
}

impl Consumer {
    /// Creates the consumer of an empty body of `size` bytes, which must be below 2 GiB.
    pub const fn new(size: u32) -> Self {
        Self { size, next: 0, head: 0 }
    }

    /// The offset and length of the unread bytes, or `None` if `tail` is invalid.
    pub fn unread(&self, tail: &impl Position) -> Option<(u32, u32)> {
        let filled = distance(self.head, tail.load(Ordering::Acquire), self.size)?;
        Some((self.next, filled.checked_sub(self.unreleased().1)?))
    }

    /// Marks `len` unread bytes as read.
    pub fn consume(&mut self, len: u32) {
        self.next = advance(self.next, len, self.size);
    }

    /// The offset and length of the bytes that have been read but not released.
    pub fn unreleased(&self) -> (u32, u32) {
        (self.head, distance(self.head, self.next, self.size).unwrap_or(0))
    }

    /// Returns all bytes that have been read to the producer.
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
