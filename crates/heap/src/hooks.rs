//! The functions that stand in front of the allocator's and the C library's.
//!
//! All that takes a stack is inlined into them, so that a stack has one frame of this library's to
//! leave out.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;

use syscap_inproc::export_hooks;
use syscap_inproc::stack::Caller;
use syscap_rt::heap::tag;

use crate::stream::UNLOADS;
use crate::thread::Guard;
use crate::{picking, pool};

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

/// Calls the real function `$name`, or gives `$missing` if the C library has none.
macro_rules! next {
    ($name:ident, $missing:expr, fn($($argument:ident: $type:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        // SAFETY: that is its signature.
        let resolved = || unsafe { real::$name.next::<Function>() };
        let resolve = || {
            crate::resolve_hooks();
            resolved()
        };
        match resolved().or_else(resolve) {
            // SAFETY: the arguments are the caller's.
            Some(next) => unsafe { next($($argument),*) },
            None => $missing,
        }
    }};
}

#[inline(never)]
fn emit(guard: &Guard, tag: u32, address: Block, size: usize) {
    pool::with_stream(guard, |stream| stream.emit(tag, address as u64, size as u64));
}

#[inline(never)]
fn emit_with_stack(guard: &Guard, caller: &Caller, tag: u32, address: Block, size: usize) {
    pool::with_stream(guard, |stream| {
        stream.emit_with_stack(guard, caller, tag, address as u64, size as u64)
    });
}

/// Each call of the allocator's replaces `old`, or null, by a block of `size` bytes, or by none.
#[inline(always)]
fn replace(old: Block, size: usize, call: impl FnOnce() -> Block) -> Block {
    let Some(guard) = Guard::take() else { return call() };
    let was_recorded = !old.is_null() && guard.remove_if_recorded(old as u64);
    if was_recorded {
        emit(&guard, if size == 0 { tag::FREED } else { tag::MOVED }, old, 0);
    }
    let new = call();
    if new.is_null() {
        if was_recorded && size > 0 {
            guard.remember(old as u64);
            emit(&guard, tag::KEPT, old, 0);
        }
    } else if guard.picks(new as u64, size as u64) {
        emit_with_stack(&guard, &Caller::here(1), tag::ALLOCATED, new, size);
    }
    new
}

macro_rules! allocators {
    ($($function:ident ($($argument:ident: $type:ty),*) => $old:expr, $size:expr;)*) => {$(
        unsafe extern "C" fn $function($($argument: $type),*) -> Block {
            replace($old, $size, || next!($function, null_mut(), fn($($argument: $type),*) -> Block))
        }
    )*};
}

allocators! {
    malloc (size: usize) => null_mut(), size;
    calloc (count: usize, size: usize) => null_mut(), count.saturating_mul(size);
    realloc (old: Block, size: usize) => old, size;
    reallocarray (old: Block, count: usize, size: usize) => old, count.saturating_mul(size);
    aligned_alloc (alignment: usize, size: usize) => null_mut(), size;
    memalign (alignment: usize, size: usize) => null_mut(), size;
    valloc (size: usize) => null_mut(), size;
    pvalloc (size: usize) => null_mut(), size;
}

unsafe extern "C" fn posix_memalign(place: *mut Block, alignment: usize, size: usize) -> c_int {
    let mut error = 0;
    replace(null_mut(), size, || {
        error = next!(
            posix_memalign,
            libc::ENOMEM,
            fn(place: *mut Block, alignment: usize, size: usize) -> c_int
        );
        // SAFETY: the allocator has just filled it.
        if error == 0 { unsafe { *place } } else { null_mut() }
    });
    error
}

unsafe extern "C" fn free(block: Block) {
    #[inline(never)]
    fn record_free(block: Block) {
        if let Some(guard) = Guard::take().filter(|guard| guard.remove_if_recorded(block as u64)) {
            emit(&guard, tag::FREED, block, 0);
        }
    }
    if !picking::is_surely_unpicked(block as u64) && !block.is_null() {
        record_free(block);
    }
    next!(free, (), fn(block: Block) -> ())
}

/// What `syscap::Allocator` calls. Programs are built against its name and its signature.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscap_heap_hook_1(
    old: Block,
    size: usize,
    call: unsafe extern "C" fn(Block) -> Block,
    with: Block,
) -> Block {
    // SAFETY: the caller gives a function and its argument.
    replace(old, size, || unsafe { call(with) })
}

#[inline(always)]
fn map(len: usize, protection: c_int, flags: c_int, call: impl FnOnce() -> Block) -> Block {
    let Some(guard) = Guard::take() else { return call() };
    let start = call();
    // One that cannot be written only reserves addresses.
    let is_memory = flags & libc::MAP_ANONYMOUS != 0 && protection & libc::PROT_WRITE != 0;
    match start {
        libc::MAP_FAILED => {}
        _ if is_memory => emit_with_stack(&guard, &Caller::here(1), tag::MAPPED, start, len),
        _ if flags & libc::MAP_FIXED != 0 => emit(&guard, tag::UNMAPPED, start, len),
        _ => {}
    }
    start
}

macro_rules! mappers {
    ($($function:ident),*) => {$(
        unsafe extern "C" fn $function(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block {
            // musl has no `mmap64` from version 1.2.4 on, but still loads programs that call it.
            let plain = || next!(mmap, libc::MAP_FAILED, fn(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block);
            map(len, protection, flags, || {
                next!($function, plain(), fn(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block)
            })
        }
    )*};
}

mappers!(mmap, mmap64);

unsafe extern "C" fn munmap(start: Block, len: usize) -> c_int {
    let guard = Guard::take().filter(|_| start.addr().is_multiple_of(4096));
    if let Some(guard) = &guard {
        emit(guard, tag::UNMAPPED, start, len);
    }
    next!(munmap, -1, fn(start: Block, len: usize) -> c_int)
}

/// Its last argument is optional, and is passed as any other on this architecture.
unsafe extern "C" fn mremap(
    old: Block,
    old_len: usize,
    len: usize,
    flags: c_int,
    place: Block,
) -> Block {
    let guard = Guard::take();
    if let Some(guard) = &guard {
        emit(guard, tag::UNMAPPED, old, old_len);
    }
    let new = next!(
        mremap,
        libc::MAP_FAILED,
        fn(old: Block, old_len: usize, len: usize, flags: c_int, place: Block) -> Block
    );
    match &guard {
        Some(guard) if new == libc::MAP_FAILED => emit(guard, tag::STILL_MAPPED, old, old_len),
        Some(guard) => emit_with_stack(guard, &Caller::here(1), tag::REMAPPED, new, len),
        None => {}
    }
    new
}

/// Unlike `dlopen`, it does not care who calls it.
unsafe extern "C" fn dlclose(library: Block) -> c_int {
    let result = next!(dlclose, -1, fn(library: Block) -> c_int);
    UNLOADS.fetch_add(1, SeqCst);
    result
}
