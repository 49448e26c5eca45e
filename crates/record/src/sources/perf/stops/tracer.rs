//! The thread that traces interpreters' threads, and takes a snapshot at each of their stops.
//!
//! Each traced thread has a perf event that sends it SIGURG after a period of its CPU time in user mode.
//! The signal stops the thread for its tracer, and is never delivered. It cannot interrupt a system call,
//! and if the recorder dies, the kernel resumes the thread and the signal does nothing.
//!
//! The tracer has a thread of its own so that a stop never waits for the recorder's other work. Ending that
//! thread is also the only way to stop tracing a blocked thread without waking it.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use foldhash::HashMap;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_format::{Nanos, Pid, Tid};
use syscap_rt::agent::EVENT_SIGNAL;
use syscap_rt::script::{ScriptWalker, Thread};
use syscap_rt::unwind::Registers;
use syscap_symbols::PagedMemory;

use super::ptrace::{self, Change};
use crate::script_snapshot::ScriptSnapshot;
use crate::sources::perf::sys::{PerfEvent, Scope, with_short_time_slice};

/// The CPU time until a thread's first stop, which is short because its samples have no frames until then.
const FIRST_PERIOD: u64 = 100_000;
const MAX_STACK_COPY: usize = 128 << 10;
const RETRY_PAUSE: Duration = Duration::from_micros(200);

pub struct Request {
    pub pid: Pid,
    pub tid: Tid,
    pub walker: ScriptWalker,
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
    pub script: ScriptSnapshot,
}

/// Dropping this releases all threads.
pub struct Tracer {
    requests: Option<Sender<Request>>,
    reports: Receiver<(Tid, Report)>,
    thread: JoinHandle<()>,
}

impl Tracer {
    /// `period` is the nanoseconds of a thread's CPU time between its stops. `has_command` says that the
    /// session waits for a child of its own, which the tracer must not reap.
    pub fn start(period: u64, has_command: bool) -> io::Result<Self> {
        let (requests, received_requests) = mpsc::channel();
        let (sent_reports, reports) = mpsc::channel();
        let state = TracerThread {
            period,
            has_command,
            threads: HashMap::default(),
            reports: sent_reports,
        };
        let builder = thread::Builder::new().name("syscap-tracer".into());
        let thread =
            with_short_time_slice(|| builder.spawn(move || state.run(&received_requests)))?;
        Ok(Self { requests: Some(requests), reports, thread })
    }

    pub fn request(&self, request: Request) {
        if let Some(requests) = &self.requests {
            let _ = requests.send(request);
        }
        self.wake();
    }

    /// Makes the tracer look for requests. This has no effect just before it waits, so repeat it as long
    /// as a request has no report.
    pub fn wake(&self) {
        ptrace::interrupt(&self.thread);
    }

    pub fn next_report(&self) -> Option<(Tid, Report)> {
        self.reports.try_recv().ok()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.requests = None;
        while !self.thread.is_finished() {
            self.wake();
            thread::sleep(RETRY_PAUSE);
        }
    }
}

struct TracerThread {
    period: u64,
    has_command: bool,
    threads: HashMap<Tid, TracedThread>,
    reports: Sender<(Tid, Report)>,
}

struct TracedThread {
    pid: Pid,
    /// The thread's id in its own PID namespace.
    inner_tid: Tid,
    walker: ScriptWalker,
    event: PerfEvent,
    has_stopped: bool,
}

impl TracerThread {
    fn run(mut self, requests: &Receiver<Request>) {
        ptrace::allow_interrupts();
        loop {
            match requests.try_recv() {
                Ok(request) => self.attach(&request),
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => match ptrace::wait() {
                    Ok((tid, change)) => self.handle(tid, change),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    // No thread is traced.
                    Err(_) => match requests.recv() {
                        Ok(request) => self.attach(&request),
                        Err(_) => return,
                    },
                },
            }
        }
    }

    fn report(&self, tid: Tid, report: Report) {
        let _ = self.reports.send((tid, report));
    }

    fn attach(&mut self, request: &Request) {
        match TracedThread::attach(request) {
            Ok(thread) => _ = self.threads.insert(request.tid, thread),
            Err(_) if !is_alive(request) => self.report(request.tid, Report::Released),
            Err(reason) => self.report(request.tid, Report::Refused(reason)),
        }
    }

    fn handle(&mut self, tid: Tid, change: Change) {
        match change {
            Change::Signal(signal) => match self.threads.get_mut(&tid) {
                Some(thread)
                    if signal == EVENT_SIGNAL
                        && ptrace::is_signal_from(tid, thread.event.as_fd().as_raw_fd()) =>
                {
                    let stop = thread.snapshot(tid);
                    if !std::mem::replace(&mut thread.has_stopped, true) {
                        let _ = thread.event.set_period(self.period);
                    }
                    ptrace::resume(tid, 0);
                    if let Some(stop) = stop {
                        self.report(tid, Report::Stop(Box::new(stop)));
                    }
                }
                _ => ptrace::resume(tid, signal),
            },
            Change::Event { is_exec } => {
                // A thread that executes a program takes over its process's id, and the others are gone.
                self.release(|id, thread| id == tid || (is_exec && thread.pid == Pid(tid.0)));
                ptrace::detach(tid);
            }
            Change::Exited => {
                self.release(|id, _| id == tid);
                let own_pid = Pid(std::process::id() as i32);
                let pid = Pid(tid.0);
                if self.has_command
                    && procfs::process_of(tid.0) == Some(pid)
                    && procfs::parent(pid) == Some(own_pid)
                {
                    // This is the command, whose status the session is about to collect.
                    thread::sleep(RETRY_PAUSE);
                } else {
                    ptrace::reap(tid);
                }
            }
        }
    }

    /// Closes the events of the threads that `is_released` picks.
    fn release(&mut self, is_released: impl Fn(Tid, &TracedThread) -> bool) {
        for (tid, _) in self.threads.extract_if(|&tid, thread| is_released(tid, thread)) {
            let _ = self.reports.send((tid, Report::Released));
        }
    }
}

fn is_alive(request: &Request) -> bool {
    !matches!(procfs::thread_state(request.pid, request.tid), None | Some(b'Z' | b'X'))
}

impl TracedThread {
    fn attach(&Request { pid, tid, walker }: &Request) -> Result<Self, String> {
        const LAUNCH: &str = "launch it with `syscap record --sampler signal`";
        let has_signal = |key| {
            let mask =
                procfs::status(tid, key).and_then(|digits| u64::from_str_radix(&digits, 16).ok());
            mask.is_some_and(|mask| mask >> (EVENT_SIGNAL - 1) & 1 != 0)
        };
        if has_signal("SigCgt") || has_signal("SigBlk") {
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
        ptrace::seize(tid)
            .map_err(|_| format!("this user may not trace it; record as root, or {LAUNCH}"))?;
        event.set_enabled(true).map_err(cannot_open)?;
        let inner_tid = procfs::inner_pid(Pid(tid.0)).map_or(tid, Tid::from);
        Ok(Self { pid, inner_tid, walker, event, has_stopped: false })
    }

    fn snapshot(&mut self, tid: Tid) -> Option<Stop> {
        let time = now();
        let registers = ptrace::registers(tid)?;
        let memory = PagedMemory::with_stack(self.pid, tid, registers.sp(), MAX_STACK_COPY);
        let thread = Thread {
            tid: self.inner_tid.0,
            is_main: tid == self.pid.into(),
            sp: registers.sp(),
            registers: Some(&registers),
        };
        let script = ScriptSnapshot::take(&mut self.walker, &memory, &thread).ok()?;
        Some(Stop { time, registers, stack: memory.into_stack(), script })
    }
}
