//! Turns what is in the process's rings into a capture.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use syscap_format::{Body, Context, Frame, Nanos, Result, Stack, Stamp, Tid, Writer};
use syscap_inproc::local::{self, Inbox};
use syscap_inproc::process::{self, PROCESS};
use syscap_inproc::ring::Ring;
use syscap_inproc::{address, link};
use syscap_rt::agent::{self, note};
use syscap_rt::event;
use syscap_rt::ring::{Header, body_size};

use super::describe::{self, quoted};
use super::threads::is_alive;

/// With more bytes than this in one round, the next should come soon.
const BUSY: usize = 64 << 10;

pub struct Transcriber<'a> {
    clients: Vec<Client>,
    capture: Capture<'a>,
    warned: BTreeSet<String>,
}

/// One ring.
struct Client {
    inbox: Inbox,
    tid: Tid,
    is_sampler: bool,
    /// A recorder that runs the program gets its marks too.
    forward: Option<Ring>,
    drops_seen: u64,
    has_ended: bool,
}

struct Capture<'a> {
    writer: &'a mut Writer,
    /// The end and the file name of each mapping that it has, by the start.
    maps: BTreeMap<u64, (u64, String)>,
    /// The capture's address for each of a ring's that stands for a name.
    names: HashMap<u64, u64>,
    addresses: Vec<u64>,
    speaker: Option<Tid>,
    started: Nanos,
    /// Since the last flush: samples and other events that were lost, and stacks by flaw and library.
    lost: [u64; 2],
    flaws: BTreeMap<(&'static str, String), u64>,
    /// The samples since the last flush whose threads could be sampled only at the kernel's tick.
    tick_samples: u64,
}

impl<'a> Transcriber<'a> {
    /// The program's events come here from now on, until the caller ends that.
    pub fn new(writer: &'a mut Writer) -> Self {
        // These came too late for an earlier run.
        local::arrivals().for_each(drop);
        process::set_local(true);
        let (maps, names, addresses, flaws) = Default::default();
        let capture = Capture {
            writer,
            maps,
            names,
            addresses,
            speaker: None,
            started: describe::stamp().time,
            lost: [0; 2],
            flaws,
            tick_samples: 0,
        };
        Self { clients: Vec::new(), capture, warned: BTreeSet::new() }
    }

    /// Returns whether much is coming.
    pub fn drain(&mut self) -> Result<bool> {
        let arrivals: Vec<_> = local::arrivals().collect();
        self.clients.extend(arrivals.into_iter().rev().map(Client::new));
        let mut most = 0;
        for client in &mut self.clients {
            most = most.max(client.drain(&mut self.capture)?);
        }
        self.clients.retain(|client| !client.has_ended);
        Ok(most > BUSY)
    }

    pub fn flush(&mut self, warnings: &BTreeSet<String>) -> Result<()> {
        // A ring that was full, or whose thread was killed, has no last frame.
        self.clients.iter_mut().for_each(|client| client.has_ended = !is_alive(client.tid.0));
        self.drain()?;
        let Capture { writer, lost, flaws, tick_samples, .. } = &mut self.capture;
        let [samples, dropped] = std::mem::take(lost);
        let samples = samples + local::UNSENT_PERIODS.swap(0, Relaxed);
        let dropped = dropped + PROCESS.dropped_locally.swap(0, Relaxed);
        if samples + dropped > 0 {
            describe::write(writer, "loss", &[("samples", &samples), ("dropped", &dropped)])?;
        }
        if let samples @ 1.. = std::mem::take(tick_samples) {
            describe::write(writer, "ticks", &[("samples", &samples)])?;
        }
        for ((flaw, library), count) in std::mem::take(flaws) {
            describe::write(
                writer,
                "stacks",
                &[("flaw", &quoted(flaw)), ("library", &quoted(library)), ("count", &count)],
            )?;
        }
        for text in warnings.iter().filter(|&text| self.warned.insert(text.clone())) {
            describe::write(writer, "warning", &[("text", &quoted(text))])?;
        }
        writer.timestamp(describe::stamp())?;
        writer.flush()
    }

    /// `cpu` is the nanoseconds that the samples should add up to.
    pub fn finish(mut self, warnings: &BTreeSet<String>, cpu: Option<u64>) -> Result<()> {
        self.flush(warnings)?;
        let cpu = cpu.map_or("null".into(), |cpu| cpu.to_string());
        describe::write(self.capture.writer, "end", &[("cpu_ns", &cpu)])?;
        self.capture.writer.flush()
    }
}

impl Client {
    fn new(inbox: Inbox) -> Self {
        let tid = inbox.header().tid.load(Relaxed) as i32;
        let is_sampler = inbox.header().dialect.load(Relaxed) == Header::PROFILER;
        let forward =
            (!is_sampler && address::learn()).then(|| link::open(tid, body_size(usize::MAX)).ok());
        let forward = forward.flatten().map(|(ring, _)| ring);
        Self { inbox, tid: Tid(tid), is_sampler, forward, drops_seen: 0, has_ended: false }
    }

    /// Returns how many bytes it had.
    fn drain(&mut self, capture: &mut Capture<'_>) -> Result<usize> {
        let Self { inbox, tid, is_sampler, forward, has_ended, .. } = self;
        let size = inbox.read(|all| {
            let mut rest = all;
            while let Some(bytes) = next_frame(&mut rest) {
                forward.iter_mut().for_each(|ring| pass_on(bytes, ring));
                *has_ended |= bytes[16] == event::END;
                match Frame::parse(bytes) {
                    Some(frame) if *is_sampler => {
                        if agent::is_at_tick(bytes) {
                            capture.tick_samples += u64::from(agent::weight(bytes));
                        }
                        capture.sampled(frame, agent::weight(bytes), *tid)?
                    }
                    Some(frame) => capture.sent(frame, bytes, *tid)?,
                    None => {}
                }
            }
            Ok::<_, syscap_format::Error>(all.len())
        });
        let drops = self.inbox.header().dropped.load(Relaxed);
        capture.lost[usize::from(!self.is_sampler)] +=
            drops - std::mem::replace(&mut self.drops_seen, drops);
        size
    }
}

fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::from(u16::from_ne_bytes(*bytes.first_chunk()?));
    bytes.split_off(..len).filter(|_| len >= event::HEADER)
}

fn pass_on(frame: &[u8], ring: &mut Ring) {
    let copy = |room: &mut [u8]| {
        room.copy_from_slice(frame);
        Some(frame.len())
    };
    if !ring.send(frame.len(), copy) {
        ring.header().dropped.fetch_add(1, Relaxed);
    }
}

impl Capture<'_> {
    /// Takes a frame of the sampler's.
    fn sampled(
        &mut self,
        Frame { stamp, body, .. }: Frame<'_>,
        periods: u16,
        tid: Tid,
    ) -> Result<()> {
        match body {
            Body::Sample { stack, .. } => {
                self.count_flaws(stack, periods.into());
                self.translate(stack)?;
                self.addresses.insert(0, Context::User.marker());
                // One for each period, so that all weigh the same. Having a CPU, each stands for one.
                (0..periods)
                    .try_for_each(|_| self.writer.sample(stamp.on_cpu(0), tid, &self.addresses))
            }
            Body::Map { start, end, offset, inode, path, build_id, .. } => {
                self.note_map(start, end, &path.to_string_lossy());
                self.writer.map(
                    stamp,
                    start..end,
                    offset,
                    inode,
                    path,
                    build_id.filter(|id| !id.is_empty()),
                )
            }
            Body::Jitmap { mut names, .. } => names.try_for_each(|(address, name)| {
                self.names.insert(address, self.writer.intern_name(name)?);
                Ok(())
            }),
            Body::Process { command_line, .. } => match command_line.as_bytes() {
                [note::THREAD, _, name @ ..] => describe::write(
                    self.writer,
                    "thread",
                    &[("tid", &tid), ("name", &quoted(name))],
                ),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// Takes a frame that the program sent.
    fn sent(&mut self, Frame { stamp, body, .. }: Frame<'_>, bytes: &[u8], tid: Tid) -> Result<()> {
        if let Body::Sample { stack, .. }
        | Body::Trace { stack, .. }
        | Body::Allocation { stack, .. } = body
        {
            self.find_maps(stack, stamp)?;
            self.translate(stack)?;
        }
        match body {
            Body::Sample { .. } => self.writer.sample(stamp, tid, &self.addresses),
            Body::Trace { entering, .. } => {
                self.writer.trace(stamp, tid, entering, &self.addresses)
            }
            Body::Allocation { address, size, .. } => {
                self.writer.allocation(stamp, tid, address, size, &self.addresses)
            }
            _ => {
                if self.speaker.replace(tid) != Some(tid) {
                    describe::write(self.writer, "speaker", &[("tid", &tid)])?;
                }
                self.writer.encoded(bytes)
            }
        }
    }

    fn translate(&mut self, stack: Stack<'_>) -> Result<()> {
        self.addresses.clear();
        for address in stack.iter() {
            self.addresses.push(match self.names.get(&address) {
                _ if event::is_code(address) => address,
                Some(&known) => known,
                None => {
                    self.writer.intern_name(agent::fixed_name(address).unwrap_or("[unknown]"))?
                }
            });
        }
        Ok(())
    }

    fn count_flaws(&mut self, stack: Stack<'_>, samples: u64) {
        if stack.iter().any(|address| address == agent::MORE_LABELS) {
            *self.flaws.entry(("more_labels", String::new())).or_default() += samples;
        }
        if stack.iter().last() == Some(event::TRUNCATED) {
            let native = || stack.iter().filter(|&address| event::is_code(address));
            let flaw = if native().count() >= agent::DEEPEST { "too_deep" } else { "no_tables" };
            let library = native()
                .next_back()
                .and_then(|address| self.library_at(address))
                .unwrap_or("[unknown]");
            *self.flaws.entry((flaw, library.to_owned())).or_default() += samples;
        }
    }

    fn library_at(&self, address: u64) -> Option<&str> {
        let (_, (end, library)) = self.maps.range(..=address).next_back()?;
        (address <= *end).then_some(library)
    }

    fn note_map(&mut self, start: u64, end: u64, path: &str) {
        self.maps.insert(start, (end, path.rsplit('/').next().unwrap_or(path).to_owned()));
    }

    /// Unlike the sampler's, a stack that the program took comes without its mappings.
    fn find_maps(&mut self, stack: Stack<'_>, stamp: Stamp) -> Result<()> {
        for address in stack.iter().filter(|&address| event::is_code(address)) {
            if self.library_at(address).is_some() {
                continue;
            }
            let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
            let maps = String::from_utf8_lossy(&maps);
            let found = maps
                .lines()
                .filter_map(parse_map)
                .find(|([start, end, ..], _)| (start..end).contains(&&address));
            let ([start, end, offset, inode], path) =
                found.unwrap_or(([address & !0xFFF, (address | 0xFFF) + 1, 0, 0], ""));
            self.note_map(start, end, path);
            // Another thread's earlier stack may be read later.
            let stamp = Stamp::new(stamp.time.min(self.started), stamp.pid);
            self.writer.map(stamp, start..end, offset, inode, path, None)?;
        }
        Ok(())
    }
}

/// The start, end, offset and inode in a line of `/proc/self/maps`, and its path.
fn parse_map(line: &str) -> Option<([u64; 4], &str)> {
    let [range, _, offset, _, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let ((start, end), hex) = (range.split_once('-')?, |text| u64::from_str_radix(text, 16).ok());
    Some(([hex(start)?, hex(end)?, hex(offset)?, inode.parse().ok()?], path.trim_start()))
}
