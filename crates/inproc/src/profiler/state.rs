//! Starts and stops runs, using the state that all profilers of a process share.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use super::background::{self, report_error};
use super::destination::OutputHistory;
use super::run::Run;
use super::settings::Settings;
use super::{signals, tasks};
use crate::sampler::{PerfEvent, ThreadSlot};
use crate::sys::{mask_signals, pid, tid};

#[derive(Default)]
struct State {
    /// The current run, with the id of its profiler.
    run: Option<(u64, Run)>,
    /// What each profiler has written, by the profiler's id.
    histories: HashMap<u64, OutputHistory>,
    /// The threads that have added themselves to each profiler, by the profiler's id.
    chosen_threads: HashMap<u64, BTreeSet<i32>>,
    /// The profiler that SIGUSR2 starts and stops.
    toggled: Option<Arc<Settings>>,
    has_toggle_thread: bool,
    /// Whether this process has ever started a run.
    has_started: bool,
}

/// Returns this process's state. The child of a `fork` gets a new one, because its copy of the
/// parent's may be locked forever.
fn process_state() -> &'static Mutex<State> {
    static CURRENT: AtomicPtr<(i32, Mutex<State>)> = AtomicPtr::new(std::ptr::null_mut());
    loop {
        let current = CURRENT.load(SeqCst);
        // SAFETY: every pointer is leaked before it is stored.
        if let Some((owner, state)) = unsafe { current.as_ref() }
            && *owner == pid()
        {
            return state;
        }
        let new = Box::leak(Box::new((pid(), Mutex::default())));
        let _ = CURRENT.compare_exchange(current, new, SeqCst, SeqCst);
    }
}

fn lock_state() -> MutexGuard<'static, State> {
    process_state().lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn run_of(&self, settings: &Settings) -> Option<&Run> {
        self.run.as_ref().filter(|(id, _)| *id == settings.id).map(|(_, run)| run)
    }

    fn start(&mut self, settings: &Arc<Settings>) -> io::Result<()> {
        match &self.run {
            Some((id, _)) if *id != settings.id => {
                return Err(io::Error::new(
                    ErrorKind::ResourceBusy,
                    "another profiler is running in this process; stop it first",
                ));
            }
            Some((_, run)) if run.is_running() => return Ok(()),
            Some(_) => self.stop()?,
            None => {}
        }
        signals::enable_sampling(settings)?;
        if !self.has_started {
            self.has_started = true;
            // Any slots that exist were inherited from the parent process.
            for slot in ThreadSlot::all() {
                slot.reset_after_fork();
            }
            register_handlers();
        }
        let destination = self.histories.entry(settings.id).or_default().open(settings)?;
        let chosen = self.chosen_threads.get(&settings.id).cloned().unwrap_or_default();
        self.run = Some((settings.id, Run::start(settings.clone(), destination, chosen)?));
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        let Some((id, run)) = self.run.take() else { return Ok(()) };
        let outcome = run.stop()?;
        self.histories.entry(id).or_default().reusable_file = outcome.reusable_file;
        outcome.result
    }
}

fn register_handlers() {
    extern "C" fn before_fork() {
        PerfEvent::before_fork();
    }
    extern "C" fn in_parent() {
        PerfEvent::after_fork(false);
    }
    extern "C" fn in_child() {
        PerfEvent::after_fork(true);
    }
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, SeqCst) {
        // SAFETY: the arguments are functions with the required signatures.
        unsafe {
            libc::atexit(stop_at_exit);
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        }
    }
}

extern "C" fn stop_at_exit() {
    // The wait is bounded, because a signal handler may call `exit` on the thread that holds the lock.
    for _ in 0..100 {
        match process_state().try_lock() {
            Ok(mut state) => {
                std::mem::forget(state.toggled.take());
                match &state.run {
                    Some((_, run)) if run.is_running() => run.stop_for_exit(),
                    // The run's thread calls `exit` if it is the last, and cannot join itself.
                    _ if background::has_outlived_program() => {}
                    _ => report_error(state.stop()),
                }
                return;
            }
            Err(TryLockError::Poisoned(_)) => return,
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Starts a run, unless this profiler is already running.
pub fn start(settings: &Arc<Settings>) -> io::Result<()> {
    lock_state().start(settings)
}

/// Stops this profiler's run, if it has one, and returns the run's first error.
pub fn stop(settings: &Settings) -> io::Result<()> {
    let mut state = lock_state();
    if state.run_of(settings).is_some() { state.stop() } else { Ok(()) }
}

pub fn is_running(settings: &Settings) -> bool {
    lock_state().run_of(settings).is_some_and(Run::is_running)
}

/// Returns the file that this profiler created last.
pub fn path(settings: &Settings) -> Option<PathBuf> {
    lock_state().histories.get(&settings.id)?.last_path.clone()
}

/// Samples the calling thread in this profiler's current and later runs.
pub fn add_this_thread(settings: &Settings) {
    mask_signals(libc::SIG_UNBLOCK, signals::SAMPLING_SIGNAL_MASK);
    let mut state = lock_state();
    let chosen = state.chosen_threads.entry(settings.id).or_default();
    if chosen.len().is_power_of_two() {
        chosen.retain(|&tid| tasks::is_alive(tid));
    }
    chosen.insert(tid());
    if let Some(run) = state.run_of(settings) {
        run.add_thread(tid());
    }
}

/// Stops a profiler that is being dropped, and discards its state.
pub fn unregister(settings: &Settings) {
    let mut state = lock_state();
    if state.toggled.take_if(|toggled| toggled.id == settings.id).is_some() {
        signals::disable_toggle();
    }
    if state.run_of(settings).is_some() {
        report_error(state.stop());
    }
    state.histories.remove(&settings.id);
    state.chosen_threads.remove(&settings.id);
}

/// Makes each SIGUSR2 start or stop this profiler.
pub fn enable_toggle(settings: &Arc<Settings>) -> io::Result<()> {
    let mut state = lock_state();
    if state.toggled.is_some() {
        return Err(io::Error::new(
            ErrorKind::ResourceBusy,
            "SIGUSR2 already toggles another profiler",
        ));
    }
    if !state.has_toggle_thread {
        signals::spawn_toggle_thread(toggle)?;
        state.has_toggle_thread = true;
    }
    signals::enable_toggle(settings)?;
    state.toggled = Some(settings.clone());
    Ok(())
}

fn toggle() {
    let mut state = lock_state();
    let Some(settings) = state.toggled.clone() else { return };
    let has_run = state.run_of(&settings).is_some();
    report_error(if has_run { state.stop() } else { state.start(&settings) });
}
