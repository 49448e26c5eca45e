//! Stacks that go on past the kernel's copy.
//!
//! The rest can be read from the live process, but by then it may belong to another caller. So the
//! recorder first sets a hardware watchpoint on one *anchor* slot, where a call left its return
//! address, and only then copies the stack from there up. Making a frame writes its slot. If a later
//! sample returns through that slot, and the watchpoint has not fired, that frame has lived since
//! before the copy, and so have all its callers. Any other sample stays cut short.
//!
//! Two things escape the watchpoint. The kernel writes a signal frame unseen, so the slot's value is
//! checked too. And a tail call saves registers anew below the slot, so nothing there is taken from
//! the copy.
//!
//! The watchpoint sees one thread, and a coroutine may run on another. So only a stack that starts
//! where a thread does is completed.
//!
//! A watchpoint on memory makes some processors copy blocks ten times more slowly. So an anchor that
//! has lasted moves its watchpoint to the call that left the slot's value, since only that call can
//! leave it again. A runtime that swaps stacks by copying can too. That shows when the tail's words
//! change, and the thread's watchpoints then stay on memory. Only a short turn can fall between two
//! looks, since an anchor on a call dies if a look is late.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Tid};
use syscap_rt::unwind::{End, Memory, Walk};

use super::attr::Watch;
use super::sys::read_memory;
use super::watchpoint::Watchpoint;
use crate::record::now;
use crate::symbols::Copied;

/// A processor has four watchpoints. One is left for a debugger.
const ANCHORS_PER_THREAD: usize = 3;
const MOST_THREADS: usize = 64;
const LONGEST_TAIL: usize = 8 << 20;
/// Stands for a saved register that is not known. A walk that needs it ends.
const UNKNOWN_REGISTER: u64 = 1 << 63;
/// Anchors that die unused are set ever more rarely, down to this often.
const LONGEST_PAUSE: i64 = 128_000_000;
/// How many of the outermost slots are tried for a call to watch.
const CALLS_TRIED: usize = 4;
/// How long a slot must have stayed unwritten before its call is watched instead.
const TRIAL: i64 = 10_000_000;
/// In how many milliseconds it must have served a sample, since a thread that waits writes nothing.
const TRIAL_USES: u32 = 8;
/// An anchor that watches a call must be looked at this soon after a sample.
const LATEST_LOOK: i64 = 25_000_000;
/// The longest tail that is compared at each look.
const LONGEST_COMPARED: usize = 256 << 10;
/// Samples between an anchor's need and its setting stay cut, and so do those just before it dies.
/// While stacks are deep, the recorder therefore looks this often.
const PROMPT: Duration = Duration::from_millis(2);
const STAYS_PROMPT: i64 = 250_000_000;

/// The sample at hand.
pub trait Sample {
    /// Unwinds it over `stack`, and stores the addresses.
    fn walk(&mut self, stack: &dyn Memory) -> Walk;
    fn follows_call(&self, address: u64) -> bool;
    /// The call that returns to `address`, if that is sure and the last walk shows no recursion in it.
    fn lone_call(&self, address: u64) -> Option<u64>;
    /// Whether the last walk ended where a thread starts.
    fn is_threads_own(&self) -> bool;
}

struct Anchor {
    slot: u64,
    watchpoint: Watchpoint,
    /// The call that it may move to.
    call: Option<u64>,
    is_on_call: bool,
    /// The stack from the slot on, and where in it the words are that a walk needs.
    tail: Vec<u8>,
    needed: Vec<usize>,
    /// The tail is that of any frame that uses the slot between these times.
    proven: std::ops::Range<Nanos>,
    last_use: Option<Nanos>,
    uses: u32,
}

impl Anchor {
    /// Proves it until now, for a sample at `time`. Returns whether the stack has changed unseen.
    fn look(&mut self, pid: Pid, time: Nanos) -> bool {
        let (asked, mut live) = (now(), Vec::new());
        let needed = if self.is_on_call { &self.needed[..] } else { &[0] };
        read_memory(pid, self.slot, needed.iter().max().map_or(0, |last| last + 8), &mut live);
        let is_same = |at: usize| live.get(at..at + 8) == self.tail.get(at..at + 8);
        if self.watchpoint.has_fired() || !is_same(0) {
            return false;
        }
        let is_whole = needed.iter().all(|&at| is_same(at));
        if is_whole && !(self.is_on_call && now().0 - time.0 > LATEST_LOOK) {
            self.proven.end = asked;
        }
        !is_whole
    }

    fn move_to_call(&mut self, tid: Tid) {
        if self.proven.end.0 - self.proven.start.0 >= TRIAL
            && self.uses >= TRIAL_USES
            && let Some(call) = self.call.take()
            && let Ok(watchpoint) = Watchpoint::set(Watch::Runs(call), tid)
            && !self.watchpoint.has_fired()
        {
            (self.watchpoint, self.is_on_call) = (watchpoint, true);
        }
    }
}

/// The word at `address` for a walk that has returned through `slot`.
fn beyond(slot: u64, tail: &[u8], address: u64) -> Option<u64> {
    if address < slot {
        Some(UNKNOWN_REGISTER)
    } else {
        Copied { start: slot, bytes: tail }.word(address)
    }
}

/// A sample's copy, and past its end the tail of the last anchor that the walk returned through.
struct Joined<'a> {
    copy: Copied<'a>,
    anchors: &'a [Anchor],
    time: Nanos,
    passed: Cell<Option<usize>>,
    used: Cell<Option<usize>>,
}

impl Memory for Joined<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.copy.word(address).or_else(|| {
            self.used.set(self.used.get().or(self.passed.get()));
            let anchor = &self.anchors[self.used.get()?];
            beyond(anchor.slot, &anchor.tail, address)
        })
    }

    fn return_address(&self, address: u64) -> Option<u64> {
        let is_here = |anchor: &Anchor| anchor.slot == address && anchor.proven.start <= self.time;
        self.passed.set(self.anchors.iter().position(is_here).or(self.passed.get()));
        self.word(address)
    }
}

/// A sample's copy, and a list of the slots that a walk over it returns through.
struct Noting<'a>(Copied<'a>, RefCell<Vec<u64>>);

impl Memory for Noting<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.0.word(address)
    }

    fn return_address(&self, address: u64) -> Option<u64> {
        self.1.borrow_mut().push(address);
        self.word(address)
    }
}

/// A sample's copy, and from `slot` on the live process, copied as far as a walk goes.
struct Live<'a> {
    copy: Copied<'a>,
    pid: Pid,
    slot: u64,
    tail: RefCell<Vec<u8>>,
    needed: RefCell<Vec<usize>>,
}

impl Memory for Live<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        const STEP: usize = 32 << 10;
        let Some(distance) = address.checked_sub(self.slot) else {
            return self.copy.word(address).or(Some(UNKNOWN_REGISTER));
        };
        let (mut tail, needed) = (self.tail.borrow_mut(), (distance as usize).saturating_add(8));
        if (tail.len() + 1..=LONGEST_TAIL).contains(&needed) {
            let more = (needed - tail.len()).next_multiple_of(STEP);
            read_memory(self.pid, self.slot + tail.len() as u64, more, &mut tail);
        }
        beyond(self.slot, &tail, address).inspect(|_| self.needed.borrow_mut().push(needed - 8))
    }
}

#[derive(Default)]
struct Thread {
    anchors: Vec<Anchor>,
    /// No sample before this time leads to a new anchor.
    next_try: Nanos,
    pause: i64,
    swaps_stacks: bool,
}

#[derive(Default)]
pub struct DeepStacks {
    threads: HashMap<Tid, Thread>,
    prompt_until: Nanos,
}

impl DeepStacks {
    /// Walks again a sample that ran out of `copy`. The result is that of its last walk.
    pub fn complete(
        &mut self,
        (pid, tid, time): (Pid, Tid, Nanos),
        copy: Copied<'_>,
        sample: &mut impl Sample,
    ) -> Walk {
        if self.threads.len() >= MOST_THREADS {
            self.threads.retain(|_, thread| thread.is_active(time));
        }
        if self.threads.len() < MOST_THREADS || self.threads.contains_key(&tid) {
            let thread = self.threads.entry(tid).or_default();
            let joined = thread.join((pid, tid, time), copy, sample);
            if joined.is_none() && time >= thread.next_try {
                thread.anchor(pid, tid, copy, sample);
            }
            if thread.pause < LONGEST_PAUSE {
                self.prompt_until = Nanos(time.0 + STAYS_PROMPT);
            }
            if let Some(joined) = joined {
                return joined;
            }
        }
        sample.walk(&copy)
    }

    /// Call this when the thread ends or runs another program.
    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    /// How soon samples should be looked at again.
    pub fn patience(&self) -> Option<Duration> {
        (!self.threads.is_empty() && now() < self.prompt_until).then_some(PROMPT)
    }
}

impl Thread {
    fn is_active(&self, time: Nanos) -> bool {
        let uses = self.anchors.iter().filter_map(|anchor| anchor.last_use);
        uses.chain([self.next_try]).any(|last| time.0 - last.0 < STAYS_PROMPT)
    }

    fn join(
        &mut self,
        (pid, tid, time): (Pid, Tid, Nanos),
        copy: Copied<'_>,
        sample: &mut impl Sample,
    ) -> Option<Walk> {
        loop {
            let (passed, used) = Default::default();
            let joined = Joined { copy, anchors: &self.anchors, time, passed, used };
            let walk = sample.walk(&joined);
            let index = joined.used.get()?;
            let anchor = &mut self.anchors[index];
            if time >= anchor.proven.end {
                self.swaps_stacks |= anchor.look(pid, time);
            }
            let is_sure =
                anchor.proven.contains(&time) && !(self.swaps_stacks && anchor.is_on_call);
            if matches!(walk.end, End::Root | End::OutOfRoom) && is_sure {
                let millisecond = |time: Nanos| time.0 / 1_000_000;
                let is_new = anchor.last_use.map(millisecond) != Some(millisecond(time));
                anchor.uses = anchor.uses.saturating_add(is_new.into());
                (anchor.last_use, self.pause) = (Some(time), 0);
                if !self.swaps_stacks {
                    anchor.move_to_call(tid);
                }
                return Some(walk);
            }
            self.anchors.swap_remove(index);
        }
    }

    /// Sets an anchor that would have served this sample.
    fn anchor(&mut self, pid: Pid, tid: Tid, copy: Copied<'_>, sample: &mut impl Sample) {
        let noting = Noting(copy, RefCell::default());
        sample.walk(&noting);
        let mut slots = noting.1.into_inner();
        // The outermost slot lives longest, but is out of reach of any deeper sample. With an anchor
        // further out already, the stack is growing, so leave it room.
        if self.anchors.iter().any(|anchor| Some(&anchor.slot) > slots.last()) {
            let middle = copy.start + copy.bytes.len() as u64 / 2;
            slots.truncate(slots.partition_point(|&slot| slot < middle) + 1);
        }
        if self.anchors.len() == ANCHORS_PER_THREAD {
            let stalest = (0..self.anchors.len()).min_by_key(|&index| self.anchors[index].last_use);
            self.anchors.remove(stalest.unwrap_or(0));
        }
        // The outermost fails where its caller needs a saved register, or is the kernel.
        let is_free = |slot: &u64| self.anchors.iter().all(|anchor| anchor.slot != *slot);
        let free = slots.into_iter().rev().take_while(is_free);
        let has_call = |&slot: &u64| {
            let mut value = Vec::new();
            read_memory(pid, slot, 8, &mut value);
            value.try_into().is_ok_and(|it| sample.lone_call(u64::from_ne_bytes(it)).is_some())
        };
        let mut candidates: Vec<_> = free.clone().take(CALLS_TRIED).filter(has_call).collect();
        candidates.truncate(1);
        candidates.extend(free.take(2));
        candidates.dedup();
        let anchor = candidates.into_iter().find_map(|it| set_anchor(pid, tid, it, copy, sample));
        self.anchors.extend(anchor);
        self.next_try = Nanos(now().0 + self.pause);
        self.pause = (2 * self.pause).clamp(250_000, LONGEST_PAUSE);
    }
}

fn set_anchor(
    pid: Pid,
    tid: Tid,
    slot: u64,
    copy: Copied<'_>,
    sample: &mut impl Sample,
) -> Option<Anchor> {
    let watchpoint = Watchpoint::set(Watch::Writes(slot), tid).ok()?;
    // A trial walk finds how much to copy, and whether the frame is even there any more.
    let live = Live { copy, pid, slot, tail: RefCell::default(), needed: RefCell::default() };
    let is_whole = sample.walk(&live).end == End::Root && sample.is_threads_own();
    let value = live.word(slot).filter(|&value| is_whole && sample.follows_call(value))?;
    let (tail, copied) = (live.tail.into_inner(), now());
    Some(Anchor {
        slot,
        watchpoint,
        call: sample.lone_call(value).filter(|_| tail.len() <= LONGEST_COMPARED),
        is_on_call: false,
        tail,
        needed: live.needed.into_inner(),
        proven: copied..copied,
        last_use: None,
        uses: 0,
    })
}
