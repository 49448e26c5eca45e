//! Turns the capture frames that a program may send into events, and rejects all others.
//!
//! The capture must be valid whatever a ring holds. Marks come by the million, so they are made
//! valid in place and emitted undecoded. Everything else is decoded and emitted as a typed event.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use syscap_capture::{Event, Frame, SampleOrigin, Stack};
use syscap_format::{Body, ErrorKind, Nanos, Pid, Stamp, Tid};
use syscap_rt::event;
use syscap_rt::ring::Header;

use super::counter_table::{CounterTable, Scope};
use crate::client_rings::frame_rings::{FrameHandler, writing_thread};
use crate::client_rings::ring::ClientRing;
use crate::context::SourceContext;

/// The thread that writes to a ring. The ids are known only for syscap's own clients, and then
/// override those in the capture frames.
pub struct MarkClient {
    pid: Option<Pid>,
    tid: Option<Tid>,
    counter_scope: Scope,
}

#[derive(Default)]
pub struct MarkHandler {
    client_count: u64,
    counters: CounterTable,
    /// A reused buffer for the stack that is being emitted.
    frames: Vec<Frame>,
}

impl FrameHandler for MarkHandler {
    type Client = MarkClient;

    const IS_BURSTY: bool = true;

    /// A client that requested its ring fills in the header later, but before its first capture frame.
    fn read_header(
        &mut self,
        client: &mut MarkClient,
        ring: &ClientRing,
        is_corrupt: bool,
        context: &mut SourceContext,
    ) -> Result<()> {
        let header = ring.header();
        if client.tid.is_none()
            && !is_corrupt
            && Header::is_syscap_frame_protocol(header.protocol.load(Relaxed))
        {
            client.tid = Some(writing_thread(ring, client.pid));
            client.counter_scope = Scope::Program(client.pid, header.program_id.load(Relaxed));
        }
        if client.tid.is_none() && ring.is_nearly_full() {
            context.warn(
                "a program that uses Sysprof's collector filled its ring, and may have dropped \
                 events without counting them",
            )?;
        }
        Ok(())
    }

    #[inline]
    fn handle(
        &mut self,
        client: &mut MarkClient,
        bytes: &mut [u8],
        context: &mut SourceContext,
    ) -> Result<bool> {
        if let Some(pid) = event::sanitize_mark(bytes, client.pid.map(|pid| pid.0)) {
            context.announce_sender(Pid(pid), client.tid)?;
            let duration = bytes[event::HEADER_LEN..].first_chunk().copied();
            context.summary_mut().note_mark(Nanos(duration.map_or(0, i64::from_ne_bytes)));
            // The capture frame has its own time, so the stamp needs none.
            let stamp = Stamp::new(Nanos(0), Pid(pid));
            context.emit(stamp, Event::EncodedMark { tid: client.tid, bytes })?;
            return Ok(true);
        }
        match self.decode_and_emit(client, bytes, context) {
            Err(error) if is_client_error(&error) => Ok(false),
            result => result,
        }
    }
}

impl MarkHandler {
    pub fn new_client(&mut self, pid: Option<Pid>) -> MarkClient {
        self.client_count += 1;
        MarkClient { pid, tid: None, counter_scope: Scope::Ring(self.client_count) }
    }

    pub fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.counters.begin_segment(context)
    }

    /// Returns false for a capture frame that is invalid, or that a program may not send.
    fn decode_and_emit(
        &mut self,
        client: &MarkClient,
        bytes: &[u8],
        context: &mut SourceContext,
    ) -> Result<bool> {
        let Some(frame) = syscap_format::Frame::parse(bytes) else { return Ok(false) };
        let mut stamp = frame.stamp;
        stamp.pid = client.pid.unwrap_or(stamp.pid);
        match frame.body {
            Body::Log { severity, domain, message, .. } => {
                context.announce_sender(stamp.pid, client.tid)?;
                let domain = domain.as_bytes();
                let message = message.as_bytes();
                context.emit(stamp, Event::Log { tid: client.tid, severity, domain, message })?;
            }
            Body::CounterDefinitions { counters, .. } => {
                self.counters.emit_definitions(stamp, client.counter_scope, counters, context)?;
            }
            Body::CounterValues { values, .. } => {
                self.counters.emit_values(stamp, client.counter_scope, values, context)?;
            }
            Body::Sample { tid, stack, .. } => {
                let tid = client.tid.or(tid).unwrap_or(stamp.pid.into());
                let stack = self.resolve_stack(stamp, tid, stack, context)?;
                context.emit(stamp, Event::Sample { tid, origin: SampleOrigin::Program, stack })?;
            }
            Body::Trace { tid, entering, stack, .. } => {
                let tid = client.tid.unwrap_or(tid);
                let stack = self.resolve_stack(stamp, tid, stack, context)?;
                context.emit(stamp, Event::Trace { tid, entering, stack })?;
            }
            Body::Allocation { tid, address, size, stack, .. } => {
                let tid = client.tid.unwrap_or(tid);
                let stack = self.resolve_stack(stamp, tid, stack, context)?;
                context.emit(stamp, Event::Allocation { tid, address, size, stack })?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn resolve_stack(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        stack: syscap_format::Stack<'_>,
        context: &mut SourceContext,
    ) -> Result<Stack<'_>> {
        // A client cannot define names, so a word that stands for a name truncates its stack.
        self.frames.clear();
        self.frames.extend(stack.iter().take_while(|&word| event::is_code(word)).map(Frame::user));
        if self.frames.len() < stack.len() {
            self.frames.push(Frame::truncated());
        }
        context.resolve_stack(stamp, tid, &mut self.frames)?;
        Ok(Stack::Frames(&self.frames))
    }
}

/// Whether an event did not fit the file format. That is the client's fault, and costs only the event.
fn is_client_error(error: &anyhow::Error) -> bool {
    error.downcast_ref::<syscap_format::Error>().is_some_and(|error| error.kind() != ErrorKind::Io)
}
