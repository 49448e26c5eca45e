//! The source of what programs send themselves: marks, logs, counters and stacks.
//!
//! Sysprof's clients request a ring from the recorder, and syscap's clients send one of their own.

mod counter_table;
mod handler;

use std::time::Duration;

use anyhow::Result;
use foldhash::HashSet;
use handler::MarkHandler;
use syscap_format::Pid;

use crate::client_rings::frame_rings::{FrameRings, Round};
use crate::client_rings::listener::{RingSource, Route};
use crate::client_rings::ring::ClientRing;
use crate::context::SourceContext;
use crate::source::Source;

pub struct MarkSource {
    rings: FrameRings<MarkHandler>,
    handler: MarkHandler,
}

impl MarkSource {
    pub fn new() -> Self {
        Self { rings: FrameRings::new(), handler: MarkHandler::default() }
    }
}

impl Source for MarkSource {
    fn poll_timeout(&self) -> Option<Duration> {
        self.rings.poll_timeout()
    }

    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        let round = self.rings.next_round();
        self.rings.drain(round, &mut self.handler, context)
    }

    fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.handler.begin_segment(context)
    }
}

impl RingSource for MarkSource {
    fn route(&self) -> Route {
        Route::Marks
    }

    fn add_ring(&mut self, ring: ClientRing, pid: Option<Pid>) {
        self.rings.add(ring, pid, self.handler.new_client(pid));
    }

    fn ring_count(&self) -> usize {
        self.rings.count()
    }

    fn collect_pids(&self, pids: &mut HashSet<Pid>) {
        pids.extend(self.rings.pids());
    }

    fn drain_and_close(&mut self, context: &mut SourceContext) -> Result<()> {
        self.rings.drain(Round::Last, &mut self.handler, context)
    }
}
