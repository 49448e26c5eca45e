//! Hooks: the functions that a preloaded library exports to interpose on the C library's.
//!
//! Each exported symbol is one jump through a pointer. To disable itself, the library points those
//! at the real functions, and then leaves no frame in any stack. That matters to LeakSanitizer,
//! which classifies an allocation by its caller.

use core::ffi::CStr;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// One hooked function.
#[repr(C)]
pub struct Hook {
    /// The address that the exported symbol jumps to. The assembly needs this to be the first
    /// field.
    target: AtomicPtr<()>,
    /// The function that the program would have called, or null.
    next: AtomicPtr<()>,
    name: &'static CStr,
}

impl Hook {
    pub const fn new(name: &'static str, replacement: *mut ()) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!() };
        Self {
            target: AtomicPtr::new(replacement),
            next: AtomicPtr::new(core::ptr::null_mut()),
            name,
        }
    }

    /// Looks up the real function. Call this only before the first thread starts.
    pub fn resolve(&self) {
        self.next.store(super::next_function(self.name).unwrap_or(0) as *mut (), Relaxed);
    }

    /// The real function, if it has been [resolved](Self::resolve) and exists.
    ///
    /// # Safety
    ///
    /// `F` must be the type of a pointer to the real function.
    #[inline(always)]
    pub unsafe fn next<F: Copy>(&self) -> Option<F> {
        let next = self.next.load(Relaxed);
        // SAFETY: the caller guarantees that `F` is a pointer to this function.
        (!next.is_null()).then(|| unsafe { core::mem::transmute_copy(&next) })
    }

    /// The address of the real function, or 0.
    pub fn next_address(&self) -> u64 {
        self.next.load(Relaxed).addr() as u64
    }

    /// Routes the program's later calls directly to the real function.
    pub fn bypass(&self) {
        let next = self.next.load(Relaxed);
        if !next.is_null() {
            self.target.store(next, Relaxed);
        }
    }
}

/// Exports each named function of the calling module as a hook. The macro defines the module
/// `real`, which has a [`Hook`] under each name and lists them in `real::ALL`.
#[macro_export]
macro_rules! export_hooks {
    ($($name:ident),* $(,)?) => {
        #[allow(non_upper_case_globals, reason = "each has the name of its function")]
        pub(crate) mod real {
            use $crate::preload::Hook;
            $(pub static $name: Hook =
                Hook::new(concat!(stringify!($name), "\0"), super::$name as *mut ());)*
            pub static ALL: &[&Hook] = &[$(&$name),*];
        }

        mod exported {
            $(#[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "aarch64")]
                core::arch::naked_asm!(
                    ".cfi_startproc",
                    "hint #34" /* bti c */,
                    "adrp x16, {hook}",
                    "ldr x16, [x16, :lo12:{hook}]",
                    "br x16",
                    ".cfi_endproc",
                    hook = sym super::real::$name,
                );
                #[cfg(target_arch = "x86_64")]
                core::arch::naked_asm!(
                    ".cfi_startproc",
                    "jmp qword ptr [rip + {hook}]",
                    ".cfi_endproc",
                    hook = sym super::real::$name,
                );
            })*
        }
    };
}
