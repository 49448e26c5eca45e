//! Finds the mapping around an address without allocating, which libc's functions for it do.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::FromRawFd;

pub struct Found {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    /// How much of the room for it the path took.
    pub path_len: usize,
}

/// A line is `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
const PATH: usize = 6;

#[cold]
pub fn mapping_around(address: u64, path: &mut [u8]) -> Option<Found> {
    // SAFETY: the path is a C string, and the new descriptor has no other owner.
    let mut maps = unsafe {
        let fd = libc::open(c"/proc/thread-self/maps".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        (fd >= 0).then(|| File::from_raw_fd(fd))?
    };
    let (mut numbers, mut field, mut path_len, mut buffer) = ([0u64; PATH], 0, 0, [0; 1024]);
    loop {
        let len = maps.read(&mut buffer).ok().filter(|&len| len > 0)?;
        for &byte in &buffer[..len] {
            let [start, end, _, offset, _, inode] = numbers;
            match (byte, field) {
                (b'\n', _) if (start..end).contains(&address) => {
                    return Some(Found { addresses: start..end, offset, inode, path_len });
                }
                (b'\n', _) => (numbers, field, path_len) = ([0; PATH], 0, 0),
                (b'-', 0) | (b' ', 1..PATH) => field += 1,
                (b' ', _) if path_len == 0 => {}
                (_, PATH) if path_len < path.len() => {
                    path[path_len] = byte;
                    path_len += 1;
                }
                (_, PATH) => {}
                _ => {
                    let radix = if field == PATH - 1 { 10 } else { 16 };
                    let digit = char::from(byte).to_digit(radix).unwrap_or(0);
                    numbers[field] =
                        numbers[field].wrapping_mul(radix.into()).wrapping_add(digit.into());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;

    use super::mapping_around;

    #[test]
    fn this_code_is_in_the_executable_and_the_first_page_is_in_nothing() {
        let (address, mut path) = (mapping_around as *const () as u64, [0; 4096]);
        let found = mapping_around(address, &mut path).unwrap();
        let executable = std::env::current_exe().unwrap();
        assert!(found.addresses.contains(&address));
        assert_eq!(&path[..found.path_len], executable.as_os_str().as_bytes());
        assert_eq!(found.inode, executable.metadata().unwrap().ino());
        assert!(mapping_around(8, &mut []).is_none());
    }
}
