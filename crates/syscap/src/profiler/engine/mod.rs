//! What the process's profilers share: the one [`run`] at a time, and what each has done before.

mod describe;
mod outlet;
mod output;
mod run;
mod signals;
mod threads;
mod transcribe;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use output::History;
use run::Run;
pub use signals::chain_signal;
use syscap_inproc::sampler::Slot;
use syscap_inproc::sys::{mask_signals, pid, tid};

use super::Settings;

#[derive(Default)]
struct State {
    /// With the id of its profiler.
    run: Option<(u64, Run)>,
    histories: HashMap<u64, History>,
    chosen: HashMap<u64, BTreeSet<i32>>,
    toggled: Option<Arc<Settings>>,
    has_toggler: bool,
    has_run: bool,
}

/// The child of a `fork` gets a new one, and never looks at its parent's, which may be locked.
fn of_this_process() -> &'static Mutex<State> {
    static CURRENT: AtomicPtr<(i32, Mutex<State>)> = AtomicPtr::new(std::ptr::null_mut());
    loop {
        let current = CURRENT.load(SeqCst);
        // SAFETY: each is leaked before it is stored.
        match unsafe { current.as_ref() } {
            Some((owner, state)) if *owner == pid() => return state,
            _ => {
                let new = Box::leak(Box::new((pid(), Mutex::default())));
                let _ = CURRENT.compare_exchange(current, new, SeqCst, SeqCst);
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn state() -> MutexGuard<'static, State> {
    lock(of_this_process())
}

impl State {
    fn run_of(&self, settings: &Settings) -> Option<&Run> {
        self.run.as_ref().filter(|(id, _)| *id == settings.id).map(|(_, run)| run)
    }

    fn start(&mut self, settings: &Arc<Settings>) -> io::Result<()> {
        match &self.run {
            Some((id, _)) if *id != settings.id => {
                return Err(io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    "another profiler is running in this process",
                ));
            }
            Some((_, run)) if run.is_running() => return Ok(()),
            Some(_) => self.stop()?,
            None => {}
        }
        signals::prepare_for_timers(settings)?;
        if !std::mem::replace(&mut self.has_run, true) {
            // Any that exist were the parent process's.
            Slot::all().for_each(Slot::disown);
            stop_at_exit();
        }
        let destination = self.histories.entry(settings.id).or_default().open(settings)?;
        let chosen = self.chosen.get(&settings.id).cloned().unwrap_or_default();
        self.run = Some((settings.id, Run::start(settings.clone(), destination, chosen)?));
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        let Some((id, run)) = self.run.take() else { return Ok(()) };
        let (descriptor, result) = run.stop()?;
        self.histories.entry(id).or_default().descriptor = descriptor;
        result
    }
}

fn stop_at_exit() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    extern "C" fn at_exit() {
        // A signal handler may call `exit` on the very thread that holds the lock.
        for _ in 0..100 {
            match of_this_process().try_lock() {
                Ok(mut state) => {
                    std::mem::forget(state.toggled.take());
                    let running = state.run.as_ref().filter(|(_, run)| run.is_running());
                    return match running {
                        Some((_, run)) => run.stop_for_exit(),
                        // The run's own thread calls `exit` if it is the last.
                        None if threads::only_ours_are_left() => {}
                        None => complain(state.stop()),
                    };
                }
                Err(TryLockError::Poisoned(_)) => return,
                Err(TryLockError::WouldBlock) => {}
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    if !IS_REGISTERED.swap(true, SeqCst) {
        // SAFETY: it takes a function.
        unsafe { libc::atexit(at_exit) };
    }
}

/// For an error that has no caller to go to.
fn complain(result: io::Result<()>) {
    if let Err(error) = result {
        let _ = io::Write::write_all(&mut io::stderr(), format!("syscap: {error}\n").as_bytes());
    }
}

pub fn start(settings: &Arc<Settings>) -> io::Result<()> {
    state().start(settings)
}

pub fn stop(settings: &Settings) -> io::Result<()> {
    let mut state = state();
    if state.run_of(settings).is_some() { state.stop() } else { Ok(()) }
}

pub fn is_running(settings: &Settings) -> bool {
    state().run_of(settings).is_some_and(Run::is_running)
}

pub fn path(settings: &Settings) -> Option<PathBuf> {
    state().histories.get(&settings.id)?.path.clone()
}

pub fn add_this_thread(settings: &Settings) {
    mask_signals(libc::SIG_UNBLOCK, signals::TIMERS);
    let mut state = state();
    let chosen = state.chosen.entry(settings.id).or_default();
    if chosen.len().is_power_of_two() {
        chosen.retain(|&tid| threads::is_alive(tid));
    }
    chosen.insert(tid());
    if let Some(run) = state.run_of(settings) {
        run.add_thread(tid());
    }
}

/// The profiler is dropped.
pub fn forget(settings: &Settings) {
    let mut state = state();
    if state.toggled.take_if(|toggled| toggled.id == settings.id).is_some() {
        signals::TOGGLES.store(false, SeqCst);
    }
    if state.run_of(settings).is_some() {
        complain(state.stop());
    }
    state.histories.remove(&settings.id);
    state.chosen.remove(&settings.id);
}

pub fn toggle_by_signal(settings: &Arc<Settings>) -> io::Result<()> {
    let mut state = state();
    if state.toggled.is_some() {
        return Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            "SIGUSR2 already toggles another profiler",
        ));
    }
    if !state.has_toggler {
        signals::start_toggler(toggle)?;
        state.has_toggler = true;
    }
    signals::prepare_for_toggles(settings)?;
    state.toggled = Some(settings.clone());
    Ok(())
}

fn toggle() {
    let mut state = state();
    if let Some(settings) = state.toggled.clone() {
        complain(if state.run_of(&settings).is_some() {
            state.stop()
        } else {
            state.start(&settings)
        });
    }
}
