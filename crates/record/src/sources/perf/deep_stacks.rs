//! Infers the outer callers of stacks that are deeper than the kernel's copy, at no cost to the target.
//!
//! The rest of such a stack can be read from the live process, but only after the sample, when it may
//! belong to other callers. So those callers are joined to the sample only if all of this holds:
//!
//! 1. They were read soon after the sample, and the sample's outermost frames were still in place.
//! 2. The thread's last known stack from before the sample has the same frames, with the same callers.
//! 3. None of the frames is *ambiguous*, which means that it has been seen with different callers
//!    before and after a sample. Joined samples are held back for half a second, so that a frame
//!    which proves ambiguous later still truncates them.
//!
//! This is no proof, since the callers may have changed and changed back between the two reads. But a
//! read meets such a caller about as often as a sample does, so few samples can be wrong before the
//! ambiguous frame is found.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use syscap_base::clock::now;
use syscap_format::{Nanos, Pid, Stamp, Tid};
use syscap_rt::unwind::{AddressSpace, End, Memory, Registers, Walk};
use syscap_symbols::{RemoteMemory, StackCopy, StackWalker};

use super::stack_holes::StackHoles;
use crate::context::{InferredSample, SourceContext};

/// A read of the live stack is prompt if it follows the sample within this time, and otherwise late.
const PROMPT_READ_NANOS: i64 = 4_000_000;
const MAX_READ_DELAY_NANOS: i64 = 50_000_000;
/// Late reads come in bursts and show few distinct moments, so each must be matched by a prompt read.
/// The late reads may be ahead by this many.
const MAX_LATE_READS: u32 = 48;
const HOLD_NANOS: i64 = 500_000_000;
/// After a stack that is too deep, or nearly so, the rings are polled at this interval for a while.
const FAST_POLL_INTERVAL: Duration = Duration::from_millis(2);
const FAST_POLL_NANOS: i64 = 250_000_000;
const NEARLY_TOO_DEEP_BYTES: u64 = 48 << 10;
/// A thread's stacks are remembered from the first one that is this deep.
const MIN_REMEMBERED_BYTES: u64 = 16 << 10;
const READ_AHEAD_BYTES: usize = 32 << 10;
/// With more ambiguous frames than this, those that have not been met for a long time are forgotten.
const AMBIGUOUS_FRAMES_TO_PRUNE: usize = 1 << 14;
const AMBIGUOUS_FRAME_LIFETIME_NANOS: i64 = 600_000_000_000;

/// A frame's stack pointer, and the address of the call that the frame is making.
type FrameKey = (u64, u64);

/// A sample with the kernel's copy of its user stack.
pub struct DeepSample<'a> {
    pub stamp: Stamp,
    pub tid: Tid,
    pub registers: Registers,
    pub copy: StackCopy<'a>,
}

/// What was inferred for a sample.
pub struct Inference {
    /// The number of the sample's addresses that come from the kernel's copy.
    pub proven_len: usize,
    /// The frames whose callers were inferred.
    frames: Vec<FrameKey>,
}

/// A thread's stack, leaf first, and the time at which its outer part was read.
struct KnownStack {
    time: Nanos,
    frames: Vec<FrameKey>,
}

#[derive(Default)]
pub struct DeepStacks {
    /// For each thread, the last stack that is known from before its latest sample, and all since.
    known: HashMap<Tid, VecDeque<KnownStack>>,
    /// The ambiguous frames, with the times at which they were last met.
    ambiguous: HashMap<(Pid, FrameKey), Nanos>,
    held: VecDeque<(InferredSample, Inference)>,
    fast_poll_until: Nanos,
    /// The number by which the late reads are ahead of the prompt reads.
    late_reads: u32,
    pub holes: StackHoles,
}

impl DeepStacks {
    /// Notes a sample, for which `walk` is the latest result of `walker`, over the kernel's copy. If
    /// the outer callers can be inferred, this returns a longer walk. Either way, the addresses of
    /// `walk` stay in `walker`, since a longer walk starts with the same ones.
    pub fn infer_callers(
        &mut self,
        sample: &DeepSample<'_>,
        walk: Walk,
        walker: &mut StackWalker,
        code: &impl AddressSpace,
    ) -> Option<(Walk, Inference)> {
        let Stamp { pid, time, .. } = sample.stamp;
        let depth = walker.stack_pointers().last()?.saturating_sub(sample.copy.start);
        let fast_poll_end = Nanos(time.0 + FAST_POLL_NANOS);
        if walk.end != End::OutOfStack {
            if walk.end == End::Root
                && (depth >= MIN_REMEMBERED_BYTES || self.known.contains_key(&sample.tid))
            {
                let stack = KnownStack { time, frames: frame_keys(walker, &walk) };
                self.known.insert(sample.tid, [stack].into());
                if depth >= NEARLY_TOO_DEEP_BYTES {
                    self.fast_poll_until = fast_poll_end;
                }
            }
            return None;
        }

        self.holes.fill(pid, sample.tid, sample.copy);
        let previous_fast_poll_end = std::mem::replace(&mut self.fast_poll_until, fast_poll_end);
        if !self.may_read(now().0 - time.0) {
            return None;
        }
        let memory = JoinedStack::new(pid, sample.copy);
        let longer = walker.walk(sample.registers, code, &memory);
        let read_time = now();
        if !matches!(longer.end, End::Root | End::BufferFull) || !memory.is_outermost_frame_intact()
        {
            return None;
        }

        let frames = frame_keys(walker, &longer);
        let inference = Inference { proven_len: walk.len, frames: frames[walk.len - 1..].to_vec() };
        let known = self.known.entry(sample.tid).or_default();
        while known.get(1).is_some_and(|next| next.time <= time) {
            known.pop_front();
        }
        let before = known.front().filter(|before| before.time <= time);
        let comparison = before.map(|before| compare(&before.frames, &inference.frames));
        known.push_back(KnownStack { time: read_time, frames });
        if let Some(Comparison::DivergesAfter(frame)) = comparison {
            self.ambiguous.insert((pid, frame), time);
        }
        if self.meets_ambiguous_frame(pid, time, &inference) {
            // Prompt reads would not help this stack.
            self.fast_poll_until = previous_fast_poll_end;
            return None;
        }
        (comparison == Some(Comparison::Same)).then_some((longer, inference))
    }

    /// Whether the live stack may be read `delay` nanoseconds after a sample.
    fn may_read(&mut self, delay: i64) -> bool {
        if delay <= PROMPT_READ_NANOS {
            self.late_reads = self.late_reads.saturating_sub(1);
            return true;
        }
        let is_allowed = delay <= MAX_READ_DELAY_NANOS && self.late_reads < MAX_LATE_READS;
        self.late_reads += u32::from(is_allowed);
        is_allowed
    }

    /// Whether an inferred frame is ambiguous. The first such frame is noted as met at `time`.
    fn meets_ambiguous_frame(&mut self, pid: Pid, time: Nanos, inference: &Inference) -> bool {
        for &frame in &inference.frames {
            if let Some(last_met) = self.ambiguous.get_mut(&(pid, frame)) {
                *last_met = time;
                return true;
            }
        }
        false
    }

    /// Keeps a sample with inferred callers for [`emit_held`](Self::emit_held).
    pub fn hold(&mut self, sample: InferredSample, inference: Inference) {
        self.held.push_back((sample, inference));
    }

    /// Emits the samples that have been held for long enough, or `all` of them.
    pub fn emit_held(&mut self, all: bool, context: &mut SourceContext) -> Result<()> {
        let time = now();
        let is_due = |sample: &InferredSample| all || time.0 - sample.stamp.time.0 >= HOLD_NANOS;
        while self.held.front().is_some_and(|(sample, _)| is_due(sample))
            && let Some((sample, inference)) = self.held.pop_front()
        {
            let is_trusted = !self.meets_ambiguous_frame(sample.stamp.pid, time, &inference);
            context.emit_inferred(sample, is_trusted)?;
        }
        if self.ambiguous.len() > AMBIGUOUS_FRAMES_TO_PRUNE {
            self.ambiguous
                .retain(|_, last_met| time.0 - last_met.0 < AMBIGUOUS_FRAME_LIFETIME_NANOS);
        }
        Ok(())
    }

    /// Call this when a thread exits or executes another program.
    pub fn forget_thread(&mut self, tid: Tid) {
        self.known.remove(&tid);
        self.holes.forget_thread(tid);
    }

    /// How soon the rings should be read again.
    pub fn poll_timeout(&self) -> Duration {
        let now = now();
        let for_holes = self.holes.poll_timeout(now);
        if now < self.fast_poll_until { for_holes.min(FAST_POLL_INTERVAL) } else { for_holes }
    }
}

fn frame_keys(walker: &StackWalker, walk: &Walk) -> Vec<FrameKey> {
    walker.stack_pointers().iter().copied().zip(walker.addresses(walk).iter().copied()).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Same,
    /// The stacks share the frames up to this one, and have different callers beyond it.
    DivergesAfter(FrameKey),
    Unrelated,
}

/// Compares the `outer` part of a stack with the same part of the stack `before`.
fn compare(before: &[FrameKey], outer: &[FrameKey]) -> Comparison {
    let Some(start) = before.iter().position(|frame| Some(frame) == outer.first()) else {
        return Comparison::Unrelated;
    };
    match before[start..].iter().zip(outer).position(|(old, new)| old != new) {
        Some(first_different) => Comparison::DivergesAfter(outer[first_different - 1]),
        None => Comparison::Same,
    }
}

/// A sample's copy of the stack, continued by the memory of the live process.
struct JoinedStack<'a> {
    copy: StackCopy<'a>,
    live: RemoteMemory,
    /// The location of the last return address that was read from the copy.
    last_copied_slot: Cell<Option<u64>>,
}

impl<'a> JoinedStack<'a> {
    fn new(pid: Pid, copy: StackCopy<'a>) -> Self {
        let live = RemoteMemory::new(pid, pid.into(), READ_AHEAD_BYTES);
        Self { copy, live, last_copied_slot: Cell::new(None) }
    }

    /// Whether the live process still has the outermost return address of the copy.
    fn is_outermost_frame_intact(&self) -> bool {
        let slot = self.last_copied_slot.get();
        slot.is_some_and(|slot| self.live.fresh_word(slot) == self.copy.word(slot))
    }
}

impl Memory for JoinedStack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.copy.word(address).or_else(|| self.live.word(address))
    }

    fn return_address(&self, address: u64) -> Option<u64> {
        let Some(word) = self.copy.word(address) else { return self.live.word(address) };
        self.last_copied_slot.set(Some(address));
        Some(word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_diverge_after_the_last_frame_that_they_share() {
        let before = [(10, 1), (20, 2), (30, 3), (40, 4)];
        assert_eq!(compare(&before, &before[1..]), Comparison::Same);
        let other_root = [(20, 2), (30, 3), (40, 5)];
        assert_eq!(compare(&before, &other_root), Comparison::DivergesAfter((30, 3)));
        assert_eq!(compare(&before, &[(20, 9), (30, 3), (40, 4)]), Comparison::Unrelated);
    }

    #[test]
    fn late_reads_must_be_matched_by_prompt_ones() {
        const LATE: i64 = 2 * PROMPT_READ_NANOS;
        let mut stacks = DeepStacks::default();
        let allowed = (0..1000).filter(|_| stacks.may_read(LATE)).count();
        assert_eq!(allowed, MAX_LATE_READS as usize);
        assert!(stacks.may_read(PROMPT_READ_NANOS) && !stacks.may_read(2 * MAX_READ_DELAY_NANOS));
        assert!(stacks.may_read(LATE) && !stacks.may_read(LATE));
    }
}
