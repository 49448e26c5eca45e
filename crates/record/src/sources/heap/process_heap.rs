//! The heap of one program in one process, from its first ring until it exits or calls `exec`.

use anyhow::Result;
use syscap_base::clock::now;
use syscap_format::{Nanos, Pid};

use super::builder::HeapBuilder;
use super::stream::{RecordStream, merge_streams};
use crate::client_rings::ring::ClientRing;
use crate::context::SourceContext;

pub struct ProcessHeap {
    pub pid: Pid,
    /// When the program loaded the library. This tells apart the programs of one process.
    pub load_time: Nanos,
    pub has_ended: bool,
    rings: Vec<ClientRing>,
    /// The stream of each of the rings.
    streams: Vec<RecordStream>,
    builder: HeapBuilder,
}

impl ProcessHeap {
    pub fn new(id: u64, interval: u64, pid: Pid, load_time: Nanos, first_ring: ClientRing) -> Self {
        Self {
            pid,
            load_time,
            has_ended: false,
            rings: vec![first_ring],
            streams: vec![RecordStream::new(pid.into())],
            builder: HeapBuilder::new(id, interval, pid),
        }
    }

    pub fn add_ring(&mut self, ring: ClientRing) {
        self.rings.push(ring);
        self.streams.push(RecordStream::new(self.pid.into()));
    }

    pub fn rings(&self) -> &[ClientRing] {
        &self.rings
    }

    /// Checking one ring is enough, since a program unmaps none of them while it runs.
    pub fn check_for_end(&mut self) {
        self.has_ended |= self.rings[0].is_abandoned();
    }

    /// Applies the records up to `horizon`, or all records if the program has ended. Returns the
    /// number of bytes that the fullest ring held.
    pub fn read_until(&mut self, horizon: Nanos, context: &mut SourceContext) -> Result<usize> {
        let mut backlog = 0;
        for (stream, ring) in self.streams.iter_mut().zip(&mut self.rings) {
            backlog = backlog.max(stream.refill(ring));
        }
        let horizon = if self.has_ended { Nanos(i64::MAX) } else { horizon };
        merge_streams(&mut self.streams, horizon, &mut self.builder, context)?;
        self.builder.emit_chunks(false, context)?;
        Ok(backlog)
    }

    pub fn flush(&mut self, context: &mut SourceContext) -> Result<()> {
        self.builder.emit_chunks(true, context)
    }

    pub fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.builder.allocations.end_segment(now());
        self.flush(context)
    }

    pub fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.builder.begin_segment(context)
    }

    /// `successor_time` is when the process's next program loaded the library, if there is one.
    pub fn end(mut self, successor_time: Option<Nanos>, context: &mut SourceContext) -> Result<()> {
        let exit_time =
            context.processes().get(self.pid).and_then(|process| process.data.exit_time);
        let end_time = successor_time.or(exit_time).map_or(now(), |time| time.min(now()));
        self.builder.allocations.end(end_time);
        self.flush(context)
    }
}
