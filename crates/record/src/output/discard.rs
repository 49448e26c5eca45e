//! Writes no file, for a recording that is read only through excerpts.

use std::time::{Duration, Instant};

use anyhow::Result;
use syscap_capture::Output;
use syscap_format::{Nanos, Writer};

use super::OutputTarget;

/// The recorder frees what it has gathered for a segment when the segment ends.
const SEGMENT_LENGTH: Duration = Duration::from_secs(60);

pub struct Discard {
    segment_start: Instant,
}

impl Discard {
    pub fn start() -> (Self, Writer) {
        (Self { segment_start: Instant::now() }, Writer::from_stream(std::io::sink()))
    }
}

impl OutputTarget for Discard {
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        0
    }

    fn should_end_segment(&mut self, _: Nanos, _: Duration) -> bool {
        self.segment_start.elapsed() >= SEGMENT_LENGTH
    }

    fn next_segment(&mut self) -> Result<Writer> {
        let writer;
        (*self, writer) = Self::start();
        Ok(writer)
    }

    fn describe_saved_data(&self) -> String {
        "nothing was saved".into()
    }

    fn finish(self: Box<Self>) -> Result<Option<Output>> {
        Ok(None)
    }
}
