//! The state that the recorder was started with and changes for its own needs. The command gets it
//! back, so that it runs as it would without the recorder.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main`, Rust's runtime ignores SIGPIPE and opens any standard descriptor that is closed.
/// The earlier state must be read before that.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
        for (fd, was_closed) in (0..).zip(&WAS_CLOSED) {
            // SAFETY: this only asks for flags.
            was_closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0, Ordering::Relaxed);
        }
    }
    remember
};

pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the action, into memory that is valid even if the call fails.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

const RAISED: [Resource; 2] = [Resource::Nofile, Resource::Memlock];
/// The nice value that the recorder asks for, because falling behind loses samples.
const RECORDER_NICE: i32 = -10;

#[derive(Clone, Copy)]
pub struct Inherited {
    mask: libc::sigset_t,
    ignored: [(c_int, bool); 2],
    limits: [Rlimit; RAISED.len()],
    /// The nice value from before the recorder raised its priority, if it has done so.
    nice: Option<i32>,
}

impl Inherited {
    /// Notes the state, then takes all the descriptors and locked memory that the recorder may have,
    /// and makes sure that it hears of its child's end.
    pub fn take_over() -> Self {
        let limits = RAISED.map(getrlimit);
        for (resource, limit) in RAISED.into_iter().zip(limits) {
            // What cannot be raised shows later, in smaller rings or a clear error.
            let _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
        }
        let ignored = [
            (libc::SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed)),
            (libc::SIGCHLD, is_ignored(libc::SIGCHLD)),
        ];
        let mut mask = MaybeUninit::<libc::sigset_t>::zeroed();
        // SAFETY: the default action needs no handler, and zeros are a valid set to overwrite.
        let mask = unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), mask.as_mut_ptr());
            mask.assume_init()
        };
        Self { mask, ignored, limits, nice: None }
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

    /// Makes system calls only, so it may run between `fork` and `exec`.
    pub fn restore(&self) -> io::Result<()> {
        for (resource, limit) in RAISED.into_iter().zip(self.limits) {
            setrlimit(resource, limit)?;
        }
        if let Some(nice) = self.nice {
            setpriority_process(None, nice)?;
        }
        // SAFETY: neither action is a handler, the mask came from the kernel, and the
        // descriptors are not used again before `exec`.
        unsafe {
            for (fd, _) in (0..).zip(&WAS_CLOSED).filter(|(_, was)| was.load(Ordering::Relaxed)) {
                libc::close(fd);
            }
            for (signal, was_ignored) in self.ignored {
                libc::signal(signal, if was_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
        }
        Ok(())
    }
}
