//! Decides which files a recording is written to.
//!
//! A recording is either one capture, or a series of *segments* that are each a complete capture. A
//! segment *ends* when the next one begins. It becomes *complete* somewhat later, once its symbols
//! have been written.

mod discard;
mod flight;
mod hook;
mod rotation;
mod single;

use std::time::Duration;

use anyhow::Result;
use discard::Discard;
use flight::FlightRecorder;
use hook::RotationHook;
use rotation::Rotation;
use single::SingleFile;
use syscap_capture::Output;
use syscap_format::{Nanos, Writer};

use crate::inherited::InheritedState;
use crate::options::{Options, Segmentation};

/// The file or files that a recording is written to.
pub trait OutputTarget {
    /// Gives the current segment its file name. It is called once the segment has its first capture
    /// frames and the command is running.
    fn publish(&mut self) -> Result<()>;

    /// The size in bytes to show as progress: that of the current segment, or for the flight
    /// recorder that of all the segments it keeps.
    fn size(&self) -> u64;

    /// Whether to begin the next segment. `longest_mark` is the duration of the longest mark since
    /// the last call. `time_left` is the time until the recording is due to end.
    fn should_end_segment(&mut self, _longest_mark: Nanos, _time_left: Duration) -> bool {
        false
    }

    /// Handles the user's request to save, which is SIGUSR1.
    fn request_save(&mut self) {}

    /// Begins the next segment. It is called only after [`should_end_segment`](Self::should_end_segment) has returned true.
    fn next_segment(&mut self) -> Result<Writer> {
        anyhow::bail!("this recording has only one segment")
    }

    /// Called after each flush. `completed` is the number of earlier segments that have become
    /// complete since the last call.
    fn after_flush(&mut self, _completed: usize) -> Result<()> {
        Ok(())
    }

    /// A clause for an error message, which says what remains on disk if the recording fails now.
    fn describe_saved_data(&self) -> String;

    /// Called once all segments are complete. Returns the capture to summarize, if there is only
    /// one.
    fn finish(self: Box<Self>) -> Result<Option<Output>>;
}

/// Creates the target that `options` ask for, and the writer of its first segment.
pub fn create(
    options: &Options,
    inherited: InheritedState,
) -> Result<(Box<dyn OutputTarget>, Writer)> {
    fn boxed(
        (target, writer): (impl OutputTarget + 'static, Writer),
    ) -> (Box<dyn OutputTarget>, Writer) {
        (Box::new(target), writer)
    }
    let path = &options.output;
    match options.segmentation {
        None => SingleFile::start(path, options.keeps_old).map(boxed),
        Some(Segmentation::Rotate { every, keep }) => {
            let command = options.on_rotate.clone();
            let hook =
                command.map(|command| RotationHook::start(command, inherited)).transpose()?;
            Rotation::start(path, every, keep, hook).map(boxed)
        }
        Some(Segmentation::Discard) => Ok(boxed(Discard::start())),
        Some(Segmentation::FlightRecorder { span, slower_than }) => {
            FlightRecorder::start(path, options.keeps_old, span, slower_than).map(boxed)
        }
    }
}
