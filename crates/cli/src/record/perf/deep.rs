//! Stacks that go on past the kernel's copy.
//!
//! The rest can be read from the live process, but by then it may belong to another caller. So the
//! recorder first sets a hardware watchpoint on one *anchor* slot, where a frame keeps its return
//! address, and only then copies the stack above it. Making a frame writes its slot. If a later
//! sample unwinds through that slot, and the watchpoint has not fired, that frame has lived since
//! before the copy, and so have all its callers. Any other sample stays cut short.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Tid};
use syscap_rt::unwind::{End, Walk};

use super::attr::watchpoint_attr;
use super::sys::{Counter, read_memory};
use crate::record::now;

/// A processor has four watchpoints. One is left for a debugger.
const ANCHORS_PER_THREAD: usize = 3;
const MOST_THREADS: usize = 64;
const LONGEST_TAIL: usize = 8 << 20;
/// A frame saves registers a little below its return address.
const SAVED_BELOW: u64 = 256;
/// Anchors that die unused are set ever more rarely, down to this often.
const LONGEST_PAUSE: i64 = 128_000_000;
/// Samples between an anchor's need and its setting stay cut, and so do those just before it dies.
/// While stacks are deep, the recorder therefore looks this often.
const PROMPT: Duration = Duration::from_millis(2);
const STAYS_PROMPT: i64 = 250_000_000;

/// Reads a word of stack.
pub type Memory<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// Stack memory from `start` on.
#[derive(Clone, Copy)]
pub struct Copied<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Copied<'_> {
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let word = self.bytes.get(address.wrapping_sub(self.start) as usize..)?.first_chunk()?;
        Some(u64::from_ne_bytes(*word))
    }
}

struct Anchor {
    slot: u64,
    watchpoint: Counter,
    /// The stack from [`SAVED_BELOW`] the slot on.
    tail: Vec<u8>,
    /// The tail is that of any frame that uses the slot between these times.
    proven: std::ops::Range<Nanos>,
    last_use: Option<Nanos>,
}

impl Anchor {
    fn tail(&self) -> Copied<'_> {
        Copied { start: self.slot - SAVED_BELOW, bytes: &self.tail }
    }

    fn holds_at(&mut self, time: Nanos) -> bool {
        let asked = now();
        if time >= self.proven.end && self.watchpoint.read().is_ok_and(|(writes, _)| writes == 0) {
            self.proven.end = asked;
        }
        self.proven.contains(&time)
    }
}

#[derive(Default)]
struct Thread {
    anchors: Vec<Anchor>,
    /// No sample before this time leads to a new anchor.
    next_try: Nanos,
    pause: i64,
}

#[derive(Default)]
pub struct DeepStacks {
    threads: HashMap<Tid, Thread>,
    prompt_until: Nanos,
}

impl DeepStacks {
    /// Walks again a sample that ran out of `copy`. `walk` stores the addresses that it finds, and
    /// the result describes those of its last call.
    pub fn complete(
        &mut self,
        (pid, tid, time): (Pid, Tid, Nanos),
        copy: Copied<'_>,
        mut walk: impl FnMut(Memory<'_>) -> Walk,
    ) -> Walk {
        if self.threads.len() >= MOST_THREADS {
            self.threads.retain(|_, thread| thread.is_active(time));
        }
        if self.threads.len() < MOST_THREADS || self.threads.contains_key(&tid) {
            let thread = self.threads.entry(tid).or_default();
            let joined = thread.join(time, copy, &mut walk);
            if joined.is_none() && time >= thread.next_try {
                thread.anchor(pid, tid, copy, &mut walk);
            }
            if thread.pause < LONGEST_PAUSE {
                self.prompt_until = Nanos(time.0 + STAYS_PROMPT);
            }
            if let Some(joined) = joined {
                return joined;
            }
        }
        walk(&|address| copy.word(address))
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
        time: Nanos,
        copy: Copied<'_>,
        walk: &mut impl FnMut(Memory<'_>) -> Walk,
    ) -> Option<Walk> {
        loop {
            // The outermost anchor that the walk has passed; it is the likeliest to have lived.
            let (passed, used) = (Cell::new(None), Cell::new(None));
            let walked = walk(&|address| {
                let is_here = |it: &Anchor| it.slot == address && it.proven.start <= time;
                passed.set(self.anchors.iter().position(is_here).or(passed.get()));
                copy.word(address).or_else(|| {
                    used.set(used.get().or(passed.get()));
                    self.anchors[used.get()?].tail().word(address)
                })
            });
            // A guess may read a slot that its frame never wrote.
            let index = used.get().filter(|_| walked.guessed_at.is_none())?;
            let is_whole = matches!(walked.end, End::Root | End::OutOfRoom);
            if is_whole && self.anchors[index].holds_at(time) {
                (self.anchors[index].last_use, self.pause) = (Some(time), 0);
                return Some(walked);
            }
            self.anchors.swap_remove(index);
        }
    }

    /// Sets an anchor that would have served this sample.
    fn anchor(
        &mut self,
        pid: Pid,
        tid: Tid,
        copy: Copied<'_>,
        walk: &mut impl FnMut(Memory<'_>) -> Walk,
    ) {
        let slots = RefCell::new(Vec::new());
        walk(&|address| {
            slots.borrow_mut().push(address);
            copy.word(address)
        });
        let slots = slots.into_inner();
        // The slot just past the copy lives longest, but is out of reach of any deeper sample. With
        // an anchor further out already, the stack is growing, so leave it room.
        let Some(&edge) = slots.last() else { return };
        let is_growing = self.anchors.iter().any(|anchor| anchor.slot > edge);
        let middle = copy.start + copy.bytes.len() as u64 / 2;
        let slot = slots.into_iter().find(|&slot| is_growing && slot >= middle).unwrap_or(edge);

        if self.anchors.iter().all(|anchor| anchor.slot != slot) {
            if self.anchors.len() == ANCHORS_PER_THREAD {
                let stalest = |index: &usize| self.anchors[*index].last_use;
                let stalest = (0..self.anchors.len()).min_by_key(stalest).unwrap_or(0);
                self.anchors.remove(stalest);
            }
            self.anchors.extend(set_anchor(pid, tid, slot, copy, walk));
        }
        self.next_try = Nanos(now().0 + self.pause);
        self.pause = (2 * self.pause).clamp(250_000, LONGEST_PAUSE);
    }
}

fn set_anchor(
    pid: Pid,
    tid: Tid,
    slot: u64,
    copy: Copied<'_>,
    walk: &mut impl FnMut(Memory<'_>) -> Walk,
) -> Option<Anchor> {
    const STEP: usize = 32 << 10;
    let start = slot.checked_sub(SAVED_BELOW)?;
    let watchpoint = Counter::open_once(watchpoint_attr(slot), tid).ok()?;
    // A trial walk finds how much to copy, and whether the frame is even there any more.
    let tail = RefCell::new(Vec::new());
    let walked = walk(&|address| {
        if address < slot {
            return copy
                .word(address)
                .or_else(|| Copied { start, bytes: &tail.borrow() }.word(address));
        }
        let (mut tail, needed) = (tail.borrow_mut(), (address - start).saturating_add(8));
        if (tail.len() as u64) < needed && needed <= LONGEST_TAIL as u64 {
            let more = (needed as usize - tail.len()).next_multiple_of(STEP);
            read_memory(pid, start + tail.len() as u64, more, &mut tail);
        }
        Copied { start, bytes: &tail }.word(address)
    });
    let copied = now();
    let anchor = Anchor {
        slot,
        watchpoint,
        tail: tail.into_inner(),
        proven: copied..copied,
        last_use: None,
    };
    matches!(walked.end, End::Root | End::OutOfRoom).then_some(anchor)
}
