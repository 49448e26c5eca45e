//! Labels and pauses. The header has inline forms of push and pop; these serve other languages.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use syscap::__private::{count_pauses, with_labels};

#[unsafe(no_mangle)]
pub extern "C" fn syscap_labels_() -> *const c_void {
    with_labels(|stack| std::ptr::from_ref(stack).cast())
}

unsafe extern "C" fn push(label: *const u8, sp: usize) {
    // SAFETY: the header asks for a label that lasts until its pop.
    with_labels(|stack| unsafe { stack.push(label, sp) });
}

/// The label belongs to the caller's frame, which starts just above the return address.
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
    // SAFETY: the caller's promise.
    unsafe { push(label, 0) }
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_label_pop() {
    syscap::Label::pop();
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_label_depth() -> u32 {
    with_labels(|stack| stack.depth.load(Relaxed))
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_label_pop_to(depth: u32) {
    with_labels(|stack| stack.unwind(depth));
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_pause() {
    count_pauses(1);
}

#[unsafe(no_mangle)]
pub extern "C" fn syscap_resume() {
    count_pauses(-1);
}
