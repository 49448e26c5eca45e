//! The interface through which a session reports its progress.

use std::time::Duration;

/// Shows the user what a session is doing.
pub trait StatusDisplay {
    /// Replaces the status that was shown before.
    fn show(&mut self, status: Status);

    /// Removes the status, because the recording is over or the recorder is about to be suspended.
    fn clear(&mut self);
}

#[derive(Clone, Copy)]
pub enum Status {
    Recording(Progress),
    /// The recording is over, and the session waits for its last symbols. A stop signal ends the wait.
    ResolvingSymbols,
}

#[derive(Clone, Copy)]
pub struct Progress {
    /// The time since the current run of the command started.
    pub elapsed: Duration,
    /// The samples in the current segment.
    pub samples: u64,
    /// The marks in the current segment.
    pub marks: u64,
    /// The samples and the programs' events that were lost in the whole recording.
    pub lost: u64,
    /// The size of the output.
    pub bytes: u64,
    /// Whether a stop signal arrived so recently that another would end the recording.
    pub is_stop_requested: bool,
}
