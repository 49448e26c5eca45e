//! Receives the recorder's signals through a `signalfd`, so that no handler runs.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
    SIGWINCH, SIGXFSZ,
};
use syscap_format::Pid;

use crate::inherited::is_ignored;

const STOP_SIGNALS: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// The descriptor from which the blocked signals are read.
pub struct SignalFd(OwnedFd);

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// Whether the signal came from the terminal, which has sent it to the command too.
    pub is_from_terminal: bool,
    /// The process that sent the signal, or 0 for the kernel.
    sender: Pid,
}

impl Signal {
    /// Whether the signal stops a recording that has no running command to pass it on to.
    pub fn requests_stop(self) -> bool {
        // A shell starts a background job with SIGINT and SIGQUIT ignored, and `nohup` ignores
        // SIGHUP.
        let may_be_ignored = self.is_from_terminal || self.number == SIGHUP;
        STOP_SIGNALS.contains(&self.number) && !(may_be_ignored && is_ignored(self.number))
    }

    /// Whether programs commonly handle the signal and go on. Services reload on SIGHUP, and a JVM
    /// prints its threads on SIGQUIT.
    pub fn is_commonly_handled(self) -> bool {
        [SIGHUP, SIGQUIT].contains(&self.number)
    }

    /// Whether to forward the signal: the command would have received it if it ran without the
    /// recorder, and has not received it yet. A signal from the terminal has already reached the
    /// command, and so has one that the command sent to its own process group.
    pub fn should_forward_to(self, command: Pid) -> bool {
        !self.is_from_terminal
            && self.sender != command
            && ![SIGCHLD, SIGXFSZ].contains(&self.number)
    }
}

impl SignalFd {
    /// Blocks the signals that the recorder handles, and opens a descriptor for them. Call this
    /// before any thread starts, so that every thread has them blocked.
    pub fn block() -> io::Result<Self> {
        // With SIGXFSZ blocked, exceeding the limit on file size gives an error, as a full disk
        // does.
        let own = [SIGCHLD, SIGXFSZ];
        let forwarded = [SIGUSR1, SIGUSR2, SIGALRM, SIGPWR, SIGWINCH];
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let suspend = Some(SIGTSTP).filter(|&signal| !is_ignored(signal));
        let all =
            STOP_SIGNALS.into_iter().chain(own).chain(forwarded).chain(real_time).chain(suspend);
        let set = change_mask(libc::SIG_BLOCK, all);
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
        change_mask(libc::SIG_UNBLOCK, [SIGTSTP]);
        // SAFETY: the signal has its default action.
        unsafe { libc::raise(SIGTSTP) };
        change_mask(libc::SIG_BLOCK, [SIGTSTP]);
    }

    /// Returns the next pending signal, without blocking.
    pub fn try_read(&self) -> Option<Signal> {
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
            is_from_terminal: was_typed,
            sender: Pid(info.ssi_pid as i32),
        })
    }
}

impl AsFd for SignalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether a signal that asks the recorder to stop has arrived, and has not been read yet.
pub fn is_stop_pending() -> bool {
    // SAFETY: zeros are a valid set, which the first call fills.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigpending(&mut set);
        let mut pending =
            STOP_SIGNALS.into_iter().filter(|&number| libc::sigismember(&set, number) == 1);
        pending.any(|number| {
            Signal { number, is_from_terminal: false, sender: Pid(0) }.requests_stop()
        })
    }
}

/// Ends this process by the default action of `signal`. Returns only in the first process of a PID
/// namespace, which the kernel protects from its own signals.
pub fn terminate_by(signal: c_int) {
    // SAFETY: the default action needs no handler, and `raise` touches no memory.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    change_mask(libc::SIG_UNBLOCK, [signal]);
}

/// Blocks or unblocks `signals` in this thread, and returns them as a set.
fn change_mask(operation: c_int, signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: the set is initialised before use.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(operation, &set, std::ptr::null_mut());
        set
    }
}

/// Defers Ctrl-Z for the calling thread and the threads that it starts, or stops deferring it.
pub fn block_suspension(is_blocked: bool) {
    let how = if is_blocked { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK };
    // SAFETY: zeros are a valid set, and the calls only read and write that set.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGTSTP);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}
