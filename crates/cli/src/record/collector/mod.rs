//! The source of what programs send themselves: marks, logs, counters and stacks.
//!
//! Each of their threads has a [`ring`]. Sysprof's clients ask for one, and syscap's bring their own;
//! [`sockets`] serves both. [`frames`] checks what is in a ring before any of it reaches the capture.
//! The rings of the [`heap`] library come the same way.

mod frames;
mod heap;
mod ring;
mod sockets;

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashSet;
use frames::{Client, Transcriber};
use heap::Heap;
pub use ring::Ring;
use sockets::{Arrival, Sockets};
use syscap_format::Pid;
use syscap_rt::ring::Header;

use super::agent::endings::Endings;
use super::{Recording, Source, now};
use crate::capture::extension::Loss;

/// The most that one ring gives in a round, so that the others and perf's get their turn.
const BATCH: usize = 256 << 10;
/// Nothing wakes the recorder, so it looks this often while frames come, and when they do not.
const BUSY: Duration = Duration::from_millis(1);
const QUIET: Duration = Duration::from_millis(8);
const STAYS_BUSY: Duration = Duration::from_millis(500);
/// How often it asks whether rings without an end frame are still in use.
const CHECK_EVERY: Duration = Duration::from_millis(250);

pub struct Collector {
    sockets: Sockets,
    rings: Vec<(Ring, Client)>,
    heap: Option<Heap>,
    endings: Endings,
    transcriber: Transcriber,
    /// A ring's bytes are copied here first, so that the client cannot change what was checked.
    batch: Vec<u8>,
    has_backlog: bool,
    last_frame: Instant,
    last_check: Instant,
}

impl Collector {
    pub fn open(heap_interval: Option<u64>) -> Result<Self> {
        Ok(Self {
            sockets: Sockets::open().context("cannot open the sockets for programs' marks")?,
            rings: Vec::new(),
            heap: heap_interval.map(Heap::install).transpose()?,
            endings: Endings::default(),
            transcriber: Transcriber::default(),
            batch: Vec::new(),
            has_backlog: false,
            last_frame: Instant::now(),
            last_check: Instant::now(),
        })
    }

    /// What a client needs to bring a ring.
    pub fn address(&self) -> String {
        self.sockets.address()
    }

    /// `pid` is known for syscap's own clients.
    pub fn add(&mut self, ring: Ring, pid: Option<Pid>) {
        let dialect = ring.header().dialect.load(Relaxed);
        match pid.filter(|_| [Header::HEAP, Header::HEAP_LOSSES].contains(&dialect)) {
            Some(pid) => self.heap.as_mut().map(|heap| heap.admit(ring, pid)).unwrap_or_default(),
            None => {
                self.rings.push((ring, self.transcriber.client(pid)));
                self.last_frame = Instant::now();
            }
        }
    }

    /// Returns whether any came.
    fn admit(&mut self, recording: &mut Recording) -> Result<bool> {
        let arrivals = self.sockets.serve(self.rings.len());
        let any = !arrivals.is_empty();
        for arrival in arrivals {
            match arrival {
                Ok(Arrival::Ring(ring, pid)) => self.add(ring, pid),
                Ok(Arrival::Warning { pid, dialect, text }) => {
                    // The library was loaded, so the report must not guess at why it sent nothing.
                    match &mut self.heap {
                        Some(heap) if dialect == Header::HEAP => heap.note_reached(pid),
                        _ => recording.processes.reach(pid),
                    }
                    recording.warn(text)?;
                }
                Err(error) => {
                    self.heap.iter_mut().for_each(Heap::note_refusal);
                    recording.warn(format!("the events of some threads are missing: {error}"))?;
                }
            }
        }
        Ok(any)
    }

    fn admit_all(&mut self, recording: &mut Recording) -> Result<()> {
        for _ in 0..sockets::ROUNDS_TO_EMPTY {
            if !self.admit(recording)? {
                break;
            }
        }
        Ok(())
    }

    fn heap_round(&mut self, recording: &mut Recording) -> Result<()> {
        let Some(heap) = &mut self.heap else { return Ok(()) };
        heap.note_endings(recording);
        let horizon = now();
        self.admit_all(recording)?;
        self.heap.iter_mut().try_for_each(|heap| heap.round(horizon, recording))
    }

    fn write_exits(&mut self, with_all: bool, recording: &mut Recording) -> Result<()> {
        if !self.endings.look(with_all) {
            return Ok(());
        }
        self.admit_all(recording)?;
        let with_rings: HashSet<_> = self.rings.iter().filter_map(|(_, it)| it.pid).collect();
        self.endings.write(|pid| with_rings.contains(&pid), recording)
    }

    /// Takes one batch from each ring, or at the end all that each has. Drops those that are done.
    fn round(&mut self, recording: &mut Recording, is_last: bool) -> Result<()> {
        let checks = self.last_check.elapsed() > CHECK_EVERY;
        if checks {
            self.last_check = Instant::now();
        }
        self.has_backlog = false;
        let mut index = 0;
        while let Some((ring, client)) = self.rings.get_mut(index) {
            // Asked first, so that what it wrote before it went is in view.
            let first = client.sampled.as_ref().filter(|stream| stream.is_first);
            first.inspect(|stream| self.endings.forget(stream.pid));
            let is_closing = is_last || ((checks || first.is_some()) && ring.is_abandoned());
            let mut left = ring.unread();
            client.identify(ring);
            if left > 0 && client.sampled.is_none() {
                self.last_frame = Instant::now();
            }
            if !client.counts_drops() && ring.is_nearly_full() {
                recording.warn("a program that uses Sysprof's collector filled its ring, and may have dropped events without counting them".into())?;
            }
            while left > 0 && !client.has_ended {
                self.batch.clear();
                ring.append_to(left.min(BATCH), &mut self.batch);
                let used = self.transcriber.transcribe(&mut self.batch, left, client, recording)?;
                ring.consume(used);
                left -= used;
                if !is_closing {
                    break;
                }
            }
            self.has_backlog |= left > 0;
            if ring.is_corrupt() && !std::mem::replace(&mut client.is_corrupt, true) {
                recording.warn(frames::OVERWRITTEN.into())?;
            }
            let lost = client.new_drops(ring);
            let (samples, dropped) = if client.sampled.as_ref().is_some_and(|it| !it.is_own) {
                (lost, 0)
            } else {
                (0, lost)
            };
            recording.lose(Loss { samples, dropped, ..Loss::default() });
            if is_closing || client.has_ended {
                client.sampled.iter().for_each(|stream| stream.close(&mut self.endings, recording));
                // The order stays, so a process's ring before an exec is read before the one after.
                self.rings.remove(index);
            } else {
                index += 1;
            }
        }
        self.write_exits(checks, recording)
    }
}

impl Source for Collector {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        self.heap.iter().for_each(|heap| heap.prepare(command, &self.sockets.address()));
        Ok(self.sockets.pass_to(command)?)
    }

    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.descriptors()
    }

    fn patience(&self) -> Option<Duration> {
        let for_events = match () {
            _ if self.rings.is_empty() => None,
            _ if self.has_backlog => Some(Duration::ZERO),
            _ => Some(if self.last_frame.elapsed() < STAYS_BUSY { BUSY } else { QUIET }),
        };
        for_events.into_iter().chain(self.heap.as_ref().map(Heap::patience)).min()
    }

    fn drain(&mut self, recording: &mut Recording) -> Result<()> {
        // A new ring waits for the next round, by when perf has told of its thread.
        self.round(recording, false)?;
        self.admit(recording)?;
        self.heap_round(recording)
    }

    fn flush(&mut self, recording: &mut Recording) -> Result<()> {
        self.heap.iter_mut().try_for_each(|heap| heap.flush(recording))
    }

    fn begin_piece(&mut self, recording: &mut Recording) -> Result<()> {
        self.transcriber.define_again(recording)
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        self.heap_round(recording)?;
        self.heap.iter_mut().try_for_each(|heap| heap.finish(recording))?;
        // Rings of threads that have ended may still be queued, more than one round admits.
        for _ in 0..sockets::ROUNDS_TO_EMPTY {
            self.admit(recording)?;
            if self.rings.is_empty() {
                break;
            }
            self.round(recording, true)?;
        }
        self.write_exits(true, recording)
    }
}
