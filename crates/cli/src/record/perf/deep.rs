//! Infers the outer callers of stacks that go on past the kernel's copy, at no cost to the target.
//!
//! The rest of such a stack can be read from the live process, but only after the sample, when it may
//! belong to other callers. So those callers are joined to the sample only if all of this holds:
//!
//! 1. They were read soon after the sample, and the sample's outermost frames were still in place.
//! 2. The last stack that was seen of the thread before the sample has the same frames, with the same
//!    callers.
//! 3. None of the frames is a *fork*: one that has been seen with different callers before and after a
//!    sample. Joined samples are held back for half a second, so that a later fork still cuts them.
//!
//! This is no proof, since the callers may have changed and changed back between the two reads. But a
//! read meets such a caller about as often as a sample does, so few samples can be wrong before the
//! fork is found.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::unwind::{End, Memory, Walk};

use super::sys::read_memory;
use crate::record::recording::InferredSample;
use crate::record::{Recording, now};
use crate::symbols::Copied;

/// The live stack should be read this soon after a sample, and must be within the second time.
const PROMPT_READ: i64 = 4_000_000;
const LATEST_READ: i64 = 50_000_000;
/// Late reads come in bursts and show few distinct moments, so each must be matched by a prompt one.
/// They may run ahead of those by this many.
const MAX_LATE_READS: u32 = 48;
const HOLD_BACK: i64 = 500_000_000;
/// While stacks are deep, or nearly so, the recorder reads its rings this often.
const PROMPT_POLL: Duration = Duration::from_millis(1);
const STAYS_PROMPT: i64 = 250_000_000;
const NEARLY_TOO_DEEP: u64 = 48 << 10;
/// A thread's stacks are remembered from the first that is this deep.
const WORTH_REMEMBERING: u64 = 16 << 10;
const MAX_LIVE_BYTES: usize = 8 << 20;
/// Forks are forgotten when they have not been met for this long, and there are this many.
const FORK_LIFETIME: i64 = 600_000_000_000;
const MANY_FORKS: usize = 1 << 14;

/// A frame's stack pointer, and the address of the call that it is making.
type Frame = (u64, u64);

/// A sample that has been walked over the kernel's copy.
pub struct DeepSample<'a> {
    pub stamp: Stamp,
    pub tid: Tid,
    pub copy: Copied<'a>,
    /// The walk's result, leaf first, and the stack pointer of each frame.
    pub addresses: &'a mut [u64],
    pub stack_pointers: &'a mut Vec<u64>,
}

impl DeepSample<'_> {
    fn frames(&self, len: usize) -> Vec<Frame> {
        self.stack_pointers.iter().copied().zip(self.addresses[..len].iter().copied()).collect()
    }
}

/// What was inferred for a sample.
pub struct Inferred {
    /// How many of its addresses come from the copy.
    pub proven_len: usize,
    /// The frames whose callers were inferred.
    frames: Vec<Frame>,
}

/// A thread's stack, leaf first, and the time at which its outer part was so.
struct SeenStack {
    time: Nanos,
    frames: Vec<Frame>,
}

#[derive(Default)]
pub struct DeepStacks {
    /// For each thread, the last stack that was seen before its latest sample, and all since.
    seen: HashMap<Tid, VecDeque<SeenStack>>,
    /// The forks, with the times at which they were last met.
    forks: HashMap<(Pid, Frame), Nanos>,
    held: VecDeque<(InferredSample, Inferred)>,
    prompt_until: Nanos,
    /// By how many the late reads are ahead of the prompt ones.
    late_reads: u32,
}

impl DeepStacks {
    /// Takes note of a sample, for which `walk` is the result over the copy. If its outer callers can
    /// be inferred, returns the result of the longer walk that `walk_over` has made.
    pub fn complete(
        &mut self,
        sample: &mut DeepSample<'_>,
        walk: Walk,
        walk_over: impl FnOnce(&Joined<'_>, &mut [u64], &mut Vec<u64>) -> Walk,
    ) -> Option<(Walk, Inferred)> {
        let Stamp { pid, time, .. } = sample.stamp;
        let depth = sample.stack_pointers.last()?.saturating_sub(sample.copy.start);
        let stay_prompt = Nanos(time.0 + STAYS_PROMPT);
        if walk.end != End::OutOfStack {
            if walk.end == End::Root
                && (depth >= WORTH_REMEMBERING || self.seen.contains_key(&sample.tid))
            {
                let stack = SeenStack { time, frames: sample.frames(walk.len) };
                self.seen.insert(sample.tid, [stack].into());
                self.prompt_until =
                    if depth >= NEARLY_TOO_DEEP { stay_prompt } else { self.prompt_until };
            }
            return None;
        }

        let was_prompt_until = std::mem::replace(&mut self.prompt_until, stay_prompt);
        if !self.may_read(now().0 - time.0) {
            return None;
        }
        let joined = Joined::new(pid, sample.copy);
        sample.stack_pointers.clear();
        let longer = walk_over(&joined, sample.addresses, sample.stack_pointers);
        let read_at = now();
        if !matches!(longer.end, End::Root | End::OutOfRoom)
            || !joined.has_outermost_frame_in_place()
        {
            return None;
        }

        let (frames, outermost) = (sample.frames(longer.len), walk.len - 1);
        let seen = self.seen.entry(sample.tid).or_default();
        while seen.get(1).is_some_and(|next| next.time <= time) {
            seen.pop_front();
        }
        let before = seen.front().filter(|before| before.time <= time);
        let comparison = before.map(|before| compare(&before.frames, &frames[outermost..]));
        let inferred = Inferred { proven_len: walk.len, frames: frames[outermost..].to_vec() };
        seen.push_back(SeenStack { time: read_at, frames });
        if let Some(Comparison::Fork(frame)) = comparison {
            self.forks.insert((pid, frame), time);
        }
        if self.passes_fork(pid, time, &inferred) {
            // Reading promptly would not help this stack.
            self.prompt_until = was_prompt_until;
            return None;
        }
        (comparison == Some(Comparison::Same)).then_some((longer, inferred))
    }

    /// Whether the live stack may be read `delay` nanoseconds after a sample.
    fn may_read(&mut self, delay: i64) -> bool {
        if delay <= PROMPT_READ {
            self.late_reads = self.late_reads.saturating_sub(1);
            return true;
        }
        let is_allowed = delay <= LATEST_READ && self.late_reads < MAX_LATE_READS;
        self.late_reads += u32::from(is_allowed);
        is_allowed
    }

    fn passes_fork(&mut self, pid: Pid, time: Nanos, inferred: &Inferred) -> bool {
        let meets =
            |&frame: &Frame| self.forks.get_mut(&(pid, frame)).map(|met| *met = time).is_some();
        inferred.frames.iter().any(meets)
    }

    /// Keeps a sample with inferred callers until [`release`](Self::release) writes it.
    pub fn hold(&mut self, sample: InferredSample, inferred: Inferred) {
        self.held.push_back((sample, inferred));
    }

    /// Writes the samples that have been held back for long enough, or `all` of them.
    pub fn release(&mut self, all: bool, recording: &mut Recording) -> Result<()> {
        let time = now();
        while self.held.front().is_some_and(|(it, _)| all || time.0 - it.stamp.time.0 >= HOLD_BACK)
            && let Some((sample, inferred)) = self.held.pop_front()
        {
            let trusted = !self.passes_fork(sample.stamp.pid, time, &inferred);
            recording.write_inferred(sample, trusted)?;
        }
        if self.forks.len() > MANY_FORKS {
            self.forks.retain(|_, met| time.0 - met.0 < FORK_LIFETIME);
        }
        Ok(())
    }

    /// Call this when the thread ends or runs another program.
    pub fn forget_thread(&mut self, tid: Tid) {
        self.seen.remove(&tid);
    }

    /// How soon the rings should be read again.
    pub fn poll_timeout(&self) -> Option<Duration> {
        (now() < self.prompt_until).then_some(PROMPT_POLL)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Same,
    /// This is the outermost frame that both stacks have before their callers differ.
    Fork(Frame),
    Unrelated,
}

/// Compares the `outer` part of a stack with the same part of the stack `before`.
fn compare(before: &[Frame], outer: &[Frame]) -> Comparison {
    let Some(start) = before.iter().position(|frame| Some(frame) == outer.first()) else {
        return Comparison::Unrelated;
    };
    match before[start..].iter().zip(outer).position(|(old, new)| old != new) {
        Some(first_other) => Comparison::Fork(outer[first_other - 1]),
        None => Comparison::Same,
    }
}

/// A sample's copy of the stack, and beyond that the live process, which is read as far as a walk goes.
pub struct Joined<'a> {
    pid: Pid,
    copy: Copied<'a>,
    /// Where the last return address that was read from the copy is.
    last_slot: Cell<Option<u64>>,
    /// The address of the bytes that were read from the process, and those bytes.
    live: RefCell<(u64, Vec<u8>)>,
}

impl<'a> Joined<'a> {
    fn new(pid: Pid, copy: Copied<'a>) -> Self {
        Self { pid, copy, last_slot: Cell::new(None), live: RefCell::default() }
    }

    fn live_word(&self, address: u64) -> Option<u64> {
        const STEP: usize = 64 << 10;
        const MARGIN: u64 = 4096;
        let (start, bytes) = &mut *self.live.borrow_mut();
        // A frame may be huge, and a signal handler's caller may be on another stack.
        if address < *start || address - *start > (bytes.len() + STEP) as u64 {
            *start = address & !(MARGIN - 1);
            bytes.clear();
        }
        if (address - *start) as usize + 8 > bytes.len() && bytes.len() < MAX_LIVE_BYTES {
            read_memory(self.pid, *start + bytes.len() as u64, STEP + MARGIN as usize, bytes);
        }
        Copied { start: *start, bytes }.word(address)
    }

    fn has_outermost_frame_in_place(&self) -> bool {
        self.last_slot.get().is_some_and(|slot| {
            let mut word = Vec::new();
            read_memory(self.pid, slot, 8, &mut word);
            Copied { start: slot, bytes: &word }.word(slot) == self.copy.word(slot)
        })
    }
}

impl Memory for Joined<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.copy.word(address).or_else(|| self.live_word(address))
    }

    fn return_address(&self, address: u64) -> Option<u64> {
        let copied = self.copy.word(address).inspect(|_| self.last_slot.set(Some(address)));
        copied.or_else(|| self.live_word(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_is_the_last_frame_that_two_stacks_share() {
        let before = [(10, 1), (20, 2), (30, 3), (40, 4)];
        assert_eq!(compare(&before, &before[1..]), Comparison::Same);
        assert_eq!(compare(&before, &[(20, 2), (30, 3), (40, 5)]), Comparison::Fork((30, 3)));
        assert_eq!(compare(&before, &[(20, 9), (30, 3), (40, 4)]), Comparison::Unrelated);
    }

    #[test]
    fn late_reads_must_be_matched_by_prompt_ones() {
        let mut stacks = DeepStacks::default();
        let allowed = (0..1000).filter(|_| stacks.may_read(2 * PROMPT_READ)).count();
        assert_eq!(allowed, MAX_LATE_READS as usize);
        assert!(stacks.may_read(PROMPT_READ) && !stacks.may_read(2 * LATEST_READ));
        assert!(stacks.may_read(2 * PROMPT_READ) && !stacks.may_read(2 * PROMPT_READ));
    }
}
