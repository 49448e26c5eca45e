//! One run, and its thread, which follows the others and writes what they send.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use syscap_inproc::sampler::{Event, EventPlan, PAUSED_PERIODS, Plan, Route};
use syscap_inproc::{process, sys};
use syscap_rt::agent::{OWN_SIGNAL, SHORTEST_OWN_PERIOD};

use super::outlet::{Descriptor, Outlet, described};
use super::output::Destination;
use super::threads::{self, Threads};
use super::transcribe::Transcriber;
use super::{Settings, complain, describe, lock, signals};
use crate::collector::labels;
use crate::profiler::{Clock, Stacks};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Listing the threads may take one part in this many of the time, or ten such parts after their
/// number has changed.
const LISTING_SHARE: u32 = 200;
const FLUSH_EVERY: Duration = Duration::from_millis(500);
const BLOCKERS_EVERY: Duration = Duration::from_secs(10);
/// How long `exit` waits for the capture.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Run {
    shared: Arc<Shared>,
    thread: JoinHandle<(Option<Outlet>, io::Result<()>)>,
}

#[derive(Default)]
struct Shared {
    /// `None` once it has ended.
    threads: Mutex<Option<Threads>>,
    is_stopping: AtomicBool,
    /// Whether no one will ask for the result.
    is_exiting: AtomicBool,
    has_ended: AtomicBool,
}

impl Run {
    /// Sampling has begun when it returns.
    pub fn start(
        settings: Arc<Settings>,
        mut destination: Destination,
        chosen: BTreeSet<i32>,
    ) -> io::Result<Self> {
        let ((starting, started), ours) = (mpsc::channel(), Arc::<Shared>::default());
        let shared = ours.clone();
        // It is sampled even where threads cannot be listed.
        let starter =
            (!settings.chosen_threads).then(sys::tid).filter(|_| !signals::is_own_thread());
        let thread = signals::spawn(move || {
            let outlet = match &mut destination {
                Destination::Recorder => None,
                Destination::File(outlet) | Destination::Descriptor(outlet) => Some(outlet),
            };
            let mut result =
                record(&settings, outlet, chosen.into_iter().chain(starter), &shared, starting);
            let kept = destination.close(result.is_err());
            if shared.is_exiting.load(SeqCst) {
                complain(std::mem::replace(&mut result, Ok(())));
            }
            shared.has_ended.store(true, SeqCst);
            (kept, result)
        })?;
        let run = Self { shared: ours, thread };
        match started.recv() {
            Ok(()) => Ok(run),
            Err(_) => Err(run
                .stop()?
                .1
                .err()
                .unwrap_or_else(|| io::Error::other("the profiler did not start"))),
        }
    }

    pub fn is_running(&self) -> bool {
        !self.shared.has_ended.load(SeqCst)
    }

    pub fn add_thread(&self, tid: i32) {
        lock(&self.shared.threads).iter_mut().for_each(|threads| threads.add(tid));
    }

    pub fn stop(self) -> io::Result<(Option<Outlet>, io::Result<()>)> {
        self.shared.is_stopping.store(true, SeqCst);
        self.thread.thread().unpark();
        self.thread.join().map_err(|_| io::Error::other("the profiler's thread panicked"))
    }

    /// It neither allocates nor waits for long, since a signal handler may call `exit` while its
    /// thread holds a lock of the allocator's.
    pub fn stop_for_exit(&self) {
        self.shared.is_exiting.store(true, SeqCst);
        self.shared.is_stopping.store(true, SeqCst);
        self.thread.thread().unpark();
        let start = Instant::now();
        while self.is_running() && start.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

fn record(
    settings: &Settings,
    outlet: Option<&mut Outlet>,
    first: impl Iterator<Item = i32>,
    shared: &Shared,
    starting: Sender<()>,
) -> io::Result<()> {
    let period = syscap_rt::period::for_rate(settings.rate.into(), SHORTEST_OWN_PERIOD);
    let mut output = None;
    if let Some(Outlet { writer, descriptor }) = outlet {
        descriptor.check()?;
        describe::start(writer, settings, period).map_err(described)?;
        output = Some((Transcriber::new(writer), *descriptor));
    }
    let placeholder_event = (settings.clock == Clock::Cpu).then(Event::placeholder).flatten();
    let events = EventPlan { signal: OWN_SIGNAL, handler: None, tried_filters: 0 };
    let plan = Plan {
        period,
        is_cpu_time: settings.clock == Clock::Cpu,
        events: placeholder_event.as_ref().map(|_| events),
        label_stack: labels::of_this_thread,
        route: if output.is_some() { Route::Local } else { Route::Recorder },
        has_native: settings.stacks != Stacks::Labels,
        has_labels: settings.stacks != Stacks::Native,
    };
    let mut threads = Threads::new(plan, !settings.chosen_threads);
    PAUSED_PERIODS.store(0, Relaxed);
    first.for_each(|tid| threads.add(tid));
    threads.follow();
    *lock(&shared.threads) = Some(threads);
    let cpu_before = others_cpu();
    let _ = starting.send(());

    let result = follow(shared, output.as_mut());
    let cpu = others_cpu()
        .saturating_sub(cpu_before)
        .saturating_sub(PAUSED_PERIODS.load(Relaxed) * period);
    let mut warnings = BTreeSet::new();
    if let Some(mut threads) = lock(&shared.threads).take() {
        threads.warn_of_blocked_signal();
        threads.clear();
        warnings = threads.warnings;
    }
    let Some((transcriber, descriptor)) = output else { return result };
    process::set_local(false);
    descriptor.check()?;
    let is_counted = settings.clock == Clock::Cpu && !settings.chosen_threads;
    result.and(transcriber.finish(&warnings, is_counted.then_some(cpu)).map_err(described))
}

/// Returns when the run is stopped, cannot be written, or has outlived the program's threads.
fn follow(
    shared: &Shared,
    mut output: Option<&mut (Transcriber<'_>, Descriptor)>,
) -> io::Result<()> {
    let (mut listed, mut listing_cost, mut count) =
        (Instant::now(), Duration::ZERO, threads::count());
    let (mut next_flush, mut next_blockers) = (listed + FLUSH_EVERY, listed + FLUSH_EVERY);
    let mut poll_timeout = POLL_INTERVAL;
    loop {
        std::thread::park_timeout(poll_timeout);
        let now = Instant::now();
        let is_due = now >= next_flush;
        let mut guard = lock(&shared.threads);
        let is_over = shared.is_stopping.load(SeqCst) || (is_due && threads::only_ours_are_left());
        let Some(threads) = guard.as_mut().filter(|_| !is_over) else { return Ok(()) };
        let count_now = threads::count();
        let share = if count_now == count { LISTING_SHARE } else { LISTING_SHARE / 10 };
        if is_due || now >= listed + share * listing_cost {
            let before = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
            threads.follow();
            listing_cost = Duration::from_nanos(cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) - before);
            (listed, count) = (now, count_now);
        }
        if now >= next_blockers {
            threads.warn_of_blocked_signal();
            next_blockers = now + BLOCKERS_EVERY;
        }
        let warnings = is_due.then(|| threads.warnings.clone());
        // A slow disk must not hold up a thread that adds itself.
        drop(guard);
        next_flush = if is_due { now + FLUSH_EVERY } else { next_flush };
        let Some((transcriber, descriptor)) = &mut output else { continue };
        descriptor.check()?;
        poll_timeout = if transcriber.drain().map_err(described)? {
            POLL_INTERVAL / 10
        } else {
            POLL_INTERVAL
        };
        warnings.iter().try_for_each(|warnings| transcriber.flush(warnings)).map_err(described)?;
    }
}

/// The nanoseconds of CPU time that all threads but this one have used.
fn others_cpu() -> u64 {
    let own = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
    cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(own)
}

fn cpu_time(clock: libc::clockid_t) -> u64 {
    sys::clock(clock) as u64
}
