//! Tells a ring's reader of each mapping, before the first address that is inside it.

use core::ffi::CStr;
use core::ops::Range;

use syscap_rt::agent;
use syscap_rt::event::{self, Origin};
use syscap_rt::unwind::AddressSpace;

use super::{LoadedCode, Segment};
use crate::loader::VDSO;
use crate::{call, sys};

const MAX_PATH: usize = 4096;

/// The mappings that a ring has named, latest first, each with the version of its code. All zeros
/// are an empty one.
pub struct SentMappings([(Range<u64>, u32); 48]);

impl SentMappings {
    pub const EMPTY: Self = Self([const { (0..0, 0) }; 48]);
    /// The most that a map frame takes.
    pub const ROOM: usize = agent::MAP + MAX_PATH + agent::BUILD_ID;

    /// Returns the addresses around `address` that need no more naming, or `None` if `send` failed.
    /// That gets a function that writes a map frame and returns its length.
    pub fn name(
        &mut self,
        code: &LoadedCode,
        address: u64,
        send: impl FnOnce(&dyn Fn(&mut [u8], Origin) -> usize) -> bool,
    ) -> Option<Range<u64>> {
        let version = code.version(address);
        if let Some((known, _)) =
            self.0.iter().find(|it| it.0.contains(&address) && it.1 == version)
        {
            return Some(known.clone());
        }
        // Generated code is in no file, and has no name.
        let Some(segment) = code.segment(address) else { return Some(0..0) };
        let Range { start, end } = segment.addresses;
        send(&|room, origin| {
            let (len, inode) = locate(&segment, &mut room[agent::MAP..agent::MAP + MAX_PATH]);
            agent::map(room, origin, [start, end, segment.offset, inode], len, segment.build_id)
        })
        .then_some(())?;
        self.0
            .iter_mut()
            .filter(|(old, _)| old.start < end && start < old.end)
            .for_each(|(old, _)| *old = 0..0);
        self.0.rotate_right(1);
        self.0[0] = (start..end, version);
        Some(start..end)
    }
}

/// Writes the whole path of a segment's file, and returns its length and the file's inode. It opens
/// nothing, since a descriptor could take a number that another thread counts on.
fn locate(segment: &Segment<'_>, path: &mut [u8]) -> (usize, u64) {
    let room = path.len() / 2;
    let mut file = segment.name;
    if file == VDSO {
        event::put(path, 0, file.to_bytes());
        return (file.count_bytes(), 0);
    }
    if file.is_empty() {
        // An emulator answers only the first, which fails once the main thread has ended.
        for link in [c"/proc/self/exe", c"/proc/thread-self/exe"] {
            let (name, place) = (link.as_ptr(), path.as_mut_ptr());
            // SAFETY: the kernel writes at most `room` bytes.
            if let Ok(len) = unsafe { call!(SYS_readlinkat, libc::AT_FDCWD, name, place, room) } {
                return (len, inode(link));
            }
        }
        // SAFETY: the kernel passes the program's path as a C string, which lasts.
        file = unsafe { CStr::from_ptr(sys::auxiliary(libc::AT_EXECFN) as *const _) };
    }
    let (mut name, mut len) = (file.to_bytes(), 0);
    if !name.starts_with(b"/") {
        // SAFETY: the kernel writes at most `room` bytes.
        len = unsafe { call!(SYS_getcwd, path.as_mut_ptr(), room) }.unwrap_or(1);
        // That length includes a NUL, which gives way to the separator. The root needs none.
        len -= usize::from(len == 2);
        event::put(path, len - 1, b"/");
        name = name.strip_prefix(b"./").unwrap_or(name);
    }
    let name = event::cut(name, room);
    event::put(path, len, name);
    (len + name.len(), inode(file))
}

fn inode(path: &CStr) -> u64 {
    // SAFETY: the status is plain data, which the call fills in.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        let _ = call!(SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), &raw mut status, 0);
        status.st_ino
    }
}
