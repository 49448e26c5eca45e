//! The functions that stand in front of the allocator's and the C library's.
//!
//! All that takes a stack is inlined into them, so that a stack has one frame of this library's to
//! leave out.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::SeqCst;

use syscap::__private::inside::memory;
use syscap::__private::inside::next::Next;
use syscap::__private::inside::stack::Caller;
use syscap_rt::heap::tag;

use crate::picking;
use crate::stream::{Stream, UNLOADS};
use crate::thread::{Thread, Turn};

type Block = *mut c_void;

/// Calls the function of the same name that comes after this library's, or else gives `$failed`.
macro_rules! next {
    ($name:literal, $failed:expr, fn($($argument:ident: $type:ty),*) -> $result:ty) => {{
        static NEXT: Next = Next::new($name);
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        match NEXT.known().or_else(|| look_up(&NEXT)) {
            // SAFETY: that is its signature, and the arguments are the caller's.
            Some(next) => unsafe { transmute::<NonNull<c_void>, Function>(next)($($argument),*) },
            None => $failed,
        }
    }};
}

/// An old C library allocates during the search, and does without if that fails.
#[cold]
fn look_up(next: &Next) -> Option<NonNull<c_void>> {
    let is_looking_up = &Thread::current().is_looking_up;
    if !is_looking_up.replace(true) {
        next.address();
        is_looking_up.set(false);
    }
    next.known()
}

#[inline(never)]
fn tell(turn: &Turn, tag: u32, address: Block, size: usize) {
    Stream::with(turn, |stream| stream.tell(tag, address as u64, size as u64));
}

#[inline(never)]
fn tell_with_stack(turn: &Turn, caller: &Caller, tag: u32, address: Block, size: usize) {
    Stream::with(turn, |stream| {
        stream.tell_with_stack(turn, caller, tag, address as u64, size as u64)
    });
}

/// Each call of the allocator's replaces `old`, or null, by a block of `size` bytes, or by none.
#[inline(always)]
fn replace(old: Block, size: usize, call: impl FnOnce() -> Block) -> Block {
    let Some(turn) = Turn::take() else { return call() };
    let was_recorded = !old.is_null() && turn.forgets(old as u64);
    if was_recorded {
        tell(&turn, if size == 0 { tag::FREED } else { tag::MOVED }, old, 0);
    }
    let new = call();
    if new.is_null() {
        if was_recorded && size > 0 {
            turn.remember(old as u64);
            tell(&turn, tag::KEPT, old, 0);
        }
    } else if turn.picks(new as u64, size as u64) {
        tell_with_stack(&turn, &Caller::here(1), tag::ALLOCATED, new, size);
    }
    new
}

macro_rules! allocators {
    ($($function:ident $name:literal ($($argument:ident: $type:ty),*) => $old:expr, $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $type),*) -> Block {
            replace($old, $size, || next!($name, null_mut(), fn($($argument: $type),*) -> Block))
        }
    )*};
}

allocators! {
    malloc c"malloc" (size: usize) => null_mut(), size;
    calloc c"calloc" (count: usize, size: usize) => null_mut(), count.saturating_mul(size);
    realloc c"realloc" (old: Block, size: usize) => old, size;
    reallocarray c"reallocarray" (old: Block, count: usize, size: usize) => old, count.saturating_mul(size);
    aligned_alloc c"aligned_alloc" (alignment: usize, size: usize) => null_mut(), size;
    memalign c"memalign" (alignment: usize, size: usize) => null_mut(), size;
    valloc c"valloc" (size: usize) => null_mut(), size;
    pvalloc c"pvalloc" (size: usize) => null_mut(), size;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(place: *mut Block, alignment: usize, size: usize) -> c_int {
    let mut error = 0;
    replace(null_mut(), size, || {
        error = next!(
            c"posix_memalign",
            libc::ENOMEM,
            fn(place: *mut Block, alignment: usize, size: usize) -> c_int
        );
        // SAFETY: the allocator has just filled it.
        if error == 0 { unsafe { *place } } else { null_mut() }
    });
    error
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: Block) {
    #[inline(never)]
    fn tell_of(block: Block) {
        if let Some(turn) = Turn::take().filter(|turn| turn.forgets(block as u64)) {
            tell(&turn, tag::FREED, block, 0);
        }
    }
    if !picking::is_surely_unpicked(block as u64) && !block.is_null() {
        tell_of(block);
    }
    next!(c"free", (), fn(block: Block) -> ())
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
    let Some(turn) = Turn::take() else { return call() };
    let start = call();
    // One that cannot be written only reserves addresses.
    let is_memory = flags & libc::MAP_ANONYMOUS != 0 && protection & libc::PROT_WRITE != 0;
    match start {
        libc::MAP_FAILED => {}
        _ if is_memory => tell_with_stack(&turn, &Caller::here(1), tag::MAPPED, start, len),
        _ if flags & libc::MAP_FIXED != 0 => tell(&turn, tag::UNMAPPED, start, len),
        _ => {}
    }
    start
}

macro_rules! mappers {
    ($($function:ident $name:literal),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block {
            // SAFETY: the arguments are the caller's.
            let bare = || unsafe { memory::map(start, len, protection, flags, fd, offset) };
            map(len, protection, flags, || {
                next!($name, bare(), fn(start: Block, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> Block)
            })
        }
    )*};
}

mappers!(mmap c"mmap", mmap64 c"mmap64");

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Block, len: usize) -> c_int {
    let turn = Turn::take().filter(|_| start.addr().is_multiple_of(4096));
    turn.iter().for_each(|turn| tell(turn, tag::UNMAPPED, start, len));
    // SAFETY: the arguments are the caller's.
    let bare = || unsafe { libc::syscall(libc::SYS_munmap, start, len) } as c_int;
    next!(c"munmap", bare(), fn(start: Block, len: usize) -> c_int)
}

/// Its last argument is optional, and is passed as any other on this architecture.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Block,
    old_len: usize,
    len: usize,
    flags: c_int,
    place: Block,
) -> Block {
    let turn = Turn::take();
    turn.iter().for_each(|turn| tell(turn, tag::UNMAPPED, old, old_len));
    let new = next!(
        c"mremap",
        libc::MAP_FAILED,
        fn(old: Block, old_len: usize, len: usize, flags: c_int, place: Block) -> Block
    );
    match &turn {
        Some(turn) if new == libc::MAP_FAILED => tell(turn, tag::STILL_MAPPED, old, old_len),
        Some(turn) => tell_with_stack(turn, &Caller::here(1), tag::REMAPPED, new, len),
        None => {}
    }
    new
}

/// Unlike `dlopen`, it does not care who calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(library: Block) -> c_int {
    let result = next!(c"dlclose", -1, fn(library: Block) -> c_int);
    UNLOADS.fetch_add(1, SeqCst);
    result
}
