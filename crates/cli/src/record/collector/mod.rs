//! The source of what programs send themselves: marks, logs, counters and stacks.
//!
//! Each of their threads has a [`ring`]. Sysprof's clients ask for one, and syscap's bring their own;
//! [`sockets`] serves both. [`frames`] checks what is in a ring before any of it reaches the capture.

mod frames;
mod ring;
mod sockets;

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use frames::{Client, Transcriber};
use ring::Ring;
use sockets::Sockets;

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
    transcriber: Transcriber,
    /// A ring's bytes are copied here first, so that the client cannot change what was checked.
    batch: Vec<u8>,
    has_backlog: bool,
    last_frame: Instant,
    last_check: Instant,
}

impl Collector {
    pub fn open() -> Result<Self> {
        Ok(Self {
            sockets: Sockets::open().context("cannot open the sockets for programs' marks")?,
            rings: Vec::new(),
            transcriber: Transcriber::default(),
            batch: Vec::new(),
            has_backlog: false,
            last_frame: Instant::now(),
            last_check: Instant::now(),
        })
    }

    fn admit(&mut self, recording: &mut Recording) -> Result<()> {
        for arrival in self.sockets.serve(self.rings.len()) {
            match arrival {
                Ok((ring, pid)) => {
                    let client = self.transcriber.client(pid);
                    self.rings.push((ring, client));
                    self.last_frame = Instant::now();
                }
                Err(error) => recording
                    .warn(format!("a thread's events are missing: its ring failed: {error}"))?,
            }
        }
        Ok(())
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
            let times_process = client.sampled.as_ref().is_some_and(|stream| stream.is_first);
            let is_closing = is_last || ((checks || times_process) && ring.is_abandoned());
            let mut left = ring.unread();
            client.identify(ring);
            if left > 0 && client.sampled.is_none() {
                self.last_frame = Instant::now();
            }
            if !client.counts_drops() && ring.is_nearly_full() {
                recording.warn("a program that uses Sysprof's collector filled its ring, and may have dropped events without counting them".into())?;
            }
            while left > 0 && !client.has_ended {
                ring.copy(left.min(BATCH), &mut self.batch);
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
                client.sampled.iter().try_for_each(|stream| stream.close(now(), recording))?;
                // The order stays, so a process's ring before an exec is read before the one after.
                self.rings.remove(index);
            } else {
                index += 1;
            }
        }
        Ok(())
    }
}

impl Source for Collector {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        Ok(self.sockets.pass_to(command)?)
    }

    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.descriptors()
    }

    fn patience(&self) -> Option<Duration> {
        match () {
            _ if self.rings.is_empty() => None,
            _ if self.has_backlog => Some(Duration::ZERO),
            _ => Some(if self.last_frame.elapsed() < STAYS_BUSY { BUSY } else { QUIET }),
        }
    }

    fn drain(&mut self, recording: &mut Recording) -> Result<()> {
        // A new ring waits for the next round, by when perf has told of its thread.
        self.round(recording, false)?;
        self.admit(recording)
    }

    fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        // Rings of threads that have ended may still be queued, more than one round admits.
        for _ in 0..sockets::ROUNDS_TO_EMPTY {
            self.admit(recording)?;
            if self.rings.is_empty() {
                break;
            }
            self.round(recording, true)?;
        }
        Ok(())
    }
}
