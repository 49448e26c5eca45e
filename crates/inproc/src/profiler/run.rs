//! One run, whose background thread tracks the program's threads and writes their samples.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use syscap_rt::agent::MIN_SELF_PROFILER_PERIOD;

use super::capture_file::{CaptureFile, Descriptor, to_io_error};
use super::destination::Destination;
use super::ring_reader::RingSet;
use super::sampled_threads::SampledThreads;
use super::settings::Settings;
use super::signals::EventHandler;
use super::{background, metadata, tasks};
use crate::client::labels::current_label_stack;
use crate::sampler::{KernelTime, PAUSED_PERIODS, PerfEvent, Route, SamplerConfig};
use crate::{process, sys};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The poll interval while a ring fills quickly.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The wait between two scans for threads, as a multiple of the CPU time that the last scan took.
const RESCAN_COST_FACTOR: u32 = 200;
/// The smaller multiple that applies once the number of threads has changed.
const URGENT_RESCAN_COST_FACTOR: u32 = 20;
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// The time between two checks for threads that block the sampling signal.
const BLOCKED_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How long `exit` waits for the capture to be completed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Run {
    shared: Arc<Shared>,
    thread: JoinHandle<Outcome>,
}

/// What a run leaves behind.
pub struct Outcome {
    /// The file that the next run appends to.
    pub reusable_file: Option<CaptureFile>,
    /// The run's first error.
    pub result: io::Result<()>,
}

/// The state that the background thread shares with the program's threads.
#[derive(Default)]
struct Shared {
    /// The sampled threads, or `None` once the run has ended.
    threads: Mutex<Option<SampledThreads>>,
    is_stopping: AtomicBool,
    /// Whether the process is exiting, so that nobody will ask for the result.
    is_exiting: AtomicBool,
    has_ended: AtomicBool,
}

/// The output of a run that writes its own capture, without a recorder.
struct LocalOutput<'a> {
    rings: RingSet<'a>,
    descriptor: Descriptor,
}

impl Shared {
    fn lock_threads(&self) -> MutexGuard<'_, Option<SampledThreads>> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Run {
    /// Starts the background thread, and returns once sampling has begun.
    pub fn start(
        settings: Arc<Settings>,
        mut destination: Destination,
        chosen_threads: BTreeSet<i32>,
    ) -> io::Result<Self> {
        let mut initial_threads = Vec::from_iter(chosen_threads);
        // The calling thread is sampled even where threads cannot be listed.
        if !settings.only_chosen_threads && !background::is_current_thread() {
            initial_threads.push(sys::tid());
        }
        let (started_sender, started) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let thread = background::spawn({
            let shared = shared.clone();
            move || {
                let file = match &mut destination {
                    Destination::Recorder => None,
                    Destination::File(file) | Destination::Descriptor(file) => Some(file),
                };
                let mut result = record(&settings, file, &initial_threads, &shared, started_sender);
                let reusable_file = destination.close(result.is_err());
                if shared.is_exiting.load(SeqCst) {
                    background::report_error(result);
                    result = Ok(());
                }
                shared.has_ended.store(true, SeqCst);
                Outcome { reusable_file, result }
            }
        })?;
        let run = Self { shared, thread };
        if started.recv().is_err() {
            run.stop()?.result?;
            return Err(io::Error::other("the profiler did not start"));
        }
        Ok(run)
    }

    pub fn is_running(&self) -> bool {
        !self.shared.has_ended.load(SeqCst)
    }

    pub fn add_thread(&self, tid: i32) {
        if let Some(threads) = self.shared.lock_threads().as_mut() {
            threads.add(tid);
        }
    }

    /// Stops the run, and waits until its capture is complete.
    pub fn stop(self) -> io::Result<Outcome> {
        self.request_stop();
        self.thread.join().map_err(|_| io::Error::other("the profiler's thread panicked"))
    }

    /// Stops the run without allocating, and waits only for a limited time. A signal handler may
    /// call `exit` while its thread holds one of the allocator's locks.
    pub fn stop_for_exit(&self) {
        self.shared.is_exiting.store(true, SeqCst);
        self.request_stop();
        let start = Instant::now();
        while self.is_running() && start.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn request_stop(&self) {
        self.shared.is_stopping.store(true, SeqCst);
        self.thread.thread().unpark();
    }
}

/// Carries out a whole run on the background thread. Without a `file`, samples go to the recorder.
fn record(
    settings: &Settings,
    file: Option<&mut CaptureFile>,
    initial_threads: &[i32],
    shared: &Shared,
    started: Sender<()>,
) -> io::Result<()> {
    let period =
        syscap_rt::period::for_self_profiler(settings.rate.into(), MIN_SELF_PROFILER_PERIOD);
    let mut output = None;
    if let Some(CaptureFile { writer, descriptor }) = file {
        descriptor.check()?;
        metadata::write_run_start(writer, settings, period).map_err(to_io_error)?;
        output = Some(LocalOutput { rings: RingSet::new(writer), descriptor: *descriptor });
    }
    let placeholder_event = if settings.is_cpu_time { PerfEvent::placeholder() } else { None };
    let event_handler = placeholder_event.as_ref().and_then(|_| EventHandler::install(settings));
    let config = SamplerConfig {
        kernel_time: KernelTime::Unlabelled,
        period,
        is_cpu_time: settings.is_cpu_time,
        events: event_handler.as_ref().map(EventHandler::config),
        label_stack: current_label_stack,
        route: if output.is_some() { Route::Local } else { Route::Recorder },
        has_native: settings.has_native_frames,
        has_labels: settings.has_labels,
    };
    let mut threads = SampledThreads::new(config, !settings.only_chosen_threads);
    PAUSED_PERIODS.store(0, Relaxed);
    for &tid in initial_threads {
        threads.add(tid);
    }
    threads.rescan();
    *shared.lock_threads() = Some(threads);
    let cpu_ns_at_start = other_threads_cpu_ns();
    let _ = started.send(());

    let result = poll_until_stopped(shared, output.as_mut());
    let cpu_ns = other_threads_cpu_ns()
        .saturating_sub(cpu_ns_at_start)
        .saturating_sub(PAUSED_PERIODS.load(Relaxed) * period);
    let mut warnings = BTreeSet::new();
    if let Some(mut threads) = shared.lock_threads().take() {
        threads.warn_of_blocked_signal();
        threads.stop_all();
        warnings = threads.warnings;
    }
    let Some(LocalOutput { rings, descriptor }) = output else { return result };
    process::set_local(false);
    descriptor.check()?;
    let covers_all_cpu_time = settings.is_cpu_time && !settings.only_chosen_threads;
    let finished = rings.finish(&warnings, covers_all_cpu_time.then_some(cpu_ns));
    result.and(finished.map_err(to_io_error))
}

/// Returns when the run is stopped, when the capture cannot be written, or when all of the
/// program's threads have exited.
fn poll_until_stopped(shared: &Shared, mut output: Option<&mut LocalOutput<'_>>) -> io::Result<()> {
    let mut last_scan = Instant::now();
    let mut scan_cost = Duration::ZERO;
    let mut link_count_at_scan = tasks::link_count();
    let mut next_flush = last_scan + FLUSH_INTERVAL;
    let mut next_blocked_check = next_flush;
    let mut poll_timeout = POLL_INTERVAL;
    loop {
        std::thread::park_timeout(poll_timeout);
        let now = Instant::now();
        let is_flush_due = now >= next_flush;
        let mut guard = shared.lock_threads();
        if shared.is_stopping.load(SeqCst) || (is_flush_due && background::has_outlived_program()) {
            return Ok(());
        }
        let Some(threads) = guard.as_mut() else { return Ok(()) };

        let link_count = tasks::link_count();
        let has_changed = link_count != link_count_at_scan;
        let factor = if has_changed { URGENT_RESCAN_COST_FACTOR } else { RESCAN_COST_FACTOR };
        if is_flush_due || now >= last_scan + factor * scan_cost {
            let before = read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
            threads.rescan();
            scan_cost = Duration::from_nanos(read_clock(libc::CLOCK_THREAD_CPUTIME_ID) - before);
            last_scan = now;
            link_count_at_scan = link_count;
        }
        if now >= next_blocked_check {
            threads.warn_of_blocked_signal();
            next_blocked_check = now + BLOCKED_CHECK_INTERVAL;
        }
        let mut warnings_to_flush = None;
        if is_flush_due {
            warnings_to_flush = Some(threads.warnings.clone());
            next_flush = now + FLUSH_INTERVAL;
        }
        // A slow disk must not delay a thread that adds itself.
        drop(guard);

        let Some(LocalOutput { rings, descriptor }) = &mut output else { continue };
        descriptor.check()?;
        let is_busy = rings.drain().map_err(to_io_error)?;
        poll_timeout = if is_busy { BUSY_POLL_INTERVAL } else { POLL_INTERVAL };
        if let Some(warnings) = warnings_to_flush {
            rings.flush(&warnings).map_err(to_io_error)?;
        }
    }
}

/// Returns the CPU time that all threads except the calling one have used.
fn other_threads_cpu_ns() -> u64 {
    let own = read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(own)
}

fn read_clock(clock: libc::clockid_t) -> u64 {
    sys::clock(clock) as u64
}
