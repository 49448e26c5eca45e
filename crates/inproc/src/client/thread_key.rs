//! Keys for pthread thread-specific data.
//!
//! Unlike a thread-local, such data can be read in a signal handler, and its destructor runs again
//! if a later destructor sets it again.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const NO_KEY: u32 = u32::MAX;

/// A pthread key that is created at its first use.
pub struct ThreadKey(AtomicU32);

/// The key whose destructor closes a thread's ring.
pub static RING: ThreadKey = ThreadKey(AtomicU32::new(NO_KEY));
/// The key that points to a thread's label stack.
pub static LABELS: ThreadKey = ThreadKey(AtomicU32::new(NO_KEY));

/// Deletes the keys when a plug-in that contains this code is unloaded. Threads that outlive the
/// plug-in would otherwise call destructors that are no longer mapped.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = {
    extern "C" fn delete_keys() {
        for key in [&RING, &LABELS].map(|key| key.0.swap(NO_KEY, SeqCst)) {
            if key != NO_KEY {
                // SAFETY: the key is valid, and is no longer published.
                unsafe { libc::pthread_key_delete(key) };
            }
        }
    }
    delete_keys
};

impl ThreadKey {
    /// Sets the calling thread's value, and returns whether that succeeded. Every call on one key
    /// must pass the same `destructor`.
    pub fn set(&self, value: *const c_void, destructor: extern "C" fn(*mut c_void)) -> bool {
        // The linker takes from a static library only the objects that are referenced.
        std::hint::black_box(&AT_UNLOAD);
        // SAFETY: a key is valid once it is published.
        unsafe {
            let mut new = 0;
            if self.0.load(SeqCst) == NO_KEY
                && libc::pthread_key_create(&mut new, Some(destructor)) == 0
                && self.0.compare_exchange(NO_KEY, new, SeqCst, SeqCst).is_err()
            {
                libc::pthread_key_delete(new);
            }
            let key = self.0.load(SeqCst);
            key != NO_KEY && libc::pthread_setspecific(key, value) == 0
        }
    }

    /// Returns the calling thread's value, or null if it has none.
    pub fn get(&self) -> *const c_void {
        match self.0.load(SeqCst) {
            NO_KEY => std::ptr::null(),
            // SAFETY: a key is valid once it is published.
            key => unsafe { libc::pthread_getspecific(key) },
        }
    }
}
