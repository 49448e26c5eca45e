//! Owns the command's process, and handles the signals that the recorder receives.

use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use syscap_format::Pid;

use super::signal_policy::{CommandState, SignalPolicy, StopSignal};
use super::status::StatusDisplay;
use crate::child::{Child, Exit};
use crate::inherited::InheritedState;
use crate::poll::wait_readable;
use crate::signals::{Signal, SignalFd};

const SIGNAL_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Supervisor {
    inherited: InheritedState,
    signals: SignalFd,
    display: Box<dyn StatusDisplay>,
    policy: SignalPolicy,
    child: Option<Child>,
    /// Whether SIGUSR1 is a request to the flight recorder, and so is not forwarded.
    handles_save_requests: bool,
    is_save_requested: bool,
}

impl Supervisor {
    pub fn new(display: Box<dyn StatusDisplay>, handles_save_requests: bool) -> Result<Self> {
        Ok(Self {
            inherited: InheritedState::save_and_adjust(),
            signals: SignalFd::block().context("cannot set up signal handling")?,
            display,
            policy: SignalPolicy::default(),
            child: None,
            handles_save_requests,
            is_save_requested: false,
        })
    }

    pub fn policy(&self) -> &SignalPolicy {
        &self.policy
    }

    pub fn display(&mut self) -> &mut dyn StatusDisplay {
        &mut *self.display
    }

    /// The descriptor that becomes readable when a signal arrives.
    pub fn signal_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    pub fn inherited(&self) -> InheritedState {
        self.inherited
    }

    pub fn raise_priority(&mut self) {
        self.inherited.raise_priority();
    }

    /// Launches a command, which replaces the previous one.
    pub fn launch(&mut self, command: Command) -> Result<Pid> {
        Ok(self.child.insert(Child::launch(command, self.inherited)?).pid)
    }

    /// The id of the command that was launched last.
    pub fn command_pid(&self) -> Option<Pid> {
        self.child.as_ref().map(|child| child.pid)
    }

    /// How the command ended, or `None` if it is running or there is no command.
    pub fn command_exit(&mut self) -> Option<Exit> {
        self.child.as_mut()?.try_wait()
    }

    pub fn take_save_request(&mut self) -> bool {
        std::mem::take(&mut self.is_save_requested)
    }

    /// Blocks until a signal arrives, or for a short while.
    pub fn wait_for_signal(&self) {
        wait_readable(&[self.signal_fd()], SIGNAL_TIMEOUT);
    }

    /// Forwards the pending signals to the command, and acts on those that concern the recorder.
    /// Returns whether there were any.
    pub fn handle_signals(&mut self) -> bool {
        self.handle_signals_with(|| {})
    }

    /// Like [`handle_signals`](Self::handle_signals), and calls `before_suspend` at each SIGTSTP.
    pub fn handle_signals_with(&mut self, mut before_suspend: impl FnMut()) -> bool {
        let mut has_handled_any = false;
        while let Some(signal) = self.signals.try_read() {
            has_handled_any = true;
            if signal.number == libc::SIGUSR1 && self.handles_save_requests {
                self.is_save_requested = true;
                continue;
            }
            self.forward(signal);
            if signal.number == libc::SIGTSTP {
                self.display.clear();
                before_suspend();
                self.signals.suspend();
            } else if signal.requests_stop() {
                let stop = StopSignal {
                    number: signal.number,
                    is_from_terminal: signal.is_from_terminal,
                    is_commonly_handled: signal.is_commonly_handled(),
                };
                let command = self.command_state();
                self.policy.handle(stop, command, Instant::now());
            }
        }
        has_handled_any
    }

    /// Runs a command to its end. Signals are forwarded to it, and have no other effect.
    pub fn run_to_end(&mut self, command: Command) -> Result<()> {
        self.launch(command)?;
        while self.command_exit().is_none() {
            self.wait_for_signal();
            while let Some(signal) = self.signals.try_read() {
                self.forward(signal);
            }
        }
        Ok(())
    }

    fn forward(&self, signal: Signal) {
        if let Some(child) = &self.child
            && signal.should_forward_to(child.pid)
        {
            child.signal(signal.number);
        }
    }

    fn command_state(&mut self) -> CommandState {
        match self.child.as_mut().map(Child::try_wait) {
            None => CommandState::NotLaunched,
            Some(None) => CommandState::Running,
            Some(Some(_)) => CommandState::Exited,
        }
    }
}
