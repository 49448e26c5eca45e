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
use syscap_rt::heap::INTERVAL;

use super::ring::Ring;
use crate::record::{Recording, now, preload, procfs};

/// How often it asks whether programs have ended.
const CHECK_EVERY: Nanos = Nanos(20_000_000);
/// How long a program may take to load the library.
const START_UP: Nanos = Nanos(100_000_000);

pub struct Heap {
    library: PathBuf,
    interval: u64,
    /// Oldest first.
    lives: Vec<Life>,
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
            count: 0,
            reached: HashMap::default(),
            next_check: Nanos(0),
            backlog: 0,
        })
    }

    pub fn prepare(&self, command: &mut Command) {
        // It must come before an allocator that the user preloads.
        preload::add(command, &self.library, true);
        command.env(OsStr::from_bytes(INTERVAL.to_bytes()), self.interval.to_string());
    }

    pub fn patience(&self) -> Duration {
        Duration::from_millis(if self.backlog > 2 << 20 { 0 } else { 4 })
    }

    pub fn admit(&mut self, ring: Ring, pid: Pid) {
        let program = ring.header().program.load(Relaxed);
        self.reached.insert(pid, Nanos(program as i64));
        match self.lives.iter_mut().rfind(|life| (life.pid, life.program) == (pid, program)) {
            Some(life) => life.add(ring),
            None => {
                self.count += 1;
                self.lives.push(Life::new(self.count, self.interval, pid, program, ring));
            }
        }
    }

    /// The programs that have ended. What they sent is all in view of the next round.
    pub fn note_endings(&mut self) {
        if now() >= self.next_check {
            self.next_check = Nanos(now().0 + CHECK_EVERY.0);
            self.lives.iter_mut().for_each(Life::note_ending);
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
        }
        Ok(())
    }

    pub fn flush(&mut self, recording: &mut Recording) -> Result<()> {
        self.lives.iter_mut().try_for_each(|life| life.write(true, recording))
    }

    pub fn finish(&mut self, recording: &mut Recording) -> Result<()> {
        self.lives.iter_mut().for_each(|life| life.has_ended = true);
        self.round(now(), recording)?;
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
            "no allocation was recorded in {names}: a program that is static, setuid or not built on glibc, or that \
             has lost LD_PRELOAD or is in another network namespace, cannot use the heap library"
        ))
    }
}
