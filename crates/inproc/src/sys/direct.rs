//! Direct system calls on x86-64 and AArch64, and the wrappers that only those architectures need.

use core::ffi::{CStr, c_int, c_long};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Errno, Fd, Result};

/// Makes a system call by the name of its number in `libc`, such as `SYS_close`. The macro needs an
/// `unsafe` block.
#[macro_export]
macro_rules! call {
    ($number:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::system_call(libc::$number, [$($argument as usize),*])
    };
}

/// The address of the C symbol `$name`, or 0 if no loaded object defines it.
#[macro_export]
macro_rules! weak_address {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: the assembly only reads the symbol's GOT slot, in which the loader has put its
        // address or 0.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, readonly, nostack, preserves_flags),
            );
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        address
    }};
}

/// Makes the system call `number`.
///
/// # Safety
///
/// The arguments must be valid for the system call `number`.
#[inline]
pub unsafe fn system_call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize> {
    let [a, b, c, d, e, f] =
        core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller guarantees that the arguments
    // are valid.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as c_int)) } else { Ok(result as usize) }
}

/// The bit that stands for `signal` in a signal mask.
pub const fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Changes the calling thread's signal mask as `sigprocmask` does, and returns the previous mask.
pub fn mask_signals(how: c_int, signals: u64) -> u64 {
    let mut previous = 0u64;
    // SAFETY: both sets have the size that is given.
    let _ = unsafe { call!(SYS_rt_sigprocmask, how, &raw const signals, &raw mut previous, 8) };
    previous
}

/// The handler and the flags that the kernel has for `signal`.
pub fn signal_action(signal: c_int) -> (libc::sighandler_t, c_int) {
    let mut action = [0usize; 4];
    // SAFETY: the kernel's `struct sigaction` is four words, and the call only fills it in.
    let _ = unsafe { call!(SYS_rt_sigaction, signal, 0, &raw mut action, 8) };
    (action[0], action[1] as c_int)
}

/// The calling thread's name, padded with NULs.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { call!(SYS_prctl, libc::PR_GET_NAME, &raw mut name) };
    name
}

/// The part of `text` before its first NUL.
pub fn until_nul(text: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(text).map_or(text, CStr::to_bytes)
}

/// Joins a path around a decimal number. The result ends in a NUL, and is cut short if it does not fit.
pub fn numbered_path(prefix: &[u8], number: u32, suffix: &[u8]) -> [u8; 40] {
    let powers = (0..=number.checked_ilog10().unwrap_or(0)).rev();
    let digits = powers.map(|power| b'0' + (number / 10u32.pow(power) % 10) as u8);
    let bytes = prefix.iter().copied().chain(digits).chain(suffix.iter().copied());
    let mut path = [0; 40];
    for (slot, byte) in path.iter_mut().take(39).zip(bytes) {
        *slot = byte;
    }
    path
}

/// Returns as much of the start of a file as one read gives.
pub fn read_file<'a>(path: &core::ffi::CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let flags = libc::O_RDONLY | libc::O_CLOEXEC;
    // SAFETY: the path is a C string, and the kernel writes no more than `buffer` holds.
    let len = unsafe {
        let file = Fd(call!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags).ok()? as c_int);
        call!(SYS_read, file.0, buffer.as_mut_ptr(), buffer.len()).ok()?
    };
    buffer.get(..len)
}

/// The number that `/proc` gives for `field` in the calling thread's status.
pub fn status_number(field: &[u8]) -> Option<u32> {
    let mut status = [0u8; 2048];
    let mut lines =
        read_file(c"/proc/thread-self/status", &mut status)?.split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(b":\t"))?;
    str::from_utf8(value).ok()?.parse().ok()
}

/// Whether the eight bytes at `address` can be read.
pub fn is_readable(address: u64) -> bool {
    // SAFETY: the operation is invalid, so the call changes nothing. The kernel reads the set
    // before it checks the operation, so an unreadable address gives a different error.
    let result = unsafe { call!(SYS_rt_sigprocmask, -1isize, address, 0, 8) };
    address != 0 && result == Err(Errno(libc::EINVAL))
}

/// Whether a seccomp filter applies to the calling thread.
pub fn has_seccomp_filter() -> bool {
    // SAFETY: the request takes no argument.
    let mode = unsafe { call!(SYS_prctl, libc::PR_GET_SECCOMP) };
    // A kernel without seccomp does not know the request. Any other error comes from a filter.
    !matches!(mode, Ok(0) | Err(Errno(libc::EINVAL)))
}

/// Whether the program started with no other seccomp filters than the recorder's, as in a container.
static HAS_RECORDERS_FILTERS: AtomicBool = AtomicBool::new(false);

/// Compares the filters that the program starts with to the number that the recorder has.
pub fn note_seccomp_filters(recorders: Option<u32>) {
    let are_equal = recorders.is_some() && status_number(b"Seccomp_filters") == recorders;
    HAS_RECORDERS_FILTERS.store(are_equal, Relaxed);
}

/// Copies memory that another thread may be unmapping. Returns false if any of it is not mapped.
///
/// # Safety
///
/// Any bytes must be a valid `T`, which is no larger than a page.
pub unsafe fn read_checked<T: ?Sized>(address: u64, value: &mut T) -> bool {
    let len = size_of_val(value);
    let to = libc::iovec { iov_base: core::ptr::from_mut(value).cast(), iov_len: len };
    let from = libc::iovec { iov_base: address as *mut _, iov_len: len };
    // SAFETY: both the system call and the fallback write only to `value`, for which any bytes are
    // valid.
    unsafe {
        // A program's own filter may kill it for a call that it never makes.
        let result = if has_only_recorders_filters() {
            call!(SYS_process_vm_readv, super::tid(), &raw const to, 1, &raw const from, 1, 0)
        } else {
            Err(Errno(libc::EPERM))
        };
        match result {
            Ok(copied) => copied == len,
            Err(Errno(libc::EFAULT)) => false,
            // Old container runtimes deny that call.
            Err(_) => read_probed(address, value),
        }
    }
}

/// Like [`read_checked`], with only a system call that every program makes. Checking first leaves a very
/// short window in which the memory could be unmapped.
///
/// # Safety
///
/// Any bytes must be a valid `T`, which is no larger than a page.
pub unsafe fn read_probed<T: ?Sized>(address: u64, value: &mut T) -> bool {
    let len = size_of_val(value);
    let is_mapped = is_readable(address & !7)
        && is_readable(address.wrapping_add(len as u64).wrapping_sub(1) & !7);
    if is_mapped {
        // SAFETY: both ends of the source are readable, and any bytes are valid in `value`.
        unsafe { core::ptr::copy(address as *const u8, core::ptr::from_mut(value).cast(), len) };
    }
    is_mapped
}

/// Whether the program has no seccomp filter of its own, which might kill it for an unusual system call.
pub fn has_only_recorders_filters() -> bool {
    HAS_RECORDERS_FILTERS.load(Relaxed) || !has_seccomp_filter()
}

/// Whether the program inherited a filter that the recorder lacks. This makes only the system calls that the
/// dynamic loader has made already.
pub fn started_with_own_filter() -> bool {
    !HAS_RECORDERS_FILTERS.load(Relaxed) && status_number(b"Seccomp").is_some_and(|mode| mode != 0)
}
