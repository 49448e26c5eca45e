//! Walks the script frames of the calling thread, in a process that has an interpreter.

use core::cell::{Cell, UnsafeCell};
use core::fmt::{self, Write};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use syscap_rt::label::Label;
use syscap_rt::script::{
    Interpreter, NO_SCRIPTS_VARIABLE, ProcessMemory, ScriptStack, ScriptWalker, Thread,
};
use syscap_rt::unwind::Registers;

use crate::{env, preload, sys};

const PAGE: u64 = 4096;

struct FoundInterpreter {
    is_set: AtomicBool,
    value: UnsafeCell<Option<Interpreter>>,
}

// SAFETY: the value is written once, before `is_set`, and is read only after that.
unsafe impl Sync for FoundInterpreter {}

static INTERPRETER: FoundInterpreter =
    FoundInterpreter { is_set: AtomicBool::new(false), value: UnsafeCell::new(None) };

/// Looks for an interpreter among the loaded objects.
///
/// # Safety
///
/// This must be called at most once, before a second thread starts.
pub unsafe fn find_interpreter() {
    if env::parse::<u8>(NO_SCRIPTS_VARIABLE).is_some() {
        return;
    }
    let interpreter = Interpreter::find(&preload::exported_address);
    // SAFETY: nothing reads the value before `is_set`, and the caller writes it only once.
    unsafe { INTERPRETER.value.get().write(interpreter) };
    INTERPRETER.is_set.store(interpreter.is_some(), Release);
}

/// Whether the process has an interpreter whose frames can be read.
#[inline(always)]
pub fn has_interpreter() -> bool {
    INTERPRETER.is_set.load(Acquire)
}

/// Creates a walker for one thread, if the process has an interpreter.
pub fn new_walker() -> Option<ScriptWalker> {
    // SAFETY: the value does not change once `is_set` is true.
    has_interpreter().then(|| unsafe { *INTERPRETER.value.get() })?.map(ScriptWalker::new)
}

/// Describes the calling thread, whose ids are given, for [`walk`].
pub fn own_thread(pid: i32, tid: i32, sp: u64, registers: Option<&Registers>) -> Thread<'_> {
    // SAFETY: the function only reads the thread pointer.
    let pthread = unsafe { libc::pthread_self() } as usize as u64;
    Thread { tid, pthread: Some(pthread), is_main: tid == pid, sp, registers }
}

/// Fills `stack` with the frames of the calling thread. If the interpreter's version is not supported,
/// this warns through the library that `protocol` identifies, and turns script frames off.
pub fn walk(
    walker: &mut ScriptWalker,
    thread: &Thread<'_>,
    protocol: u32,
    stack: &mut ScriptStack,
    intern: &mut dyn FnMut(&Label<'_>) -> u64,
) {
    if let Err(version) = walker.walk(&OwnMemory::new(), thread, stack, intern)
        && INTERPRETER.is_set.swap(false, Relaxed)
    {
        let mut text = Clause { bytes: [0; 200], len: 0 };
        let _ = write!(text, "{version}");
        preload::warn(protocol, [b": ", &text.bytes[..text.len]]);
    }
}

struct Clause {
    bytes: [u8; 200],
    len: usize,
}

impl Write for Clause {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.len..self.len + text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}

/// Whether the process has never started a second thread. Only glibc 2.32 and later say so.
fn is_only_thread() -> bool {
    let flag = crate::weak_address!("__libc_single_threaded") as *const AtomicBool;
    // SAFETY: if the symbol exists, it is a byte that glibc sets to 0 or 1.
    unsafe { flag.as_ref() }.is_some_and(|flag| flag.load(Relaxed))
}

/// This process's memory, for one walk. A pointer in a half-written frame can lead anywhere, so the kernel
/// probes each page before its first use.
struct OwnMemory {
    /// The numbers of pages that have been probed, by their low bits.
    readable_pages: [Cell<u64>; 64],
}

impl OwnMemory {
    fn new() -> Self {
        Self { readable_pages: [const { Cell::new(u64::MAX) }; 64] }
    }

    #[inline(always)]
    fn slot(&self, page: u64) -> &Cell<u64> {
        &self.readable_pages[page as usize % self.readable_pages.len()]
    }

    /// Whether the pages from `first` to `last` are all readable.
    #[inline(never)]
    fn probe(&self, first: u64, last: u64) -> bool {
        for page in first..=last {
            if self.slot(page).get() != page && !sys::is_readable(page * PAGE) {
                return false;
            }
            self.slot(page).set(page);
        }
        true
    }
}

impl ProcessMemory for OwnMemory {
    #[inline(always)]
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let Some(last_offset) = buffer.len().checked_sub(1) else { return Some(()) };
        let first = address / PAGE;
        let last = address.checked_add(last_offset as u64)? / PAGE;
        let is_known = first == last && self.slot(first).get() == first;
        if !is_known && !self.probe(first, last) {
            return None;
        }
        // SAFETY: the pages were readable a moment ago. The objects that this thread's frames refer to
        // stay allocated while it stands still, so no other thread unmaps them meanwhile. `copy` allows
        // for a stray pointer into `buffer` itself.
        unsafe { core::ptr::copy(address as *const u8, buffer.as_mut_ptr(), buffer.len()) };
        Some(())
    }

    fn read_shared(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        if is_only_thread() {
            return self.read(address, buffer);
        }
        // SAFETY: any bytes are valid in the buffer, and the walkers read less than a page this way.
        (address >= PAGE && unsafe { sys::read_checked(address, buffer) }).then_some(())
    }
}
