//! Traces one thread, and takes a snapshot at each of its stops.
//!
//! The traced thread has a perf event that sends it SIGURG after a period of its CPU time in user mode.
//! The signal stops the thread for its tracer, and is never delivered. It cannot interrupt a system call,
//! and if the recorder dies, the kernel resumes the thread and the signal does nothing.
//!
//! Each tracer has a thread of its own, for three reasons. A stop never waits for the recorder's other
//! work. Ending that thread is the only way to stop tracing a blocked thread without waking it. And a
//! shared tracer could deadlock: attaching waits for an `execve`, which waits until the tracer has let the
//! process's other threads exit.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_format::{Nanos, Pid, Tid};
use syscap_rt::agent::EVENT_SIGNAL;
use syscap_rt::script::{ScriptWalker, TRACER_NAME, Thread};
use syscap_rt::unwind::Registers;
use syscap_symbols::PagedMemory;

use super::ptrace::{self, Change};
use crate::script_snapshot::ScriptSnapshot;
use crate::sources::perf::sys::{PerfEvent, Scope, with_short_time_slice};

/// The remedy for a thread that cannot be stopped.
pub const LAUNCH: &str = "launch it with `syscap record --sampler signal`";
/// The CPU time until a thread's first stop, which is short because its samples have no frames until then.
const FIRST_PERIOD: u64 = 100_000;
const MAX_STACK_COPY: usize = 128 << 10;
const RETRY_PAUSE: Duration = Duration::from_micros(200);
/// With growing pauses, this many checks of a thread's signal mask take about a tenth of a second.
const MAX_MASK_CHECKS: u32 = 32;

pub struct Request {
    pub pid: Pid,
    pub tid: Tid,
    pub walker: Option<ScriptWalker>,
    pub trigger: Trigger,
}

/// What stops the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// Its perf event does, after each period of this many nanoseconds of its CPU time.
    Period(u64),
    /// Its perf event does, once.
    Once,
    /// The tracer does, once and at once. If the thread has just entered a large read or write, that call
    /// transfers less, so this is only for a thread that stays in user mode.
    Interrupt,
}

/// What happened to a thread that was requested.
pub enum Report {
    Stop(Box<Stop>),
    /// The thread is not traced any more, but may be requested again.
    Released,
    /// The thread cannot be traced. The text is a clause with the reason and a remedy.
    Refused(String),
}

/// The state of a thread at one instant.
pub struct Stop {
    pub time: Nanos,
    pub registers: Registers,
    /// The native stack, from the stack pointer up.
    pub stack: Vec<u8>,
    pub script: Option<ScriptSnapshot>,
}

/// Dropping this releases the traced thread.
pub struct Tracer {
    is_cancelled: Arc<AtomicBool>,
    reports: Receiver<Report>,
    thread: JoinHandle<()>,
}

impl Tracer {
    pub fn start(request: Request) -> io::Result<Self> {
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let (sender, reports) = mpsc::channel();
        let flag = is_cancelled.clone();
        let run = move || {
            ptrace::allow_interrupts();
            let last_report = match TracedThread::attach(&request) {
                Ok(thread) => {
                    thread.follow(&flag, &sender);
                    Report::Released
                }
                Err(_) if may_attach_later(&request) => Report::Released,
                Err(reason) => Report::Refused(reason),
            };
            let _ = sender.send(last_report);
        };
        let builder = thread::Builder::new().name(TRACER_NAME.into());
        let thread = with_short_time_slice(|| builder.spawn(run))?;
        Ok(Self { is_cancelled, reports, thread })
    }

    pub fn next_report(&self) -> Option<Report> {
        self.reports.try_recv().ok()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Relaxed);
        // An interrupt has no effect just before the tracer waits, so it is repeated.
        while !self.thread.is_finished() {
            ptrace::interrupt(&self.thread);
            thread::sleep(RETRY_PAUSE);
        }
    }
}

struct TracedThread {
    pid: Pid,
    tid: Tid,
    /// The thread's id in its own PID namespace.
    inner_tid: Tid,
    walker: Option<ScriptWalker>,
    /// The event is missing if the trigger is an interrupt.
    event: Option<PerfEvent>,
    trigger: Trigger,
    has_stopped: bool,
}

/// Whether a failure to attach is no reason to warn: the thread has ended, or its last tracer is ending.
fn may_attach_later(request: &Request) -> bool {
    let tracer = procfs::status(request.tid, "TracerPid").and_then(|id| id.parse().ok());
    matches!(procfs::thread_state(request.pid, request.tid), None | Some(b'Z' | b'X'))
        || tracer.and_then(procfs::process_of) == Some(Pid(std::process::id() as i32))
}

/// Whether the thread handles the signal of the perf event, or blocks it just now.
pub fn uses_stop_signal(tid: Tid) -> bool {
    ["SigCgt", "SigBlk"].into_iter().any(|key| {
        let mask =
            procfs::status(tid, key).and_then(|digits| u64::from_str_radix(&digits, 16).ok());
        mask.is_some_and(|mask| mask >> (EVENT_SIGNAL - 1) & 1 != 0)
    })
}

impl TracedThread {
    fn attach(&Request { pid, tid, walker, trigger }: &Request) -> Result<Self, String> {
        let inner_tid = procfs::inner_pid(Pid(tid.0)).map_or(tid, Tid::from);
        let thread = Self { pid, tid, inner_tid, walker, event: None, trigger, has_stopped: false };
        let seize = || {
            ptrace::seize(tid)
                .map_err(|_| format!("this user may not trace it; record as root, or {LAUNCH}"))
        };
        if trigger == Trigger::Interrupt {
            seize()?;
            ptrace::stop(tid);
            return Ok(thread);
        }
        // Signal handlers and parts of the C library block all signals for a moment.
        let mut checks = (0..MAX_MASK_CHECKS).map(|check| {
            thread::sleep(check * RETRY_PAUSE);
            uses_stop_signal(tid)
        });
        if checks.all(|is_used| is_used) {
            return Err(format!(
                "a thread handles or blocks SIGURG, by which syscap would stop it; {LAUNCH}"
            ));
        }
        if procfs::status(tid, "TracerPid").is_some_and(|tracer| tracer != "0") {
            return Err("a debugger or another tracer is attached to it; detach that first".into());
        }
        let mut attr = perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..Default::default() };
        attr.config = sys::PERF_COUNT_SW_CPU_CLOCK.into();
        attr.sample_period = FIRST_PERIOD;
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        let cannot_open = |error| format!("its perf event could not be opened: {error}; {LAUNCH}");
        let event = PerfEvent::open_on_any_cpu(attr, Scope::Thread(tid)).map_err(cannot_open)?;
        event.signal_thread(tid, EVENT_SIGNAL).map_err(cannot_open)?;
        seize()?;
        event.set_enabled(true).map_err(cannot_open)?;
        Ok(Self { event: Some(event), ..thread })
    }

    /// Reports the thread's stops until it exits, executes a program or is suspended. The kernel passes an
    /// exit on to the real parent once the calling thread has ended.
    fn follow(mut self, is_cancelled: &AtomicBool, reports: &Sender<Report>) {
        while !is_cancelled.load(Relaxed) {
            match ptrace::wait() {
                // Any stop answers an interrupt. The end of the tracer then passes a pending signal on.
                Ok((tid, Change::Signal(_) | Change::Event)) if self.event.is_none() => {
                    ptrace::restart_interrupted_call(tid);
                    if let Some(stop) = self.snapshot() {
                        let _ = reports.send(Report::Stop(Box::new(stop)));
                    }
                    return;
                }
                Ok((tid, Change::Signal(signal))) => {
                    let is_own =
                        |event: &PerfEvent| ptrace::is_signal_from(tid, event.as_fd().as_raw_fd());
                    if signal != EVENT_SIGNAL || !self.event.as_ref().is_some_and(is_own) {
                        ptrace::resume(tid, signal);
                        continue;
                    }
                    let stop = self.snapshot();
                    let Trigger::Period(period) = self.trigger else {
                        drop(self);
                        ptrace::detach(tid);
                        let _ = stop.map(|stop| reports.send(Report::Stop(Box::new(stop))));
                        return;
                    };
                    if let Some(event) = self.event.as_ref().filter(|_| !self.has_stopped) {
                        let _ = event.set_period(period);
                    }
                    self.has_stopped = true;
                    ptrace::resume(tid, 0);
                    if let Some(stop) = stop {
                        let _ = reports.send(Report::Stop(Box::new(stop)));
                    }
                }
                Ok((tid, Change::Event)) => {
                    drop(self);
                    return ptrace::detach(tid);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok((_, Change::Exited)) | Err(_) => return,
            }
        }
    }

    fn snapshot(&mut self) -> Option<Stop> {
        let tid = self.tid;
        let time = now();
        let registers = ptrace::registers(tid)?;
        let memory = PagedMemory::with_stack(self.pid, tid, registers.sp(), MAX_STACK_COPY);
        let thread = Thread {
            tid: self.inner_tid.0,
            pthread: None,
            is_main: tid == self.pid.into(),
            sp: registers.sp(),
            registers: Some(&registers),
        };
        let script = self
            .walker
            .as_mut()
            .and_then(|walker| ScriptSnapshot::take(walker, &memory, &thread).ok());
        Some(Stop { time, registers, stack: memory.into_stack(), script })
    }
}
