//! Builds the stack of a sample from the kernel's call chain and its copy of the user stack.

use syscap_capture::instruction_address;
use syscap_capture::metadata::StackFlaw;
use syscap_format::{Context, Stamp, Tid};
use syscap_rt::unwind::Memory;
use syscap_symbols::{StackCopy, StackWalker, truncation_cause};

use super::deep_stacks::{DeepSample, DeepStacks, Inference};
use super::records::{Sample, UserState};
use crate::context::{MAX_DEPTH, SampledStack};
use crate::processes::{TrackedProcess, code_of};

/// This limit leaves room in a capture frame for the deepest user stack.
const MAX_KERNEL_DEPTH: usize = 256;
/// How far below the stack pointer Go puts the frame record for a call of `duffzero` or `duffcopy`.
const MAX_DUFF_RECORD_DEPTH: u64 = 24;

/// The copy of a stack, with the return addresses that the kernel found by following frame pointers. Only
/// those reach a goroutine's stack while Go runs on the thread's.
struct CopyWithChain<'a> {
    copy: StackCopy<'a>,
    /// The frame pointer from which the kernel started.
    frame_pointer: u64,
    /// The sampled address, and then the return addresses.
    chain: &'a [u64],
}

impl CopyWithChain<'_> {
    /// The index in the chain of the return address of the frame at `link`. The frame at `start` has
    /// the index `start_index`, and each frame on the way must agree with the chain.
    fn index_from(&self, start: u64, start_index: usize, link: u64) -> Option<usize> {
        let mut frame = start;
        for (index, &return_address) in self.chain.iter().enumerate().skip(start_index) {
            if frame == link {
                return Some(index);
            }
            if self.copy.word(frame.wrapping_add(8))? != return_address {
                return None;
            }
            frame = self.copy.word(frame)?;
        }
        None
    }

    fn index_of(&self, link: u64) -> Option<usize> {
        let below_copy = self.copy.start.wrapping_sub(self.frame_pointer);
        if !(1..=MAX_DUFF_RECORD_DEPTH).contains(&below_copy) {
            return self.index_from(self.frame_pointer, 1, link);
        }
        // Go calls `duffzero` and `duffcopy` with a frame record below the stack pointer, where the
        // kernel follows it but does not copy it. The chain identifies the frame that it points to.
        let end = self.copy.start.saturating_add(self.copy.bytes.len() as u64);
        let mut frames = (self.copy.start..end).step_by(8).filter(|&frame| frame != link);
        frames.find_map(|frame| self.index_from(frame, 2, link))
    }
}

impl Memory for CopyWithChain<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        self.copy.word(address)
    }

    /// The links that this returns are indices into the chain.
    fn linked_frame(&self, link: u64) -> Option<[u64; 2]> {
        let is_index = (1..=self.chain.len() as u64).contains(&link);
        let index = if is_index { link as usize } else { self.index_of(link)? };
        Some([index as u64 + 1, *self.chain.get(index)?])
    }
}

/// Loads a stack's copy into this CPU's cache. Another CPU wrote it, and the unwinder would wait for
/// one cache line after another, since each frame gives the address of the next.
fn prefetch(copy: &[u8]) {
    const CACHE_LINE_BYTES: usize = 64;
    std::hint::black_box(copy.iter().step_by(CACHE_LINE_BYTES).fold(0, |all, byte| all ^ byte));
}

pub struct StackBuilder {
    walker: StackWalker,
    /// The two halves of the kernel's call chain.
    kernel: Vec<u64>,
    user: Vec<u64>,
}

impl StackBuilder {
    pub fn new() -> Self {
        Self { walker: StackWalker::new(MAX_DEPTH), kernel: Vec::new(), user: Vec::new() }
    }

    /// With `deep_stacks`, the callers beyond the kernel's copy may be inferred. The second result
    /// says whether they were.
    pub fn build(
        &mut self,
        stamp: Stamp,
        tid: Tid,
        sample: &Sample<'_>,
        process: &TrackedProcess,
        deep_stacks: Option<&mut DeepStacks>,
    ) -> (SampledStack<'_>, Option<Inference>) {
        self.split_chain(sample.callchain);
        let truncation = match sample.user {
            UserState::None => self.validate_user_chain(process),
            // Inside `exec` the registers are still the old program's, and the new one has no stack.
            UserState::Copied(registers, [])
                if !self.kernel.is_empty() && process.maps().find(registers.pc()).is_none() =>
            {
                self.user.clear();
                None
            }
            UserState::Copied(registers, bytes) => {
                prefetch(bytes);
                let copy = StackCopy { start: registers.sp(), bytes };
                let sample = DeepSample { stamp, tid, registers, copy };
                return self.unwind(&sample, process, deep_stacks);
            }
            UserState::OtherAbi(pc) => {
                self.user.clear();
                self.user.push(pc);
                Some(StackFlaw::OtherAbi)
            }
        };
        let stack = SampledStack {
            kernel: &self.kernel,
            user: &self.user,
            script_frames: None,
            truncation,
            guessed_at: None,
        };
        (stack, None)
    }

    fn split_chain(&mut self, chain: &[[u8; 8]]) {
        self.kernel.clear();
        self.user.clear();
        let mut context = Context::Kernel;
        for word in chain.iter().copied().map(u64::from_ne_bytes) {
            if let Some(next) = Context::from_marker(word) {
                context = next;
            } else if context == Context::Kernel
                && self.kernel.len() < MAX_KERNEL_DEPTH
                && word != 0
            {
                self.kernel.push(word);
            } else if context == Context::User && self.user.len() < MAX_DEPTH {
                self.user.push(word);
            }
        }
    }

    fn unwind(
        &mut self,
        sample: &DeepSample<'_>,
        process: &TrackedProcess,
        deep_stacks: Option<&mut DeepStacks>,
    ) -> (SampledStack<'_>, Option<Inference>) {
        let code = code_of(process);
        let memory = CopyWithChain {
            copy: sample.copy,
            frame_pointer: sample.registers.frame_pointer(),
            chain: &self.user,
        };
        let mut walk = self.walker.walk(sample.registers, &code, &memory);
        let mut inference = None;
        if let Some(deep_stacks) = deep_stacks
            && let Some((longer, inferred)) =
                deep_stacks.infer_callers(sample, walk, &mut self.walker, &code)
        {
            walk = longer;
            inference = Some(inferred);
        }
        let stack = SampledStack {
            kernel: &self.kernel,
            user: self.walker.addresses(&walk),
            script_frames: None,
            truncation: truncation_cause(&walk),
            guessed_at: walk.guessed_at,
        };
        (stack, inference)
    }

    /// The kernel follows frame pointers blindly. This keeps the addresses before the first that is
    /// not code, and returns a flaw unless the last is in a function in which threads start.
    fn validate_user_chain(&mut self, process: &TrackedProcess) -> Option<StackFlaw> {
        let is_mapped = |address| process.maps().find(address).is_some();
        let callers = self.user.get(1..)?.iter();
        let caller_count =
            callers.take_while(|&&address| is_mapped(instruction_address(address, false))).count();
        self.user.truncate(1 + caller_count);
        let outermost = instruction_address(self.user[caller_count], caller_count == 0);
        if caller_count == 0 && !self.kernel.is_empty() && !is_mapped(outermost) {
            self.user.clear();
            return None;
        }
        let is_complete = self.walker.is_root(&code_of(process), outermost);
        (!is_complete).then_some(StackFlaw::NoFramePointer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x1000;
    const GOROUTINE_FRAME: u64 = 0x9000;

    /// The return address of the goroutine's frame, for a stack of two frames that starts with a stale
    /// copy of the inner frame's return address.
    fn goroutine_return_address(frame_pointer: u64, chain: &[u64]) -> Option<u64> {
        let words = [0, 0xB, START + 32, 0xB, GOROUTINE_FRAME, 0xC].map(u64::to_ne_bytes);
        let copy = StackCopy { start: START, bytes: words.as_flattened() };
        let memory = CopyWithChain { copy, frame_pointer, chain };
        memory.linked_frame(GOROUTINE_FRAME).map(|[_, return_address]| return_address)
    }

    #[test]
    fn the_chain_is_joined_with_or_without_a_frame_record_below_the_copy() {
        assert_eq!(goroutine_return_address(START + 16, &[1, 0xB, 0xC, 0xD]), Some(0xD));
        assert_eq!(goroutine_return_address(START - 8, &[1, 0xA, 0xB, 0xC, 0xD]), Some(0xD));
    }

    #[test]
    fn a_chain_that_disagrees_with_the_copy_is_not_joined() {
        assert_eq!(goroutine_return_address(START + 16, &[1, 0xB, 0xE, 0xD]), None);
        assert_eq!(goroutine_return_address(START - 8, &[1, 0xA, 0xB, 0xE, 0xD]), None);
    }
}
