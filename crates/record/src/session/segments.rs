//! Encodes a recording's events into its output, one segment after another.
//!
//! A recording to a single file has one segment. A segment that has ended stays open until the
//! symbolizer thread has delivered its last symbols.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};

use anyhow::Result;
use syscap_base::clock;
use syscap_capture::metadata::RecordingInfo;
use syscap_capture::{Encoder, Sink, emit_metadata};
use syscap_format::{FrameKind, Nanos, Pid, Stamp, Writer};

use super::excerpts::{Excerpt, ExcerptRequest, Excerpts, SessionSink};
use crate::context::{SourceContext, global_stamp};
use crate::runtimes::LaunchLog;
use crate::symbolizer::SymbolReceiver;

pub struct Segments {
    /// The context, whose sink has the encoder of the current segment.
    context: SourceContext<SessionSink>,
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
            context: SourceContext::new(
                SessionSink { encoder, excerpts: Excerpts::default() },
                info.period,
            )?,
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
        self.context.sink_mut().encoder.counts().get(kind)
    }

    /// Writes everything that is known so far to the current segment's file.
    pub fn flush(&mut self) -> Result<()> {
        self.emit_launch_notes()?;
        self.context().flush()?;
        self.context.sink_mut().encoder.flush()
    }

    /// Ends the current segment at `time`, and continues in `next`. The sources must have been
    /// drained after that time.
    pub fn rotate(&mut self, next: Writer, time: Nanos) -> Result<()> {
        let end = Stamp::new(time, Pid::NONE);
        self.end_current(end)?;
        let encoder = std::mem::replace(&mut self.context.sink_mut().encoder, Encoder::new(next));
        self.info.clock_offset_ns = Some(clock::unix_offset());
        emit_metadata(self.context.sink_mut(), end, self.info.clone())?;
        let symbols = self.context().begin_segment(time)?;
        self.ended.push_back(EndedSegment { encoder, symbols, end });
        self.context.sink_mut().encoder.flush()
    }

    /// Writes the symbols that are ready to the segments that have ended. Returns how many
    /// segments this has completed.
    pub fn complete_ended(&mut self) -> Result<usize> {
        let mut completed = 0;
        while let Some(segment) = self.ended.front_mut() {
            match segment.symbols.try_recv() {
                Ok(result) => {
                    let result = result?;
                    self.context.sink_mut().excerpts.copy(segment.end, &result.event())?;
                    segment.encoder.emit(segment.end, result.event())?;
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    segment.encoder.flush()?;
                    self.ended.pop_front();
                    completed += 1;
                }
            }
        }
        let (requested, emitted) = self.context().symbol_flushes();
        self.context.sink_mut().excerpts.after_flush(requested, emitted);
        Ok(completed)
    }

    /// Starts the excerpts that are asked for or due. The sources must have been drained after `time`.
    pub fn start_excerpts(
        &mut self,
        requests: &Receiver<ExcerptRequest>,
        time: Nanos,
    ) -> Result<()> {
        while let Some(request) =
            self.context.sink_mut().excerpts.take_due_repeat().or_else(|| requests.try_recv().ok())
        {
            self.info.clock_offset_ns = Some(clock::unix_offset());
            let mut excerpt = Excerpt::start(request, &self.info, time);
            self.context().introduce_to(&mut excerpt, time)?;
            self.context.sink_mut().excerpts.push(excerpt);
        }
        Ok(())
    }

    pub fn has_ending_excerpt(&mut self) -> bool {
        self.context.sink_mut().excerpts.is_any_ending()
    }

    /// Completes all segments. `keep_waiting` is called at short intervals while symbols are being
    /// resolved, and ends the wait by returning false.
    pub fn finish(mut self, keep_waiting: impl FnMut() -> bool) -> Result<()> {
        let end = global_stamp();
        self.end_current(end)?;
        self.context().finish(end, keep_waiting)?;
        self.complete_ended()?;
        std::mem::take(&mut self.context.sink_mut().excerpts).complete_all();
        self.context.sink_mut().encoder.flush()
    }

    fn end_current(&mut self, end: Stamp) -> Result<()> {
        self.emit_launch_notes()?;
        self.context().end_segment(end)?;
        self.launch_log.remove_files_of_exited();
        self.context.sink_mut().encoder.flush()
    }

    fn emit_launch_notes(&mut self) -> Result<()> {
        for note in self.launch_log.take_notes() {
            self.context().warn(note)?;
        }
        Ok(())
    }
}
