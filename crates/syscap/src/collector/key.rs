//! Keys of the C library's thread-specific values. Unlike a thread-local, such a value can be read
//! in a signal handler, and its destructor runs again if a later destructor sets it anew.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const NONE: u32 = u32::MAX;

/// Made at its first use.
pub struct Key(AtomicU32);

pub static RING: Key = Key(AtomicU32::new(NONE));
pub static LABELS: Key = Key(AtomicU32::new(NONE));

/// A plug-in that holds this code may be unloaded while its threads live on.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = {
    extern "C" fn forget_keys() {
        for key in [&RING, &LABELS].map(|key| key.0.swap(NONE, SeqCst)) {
            if key != NONE {
                // SAFETY: the key is valid, and is no longer published.
                unsafe { libc::pthread_key_delete(key) };
            }
        }
    }
    forget_keys
};

impl Key {
    /// Sets the calling thread's value. Each call on one key gives the same `at_exit`.
    pub fn set(&self, value: *const c_void, at_exit: extern "C" fn(*mut c_void)) -> bool {
        // A static library's linker takes only what is referred to.
        std::hint::black_box(&AT_UNLOAD);
        // SAFETY: the key is valid once it is published.
        unsafe {
            let mut new = 0;
            if self.0.load(SeqCst) == NONE
                && libc::pthread_key_create(&mut new, Some(at_exit)) == 0
                && self.0.compare_exchange(NONE, new, SeqCst, SeqCst).is_err()
            {
                libc::pthread_key_delete(new);
            }
            let key = self.0.load(SeqCst);
            key != NONE && libc::pthread_setspecific(key, value) == 0
        }
    }

    /// Null if the calling thread has no value.
    pub fn get(&self) -> *const c_void {
        match self.0.load(SeqCst) {
            NONE => std::ptr::null(),
            // SAFETY: as in `set`.
            key => unsafe { libc::pthread_getspecific(key) },
        }
    }
}
