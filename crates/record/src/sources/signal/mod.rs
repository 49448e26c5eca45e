//! The source of samples that programs take of themselves in a signal handler.
//!
//! The signal sampler is a library that the recorder preloads where it cannot use perf events. The
//! self-profiler, which a program starts itself, sends its samples in the same form.

mod exits;
mod preloader;
mod stream;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use exits::ExitWatcher;
use foldhash::HashSet;
pub use preloader::{AgentPreloader, AgentRole};
use stream::SampleStream;
use syscap_capture::SampleOrigin;
use syscap_capture::metadata::Loss;
use syscap_format::Pid;
use syscap_rt::ring::Header;

use crate::client_rings::frame_rings::{FrameHandler, FrameRings, Round, writing_thread};
use crate::client_rings::listener::{RingSource, Route};
use crate::client_rings::ring::ClientRing;
use crate::context::SourceContext;
use crate::source::Source;
use crate::sources::scheduler::SharedObserver;

pub struct SignalSource {
    rings: FrameRings<SampleHandler>,
    handler: SampleHandler,
    role: AgentRole,
    observer: Option<SharedObserver>,
}

#[derive(Default)]
struct SampleHandler {
    exits: ExitWatcher,
}

impl SignalSource {
    /// `observer` is told about each sample of the signal sampler.
    pub fn new(role: AgentRole, observer: Option<SharedObserver>) -> Self {
        Self { rings: FrameRings::new(), handler: SampleHandler::default(), role, observer }
    }

    fn run_round(&mut self, round: Round, context: &mut SourceContext) -> Result<()> {
        self.rings.drain(round, &mut self.handler, context)?;
        self.handler.exits.poll(round != Round::Normal);
        Ok(())
    }
}

impl Source for SignalSource {
    fn poll_timeout(&self) -> Option<Duration> {
        self.rings.poll_timeout()
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        let round = self.rings.next_round();
        self.run_round(round, context)
    }
}

impl RingSource for SignalSource {
    fn route(&self) -> Route {
        Route::Samples
    }

    fn add_ring(&mut self, ring: ClientRing, pid: Option<Pid>) {
        let Some(pid) = pid else { return };
        let origin = match ring.header().protocol.load(Relaxed) {
            Header::SELF_PROFILER => SampleOrigin::Program,
            _ => SampleOrigin::Sampler,
        };
        let stream = SampleStream::new(
            pid,
            writing_thread(&ring, Some(pid)),
            origin,
            self.role,
            self.observer.clone(),
        );
        self.rings.add(ring, Some(pid), stream);
    }

    fn ring_count(&self) -> usize {
        self.rings.count()
    }

    fn collect_pids(&self, pids: &mut HashSet<Pid>) {
        pids.extend(self.rings.pids());
    }

    fn needs_all_rings(&self) -> bool {
        self.handler.exits.has_candidates()
    }

    fn after_accept(
        &mut self,
        pids_with_rings: &HashSet<Pid>,
        context: &mut SourceContext,
    ) -> Result<()> {
        self.handler.exits.emit_exits(pids_with_rings, context)
    }

    fn drain_and_close(&mut self, context: &mut SourceContext) -> Result<()> {
        self.run_round(Round::Last, context)
    }
}

impl FrameHandler for SampleHandler {
    type Client = SampleStream;

    const IS_BURSTY: bool = false;

    fn begin_round(&mut self, stream: &SampleStream) -> bool {
        if stream.is_main {
            self.exits.forget(stream.pid);
        }
        stream.is_main
    }

    fn handle(
        &mut self,
        stream: &mut SampleStream,
        bytes: &mut [u8],
        context: &mut SourceContext,
    ) -> Result<bool> {
        stream.handle(bytes, context)
    }

    fn loss(stream: &SampleStream, count: u64) -> Loss {
        match stream.origin {
            SampleOrigin::Sampler => Loss { samples: count, ..Loss::default() },
            SampleOrigin::Program => Loss { dropped: count, ..Loss::default() },
        }
    }

    /// The stream's thread has exited, or its process has executed another program.
    fn close(&mut self, stream: &SampleStream, context: &mut SourceContext) {
        if stream.is_main {
            self.exits.watch(stream.pid);
        } else if stream.reports_processes()
            && let Some(process) = context.processes_mut().get_mut(stream.pid)
        {
            process.data.forget_thread(stream.tid);
            self.exits.note_thread_exit(stream.pid);
        }
    }
}
