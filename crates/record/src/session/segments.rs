//! Encodes a recording's events into its output, one segment after another.
//!
//! A recording to a single file has one segment. A segment that has ended stays open until the
//! symbolizer thread has delivered its last symbols.

use std::collections::VecDeque;
use std::sync::mpsc::TryRecvError;

use anyhow::Result;
use syscap_base::clock;
use syscap_capture::metadata::RecordingInfo;
use syscap_capture::{Encoder, Sink, emit_metadata};
use syscap_format::{FrameKind, Nanos, Pid, Stamp, Writer};

use crate::context::{SourceContext, global_stamp};
use crate::runtimes::LaunchLog;
use crate::symbolizer::SymbolReceiver;

pub struct Segments {
    /// The context, whose sink is the encoder of the current segment.
    context: SourceContext<Encoder>,
    info: RecordingInfo,
    /// The segments that are waiting for their last symbols, oldest first.
    ended: VecDeque<EndedSegment>,
    launch_log: LaunchLog,
}

struct EndedSegment {
    encoder: Encoder,
    symbols: SymbolReceiver,
    end: Stamp,
}

impl Segments {
    pub fn start(writer: Writer, info: &RecordingInfo) -> Result<Self> {
        let mut encoder = Encoder::new(writer);
        emit_metadata(&mut encoder, global_stamp(), info.clone())?;
        Ok(Self {
            context: SourceContext::new(encoder, info.period)?,
            info: info.clone(),
            ended: VecDeque::new(),
            launch_log: LaunchLog::default(),
        })
    }

    pub fn context(&mut self) -> &mut SourceContext {
        self.context.as_dyn()
    }

    /// Makes the segments take in the notes of `log`, and delete its files once they have been read.
    pub fn set_launch_log(&mut self, log: LaunchLog) {
        self.launch_log = log;
    }

    /// The number of capture frames of a kind in the current segment.
    pub fn count(&mut self, kind: FrameKind) -> u64 {
        self.context.sink_mut().counts().get(kind)
    }

    /// Writes everything that is known so far to the current segment's file.
    pub fn flush(&mut self) -> Result<()> {
        self.emit_launch_notes()?;
        self.context().flush()?;
        self.context.sink_mut().flush()
    }

    /// Ends the current segment at `time`, and continues in `next`. The sources must have been
    /// drained after that time.
    pub fn rotate(&mut self, next: Writer, time: Nanos) -> Result<()> {
        let end = Stamp::new(time, Pid::NONE);
        self.end_current(end)?;
        let encoder = std::mem::replace(self.context.sink_mut(), Encoder::new(next));
        self.info.clock_offset_ns = Some(clock::unix_offset());
        emit_metadata(self.context.sink_mut(), end, self.info.clone())?;
        let symbols = self.context().begin_segment(time)?;
        self.ended.push_back(EndedSegment { encoder, symbols, end });
        self.context.sink_mut().flush()
    }

    /// Writes the symbols that are ready to the segments that have ended. Returns how many
    /// segments this has completed.
    pub fn complete_ended(&mut self) -> Result<usize> {
        let mut completed = 0;
        while let Some(segment) = self.ended.front_mut() {
            match segment.symbols.try_recv() {
                Ok(result) => segment.encoder.emit(segment.end, result?.event())?,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    segment.encoder.flush()?;
                    self.ended.pop_front();
                    completed += 1;
                }
            }
        }
        Ok(completed)
    }

    /// Completes all segments. `keep_waiting` is called at short intervals while symbols are being
    /// resolved, and ends the wait by returning false.
    pub fn finish(mut self, keep_waiting: impl FnMut() -> bool) -> Result<()> {
        let end = global_stamp();
        self.end_current(end)?;
        self.context().finish(end, keep_waiting)?;
        self.complete_ended()?;
        self.context.sink_mut().flush()
    }

    fn end_current(&mut self, end: Stamp) -> Result<()> {
        self.emit_launch_notes()?;
        self.context().end_segment(end)?;
        self.launch_log.remove_files_of_exited();
        self.context.sink_mut().flush()
    }

    fn emit_launch_notes(&mut self) -> Result<()> {
        for note in self.launch_log.take_notes() {
            self.context().warn(note)?;
        }
        Ok(())
    }
}
