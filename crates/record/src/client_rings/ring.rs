//! Reads the shared-memory ring of one client. The client can write to any part of the ring at any
//! time, so nothing in it is trusted.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, FlockOperation, MemfdFlags, SealFlags, flock};
use rustix::param::page_size;
use syscap_rt::ring::{Consumer, Header, body_size};

/// Space that has been read is released to the client in batches of this many bytes.
const RELEASE_BATCH_BYTES: u32 = 256 << 10;
/// If a client takes longer than this to fill a batch, the batch's pages are freed. Such a client
/// can afford the page faults, and its ring then takes little memory however long it runs.
const SLOW_CLIENT_INTERVAL: Duration = Duration::from_millis(25);
/// A ring with less free space than this is nearly full, because Sysprof's client writes nothing
/// unless its largest capture frame would fit.
const MIN_FREE_BYTES: u32 = 8 << 10;

static MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);

pub struct ClientRing {
    file: File,
    map: MmapRaw,
    size: u32,
    consumer: Consumer,
    /// Whether the client's open file holds a lock. The lock lasts as long as any client process
    /// maps the ring.
    is_locked: bool,
    last_release: Instant,
}

impl ClientRing {
    /// Creates a ring, and returns it with the descriptor to give to the client.
    pub fn create(open_rings: usize) -> io::Result<(Self, OwnedFd)> {
        let fd = rustix::fs::memfd_create(
            "syscap-ring",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        // Sysprof's client does not count what it drops, so its ring is twice as large as the one
        // that syscap's client makes.
        let size = 2 * body_size(open_rings);
        rustix::fs::ftruncate(&fd, page_size() as u64 + u64::from(size))?;
        rustix::fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let ring = Self::adopt(&fd)?;
        ring.header().offset.store(page_size() as u32, Relaxed);
        ring.header().size.store(size, Relaxed);
        Ok((ring, fd))
    }

    /// Maps the ring in `client_fd`, a descriptor that the client has or will get.
    pub fn adopt(client_fd: &OwnedFd) -> io::Result<Self> {
        // Without this seal, the client could shrink the file while the recorder reads it.
        if !rustix::fs::fcntl_get_seals(client_fd)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the ring's file is not sealed against shrinking"));
        }
        let reopened = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/self/fd/{}", client_fd.as_raw_fd()));
        let is_locked =
            reopened.is_ok() && flock(client_fd, FlockOperation::NonBlockingLockShared).is_ok();
        let file = reopened.or_else(|_| client_fd.try_clone().map(File::from))?;
        let map = MmapRaw::map_raw(&file)?;
        let size = map.len().saturating_sub(page_size());
        if size == 0 || size > 2 * body_size(0) as usize || !size.is_multiple_of(page_size()) {
            return Err(io::Error::other("the ring's file has an invalid size"));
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
    pub fn refuse(client_fd: OwnedFd) {
        // If even this fails, the client gives up when it sees no heartbeat.
        let _ = File::from(client_fd)
            .write_at(&1u32.to_ne_bytes(), offset_of!(Header, is_closed) as u64);
    }

    /// The address space that all rings take in this process.
    pub fn mapped_bytes() -> u64 {
        MAPPED_BYTES.load(Relaxed)
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the first page is mapped while `self` lives, and the header is all atomics.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// The number of bytes that the client has written and the recorder has not consumed.
    pub fn unread_len(&self) -> usize {
        self.consumer.unread(&self.header().tail).map_or(0, |(_, len)| len as usize)
    }

    pub fn is_corrupt(&self) -> bool {
        self.consumer.unread(&self.header().tail).is_none()
    }

    pub fn is_nearly_full(&self) -> bool {
        self.unread_len() as u32 + self.consumer.unreleased().1 + MIN_FREE_BYTES > self.size
    }

    /// Whether every process that had the ring has exited, executed another program or unmapped it.
    pub fn is_abandoned(&self) -> bool {
        self.is_locked && flock(&self.file, FlockOperation::NonBlockingLockExclusive).is_ok()
    }

    /// Appends the next `len` unread bytes to `bytes`, without consuming them.
    pub fn append_to(&self, len: usize, bytes: &mut Vec<u8>) {
        let (held_from, held) = self.consumer.unreleased();
        bytes.reserve(len);
        for (offset, len) in self.split_at_wrap((held_from + held) % self.size, len as u32) {
            // SAFETY: each range lies within the body, and the vector has room for both. No
            // reference to the ring is made, so a client that writes there meanwhile only garbles
            // the copy.
            unsafe {
                let end = bytes.as_mut_ptr().add(bytes.len());
                self.map.as_ptr().add(page_size() + offset).copy_to_nonoverlapping(end, len);
                bytes.set_len(bytes.len() + len);
            }
        }
    }

    /// Marks `len` bytes as read. Their space is released to the client once a batch has
    /// accumulated.
    pub fn consume(&mut self, len: usize) {
        self.consumer.consume(len as u32);
        let (start, held) = self.consumer.unreleased();
        if held < RELEASE_BATCH_BYTES.min(self.size / 8) {
            return;
        }
        if self.last_release.elapsed() > SLOW_CLIENT_INTERVAL {
            for (offset, len) in self.split_at_wrap(start, held) {
                // A failure only leaves the memory in use.
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let _ = rustix::fs::fallocate(
                    &self.file,
                    punch,
                    (page_size() + offset) as u64,
                    len as u64,
                );
            }
        }
        self.last_release = Instant::now();
        // SAFETY: the same as in `header`. That method cannot be used here, since it borrows all of
        // `self`.
        self.consumer.release(&unsafe { &*self.map.as_ptr().cast::<Header>() }.head);
    }

    /// Splits `len` bytes from `start` where the ring wraps around. Returns the offset in the body
    /// and the length of each half.
    fn split_at_wrap(&self, start: u32, len: u32) -> [(usize, usize); 2] {
        let len = len.min(self.size);
        let to_end = self.size - start;
        [(start as usize, len.min(to_end) as usize), (0, len.saturating_sub(to_end) as usize)]
    }
}

impl AsRawFd for ClientRing {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl Drop for ClientRing {
    fn drop(&mut self) {
        self.header().is_closed.store(1, Relaxed);
        MAPPED_BYTES.fetch_sub(self.map.len() as u64, Relaxed);
    }
}
