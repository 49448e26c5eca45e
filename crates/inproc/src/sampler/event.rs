//! A perf event that signals one thread after each period of its CPU time in user mode.
//!
//! Three choices keep it from harming the program:
//!
//! - Its signal is SIGURG. A standard signal is never queued twice, so a thread that blocks it cannot
//!   fill the queue of real-time signals, which the kernel would answer with a deadly SIGIO. The
//!   default action of SIGURG is to do nothing, so one that is still pending at an `exec` is harmless.
//! - It holds no descriptor, which the program could run out of, close or replace. A mapping of its
//!   control page keeps it alive, and neither `fork` nor `exec` passes that on.
//! - It is never opened under a seccomp filter that has not been tried, since a filter may answer
//!   `perf_event_open` by killing the process.

use core::ffi::c_int;
use core::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use syscap_rt::agent::EVENT_SIGNAL;

use crate::call;
use crate::memory::Mapping;
use crate::sys::{self, Fd};

const PERF_TYPE_SOFTWARE: u32 = 1;
const PERF_COUNT_SW_CPU_CLOCK: u64 = 0;
const DISABLED: u64 = 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
const PERF_FLAG_FD_CLOEXEC: usize = 8;
const PERF_EVENT_IOC_ENABLE: usize = 0x2400;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;
/// The `si_code` of the event's signal.
pub const POLL_IN: c_int = 1;

/// The first version of `struct perf_event_attr`, which every kernel accepts.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    rest: [u64; 2],
}

/// An event, or none. Any thread may [stop](Self::stop) it.
pub struct Event {
    control_page: AtomicPtr<u8>,
}

impl Event {
    pub const fn none() -> Self {
        Self { control_page: AtomicPtr::new(core::ptr::null_mut()) }
    }

    /// An event that never fires. `None` if the calling thread may not have events. While one exists,
    /// others open at once; the first on the machine makes the kernel wait for many milliseconds.
    pub fn placeholder() -> Option<Mapping> {
        open(1_000_000_000, 0).map(|(_, page)| page)
    }

    /// Starts an event for the calling thread, which has none. `tried_filters` is the number of
    /// seccomp filters that are known to allow that. Returns false if it is not possible.
    pub fn start(&self, period: u64, tried_filters: u32) -> bool {
        let Some((event, page)) = open(period, tried_filters) else { return false };
        let owner = [F_OWNER_TID, sys::tid()];
        // SAFETY: `owner` is a `struct f_owner_ex`, and the other requests take integers.
        let started = unsafe {
            call!(SYS_fcntl, event.0, F_SETOWN_EX, &raw const owner)
                .and_then(|_| call!(SYS_fcntl, event.0, F_SETSIG, EVENT_SIGNAL))
                .and_then(|_| call!(SYS_fcntl, event.0, libc::F_SETFL, libc::O_ASYNC))
                .and_then(|_| call!(SYS_ioctl, event.0, PERF_EVENT_IOC_ENABLE, 0))
        };
        if started.is_ok() {
            self.control_page.store(page.leak(), SeqCst);
        }
        started.is_ok()
    }

    pub fn is_running(&self) -> bool {
        !self.control_page.load(SeqCst).is_null()
    }

    pub fn stop(&self) {
        // SAFETY: the page was leaked in `start`, and only one caller gets it.
        drop(unsafe { Mapping::reclaim(self.forget(), sys::page_size()) });
    }

    /// Forgets an event that did not survive a `fork`.
    pub fn forget(&self) -> *mut u8 {
        self.control_page.swap(core::ptr::null_mut(), SeqCst)
    }
}

/// Opens a disabled event on the calling thread, and maps its control page.
fn open(period: u64, tried_filters: u32) -> Option<(Fd, Mapping)> {
    // SAFETY: the request takes no argument.
    let is_filtered = unsafe { call!(SYS_prctl, libc::PR_GET_SECCOMP) }.is_ok_and(|mode| mode != 0);
    let are_tried = || sys::status_number(b"Seccomp_filters") == Some(tried_filters);
    if is_filtered && !(tried_filters > 0 && are_tried()) {
        return None;
    }
    let attributes = Attributes {
        kind: PERF_TYPE_SOFTWARE,
        size: size_of::<Attributes>() as u32,
        config: PERF_COUNT_SW_CPU_CLOCK,
        sample_period: period,
        flags: DISABLED | EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR,
        ..Attributes::default()
    };
    let (this_thread, any_cpu, no_group) = (0, -1isize, -1isize);
    // SAFETY: the attributes are as long as they say.
    let event = unsafe {
        call!(SYS_perf_event_open, &raw const attributes, this_thread, any_cpu, no_group, PERF_FLAG_FD_CLOEXEC)
    };
    let event = Fd(event.ok()? as c_int);
    let page = Mapping::new(sys::page_size(), libc::PROT_READ, libc::MAP_SHARED, event.0)?;
    Some((event, page))
}
