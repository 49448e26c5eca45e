//! Safe wrappers for tracing a thread. All of them must be called on the one thread that is its tracer.

use std::ffi::{c_int, c_long};
use std::io;

use syscap_format::Tid;
use syscap_rt::unwind::Registers;

/// The `si_code` of a signal that a descriptor sent because it has data.
const POLL_IN: c_int = 1;

/// A change of a traced thread, which has not been consumed.
pub enum Change {
    /// The thread is stopped, and is about to receive this signal.
    Signal(c_int),
    /// The thread is stopped because it is exiting, has executed a program, or obeys a stop signal.
    Event,
    Exited,
}

fn request(request: c_long, tid: Tid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the callers in this file pass a pointer only where the request takes one of that type.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, tid.0, address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Starts tracing a thread without stopping it. The threads and processes that it starts are not traced.
pub fn seize(tid: Tid) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT;
    request(libc::PTRACE_SEIZE.into(), tid, 0, options as usize)
}

/// Resumes a stopped thread, and delivers `signal` to it unless that is 0. A thread that has been killed
/// meanwhile reports its exit next, so errors need no handling.
pub fn resume(tid: Tid, signal: c_int) {
    let _ = request(libc::PTRACE_CONT.into(), tid, 0, signal as usize);
}

/// Stops a traced thread. If it is in a system call, that call may fail with `EINTR`.
pub fn stop(tid: Tid) {
    let _ = request(libc::PTRACE_INTERRUPT.into(), tid, 0, 0);
}

/// Makes the kernel repeat a system call that [`stop`] has made fail with `EINTR`. The call still fails if a
/// signal handler runs first. On AArch64 the call's first argument is lost by then.
pub fn restart_interrupted_call(tid: Tid) {
    #[cfg(target_arch = "x86_64")]
    {
        const ERESTARTNOHAND: i64 = 514;
        let [number, result] = [libc::ORIG_RAX, libc::RAX].map(|index| 8 * index as usize);
        let peek = |offset| {
            let mut word = -1_i64;
            let _ = request(
                libc::PTRACE_PEEKUSER.into(),
                tid,
                offset,
                (&raw mut word).expose_provenance(),
            );
            word
        };
        let can_repeat = !matches!(peek(number), ..0 | libc::SYS_close | libc::SYS_connect);
        if can_repeat && peek(result) == -i64::from(libc::EINTR) {
            let _ = request(libc::PTRACE_POKEUSER.into(), tid, result, -ERESTARTNOHAND as usize);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = tid;
}

/// Stops tracing a stopped thread.
pub fn detach(tid: Tid) {
    let _ = request(libc::PTRACE_DETACH.into(), tid, 0, 0);
}

/// Waits for a change of the traced thread, and returns its id too, which an `execve` may change.
///
/// The change is not consumed. So if the recorder dies now, the kernel still delivers the thread's signal.
pub fn wait() -> io::Result<(Tid, Change)> {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: zeros are a valid `siginfo_t`. The call fills in the fields of a child's change.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(libc::P_ALL, 0, &mut info, flags) < 0 {
            return Err(io::Error::last_os_error());
        }
        (Tid(info.si_pid()), info.si_code, info.si_status())
    };
    let change = match (code, status >> 8) {
        (libc::CLD_TRAPPED, 0) => Change::Signal(status),
        (libc::CLD_TRAPPED | libc::CLD_STOPPED, _) => Change::Event,
        _ => Change::Exited,
    };
    Ok((tid, change))
}

/// Whether the signal at which a thread is stopped came from the tracer's descriptor `fd`.
pub fn is_signal_from(tid: Tid, fd: c_int) -> bool {
    /// The layout of `siginfo_t` for the signals of descriptors.
    #[repr(C)]
    #[derive(Default)]
    struct PollInfo {
        number: c_int,
        errno: c_int,
        code: c_int,
        band: c_long,
        fd: c_int,
        rest: [u64; 12],
    }
    const { assert!(size_of::<PollInfo>() == size_of::<libc::siginfo_t>()) };
    let mut info = PollInfo::default();
    request(libc::PTRACE_GETSIGINFO.into(), tid, 0, (&raw mut info).expose_provenance()).is_ok()
        && info.code == POLL_IN
        && info.fd == fd
}

/// The registers of a stopped thread of a 64-bit program.
pub fn registers(tid: Tid) -> Option<Registers> {
    /// The position of each register of the unwinder in `user_regs_struct`.
    #[cfg(target_arch = "x86_64")]
    const ORDER: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    let mut words = [0u64; size_of::<libc::user_regs_struct>() / 8];
    let mut buffer =
        libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    let set = libc::NT_PRSTATUS as usize;
    request(libc::PTRACE_GETREGSET.into(), tid, set, (&raw mut buffer).expose_provenance()).ok()?;
    #[cfg(target_arch = "x86_64")]
    let registers = Registers(ORDER.map(|index| words[index]));
    #[cfg(target_arch = "aarch64")]
    let registers = Registers(std::array::from_fn(|index| words[index]));
    (buffer.iov_len == size_of_val(&words)).then_some(registers)
}

/// Lets [`interrupt`] end the calling thread's [`wait`].
pub fn allow_interrupts() {
    extern "C" fn do_nothing(_: c_int) {}
    // SAFETY: zeros are a valid action and a valid set, and the handler touches nothing. Without
    // `SA_RESTART`, the signal makes a wait fail.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = do_nothing as *const () as usize;
        libc::sigaction(libc::SIGURG, &action, std::ptr::null_mut());
        libc::sigaddset(&mut action.sa_mask, libc::SIGURG);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, std::ptr::null_mut());
    }
}

/// Ends the [`wait`] of a thread, if it is in one. Unlike the other functions, any thread may call this.
pub fn interrupt(thread: &std::thread::JoinHandle<()>) {
    use std::os::unix::thread::JoinHandleExt;
    // SAFETY: the handle is borrowed, so the thread has been neither joined nor detached.
    unsafe { libc::pthread_kill(thread.as_pthread_t(), libc::SIGURG) };
}
