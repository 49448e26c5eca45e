//! What the preloaded heap library says to its recorder. Both come from one build, so this is no
//! stable protocol.
//!
//! A ring serves one thread at a time, and numbers its own stacks. An allocation is stamped and sent
//! after the allocator returns, and a free before the allocator gets it. So time orders all events of
//! one address, and an event is in its ring before any that it leads to is stamped.

/// Holds the mean number of bytes between sampled allocations, or 0 for all.
pub const INTERVAL: &core::ffi::CStr = c"SYSCAP_HEAP_INTERVAL";
/// Holds what [`ring::RECORDER`](crate::ring::RECORDER) does, for the recorder that preloaded the library.
pub const RECORDER: &core::ffi::CStr = c"SYSCAP_HEAP_RECORDER";

/// The innermost address in the stack of an anonymous mapping.
pub const MAPPING: u64 = crate::event::TRUNCATED + 3;

/// What a [`Record`] tells.
pub mod tag {
    /// The thread `number` sends what follows.
    pub const THREAD: u32 = 1;
    /// The next stack, counted from 1, is the stack `number` with a call at `address` inside it.
    pub const STACK: u32 = 2;
    /// Stacks and maps start anew.
    pub const RESET: u32 = 3;
    /// A map frame of `size` bytes follows.
    pub const FRAME: u32 = 4;
    /// The stack `number` allocated a block.
    pub const ALLOCATED: u32 = 5;
    /// A block is about to be freed.
    pub const FREED: u32 = 6;
    /// A block is about to be given to `realloc`.
    pub const MOVED: u32 = 7;
    /// That failed, and the block stays.
    pub const KEPT: u32 = 8;
    /// The stack `number` mapped anonymous memory.
    pub const MAPPED: u32 = 9;
    /// Memory of any kind is about to be unmapped.
    pub const UNMAPPED: u32 = 10;
    /// As `MAPPED`, if what the thread last unmapped was anonymous.
    pub const REMAPPED: u32 = 11;
    /// The thread's last unmapping failed.
    pub const STILL_MAPPED: u32 = 12;
}

/// The unit of a ring.
#[derive(Clone, Copy, Default)]
pub struct Record {
    /// One of [`tag`].
    pub tag: u32,
    /// A thread or a stack.
    pub number: u32,
    /// 0 for one that needs no order with other rings.
    pub time: i64,
    /// Where the block or the call is.
    pub address: u64,
    /// In bytes.
    pub size: u64,
}

impl Record {
    /// Its length in a ring.
    pub const LEN: usize = 32;

    /// Writes it to the start of `room`.
    #[inline(always)]
    pub fn write(self, room: &mut [u8]) {
        let words = [
            u64::from(self.number) << 32 | u64::from(self.tag),
            self.time as u64,
            self.address,
            self.size,
        ];
        if let Some(places) = room.as_chunks_mut().0.first_chunk_mut() {
            *places = words.map(u64::to_ne_bytes);
        }
    }

    /// The one at the start of `bytes`.
    #[inline(always)]
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let [first, time, address, size] =
            bytes.as_chunks().0.first_chunk()?.map(u64::from_ne_bytes);
        Some(Self {
            tag: first as u32,
            number: (first >> 32) as u32,
            time: time as i64,
            address,
            size,
        })
    }
}
