//! Checks the frames from a ring, and writes those that a program may send to the capture.
//!
//! A capture is valid whatever a ring holds: marks are made so in place, since they come by the
//! million, and all else is decoded and written anew.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{
    Body, Counter, CounterId, CounterValue, ErrorKind, Frame, Nanos, Pid, Stack, Stamp, Tid, Writer,
};
use syscap_rt::event;
use syscap_rt::ring::Header;

use super::ring::Ring;
use crate::capture::extension::Loss;
use crate::record::agent::stream::Stream;
use crate::record::{Recording, now, procfs};

pub const OVERWRITTEN: &str = "a program overwrote its ring, so some of its events are missing";

/// The thread that writes to a ring.
pub struct Client {
    /// Known for syscap's own clients. Frames are then taken as this process's, whatever they say.
    pub pid: Option<Pid>,
    tid: Option<Tid>,
    /// Within which its counter ids mean something.
    scope: Scope,
    /// For a ring of the signal sampler's.
    pub sampled: Option<Stream>,
    drops_seen: u64,
    since: Instant,
    pub has_ended: bool,
    pub is_corrupt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    /// syscap's clients number their counters in each process.
    Program(Option<Pid>, u64),
    /// Sysprof's number them in each thread.
    Ring(u64),
}

impl Client {
    pub fn counts_drops(&self) -> bool {
        self.tid.is_some()
    }

    /// A client that asked for its ring fills in the header afterwards, but before its first frame.
    pub fn identify(&mut self, ring: &Ring) {
        let header = ring.header();
        let dialect = header.dialect.load(Relaxed);
        if self.tid.is_none() && !self.is_corrupt && Header::is_ours(dialect) {
            let tid = Tid(header.tid.load(Relaxed) as i32);
            let tid = *self
                .tid
                .insert(self.pid.and_then(|pid| procfs::outer_tid(pid, tid)).unwrap_or(tid));
            self.sampled = self
                .pid
                .filter(|_| dialect != Header::SYSCAP)
                .map(|pid| Stream::new(pid, tid, dialect == Header::PROFILER));
            self.scope = Scope::Program(self.pid, header.program.load(Relaxed));
        }
    }

    /// The events that it dropped since the last call, as far as its count can be believed.
    pub fn new_drops(&mut self, ring: &Ring) -> u64 {
        let header = ring.header();
        let count = header.dropped.load(Relaxed);
        if count == self.drops_seen
            || self.is_corrupt
            || !Header::is_ours(header.dialect.load(Relaxed))
        {
            return 0;
        }
        // No thread drops one a nanosecond. The hour allows for a ring that waited to be admitted.
        let most = self.since.elapsed().as_nanos() as u64 + 3_600_000_000_000;
        let new = if count <= most { count.saturating_sub(self.drops_seen) } else { 0 };
        self.drops_seen += new;
        new
    }
}

#[derive(Default)]
pub struct Transcriber {
    rings: u64,
    counters: HashMap<(Scope, CounterId), CounterId>,
    /// The last definition of each id in each process, for a thread that sets another's counter.
    by_process: HashMap<(Pid, CounterId), CounterId>,
    /// By the capture's ids.
    definitions: HashMap<CounterId, Definition>,
    addresses: Vec<u64>,
}

/// A counter, kept for the next piece of a series.
struct Definition {
    pid: Pid,
    /// Category, name and description.
    texts: [String; 3],
    value: CounterValue,
}

impl Transcriber {
    pub fn client(&mut self, pid: Option<Pid>) -> Client {
        self.rings += 1;
        let (scope, since) = (Scope::Ring(self.rings), Instant::now());
        Client {
            pid,
            tid: None,
            scope,
            sampled: None,
            drops_seen: 0,
            since,
            has_ended: false,
            is_corrupt: false,
        }
    }

    /// Takes the whole frames in `batch`, the start of `unread` bytes. Returns how many bytes are
    /// done with, which is never 0.
    pub fn transcribe(
        &mut self,
        batch: &mut [u8],
        unread: usize,
        client: &mut Client,
        recording: &mut Recording,
    ) -> Result<usize> {
        let (size, mut rest, mut refused) = (batch.len(), batch, 0);
        while !rest.is_empty() && !client.has_ended {
            let len = rest.first_chunk().map_or(0, |&len| usize::from(u16::from_ne_bytes(len)));
            let is_sound = len >= event::HEADER && len.is_multiple_of(8);
            let Some(bytes) = rest.split_off_mut(..len).filter(|_| is_sound) else {
                if is_sound && size < unread {
                    break;
                }
                // Nothing tells where the next frame starts, but the ring's tail.
                client.is_corrupt = true;
                recording.warn(OVERWRITTEN.into())?;
                return Ok(unread);
            };
            if let Some(stream) = client.sampled.as_mut().filter(|_| bytes[16] != event::END) {
                refused += u64::from(!stream.take(bytes, recording)?);
                continue;
            }
            if let Some(pid) = event::mend_mark(bytes, client.pid.map(|pid| pid.0)) {
                recording.speak_as(Pid(pid), client.tid)?;
                let duration =
                    bytes[event::HEADER..].first_chunk().map_or(0, |&it| i64::from_ne_bytes(it));
                recording.longest_mark = recording.longest_mark.max(Nanos(duration));
                recording.writer.encoded(bytes)?;
                continue;
            }
            client.has_ended = bytes[16] == event::END;
            let is_kept =
                match Frame::parse(bytes).map(|frame| self.write(frame, client, recording)) {
                    Some(Err(error)) if is_fatal(&error) => return Err(error),
                    written => matches!(written, Some(Ok(true))),
                };
            refused += u64::from(!is_kept && !client.has_ended);
        }
        recording.lose(Loss { dropped: refused, ..Loss::default() });
        Ok(size - rest.len())
    }

    /// False for a frame that is not a program's to send.
    #[inline]
    fn write(
        &mut self,
        frame: Frame<'_>,
        client: &Client,
        recording: &mut Recording,
    ) -> Result<bool> {
        let mut stamp = frame.stamp;
        stamp.pid = client.pid.unwrap_or(stamp.pid);
        match frame.body {
            Body::Log { severity, domain, message, .. } => {
                recording.speak_as(stamp.pid, client.tid)?;
                recording.writer.log(stamp, severity, domain, message)?;
            }
            Body::CounterDefinitions { counters, .. } => {
                let renumbered = counters
                    .map(|counter| self.define(counter, stamp.pid, client, &mut recording.writer));
                let renumbered = renumbered.collect::<Result<Vec<_>>>()?;
                recording.writer.define_counters(stamp, &renumbered)?;
            }
            Body::CounterValues { values, .. } => {
                let writer = &mut recording.writer;
                let renumbered = values
                    .map(|(id, value)| Ok((self.counter(id, stamp.pid, client, writer)?, value)));
                let renumbered = renumbered.collect::<Result<Vec<_>>>()?;
                writer.set_counters(stamp, &renumbered)?;
                for (id, value) in renumbered {
                    self.definitions
                        .entry(id)
                        .and_modify(|it| it.value = value.typed_like(it.value));
                }
            }
            Body::Sample { tid, stack, .. } => {
                let tid = client.tid.or(tid).unwrap_or(stamp.pid.into());
                let stack = self.stack(stack, stamp, tid, recording)?;
                // Having no CPU tells it from the sampler's, which stand for CPU time.
                recording.writer.sample(stamp.on_cpu(-1), tid, stack)?;
            }
            Body::Trace { tid, entering, stack, .. } => {
                let tid = client.tid.unwrap_or(tid);
                let stack = self.stack(stack, stamp, tid, recording)?;
                recording.writer.trace(stamp, tid, entering, stack)?;
            }
            Body::Allocation { tid, address, size, stack, .. } => {
                let tid = client.tid.unwrap_or(tid);
                let stack = self.stack(stack, stamp, tid, recording)?;
                recording.writer.allocation(stamp, tid, address, size, stack)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn stack(
        &mut self,
        stack: Stack<'_>,
        stamp: Stamp,
        tid: Tid,
        recording: &mut Recording,
    ) -> Result<&[u64]> {
        // A client has no jitmap, so any address that looks like one ends its stack.
        self.addresses.clear();
        self.addresses.extend(stack.iter().take_while(|&address| event::is_code(address)));
        let is_cut = self.addresses.len() < stack.len();
        recording.name_own_stack(stamp, tid, &mut self.addresses, is_cut)?;
        Ok(&self.addresses)
    }

    fn define<'a>(
        &mut self,
        mut counter: Counter<'a>,
        pid: Pid,
        client: &Client,
        writer: &mut Writer,
    ) -> Result<Counter<'a>> {
        let theirs = counter.id;
        counter.id = match client.scope {
            // Its values may have come first, from another thread's ring.
            Scope::Program(..) => self.counter(theirs, pid, client, writer)?,
            Scope::Ring(_) => writer.new_counter_id()?,
        };
        self.counters.insert((client.scope, theirs), counter.id);
        self.by_process.insert((pid, theirs), counter.id);
        let texts = [counter.category, counter.name, counter.description]
            .map(|it| it.to_string_lossy().into_owned());
        self.definitions.insert(counter.id, Definition { pid, texts, value: counter.value });
        Ok(counter)
    }

    /// Gives a new capture the counters of the processes that still run, at their last values.
    pub fn define_again(&mut self, recording: &mut Recording) -> Result<()> {
        let mut moved = HashMap::default();
        for (old, it) in std::mem::take(&mut self.definitions) {
            if recording.processes.is_running(it.pid) {
                let (id, [category, name, description]) =
                    (recording.writer.new_counter_id()?, &it.texts);
                let counter = Counter::new(id, category, name, it.value).described(description);
                recording.writer.define_counters(Stamp::new(now(), it.pid), &[counter])?;
                moved.insert(old, id);
                self.definitions.insert(id, it);
            }
        }
        let follow = |id: &mut CounterId| moved.get(id).map(|new| *id = *new).is_some();
        self.counters.retain(|_, id| follow(id));
        self.by_process.retain(|_, id| follow(id));
        Ok(())
    }

    fn counter(
        &mut self,
        theirs: CounterId,
        pid: Pid,
        client: &Client,
        writer: &mut Writer,
    ) -> Result<CounterId> {
        let borrowed = || {
            self.by_process.get(&(pid, theirs)).filter(|_| matches!(client.scope, Scope::Ring(_)))
        };
        if let Some(&known) = self.counters.get(&(client.scope, theirs)).or_else(borrowed) {
            return Ok(known);
        }
        let new = writer.new_counter_id()?;
        self.counters.insert((client.scope, theirs), new);
        Ok(new)
    }
}

/// A frame that does not fit the format is the client's fault, and costs only that frame.
fn is_fatal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<syscap_format::Error>().is_none_or(|error| error.kind() == ErrorKind::Io)
}
