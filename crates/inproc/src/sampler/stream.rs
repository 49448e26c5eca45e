//! One thread's samples, and what the recorder needs to make sense of them.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use syscap_rt::agent::{self, DEEPEST, note};
use syscap_rt::event::{self, Origin};
use syscap_rt::label::{self, Label};
use syscap_rt::ring::Header;
use syscap_rt::unwind::Registers;

use super::{Plan, Route};
use crate::ring::Ring;
use crate::stack::{Caller, LoadedCode, SentMappings, Walker};
use crate::sys::{self, now, thread_name, until_nul};
use crate::{link, local};

/// Several seconds of usual stacks. Each thread takes twice this of address space.
const RING: u32 = 256 << 10;
const MAX_NOTE_BYTES: usize = 60_000;
/// After a ring could not be made, so many periods pass before the next try.
const RETRY_PERIODS: u64 = 64;

/// The periods that fell while their threads were paused.
pub static PAUSED_PERIODS: AtomicU64 = AtomicU64::new(0);

/// The time and the weight of a sample.
#[derive(Clone, Copy)]
struct Moment {
    time: i64,
    periods: u64,
    is_at_tick: bool,
}

pub struct Stream {
    pub plan: Plan,
    /// Made at the first need, since most threads of some programs are never sampled.
    ring: Option<(Ring, Origin)>,
    /// The periods that were lost for want of a ring.
    unsent_periods: u64,
    /// The thread tries again for a ring when it has lost so many.
    retry_at_periods: u64,
    walker: Walker,
    name: [u8; 16],
    mappings: SentMappings,
    /// Addresses of labels that the ring has named.
    labels: [u64; 256],
}

impl Stream {
    pub(super) const fn new(plan: Plan) -> Self {
        Self {
            plan,
            labels: [0; 256],
            ring: None,
            unsent_periods: 0,
            retry_at_periods: 0,
            walker: Walker::new(),
            name: [0; 16],
            mappings: SentMappings::EMPTY,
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
        let mut digits = [0; 10];
        for (place, digit) in (0..).zip(digits.iter_mut().rev()) {
            *digit = b'0' + (parent as u32 / 10u32.pow(place) % 10) as u8;
        }
        let (name, arguments) = (thread_name(), arguments.map(|argument| -> &[u8] { argument }));
        self.note(kind, time, [&digits[..], until_nul(&name)].into_iter().chain(arguments));
    }

    /// Sends the interrupted thread's stack. It needs many pages of stack itself.
    pub(super) fn sample(&mut self, registers: Registers, periods: u64, is_at_tick: bool) {
        let labels = (self.plan.label_stack)();
        if labels.is_some_and(|labels| labels.pauses.load(Relaxed) > 0) {
            PAUSED_PERIODS.fetch_add(periods, Relaxed);
            return;
        }
        let moment = Moment { time: now(), periods, is_at_tick };
        let (caller, name) = (Caller::interrupted(registers), thread_name());
        if name != self.name && self.note(note::THREAD, moment.time, [until_nul(&name)].into_iter())
        {
            self.name = name;
        }
        let is_sent = self.ring().is_some()
            && (!self.plan.has_native || self.walker.prepare())
            && match labels.filter(|labels| self.plan.has_labels && labels.depth.load(Relaxed) > 0)
            {
                Some(labels) => self.sample_labels(&caller, labels, moment),
                None if self.plan.has_native => self.sample_native(&caller, moment),
                None => self.send_stack([agent::NO_LABEL].into_iter(), 1, moment),
            };
        match &self.ring {
            _ if is_sent => {}
            Some((ring, _)) => _ = ring.header().dropped.fetch_add(periods, Relaxed),
            None => self.unsent_periods += periods,
        }
    }

    #[inline(never)]
    fn sample_native(&mut self, caller: &Caller, moment: Moment) -> bool {
        let (mut stack, code) = ([0; DEEPEST + 1], LoadedCode::default());
        let depth = self.walker.walk_into(caller, &code, &mut stack, true, |_, _| {});
        self.name_mappings(&code, &stack[..depth], moment.time)
            && self.send_stack(stack.iter().copied(), depth, moment)
    }

    #[inline(never)]
    fn sample_labels(&mut self, caller: &Caller, stack: &label::Stack, moment: Moment) -> bool {
        let (code, time) = (LoadedCode::default(), moment.time);
        let (mut native, mut sps, mut depth) = ([0; DEEPEST + 1], [0; DEEPEST], 0);
        if self.plan.has_native {
            depth = self
                .walker
                .walk_into(caller, &code, &mut native, true, |index, sp| sps[index] = sp);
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
        self.name_mappings(&code, native, time)
            && self.send_stack(label::weave(native, sps, labels), depth + labels.len(), moment)
    }

    fn send_stack(
        &mut self,
        stack: impl Iterator<Item = u64>,
        depth: usize,
        moment: Moment,
    ) -> bool {
        self.send(event::THREAD_STACK + 8 * depth, moment.time, |room, origin| {
            for (index, address) in stack.take(depth).enumerate() {
                event::put(room, event::THREAD_STACK + 8 * index, &address.to_ne_bytes());
            }
            let len = event::thread_stack(room, origin, None, depth);
            agent::set_weight(
                room,
                moment.periods.try_into().unwrap_or(u16::MAX),
                moment.is_at_tick,
            );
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
    pub(super) fn close(&mut self) {
        if let Some((ring, origin)) = &mut self.ring {
            ring.send(event::HEADER, |room| {
                Some(event::end(room, Origin { time: now(), ..*origin }))
            });
        }
        if self.plan.route == Route::Local && self.ring.is_none() {
            local::UNSENT_PERIODS.fetch_add(self.unsent_periods, Relaxed);
        }
        *self = Self::new(self.plan);
    }

    /// False if the ring has no room.
    fn name_mappings(&mut self, code: &LoadedCode, stack: &[u64], time: i64) -> bool {
        let mut last = 0..0;
        let Some((ring, origin)) = &mut self.ring else { return false };
        let mut instructions =
            stack.iter().enumerate().filter(|(_, address)| **address != event::TRUNCATED);
        instructions.all(|(depth, address)| {
            let address = address.wrapping_sub(u64::from(depth > 0));
            last.contains(&address) || {
                let named = self.mappings.name(code, address, |write| {
                    ring.send(SentMappings::ROOM, |room| {
                        Some(write(room, Origin { time, ..*origin }))
                    })
                });
                named.map(|named| last = named).is_some()
            }
        })
    }

    fn note<'a>(&mut self, kind: u8, time: i64, words: impl Iterator<Item = &'a [u8]>) -> bool {
        // Under a limit on address space the ring is smaller than the longest note.
        let longest =
            self.ring().map_or(0, |(ring, _)| MAX_NOTE_BYTES.min(ring.size() as usize / 4));
        self.send(agent::NOTE + longest + 8, time, |room, origin| {
            let words =
                words.flat_map(|word| [note::SEPARATOR].into_iter().chain(word.iter().copied()));
            let places = room[agent::NOTE..].iter_mut().take(longest);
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
        let lost = self.unsent_periods;
        if self.ring.is_none() && lost >= self.retry_at_periods {
            self.retry_at_periods = lost + RETRY_PERIODS;
            let (pid, tid) = (sys::pid(), sys::tid());
            // Labels make samples larger, and their names come too.
            let size = if self.plan.has_labels { 4 * RING } else { RING };
            let ring = match self.plan.route {
                Route::Agent => link::offer(tid, size, Header::SAMPLER),
                Route::Recorder => link::offer(tid, size, Header::PROFILER),
                Route::Local => local::post(tid, size, Header::PROFILER),
            };
            if ring.as_ref().is_err_and(|&it| it == link::Failure::ForNow)
                && self.plan.route == Route::Agent
                && lost > 0
            {
                let reason = b"it has too little address space or too few descriptors left";
                crate::preload::warn(Header::SAMPLER, [b" is missing samples: ", reason]);
            }
            let ring = ring.ok()?;
            ring.header().dropped.store(lost, Relaxed);
            ring.mapping().keep_from_children();
            self.ring = Some((ring, Origin { time: 0, pid, tid }));
        }
        self.ring.as_mut()
    }
}
