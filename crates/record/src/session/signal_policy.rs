//! Decides what a stop signal, such as SIGINT, means for the recorder.
//!
//! With no command, the first stop signal ends the recording. With a command, the signal is the
//! command's to handle, and the recording goes on until the command exits or the signal is repeated.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ops::Range;
use std::time::{Duration, Instant};

/// A stop signal counts as repeated if it follows the last one by a time in this range. A signal
/// that comes sooner is the same one, sent both to the recorder and to its process group.
const REPEAT_WINDOW: Range<Duration> = Duration::from_millis(30)..Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct StopSignal {
    pub number: c_int,
    pub is_from_terminal: bool,
    /// Whether programs commonly handle the signal and go on.
    pub is_commonly_handled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandState {
    NotLaunched,
    Running,
    Exited,
}

#[derive(Default)]
pub struct SignalPolicy {
    /// The numbers of all the stop signals that have arrived.
    received: BTreeSet<c_int>,
    /// How many signals counted as requests to stop, and when the last of them arrived.
    request_count: u64,
    last_request: Option<Instant>,
    is_interrupted: bool,
    abandoning_signal: Option<c_int>,
}

impl SignalPolicy {
    pub fn handle(&mut self, signal: StopSignal, command: CommandState, now: Instant) {
        self.received.insert(signal.number);
        if command == CommandState::Running && signal.is_commonly_handled {
            return;
        }
        self.request_count += 1;
        let previous = self.last_request.replace(now);
        let is_repeated = previous.is_some_and(|time| REPEAT_WINDOW.contains(&(now - time)));
        if command == CommandState::NotLaunched || is_repeated {
            self.is_interrupted = true;
            // A command that survives Ctrl-C, as a REPL does, still needs the terminal.
            self.abandoning_signal = (!signal.is_from_terminal).then_some(signal.number);
        }
    }

    /// How many signals have asked the recorder to stop.
    pub fn request_count(&self) -> u64 {
        self.request_count
    }

    /// Whether a request to stop is so recent that another would count as repeated.
    pub fn has_recent_request(&self, now: Instant) -> bool {
        self.last_request.is_some_and(|time| now - time < REPEAT_WINDOW.end)
    }

    /// Whether a signal has ended the recording.
    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    /// The signal that tells the recorder to exit without waiting for the command.
    pub fn abandoning_signal(&self) -> Option<c_int> {
        self.abandoning_signal
    }

    /// Whether the recorder should terminate by the signal that killed the command.
    pub fn should_reraise(&self, signal: c_int) -> bool {
        // SIGQUIT would dump the recorder's core over the command's.
        self.received.contains(&signal) && signal != libc::SIGQUIT
    }
}

#[cfg(test)]
mod tests {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    use super::*;

    /// Sends a signal at each of the given times, in milliseconds. Only SIGINT is typed.
    fn send(number: c_int, command: CommandState, times: &[u64]) -> SignalPolicy {
        let signal = StopSignal {
            number,
            is_from_terminal: number == SIGINT,
            is_commonly_handled: [SIGHUP, SIGQUIT].contains(&number),
        };
        let start = Instant::now();
        let mut policy = SignalPolicy::default();
        for &time in times {
            policy.handle(signal, command, start + Duration::from_millis(time));
        }
        policy
    }

    #[test]
    fn without_a_command_the_first_signal_ends_the_recording() {
        assert!(send(SIGHUP, CommandState::NotLaunched, &[0]).is_interrupted());
    }

    #[test]
    fn with_a_command_only_a_repeated_signal_ends_the_recording() {
        let is_interrupted = |times| send(SIGTERM, CommandState::Running, times).is_interrupted();
        assert!(!is_interrupted(&[0]));
        assert!(!is_interrupted(&[0, 5]));
        assert!(!is_interrupted(&[0, 11_000]));
        assert!(is_interrupted(&[0, 500]));
    }

    #[test]
    fn only_a_signal_that_was_not_typed_abandons_the_command() {
        let abandoning =
            |number| send(number, CommandState::Running, &[0, 500]).abandoning_signal();
        assert_eq!(abandoning(SIGTERM), Some(SIGTERM));
        assert_eq!(abandoning(SIGINT), None);
    }

    #[test]
    fn a_commonly_handled_signal_is_left_to_a_running_command() {
        assert_eq!(send(SIGHUP, CommandState::Running, &[0, 500]).request_count(), 0);
        assert!(send(SIGHUP, CommandState::Exited, &[0, 500]).is_interrupted());
    }

    #[test]
    fn only_received_signals_are_reraised_and_never_sigquit() {
        let policy = send(SIGINT, CommandState::Running, &[0]);
        assert!(policy.should_reraise(SIGINT) && !policy.should_reraise(SIGTERM));
        assert!(!send(SIGQUIT, CommandState::Running, &[0]).should_reraise(SIGQUIT));
    }
}
