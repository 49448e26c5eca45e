//! The memory of other processes, as the unwinder and the script walkers read it.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use syscap_format::{Pid, Tid};
use syscap_rt::script::ProcessMemory;
use syscap_rt::unwind::Memory;

/// A copy of the top of a stack.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// The address of the first byte.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}

/// The memory of another process, which is read without stopping it.
///
/// A walk moves up the stack, so this keeps one window of memory, and extends it as the walk goes on.
pub struct RemoteMemory {
    pid: Pid,
    /// Any live thread of the process. The main thread gives no access once it has exited.
    tid: Tid,
    read_ahead: usize,
    window: RefCell<Window>,
    read_count: Cell<u32>,
}

#[derive(Default)]
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn word(&self, address: u64) -> Option<u64> {
        StackCopy { start: self.start, bytes: &self.bytes }.word(address)
    }
}

impl RemoteMemory {
    const MAX_WINDOW_BYTES: usize = 8 << 20;
    const ALIGNMENT: usize = 4096;

    /// Each read fetches about `read_ahead` bytes.
    pub fn new(pid: Pid, tid: Tid, read_ahead: usize) -> Self {
        Self { pid, tid, read_ahead, window: RefCell::default(), read_count: Cell::new(0) }
    }

    /// How often the process itself has been read so far.
    pub fn read_count(&self) -> u32 {
        self.read_count.get()
    }

    /// Reads a word from the process itself, and not from the window.
    pub fn fresh_word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(address, &mut word) == word.len()).then(|| u64::from_ne_bytes(word))
    }

    fn extend(&self, Window { start, bytes }: &mut Window) {
        let len = bytes.len();
        bytes.resize(len + self.read_ahead + Self::ALIGNMENT, 0);
        let count = self.read(*start + len as u64, &mut bytes[len..]);
        bytes.truncate(len + count);
    }

    /// Returns how many bytes were read. The count is short where the memory ends or is protected.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.read_count.set(self.read_count.get() + 1);
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
        // SAFETY: `local` is exactly `buffer`, and `remote` is never dereferenced in this process.
        let count = unsafe { libc::process_vm_readv(self.tid.0, &local, 1, &remote, 1, 0) };
        if let Ok(count) = usize::try_from(count) {
            return count;
        }
        // The seccomp filters of containers often deny that call, and leave the slower file open.
        if !matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EPERM | libc::ENOSYS)) {
            return 0;
        }
        let file = File::open(format!("/proc/{}/task/{}/mem", self.pid, self.tid));
        file.and_then(|file| file.read_at(buffer, address)).unwrap_or(0)
    }
}

impl Memory for RemoteMemory {
    fn word(&self, address: u64) -> Option<u64> {
        let window = &mut *self.window.borrow_mut();
        if let Some(word) = window.word(address) {
            return Some(word);
        }
        let end = window.start + window.bytes.len() as u64;
        if (window.start..end.saturating_add(self.read_ahead as u64)).contains(&address) {
            if window.bytes.len() >= Self::MAX_WINDOW_BYTES {
                return None;
            }
            self.extend(window);
        }
        window.word(address).or_else(|| {
            // A frame may be huge, and a signal handler's caller may be on another stack.
            let start = address & !(Self::ALIGNMENT as u64 - 1);
            let mut other = Window { start, bytes: Vec::new() };
            self.extend(&mut other);
            let word = other.word(address)?;
            *window = other;
            Some(word)
        })
    }
}

/// The memory of another process, for one walk that jumps between objects. Each block is read once.
pub struct PagedMemory {
    memory: RemoteMemory,
    stack: Window,
    /// The blocks by their numbers. An unreadable block is empty.
    blocks: RefCell<HashMap<u64, Vec<u8>>>,
}

impl PagedMemory {
    const BLOCK_BYTES: u64 = 2048;

    pub fn new(pid: Pid, tid: Tid) -> Self {
        Self {
            memory: RemoteMemory::new(pid, tid, 0),
            stack: Window::default(),
            blocks: RefCell::default(),
        }
    }

    /// Also copies up to `max_len` bytes of the stack at `sp`, in one read.
    pub fn with_stack(pid: Pid, tid: Tid, sp: u64, max_len: usize) -> Self {
        let memory = RemoteMemory::new(pid, tid, max_len);
        let mut stack = Window { start: sp, bytes: Vec::new() };
        memory.extend(&mut stack);
        Self { memory, stack, blocks: RefCell::default() }
    }

    pub fn into_stack(self) -> Vec<u8> {
        self.stack.bytes
    }
}

impl ProcessMemory for PagedMemory {
    fn read(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        let on_stack = self.stack.bytes.get(address.wrapping_sub(self.stack.start) as usize..);
        if let Some(bytes) = on_stack.and_then(|bytes| bytes.get(..buffer.len())) {
            buffer.copy_from_slice(bytes);
            return Some(());
        }
        let blocks = &mut *self.blocks.borrow_mut();
        while !buffer.is_empty() {
            let block = blocks.entry(address / Self::BLOCK_BYTES).or_insert_with_key(|number| {
                let mut block = vec![0; Self::BLOCK_BYTES as usize];
                let count = self.memory.read(number * Self::BLOCK_BYTES, &mut block);
                block.truncate(count);
                block
            });
            let mut bytes = block.get((address % Self::BLOCK_BYTES) as usize..)?;
            let count = bytes.read(buffer).ok().filter(|&count| count > 0)?;
            address += count as u64;
            buffer = &mut buffer[count..];
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_found_in_any_order_and_unmapped_ones_are_not() {
        let words: Vec<u64> = (0..100_000).collect();
        let pid = Pid(std::process::id() as i32);
        let memory = RemoteMemory::new(pid, pid.into(), 8 << 10);
        for index in [0, 1, 1500, 2500, 99_999, 7] {
            assert_eq!(memory.word(&raw const words[index] as u64), Some(index as u64));
        }
        assert_eq!(memory.fresh_word(&raw const words[3] as u64), Some(3));
        assert_eq!(memory.word(8), None);

        // A read that fails keeps the window.
        let read_count = memory.read_count();
        assert_eq!(memory.word(&raw const words[7] as u64), Some(7));
        assert_eq!(memory.read_count(), read_count);
    }
}
