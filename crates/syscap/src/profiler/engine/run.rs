//! One run, and its thread, which follows the others and writes what they send.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use syscap_format::Writer;

use super::output::{Destination, described};
use super::threads::Threads;
use super::transcribe::Transcriber;
use super::{Settings, describe, lock, signals};
use crate::collector::process;
use crate::collector::sampler::{PAUSED_PERIODS, Plan, Route};
use crate::profiler::{Clock, Stacks};

const ROUND: Duration = Duration::from_millis(10);
/// Listing threads may take one part in this many of the time.
const LISTING_SHARE: u32 = 200;
const FLUSH_EVERY: Duration = Duration::from_millis(500);
const BLOCKERS_EVERY: Duration = Duration::from_secs(10);

pub struct Run {
    /// `None` once it has ended.
    threads: Arc<Mutex<Option<Threads>>>,
    /// Dropping it ends the run.
    alive: Sender<()>,
    thread: JoinHandle<(Option<Writer>, io::Result<()>)>,
}

impl Run {
    /// Sampling has begun when it returns.
    pub fn start(
        settings: Arc<Settings>,
        mut destination: Destination,
        chosen: BTreeSet<i32>,
    ) -> io::Result<Self> {
        let ((alive, ending), (starting, started)) = (mpsc::channel(), mpsc::channel());
        let threads = Arc::new(Mutex::new(None));
        let shared = threads.clone();
        // It is sampled even where threads cannot be listed.
        let starter =
            (!settings.chosen_threads).then(process::tid).filter(|_| !signals::is_own_thread());
        let thread = signals::spawn(move || {
            let writer = match &mut destination {
                Destination::Recorder => None,
                Destination::File(writer, _) | Destination::Descriptor(writer) => Some(writer),
            };
            let first = chosen.into_iter().chain(starter);
            let result = record(&settings, writer, first, &shared, starting, &ending);
            (destination.close(result.is_err()), result.map_err(described))
        })?;
        let run = Self { threads, alive, thread };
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
        !self.thread.is_finished()
    }

    pub fn add_thread(&self, tid: i32) {
        lock(&self.threads).iter_mut().for_each(|threads| threads.add(tid));
    }

    pub fn stop(self) -> io::Result<(Option<Writer>, io::Result<()>)> {
        drop(self.alive);
        self.thread.join().map_err(|_| io::Error::other("the profiler's thread panicked"))
    }
}

fn record(
    settings: &Settings,
    writer: Option<&mut Writer>,
    first: impl Iterator<Item = i32>,
    shared: &Mutex<Option<Threads>>,
    starting: Sender<()>,
    ending: &Receiver<()>,
) -> syscap_format::Result<()> {
    // Reports count whole microseconds.
    let period = 1_000 * (1_000_000 / u64::from(settings.rate));
    let mut transcriber = writer
        .map(|writer| {
            describe::start(writer, settings, period)?;
            syscap_format::Result::Ok(Transcriber::new(writer))
        })
        .transpose()?;
    let plan = Plan {
        route: if transcriber.is_some() { Route::Local } else { Route::Recorder },
        has_native: settings.stacks != Stacks::Labels,
        has_labels: settings.stacks != Stacks::Native,
    };
    let mut threads = Threads::new(plan, settings.clock, period, !settings.chosen_threads);
    PAUSED_PERIODS.store(0, Relaxed);
    first.for_each(|tid| threads.add(tid));
    threads.follow();
    *lock(shared) = Some(threads);
    let cpu_before = others_cpu();
    let _ = starting.send(());

    let result = follow(shared, transcriber.as_mut(), ending);
    let cpu = others_cpu()
        .saturating_sub(cpu_before)
        .saturating_sub(PAUSED_PERIODS.load(Relaxed) * period);
    let mut warnings = BTreeSet::new();
    if let Some(mut threads) = lock(shared).take() {
        threads.look_for_blockers();
        threads.clear();
        warnings = threads.warnings;
    }
    let Some(transcriber) = transcriber else { return result };
    let is_counted = settings.clock == Clock::Cpu && !settings.chosen_threads;
    let finished = transcriber.finish(&warnings, is_counted.then_some(cpu));
    result.and(finished)
}

/// Returns when the run is stopped, or cannot be written.
fn follow(
    shared: &Mutex<Option<Threads>>,
    mut transcriber: Option<&mut Transcriber<'_>>,
    ending: &Receiver<()>,
) -> syscap_format::Result<()> {
    let (mut next_listing, mut next_flush) = (Instant::now(), Instant::now() + FLUSH_EVERY);
    let (mut next_blockers, mut patience) = (next_flush, ROUND);
    while ending.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
        let now = Instant::now();
        let mut guard = lock(shared);
        let Some(threads) = guard.as_mut() else { break };
        if now >= next_listing {
            let before = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
            threads.follow();
            next_listing = now
                + LISTING_SHARE
                    * Duration::from_nanos(cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) - before);
            next_listing = next_listing.min(now + FLUSH_EVERY);
        }
        if now >= next_blockers {
            threads.look_for_blockers();
            next_blockers = now + BLOCKERS_EVERY;
        }
        let Some(transcriber) = &mut transcriber else { continue };
        let warnings = (now >= next_flush).then(|| threads.warnings.clone());
        // A slow disk must not hold up a thread that adds itself.
        drop(guard);
        patience = if transcriber.drain()? { ROUND / 10 } else { ROUND };
        if let Some(warnings) = warnings {
            transcriber.flush(&warnings)?;
            next_flush = now + FLUSH_EVERY;
        }
    }
    Ok(())
}

/// The nanoseconds of CPU time that all threads but this one have used.
fn others_cpu() -> u64 {
    let own = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
    cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(own)
}

fn cpu_time(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
