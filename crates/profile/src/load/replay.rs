//! Turns collected events into a profile, by replaying them in time order.
//!
//! Three streams are merged by time: changes to processes, [lookups](Lookup), and samples. At equal
//! times they take effect in that order. Threads, functions, locations and stacks get their ids as the
//! replay first meets them, and views break ties by id, so the order shows in their output.

use std::iter::Peekable;

use syscap_capture::NodeId;
use syscap_format::{CounterValue, Nanos, Pid, Tid};
use syscap_symbols::SymbolDirs;

use super::embedded_symbols::EmbeddedSymbols;
use super::heap::HeapCollector;
use super::lookup::{Lookup, Resolved};
use super::prefix_cache::PrefixCache;
use super::processes::{ProcessChange, ProcessTracker};
use super::raw_samples::{RawSample, RawSamples};
use super::raw_stacks::{RawStackId, RawStacks};
use super::resolver::{ResolvedSymbols, Resolver};
use super::totals::TotalsCollector;
use super::unsampled::UnsampledCollector;
use super::waits::WaitCollector;
use crate::model::{
    CaptureInfo, Counter, Events, HeapSummary, Part, Profile, Sample, SampleKind, Stacks,
    TimeWindows,
};

/// All that a builder has collected. Its threads and stacks are not resolved yet.
#[derive(Default)]
pub struct RawProfile {
    pub info: CaptureInfo,
    pub symbols: EmbeddedSymbols,
    pub changes: Vec<ProcessChange>,
    pub stacks: RawStacks,
    pub samples: RawSamples,
    pub unsampled: UnsampledCollector,
    pub waits: WaitCollector,
    pub heap: HeapCollector,
    pub totals: TotalsCollector,
    pub events: Events,
    /// The index of the part in which the capture ends.
    pub last_part: usize,
}

impl RawProfile {
    /// Resolves all threads and stacks. If `output` is given, it receives the symbols that were used.
    pub fn resolve(
        mut self,
        symbol_dirs: &SymbolDirs,
        output: Option<&mut ResolvedSymbols>,
    ) -> Profile {
        self.changes.sort_by_key(|change| change.stamp.time);
        let raw_samples = self.samples.into_sorted();
        // Each time is copied beside its lookup, so that the sort follows no pointers.
        let mut lookups: Vec<(Nanos, &mut Lookup)> = self
            .waits
            .lookups()
            .chain(self.heap.lookups())
            .chain(self.totals.lookups())
            .chain(self.unsampled.lookups())
            .map(|lookup| (lookup.time, lookup))
            .collect();
        lookups.sort_by_key(|(time, _)| *time);

        let mut replay = Replay {
            changes: self.changes.iter().peekable(),
            tracker: ProcessTracker::new(&self.changes),
            resolver: Resolver::new(self.symbols, &self.info, symbol_dirs, output),
            raw_stacks: &self.stacks,
            stacks: Stacks::default(),
            prefixes: PrefixCache::new(self.stacks.count()),
            stack_cache: vec![None; self.stacks.count()],
        };
        let mut samples = replay.run(raw_samples, lookups, &self.info.parts);

        let Replay { tracker, mut resolver, mut stacks, .. } = replay;
        let (processes, threads) = tracker.finish();
        self.unsampled.finish(&mut samples, &mut stacks, &mut resolver.code);
        let totals = self.totals.finish(&mut stacks, &mut resolver.code);
        let (waits, scheduling) = self.waits.finish(&mut stacks, &mut resolver.code);
        let heap = self.heap.finish(&mut stacks, &mut resolver);
        let code = resolver.into_code();
        // The summary of the heap needs memory too.
        drop(self.stacks);
        let mut profile = Profile {
            info: self.info,
            code,
            stacks,
            processes,
            threads,
            samples,
            waits,
            scheduling,
            heap,
            totals,
            events: self.events,
            symbol_dirs: symbol_dirs.clone(),
        };
        summarize_heap(&mut profile);
        profile
    }
}

struct Replay<'a, 'r> {
    /// The changes that have not been applied yet, in time order.
    changes: Peekable<std::slice::Iter<'a, ProcessChange>>,
    tracker: ProcessTracker,
    resolver: Resolver<'r>,
    raw_stacks: &'a RawStacks,
    stacks: Stacks,
    prefixes: PrefixCache,
    /// The latest resolution of each raw stack.
    stack_cache: Vec<Option<CachedStack>>,
}

#[derive(Clone, Copy)]
struct CachedStack {
    /// The version of the process's mappings for which `stack` is right.
    version: u32,
    stack: NodeId,
}

impl Replay<'_, '_> {
    /// Answers the lookups, and returns the resolved samples. Both must be in time order.
    fn run(
        &mut self,
        raw_samples: Vec<RawSample>,
        lookups: Vec<(Nanos, &mut Lookup)>,
        parts: &[Part],
    ) -> Vec<Sample> {
        let periods: Vec<_> = parts.iter().map(sample_period).collect();
        let mut lookups = lookups.into_iter().peekable();
        let mut samples = Vec::with_capacity(raw_samples.len());
        for RawSample { time, pid, tid, stack: raw_stack, count } in raw_samples {
            while let Some((_, lookup)) = lookups.next_if(|(due, _)| *due <= time) {
                self.answer(lookup);
            }
            let Resolved { thread, stack } = self.resolve_at(time, pid, tid, Some(raw_stack));
            let scope = self.raw_stacks.scope(raw_stack);
            let (kind, micros) = if scope.is_program_sample {
                (SampleKind::Program, 0)
            } else {
                periods[scope.part]
            };
            samples.push(Sample { time, thread, stack, micros, count, kind });
        }
        for (_, lookup) in lookups {
            self.answer(lookup);
        }
        self.apply_changes_until(Nanos(i64::MAX));
        samples
    }

    fn answer(&mut self, lookup: &mut Lookup) {
        lookup.resolved = self.resolve_at(lookup.time, lookup.pid, lookup.tid, lookup.raw_stack);
    }

    /// `time` must not be earlier than in the previous call.
    #[inline]
    fn resolve_at(
        &mut self,
        time: Nanos,
        pid: Pid,
        tid: Tid,
        raw_stack: Option<RawStackId>,
    ) -> Resolved {
        self.apply_changes_until(time);
        let (thread, version) = self.tracker.thread_and_version(pid, tid);
        let Some(id) = raw_stack else { return Resolved { thread, stack: NodeId::ROOT } };
        let cached = &mut self.stack_cache[id.0 as usize];
        if let Some(cached) = cached
            && cached.version == version
        {
            return Resolved { thread, stack: cached.stack };
        }
        let stack = self.tracker.resolve_stack(
            self.raw_stacks.scope(id),
            self.raw_stacks.words(id),
            &mut self.resolver,
            &mut self.stacks,
            &mut self.prefixes,
        );
        *cached = Some(CachedStack { version, stack });
        Resolved { thread, stack }
    }

    #[inline]
    fn apply_changes_until(&mut self, time: Nanos) {
        while let Some(change) = self.changes.next_if(|change| change.stamp.time <= time) {
            self.tracker.apply(change);
        }
    }
}

/// The kind of a part's samples, and the microseconds that each stands for.
fn sample_period(part: &Part) -> (SampleKind, u32) {
    match part.wall_nanos_per_sample() {
        Some(nanos) => (SampleKind::Wall, (nanos / 1_000) as u32),
        None => (SampleKind::Event, part.cpu_micros_per_sample().unwrap_or(0) as u32),
    }
}

/// Sums all allocations, and adds the heap's size as a counter, beside the resident size.
fn summarize_heap(profile: &mut Profile) {
    let duration = profile.info.duration_nanos();
    let summary = HeapSummary::new(&profile.heap, |_| true, &TimeWindows::unbounded(), duration);
    if summary.is_damaged {
        profile.info.warn("some allocations are damaged, and were skipped".into());
    }
    // A program that reports allocations itself may report only some, so their sum is not its heap.
    let has_whole_heap =
        profile.info.recordings().all(|recording| recording.heap_interval.is_some());
    if has_whole_heap && !summary.sizes.is_empty() {
        let sizes = summary.sizes.iter();
        let counter = Counter {
            pid: Pid::NONE,
            category: "Process".into(),
            name: "Heap".into(),
            description: "Bytes that are allocated and not freed".into(),
            initial_value: CounterValue::Int(0),
            values: sizes
                .map(|&(time, bytes)| (time, CounterValue::Int(bytes as i64).into()))
                .collect(),
        };
        profile.events.counters.insert(0, counter);
    }
    profile.heap.summary = summary;
}
