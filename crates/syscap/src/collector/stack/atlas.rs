//! Tells a ring's reader of each mapping, before the first address that is inside it.

use std::ops::Range;

use syscap_rt::agent;
use syscap_rt::event::{self, Origin};
use syscap_rt::unwind::AddressSpace;

use super::{LoadedCode, Segment};

const LONGEST_PATH: usize = 4096;

/// The mappings that a ring has named, latest first, each with the version of its code. All zeros
/// are an empty one.
pub struct Atlas([(Range<u64>, u32); 48]);

impl Atlas {
    pub const EMPTY: Self = Self([const { (0..0, 0) }; 48]);
    /// The most that a map frame takes.
    pub const ROOM: usize = agent::MAP + LONGEST_PATH + agent::BUILD_ID;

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
            let (len, inode) = locate(&segment, &mut room[agent::MAP..agent::MAP + LONGEST_PATH]);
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
    let (place, room) = (path.as_mut_ptr(), path.len() / 2);
    // SAFETY: each call writes at most `room` bytes, or the structure that it is given.
    unsafe {
        let (file, name, len) = match segment.name.to_bytes() {
            // An emulator answers only the first, which fails once the main thread has ended.
            b"" => [c"/proc/self/exe", c"/proc/thread-self/exe"]
                .into_iter()
                .map(|link| (link, &b""[..], libc::readlink(link.as_ptr(), place.cast(), room)))
                .find(|(.., len)| *len > 0)
                .unwrap_or((c"", b"", 0)),
            name if name.starts_with(b"linux-vdso.") => (c"", &b"[vdso]"[..], 0),
            name @ [b'/', ..] => (segment.name, name, 0),
            name => {
                // Its length includes a NUL, which gives way to the separator.
                let len = libc::syscall(libc::SYS_getcwd, place, room).max(1) as usize;
                path[len - 1] = b'/';
                (segment.name, name.strip_prefix(b"./").unwrap_or(name), len as isize)
            }
        };
        let (len, name) = (len.max(0) as usize, event::cut(name, room));
        event::put(path, len, name);
        let mut stat: libc::stat = std::mem::zeroed();
        libc::stat(file.as_ptr(), &mut stat);
        (len + name.len(), stat.st_ino)
    }
}
