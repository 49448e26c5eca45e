//! Decides which stack memory is safe to read. Unwind tables and guesses can point anywhere, and a
//! fault would kill the program.
//!
//! This reader is separate from the recorder's (`syscap_symbols::walker`), because it reads the
//! live stack and must be safe in a signal handler.

use core::cell::Cell;
use core::ops::Range;

use syscap_rt::unwind::Memory;

use crate::sys;

const PAGE: u64 = 4096;
/// The maximum distance below the known pages at which an address can still belong to the thread's
/// stack.
const MAX_STACK_BYTES: u64 = 256 << 20;

/// The known extent of the stack that a thread was started on. That stack stays mapped while the
/// thread lives, so each of its pages is probed only once. A coroutine's stack may be gone by the
/// next walk, so it is probed each time.
pub struct StackBounds {
    /// The range from the deepest page that was used up to the top of the stack. It is empty at
    /// first.
    known: Range<u64>,
    /// The address just past the start of an unreadable page below `known`. Anything lower belongs
    /// to another stack.
    floor: u64,
}

impl StackBounds {
    pub const fn new() -> Self {
        Self { known: 0..0, floor: 0 }
    }

    /// The memory from `sp` up, for one walk on the calling thread.
    #[inline]
    pub fn memory_above(&mut self, sp: u64) -> StackMemory {
        if self.known.end == 0 {
            self.known = top()..top();
        }
        if (self.floor..self.known.start).contains(&sp) && self.known.start - sp < MAX_STACK_BYTES {
            match first_unreadable(sp..self.known.start) {
                Some(hole) => self.floor = hole + 1,
                None => self.known.start = sp & !(PAGE - 1),
            }
        }
        StackMemory {
            start: Cell::new(sp),
            end: Cell::new(if self.known.contains(&sp) { self.known.end } else { sp }),
        }
    }
}

/// An address above all of the thread's frames. The kernel puts the program's name there on the
/// main thread, and the C library puts the thread control block there on other threads.
fn top() -> u64 {
    if sys::tid() == sys::pid() {
        return sys::auxv(libc::AT_EXECFN) as u64;
    }
    let thread_pointer;
    // SAFETY: this only reads the thread pointer, which the C library has set for every thread.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) thread_pointer, options(nomem, nostack));
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov {}, fs:0", out(reg) thread_pointer, options(readonly, nostack));
    }
    thread_pointer
}

#[cold]
fn first_unreadable(range: Range<u64>) -> Option<u64> {
    let mut pages = (range.start & !(PAGE - 1)..range.end).step_by(PAGE as usize);
    pages.find(|&page| !sys::is_readable(page))
}

/// Stack memory that is known to be readable. The range grows upwards as further pages are probed.
pub struct StackMemory {
    start: Cell<u64>,
    end: Cell<u64>,
}

impl Memory for StackMemory {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        // No single frame is assumed to be larger than this.
        const MAX_FRAME_BYTES: u64 = 8 << 20;
        let end = address.checked_add(8).filter(|_| address >= self.start.get())?;
        if end > self.end.get() {
            if end - self.end.get() > MAX_FRAME_BYTES
                || first_unreadable(self.end.get()..end).is_some()
            {
                return None;
            }
            self.end.set(end.next_multiple_of(PAGE));
        }
        // SAFETY: the word is on the thread's own stack, or in pages that adjoin the stack in use
        // and have just been probed.
        Some(unsafe { (address as *const u64).read_unaligned() })
    }

    /// Moves the range to that stack.
    #[cold]
    fn word_on_other_stack(&self, address: u64) -> Option<u64> {
        let mut word = 0;
        // SAFETY: any bytes are a valid word.
        unsafe { sys::read_checked(address, &mut word) }.then(|| {
            let page = address & !(PAGE - 1);
            self.start.set(page);
            self.end.set(page);
            word
        })
    }

    #[cold]
    fn linked_frame(&self, link: u64) -> Option<[u64; 2]> {
        let mut frame = [0; 2];
        // SAFETY: any bytes are valid in the array.
        unsafe { sys::read_checked(link, &mut frame) }.then_some(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Mapping;

    #[test]
    fn another_stack_is_read_only_as_far_as_it_is_mapped_now() {
        let mut bounds = StackBounds::new();
        let local = std::hint::black_box(77u64);
        let here = (&raw const local).addr() as u64;
        assert_eq!(bounds.memory_above(here).word(here), Some(77));
        assert!(bounds.known.contains(&here));

        let other = Mapping::anonymous(3 * PAGE as usize, libc::PROT_READ).unwrap();
        let sp = other.start().addr() as u64;
        let last_page = other.start().wrapping_add(2 * PAGE as usize);
        // SAFETY: the page is the mapping's own.
        let protect =
            |protection| unsafe { libc::mprotect(last_page.cast(), PAGE as usize, protection) };
        protect(libc::PROT_NONE);
        assert_eq!(
            [PAGE, 2 * PAGE - 4].map(|at| bounds.memory_above(sp).word(sp + at)),
            [Some(0), None]
        );
        protect(libc::PROT_READ);
        assert_eq!(bounds.memory_above(sp).word(sp + 2 * PAGE), Some(0));
        protect(libc::PROT_NONE);
        assert_eq!(bounds.memory_above(sp).word(sp + 2 * PAGE), None);
    }
}
