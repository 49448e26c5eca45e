//! Mappings of code, as the kernel or a preloaded library reports them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use syscap_base::procfs;
use syscap_format::{Pid, Tid};
use syscap_rt::agent::Message;
use syscap_rt::script::ProcessMemory;

use crate::mapped::open_regular;
use crate::memory::PagedMemory;

/// Code that a process has mapped, as the kernel reports it.
#[derive(Clone)]
pub struct MapRecord {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub file: FileId,
    pub path: Vec<u8>,
    /// When the process mapped the file, in nanoseconds since 1970, if that is known.
    pub mapped_at: Option<i64>,
}

impl MapRecord {
    /// Whether no file on a disk backs the mapping.
    pub fn is_anonymous(&self) -> bool {
        !self.path.starts_with(b"/")
            || ["//anon", "/dev/zero", "/anon_hugepage", "/memfd:"]
                .iter()
                .any(|name| self.path.starts_with(name.as_bytes()))
    }

    /// Reads a mapping from a preloaded library in `pid`. Returns `None` for any other message, and for a path
    /// that is too long to be real.
    pub fn from_message(pid: Pid, message: Message<'_>) -> Option<Self> {
        const MAX_BUILD_ID_DIGITS: usize = 128;
        let Message::Mapping { addresses, offset, inode, path, build_id } = message else {
            return None;
        };
        let file = match build_id {
            Some(id) if id.len() <= MAX_BUILD_ID_DIGITS => FileId::BuildId(id.into()),
            _ => FileId::Inode { device: (0, 0), inode },
        };
        let is_valid = path.len() <= libc::PATH_MAX as usize;
        is_valid.then(|| Self {
            addresses,
            offset,
            file,
            path: follow_links(pid, path),
            mapped_at: None,
        })
    }
}

/// The loader knows a library by a link such as `libz.so.1`, and the kernel by the file that it leads to.
/// Following the link gives the library one name in a capture.
fn follow_links(pid: Pid, path: &[u8]) -> Vec<u8> {
    const MAX_LINKS: usize = 8;
    let own_view = PathBuf::from(format!("/proc/{pid}/root"));
    let root = if own_view.exists() { own_view } else { "/".into() };
    let mut path = PathBuf::from(OsStr::from_bytes(path));
    for _ in 0..MAX_LINKS {
        let target =
            path.strip_prefix("/").ok().and_then(|relative| root.join(relative).read_link().ok());
        let Some(target) = target else { break };
        path.pop();
        path.push(target);
    }
    path.into_os_string().into_vec()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    BuildId(String),
    Inode {
        device: (u32, u32),
        inode: u64,
    },
    /// Old kernels give only the path.
    Unknown,
}

/// Reads the executable mappings of a running process. `read_as_root` is tried for a file in `/proc`
/// that this user may not read. The `procfs` crate is not used, because it fails on a path that is not
/// UTF-8.
pub fn code_maps(pid: Pid, read_as_root: impl Fn(&str) -> Option<Vec<u8>>) -> Vec<MapRecord> {
    // The main thread's file is empty if that thread exited before the others.
    let mut maps = std::iter::once(Tid::from(pid))
        .chain(std::iter::once_with(|| procfs::threads(pid)).flatten().take(3))
        .filter_map(|tid| {
            let path = format!("/proc/{pid}/task/{tid}/maps");
            std::fs::read(&path).ok().or_else(|| read_as_root(&path))
        });
    let maps = maps.find(|maps| !maps.is_empty()).unwrap_or_default();
    let mut code = Vec::new();
    // The latest mapping of a file, if only copies of that file lie between it and the current mapping.
    let mut previous: Option<MapRecord> = None;
    for (mut map, is_code) in maps.split(|&byte| byte == b'\n').filter_map(parse_line) {
        let neighbour = previous.take().filter(|previous| {
            is_code && map.is_anonymous() && previous.addresses.end == map.addresses.start
        });
        if let Some(original) = neighbour.and_then(|neighbour| find_original(pid, &map, neighbour))
        {
            map = original;
        }
        previous = (!map.is_anonymous()).then(|| map.clone());
        code.extend(is_code.then_some(map));
    }
    code
}

/// Some programs copy their code to huge pages at the same addresses. If `copy` holds the code that follows
/// the mapping `neighbour` in its file, this returns the mapping that the copy has replaced.
fn find_original(pid: Pid, copy: &MapRecord, neighbour: MapRecord) -> Option<MapRecord> {
    const PAGE: u64 = 4096;
    const COMPARED_BYTES: usize = 256;
    let file = open_regular(Path::new(OsStr::from_bytes(
        &[format!("/proc/{pid}/root").as_bytes(), &neighbour.path].concat(),
    )))?;
    let mut in_memory = [0; COMPARED_BYTES];
    PagedMemory::new(pid, pid.into()).read(copy.addresses.start, &mut in_memory)?;
    let is_original = |&offset: &u64| {
        let mut in_file = [0; COMPARED_BYTES];
        file.read_exact_at(&mut in_file, offset).is_ok()
            && in_file == in_memory
            && in_file != [0; COMPARED_BYTES]
    };
    // lld lets two segments share a page of the file.
    let next = neighbour.offset + (neighbour.addresses.end - neighbour.addresses.start);
    let offset = [next, next.saturating_sub(PAGE)].into_iter().find(is_original)?;
    Some(MapRecord { addresses: copy.addresses.clone(), offset, ..neighbour })
}

/// Also returns whether the mapping is executable.
fn parse_line(line: &[u8]) -> Option<(MapRecord, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let pair = |field: &str, by| field.split_once(by).and_then(|(a, b)| hex(a).zip(hex(b)));
    let (start, end) = pair(next()?, '-')?;
    let is_code = next()?.contains('x');
    let offset = hex(next()?)?;
    let (major, minor) = pair(next()?, ':')?;
    let file = FileId::Inode { device: (major as u32, minor as u32), inode: next()?.parse().ok()? };
    let path = fields.next().unwrap_or_default().trim_ascii_start().to_vec();
    Some((
        MapRecord { addresses: Range { start, end }, offset, file, path, mapped_at: None },
        is_code,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_told_from_data_and_paths_keep_their_spaces() {
        let (map, _) =
            parse_line(b"1000-3000 r-xp 00002000 fe:01 77     /opt/my app (deleted)").unwrap();
        assert_eq!((map.addresses, map.offset), (0x1000..0x3000, 0x2000));
        assert_eq!(map.file, FileId::Inode { device: (254, 1), inode: 77 });
        assert_eq!(map.path, b"/opt/my app (deleted)");
        assert!(!parse_line(b"1000-3000 rw-p 00000000 00:00 0 ").unwrap().1);
    }
}
