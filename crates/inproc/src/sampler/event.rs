//! A perf event that signals one thread after each period of its CPU time in user mode.
//!
//! The event holds no descriptor, which the program could run out of, close or replace. A mapping
//! of its control page keeps it alive, and neither `fork` nor `exec` inherits that mapping. The
//! event is never opened under an untested seccomp filter, because a filter may kill the process.
//!
//! Its signal is SIGURG, which is never queued, and which does nothing if it is still pending after
//! an `exec`. A real-time signal could kill the program in both ways: the kernel sends a fatal SIGIO
//! in its place whenever the user's signal queue is full.

use core::ffi::c_int;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};

use syscap_rt::agent::EVENT_SIGNAL;

use super::PerfEventConfig;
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
/// The `si_code` of an event's signals.
pub const POLL_IN: c_int = 1;
/// A fork waits for other threads to finish opening their events, in at most this many sleeps.
const MAX_FORK_SLEEPS: u32 = 2_000;

/// The number of threads that have an event's descriptor open.
static OPENING_THREADS: AtomicU32 = AtomicU32::new(0);
/// The number of threads that are forking.
static FORKING_THREADS: AtomicU32 = AtomicU32::new(0);

/// Why an event was not started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartError {
    Temporary,
    Permanent,
}

impl From<sys::Errno> for StartError {
    fn from(sys::Errno(errno): sys::Errno) -> Self {
        let is_shortage = [libc::EMFILE, libc::ENFILE, libc::ENOMEM].contains(&errno);
        if is_shortage { Self::Temporary } else { Self::Permanent }
    }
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

/// One thread's perf event, which may not be running. Any thread may [stop](Self::stop) it.
pub struct PerfEvent {
    control_page: AtomicPtr<u8>,
}

impl PerfEvent {
    pub const fn none() -> Self {
        Self { control_page: AtomicPtr::new(core::ptr::null_mut()) }
    }

    /// Opens an event that never fires, or returns `None` if the calling thread may not open
    /// events. Opening the first event on a machine takes many milliseconds; while this one exists,
    /// others open at once.
    pub fn placeholder() -> Option<Mapping> {
        between_forks(|| open(1_000_000_000, 0).map(|(_, page)| page)).ok()
    }

    /// Keeps all threads from opening events until [`after_fork`](Self::after_fork). A child that
    /// inherited the descriptor would keep its parent's event alive.
    pub fn before_fork() {
        FORKING_THREADS.fetch_add(1, SeqCst);
        // The wait is bounded, because the child of a raw `clone` may inherit a count that never falls.
        for _ in 0..MAX_FORK_SLEEPS {
            if OPENING_THREADS.load(SeqCst) == 0 {
                break;
            }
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
    pub(super) fn start(&self, period: u64, config: &PerfEventConfig) -> Result<(), StartError> {
        let page = between_forks(|| open_enabled(period, config))?;
        self.control_page.store(page.leak(), SeqCst);
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        !self.control_page.load(SeqCst).is_null()
    }

    pub fn stop(&self) {
        // SAFETY: the page was leaked in `start`, and only one caller gets it.
        drop(unsafe { Mapping::reclaim(self.forget(), sys::page_size()) });
    }

    /// Detaches the event without unmapping it, as the child of a `fork` must, and returns its
    /// control page.
    pub fn forget(&self) -> *mut u8 {
        self.control_page.swap(core::ptr::null_mut(), SeqCst)
    }
}

/// Runs `open`, which briefly holds an event's descriptor, unless another thread is forking.
fn between_forks(
    open: impl FnOnce() -> Result<Mapping, StartError>,
) -> Result<Mapping, StartError> {
    OPENING_THREADS.fetch_add(1, SeqCst);
    let page = if FORKING_THREADS.load(SeqCst) == 0 { open() } else { Err(StartError::Temporary) };
    OPENING_THREADS.fetch_sub(1, SeqCst);
    page
}

/// Opens an event that signals the calling thread, and returns its control page.
fn open_enabled(period: u64, config: &PerfEventConfig) -> Result<Mapping, StartError> {
    let (event, page) = open(period, config.tested_seccomp_filters)?;
    let owner = [F_OWNER_TID, sys::tid()];
    // SAFETY: `owner` is a `struct f_owner_ex`, and the other requests take integers.
    unsafe {
        call!(SYS_fcntl, event.0, F_SETOWN_EX, &raw const owner)?;
        call!(SYS_fcntl, event.0, F_SETSIG, EVENT_SIGNAL)?;
        call!(SYS_fcntl, event.0, libc::F_SETFL, libc::O_ASYNC)?;
        call!(SYS_ioctl, event.0, PERF_EVENT_IOC_ENABLE, 0)?;
    }
    Ok(page)
}

/// Opens a disabled event on the calling thread, and maps its control page.
fn open(period: u64, tested_filters: u32) -> Result<(Fd, Mapping), StartError> {
    let are_tested = || sys::status_number(b"Seccomp_filters") == Some(tested_filters);
    if sys::has_seccomp_filter() && !(tested_filters > 0 && are_tested()) {
        return Err(StartError::Permanent);
    }
    let attributes = Attributes {
        kind: PERF_TYPE_SOFTWARE,
        size: size_of::<Attributes>() as u32,
        config: PERF_COUNT_SW_CPU_CLOCK,
        sample_period: period,
        flags: DISABLED | EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR,
        ..Attributes::default()
    };
    let this_thread = 0;
    let any_cpu = -1isize;
    let no_group = -1isize;
    // SAFETY: the attributes' `size` field gives their true size, and the other arguments are
    // integers.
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
    let event = Fd(event? as c_int);
    let page = Mapping::new(sys::page_size(), libc::PROT_READ, libc::MAP_SHARED, event.0)
        .ok_or(StartError::Permanent)?;
    Ok((event, page))
}
