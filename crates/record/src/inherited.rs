//! Saves the process state that the recorder inherited and changes for its own needs. The state is
//! restored for the command, which then runs as it would without the recorder.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
/// Whether standard input, output and error were closed when the recorder started.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main`, Rust's runtime ignores SIGPIPE and opens any standard descriptor that is closed.
/// The earlier state must be read before that.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn save_initial_state() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
        for (fd, was_closed) in (0..).zip(&WAS_CLOSED) {
            // SAFETY: `F_GETFD` only reads the descriptor's flags.
            was_closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0, Ordering::Relaxed);
        }
    }
    save_initial_state
};

pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the action, into memory that is valid even if the call fails.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

const RAISED_LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Memlock];
/// The nice value that the recorder asks for, because falling behind loses samples.
const RECORDER_NICE: i32 = -10;

/// The signal settings, resource limits and priority that the recorder was started with.
#[derive(Clone, Copy)]
pub struct InheritedState {
    signal_mask: libc::sigset_t,
    /// The signals whose action the recorder changes, and whether each was ignored.
    ignored: [(c_int, bool); 2],
    limits: [Rlimit; RAISED_LIMITS.len()],
    /// The nice value from before the recorder raised its priority, if it has done so.
    nice: Option<i32>,
    /// Whether standard input, output and error are to be closed.
    closed_streams: [bool; 3],
}

impl InheritedState {
    /// Makes `command` start with this state.
    pub fn restore_in(self, command: &mut std::process::Command) {
        use std::os::unix::process::CommandExt;
        // SAFETY: `restore` neither allocates nor locks.
        unsafe { command.pre_exec(move || self.restore()) };
    }

    /// Saves the state, then raises the limits on descriptors and locked memory as far as allowed,
    /// and resets SIGCHLD so that the recorder learns when its child exits.
    pub fn save_and_adjust() -> Self {
        let limits = RAISED_LIMITS.map(getrlimit);
        for (resource, limit) in RAISED_LIMITS.into_iter().zip(limits) {
            // A limit that cannot be raised leads to smaller rings later, or to a clear error.
            let _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
        }
        let ignored = [
            (libc::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed)),
            (libc::SIGCHLD, is_ignored(libc::SIGCHLD)),
        ];
        let mut mask = MaybeUninit::<libc::sigset_t>::zeroed();
        // SAFETY: the default action needs no handler, and zeros are a valid set to overwrite.
        let mask = unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), mask.as_mut_ptr());
            mask.assume_init()
        };
        let closed_streams = WAS_CLOSED.each_ref().map(|it| it.load(Ordering::Relaxed));
        Self { signal_mask: mask, ignored, limits, nice: None, closed_streams }
    }

    /// The same state, for a helper whose standard streams the recorder chooses.
    pub fn with_open_streams(self) -> Self {
        Self { closed_streams: [false; 3], ..self }
    }

    /// Raises the priority of the calling thread, if this user may do so.
    pub fn raise_priority(&mut self) {
        if let Ok(nice) = getpriority_process(None)
            && nice > RECORDER_NICE
            && setpriority_process(None, RECORDER_NICE).is_ok()
        {
            self.nice = Some(nice);
        }
    }

    /// Restores the saved state. This makes only system calls, so it may run between `fork` and
    /// `exec`.
    pub fn restore(&self) -> io::Result<()> {
        for (resource, limit) in RAISED_LIMITS.into_iter().zip(self.limits) {
            setrlimit(resource, limit)?;
        }
        if let Some(nice) = self.nice {
            setpriority_process(None, nice)?;
        }
        // SAFETY: neither action is a handler, the mask came from the kernel, and the
        // descriptors are not used again before `exec`.
        unsafe {
            for (fd, was_closed) in (0..).zip(self.closed_streams) {
                if was_closed {
                    libc::close(fd);
                }
            }
            for (signal, was_ignored) in self.ignored {
                libc::signal(signal, if was_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.signal_mask, std::ptr::null_mut());
        }
        Ok(())
    }
}
