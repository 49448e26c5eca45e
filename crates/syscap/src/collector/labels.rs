//! Each thread's stack of labels.

use std::ffi::c_void;

use syscap_inproc::memory::{Mapping, READ_WRITE};
use syscap_rt::label::{CAPACITY, Frame, Stack};

use super::{key, preserving_errno};

const ROOM: usize = CAPACITY * size_of::<Frame>();

thread_local! {
    /// It has no destructor, so C code may keep a pointer to it for as long as the thread runs.
    static STACK: Stack = const { Stack::new() };
}

/// Lets `work` use the calling thread's stack, which a signal handler can find from then on.
#[inline(always)]
pub fn with_labels<T>(work: impl FnOnce(&Stack) -> T) -> T {
    STACK.with(|stack| {
        if !stack.has_room() {
            attach(stack);
        }
        work(stack)
    })
}

/// For a signal handler, which may not touch a thread-local.
#[allow(dead_code, reason = "only the profiler asks, and not every build has it")]
pub fn of_this_thread() -> Option<&'static Stack> {
    // SAFETY: the key's value is the thread's `STACK`.
    unsafe { key::LABELS.get().cast::<Stack>().as_ref() }
}

#[cold]
fn attach(stack: &Stack) {
    extern "C" fn at_thread_exit(_: *mut c_void) {
        // SAFETY: the room is the mapping that was made below, and the stack has just let go of it.
        STACK.with(|stack| unsafe {
            drop(Mapping::reclaim(stack.replace_room(std::ptr::null_mut()).cast(), ROOM))
        });
    }
    preserving_errno(|| {
        if let Some(room) = Mapping::anonymous(ROOM, READ_WRITE)
            && key::LABELS.set(std::ptr::from_ref(stack).cast(), at_thread_exit)
        {
            // SAFETY: the mapping is zeroed, and stays until the thread ends.
            unsafe { stack.replace_room(room.leak().cast()) };
        }
    });
}
