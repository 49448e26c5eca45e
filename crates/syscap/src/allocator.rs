//! Reports a Rust program's custom allocator to `syscap record --heap`.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use crate::client::with_heap_hook;

/// Lets `syscap record --heap` track a global allocator other than the system's.
///
/// ```
/// # use std::alloc::System as Jemalloc;
/// #[global_allocator]
/// static ALLOCATOR: syscap::Allocator<Jemalloc> = syscap::Allocator::new(Jemalloc);
/// ```
///
/// Without that recorder, the wrapper adds a load and a branch to each call. Memory that the inner
/// allocator takes from `malloc` or `mmap` during a call is not counted twice. The program must be
/// linked dynamically.
#[derive(Debug)]
pub struct Allocator<A>(A);

impl<A> Allocator<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

// SAFETY: each call goes to the inner allocator once, unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { with_heap_hook(null_mut(), layout.size(), || self.0.alloc(layout)) }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { with_heap_hook(null_mut(), layout.size(), || self.0.alloc_zeroed(layout)) }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe { with_heap_hook(block, size, || self.0.realloc(block, layout, size)) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract of `GlobalAlloc`.
        unsafe {
            with_heap_hook(block, 0, || {
                self.0.dealloc(block, layout);
                null_mut()
            });
        }
    }
}
