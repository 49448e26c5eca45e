//! Hooks thread creation, to sample each new thread from its start, and `ptrace`, to stop sampling
//! a process that asks to be traced.

use core::ffi::{c_int, c_long, c_void};
use core::mem::transmute;
use core::sync::atomic::Ordering::SeqCst;

use syscap_inproc::export_hooks;
use syscap_inproc::preload::Hook;
use syscap_inproc::sampler::ThreadSlot;

use crate::{sampling, signals, thread_exit};

type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

export_hooks!(pthread_create, thrd_create, ptrace);

/// A thread's start routine and its argument.
#[repr(C)]
struct ThreadStart {
    routine: Routine,
    argument: *mut c_void,
}

/// Returns the real function behind a hook that starts threads. Before glibc 2.34 that function is
/// in a separate library, which a program without threads may load late.
///
/// # Safety
///
/// `F` must be the type of a pointer to the real function.
unsafe fn real_creator<F: Copy>(hook: &Hook) -> Option<F> {
    crate::start_once();
    // SAFETY: the caller guarantees that `F` is the right type. The other pointer is only tested
    // for null, so its type does not matter.
    unsafe {
        if real::pthread_create.next::<Routine>().is_none() {
            for hook in real::ALL {
                hook.resolve();
            }
            thread_exit::create_key();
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
    // SAFETY: `Create` is the signature of `pthread_create`, and the arguments come from the
    // program.
    unsafe {
        let Some(create) = real_creator::<Create>(&real::pthread_create) else {
            return libc::EAGAIN;
        };
        create_sampled_thread(ThreadStart { routine, argument }, |start| {
            create(thread, attributes, start.routine, start.argument)
        })
    }
}

/// Hooks C11's `thrd_create`, which does not call the exported `pthread_create`. Its start routine
/// differs only in its return type.
unsafe extern "C" fn thrd_create(
    thread: *mut c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    type Create = unsafe extern "C" fn(*mut c_void, Routine, *mut c_void) -> c_int;
    const THRD_ERROR: c_int = 2;
    // SAFETY: `Create` is the signature of `thrd_create`, and the arguments come from the program.
    unsafe {
        let Some(create) = real_creator::<Create>(&real::thrd_create) else { return THRD_ERROR };
        create_sampled_thread(ThreadStart { routine, argument }, |start| {
            create(thread, start.routine, start.argument)
        })
    }
}

/// Hooks `ptrace`. A debugger's child asks to be traced before its `exec`, and each of the
/// sampler's signals would then stop it. The real function is variadic, but these architectures
/// pass variadic arguments like any others.
unsafe extern "C" fn ptrace(request: c_int, pid: c_int, address: usize, data: usize) -> c_long {
    type Ptrace = unsafe extern "C" fn(c_int, ...) -> c_long;
    const PTRACE_TRACEME: c_int = 0;
    crate::start_once();
    if request == PTRACE_TRACEME && sampling::is_running() {
        signals::stop_sampling("it runs under a debugger or a tracer");
    }
    // SAFETY: `Ptrace` is the signature of `ptrace`, and the arguments come from the program.
    unsafe { real::ptrace.next::<Ptrace>().map_or(-1, |real| real(request, pid, address, data)) }
}

/// Calls `create` so that the new thread starts sampling before it runs `start`.
///
/// # Safety
///
/// `create` must return 0 if and only if it started a thread with the given routine and argument.
unsafe fn create_sampled_thread(
    start: ThreadStart,
    create: impl FnOnce(ThreadStart) -> c_int,
) -> c_int {
    let Some(slot) = sampling::is_running().then(sampling::acquire_slot).flatten() else {
        return create(start);
    };
    slot.start_arguments[0].store(start.routine as usize, SeqCst);
    slot.start_arguments[1].store(start.argument as usize, SeqCst);
    let result =
        create(ThreadStart { routine: trampoline, argument: core::ptr::from_ref(slot) as _ });
    if result != 0 {
        slot.release();
    }
    result
}

/// Starts sampling, and then jumps to the program's routine. The jump leaves no frame for
/// `pthread_exit` to unwind through or for a profile to show.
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
        // Branch target identification allows a jump to a function's entry only through x16 or x17.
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

/// Starts sampling the new thread, and returns the program's routine and argument to the trampoline
/// in two registers.
unsafe extern "C" fn enter(slot: &'static ThreadSlot) -> ThreadStart {
    let [routine, argument] = slot.start_arguments.each_ref().map(|word| word.load(SeqCst));
    // SAFETY: `create_sampled_thread` acquired the slot for this thread, and stored a valid routine
    // in it.
    unsafe {
        sampling::add_this_thread(slot);
        ThreadStart {
            routine: transmute::<usize, Routine>(routine),
            argument: argument as *mut c_void,
        }
    }
}
