//! Which stack memory may be read. Unwind tables and guesses can lead anywhere, and a fault would
//! end the program.

use core::cell::Cell;
use core::ops::Range;

use syscap_rt::unwind::Memory;

use crate::sys;

const PAGE: u64 = 4096;
/// A stack is not followed further than this.
const MAX_STACK_BYTES: u64 = 256 << 20;

/// The stack that a thread was started on. It stays mapped while the thread lives, so each page is
/// tried only once. A coroutine's may be gone by the next walk, and is tried each time.
pub struct HomeStack {
    /// From the deepest page that was used up to the top. Empty at first.
    known: Range<u64>,
    /// An unreadable page below it; all that lies below that is another stack.
    floor: u64,
}

impl HomeStack {
    pub const fn new() -> Self {
        Self { known: 0..0, floor: 0 }
    }

    /// The memory from `sp` up, for one walk on the calling thread.
    #[inline]
    pub fn above(&mut self, sp: u64) -> Readable {
        if self.known.end == 0 {
            self.known = top()..top();
        }
        if (self.floor..self.known.start).contains(&sp) && self.known.start - sp < MAX_STACK_BYTES {
            match first_unreadable(sp..self.known.start) {
                Some(hole) => self.floor = hole + 1,
                None => self.known.start = sp & !(PAGE - 1),
            }
        }
        Readable {
            start: sp,
            end: Cell::new(if self.known.contains(&sp) { self.known.end } else { sp }),
        }
    }
}

/// Above all frames: the kernel puts the program's name there, and the C library a thread's record.
fn top() -> u64 {
    if sys::tid() == sys::pid() {
        return sys::auxiliary(libc::AT_EXECFN) as u64;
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

/// Memory that is known to be there, and that grows upwards as long as it proves to be.
pub struct Readable {
    start: u64,
    end: Cell<u64>,
}

impl Memory for Readable {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        // Further than one frame can reach.
        const MAX_FRAME_BYTES: u64 = 8 << 20;
        let end = address.checked_add(8).filter(|_| address >= self.start)?;
        if end > self.end.get() {
            if end - self.end.get() > MAX_FRAME_BYTES
                || first_unreadable(self.end.get()..end).is_some()
            {
                return None;
            }
            self.end.set(end.next_multiple_of(PAGE));
        }
        // SAFETY: it is on the thread's own stack, or adjoins the one in use and has just been read.
        Some(unsafe { (address as *const u64).read_unaligned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Mapping;

    #[test]
    fn another_stack_is_read_only_as_far_as_it_is_mapped_now() {
        let (mut home, local) = (HomeStack::new(), std::hint::black_box(77u64));
        let here = (&raw const local).addr() as u64;
        assert_eq!(home.above(here).word(here), Some(77));
        assert!(home.known.contains(&here));

        let other = Mapping::anonymous(3 * PAGE as usize, libc::PROT_READ).unwrap();
        let (sp, last_page) =
            (other.start().addr() as u64, other.start().wrapping_add(2 * PAGE as usize));
        // SAFETY: the page is the mapping's own.
        let protect =
            |protection| unsafe { libc::mprotect(last_page.cast(), PAGE as usize, protection) };
        protect(libc::PROT_NONE);
        assert_eq!([PAGE, 2 * PAGE - 4].map(|at| home.above(sp).word(sp + at)), [Some(0), None]);
        protect(libc::PROT_READ);
        assert_eq!(home.above(sp).word(sp + 2 * PAGE), Some(0));
        protect(libc::PROT_NONE);
        assert_eq!(home.above(sp).word(sp + 2 * PAGE), None);
    }
}
