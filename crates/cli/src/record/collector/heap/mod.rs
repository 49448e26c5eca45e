//! Takes the rings of the preloaded heap library, and keeps a [`life`] for each program.

mod life;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use life::Life;
use syscap_format::{Nanos, Pid};
use syscap_rt::heap::{INTERVAL, RECORDER};
use syscap_rt::ring::Header;

use super::ring::Ring;
use crate::capture::extension::Loss;
use crate::record::{Recording, now, preload, procfs};

/// How often it asks whether programs have ended.
const CHECK_EVERY: Nanos = Nanos(20_000_000);
/// How often the rings' heartbeats change. A program waits for room only while they do.
const HEARTBEAT_EVERY: Nanos = Nanos(100_000_000);
/// How long a program may take to load the library.
const START_UP: Nanos = Nanos(100_000_000);

pub struct Heap {
    library: PathBuf,
    interval: u64,
    /// Oldest first.
    lives: Vec<Life>,
    /// The rings in which programs count the events that they lose, with the counts so far.
    loss_counters: Vec<(Ring, u64)>,
    next_heartbeat: Nanos,
    /// Whether the recorder has refused a ring, whose program it then knows nothing of.
    has_refused: bool,
    count: u64,
    /// For each process that brought a ring, when its latest program did so.
    reached: HashMap<Pid, Nanos>,
    next_check: Nanos,
    /// The bytes that the fullest ring had in the last round.
    backlog: usize,
}

impl Heap {
    pub fn install(interval: u64) -> Result<Self> {
        let library = preload::install(&preload::HEAP)?;
        Ok(Self {
            library,
            interval,
            lives: Vec::new(),
            loss_counters: Vec::new(),
            next_heartbeat: Nanos(0),
            has_refused: false,
            count: 0,
            reached: HashMap::default(),
            next_check: Nanos(0),
            backlog: 0,
        })
    }

    pub fn prepare(&self, command: &mut Command, recorder: &str) {
        // It must come before an allocator that the user preloads.
        preload::add(command, &self.library, true);
        command.env(OsStr::from_bytes(INTERVAL.to_bytes()), self.interval.to_string());
        command.env(OsStr::from_bytes(RECORDER.to_bytes()), recorder);
    }

    pub fn patience(&self) -> Duration {
        Duration::from_millis(if self.backlog > 2 << 20 { 0 } else { 4 })
    }

    pub fn note_reached(&mut self, pid: Pid) {
        self.reached.insert(pid, now());
    }

    pub fn note_refusal(&mut self) {
        self.has_refused = true;
    }

    pub fn admit(&mut self, ring: Ring, pid: Pid) {
        let program = ring.header().program.load(Relaxed);
        self.reached.insert(pid, Nanos(program as i64));
        if ring.header().dialect.load(Relaxed) == Header::HEAP_LOSSES {
            return self.loss_counters.push((ring, 0));
        }
        match self.lives.iter_mut().rfind(|life| (life.pid, life.program) == (pid, program)) {
            Some(life) => life.add(ring),
            None => {
                self.count += 1;
                self.lives.push(Life::new(self.count, self.interval, pid, program, ring));
            }
        }
    }

    /// The programs that have ended. What they sent is all in view of the next round.
    pub fn note_endings(&mut self, recording: &mut Recording) {
        if now() >= self.next_check {
            self.next_check = Nanos(now().0 + CHECK_EVERY.0);
            self.lives.iter_mut().for_each(Life::note_ending);
            self.count_losses(recording);
        }
    }

    fn count_losses(&mut self, recording: &mut Recording) {
        self.loss_counters.retain_mut(|(ring, seen)| {
            let is_in_use = !ring.is_abandoned();
            let count = ring.header().dropped.load(Relaxed).max(*seen);
            recording.lose(Loss { heap_events: count - *seen, ..Loss::default() });
            *seen = count;
            is_in_use
        });
    }

    fn beat_if_due(&mut self) {
        if now() >= self.next_heartbeat {
            self.next_heartbeat = Nanos(now().0 + HEARTBEAT_EVERY.0);
            let counters = self.loss_counters.iter().map(|(ring, _)| ring);
            for ring in self.lives.iter().flat_map(Life::rings).chain(counters) {
                ring.header().heartbeat.fetch_add(1, Relaxed);
            }
        }
    }

    /// Takes the events up to `horizon`. Every ring that was posted by then has been admitted.
    pub fn round(&mut self, horizon: Nanos, recording: &mut Recording) -> Result<()> {
        self.backlog = 0;
        let mut index = 0;
        while let Some(life) = self.lives.get_mut(index) {
            self.backlog = self.backlog.max(life.read(horizon, recording)?);
            if life.has_ended {
                let life = self.lives.remove(index);
                let next_program = self.lives[index..].iter().find(|next| next.pid == life.pid);
                life.end(next_program.map(|next| Nanos(next.program as i64)), recording)?;
            } else {
                index += 1;
            }
            self.beat_if_due();
        }
        self.beat_if_due();
        Ok(())
    }

    pub fn flush(&mut self, recording: &mut Recording) -> Result<()> {
        self.lives.iter_mut().try_for_each(|life| life.write(true, recording))
    }

    pub fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        self.lives.iter_mut().for_each(|life| life.has_ended = true);
        self.round(now(), recording)?;
        self.count_losses(recording);
        if self.has_refused {
            return Ok(());
        }
        let programs = recording.processes.programs.iter();
        let is_starting =
            |pid, start: &Nanos| now().0 - start.0 < START_UP.0 && procfs::is_running(pid);
        let missed = programs.filter(|&(&pid, (_, start))| {
            self.reached.get(&pid) < Some(start) && !is_starting(pid, start)
        });
        let missed: BTreeSet<&str> = missed.map(|(_, (name, _))| &**name).collect();
        let Some(names) = Some(missed.into_iter().take(5).collect::<Vec<_>>().join(", "))
            .filter(|it| !it.is_empty())
        else {
            return Ok(());
        };
        recording.warn(format!(
            "no allocation was recorded in {names}: a program that is static or setuid, has lost LD_PRELOAD, is in \
             another network namespace or is recorded by another syscap cannot use the heap library"
        ))
    }
}
