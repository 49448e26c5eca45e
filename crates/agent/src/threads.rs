//! Follows the program's threads from their start to their end, and notices one that asks to be traced.

use core::ffi::{c_int, c_long, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use syscap_inproc::export_hooks;
use syscap_inproc::preload::{self, Hook};
use syscap_inproc::sampler::Slot;

use crate::sampling;

type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

export_hooks!(pthread_create, thrd_create, ptrace);

/// The key whose destructor releases a thread's slot, and `pthread_setspecific`, or 0 without a key.
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);
static SET_SPECIFIC: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
struct Start {
    routine: Routine,
    argument: *mut c_void,
}

/// Makes the key, if the C library's threads are loaded. Call this only before the first thread starts.
pub fn prepare_exit_hook() {
    type CreateKey = unsafe extern "C" fn(*mut u32, extern "C" fn(*mut c_void)) -> c_int;
    extern "C" fn at_thread_exit(slot: *mut c_void) {
        // After a bare `clone`, which runs no fork handler, the slot is the parent's.
        if sampling::is_own_process() {
            // SAFETY: the key's value is a slot, and slots are never freed.
            unsafe { &*slot.cast::<Slot>() }.release();
        }
    }
    let [Some(create), Some(set)] =
        [c"pthread_key_create", c"pthread_setspecific"].map(preload::next_function)
    else {
        return;
    };
    // SAFETY: that is the function's signature, and it only fills in the key.
    if unsafe { transmute::<usize, CreateKey>(create)(EXIT_KEY.as_ptr(), at_thread_exit) } == 0 {
        SET_SPECIFIC.store(set, SeqCst);
    }
}

/// Has `slot` released when the calling thread ends.
pub fn release_at_exit(slot: &'static Slot) {
    type SetSpecific = Option<unsafe extern "C" fn(u32, *const Slot) -> c_int>;
    // SAFETY: that is the function's signature, and the key is valid once the function is published.
    unsafe {
        if let Some(set) = transmute::<usize, SetSpecific>(SET_SPECIFIC.load(SeqCst)) {
            set(EXIT_KEY.load(SeqCst), slot);
        }
    }
}

/// The real function behind a hook that starts threads. Before glibc 2.34 it is in a library of its
/// own, which a program without threads may load late.
///
/// # Safety
///
/// `F` is the type of a pointer to that function.
unsafe fn real_creator<F: Copy>(hook: &Hook) -> Option<F> {
    crate::start_once();
    // SAFETY: the caller's promise, and any pointer type suits a test for presence.
    unsafe {
        if real::pthread_create.next::<Routine>().is_none() {
            real::ALL.iter().copied().for_each(Hook::resolve);
            prepare_exit_hook();
        }
        hook.next()
    }
}

unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *const c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    type Create = unsafe extern "C" fn(*mut c_void, *const c_void, Routine, *mut c_void) -> c_int;
    // SAFETY: that is its signature, and the arguments are the caller's.
    unsafe {
        let Some(create) = real_creator::<Create>(&real::pthread_create) else {
            return libc::EAGAIN;
        };
        through_trampoline(Start { routine, argument }, |start| {
            create(thread, attributes, start.routine, start.argument)
        })
    }
}

/// C11's function, which does not go through the other. Its routine differs only in what it returns.
unsafe extern "C" fn thrd_create(
    thread: *mut c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    type Create = unsafe extern "C" fn(*mut c_void, Routine, *mut c_void) -> c_int;
    const THRD_ERROR: c_int = 2;
    // SAFETY: that is its signature, and the arguments are the caller's.
    unsafe {
        let Some(create) = real_creator::<Create>(&real::thrd_create) else { return THRD_ERROR };
        through_trampoline(Start { routine, argument }, |start| {
            create(thread, start.routine, start.argument)
        })
    }
}

/// A debugger's child asks to be traced before its `exec`, and each signal would then stop it. The
/// real function has variable arguments, which are passed as any others on these architectures.
unsafe extern "C" fn ptrace(request: c_int, pid: c_int, address: usize, data: usize) -> c_long {
    type Ptrace = unsafe extern "C" fn(c_int, ...) -> c_long;
    const PTRACE_TRACEME: c_int = 0;
    crate::start_once();
    if request == PTRACE_TRACEME && sampling::is_running() {
        sampling::stop("it runs under a debugger or a tracer");
    }
    // SAFETY: that is its signature, and the arguments are the caller's.
    unsafe { real::ptrace.next::<Ptrace>().map_or(-1, |real| real(request, pid, address, data)) }
}

/// # Safety
///
/// `create` returns 0 if and only if it started a thread on what it is given.
unsafe fn through_trampoline(start: Start, create: impl FnOnce(Start) -> c_int) -> c_int {
    let Some(slot) = sampling::is_running().then(sampling::take_slot).flatten() else {
        return create(start);
    };
    slot.message[0].store(start.routine as usize, SeqCst);
    slot.message[1].store(start.argument as usize, SeqCst);
    let result = create(Start { routine: trampoline, argument: core::ptr::from_ref(slot) as _ });
    if result != 0 {
        slot.release();
    }
    result
}

/// Jumps to the program's routine, and so leaves no frame for `pthread_exit` to unwind through or
/// for a profile to show.
#[unsafe(naked)]
unsafe extern "C" fn trampoline(_: *mut c_void) -> *mut c_void {
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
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
    core::arch::naked_asm!(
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
unsafe extern "C" fn enter(slot: &'static Slot) -> Start {
    let [routine, argument] = slot.message.each_ref().map(|word| word.load(SeqCst));
    // SAFETY: `through_trampoline` took the slot for this thread, and stored its routine there.
    unsafe {
        sampling::add_this_thread(slot);
        Start { routine: transmute::<usize, Routine>(routine), argument: argument as *mut c_void }
    }
}
