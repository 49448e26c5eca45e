//! The context through which sources emit events, and the state that they share.

mod pending_counts;
mod script_names;
mod socket_names;
mod stacks;
mod summary;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use pending_counts::PendingCounts;
use script_names::ScriptNames;
use socket_names::SocketNames;
pub use stacks::{InferredSample, MAX_DEPTH, SampledStack, mixed_frames};
pub use summary::Summary;
use syscap_base::clock::now;
use syscap_capture::metadata::{Extension, Loss, Warning};
use syscap_capture::{Event, Frame, Sink, emit_metadata};
use syscap_format::{CounterId, Nanos, Pid, Stamp, Tid};

use crate::processes::{ProcessTracker, ProcessUpdater};
use crate::symbolizer::{SymbolReceiver, SymbolizerThread};

/// What a source uses to emit events, and to reach the state of the recording. The session knows the type
/// `S` of the sink, and sources see it as `dyn Sink`.
pub struct SourceContext<S: ?Sized = dyn Sink> {
    start_time: Nanos,
    period: u64,
    processes: ProcessTracker,
    symbolizer: SymbolizerThread,
    script_names: ScriptNames,
    socket_names: SocketNames,
    counts: PendingCounts,
    summary: Summary,
    segment: SegmentState,
    last_counter_id: u32,
    /// A reused buffer for the stack of the sample that is being emitted.
    frames: Vec<Frame>,
    sink: S,
}

/// The state that starts afresh with each segment.
#[derive(Default)]
struct SegmentState {
    /// When this segment took over from the previous one. It is 0 for the first segment.
    start_time: Nanos,
    /// The thread that sent the latest mark or log.
    sender: Option<(Pid, Tid)>,
    warnings: BTreeSet<String>,
}

impl<S: Sink + 'static> SourceContext<S> {
    /// `period` is the count of the sampled event that each sample stands for.
    pub fn new(sink: S, period: u64) -> Result<Self> {
        Ok(Self {
            start_time: now(),
            period,
            processes: ProcessTracker::new(),
            symbolizer: SymbolizerThread::start()?,
            script_names: ScriptNames::default(),
            socket_names: SocketNames::default(),
            counts: PendingCounts::default(),
            summary: Summary::default(),
            segment: SegmentState::default(),
            last_counter_id: 0,
            frames: Vec::new(),
            sink,
        })
    }

    pub fn sink_mut(&mut self) -> &mut S {
        &mut self.sink
    }

    pub fn into_sink(self) -> S {
        self.sink
    }

    /// The context as sources see it.
    pub fn as_dyn(&mut self) -> &mut SourceContext {
        self
    }
}

/// The methods that sources call.
impl SourceContext {
    /// When the recording started.
    pub fn start_time(&self) -> Nanos {
        self.start_time
    }

    /// The count of the sampled event that each sample stands for.
    pub fn period(&self) -> u64 {
        self.period
    }

    pub fn processes(&self) -> &ProcessTracker {
        &self.processes
    }

    pub fn processes_mut(&mut self) -> &mut ProcessTracker {
        &mut self.processes
    }

    /// Returns an updater, which applies a `fork`, `exec` or exit to the processes and emits its event.
    pub fn update_processes(&mut self) -> ProcessUpdater<'_, '_> {
        self.processes.updater(&mut self.sink)
    }

    pub fn summary_mut(&mut self) -> &mut Summary {
        &mut self.summary
    }

    #[inline]
    pub fn emit(&mut self, stamp: Stamp, event: Event<'_>) -> Result<()> {
        self.sink.emit(stamp, event)
    }

    pub fn emit_metadata(&mut self, stamp: Stamp, metadata: impl Into<Extension>) -> Result<()> {
        emit_metadata(&mut self.sink, stamp, metadata)
    }

    /// Emits the name of a thread and of its process, unless the segment already has them.
    pub fn announce_thread(&mut self, stamp: Stamp, tid: Tid) -> Result<()> {
        match self.processes.get_mut(stamp.pid) {
            Some(process) => process.data.announce_thread(&mut self.sink, stamp, tid),
            None => Ok(()),
        }
    }

    /// Announces the sender of a mark or a log. This costs one comparison if the sender is the same
    /// as in the last call.
    #[inline]
    pub fn announce_sender(&mut self, pid: Pid, tid: Option<Tid>) -> Result<()> {
        let sender = tid.map(|tid| (pid, tid));
        if self.segment.sender != sender {
            self.segment.sender = sender;
            if let Some(tid) = tid {
                self.announce_thread(Stamp::new(now(), pid), tid)?;
            }
        }
        Ok(())
    }

    /// Turns the kernel's name for a descriptor of `pid` into the name that reports show.
    pub fn describe_descriptor(&mut self, pid: Pid, link: &str) -> Arc<str> {
        self.socket_names.describe(pid, link)
    }

    /// Returns a counter id that no other source uses.
    pub fn new_counter_id(&mut self) -> CounterId {
        self.last_counter_id = self.last_counter_id.wrapping_add(1);
        CounterId(self.last_counter_id)
    }

    /// Emits a warning for the reader of the capture, at most once in each segment.
    pub fn warn(&mut self, text: impl Into<String>) -> Result<()> {
        let text = text.into();
        if self.segment.warnings.insert(text.clone()) {
            self.emit_metadata(global_stamp(), Warning { text })?;
        }
        Ok(())
    }

    pub fn count_loss(&mut self, loss: Loss) {
        self.counts.add_loss(loss);
    }

    /// Counts samples of threads that could be sampled only at the kernel's tick.
    pub fn count_tick_samples(&mut self, samples: u64) {
        self.counts.add_tick_samples(samples);
    }
}

/// The methods that the session calls.
impl SourceContext {
    /// The losses of the whole recording so far.
    pub fn total_loss(&self) -> Loss {
        self.counts.total_loss()
    }

    /// Does the work that has to wait until all sources have been drained.
    pub fn end_round(&mut self) -> Result<()> {
        self.symbolizer.send_if_due();
        if self.processes.release_files() {
            self.symbolizer.release_binaries();
        }
        self.update_processes().poll_arguments(false)
    }

    /// Emits the pending counts, and the symbols that are ready.
    pub fn flush(&mut self) -> Result<()> {
        self.resolve_late_jit_code(false);
        self.processes.forget_exited();
        self.processes.forget_freed_code();
        let symbols = self.symbolizer.flush()?;
        let stamp = global_stamp();
        self.counts.emit(&mut self.sink, stamp)?;
        for result in symbols {
            self.emit(stamp, result.event())?;
        }
        self.emit(stamp, Event::Timestamp)
    }

    /// The numbers of the symbolizer's latest flush, and of the latest whose symbols have been received.
    pub fn symbol_flushes(&self) -> (u64, u64) {
        self.symbolizer.flushes()
    }

    /// Describes the processes to a sink that joins the recording at `time`. Thread names and symbols are
    /// emitted again as they are next needed.
    pub fn introduce_to(&mut self, sink: &mut dyn Sink, time: Nanos) -> Result<()> {
        self.symbolizer.forget_resolved();
        for text in self.segment.warnings.iter().cloned() {
            emit_metadata(sink, Stamp::new(time, Pid::NONE), Warning { text })?;
        }
        self.processes.updater(sink).describe_all(time)
    }

    /// Emits the last events of a segment, except for its symbols.
    pub fn end_segment(&mut self, stamp: Stamp) -> Result<()> {
        self.update_processes().poll_arguments(true)?;
        self.resolve_late_jit_code(true);
        let end = self.summary.take_end();
        self.emit_metadata(stamp, end)?;
        self.counts.emit(&mut self.sink, stamp)?;
        self.emit(stamp, Event::Timestamp)
    }

    /// Starts a segment at `time`, and describes the running processes to it. The sink must already
    /// be the new segment's. Returns the receiver of the previous segment's last symbols.
    pub fn begin_segment(&mut self, time: Nanos) -> Result<SymbolReceiver> {
        let last_symbols = self.symbolizer.begin_segment();
        self.segment = SegmentState { start_time: time, ..SegmentState::default() };
        self.update_processes().announce_all(time)?;
        Ok(last_symbols)
    }

    /// Waits for the recording's last symbols, and emits them. `keep_waiting` is called at short
    /// intervals, and ends the wait by returning false.
    pub fn finish(&mut self, stamp: Stamp, keep_waiting: impl FnMut() -> bool) -> Result<()> {
        for result in self.symbolizer.finish(keep_waiting)? {
            self.emit(stamp, result.event())?;
        }
        self.emit(stamp, Event::Timestamp)
    }
}

/// A stamp with the current time, for an event that belongs to no process.
pub fn global_stamp() -> Stamp {
    Stamp::new(now(), Pid::NONE)
}
