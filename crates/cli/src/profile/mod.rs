//! The one model behind every view.
//!
//! Loading is two steps. [`scan`] streams a capture once, and keeps each distinct stack of raw
//! addresses once. [`timeline`] then replays forks, execs and maps in time order, so that each
//! sample is [resolved](resolve) against what its process had mapped at that moment.

mod code;
mod events;
mod facts;
mod filter;
mod heap;
mod local;
mod metric;
mod numbering;
mod raw_stacks;
mod resolve;
mod samples;
mod scan;
mod select;
mod timed;
mod timeline;
mod totals;
mod tree;
mod trust;
mod waits;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use code::{Code, Function, FunctionId, Kind, LocationId};
pub use events::{Counter, Events, Log, Mark, Sender};
pub use facts::Facts;
pub use filter::{Filter, ThreadFilter, Windows};
pub use heap::{Heap, Tally};
pub use metric::{Metric, Source, Unit};
pub use resolve::Found;
pub use select::{Branch, Calls, Selection};
use syscap_format::{CounterValue, Nanos, Pid, Tid};
pub use timed::Timed;
pub use tree::{NodeId, Tree};
pub use trust::Trust;
pub use waits::{NOT_CAUGHT, ThreadTime, Wait};

use crate::capture::overlap::Extent;
use crate::capture::{Input, arguments};
use crate::symbols::SymbolDirs;

/// Stacks, sharing their outer frames. A stack is the node of its leaf.
pub type Stacks = Tree<LocationId>;

pub struct Profile {
    pub facts: Facts,
    pub code: Code,
    pub stacks: Stacks,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// In time order.
    pub samples: Vec<Sample>,
    pub waits: Vec<Wait>,
    /// The names of what woke threads.
    pub wakers: Vec<Arc<str>>,
    pub heap: Heap,
    pub totals: Vec<totals::Total>,
    pub events: Events,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// One life of a process id, through any number of execs.
pub struct Process {
    pub pid: Pid,
    pub parent: Option<ProcessId>,
    /// Those of its last program.
    pub name: Arc<str>,
    pub command_line: Arc<str>,
    /// `None` if that was outside the recording.
    pub start: Option<Nanos>,
    pub end: Option<Nanos>,
    /// Whether anything but its fork tells of it. Sysprof writes forks for threads too.
    pub is_evident: bool,
}

/// A thread, for as long as its process runs one program.
pub struct Thread {
    pub process: ProcessId,
    pub tid: Tid,
    /// Its last name.
    pub name: Arc<str>,
    pub program: Arc<str>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Nanos,
    pub thread: ThreadId,
    pub stack: NodeId,
    /// The time that each stands for; 0 where that is not known.
    pub micros: u32,
    /// How many of the capture's samples it is. See [`Profile::load_sums`].
    pub count: u32,
    pub kind: SampleKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampleKind {
    /// Of CPU time, or of another event.
    Event,
    /// Of real time.
    Wall,
    /// A program took it of itself, beside a recorder's sampler.
    Own,
    /// No sample, but CPU time that the kernel counted for a thread that has ended.
    Unsampled,
}

impl Sample {
    pub fn all_micros(&self) -> u64 {
        u64::from(self.micros) * u64::from(self.count.max(1))
    }

    /// The CPU time that was sampled, in microseconds.
    pub fn cpu(&self) -> u64 {
        if self.kind == SampleKind::Event { self.all_micros() } else { 0 }
    }
}

impl Profile {
    pub fn extent(&self) -> Extent {
        let mut extent = Extent::default();
        for sample in &self.samples {
            let process = self.threads[sample.thread.0 as usize].process;
            extent.add(self.processes[process.0 as usize].pid, sample.time);
        }
        extent
    }

    pub fn load(input: &Input, dirs: &SymbolDirs) -> Result<Self> {
        Ok(timeline::replay(scan_input(input, false)?, dirs, None).with_heap_summed())
    }

    /// For questions that are not about time. Equal samples may become one, so that memory follows
    /// the distinct stacks.
    pub fn load_sums(input: &Input, dirs: &SymbolDirs) -> Result<Self> {
        let scan = scan_input(input, input.can_rewind())?;
        if scan.samples.is_spoilt {
            drop(scan);
            input.rewind()?;
            return Self::load(input, dirs);
        }
        Ok(timeline::replay(scan, dirs, None).with_heap_summed())
    }

    /// Also gives the names that it found, for a capture to embed.
    pub fn load_with_names(input: &Input, dirs: &SymbolDirs) -> Result<(Self, Found)> {
        let scan = scan_input(input, false)?;
        let mut found = Found { last_part: scan.last_part, ..Found::default() };
        Ok((timeline::replay(scan, dirs, Some(&mut found)).with_heap_summed(), found))
    }

    /// The heap's size becomes a counter, beside the resident size.
    fn with_heap_summed(mut self) -> Self {
        let windows = Windows::new(&self, &Filter::default());
        self.heap.whole = Tally::of(&self.heap, |_| true, &windows, self.facts.duration_nanos());
        if self.heap.whole.is_damaged {
            self.facts.warn("some allocations are damaged, and were passed over".into());
        }
        let values: Vec<_> = self
            .heap
            .whole
            .sizes
            .iter()
            .map(|&(time, bytes)| (time, CounterValue::Int(bytes as i64).into()))
            .collect();
        // A program that reports allocations itself may report only some.
        let is_whole = self.facts.recordings().all(|it| it.heap_interval.is_some());
        if !values.is_empty() && is_whole {
            let [category, name, description] =
                ["Process", "Heap", "Bytes that are allocated and not freed"].map(String::from);
            self.events.counters.insert(
                0,
                Counter {
                    pid: Pid::NONE,
                    category,
                    name,
                    description,
                    first: CounterValue::Int(0),
                    values,
                },
            );
        }
        self
    }

    /// Removes the arguments from every command line, including those that titles are made of.
    pub fn remove_arguments(&mut self) {
        for recording in self.facts.parts.iter_mut().filter_map(|part| part.recording.as_mut()) {
            recording.target = arguments::target_of(recording);
        }
        for process in &mut self.processes {
            process.command_line = arguments::program_of(&process.command_line).into();
            process.name = arguments::without_options(&process.name).into();
        }
        let thread_names = self.threads.iter_mut().flat_map(|it| [&mut it.name, &mut it.program]);
        for name in thread_names.chain(&mut self.wakers) {
            *name = arguments::without_options(name).into();
        }
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    pub fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.0 as usize]
    }
}

impl Facts {
    /// Costs less than a whole profile, since nothing is resolved.
    pub fn load(input: &Input) -> Result<Self> {
        Ok(scan_input(input, true)?.facts)
    }
}

fn scan_input(input: &Input, sums: bool) -> Result<scan::Scan> {
    scan::scan(&mut input.reader()?, sums).with_context(|| input.cannot_read())
}
