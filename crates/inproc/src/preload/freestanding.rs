//! The runtime support that a shared library must provide itself when it links no C library.
//!
//! Such a library depends on no other library and on no symbol version, and all its imports are
//! weak. So the loaders of musl and of every glibc accept it.

use core::ffi::{CStr, c_char, c_int};

use crate::weak_address;

/// Defines the panic handler and the C functions that a preloaded library needs. Its root crate
/// invokes this once.
#[macro_export]
macro_rules! freestanding_library {
    () => {
        #[panic_handler]
        fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
            // SAFETY: the instruction ends the process.
            unsafe {
                #[cfg(target_arch = "aarch64")]
                core::arch::asm!("udf #0", options(noreturn));
                #[cfg(target_arch = "x86_64")]
                core::arch::asm!("ud2", options(noreturn));
            }
        }

        #[unsafe(no_mangle)]
        extern "C" fn __asan_default_options() -> *const core::ffi::c_char {
            $crate::preload::asan_default_options()
        }

        // The compiler emits calls to these functions. They are hidden, so that the program never
        // binds to them. They are in assembly, because the compiler would turn a loop back into
        // such a call.
        core::arch::global_asm!(
            ".weak environ, getauxval, __errno_location, pthread_self",
            ".macro syscap_function name",
            ".globl \\name",
            ".hidden \\name",
            ".type \\name, %function",
            "\\name: .cfi_startproc",
            ".endm",
            ".macro syscap_end name",
            ".cfi_endproc",
            ".size \\name, . - \\name",
            ".endm",
            ".text",
            $crate::freestanding_functions!(),
            atfork = sym $crate::preload::register_fork_handlers,
        );
    };
}

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! freestanding_functions {
    () => {
        "syscap_function pthread_atfork
            jmp {atfork}
        syscap_end pthread_atfork
        syscap_function memcpy
            mov rax, rdi; mov rcx, rdx; rep movsb; ret
        syscap_end memcpy
        syscap_function memmove
            mov rax, rdi; sub rax, rsi; cmp rax, rdx; jae memcpy
            mov rax, rdi
        2:  mov cl, [rsi + rdx - 1]; mov [rdi + rdx - 1], cl; dec rdx; jnz 2b
            ret
        syscap_end memmove
        syscap_function memset
            mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret
        syscap_end memset
        syscap_function memcmp
            xor eax, eax
        2:  sub rdx, 1; jb 3f
            movzx eax, byte ptr [rdi]; movzx ecx, byte ptr [rsi]; inc rdi; inc rsi
            sub eax, ecx; jz 2b
        3:  ret
        syscap_end memcmp
        syscap_function bcmp
            jmp memcmp
        syscap_end bcmp
        syscap_function strlen
            mov rax, -1
        2:  inc rax; cmp byte ptr [rdi + rax], 0; jne 2b
            ret
        syscap_end strlen"
    };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! freestanding_functions {
    () => {
        "syscap_function pthread_atfork
            b {atfork}
        syscap_end pthread_atfork
        syscap_function memcpy
            mov x3, x0
        2:  cmp x2, #8; b.lo 3f
            ldr x4, [x1], #8; str x4, [x3], #8; sub x2, x2, #8; b 2b
        3:  cbz x2, 4f
            ldrb w4, [x1], #1; strb w4, [x3], #1; sub x2, x2, #1; b 3b
        4:  ret
        syscap_end memcpy
        syscap_function memmove
            sub x3, x0, x1; cmp x3, x2; b.hs memcpy
        2:  sub x2, x2, #1; ldrb w4, [x1, x2]; strb w4, [x0, x2]; cbnz x2, 2b
            ret
        syscap_end memmove
        syscap_function memset
            mov x3, x0; and x1, x1, #0xFF; mov x4, #0x0101010101010101; mul x1, x1, x4
        2:  cmp x2, #8; b.lo 3f
            str x1, [x3], #8; sub x2, x2, #8; b 2b
        3:  cbz x2, 4f
            strb w1, [x3], #1; sub x2, x2, #1; b 3b
        4:  ret
        syscap_end memset
        syscap_function memcmp
            mov x3, x0; mov w0, #0
        2:  cbz x2, 3f
            ldrb w0, [x3], #1; ldrb w4, [x1], #1; sub x2, x2, #1; subs w0, w0, w4; b.eq 2b
        3:  ret
        syscap_end memcmp
        syscap_function bcmp
            b memcmp
        syscap_end bcmp
        syscap_function strlen
            mov x1, x0; mov x0, #-1
        2:  add x0, x0, #1; ldrb w2, [x1, x0]; cbnz w2, 2b
            ret
        syscap_end strlen"
    };
}

type ForkHandler = Option<unsafe extern "C" fn()>;

/// Registers fork handlers, as `pthread_atfork` does. glibc links that function statically into
/// each caller, and exports `__register_atfork` instead.
///
/// # Safety
///
/// The handlers must meet the requirements of `pthread_atfork`. Call this only before the first
/// thread starts.
pub unsafe extern "C" fn register_fork_handlers(
    prepare: ForkHandler,
    parent: ForkHandler,
    child: ForkHandler,
) -> c_int {
    /// The signature in glibc, whose last argument is the library with which the handlers are
    /// unloaded. musl ignores that argument.
    type Register = unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, usize) -> c_int;
    let glibc = Some(weak_address!("__register_atfork")).filter(|&address| address != 0);
    match glibc.or_else(|| super::next_function(c"pthread_atfork")) {
        // SAFETY: both functions can be called with that signature.
        Some(function) => unsafe {
            core::mem::transmute::<usize, Register>(function)(prepare, parent, child, 0)
        },
        None => libc::ENOSYS,
    }
}

/// Supplies AddressSanitizer's default options.
///
/// AddressSanitizer refuses to start after a preloaded library, unless an option allows that. The
/// recorder puts the option in `ASAN_OPTIONS`, but a script may replace that variable. So the
/// libraries also supply it as the default, unless the program has defaults of its own.
pub fn asan_default_options() -> *const c_char {
    type Defaults = unsafe extern "C" fn() -> *const c_char;
    let next = super::next_function(c"__asan_default_options");
    // SAFETY: `Defaults` is the signature of `__asan_default_options`.
    let program_defaults =
        next.map(|function| unsafe { core::mem::transmute::<usize, Defaults>(function)() });
    // SAFETY: `__asan_default_options` returns null or a C string, and the pointer is not null
    // here.
    let is_given =
        |&text: &*const c_char| !text.is_null() && !unsafe { CStr::from_ptr(text) }.is_empty();
    program_defaults.filter(is_given).unwrap_or(c"verify_asan_link_order=0".as_ptr())
}
