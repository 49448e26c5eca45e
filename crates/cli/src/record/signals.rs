//! Signals to the recorder, read from a descriptor so that no handler runs.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
    SIGWINCH, SIGXFSZ,
};

use syscap_format::Pid;

use super::inherited::is_ignored;

const ENDING: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

pub struct Signals(OwnedFd);

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// Whether it came from the terminal, which sent it to the command too.
    pub was_typed: bool,
    /// The process that sent it, or 0.
    sender: Pid,
}

impl Signal {
    /// Whether the signal stops a recording that has no running command to pass it on to.
    pub fn asks_to_end(self) -> bool {
        // A shell starts a background job with the keys ignored, and `nohup` ignores SIGHUP.
        let may_be_ignored = self.was_typed || self.number == SIGHUP;
        ENDING.contains(&self.number) && !(may_be_ignored && is_ignored(self.number))
    }

    /// Whether programs commonly handle the signal and go on. Services reload on SIGHUP, and a JVM
    /// prints its threads on SIGQUIT.
    pub fn is_routine(self) -> bool {
        [SIGHUP, SIGQUIT].contains(&self.number)
    }

    /// Whether the command would have got it, had it been started in the recorder's place, and
    /// has not. A command that signals its own process group has.
    pub fn is_meant_for(self, command: Pid) -> bool {
        !self.was_typed && self.sender != command && ![SIGCHLD, SIGXFSZ].contains(&self.number)
    }
}

impl Signals {
    /// Call this before any thread starts, so that all have the signals blocked.
    pub fn block() -> io::Result<Self> {
        // With SIGXFSZ blocked, passing the limit on file size is an error like a full disk.
        let own = [SIGCHLD, SIGXFSZ];
        let passed_on = [SIGUSR1, SIGUSR2, SIGALRM, SIGPWR, SIGWINCH];
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let suspend = Some(SIGTSTP).filter(|&signal| !is_ignored(signal));
        let all = ENDING.into_iter().chain(own).chain(passed_on).chain(real_time).chain(suspend);
        let set = mask(libc::SIG_BLOCK, all);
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
        let was_typed = info.ssi_code == libc::SI_KERNEL
            && [SIGINT, SIGQUIT, SIGTSTP, SIGWINCH].contains(&number);
        (read == size as isize).then_some(Signal {
            number,
            was_typed,
            sender: Pid(info.ssi_pid as i32),
        })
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
        let mut pending = ENDING.into_iter().filter(|&it| libc::sigismember(&set, it) == 1);
        pending.any(|number| Signal { number, was_typed: false, sender: Pid(0) }.asks_to_end())
    }
}

/// Ends this process by the default action of `signal`. Returns only in the first process of a PID
/// namespace, which the kernel protects from its own signals.
pub fn die_of(signal: c_int) {
    // SAFETY: the default action needs no handler, and `raise` touches no memory.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    mask(libc::SIG_UNBLOCK, [signal]);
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
