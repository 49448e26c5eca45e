//! System calls that bypass the C library.
//!
//! The C library's wrappers change `errno`, many are cancellation points, and the program may have
//! replaced any of them. None of that is acceptable in a signal handler or in `malloc`. On
//! architectures that have neither the signal sampler nor the preloaded libraries, the wrappers are
//! used, and the caller must preserve `errno` and disable cancellation.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod direct;

use core::ffi::c_int;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub use direct::*;

/// The error number of a system call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = core::result::Result<T, Errno>;

/// Makes the system call `$number`, whose wrapper in the C library is `$wrapper`. The macro needs
/// an `unsafe` block. An argument after a semicolon is one of the wrapper's variadic arguments.
macro_rules! portable_call {
    ($number:ident, $wrapper:ident($($argument:expr),* $(; $variable:expr)?)) => {{
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        let result = $crate::call!($number $(, $argument)* $(, $variable)?);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let result = match libc::$wrapper($($argument as _),* $(, $variable)?) as isize {
            -1 => Err($crate::sys::Errno(*libc::__errno_location())),
            value => Ok(value as usize),
        };
        result
    }};
}
pub(crate) use portable_call;

/// An open file descriptor, which is closed when this is dropped.
pub struct Fd(pub c_int);

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor has no other owner.
        let _ = unsafe { portable_call!(SYS_close, close(self.0)) };
    }
}

pub fn pid() -> i32 {
    // SAFETY: the call takes no argument.
    unsafe { portable_call!(SYS_getpid, getpid()) }.unwrap_or(0) as i32
}

pub fn tid() -> i32 {
    // SAFETY: the call takes no argument.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    return unsafe { crate::call!(SYS_gettid) }.unwrap_or(0) as i32;
    // SAFETY: the call takes no argument.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    return unsafe { libc::syscall(libc::SYS_gettid) } as i32;
}

/// An entry of the auxiliary vector that the kernel passed to the program, or 0.
pub fn auxv(key: libc::c_ulong) -> usize {
    // SAFETY: the function only reads that vector, and sets the thread's `errno` if the entry is missing.
    unsafe {
        let errno = *libc::__errno_location();
        let value = libc::getauxval(key);
        *libc::__errno_location() = errno;
        value as usize
    }
}

pub fn page_size() -> usize {
    auxv(libc::AT_PAGESZ)
}

/// The soft limit on `resource`, or `u64::MAX` if there is none.
pub fn soft_limit(resource: c_int) -> u64 {
    let mut limit = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: the kernel only fills in `limit`.
    let _ =
        unsafe { portable_call!(SYS_prlimit64, prlimit64(0, resource, 0usize, &raw mut limit)) };
    limit.rlim_cur
}

/// The vDSO's `clock_gettime`, once a preloaded library has looked it up.
pub(crate) static VDSO_CLOCK_GETTIME: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// Reads `clock`, in nanoseconds.
#[inline]
pub fn clock(clock: libc::clockid_t) -> i64 {
    type ClockGettime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;
    // SAFETY: zeros are a valid time, which either call only fills in. `VDSO_CLOCK_GETTIME` is null or a
    // function of that type.
    let time = unsafe {
        let mut time: libc::timespec = core::mem::zeroed();
        match core::mem::transmute::<*mut (), Option<ClockGettime>>(
            VDSO_CLOCK_GETTIME.load(Relaxed),
        ) {
            Some(vdso) => _ = vdso(clock, &mut time),
            None => _ = portable_call!(SYS_clock_gettime, clock_gettime(clock, &raw mut time)),
        }
        time
    };
    #[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit systems")]
    let (seconds, nanos) = (i64::from(time.tv_sec), i64::from(time.tv_nsec));
    seconds * 1_000_000_000 + nanos
}

/// The time on the clock that captures use.
#[inline]
pub fn now() -> i64 {
    clock(libc::CLOCK_MONOTONIC)
}

pub(crate) fn timespec(nanos: u64) -> libc::timespec {
    // SAFETY: zeros are a valid time.
    let mut time: libc::timespec = unsafe { core::mem::zeroed() };
    time.tv_sec = (nanos / 1_000_000_000) as _;
    time.tv_nsec = (nanos % 1_000_000_000) as _;
    time
}

/// Sleeps for `nanos`, or until a signal handler runs.
pub fn sleep(nanos: u64) {
    let time = timespec(nanos);
    // SAFETY: the kernel only reads `time`.
    let _ = unsafe { portable_call!(SYS_nanosleep, nanosleep(&raw const time, 0usize)) };
}
