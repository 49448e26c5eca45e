//! Accepts clients' rings, and routes each to the source that reads its protocol.
//!
//! A round has three steps, whose order matters:
//!
//! 1. Every source drains the rings that it has.
//! 2. The listener accepts new rings. A ring of capture frames thus waits for the next round, by
//!    which time perf has reported its thread.
//! 3. Every source does the work that is correct only if it knows all rings that were posted before
//!    the first step ended.

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashSet;
use syscap_format::Pid;
use syscap_rt::ring::Header;

use super::ring::ClientRing;
use super::sockets::{ClientMessage, ROUNDS_TO_EMPTY_BACKLOG, Sockets};
use crate::context::SourceContext;
use crate::source::Source;

/// The kind of source that reads a ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Marks, logs, counters and stacks that a program sends itself.
    Marks,
    /// Samples from the signal sampler or the self-profiler.
    Samples,
    Heap,
}

impl Route {
    /// A ring without a process is one that the client requested, and its header is not filled in yet.
    fn of(ring: &ClientRing, pid: Option<Pid>) -> Self {
        match (pid, ring.header().protocol.load(Relaxed)) {
            (Some(_), Header::HEAP | Header::HEAP_LOSSES) => Self::Heap,
            (Some(_), Header::SAMPLER | Header::SELF_PROFILER) => Self::Samples,
            _ => Self::Marks,
        }
    }
}

/// A source that reads clients' rings. The listener calls all its methods.
pub trait RingSource: Source {
    fn route(&self) -> Route;

    /// Takes a new ring. `pid` is known unless the route is [`Route::Marks`].
    fn add_ring(&mut self, ring: ClientRing, pid: Option<Pid>);

    /// The number of open rings of capture frames.
    fn ring_count(&self) -> usize {
        0
    }

    /// Adds the processes that have an open ring of capture frames to `pids`.
    fn collect_pids(&self, _pids: &mut HashSet<Pid>) {}

    /// Whether [`after_accept`](Self::after_accept) must be called in this round.
    fn needs_all_rings(&self) -> bool {
        false
    }

    /// Continues the round, once all posted rings have been accepted. `pids_with_rings` has
    /// the processes that have an open ring of capture frames with any source.
    fn after_accept(
        &mut self,
        _pids_with_rings: &HashSet<Pid>,
        _context: &mut SourceContext,
    ) -> Result<()> {
        Ok(())
    }

    /// Replaces [`Source::drain`] at the end of the recording: reads each ring to its end, and closes it.
    fn drain_and_close(&mut self, _context: &mut SourceContext) -> Result<()> {
        Ok(())
    }

    /// Notes that a process has loaded this source's library, though it may send no ring.
    fn note_library_loaded(&mut self, _pid: Pid) {}

    /// Notes that the listener refused a ring, which may have been meant for this source.
    fn note_refused_ring(&mut self) {}
}

pub struct RingListener {
    sockets: Sockets,
    /// The sources, in the order in which they are drained.
    sources: Vec<Box<dyn RingSource>>,
}

impl RingListener {
    pub fn open() -> Result<Self> {
        let sockets = Sockets::open().context("cannot open the sockets for programs' marks")?;
        Ok(Self { sockets, sources: Vec::new() })
    }

    pub fn add_source(&mut self, source: impl RingSource + 'static) {
        self.sources.push(Box::new(source));
    }

    /// The address to which a client sends its rings.
    pub fn address(&self) -> String {
        self.sockets.address()
    }

    /// Gives a ring to its source, or closes it if there is none. `pid` is known for syscap's own
    /// clients.
    pub fn route(&mut self, ring: ClientRing, pid: Option<Pid>) {
        if let Some(source) = self.source_for(Route::of(&ring, pid)) {
            source.add_ring(ring, pid);
        }
    }

    fn source_for(&mut self, route: Route) -> Option<&mut Box<dyn RingSource>> {
        self.sources.iter_mut().find(|source| source.route() == route)
    }

    fn ring_count(&self) -> usize {
        self.sources.iter().map(|source| source.ring_count()).sum()
    }

    /// Accepts a limited number of clients. Returns whether there were any.
    fn accept(&mut self, context: &mut SourceContext) -> Result<bool> {
        let arrivals = self.sockets.serve(self.ring_count());
        let has_arrivals = !arrivals.is_empty();
        for arrival in arrivals {
            match arrival {
                Ok(ClientMessage::Ring(ring, pid)) => self.route(ring, pid),
                Ok(ClientMessage::Warning { pid, protocol, text }) => {
                    // The library was loaded, so the report must not guess why it sent nothing.
                    match self.source_for(Route::Heap) {
                        Some(heap) if protocol == Header::HEAP => heap.note_library_loaded(pid),
                        _ => context.processes_mut().note_agent_loaded(pid),
                    }
                    context.warn(text)?;
                }
                Err(error) => {
                    for source in &mut self.sources {
                        source.note_refused_ring();
                    }
                    context.warn(format!("the events of some threads are missing: {error}"))?;
                }
            }
        }
        Ok(has_arrivals)
    }

    /// Runs the second and the third step of a round.
    fn complete_round(&mut self, context: &mut SourceContext) -> Result<()> {
        if !self.sources.iter().any(|source| source.needs_all_rings()) {
            self.accept(context)?;
            return Ok(());
        }
        for _ in 0..ROUNDS_TO_EMPTY_BACKLOG {
            if !self.accept(context)? {
                break;
            }
        }
        let mut pids_with_rings = HashSet::default();
        for source in &self.sources {
            source.collect_pids(&mut pids_with_rings);
        }
        for source in &mut self.sources {
            if source.needs_all_rings() {
                source.after_accept(&pids_with_rings, context)?;
            }
        }
        Ok(())
    }
}

impl Source for RingListener {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        for source in &mut self.sources {
            source.start(context)?;
        }
        Ok(())
    }

    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        for source in &mut self.sources {
            source.prepare(command)?;
        }
        Ok(self.sockets.pass_to(command)?)
    }

    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.descriptors()
    }

    fn poll_timeout(&self) -> Option<Duration> {
        self.sources.iter().filter_map(|source| source.poll_timeout()).min()
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        for source in &mut self.sources {
            source.drain(context)?;
        }
        self.complete_round(context)
    }

    fn flush(&mut self, context: &mut SourceContext) -> Result<()> {
        for source in &mut self.sources {
            source.flush(context)?;
        }
        Ok(())
    }

    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        for source in &mut self.sources {
            source.end_segment(context)?;
        }
        Ok(())
    }

    fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        for source in &mut self.sources {
            source.begin_segment(context)?;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        self.drain(context)?;
        // Threads that have exited may have queued more rings than one round accepts.
        for _ in 0..ROUNDS_TO_EMPTY_BACKLOG {
            for source in &mut self.sources {
                source.drain_and_close(context)?;
            }
            self.complete_round(context)?;
            if self.ring_count() == 0 {
                break;
            }
        }
        for source in &mut self.sources {
            source.finish(context)?;
        }
        Ok(())
    }
}
