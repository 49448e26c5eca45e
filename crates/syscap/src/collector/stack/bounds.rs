//! Finds the mapping around an address without allocating, which libc's functions for it do.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::FromRawFd;

#[cold]
pub fn mapping_around(address: u64) -> Option<Range<u64>> {
    // SAFETY: the path is a C string, and the new descriptor has no other owner.
    let mut maps = unsafe {
        let fd = libc::open(c"/proc/thread-self/maps".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        (fd >= 0).then(|| File::from_raw_fd(fd))?
    };
    // Each line starts with `START-END `. `field` counts the numbers that are complete.
    let (mut numbers, mut field, mut buffer) = ([0u64; 2], 0, [0; 512]);
    loop {
        let len = maps.read(&mut buffer).ok().filter(|&len| len > 0)?;
        for &byte in &buffer[..len] {
            match (byte, field < 2, char::from(byte).to_digit(16)) {
                (b'\n', ..) if (numbers[0]..numbers[1]).contains(&address) => {
                    return Some(numbers[0]..numbers[1]);
                }
                (b'\n', ..) => (numbers, field) = ([0; 2], 0),
                (_, true, Some(digit)) => numbers[field] = numbers[field] << 4 | u64::from(digit),
                (_, true, None) => field += 1,
                (_, false, _) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::mapping_around;

    #[test]
    fn a_local_is_in_a_mapping_and_the_first_page_is_not() {
        let local = 0u64;
        let address = (&raw const local).addr() as u64;
        let stack = mapping_around(address).unwrap();
        assert!(stack.contains(&address) && stack.end - stack.start >= 64 << 10);
        assert_eq!(mapping_around(8), None);
    }
}
