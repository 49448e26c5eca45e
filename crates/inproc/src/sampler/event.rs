//! A perf event that signals one thread after each period of its CPU time in user mode.
//!
//! The event holds no descriptor, which the program could run out of, close or replace. A mapping of
//! its control page keeps it alive, and neither `fork` nor `exec` passes that on. It is never opened
//! under a seccomp filter that has not been tried, since a filter may answer by killing the process.
//!
//! If a thread blocks a real-time signal until the user's queue is full, the kernel sends a deadly
//! SIGIO instead. So the agent uses SIGURG, which is never queued twice, and which does nothing if it
//! is still pending after an `exec`. A program's own profiler has promised to use only one real-time
//! signal. Its event stops after a fixed number of signals, and the handler then starts another.

use core::ffi::c_int;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};

use super::EventPlan;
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
const PERF_EVENT_IOC_REFRESH: usize = 0x2402;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;
/// The `si_code` of an event's signals, and that of its last one.
pub const POLL_IN: c_int = 1;
pub const POLL_HUP: c_int = 6;
const FIRST_REAL_TIME_SIGNAL: c_int = 32;
/// How many real-time signals one event may send.
const SIGNALS_PER_EVENT: u64 = 64;

static RUNNING_EVENTS: AtomicU32 = AtomicU32::new(0);
/// How many threads have an event's descriptor open, and how many are forking.
static OPENING_THREADS: AtomicU32 = AtomicU32::new(0);
static FORKING_THREADS: AtomicU32 = AtomicU32::new(0);

/// Why an event was not started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    ForNow,
    ForGood,
}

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

    /// Keeps all threads from opening events until [`after_fork`](Self::after_fork). A child that
    /// inherited the descriptor would keep its parent's event alive.
    pub fn before_fork() {
        FORKING_THREADS.fetch_add(1, SeqCst);
        while OPENING_THREADS.load(SeqCst) > 0 {
            sys::sleep(20_000);
        }
    }

    pub fn after_fork(is_child: bool) {
        if is_child {
            OPENING_THREADS.store(0, SeqCst);
            FORKING_THREADS.store(0, SeqCst);
        } else {
            FORKING_THREADS.fetch_sub(1, SeqCst);
        }
    }

    /// Starts an event for the calling thread, which has none.
    pub(super) fn start(&self, period: u64, plan: &EventPlan) -> Result<(), Refusal> {
        let is_queued = plan.signal >= FIRST_REAL_TIME_SIGNAL;
        let most_queued = (u64::from(RUNNING_EVENTS.load(SeqCst)) + 1) * SIGNALS_PER_EVENT;
        if is_queued && most_queued > sys::soft_limit(libc::RLIMIT_SIGPENDING as _) / 2 {
            return Err(Refusal::ForNow);
        }
        OPENING_THREADS.fetch_add(1, SeqCst);
        let page = match FORKING_THREADS.load(SeqCst) {
            0 => open_enabled(period, plan, is_queued).ok_or(Refusal::ForGood),
            _ => Err(Refusal::ForNow),
        };
        OPENING_THREADS.fetch_sub(1, SeqCst);
        self.control_page.store(page?.leak(), SeqCst);
        RUNNING_EVENTS.fetch_add(1, SeqCst);
        Ok(())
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
        let page = self.control_page.swap(core::ptr::null_mut(), SeqCst);
        RUNNING_EVENTS.fetch_sub(u32::from(!page.is_null()), SeqCst);
        page
    }
}

/// Opens an event that signals the calling thread, and returns its control page.
fn open_enabled(period: u64, plan: &EventPlan, is_queued: bool) -> Option<Mapping> {
    let (event, page) = open(period, plan.tried_filters)?;
    let owner = [F_OWNER_TID, sys::tid()];
    // SAFETY: `owner` is a `struct f_owner_ex`, and the other requests take integers.
    unsafe {
        call!(SYS_fcntl, event.0, F_SETOWN_EX, &raw const owner).ok()?;
        call!(SYS_fcntl, event.0, F_SETSIG, plan.signal).ok()?;
        call!(SYS_fcntl, event.0, libc::F_SETFL, libc::O_ASYNC).ok()?;
        match is_queued {
            true => call!(SYS_ioctl, event.0, PERF_EVENT_IOC_REFRESH, SIGNALS_PER_EVENT).ok()?,
            false => call!(SYS_ioctl, event.0, PERF_EVENT_IOC_ENABLE, 0).ok()?,
        };
    }
    Some(page)
}

/// Opens a disabled event on the calling thread, and maps its control page.
fn open(period: u64, tried_filters: u32) -> Option<(Fd, Mapping)> {
    // SAFETY: the request takes no argument.
    let mode = unsafe { call!(SYS_prctl, libc::PR_GET_SECCOMP) };
    // A kernel without seccomp does not know the request. Any other error comes from a filter.
    let is_filtered = !matches!(mode, Ok(0) | Err(sys::Errno(libc::EINVAL)));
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
        call!(
            SYS_perf_event_open,
            &raw const attributes,
            this_thread,
            any_cpu,
            no_group,
            PERF_FLAG_FD_CLOEXEC
        )
    };
    let event = Fd(event.ok()? as c_int);
    let page = Mapping::new(sys::page_size(), libc::PROT_READ, libc::MAP_SHARED, event.0)?;
    Some((event, page))
}
