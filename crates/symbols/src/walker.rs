//! Unwinds the stack of another process. The perf sampler, waits and the `perf.data` importer share this.
//!
//! Code inside a profiled process drives the same unwinder from `syscap-inproc`, because a signal
//! handler can neither allocate nor open files.

use syscap_capture::metadata::StackFlaw;
use syscap_rt::unwind::{AddressSpace, End, Memory, Registers, Unwinder, Walk};

const CACHED_RULES: usize = 1 << 15;

/// Holds the unwinder's cache, and the result of the latest walk.
pub struct StackWalker {
    unwinder: Box<Unwinder<CACHED_RULES>>,
    addresses: Box<[u64]>,
    stack_pointers: Vec<u64>,
}

impl StackWalker {
    pub fn new(max_depth: usize) -> Self {
        // The cache is too large to be built on the stack.
        let mut unwinder = Box::new_uninit();
        // SAFETY: the box is valid for writing an unwinder, and `init` writes all of it.
        let unwinder = unsafe {
            Unwinder::init(unwinder.as_mut_ptr());
            unwinder.assume_init()
        };
        Self { unwinder, addresses: vec![0; max_depth].into(), stack_pointers: Vec::new() }
    }

    pub fn walk(
        &mut self,
        registers: Registers,
        space: &impl AddressSpace,
        memory: &impl Memory,
    ) -> Walk {
        self.stack_pointers.clear();
        let on_frame = |_, sp| self.stack_pointers.push(sp);
        self.unwinder.walk_with(registers, space, memory, &mut self.addresses, on_frame)
    }

    /// The addresses that `walk` found, leaf first. The next walk overwrites them.
    pub fn addresses(&self, walk: &Walk) -> &[u64] {
        &self.addresses[..walk.len]
    }

    /// The stack pointer of each frame of the latest walk.
    pub fn stack_pointers(&self) -> &[u64] {
        &self.stack_pointers
    }

    /// Whether `address` is in a function in which threads start.
    pub fn is_root(&mut self, space: &impl AddressSpace, address: u64) -> bool {
        self.unwinder.is_root(space, address)
    }
}

/// The reason why a walk did not reach the root of its thread.
pub fn truncation_cause(walk: &Walk) -> Option<StackFlaw> {
    match walk.end {
        End::Root => None,
        End::OutOfStack | End::BufferFull => Some(StackFlaw::TooDeep),
        End::NoTables => Some(StackFlaw::NoTables),
        End::BadTables => Some(StackFlaw::BadTables),
        End::NoFramePointer => Some(StackFlaw::NoFramePointer),
        End::OtherStack => Some(StackFlaw::OtherStack),
    }
}
