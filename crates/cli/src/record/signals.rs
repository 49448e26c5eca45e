//! Signals to the recorder, read from a descriptor so that no handler runs.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ};

use super::inherited::is_ignored;

const ENDING: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

pub struct Signals(OwnedFd);

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// Whether it was typed, in which case the terminal sent it to the command too.
    pub was_typed: bool,
}

impl Signal {
    pub fn asks_to_end(self) -> bool {
        // A shell starts a background job with the keys ignored.
        ENDING.contains(&self.number) && !(self.was_typed && is_ignored(self.number))
    }

    /// Whether the command would have got it, had it been started in the recorder's place.
    pub fn is_meant_for_command(self) -> bool {
        !self.was_typed && ![SIGCHLD, SIGXFSZ].contains(&self.number)
    }
}

impl Signals {
    /// Call this before any thread starts, so that all have the signals blocked.
    pub fn block() -> io::Result<Self> {
        // With SIGXFSZ blocked, passing the limit on file size is an error like a full disk.
        let always = [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, SIGXFSZ];
        let unless_ignored = [SIGHUP, SIGTSTP].into_iter().filter(|&signal| !is_ignored(signal));
        let set = mask(libc::SIG_BLOCK, always.into_iter().chain(unless_ignored));
        // SAFETY: the set is valid, and the new descriptor has no other owner.
        unsafe {
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    /// Stops the recorder as SIGTSTP would have, and returns when it is continued.
    pub fn suspend(&self) {
        mask(libc::SIG_UNBLOCK, [SIGTSTP]);
        // SAFETY: the signal has its default action.
        unsafe { libc::raise(SIGTSTP) };
        mask(libc::SIG_BLOCK, [SIGTSTP]);
    }

    /// The next one that has arrived.
    pub fn take(&self) -> Option<Signal> {
        let size = size_of::<libc::signalfd_siginfo>();
        // SAFETY: the structure is plain integers, and the kernel writes at most its size.
        let (info, read) = unsafe {
            let mut info: libc::signalfd_siginfo = std::mem::zeroed();
            let read = libc::read(self.0.as_raw_fd(), (&raw mut info).cast(), size);
            (info, read)
        };
        let number = info.ssi_signo as c_int;
        let was_typed =
            info.ssi_code == libc::SI_KERNEL && [SIGINT, SIGQUIT, SIGTSTP].contains(&number);
        (read == size as isize).then_some(Signal { number, was_typed })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether a signal that asks the recorder to end has arrived, and was not taken yet.
pub fn is_end_pending() -> bool {
    // SAFETY: zeros are a valid set, which the first call fills.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigpending(&mut set);
        ENDING.into_iter().any(|signal| libc::sigismember(&set, signal) == 1)
    }
}

/// Blocks or unblocks `signals` in this thread, and returns them as a set.
fn mask(how: c_int, signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: the set is initialised before use.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
        set
    }
}
