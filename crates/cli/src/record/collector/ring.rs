//! A client's ring, mapped for reading. The client can write to any of it at any time.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, FlockOperation, MemfdFlags, SealFlags, flock};
use rustix::param::page_size;
use syscap_rt::ring::{Consumer, Header, body_size};

/// What is read is given back to the client in pieces of this size.
const PIECE: u32 = 256 << 10;
/// A client that takes longer than this over a piece has its pages freed behind it. It can afford
/// the page faults, and its ring then takes little memory however long it runs.
const SLOW: Duration = Duration::from_millis(25);
/// Sysprof's client wants room for its largest frame before it writes any.
const NEARLY_FULL: u32 = 8 << 10;

static MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);

pub struct Ring {
    file: File,
    map: MmapRaw,
    size: u32,
    consumer: Consumer,
    /// Whether the client's side holds a lock, which lasts as long as any process maps the ring.
    is_locked: bool,
    last_release: Instant,
}

impl Ring {
    /// A new ring, and the descriptor to give to the client.
    pub fn create(open_rings: usize) -> io::Result<(Self, OwnedFd)> {
        let fd = rustix::fs::memfd_create(
            "syscap-ring",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        // Sysprof's client does not count what it drops, so it gets more room than syscap's takes.
        let size = 2 * body_size(open_rings);
        rustix::fs::ftruncate(&fd, page_size() as u64 + u64::from(size))?;
        rustix::fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let ring = Self::adopt(&fd)?;
        ring.header().offset.store(page_size() as u32, Relaxed);
        ring.header().size.store(size, Relaxed);
        Ok((ring, fd))
    }

    /// Maps the file that the client has, or will get, as `theirs`.
    pub fn adopt(theirs: &OwnedFd) -> io::Result<Self> {
        // Otherwise the client could take pages away under the recorder.
        if !rustix::fs::fcntl_get_seals(theirs)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("its size is not sealed"));
        }
        let reopened = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/self/fd/{}", theirs.as_raw_fd()));
        let is_locked =
            reopened.is_ok() && flock(theirs, FlockOperation::NonBlockingLockShared).is_ok();
        let file = reopened.or_else(|_| theirs.try_clone().map(File::from))?;
        let map = MmapRaw::map_raw(&file)?;
        let size = map.len().saturating_sub(page_size());
        if size == 0 || size > 2 * body_size(0) as usize || !size.is_multiple_of(page_size()) {
            return Err(io::Error::other("it has no usable size"));
        }
        MAPPED_BYTES.fetch_add(map.len() as u64, Relaxed);
        let size = size as u32;
        Ok(Self {
            file,
            map,
            size,
            consumer: Consumer::new(size),
            is_locked,
            last_release: Instant::now(),
        })
    }

    /// Tells the client of a ring that no one will read it, so that it does not wait for room.
    pub fn refuse(theirs: OwnedFd) {
        // If even this fails, the client gives up when it sees no heartbeat.
        let _ =
            File::from(theirs).write_at(&1u32.to_ne_bytes(), offset_of!(Header, is_closed) as u64);
    }

    /// The address space that all rings take in this process.
    pub fn mapped_bytes() -> u64 {
        MAPPED_BYTES.load(Relaxed)
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the first page is mapped while `self` lives, and the header is all atomics.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// How many bytes wait.
    pub fn unread(&self) -> usize {
        self.consumer.unread(&self.header().tail).map_or(0, |(_, len)| len as usize)
    }

    pub fn is_corrupt(&self) -> bool {
        self.consumer.unread(&self.header().tail).is_none()
    }

    pub fn is_nearly_full(&self) -> bool {
        self.unread() as u32 + self.consumer.held().1 + NEARLY_FULL > self.size
    }

    /// Whether every process that had the ring has ended, run another program or unmapped it.
    pub fn is_abandoned(&self) -> bool {
        self.is_locked && flock(&self.file, FlockOperation::NonBlockingLockExclusive).is_ok()
    }

    /// Adds the next `len` bytes that are unread.
    pub fn append_to(&self, len: usize, bytes: &mut Vec<u8>) {
        let (held_from, held) = self.consumer.held();
        bytes.reserve(len);
        for (at, len) in self.pieces((held_from + held) % self.size, len as u32) {
            // SAFETY: each piece lies within the body, and the vector has room for both. No reference
            // to the ring is made, so a client that writes there meanwhile only garbles the copy.
            unsafe {
                let end = bytes.as_mut_ptr().add(bytes.len());
                self.map.as_ptr().add(page_size() + at).copy_to_nonoverlapping(end, len);
                bytes.set_len(bytes.len() + len);
            }
        }
    }

    pub fn consume(&mut self, len: usize) {
        self.consumer.consume(len as u32);
        let (start, held) = self.consumer.held();
        if held < PIECE.min(self.size / 8) {
            return;
        }
        if self.last_release.elapsed() > SLOW {
            for (at, len) in self.pieces(start, held) {
                // Failing only leaves the memory in use.
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let _ =
                    rustix::fs::fallocate(&self.file, punch, (page_size() + at) as u64, len as u64);
            }
        }
        self.last_release = Instant::now();
        // SAFETY: as in `header`, which would borrow the consumer too.
        self.consumer.release(&unsafe { &*self.map.as_ptr().cast::<Header>() }.head);
    }

    /// The offsets and lengths in the body of `len` bytes from `start`, before and after they wrap.
    fn pieces(&self, start: u32, len: u32) -> [(usize, usize); 2] {
        let (len, to_end) = (len.min(self.size), self.size - start);
        [(start as usize, len.min(to_end) as usize), (0, len.saturating_sub(to_end) as usize)]
    }
}

impl AsRawFd for Ring {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.header().is_closed.store(1, Relaxed);
        MAPPED_BYTES.fetch_sub(self.map.len() as u64, Relaxed);
    }
}
