//! Drains rings of capture frames, for the marks source and the signal sampler's source.
//!
//! A client can write anything to its ring at any time. So each batch is copied out before it is
//! checked, and a bad length costs only what is in the ring at that moment.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use syscap_base::procfs;
use syscap_capture::metadata::Loss;
use syscap_format::{Pid, Tid};
use syscap_rt::event;
use syscap_rt::ring::Header;

use super::OVERWRITTEN_WARNING;
use super::ring::ClientRing;
use crate::context::SourceContext;

/// The limit on what is read from one ring in a round, so that other rings and perf get their turn.
const MAX_BATCH_BYTES: usize = 256 << 10;
/// Clients do not wake the recorder, so it polls at these intervals.
const BUSY_INTERVAL: Duration = Duration::from_millis(1);
const IDLE_INTERVAL: Duration = Duration::from_millis(8);
/// How long polling stays at the busy interval after the last activity.
const BUSY_DURATION: Duration = Duration::from_millis(500);
/// How often the recorder checks whether a ring without an end frame is still in use.
const ABANDONMENT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The position of the kind in a capture frame's header.
const KIND_OFFSET: usize = 16;

/// Interprets the capture frames of one kind of ring.
pub trait FrameHandler {
    /// The handler's state for each ring.
    type Client;

    /// Whether arriving capture frames keep the polling at its busy interval.
    const IS_BURSTY: bool;

    /// Called first in each round. Returns whether the ring's abandonment must be noticed at once.
    fn begin_round(&mut self, _client: &Self::Client) -> bool {
        false
    }

    /// Called after the ring's unread bytes have been counted, and before they are handled.
    fn read_header(
        &mut self,
        _client: &mut Self::Client,
        _ring: &ClientRing,
        _is_corrupt: bool,
        _context: &mut SourceContext,
    ) -> Result<()> {
        Ok(())
    }

    /// Handles one capture frame, of which only the length is known to be valid. Returns false to
    /// reject it, which counts it as dropped.
    fn handle(
        &mut self,
        client: &mut Self::Client,
        bytes: &mut [u8],
        context: &mut SourceContext,
    ) -> Result<bool>;

    /// The loss that it means if the client dropped `count` capture frames.
    fn loss(_client: &Self::Client, count: u64) -> Loss {
        Loss { dropped: count, ..Loss::default() }
    }

    /// Called after the ring's last capture frame.
    fn close(&mut self, _client: &Self::Client, _context: &mut SourceContext) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// Reads one batch from each ring.
    Normal,
    /// Also checks every ring for abandonment.
    Checking,
    /// Reads each ring to its end, and closes it.
    Last,
}

pub struct FrameRings<H: FrameHandler> {
    /// The rings, oldest first, so that a process's ring from before an `exec` is read before the next.
    rings: Vec<OpenRing<H>>,
    /// A reused buffer for the copy of a batch.
    batch: Vec<u8>,
    has_backlog: bool,
    last_activity: Instant,
    last_check: Instant,
}

struct OpenRing<H: FrameHandler> {
    ring: ClientRing,
    pid: Option<Pid>,
    client: H::Client,
    accept_time: Instant,
    /// The part of the client's count of dropped capture frames that has been reported.
    reported_drops: u64,
    has_ended: bool,
    is_corrupt: bool,
}

impl<H: FrameHandler> FrameRings<H> {
    pub fn new() -> Self {
        Self {
            rings: Vec::new(),
            batch: Vec::new(),
            has_backlog: false,
            last_activity: Instant::now(),
            last_check: Instant::now(),
        }
    }

    pub fn add(&mut self, ring: ClientRing, pid: Option<Pid>, client: H::Client) {
        self.last_activity = Instant::now();
        self.rings.push(OpenRing {
            ring,
            pid,
            client,
            accept_time: self.last_activity,
            reported_drops: 0,
            has_ended: false,
            is_corrupt: false,
        });
    }

    pub fn count(&self) -> usize {
        self.rings.len()
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.rings.iter().filter_map(|open| open.pid)
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        if self.rings.is_empty() {
            None
        } else if self.has_backlog {
            Some(Duration::ZERO)
        } else if !H::IS_BURSTY {
            // Only a new ring is urgent, because the files that it names may soon be gone.
            Some((self.last_activity.elapsed() / 4).clamp(BUSY_INTERVAL, IDLE_INTERVAL))
        } else if self.last_activity.elapsed() < BUSY_DURATION {
            Some(BUSY_INTERVAL)
        } else {
            Some(IDLE_INTERVAL)
        }
    }

    /// Chooses the kind of the next round while the recording goes on.
    pub fn next_round(&mut self) -> Round {
        if self.last_check.elapsed() <= ABANDONMENT_CHECK_INTERVAL {
            return Round::Normal;
        }
        self.last_check = Instant::now();
        Round::Checking
    }

    /// Reads every ring, and closes those that are finished.
    pub fn drain(
        &mut self,
        round: Round,
        handler: &mut H,
        context: &mut SourceContext,
    ) -> Result<()> {
        self.has_backlog = false;
        let mut index = 0;
        while let Some(open) = self.rings.get_mut(index) {
            let must_check = handler.begin_round(&open.client) || round == Round::Checking;
            // Abandonment is checked first, so that all that the client wrote before is visible.
            let is_closing = round == Round::Last || (must_check && open.ring.is_abandoned());
            let mut unread = open.ring.unread_len();
            handler.read_header(&mut open.client, &open.ring, open.is_corrupt, context)?;
            if unread > 0 && H::IS_BURSTY {
                self.last_activity = Instant::now();
            }
            while unread > 0 && !open.has_ended {
                self.batch.clear();
                open.ring.append_to(unread.min(MAX_BATCH_BYTES), &mut self.batch);
                let used = open.handle_batch(&mut self.batch, unread, handler, context)?;
                open.ring.consume(used);
                unread -= used;
                if !is_closing {
                    break;
                }
            }
            self.has_backlog |= unread > 0;
            if open.ring.is_corrupt() && !open.is_corrupt {
                open.is_corrupt = true;
                context.warn(OVERWRITTEN_WARNING)?;
            }
            let drops = open.take_new_drops();
            context.count_loss(H::loss(&open.client, drops));
            if is_closing || open.has_ended {
                handler.close(&open.client, context);
                self.rings.remove(index);
            } else {
                index += 1;
            }
        }
        Ok(())
    }
}

impl<H: FrameHandler> OpenRing<H> {
    /// Handles the whole capture frames in `batch`, which is the start of `unread` bytes. Returns
    /// how many bytes to consume, which is never 0.
    fn handle_batch(
        &mut self,
        batch: &mut [u8],
        unread: usize,
        handler: &mut H,
        context: &mut SourceContext,
    ) -> Result<usize> {
        let batch_len = batch.len();
        let mut rest = batch;
        let mut rejected = 0;
        while !rest.is_empty() {
            let len = rest.first_chunk().map_or(0, |&len| usize::from(u16::from_ne_bytes(len)));
            let is_valid = len >= event::HEADER_LEN && len.is_multiple_of(8);
            let Some(bytes) = rest.split_off_mut(..len).filter(|_| is_valid) else {
                if is_valid && batch_len < unread {
                    break;
                }
                // The only known start of a later capture frame is the ring's tail.
                self.is_corrupt = true;
                context.warn(OVERWRITTEN_WARNING)?;
                return Ok(unread);
            };
            if bytes[KIND_OFFSET] == event::END_TYPE {
                self.has_ended = true;
                break;
            }
            rejected += u64::from(!handler.handle(&mut self.client, bytes, context)?);
        }
        context.count_loss(Loss { dropped: rejected, ..Loss::default() });
        Ok(batch_len - rest.len())
    }

    /// The number of capture frames that the client has dropped since the last call, if its count
    /// is plausible.
    fn take_new_drops(&mut self) -> u64 {
        const HOUR_NANOS: u64 = 3_600_000_000_000;
        let header = self.ring.header();
        let count = header.dropped.load(Relaxed);
        if count == self.reported_drops
            || self.is_corrupt
            || !Header::is_syscap_frame_protocol(header.protocol.load(Relaxed))
        {
            return 0;
        }
        // No thread drops a capture frame every nanosecond. The hour allows for a ring that waited
        // to be accepted.
        let max_count = self.accept_time.elapsed().as_nanos() as u64 + HOUR_NANOS;
        let new = if count <= max_count { count.saturating_sub(self.reported_drops) } else { 0 };
        self.reported_drops += new;
        new
    }
}

/// The thread that writes to a ring of syscap's own, with its id in the recorder's PID namespace.
pub fn writing_thread(ring: &ClientRing, pid: Option<Pid>) -> Tid {
    let tid = Tid(ring.header().tid.load(Relaxed) as i32);
    pid.and_then(|pid| procfs::outer_tid(pid, tid)).unwrap_or(tid)
}
