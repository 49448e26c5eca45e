//! The checked access to memory that all walkers use.

/// The memory of the process whose frames are walked. Any address may be invalid.
pub trait ProcessMemory {
    /// Fills `buffer` from `address`, or returns `None` if any of those bytes cannot be read. The memory
    /// must be the walked thread's own, or an object that its frames keep alive.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// Like [`read`](Self::read), for memory that another thread may unmap at any moment. This is slower
    /// inside the process.
    fn read_shared(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.read(address, buffer)
    }

    /// Reads `N` bytes at `offset` within the structure at `base`.
    #[inline]
    fn bytes<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(base.checked_add(offset)?, &mut bytes)?;
        Some(bytes)
    }

    /// Reads a pointer or another 64-bit field.
    #[inline]
    fn u64(&self, base: u64, offset: u64) -> Option<u64> {
        self.bytes(base, offset).map(u64::from_ne_bytes)
    }

    /// Reads a 32-bit field.
    #[inline]
    fn u32(&self, base: u64, offset: u64) -> Option<u32> {
        self.bytes(base, offset).map(u32::from_ne_bytes)
    }

    /// Reads an 8-bit field.
    #[inline]
    fn u8(&self, base: u64, offset: u64) -> Option<u8> {
        self.bytes(base, offset).map(u8::from_ne_bytes)
    }
}

/// Makes every read a [`read_shared`](ProcessMemory::read_shared). Walkers search for a thread's state
/// through this, because a search follows pointers to anything.
pub(super) struct Shared<'a, M>(pub &'a M);

impl<M: ProcessMemory> ProcessMemory for Shared<'_, M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.0.read_shared(address, buffer)
    }
}

/// The bytes of a range of memory, which are read in blocks. They end early at unreadable memory.
pub(super) struct ByteStream<'a, M> {
    memory: &'a M,
    next_block: u64,
    end: u64,
    block: [u8; BLOCK_LEN],
    position: usize,
    len: usize,
}

const BLOCK_LEN: usize = 128;

impl<'a, M: ProcessMemory> ByteStream<'a, M> {
    pub fn new(memory: &'a M, start: u64, len: u64) -> Self {
        let end = start.saturating_add(len);
        Self { memory, next_block: start, end, block: [0; BLOCK_LEN], position: 0, len: 0 }
    }

    fn refill(&mut self) -> Option<()> {
        let len = (self.end - self.next_block).min(BLOCK_LEN as u64);
        let block = self.block.get_mut(..len as usize).filter(|block| !block.is_empty())?;
        self.memory.read(self.next_block, block)?;
        self.next_block += len;
        self.position = 0;
        self.len = len as usize;
        Some(())
    }
}

impl<M: ProcessMemory> Iterator for ByteStream<'_, M> {
    type Item = u8;

    #[inline]
    fn next(&mut self) -> Option<u8> {
        if self.position == self.len {
            self.refill()?;
        }
        self.position += 1;
        self.block.get(self.position - 1).copied()
    }
}
