//! What a thread tells the process's own profiler about itself.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use crate::collector::with_labels;

/// A frame of an interpreted function, for the samples of the program's own `Profiler`.
///
/// ```
/// use syscap::Label;
///
/// let name = String::from("render");
/// let sum = Label::new(&name, "page.js", 12).within(|| 1 + 2);
/// ```
///
/// Its text is read only when a sample is taken, so making one costs nothing, and it may be freed
/// once it is popped. A function's name keeps 400 bytes and a file's 600. A thread keeps its
/// outermost 1,024 labels; samples show deeper ones as `[more labels]`, and count them.
///
/// Among native frames, a label comes just inside the function that pushed it. Do not push labels
/// in a signal handler.
#[derive(Clone, Copy, Debug)]
pub struct Label<'a>(syscap_rt::label::Label<'a>);

impl<'a> Label<'a> {
    /// An empty `file` or a `line` of 0 is left out.
    #[inline(always)]
    pub const fn new(function: &'a str, file: &'a str, line: u32) -> Self {
        Self(syscap_rt::label::Label { function: function.as_bytes(), file: file.as_bytes(), line })
    }

    /// Runs `work` with this label pushed. Afterwards, also in a panic, it is popped with any that
    /// `work` left.
    #[inline(always)]
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Unwind(u32);
        impl Drop for Unwind {
            #[inline(always)]
            fn drop(&mut self) {
                with_labels(|stack| stack.unwind(self.0));
            }
        }
        let sp = stack_pointer();
        // SAFETY: the guard pops it before the borrow ends.
        let _unwind = Unwind(with_labels(|stack| unsafe { stack.push(self.0.entry(), sp) }));
        work()
    }

    /// Pushes it, for an interpreter whose calls are not native calls.
    ///
    /// # Safety
    ///
    /// The label and its text stay where they are, unchanged, until it is [popped](Self::pop).
    #[inline(always)]
    pub unsafe fn push(&self) {
        let sp = stack_pointer();
        // SAFETY: the caller's promise.
        with_labels(|stack| unsafe { stack.push(self.0.entry(), sp) });
    }

    /// Pops the calling thread's innermost label, if it has one.
    #[inline(always)]
    pub fn pop() {
        with_labels(|stack| stack.pop());
    }
}

#[inline(always)]
fn stack_pointer() -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: it reads a register. Without `nostack`, the function's frame is set up by then.
    unsafe {
        let sp;
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov {}, sp", out(reg) sp, options(nomem, preserves_flags));
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, rsp", out(reg) sp, options(nomem, preserves_flags));
        sp
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    0
}

/// Keeps the calling thread out of the samples of the program's own `Profiler`, until it is
/// dropped. Pauses nest, and make no system call.
///
/// ```
/// let _pause = syscap::Pause::new();
/// ```
#[derive(Debug)]
#[must_use = "the pause ends when this is dropped"]
pub struct Pause(PhantomData<*const ()>);

impl Pause {
    /// Starts one.
    #[inline]
    #[expect(clippy::new_without_default, reason = "making one has an effect")]
    pub fn new() -> Self {
        count_pauses(1);
        Self(PhantomData)
    }
}

impl Drop for Pause {
    #[inline]
    fn drop(&mut self) {
        count_pauses(-1);
    }
}

/// Starts or ends pauses of the calling thread.
#[inline]
pub fn count_pauses(change: i32) {
    compiler_fence(SeqCst);
    with_labels(|stack| {
        stack.pauses.store(stack.pauses.load(Relaxed).saturating_add_signed(change), Relaxed)
    });
    compiler_fence(SeqCst);
}
