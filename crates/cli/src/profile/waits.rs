//! The time that threads spent off the CPU.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use syscap_format::{Nanos, Pid, Stamp, Tid};

use super::raw_stacks::RawStacks;
use super::resolve::Resolver;
use super::{NodeId, Profile, Stacks, ThreadId};
use crate::capture::waits::{self, Cause};

/// Stands for the frames of a wait that ended before the recorder looked.
pub const NOT_CAUGHT: &str = "[stack not caught]";
pub const NOT_SAMPLED: &str = "[not sampled]";

#[derive(Clone)]
pub struct Wait {
    pub span: Range<Nanos>,
    pub thread: ThreadId,
    /// It ends in a frame for the cause.
    pub stack: NodeId,
    pub cause: Cause,
    /// How many waits start in it.
    pub count: u32,
    pub is_caught: bool,
    /// An index into the profile's wakers.
    pub waker: Option<u32>,
}

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

/// Gathers waits while a capture is scanned.
#[derive(Default)]
pub struct Gatherer {
    /// Each with its process. Its stack is an index into `stacks`, and its waker into `wakers`.
    waits: Vec<(Pid, waits::Wait)>,
    /// A raw stack, and the kernel's functions inside it.
    stacks: Set<(u32, Vec<Arc<str>>)>,
    wakers: Set<Arc<str>>,
}

impl Gatherer {
    /// `None` if the file is damaged.
    pub fn add(&mut self, part: usize, pid: Pid, bytes: &[u8], raw: &mut RawStacks) -> Option<()> {
        let file: waits::Waits = serde_json::from_slice(bytes).ok()?;
        let stacks = file.stacks.iter().map(|stack| {
            let user = stack
                .user
                .iter()
                .copied()
                .chain(stack.is_cut.then_some(syscap_rt::event::TRUNCATED));
            self.stacks.insert_full((raw.intern(pid, part, false, user), stack.kernel.clone())).0
                as u32
        });
        let stacks: Vec<u32> = stacks.collect();
        let wakers: Vec<u32> =
            file.wakers.into_iter().map(|name| self.wakers.insert_full(name).0 as u32).collect();
        let renumber = |index: Option<u32>, new: &[u32]| {
            index.map_or(Some(None), |it| new.get(it as usize).copied().map(Some))
        };
        for mut wait in file.waits {
            (wait.5, wait.6) = (renumber(wait.5, &stacks)?, renumber(wait.6, &wakers)?);
            self.waits.push((pid, wait));
        }
        Some(())
    }

    /// Each wait's process, thread and raw stack, with a time at which to look those up.
    pub fn waits(&self) -> impl Iterator<Item = (Stamp, Tid, Option<u32>)> {
        self.waits.iter().map(|&(pid, (tid, start, len, _, _, stack, _))| {
            // By its end, all that was found out while it lasted is in the capture.
            let end = Nanos(start.saturating_add_unsigned(len));
            (Stamp::new(end, pid), Tid(tid), stack.map(|stack| self.stacks[stack as usize].0))
        })
    }

    /// `found` has the thread and the user's stack of each of [`waits`](Self::waits). Returns the wakers too.
    pub fn finish(
        self,
        found: Vec<(ThreadId, NodeId)>,
        stacks: &mut Stacks,
        resolver: &mut Resolver<'_>,
    ) -> (Vec<Wait>, Vec<Arc<str>>) {
        let mut leaves = HashMap::default();
        let waits = self.waits.into_iter().zip(found).map(
            |((_, (_, start, len, count, cause, raw, waker)), (thread, user))| {
                let stack = *leaves.entry((user, raw, cause)).or_insert_with(|| {
                    let mut frames = match raw {
                        _ if cause == Cause::Unsampled => vec![resolver.marker(NOT_SAMPLED)],
                        Some(raw) => self.stacks[raw as usize]
                            .1
                            .iter()
                            .rev()
                            .map(|name| resolver.kernel_function(name.clone()))
                            .collect(),
                        None => vec![resolver.marker(NOT_CAUGHT)],
                    };
                    frames.push(resolver.marker(&format!("[{}]", cause.words())));
                    frames
                        .iter()
                        .flat_map(|frames| frames.iter())
                        .fold(user, |caller, &frame| stacks.child(caller, frame))
                });
                let span = Nanos(start)..Nanos(start.saturating_add_unsigned(len.min(1 << 56)));
                Wait { span, thread, stack, cause, count, is_caught: raw.is_some(), waker }
            },
        );
        (waits.collect(), self.wakers.into_iter().collect())
    }
}

impl Wait {
    pub fn nanos(&self) -> u64 {
        self.span.end.0.abs_diff(self.span.start.0)
    }
}

/// How one thread's time divides, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct ThreadTime {
    pub running: u64,
    pub waiting: u64,
    /// Whether it ran under 1% of the time, and did nine tenths of its waiting in one place. The
    /// first thread of a process never is.
    pub is_idle: bool,
}

impl Profile {
    /// In the order of the threads.
    pub fn thread_times(&self) -> Vec<ThreadTime> {
        let mut times = vec![ThreadTime::default(); self.threads.len()];
        for sample in &self.samples {
            let running = &mut times[sample.thread.0 as usize].running;
            *running = running.saturating_add(sample.cpu().saturating_mul(1_000));
        }
        let mut places = HashMap::<(ThreadId, NodeId), u64>::default();
        for wait in &self.waits {
            let time = &mut times[wait.thread.0 as usize];
            let sum =
                if wait.cause == Cause::Unsampled { &mut time.running } else { &mut time.waiting };
            *sum = sum.saturating_add(wait.nanos());
            let place = places.entry((wait.thread, wait.stack)).or_default();
            *place = place.saturating_add(wait.nanos());
        }
        for ((id, _), nanos) in places {
            let (time, thread) = (&mut times[id.0 as usize], self.thread(id));
            let is_first = thread.tid == self.process(thread.process).pid.into();
            time.is_idle |=
                !is_first && time.running < time.waiting / 99 && nanos >= time.waiting / 10 * 9;
        }
        times
    }
}
