//! Holds each thread's stack of labels.

use std::ffi::c_void;

use syscap_rt::label::{CAPACITY, Frame, Stack};

use super::errno::preserving_errno;
use super::thread_key;
use crate::memory::{Mapping, READ_WRITE};

const STORAGE_BYTES: usize = CAPACITY * size_of::<Frame>();

thread_local! {
    /// The stack has no destructor, so C code may keep a pointer to it while the thread runs.
    static STACK: Stack = const { Stack::new() };
}

/// Runs `work` on the calling thread's label stack, which a signal handler can find from then on.
#[inline(always)]
pub fn with_label_stack<T>(work: impl FnOnce(&Stack) -> T) -> T {
    STACK.with(|stack| {
        if !stack.has_storage() {
            map_storage(stack);
        }
        work(stack)
    })
}

/// Returns the calling thread's label stack to a signal handler, which must not use thread-locals.
#[allow(dead_code, reason = "only the self-profiler calls this, and not every build has it")]
pub fn current_label_stack() -> Option<&'static Stack> {
    // SAFETY: the key's value is null or the thread's `STACK`.
    unsafe { thread_key::LABELS.get().cast::<Stack>().as_ref() }
}

/// Gives `stack` the memory for its labels, and publishes it for signal handlers.
#[cold]
fn map_storage(stack: &Stack) {
    extern "C" fn at_thread_exit(_: *mut c_void) {
        // SAFETY: the storage is the mapping that was made below, and the stack no longer uses it.
        STACK.with(|stack| unsafe {
            drop(Mapping::reclaim(
                stack.replace_storage(std::ptr::null_mut()).cast(),
                STORAGE_BYTES,
            ))
        });
    }
    preserving_errno(|| {
        if let Some(storage) = Mapping::anonymous(STORAGE_BYTES, READ_WRITE)
            && thread_key::LABELS.set(std::ptr::from_ref(stack).cast(), at_thread_exit)
        {
            // SAFETY: the mapping is zeroed, and lasts until the thread ends.
            unsafe { stack.replace_storage(storage.leak().cast()) };
        }
    });
}
