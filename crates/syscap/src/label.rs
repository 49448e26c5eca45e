//! Labels and pauses, with which a thread controls how the self-profiler samples it.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use crate::client::with_label_stack;

/// A stack frame of an interpreted function, which appears in the samples of `Profiler`.
///
/// ```
/// use syscap::Label;
///
/// let name = String::from("render");
/// let sum = Label::new(&name, "page.js", 12).within(|| 1 + 2);
/// ```
///
/// A label's text is read only when a sample is taken, so creating a label costs nothing, and the
/// text may be freed once the label is popped. The function's name is truncated to 400 bytes and the
/// file's to 600. A thread keeps its outermost 1,024 labels. Samples show deeper labels as
/// `[more labels]`, and the report counts those samples.
///
/// Among native frames, a label appears as a callee of the function that pushed it. Do not push
/// labels in a signal handler.
#[derive(Clone, Copy, Debug)]
pub struct Label<'a>(syscap_rt::label::Label<'a>);

impl<'a> Label<'a> {
    /// Creates a label. An empty `file` or a `line` of 0 is not shown.
    #[inline(always)]
    pub const fn new(function: &'a str, file: &'a str, line: u32) -> Self {
        Self(syscap_rt::label::Label { function: function.as_bytes(), file: file.as_bytes(), line })
    }

    /// Runs `work` with this label pushed. When `work` returns or panics, the label is popped, along
    /// with any labels that `work` left on the stack.
    #[inline(always)]
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        /// Restores the depth of the label stack.
        struct PopGuard(u32);
        impl Drop for PopGuard {
            #[inline(always)]
            fn drop(&mut self) {
                with_label_stack(|stack| stack.unwind(self.0));
            }
        }
        let sp = stack_pointer();
        // SAFETY: the guard pops the label before the borrow ends.
        let _guard =
            PopGuard(with_label_stack(|stack| unsafe { stack.push(self.0.as_entry(), sp) }));
        work()
    }

    /// Pushes the label, for an interpreter whose calls are not native calls.
    ///
    /// # Safety
    ///
    /// The label and its text must not move or change until the label is [popped](Self::pop).
    #[inline(always)]
    pub unsafe fn push(&self) {
        let sp = stack_pointer();
        // SAFETY: the caller keeps the label in place until it is popped.
        with_label_stack(|stack| unsafe { stack.push(self.0.as_entry(), sp) });
    }

    /// Pops the calling thread's innermost label, if it has one.
    #[inline(always)]
    pub fn pop() {
        with_label_stack(|stack| stack.pop());
    }
}

#[inline(always)]
fn stack_pointer() -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the instruction only reads a register. Without `nostack`, the function's stack frame
    // is set up before it runs.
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

/// A guard that keeps the calling thread out of the samples of `Profiler` until the guard is
/// dropped. Pauses nest, and make no system call.
///
/// ```
/// let _pause = syscap::Pause::new();
/// ```
#[derive(Debug)]
#[must_use = "the pause ends when this is dropped"]
pub struct Pause(PhantomData<*const ()>);

impl Pause {
    /// Starts a pause.
    #[inline]
    #[expect(clippy::new_without_default, reason = "creating a pause has a side effect")]
    pub fn new() -> Self {
        adjust_pause_depth(1);
        Self(PhantomData)
    }
}

impl Drop for Pause {
    #[inline]
    fn drop(&mut self) {
        adjust_pause_depth(-1);
    }
}

/// Adds `change` to the number of pauses that the calling thread is in.
#[inline]
pub fn adjust_pause_depth(change: i32) {
    compiler_fence(SeqCst);
    with_label_stack(|stack| {
        stack
            .pause_count
            .store(stack.pause_count.load(Relaxed).saturating_add_signed(change), Relaxed)
    });
    compiler_fence(SeqCst);
}
