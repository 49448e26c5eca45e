//! Walks a thread's own stack again and again, for the price of the part that has changed.
//!
//! A walk follows from the words that it reads. So when it reaches a frame of the last walk, and
//! the words that the last one read from there on are still the same, the rest is the same too.
//! Checking them needs no table, and no word waits for the one before.

use super::{Memory, Registers};

/// Deeper stacks take the full unwinder.
const DEEPEST: usize = 2048;
const RULES: usize = 1 << 13;

/// How to leave a frame that needs no register but the stack pointer and the frame pointer.
#[derive(Clone, Copy)]
pub struct Step {
    /// From the base to the frame's end.
    pub(super) offset: i32,
    /// One of the constants below.
    pub(super) base: u8,
    /// In words from the frame's end; 0 if the frame pointer is not saved.
    pub(super) saved_bp: i8,
}

impl Step {
    pub(super) const OTHER: u8 = 0;
    pub(super) const ROOT: u8 = 1;
    pub(super) const SP: u8 = 2;
    pub(super) const BP: u8 = 3;
}

#[derive(Clone, Copy)]
struct Frame {
    pc: u64,
    sp: u64,
    bp: u64,
    /// Where the frame inside this one had saved `bp`, or 0.
    bp_slot: u64,
    /// The number of the stack that ends here.
    stack: u32,
    /// Whether the walk from here on depends on `bp`.
    needs_bp: bool,
    passes_bp_on: bool,
}

/// The last walk, and the steps of the addresses that it has met. All zeros are an empty one.
pub struct Shadow {
    steps: [(u64, Step); RULES],
    /// Outermost first.
    frames: [Frame; DEEPEST],
    len: usize,
    /// The frames of this walk that are not the last one's, innermost first.
    fresh: [Frame; DEEPEST],
}

impl Shadow {
    /// For when an address may hold other code than before, or stacks have other numbers.
    pub fn clear(&mut self) {
        self.steps.iter_mut().for_each(|(pc, _)| *pc = 0);
        self.len = 0;
    }

    /// Returns the number of the stack of whoever called the function that has `registers`, or
    /// `None` if that takes the full unwinder.
    ///
    /// `step_at` is [`Unwinder::step`](super::Unwinder::step). `number` gives that of a stack with
    /// one more return address inside it; the empty one has 0.
    #[inline(always)]
    pub fn walk(
        &mut self,
        registers: &Registers,
        stack: &impl Memory,
        mut step_at: impl FnMut(u64) -> Step,
        mut number: impl FnMut(u32, u64) -> u32,
    ) -> Option<u32> {
        let (mut pc, mut sp, mut bp) = (registers.pc(), registers.sp(), registers.frame_pointer());
        let (mut kept, mut fresh) = (self.len, 0);
        let mut step = self.step(pc, &mut step_at)?;
        while step.base != Step::ROOT {
            let base = match step.base {
                Step::SP => sp,
                Step::BP => bp,
                _ => return None,
            };
            sp = Some(base.wrapping_add_signed(step.offset.into())).filter(|&end| end > sp)?;
            pc = stack.word(sp.wrapping_sub(8)).filter(|&pc| pc != 0)?;
            let mut bp_slot = 0;
            if step.saved_bp != 0 {
                bp_slot = sp.wrapping_add_signed(8 * i64::from(step.saved_bp));
                bp = stack.word(bp_slot)?;
            }

            let mut old = self.frames.get_mut(..kept)?;
            while old.last().is_some_and(|frame| frame.sp < sp) {
                old = old.split_last_mut()?.1;
            }
            kept = old.len();
            if let Some((same, outer)) = old.split_last_mut()
                && (same.pc, same.sp) == (pc, sp)
                && (same.bp == bp || !same.needs_bp)
            {
                match outer.iter().rposition(|frame| !frame.is_still_on(stack)) {
                    Some(changed) => kept = changed + 1,
                    None => {
                        same.bp_slot = bp_slot;
                        return self.extend(kept, fresh, &mut number);
                    }
                }
            }

            step = self.step(pc, &mut step_at)?;
            let (needs_bp, passes_bp_on) = (step.base == Step::BP, step.saved_bp == 0);
            *self.fresh.get_mut(fresh)? =
                Frame { pc, sp, bp, bp_slot, stack: 0, needs_bp, passes_bp_on };
            fresh += 1;
        }
        self.extend(0, fresh, &mut number)
    }

    #[inline(always)]
    fn step(&mut self, pc: u64, step_at: &mut impl FnMut(u64) -> Step) -> Option<Step> {
        let slot =
            self.steps.get_mut((pc.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize % RULES)?;
        if slot.0 != pc {
            *slot = (pc, step_at(pc.wrapping_sub(1)));
        }
        Some(slot.1)
    }

    #[inline(always)]
    fn extend(
        &mut self,
        kept: usize,
        fresh: usize,
        number: &mut impl FnMut(u32, u64) -> u32,
    ) -> Option<u32> {
        // If the new frames do not fit, the innermost one that is kept has a wrong `bp_slot`, which
        // is never read of the innermost.
        self.len = kept;
        let (old, new) = self.frames.get_mut(..kept + fresh)?.split_at_mut_checked(kept)?;
        let (mut stack, mut needs_bp) =
            old.last().map_or((0, false), |last| (last.stack, last.needs_bp));
        for (place, frame) in new.iter_mut().zip(self.fresh.get(..fresh)?.iter().rev()) {
            stack = number(stack, frame.pc);
            needs_bp = frame.needs_bp || (needs_bp && frame.passes_bp_on);
            *place = Frame { stack, needs_bp, ..*frame };
        }
        self.len += fresh;
        Some(stack)
    }
}

impl Frame {
    #[inline(always)]
    fn is_still_on(&self, stack: &impl Memory) -> bool {
        stack.word(self.sp.wrapping_sub(8)) == Some(self.pc)
            && (!self.needs_bp || self.bp_slot == 0 || stack.word(self.bp_slot) == Some(self.bp))
    }
}
