//! Where a recording goes: to one file, or in pieces that are each a whole capture.

mod flight;
mod rotation;

use std::time::Duration;

use anyhow::Result;
use syscap_format::{Nanos, Writer};

use super::Options;
use crate::capture::Output;

#[derive(Clone, Copy)]
pub enum Series {
    /// A new file in a folder so often, with at most `keep` bytes there.
    Rotate { every: Duration, keep: Option<u64> },
    /// Only the recent past, which is saved on demand and after a mark that is too long.
    Last { span: Duration, slower_than: Option<Duration> },
}

pub trait Sink {
    /// The current piece has its first frames, and the command is running.
    fn publish(&mut self) -> Result<()>;

    /// The bytes of the current piece.
    fn size(&self) -> u64;

    /// Whether to begin the next piece. `longest_mark` is among those since the last call.
    fn is_due(&mut self, _longest_mark: Nanos) -> bool {
        false
    }

    /// The user has sent SIGUSR1.
    fn ask_to_save(&mut self) {}

    /// Called only after [`is_due`](Self::is_due) has agreed.
    fn next_piece(&mut self) -> Result<Writer> {
        anyhow::bail!("this recording has only one piece")
    }

    /// All was flushed, and so many more of the earlier pieces have their names and are complete.
    fn flushed(&mut self, _completed: usize) -> Result<()> {
        Ok(())
    }

    /// Tells the user what is on disk if the recording fails now, as the end of a sentence.
    fn what_is_saved(&self) -> String;

    /// All pieces are complete. Returns the capture to sum up, if there is just one.
    fn finish(self: Box<Self>) -> Result<Option<Output>>;
}

/// With the writer of its first piece.
pub fn create(options: &Options) -> Result<(Box<dyn Sink>, Writer)> {
    fn boxed((sink, writer): (impl Sink + 'static, Writer)) -> (Box<dyn Sink>, Writer) {
        (Box::new(sink), writer)
    }
    let path = &options.output;
    Ok(match options.series {
        None => {
            boxed(Output::create(path).map(|(output, writer)| {
                (Single { output, keeps_old: options.keeps_old }, writer)
            })?)
        }
        Some(Series::Rotate { every, keep }) => {
            boxed(rotation::Rotation::start(path, every, keep)?)
        }
        Some(Series::Last { span, slower_than }) => {
            boxed(flight::Flight::start(options, span, slower_than)?)
        }
    })
}

struct Single {
    output: Output,
    keeps_old: bool,
}

impl Sink for Single {
    fn publish(&mut self) -> Result<()> {
        self.output.publish(self.keeps_old)
    }

    fn size(&self) -> u64 {
        self.output.size()
    }

    fn what_is_saved(&self) -> String {
        let path = self.output.path.display();
        if self.output.is_on_disk() {
            format!("{path} has what came before")
        } else {
            format!("what came before was sent to {path}")
        }
    }

    fn finish(self: Box<Self>) -> Result<Option<Output>> {
        Ok(Some(self.output))
    }
}

const TIME_IN_NAME: &str = "%Y-%m-%dT%H%M%S%.3fZ";

fn time_for_name() -> String {
    jiff::Timestamp::now().strftime(TIME_IN_NAME).to_string()
}
