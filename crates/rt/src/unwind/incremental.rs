//! Unwinds a thread's own stack repeatedly, at a cost that depends on how much of it has changed.
//!
//! The result of a walk depends only on the words that it reads. So when a walk reaches a frame of
//! the previous walk, and the words that the previous walk read from there on are unchanged, the
//! rest of the stack is unchanged too. Checking those words is fast: it needs no unwind table, and
//! the loads do not depend on each other.

use super::{Memory, Registers};

/// The maximum depth of a stack. Deeper stacks need the full unwinder.
const MAX_DEPTH: usize = 2048;
const STEP_CACHE_LEN: usize = 1 << 12;

/// How to unwind a frame that depends only on the stack pointer and the frame pointer.
#[derive(Clone, Copy)]
pub struct Step {
    /// The distance from the base register to the canonical frame address (CFA).
    pub(super) offset: i32,
    /// The base register, or the reason why there is none: one of the constants below.
    pub(super) base: u8,
    /// Where the frame pointer is saved, in words from the CFA, or 0 if it is not saved.
    pub(super) saved_bp: i8,
}

impl Step {
    /// The frame needs the full unwinder.
    pub(super) const OTHER: u8 = 0;
    /// The frame has no caller.
    pub(super) const ROOT: u8 = 1;
    pub(super) const SP: u8 = 2;
    pub(super) const BP: u8 = 3;
}

/// Identifies a stack. The default is the empty stack.
#[derive(Clone, Copy, Default)]
pub struct StackKey {
    /// The number that the stack was interned under.
    pub id: u32,
    /// A hash of the stack's addresses. Unlike the id, it is known without a lookup, so the lookups
    /// for several frames can overlap.
    pub hash: u32,
}

#[derive(Clone, Copy)]
struct Frame {
    pc: u64,
    sp: u64,
    bp: u64,
    /// The address at which this frame's callee saved `bp`, or 0.
    bp_slot: u64,
    /// The stack whose innermost frame this is.
    stack: StackKey,
    /// Whether the walk from here on depends on `bp`.
    needs_bp: bool,
    /// Whether this frame does not save `bp`, so that its caller has the same value.
    shares_bp_with_caller: bool,
}

/// The previous walk, and a cache of steps by address. Zeroed memory is a valid, empty value.
pub struct IncrementalUnwinder {
    steps: [(u64, Step); STEP_CACHE_LEN],
    /// The frames of the previous walk, outermost first.
    frames: [Frame; MAX_DEPTH],
    len: usize,
    /// The frames of the current walk that differ from the previous one, innermost first.
    fresh: [Frame; MAX_DEPTH],
}

impl IncrementalUnwinder {
    /// Empties the caches. Call this when an address may hold different code, or when stack ids
    /// have been reset.
    pub fn clear(&mut self) {
        for (pc, _) in &mut self.steps {
            *pc = 0;
        }
        self.len = 0;
    }

    /// Returns the key of the stack that called the function that `registers` belong to, or `None`
    /// if that stack needs the full unwinder.
    ///
    /// `step_at` is [`Unwinder::step`](super::Unwinder::step). `intern` takes a stack and a return
    /// address, and returns that stack with the address added as its innermost frame.
    #[inline(always)]
    pub fn walk(
        &mut self,
        registers: &Registers,
        stack: &impl Memory,
        mut step_at: impl FnMut(u64) -> Step,
        mut intern: impl FnMut(StackKey, u64) -> StackKey,
    ) -> Option<StackKey> {
        let mut pc = registers.pc();
        let mut sp = registers.sp();
        let mut bp = registers.frame_pointer();
        let mut kept = self.len;
        let mut fresh = 0;
        // The number of outermost frames that are known to be unchanged.
        let mut checked = 0;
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
                // The search starts at the root, because nothing inside a changed frame can be kept.
                match outer.iter().skip(checked).position(|frame| !frame.is_unchanged(stack)) {
                    Some(unchanged) => {
                        checked += unchanged;
                        kept = checked + 1;
                    }
                    None => {
                        same.bp_slot = bp_slot;
                        return self.extend(kept, fresh, &mut intern);
                    }
                }
            }

            step = self.step(pc, &mut step_at)?;
            let needs_bp = step.base == Step::BP;
            let shares_bp_with_caller = step.saved_bp == 0;
            *self.fresh.get_mut(fresh)? = Frame {
                pc,
                sp,
                bp,
                bp_slot,
                stack: StackKey::default(),
                needs_bp,
                shares_bp_with_caller,
            };
            fresh += 1;
        }
        self.extend(0, fresh, &mut intern)
    }

    #[inline(always)]
    fn step(&mut self, pc: u64, step_at: &mut impl FnMut(u64) -> Step) -> Option<Step> {
        // Each frame waits for this lookup, so the hash avoids a multiplication.
        let slot = self.steps.get_mut((pc ^ pc >> 12) as usize % STEP_CACHE_LEN)?;
        if slot.0 != pc {
            *slot = (pc, step_at(pc.wrapping_sub(1)));
        }
        Some(slot.1)
    }

    /// Keeps the outermost `kept` frames, appends `fresh` new ones, and returns the stack's key.
    #[inline(always)]
    fn extend(
        &mut self,
        kept: usize,
        fresh: usize,
        intern: &mut impl FnMut(StackKey, u64) -> StackKey,
    ) -> Option<StackKey> {
        // If the new frames do not fit, the innermost kept frame is left with a wrong `bp_slot`.
        // That is harmless, because the innermost frame's `bp_slot` is never read.
        self.len = kept;
        let (old, new) = self.frames.get_mut(..kept + fresh)?.split_at_mut_checked(kept)?;
        let (mut stack, mut needs_bp) =
            old.last().map(|last| (last.stack, last.needs_bp)).unwrap_or_default();
        for (target, frame) in new.iter_mut().zip(self.fresh.get(..fresh)?.iter().rev()) {
            stack = intern(stack, frame.pc);
            needs_bp = frame.needs_bp || (needs_bp && frame.shares_bp_with_caller);
            *target = Frame { stack, needs_bp, ..*frame };
        }
        self.len += fresh;
        Some(stack)
    }
}

impl Frame {
    #[inline(always)]
    fn is_unchanged(&self, stack: &impl Memory) -> bool {
        stack.word(self.sp.wrapping_sub(8)) == Some(self.pc)
            && (!self.needs_bp || self.bp_slot == 0 || stack.word(self.bp_slot) == Some(self.bp))
    }
}
