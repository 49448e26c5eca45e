//! The source of allocations, which reads the rings of the preloaded heap library.

mod builder;
mod process_heap;
mod stream;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use process_heap::ProcessHeap;
use syscap_base::clock::now;
use syscap_base::procfs;
use syscap_capture::metadata::Loss;
use syscap_format::{Nanos, Pid};
use syscap_rt::heap::{INTERVAL_VARIABLE, RECORDER_VARIABLE};
use syscap_rt::ring::Header;

use crate::client_rings::listener::{RingSource, Route};
use crate::client_rings::ring::ClientRing;
use crate::context::SourceContext;
use crate::preload;
use crate::source::Source;

const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// If a ring held more than this in the last round, the next round starts at once.
const URGENT_BACKLOG_BYTES: usize = 2 << 20;
/// How often the source checks whether programs have ended.
const END_CHECK_INTERVAL: Nanos = Nanos(20_000_000);
/// How often the rings' heartbeats change. A program waits for room only while they do.
const HEARTBEAT_INTERVAL: Nanos = Nanos(100_000_000);
/// How long a program may take to load the library.
const LOAD_TIMEOUT: Nanos = Nanos(100_000_000);
const MAX_PROGRAMS_IN_WARNING: usize = 5;

pub struct HeapSource {
    library: PathBuf,
    interval: u64,
    /// The address to which the library sends its rings.
    listener_address: String,
    /// The heaps of the programs that are running, oldest first.
    heaps: Vec<ProcessHeap>,
    last_heap_id: u64,
    loss_counters: Vec<LossCounter>,
    /// For each process that has loaded the library, when its latest program did so.
    load_times: HashMap<Pid, Nanos>,
    /// Whether the listener has refused a ring, whose program is then unknown to this source.
    has_refused_ring: bool,
    /// The time up to which the current round reads, once all posted rings have been accepted.
    horizon: Option<Nanos>,
    next_heartbeat: Nanos,
    next_end_check: Nanos,
    /// The number of bytes that the fullest ring held in the last round.
    backlog: usize,
}

/// A ring whose header counts the events that a program has lost.
struct LossCounter {
    ring: ClientRing,
    reported: u64,
}

impl HeapSource {
    /// Puts the library where programs can load it.
    pub fn install(interval: u64, listener_address: String) -> Result<Self> {
        Ok(Self {
            library: preload::install(&preload::HEAP)?,
            interval,
            listener_address,
            heaps: Vec::new(),
            last_heap_id: 0,
            loss_counters: Vec::new(),
            load_times: HashMap::default(),
            has_refused_ring: false,
            horizon: None,
            next_heartbeat: Nanos(0),
            next_end_check: Nanos(0),
            backlog: 0,
        })
    }

    /// Reads the records up to `horizon`. Every ring that was posted by then must have been added.
    fn read_until(&mut self, horizon: Nanos, context: &mut SourceContext) -> Result<()> {
        self.backlog = 0;
        let mut index = 0;
        while let Some(heap) = self.heaps.get_mut(index) {
            self.backlog = self.backlog.max(heap.read_until(horizon, context)?);
            if heap.has_ended {
                let heap = self.heaps.remove(index);
                let successor = self.heaps[index..].iter().find(|next| next.pid == heap.pid);
                heap.end(successor.map(|next| next.load_time), context)?;
            } else {
                index += 1;
            }
            self.send_heartbeat_if_due();
        }
        self.send_heartbeat_if_due();
        Ok(())
    }

    fn count_losses(&mut self, context: &mut SourceContext) {
        self.loss_counters.retain_mut(|LossCounter { ring, reported }| {
            let is_in_use = !ring.is_abandoned();
            let count = ring.header().dropped.load(Relaxed).max(*reported);
            context.count_loss(Loss { heap_events: count - *reported, ..Loss::default() });
            *reported = count;
            is_in_use
        });
    }

    fn send_heartbeat_if_due(&mut self) {
        if now() >= self.next_heartbeat {
            self.next_heartbeat = Nanos(now().0 + HEARTBEAT_INTERVAL.0);
            let loss_rings = self.loss_counters.iter().map(|counter| &counter.ring);
            for ring in self.heaps.iter().flat_map(ProcessHeap::rings).chain(loss_rings) {
                ring.header().heartbeat.fetch_add(1, Relaxed);
            }
        }
    }

    fn warn_about_unseen_memory(&self, context: &mut SourceContext) -> Result<()> {
        if let Some(name) = context.processes().first_go_module() {
            context.warn(format!(
                "{name} is written in Go, whose own heap is not recorded; write Go's heap profile \
                 with runtime/pprof, and open that with `syscap report`"
            ))?;
        }
        if self.has_refused_ring { Ok(()) } else { self.warn_about_missed_programs(context) }
    }

    /// Warns about the programs that never loaded the library.
    fn warn_about_missed_programs(&self, context: &mut SourceContext) -> Result<()> {
        let mut missed = BTreeSet::new();
        for (&pid, exec) in context.processes().last_execs() {
            let has_loaded = self.load_times.get(&pid).is_some_and(|&time| time >= exec.time);
            let is_starting = || now().0 - exec.time.0 < LOAD_TIMEOUT.0 && procfs::is_running(pid);
            if !has_loaded && !is_starting() {
                missed.insert(exec.name.as_str());
            }
        }
        let names = missed.into_iter().take(MAX_PROGRAMS_IN_WARNING).collect::<Vec<_>>().join(", ");
        if names.is_empty() {
            return Ok(());
        }
        context.warn(format!(
            "no allocation was recorded in {names}: a program that is static or setuid, has lost \
             LD_PRELOAD, is in another network namespace or is recorded by another syscap \
             cannot use the heap library"
        ))
    }
}

impl Source for HeapSource {
    fn start(&mut self, context: &mut SourceContext) -> Result<()> {
        context.processes_mut().keep_history();
        Ok(())
    }

    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        // The library must come before any allocator that the user preloads.
        preload::add_to_command(command, &self.library, true);
        command.env(OsStr::from_bytes(INTERVAL_VARIABLE.to_bytes()), self.interval.to_string());
        command.env(OsStr::from_bytes(RECORDER_VARIABLE.to_bytes()), &self.listener_address);
        Ok(())
    }

    fn poll_timeout(&self) -> Option<Duration> {
        Some(if self.backlog > URGENT_BACKLOG_BYTES { Duration::ZERO } else { POLL_INTERVAL })
    }

    /// Only chooses the horizon. The rings are read in [`RingSource::after_accept`], because a free
    /// may match an allocation in a ring that has not been accepted yet.
    fn drain(&mut self, context: &mut SourceContext) -> Result<()> {
        // Ends are checked first, so that this round sees everything that those programs sent.
        if now() >= self.next_end_check {
            self.next_end_check = Nanos(now().0 + END_CHECK_INTERVAL.0);
            for heap in &mut self.heaps {
                heap.check_for_end();
            }
            self.count_losses(context);
        }
        self.horizon = Some(now());
        Ok(())
    }

    fn flush(&mut self, context: &mut SourceContext) -> Result<()> {
        for heap in &mut self.heaps {
            heap.flush(context)?;
        }
        Ok(())
    }

    fn end_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        for heap in &mut self.heaps {
            heap.end_segment(context)?;
        }
        self.warn_about_unseen_memory(context)
    }

    fn begin_segment(&mut self, context: &mut SourceContext) -> Result<()> {
        self.load_times
            .retain(|&pid, _| context.processes().get(pid).is_some() || procfs::is_running(pid));
        for heap in &mut self.heaps {
            heap.begin_segment(context)?;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut SourceContext) -> Result<()> {
        for heap in &mut self.heaps {
            heap.has_ended = true;
        }
        self.read_until(now(), context)?;
        self.count_losses(context);
        self.warn_about_unseen_memory(context)
    }
}

impl RingSource for HeapSource {
    fn route(&self) -> Route {
        Route::Heap
    }

    fn add_ring(&mut self, ring: ClientRing, pid: Option<Pid>) {
        let Some(pid) = pid else { return };
        let load_time = Nanos(ring.header().program_id.load(Relaxed) as i64);
        self.load_times.insert(pid, load_time);
        if ring.header().protocol.load(Relaxed) == Header::HEAP_LOSSES {
            self.loss_counters.push(LossCounter { ring, reported: 0 });
            return;
        }
        match self.heaps.iter_mut().rfind(|heap| heap.pid == pid && heap.load_time == load_time) {
            Some(heap) => heap.add_ring(ring),
            None => {
                self.last_heap_id += 1;
                let heap = ProcessHeap::new(self.last_heap_id, self.interval, pid, load_time, ring);
                self.heaps.push(heap);
            }
        }
    }

    fn needs_all_rings(&self) -> bool {
        self.horizon.is_some()
    }

    fn after_accept(&mut self, _: &HashSet<Pid>, context: &mut SourceContext) -> Result<()> {
        match self.horizon.take() {
            Some(horizon) => self.read_until(horizon, context),
            None => Ok(()),
        }
    }

    fn note_library_loaded(&mut self, pid: Pid) {
        self.load_times.insert(pid, now());
    }

    fn note_refused_ring(&mut self) {
        self.has_refused_ring = true;
    }
}
