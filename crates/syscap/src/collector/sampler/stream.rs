//! One thread's samples, and what the recorder needs to make sense of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use syscap_rt::agent::{self, DEEPEST, note};
use syscap_rt::event::{self, Origin};
use syscap_rt::label::{self, Label};
use syscap_rt::ring::Header;
use syscap_rt::unwind::Registers;

use crate::collector::ring::Ring;
use crate::collector::stack::{Atlas, Caller, LoadedCode, Walker};
use crate::collector::{labels, link, local, now, process};

/// Several seconds of usual stacks. Each thread takes twice this of address space.
const RING: u32 = 256 << 10;
const LONGEST_NOTE: usize = 60_000;
/// After a ring could not be made, so many periods pass before the next try.
const RETRY_PERIODS: u64 = 64;

/// The periods that fell while their threads were paused.
pub static PAUSED_PERIODS: AtomicU64 = AtomicU64::new(0);

/// Who reads the samples.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The recorder that preloaded the sampler.
    Agent,
    /// The recorder, which has a sampler of its own.
    Recorder,
    /// A thread of this process.
    Local,
}

/// Where samples go, and what their stacks hold.
#[derive(Clone, Copy)]
pub struct Plan {
    pub route: Route,
    pub has_native: bool,
    pub has_labels: bool,
}

impl Plan {
    pub const AGENT: Self = Self { route: Route::Agent, has_native: true, has_labels: false };
}

pub struct Stream {
    pub plan: Plan,
    /// Made at the first need, since most threads of some programs are never sampled.
    ring: Option<(Ring, Origin)>,
    /// Periods that were lost for want of a ring, and the count at which to try for one again.
    unsent: (u64, u64),
    walker: Walker,
    name: [u8; 16],
    atlas: Atlas,
    /// Addresses of labels that the ring has named.
    labels: [u64; 256],
}

impl Stream {
    pub const fn new(plan: Plan) -> Self {
        Self {
            plan,
            labels: [0; 256],
            ring: None,
            unsent: (0, 0),
            walker: Walker::new(),
            name: [0; 16],
            atlas: Atlas::EMPTY,
        }
    }

    /// Tells of a new process or program, with a note of `kind`.
    pub fn introduce<'a>(
        &mut self,
        kind: u8,
        parent: i32,
        time: i64,
        arguments: impl Iterator<Item = &'a [u8]>,
    ) {
        let (name, mut digits) = (thread_name(), [0; 12]);
        let len = crate::text::format_into(&mut digits, format_args!("{parent}"));
        let arguments = arguments.map(|argument| -> &[u8] { argument });
        self.note(kind, time, [&digits[..len], until_nul(&name)].into_iter().chain(arguments));
    }

    pub fn stopped(&mut self, reason: &str) {
        self.note(note::STOPPED, now(), [until_nul(&thread_name()), reason.as_bytes()].into_iter());
    }

    /// Sends the interrupted thread's stack. It needs many pages of stack itself.
    pub fn sample(&mut self, registers: Registers, periods: u32) {
        let labels = labels::of_this_thread();
        if labels.is_some_and(|labels| labels.pauses.load(Relaxed) > 0) {
            PAUSED_PERIODS.fetch_add(periods.into(), Relaxed);
            return;
        }
        let (time, caller, name) = (now(), Caller::interrupted(registers), thread_name());
        if name != self.name && self.note(note::THREAD, time, [until_nul(&name)].into_iter()) {
            self.name = name;
        }
        let is_sent = self.ring().is_some()
            && match labels.filter(|labels| self.plan.has_labels && labels.depth.load(Relaxed) > 0)
            {
                Some(labels) => self.sample_labels(&caller, labels, time, periods),
                None if self.plan.has_native => self.sample_native(&caller, time, periods),
                None => self.send_stack([agent::NO_LABEL].into_iter(), 1, time, periods),
            };
        match &self.ring {
            _ if is_sent => {}
            Some((ring, _)) => _ = ring.header().dropped.fetch_add(periods.into(), Relaxed),
            None => self.unsent.0 += u64::from(periods),
        }
    }

    #[inline(never)]
    fn sample_native(&mut self, caller: &Caller, time: i64, periods: u32) -> bool {
        let mut stack = [0; DEEPEST + 1];
        let depth = self.walker.walk_into(caller, &mut stack, true, |_, _| {});
        self.name_mappings(&stack[..depth], time)
            && self.send_stack(stack.iter().copied(), depth, time, periods)
    }

    #[inline(never)]
    fn sample_labels(
        &mut self,
        caller: &Caller,
        stack: &label::Stack,
        time: i64,
        periods: u32,
    ) -> bool {
        let (mut native, mut sps, mut depth) = ([0; DEEPEST + 1], [0; DEEPEST], 0);
        if self.plan.has_native {
            depth = self.walker.walk_into(caller, &mut native, true, |index, sp| sps[index] = sp);
        }
        let native = &native[..depth];
        let sps = &sps[..native
            .iter()
            .take_while(|&&address| address != event::TRUNCATED)
            .count()
            .min(DEEPEST)];

        let (mut labels, mut count) = ([(0, 0); label::CAPACITY + 1], 1);
        // SAFETY: this is the handler that interrupted the stack's thread.
        for (label, sp) in unsafe { stack.labels() }.take(label::CAPACITY) {
            let Some(address) = self.name_label(&label, time) else { return false };
            labels[count] = (address, sp);
            count += 1;
        }
        labels[0] = (agent::MORE_LABELS, labels[1].1);
        let labels = &labels[usize::from(!stack.overflows())..count];
        self.name_mappings(native, time)
            && self.send_stack(
                label::weave(native, sps, labels),
                depth + labels.len(),
                time,
                periods,
            )
    }

    fn send_stack(
        &mut self,
        stack: impl Iterator<Item = u64>,
        depth: usize,
        time: i64,
        periods: u32,
    ) -> bool {
        self.send(event::THREAD_STACK + 8 * depth, time, |room, origin| {
            for (index, address) in stack.take(depth).enumerate() {
                event::put(room, event::THREAD_STACK + 8 * index, &address.to_ne_bytes());
            }
            let len = event::thread_stack(room, origin, None, depth);
            agent::set_weight(room, periods.try_into().unwrap_or(u16::MAX));
            Some(len)
        })
    }

    /// Returns its address, or `None` if the ring has no room.
    fn name_label(&mut self, label: &Label<'_>, time: i64) -> Option<u64> {
        let address = label.address();
        let place = address as usize % self.labels.len();
        if self.labels[place] != address {
            self.send(agent::NAME + label::LONGEST_NAME + 8, time, |room, origin| {
                let len =
                    label.write_name(&mut room[agent::NAME..agent::NAME + label::LONGEST_NAME]);
                Some(agent::name(room, origin, address, len))
            })
            .then_some(())?;
            self.labels[place] = address;
        }
        Some(address)
    }

    /// Ends the ring, and readies the stream for another thread.
    pub fn close(&mut self) {
        if let Some((ring, origin)) = &mut self.ring {
            ring.send(event::HEADER, |room| {
                Some(event::end(room, Origin { time: now(), ..*origin }))
            });
        }
        if self.plan.route == Route::Local && self.ring.is_none() {
            local::UNSENT_PERIODS.fetch_add(self.unsent.0, Relaxed);
        }
        *self = Self::new(self.plan);
    }

    /// False if the ring has no room.
    fn name_mappings(&mut self, stack: &[u64], time: i64) -> bool {
        let (code, mut last) = (LoadedCode::default(), 0..0);
        let Some((ring, origin)) = &mut self.ring else { return false };
        let mut instructions =
            stack.iter().enumerate().filter(|(_, address)| **address != event::TRUNCATED);
        instructions.all(|(depth, address)| {
            let address = address.wrapping_sub(u64::from(depth > 0));
            last.contains(&address) || {
                let named = self.atlas.name(&code, address, |write| {
                    ring.send(Atlas::ROOM, |room| Some(write(room, Origin { time, ..*origin })))
                });
                named.map(|named| last = named).is_some()
            }
        })
    }

    fn note<'a>(&mut self, kind: u8, time: i64, words: impl Iterator<Item = &'a [u8]>) -> bool {
        self.send(agent::NOTE + LONGEST_NOTE + 8, time, |room, origin| {
            let words =
                words.flat_map(|word| [note::SEPARATOR].into_iter().chain(word.iter().copied()));
            let places = room[agent::NOTE..].iter_mut().take(LONGEST_NOTE);
            let len = places
                .zip([kind].into_iter().chain(words))
                .map(|(place, byte)| *place = byte)
                .count();
            Some(agent::note(room, origin, len))
        })
    }

    fn send(
        &mut self,
        most: usize,
        time: i64,
        write: impl FnOnce(&mut [u8], Origin) -> Option<usize>,
    ) -> bool {
        self.ring().is_some_and(|(ring, origin)| {
            ring.send(most, |room| write(room, Origin { time, ..*origin }))
        })
    }

    fn ring(&mut self) -> Option<&mut (Ring, Origin)> {
        let (lost, next_try) = self.unsent;
        if self.ring.is_none() && lost >= next_try {
            self.unsent.1 = lost + RETRY_PERIODS;
            let (pid, tid) = (process::pid(), process::tid());
            // Labels make samples larger, and their names come too.
            let size = if self.plan.has_labels { 4 * RING } else { RING };
            let ring = match self.plan.route {
                Route::Agent => link::offer(tid, size, Header::SAMPLER),
                Route::Recorder => link::offer(tid, size, Header::PROFILER),
                Route::Local => local::post(tid, size, Header::PROFILER),
            };
            let ring = ring.ok()?;
            ring.header().dropped.store(lost, Relaxed);
            ring.keep_from_children();
            self.ring = Some((ring, Origin { time: 0, pid, tid }));
        }
        self.ring.as_mut()
    }
}

fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

fn until_nul(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or_default()
}
