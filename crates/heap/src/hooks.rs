//! The hooks on the allocator and on the C library's functions that map memory.
//!
//! Every function that captures registers for a stack is inlined into the hooks, so that exactly
//! one frame of this library has to be left out.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;

use syscap_inproc::export_hooks;
use syscap_inproc::stack::Caller;
use syscap_rt::heap::tag;

use crate::stream::UNLOADS;
use crate::thread::ReentrancyGuard;
use crate::{pool, sampling};

type Block = *mut c_void;

export_hooks!(
    malloc,
    calloc,
    realloc,
    reallocarray,
    aligned_alloc,
    memalign,
    valloc,
    pvalloc,
    posix_memalign,
    free,
    mmap,
    mmap64,
    munmap,
    mremap,
    dlclose,
);

/// Calls the real function `$name`, or evaluates to `$missing` if the C library has none.
macro_rules! call_real {
    ($name:ident, $missing:expr, fn($($argument:ident: $type:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        // SAFETY: `Function` is the signature of the real function.
        let resolved = || unsafe { real::$name.next::<Function>() };
        let resolve = || {
            crate::resolve_hooks();
            resolved()
        };
        match resolved().or_else(resolve) {
            // SAFETY: the program's arguments are passed on unchanged.
            Some(function) => unsafe { function($($argument),*) },
            None => $missing,
        }
    }};
}

#[inline(never)]
fn emit(guard: &ReentrancyGuard, tag: u32, address: Block, size: usize) {
    pool::with_stream(guard, |stream| stream.emit(tag, address as u64, size as u64));
}

#[inline(never)]
fn emit_with_stack(
    guard: &ReentrancyGuard,
    caller: &Caller,
    tag: u32,
    address: Block,
    size: usize,
) {
    pool::with_stream(guard, |stream| {
        let stack_memory = |sp| guard.stack_memory(sp);
        stream.emit_with_stack(stack_memory, caller, tag, address as u64, size as u64)
    });
}

/// Records one call to the allocator. Every such call is treated as a reallocation: it replaces
/// `old`, which may be null, with a block of `size` bytes, or returns null.
#[inline(always)]
fn record_allocation(old: Block, size: usize, call: impl FnOnce() -> Block) -> Block {
    let Some(guard) = ReentrancyGuard::enter() else { return call() };
    let was_recorded = !old.is_null() && guard.remove_if_recorded(old as u64);
    if was_recorded {
        emit(&guard, if size == 0 { tag::FREED } else { tag::REALLOCATING }, old, 0);
    }
    let new = call();
    if new.is_null() {
        if was_recorded && size > 0 {
            guard.insert_sampled(old as u64);
            emit(&guard, tag::REALLOC_FAILED, old, 0);
        }
    } else if guard.should_record(new as u64, size as u64) {
        emit_with_stack(&guard, &Caller::here(1), tag::ALLOCATED, new, size);
    }
    new
}

macro_rules! allocator_hooks {
    ($($function:ident ($($argument:ident: $type:ty),*) => $old:expr, $size:expr;)*) => {$(
        unsafe extern "C" fn $function($($argument: $type),*) -> Block {
            record_allocation($old, $size, || call_real!($function, null_mut(), fn($($argument: $type),*) -> Block))
        }
    )*};
}

allocator_hooks! {
    malloc (size: usize) => null_mut(), size;
    calloc (count: usize, size: usize) => null_mut(), count.saturating_mul(size);
    realloc (old: Block, size: usize) => old, size;
    reallocarray (old: Block, count: usize, size: usize) => old, count.saturating_mul(size);
    aligned_alloc (alignment: usize, size: usize) => null_mut(), size;
    memalign (alignment: usize, size: usize) => null_mut(), size;
    valloc (size: usize) => null_mut(), size;
    pvalloc (size: usize) => null_mut(), size;
}

unsafe extern "C" fn posix_memalign(result: *mut Block, alignment: usize, size: usize) -> c_int {
    let mut error = 0;
    record_allocation(null_mut(), size, || {
        error = call_real!(
            posix_memalign,
            libc::ENOMEM,
            fn(result: *mut Block, alignment: usize, size: usize) -> c_int
        );
        // SAFETY: the allocator has just stored the block's address in `result`.
        if error == 0 { unsafe { *result } } else { null_mut() }
    });
    error
}

unsafe extern "C" fn free(block: Block) {
    #[inline(never)]
    fn record_free(block: Block) {
        if let Some(guard) =
            ReentrancyGuard::enter().filter(|guard| guard.remove_if_recorded(block as u64))
        {
            emit(&guard, tag::FREED, block, 0);
        }
    }
    if !sampling::is_known_unsampled(block as u64) && !block.is_null() {
        record_free(block);
    }
    call_real!(free, (), fn(block: Block) -> ())
}

/// The entry point that `syscap::Allocator` calls. Programs are built against its name and its
/// signature, so neither may change.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscap_heap_hook_1(
    old: Block,
    size: usize,
    call: unsafe extern "C" fn(Block) -> Block,
    context: Block,
) -> Block {
    // SAFETY: the caller guarantees that `call` may be called with `context`.
    record_allocation(old, size, || unsafe { call(context) })
}

/// Records one call to `mmap`.
#[inline(always)]
fn record_mapping(
    len: usize,
    protection: c_int,
    flags: c_int,
    call: impl FnOnce() -> Block,
) -> Block {
    let Some(guard) = ReentrancyGuard::enter() else { return call() };
    let start = call();
    // A mapping that cannot be written only reserves addresses.
    let is_memory = flags & libc::MAP_ANONYMOUS != 0 && protection & libc::PROT_WRITE != 0;
    if start == libc::MAP_FAILED {
        return start;
    }
    if is_memory {
        emit_with_stack(&guard, &Caller::here(1), tag::MAPPED, start, len);
    } else if flags & libc::MAP_FIXED != 0 {
        emit(&guard, tag::UNMAPPED, start, len);
    }
    start
}

macro_rules! mmap_hooks {
    ($($function:ident),*) => {$(
        unsafe extern "C" fn $function(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block {
            // musl has no `mmap64` from version 1.2.4 on, but still loads programs that call it.
            let plain = || call_real!(mmap, libc::MAP_FAILED, fn(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block);
            record_mapping(len, protection, flags, || {
                call_real!($function, plain(), fn(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block)
            })
        }
    )*};
}

mmap_hooks!(mmap, mmap64);

unsafe extern "C" fn munmap(start: Block, len: usize) -> c_int {
    let guard = ReentrancyGuard::enter().filter(|_| start.addr().is_multiple_of(4096));
    if let Some(guard) = &guard {
        emit(guard, tag::UNMAPPED, start, len);
    }
    call_real!(munmap, -1, fn(start: Block, len: usize) -> c_int)
}

/// Hooks `mremap`. Its last argument is variadic, but these architectures pass variadic arguments
/// like any others.
unsafe extern "C" fn mremap(
    old: Block,
    old_len: usize,
    len: usize,
    flags: c_int,
    new_address: Block,
) -> Block {
    let guard = ReentrancyGuard::enter();
    if let Some(guard) = &guard {
        emit(guard, tag::UNMAPPED, old, old_len);
    }
    let new = call_real!(
        mremap,
        libc::MAP_FAILED,
        fn(old: Block, old_len: usize, len: usize, flags: c_int, new_address: Block) -> Block
    );
    match &guard {
        Some(guard) if new == libc::MAP_FAILED => emit(guard, tag::UNMAP_FAILED, old, old_len),
        Some(guard) => emit_with_stack(guard, &Caller::here(1), tag::REMAPPED, new, len),
        None => {}
    }
    new
}

/// Hooks `dlclose`, to invalidate cached stacks. Unlike `dlopen`, this function is safe to hook,
/// because its behaviour does not depend on its caller.
unsafe extern "C" fn dlclose(library: Block) -> c_int {
    crate::deep_binding::check_before_closing(library);
    let result = call_real!(dlclose, -1, fn(library: Block) -> c_int);
    UNLOADS.fetch_add(1, SeqCst);
    result
}
