//! Files mapped into memory that others may shorten at any time.
//!
//! `cp new.so old.so` empties a file in place, and touching a page past its new end raises SIGBUS.
//! A handler answers that with a page of zeros, and [`Mapped::has_changed`] tells the reader to
//! distrust what it saw.

use std::ffi::{c_int, c_void};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::Mmap;

/// Opens `path` only if it is a regular file. Paths come from captures and from other processes,
/// and opening a pipe or a device could block or act on hardware.
pub fn open_regular(path: &Path) -> Option<File> {
    fs::metadata(path).ok().filter(Metadata::is_file)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

pub struct Mapped {
    map: Mmap,
    file: File,
    as_opened: Metadata,
}

impl Mapped {
    pub fn new(file: File) -> io::Result<Self> {
        static GUARD: Once = Once::new();
        GUARD.call_once(install_guard);
        let as_opened = file.metadata()?;
        // SAFETY: another process can change these bytes. They only ever go to bounds-checked
        // parsers, and the guard keeps them readable, so the worst outcome is a wrong parse.
        let map = unsafe { Mmap::map(&file)? };
        Ok(Self { map, file, as_opened })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn metadata(&self) -> &Metadata {
        &self.as_opened
    }

    pub fn has_changed(&self) -> bool {
        let contents = |stat: &Metadata| (stat.len(), stat.mtime(), stat.mtime_nsec());
        self.file.metadata().is_ok_and(|now| contents(&now) != contents(&self.as_opened))
    }
}

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

fn install_guard() {
    PAGE_SIZE.store(rustix::param::page_size(), Ordering::Relaxed);
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that SA_SIGINFO asks.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let page_size = PAGE_SIZE.load(Ordering::Relaxed);
    // SAFETY: the kernel passes a valid `info`. BUS_ADRERR means that the page lies past the end of
    // a mapped file, so it holds nothing to lose; the stand-in is read-only, so code and writable
    // data still fault. `mmap`, `signal` and `raise` take no lock, and a successful `mmap` leaves
    // `errno` alone.
    unsafe {
        let page = ((*info).si_addr() as usize & !(page_size - 1)) as *mut c_void;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, page_size, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_shrinks_reads_as_zeros_and_says_so() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[1; 200_000]).unwrap();
        let mapped = Mapped::new(file.try_clone().unwrap()).unwrap();
        assert!(!mapped.has_changed());
        file.set_len(0).unwrap();
        assert_eq!(mapped.bytes()[150_000], 0);
        assert!(mapped.has_changed());
    }
}
