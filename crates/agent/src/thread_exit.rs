//! Releases a thread's slot when the thread exits, through the destructor of a pthread key.

use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use syscap_inproc::preload;
use syscap_inproc::sampler::ThreadSlot;

use crate::owner;

/// The key whose destructor releases a thread's slot.
static EXIT_KEY: AtomicU32 = AtomicU32::new(0);
/// The address of `pthread_setspecific`, or 0 until the key exists.
static SET_SPECIFIC: AtomicUsize = AtomicUsize::new(0);

/// Creates the key, if the C library's thread functions are loaded. Call this only before the first
/// thread starts.
pub fn create_key() {
    type CreateKey = unsafe extern "C" fn(*mut u32, extern "C" fn(*mut c_void)) -> c_int;
    extern "C" fn at_thread_exit(slot: *mut c_void) {
        // After a raw `clone`, which runs no fork handler, the slot belongs to the parent.
        if owner::is_this_process() {
            // SAFETY: the key's value is a slot, and slots are never freed.
            unsafe { &*slot.cast::<ThreadSlot>() }.release();
        }
    }
    let [Some(create), Some(set)] =
        [c"pthread_key_create", c"pthread_setspecific"].map(preload::next_function)
    else {
        return;
    };
    // SAFETY: `CreateKey` is the signature of `pthread_key_create`, which only fills in the key.
    if unsafe { transmute::<usize, CreateKey>(create)(EXIT_KEY.as_ptr(), at_thread_exit) } == 0 {
        SET_SPECIFIC.store(set, SeqCst);
    }
}

/// Arranges for `slot` to be released when the calling thread exits.
pub fn release_at_exit(slot: &'static ThreadSlot) {
    type SetSpecific = Option<unsafe extern "C" fn(u32, *const ThreadSlot) -> c_int>;
    // SAFETY: `SetSpecific` is the signature of `pthread_setspecific`, whose address is stored only
    // once the key is valid.
    unsafe {
        if let Some(set) = transmute::<usize, SetSpecific>(SET_SPECIFIC.load(SeqCst)) {
            set(EXIT_KEY.load(SeqCst), slot);
        }
    }
}
