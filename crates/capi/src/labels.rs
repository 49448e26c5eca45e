//! The C functions for an interpreter's labels, and for pausing a thread's sampling.
//! The header inlines push and pop for C and C++, so the
//! exported versions serve other languages.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use syscap::__private::{adjust_pause_depth, with_label_stack};

/// Returns this thread's label stack, for the inline functions of `syscap.h`.
#[unsafe(no_mangle)]
pub extern "C" fn syscap_labels_() -> *const c_void {
    with_label_stack(|stack| std::ptr::from_ref(stack).cast())
}

unsafe extern "C" fn push(label: *const u8, sp: usize) {
    // SAFETY: the header requires the label to last until it is popped.
    with_label_stack(|stack| unsafe { stack.push(label, sp) });
}

/// Pushes a label with the stack pointer of the caller's frame, which starts just above the return address.
#[cfg(target_arch = "x86_64")]
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn syscap_label_push(label: *const u8) {
    std::arch::naked_asm!(".cfi_startproc", "lea rsi, [rsp + 8]", "jmp {push}", ".cfi_endproc", push = sym push)
}

#[cfg(target_arch = "aarch64")]
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn syscap_label_push(label: *const u8) {
    std::arch::naked_asm!(".cfi_startproc", "hint #34" /* bti c */, "mov x1, sp", "b {push}", ".cfi_endproc", push = sym push)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscap_label_push(label: *const u8) {
    // SAFETY: the header requires the label to last until it is popped.
    unsafe { push(label, 0) }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_label_pop() {
    syscap::Label::pop();
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_label_depth() -> u32 {
    with_label_stack(|stack| stack.depth.load(Relaxed))
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_label_pop_to(depth: u32) {
    with_label_stack(|stack| stack.unwind(depth));
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_pause() {
    adjust_pause_depth(1);
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_resume() {
    adjust_pause_depth(-1);
}
