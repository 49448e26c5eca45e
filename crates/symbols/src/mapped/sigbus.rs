//! Answers SIGBUS with a page of zeros, but only inside the address ranges that are registered here.
//!
//! The handler can take no lock, so the ranges are in a linked list of slots that only grows. A slot
//! is never freed, and is reused once its range is gone. Its version lets the handler detect that
//! another thread changed the slot while the handler was reading it.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, Once, PoisonError};

struct Slot {
    /// Odd while the slot holds a range. It grows with every change.
    version: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
    next: Option<&'static Slot>,
}

static FIRST_SLOT: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
/// This lock also serializes additions to the list. The handler never takes it.
static FREE_SLOTS: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new());
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Covers a read-only file mapping. It must be dropped before the mapping is removed.
pub struct Guard(&'static Slot);

impl Guard {
    pub fn new(mapping: &[u8]) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(install_handler);
        let mut free = FREE_SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = free.pop().unwrap_or_else(|| {
            let [version, start, end] = [0; 3].map(AtomicUsize::new);
            let slot: &Slot = Box::leak(Box::new(Slot { version, start, end, next: first_slot() }));
            FIRST_SLOT.store(ptr::from_ref(slot).cast_mut(), SeqCst);
            slot
        });
        let range = mapping.as_ptr_range();
        slot.start.store(range.start.addr(), SeqCst);
        // Vectorized library code may read up to the end of the last page.
        slot.end.store(range.end.addr().next_multiple_of(PAGE_SIZE.load(SeqCst)), SeqCst);
        slot.version.fetch_add(1, SeqCst);
        Self(slot)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.version.fetch_add(1, SeqCst);
        FREE_SLOTS.lock().unwrap_or_else(PoisonError::into_inner).push(self.0);
    }
}

fn first_slot() -> Option<&'static Slot> {
    // SAFETY: the pointer is null, or points to a leaked slot that is only ever shared.
    unsafe { FIRST_SLOT.load(SeqCst).as_ref() }
}

fn is_guarded(address: usize) -> bool {
    std::iter::successors(first_slot(), |slot| slot.next).any(|slot| {
        let version = slot.version.load(SeqCst);
        let range = slot.start.load(SeqCst)..slot.end.load(SeqCst);
        version % 2 == 1 && range.contains(&address) && slot.version.load(SeqCst) == version
    })
}

fn install_handler() {
    PAGE_SIZE.store(rustix::param::page_size(), SeqCst);
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature for SA_SIGINFO.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let page_size = PAGE_SIZE.load(SeqCst);
    // SAFETY: the kernel passes a valid `info`. The page that is replaced belongs to a guarded
    // mapping, which the faulting thread has borrowed, and the file no longer backs it. `mmap`,
    // `signal` and `raise` take no lock, and a successful `mmap` leaves `errno` alone.
    unsafe {
        let address = (*info).si_addr().addr();
        let page = (address & !(page_size - 1)) as *mut c_void;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let is_repaired = (*info).si_code == libc::BUS_ADRERR
            && is_guarded(address)
            && libc::mmap(page, page_size, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED;
        if !is_repaired {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a byte in a child process, and returns the signal that killed it.
    fn signal_from_reading(byte: *const u8) -> Option<c_int> {
        let mut status = 0;
        // SAFETY: the child only reads a mapped address and makes system calls.
        unsafe {
            let child = libc::fork();
            assert!(child >= 0);
            if child == 0 {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::_exit(byte.read_volatile().into());
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
        }
        libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status))
    }

    #[test]
    fn a_fault_outside_the_guarded_ranges_kills() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 20).unwrap();
        // SAFETY: only child processes read the mappings.
        let [guarded, other] = [(); 2].map(|()| unsafe { memmap2::Mmap::map(&file) }.unwrap());
        let guard = Guard::new(&guarded);
        file.set_len(0).unwrap();
        assert_eq!(signal_from_reading(guarded.as_ptr()), None);
        assert_eq!(signal_from_reading(other.as_ptr()), Some(libc::SIGBUS));
        drop(guard);
        assert_eq!(signal_from_reading(guarded.as_ptr()), Some(libc::SIGBUS));
    }
}
