//! Drains the rings of this process's threads into the capture.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use syscap_format::{Result, Tid, Writer};
use syscap_rt::event;
use syscap_rt::ring::{Header, body_size};

use super::capture_writer::CaptureWriter;
use super::tasks;
use crate::local::{self, LocalReader};
use crate::process::{self, PROCESS};
use crate::ring::Ring;
use crate::{address, link};

/// A ring is busy if one drain reads more bytes than this from it.
const BUSY_RING_BYTES: usize = 64 << 10;
/// The offset of the type in a capture frame.
const FRAME_TYPE_OFFSET: usize = 16;

/// All of the rings, and the capture that they are drained into.
pub struct RingSet<'a> {
    readers: Vec<RingReader>,
    capture: CaptureWriter<'a>,
}

struct RingReader {
    inbox: LocalReader,
    tid: Tid,
    /// Whether the signal sampler writes the ring, and not the program.
    is_sampler: bool,
    /// A ring to the recorder that runs the program, which gets a copy of the program's events.
    recorder_ring: Option<Ring>,
    /// The ring's count of dropped events at the last drain.
    last_dropped: u64,
    has_ended: bool,
}

impl<'a> RingSet<'a> {
    /// Redirects the program's events to `writer`, until the caller calls
    /// [`process::set_local`] with `false`.
    pub fn new(writer: &'a mut Writer) -> Self {
        // Rings that are already waiting arrived too late for an earlier run.
        for stale in local::take_new_rings() {
            drop(stale);
        }
        process::set_local(true);
        Self { readers: Vec::new(), capture: CaptureWriter::new(writer) }
    }

    /// Reads every ring, and returns whether any was busy, so that the next drain should come soon.
    pub fn drain(&mut self) -> Result<bool> {
        let newest_first: Vec<_> = local::take_new_rings().collect();
        self.readers.extend(newest_first.into_iter().rev().map(RingReader::new));
        let mut is_busy = false;
        for reader in &mut self.readers {
            is_busy |= reader.drain(&mut self.capture)? > BUSY_RING_BYTES;
        }
        self.readers.retain(|reader| !reader.has_ended);
        Ok(is_busy)
    }

    /// Reads every ring, and brings the file up to date.
    pub fn flush(&mut self, warnings: &BTreeSet<String>) -> Result<()> {
        // A ring has no end frame if it was full, or if its thread was killed.
        for reader in &mut self.readers {
            reader.has_ended = !tasks::is_alive(reader.tid.0);
        }
        self.drain()?;
        self.capture.loss.samples += local::UNSENT_PERIODS.swap(0, Relaxed);
        self.capture.loss.dropped += PROCESS.dropped_locally.swap(0, Relaxed);
        self.capture.flush(warnings)
    }

    /// Ends the run. `cpu_ns` is the CPU time that the samples should add up to, if it is known.
    pub fn finish(mut self, warnings: &BTreeSet<String>, cpu_ns: Option<u64>) -> Result<()> {
        self.flush(warnings)?;
        self.capture.finish(cpu_ns)
    }
}

impl RingReader {
    fn new(inbox: LocalReader) -> Self {
        let tid = inbox.header().tid.load(Relaxed) as i32;
        let is_sampler = inbox.header().protocol.load(Relaxed) == Header::SELF_PROFILER;
        let recorder_ring = if !is_sampler && address::load() {
            link::open_ring(tid, body_size(usize::MAX)).ok().map(|(ring, _)| ring)
        } else {
            None
        };
        Self { inbox, tid: Tid(tid), is_sampler, recorder_ring, last_dropped: 0, has_ended: false }
    }

    /// Reads the ring, and returns the number of bytes that it held.
    fn drain(&mut self, capture: &mut CaptureWriter<'_>) -> Result<usize> {
        let result = self.inbox.read(|unread| {
            let mut rest = unread;
            while let Some(frame) = next_frame(&mut rest) {
                if let Some(ring) = &mut self.recorder_ring {
                    forward(frame, ring);
                }
                self.has_ended |= frame[FRAME_TYPE_OFFSET] == event::END_TYPE;
                if self.is_sampler {
                    capture.add_sampler_frame(frame, self.tid)?;
                } else {
                    capture.add_program_frame(frame, self.tid)?;
                }
            }
            Ok(unread.len())
        });
        let dropped = self.inbox.header().dropped.load(Relaxed);
        let newly_dropped = dropped - self.last_dropped;
        self.last_dropped = dropped;
        if self.is_sampler {
            capture.loss.samples += newly_dropped;
        } else {
            capture.loss.dropped += newly_dropped;
        }
        result
    }
}

/// Splits the first capture frame off `bytes`.
fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::from(u16::from_ne_bytes(*bytes.first_chunk()?));
    bytes.split_off(..len).filter(|_| len >= event::HEADER_LEN)
}

/// Copies a capture frame to `ring`, or counts it as dropped there.
fn forward(frame: &[u8], ring: &mut Ring) {
    let copy = |buffer: &mut [u8]| {
        buffer.copy_from_slice(frame);
        Some(frame.len())
    };
    if !ring.send(frame.len(), copy) {
        ring.header().dropped.fetch_add(1, Relaxed);
    }
}
