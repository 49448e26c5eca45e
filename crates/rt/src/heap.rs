//! The protocol between the preloaded heap library and its recorder. Both come from the same build,
//! so the protocol need not be stable.
//!
//! A ring is used by one thread at a time, and has its own stack ids. An allocation is timestamped
//! and sent after the allocator returns, and a free before the allocator is called. So timestamps
//! order all events for one address, and an event is in its ring before any event that it causes is
//! timestamped.

/// The environment variable that holds the mean number of bytes between sampled allocations, or 0
/// to record all of them.
pub const INTERVAL_VARIABLE: &core::ffi::CStr = c"SYSCAP_HEAP_INTERVAL";
/// The environment variable that holds the address of the recorder that preloaded the library, in
/// the format of [`RECORDER_VARIABLE`](crate::ring::RECORDER_VARIABLE).
pub const RECORDER_VARIABLE: &core::ffi::CStr = c"SYSCAP_HEAP_RECORDER";

/// The marker that is added as the innermost address to the stack of an anonymous mapping.
pub const MMAP_MARKER: u64 = crate::event::TRUNCATED + 3;

/// The kinds of [`Record`].
pub mod tag {
    /// The following records come from thread `id`.
    pub const THREAD: u32 = 1;
    /// Defines the next stack id, counting from 1: stack `id`, plus one inner frame at `address`.
    pub const STACK: u32 = 2;
    /// All earlier stack ids and mappings are invalid from here on.
    pub const RESET: u32 = 3;
    /// A capture frame of `size` bytes follows, which describes a mapping or names a script frame.
    pub const CAPTURE_FRAME: u32 = 4;
    /// Stack `id` allocated a block.
    pub const ALLOCATED: u32 = 5;
    /// A block is about to be freed.
    pub const FREED: u32 = 6;
    /// A block is about to be passed to `realloc`.
    pub const REALLOCATING: u32 = 7;
    /// The thread's last `realloc` failed, so the old block is still live.
    pub const REALLOC_FAILED: u32 = 8;
    /// Stack `id` mapped anonymous memory.
    pub const MAPPED: u32 = 9;
    /// Memory of any kind is about to be unmapped.
    pub const UNMAPPED: u32 = 10;
    /// `mremap` succeeded. This counts as `MAPPED` if the memory that the thread last unmapped was
    /// anonymous.
    pub const REMAPPED: u32 = 11;
    /// The thread's last unmapping failed, so the memory is still mapped.
    pub const UNMAP_FAILED: u32 = 12;
}

/// One fixed-size message in a heap ring.
#[derive(Clone, Copy, Default)]
pub struct Record {
    /// The kind of record: one of the constants in [`tag`].
    pub tag: u32,
    /// A thread id or a stack id, depending on the tag.
    pub id: u32,
    /// The timestamp, or 0 if the record need not be ordered against other rings.
    pub time: i64,
    /// The address of the block, or a stack's return address.
    pub address: u64,
    /// The size in bytes.
    pub size: u64,
}

impl Record {
    /// The encoded length of a record.
    pub const LEN: usize = 32;

    /// Encodes the record at the start of `buffer`.
    #[inline(always)]
    pub fn write(self, buffer: &mut [u8]) {
        let words = [
            u64::from(self.id) << 32 | u64::from(self.tag),
            self.time as u64,
            self.address,
            self.size,
        ];
        if let Some(target) = buffer.as_chunks_mut().0.first_chunk_mut() {
            *target = words.map(u64::to_ne_bytes);
        }
    }

    /// Decodes the record at the start of `bytes`.
    #[inline(always)]
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let [first, time, address, size] =
            bytes.as_chunks().0.first_chunk()?.map(u64::from_ne_bytes);
        Some(Self { tag: first as u32, id: (first >> 32) as u32, time: time as i64, address, size })
    }
}
