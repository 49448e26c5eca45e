//! Sends each mapping to a ring's reader, before the first address that lies inside it.

use core::ffi::CStr;
use core::ops::Range;

use syscap_rt::agent;
use syscap_rt::event::{self, Origin};
use syscap_rt::unwind::AddressSpace;

use super::{ElfSegment, LoadedCode};
use crate::loader::VDSO;
use crate::{call, sys};

const MAX_PATH: usize = 4096;

/// The mappings that have been sent through a ring, latest first, each with the version of its
/// code. Zeroed memory is a valid, empty value.
pub struct SentMappings([(Range<u64>, u32); 48]);

impl SentMappings {
    pub const EMPTY: Self = Self([const { (0..0, 0) }; 48]);
    /// The maximum length of the capture frame that describes a mapping.
    pub const MAX_FRAME_LEN: usize =
        agent::MAP_PATH_OFFSET + MAX_PATH + agent::MAX_MAP_TRAILER_BYTES;

    /// Sends the mapping that contains `address`, unless the reader already has it. `send` is given
    /// a function that encodes the capture frame and returns its length.
    ///
    /// Returns the range around `address` that needs no further mapping, or `None` if `send`
    /// failed.
    pub fn send_if_new(
        &mut self,
        code: &LoadedCode,
        address: u64,
        send: impl FnOnce(&dyn Fn(&mut [u8], Origin) -> usize) -> bool,
    ) -> Option<Range<u64>> {
        let version = code.key(address).body;
        if let Some((known, _)) =
            self.0.iter().find(|(range, sent)| range.contains(&address) && *sent == version)
        {
            return Some(known.clone());
        }
        // JIT code is in no file, so it has no mapping to send.
        let Some(segment) = code.segment(address) else { return Some(0..0) };
        let Range { start, end } = segment.addresses;
        let is_sent = send(&|buffer, origin| {
            let (len, inode) = write_path(
                &segment,
                &mut buffer[agent::MAP_PATH_OFFSET..agent::MAP_PATH_OFFSET + MAX_PATH],
            );
            agent::finish_map(
                buffer,
                origin,
                [start, end, segment.offset, inode],
                len,
                segment.build_id,
            )
        });
        if !is_sent {
            return None;
        }
        for (old, _) in &mut self.0 {
            if old.start < end && start < old.end {
                *old = 0..0;
            }
        }
        self.0.rotate_right(1);
        self.0[0] = (start..end, version);
        Some(start..end)
    }
}

/// Writes the absolute path of a segment's file, and returns the path's length and the file's
/// inode. This opens no file, because the descriptor could take a number that another thread relies
/// on.
fn write_path(segment: &ElfSegment<'_>, path: &mut [u8]) -> (usize, u64) {
    let max_len = path.len() / 2;
    let mut file = segment.name;
    if file == VDSO {
        event::put(path, 0, file.to_bytes());
        return (file.count_bytes(), 0);
    }
    if file.is_empty() {
        // An emulator supports only the first link, but that one fails once the main thread has
        // exited.
        for link in [c"/proc/self/exe", c"/proc/thread-self/exe"] {
            let name = link.as_ptr();
            let target = path.as_mut_ptr();
            // SAFETY: the kernel writes at most `max_len` bytes.
            if let Ok(len) = unsafe { call!(SYS_readlinkat, libc::AT_FDCWD, name, target, max_len) }
            {
                return (len, inode(link));
            }
        }
        // SAFETY: the kernel passes the program's path as a C string, which lives as long as the
        // process.
        file = unsafe { CStr::from_ptr(sys::auxv(libc::AT_EXECFN) as *const _) };
    }
    let mut name = file.to_bytes();
    let mut len = 0;
    if !name.starts_with(b"/") {
        // SAFETY: the kernel writes at most `max_len` bytes.
        len = unsafe { call!(SYS_getcwd, path.as_mut_ptr(), max_len) }.unwrap_or(1);
        // That length includes a NUL, which the separator replaces. The root folder already ends in
        // a separator.
        len -= usize::from(len == 2);
        event::put(path, len - 1, b"/");
        name = name.strip_prefix(b"./").unwrap_or(name);
    }
    let name = event::truncate_utf8(name, max_len);
    event::put(path, len, name);
    (len + name.len(), inode(file))
}

fn inode(path: &CStr) -> u64 {
    // SAFETY: zeros are a valid `stat`, which the call only fills in.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        let _ = call!(SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), &raw mut status, 0);
        status.st_ino
    }
}
