//! Gives each new thread its timer.

use std::ffi::{c_int, c_void};

use syscap::__private::inside::memory::Mapping;
use syscap::__private::inside::next::Next;
use syscap::__private::inside::sampler::preloaded as sampler;

type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(
    *mut libc::pthread_t,
    *const libc::pthread_attr_t,
    Routine,
    *mut c_void,
) -> c_int;

#[repr(C)]
struct Start {
    routine: Routine,
    argument: *mut c_void,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    static NEXT: Next = Next::new(c"pthread_create");
    // SAFETY: the arguments are the caller's.
    unsafe {
        through_trampoline(Start { routine, argument }, |start| {
            NEXT.get::<Create>()(thread, attributes, start.routine, start.argument)
        })
    }
}

/// C11's, which does not go through the other. Its routine differs only in what it returns.
#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(
    thread: *mut c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    type Create = unsafe extern "C" fn(*mut c_void, Routine, *mut c_void) -> c_int;
    static NEXT: Next = Next::new(c"thrd_create");
    // SAFETY: the arguments are the caller's.
    unsafe {
        through_trampoline(Start { routine, argument }, |start| {
            NEXT.get::<Create>()(thread, start.routine, start.argument)
        })
    }
}

/// # Safety
///
/// `create` returns 0 if and only if it started a thread on what it is given.
unsafe fn through_trampoline(start: Start, create: impl FnOnce(Start) -> c_int) -> c_int {
    // Another library's constructor may start a thread before this one's has run.
    crate::start_once(std::iter::empty());
    if !sampler::is_running() {
        return create(start);
    }
    // An allocator that starts a thread may hold its own lock, so `start` goes in a page of its own,
    // which the new thread gives back, or this one if there is none.
    let Some(page) = Mapping::anonymous(size_of::<Start>(), libc::PROT_READ | libc::PROT_WRITE)
    else {
        return create(start);
    };
    // SAFETY: the page is new, and large enough.
    unsafe { page.start().cast::<Start>().write(start) };
    let result = create(Start { routine: trampoline, argument: page.start().cast() });
    if result == 0 {
        std::mem::forget(page);
    }
    result
}

/// Jumps to the program's routine, and so leaves no frame for `pthread_exit` to unwind through or
/// for a profile to show.
#[unsafe(naked)]
unsafe extern "C" fn trampoline(_: *mut c_void) -> *mut c_void {
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "hint #34" /* bti c */,
        "str x30, [sp, #-16]!",
        ".cfi_adjust_cfa_offset 16",
        ".cfi_offset x30, -16",
        "bl {enter}",
        "ldr x30, [sp], #16",
        ".cfi_adjust_cfa_offset -16",
        ".cfi_restore x30",
        // Only through this register may a jump reach a function that is guarded against them.
        "mov x16, x0",
        "mov x0, x1",
        "br x16",
        ".cfi_endproc",
        enter = sym enter,
    );
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {enter}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rdx",
        "jmp rax",
        ".cfi_endproc",
        enter = sym enter,
    );
}

/// The result comes back in two registers.
unsafe extern "C" fn enter(page: *mut Start) -> Start {
    // SAFETY: `pthread_create` made the page for this thread alone.
    let start = unsafe {
        let start = page.read();
        libc::munmap(page.cast(), size_of::<Start>());
        start
    };
    sampler::add_this_thread();
    start
}
