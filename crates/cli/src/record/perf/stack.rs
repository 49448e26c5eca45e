//! Makes a whole stack of what the kernel gives for a sample.

use syscap_format::{Context, Stamp, Tid};
use syscap_rt::unwind::{End, Registers, Unwinder};

use super::deep::{DeepSample, DeepStacks, Inferred, Joined};
use super::records::{Sample, UserState};
use crate::capture::extension::Flaw;
use crate::capture::instruction;
use crate::record::process::Process;
use crate::record::recording::{MAX_DEPTH, Stack};
use crate::symbols::Copied;

/// Leaves room in a frame for the deepest user stack.
const MAX_KERNEL_DEPTH: usize = 256;

const CACHED_RULES: usize = 1 << 14;

pub struct StackBuilder {
    unwinder: Box<Unwinder<CACHED_RULES>>,
    pub deep: DeepStacks,
    kernel: Vec<u64>,
    user: Box<[u64]>,
    /// The stack pointer of each frame in `user`.
    frames: Vec<u64>,
    inferred: Option<Inferred>,
}

impl StackBuilder {
    pub fn new() -> Self {
        Self {
            unwinder: Box::default(),
            deep: DeepStacks::default(),
            kernel: Vec::new(),
            user: vec![0; MAX_DEPTH].into(),
            frames: Vec::new(),
            inferred: None,
        }
    }

    /// `origin` is the sample's time and thread, if the callers beyond the kernel's copy may be
    /// inferred. The second result says whether they were.
    pub fn build(
        &mut self,
        sample: &Sample<'_>,
        process: &Process,
        origin: Option<(Stamp, Tid)>,
    ) -> (Stack<'_>, Option<Inferred>) {
        let chained = self.split_chain(sample.chain);
        let (len, cut, guessed_at) = match sample.user {
            UserState::None if chained == 0 => (0, None, None),
            UserState::None => self.check_chain(chained, process),
            // Inside `exec` the registers are still the old program's, and the new one has no stack.
            UserState::Copied(registers, [])
                if !self.kernel.is_empty() && process.maps.find(registers.pc()).is_none() =>
            {
                (0, None, None)
            }
            UserState::Copied(registers, stack) => self.unwind(registers, stack, process, origin),
            UserState::OtherAbi(pc) => {
                self.user[0] = pc;
                (1, Some(Flaw::OtherAbi), None)
            }
        };
        (
            Stack { kernel: &self.kernel, user: &self.user[..len], cut, guessed_at },
            self.inferred.take(),
        )
    }

    /// Sorts the kernel's walk into its halves, and returns the length of the user's.
    fn split_chain(&mut self, chain: &[[u8; 8]]) -> usize {
        self.kernel.clear();
        let (mut context, mut len) = (Context::Kernel, 0);
        for address in chain.iter().map(|&bytes| u64::from_ne_bytes(bytes)) {
            match (Context::from_marker(address), context) {
                (Some(next), _) => context = next,
                (None, Context::Kernel) if self.kernel.len() < MAX_KERNEL_DEPTH && address != 0 => {
                    self.kernel.push(address);
                }
                (None, Context::User) if len < MAX_DEPTH => {
                    self.user[len] = address;
                    len += 1;
                }
                (None, _) => {}
            }
        }
        len
    }

    fn unwind(
        &mut self,
        registers: Registers,
        stack: &[u8],
        process: &Process,
        origin: Option<(Stamp, Tid)>,
    ) -> (usize, Option<Flaw>, Option<u64>) {
        let Self { unwinder, user, deep, frames, .. } = self;
        let (copy, space) = (Copied { start: registers.sp(), bytes: stack }, process.space());
        frames.clear();
        let mut walk =
            unwinder.walk_noting(registers, &space, &copy, user, |_, sp| frames.push(sp));
        if let Some((stamp, tid)) = origin {
            let mut sample =
                DeepSample { stamp, tid, copy, addresses: user, stack_pointers: frames };
            let walk_over = |memory: &Joined<'_>, addresses: &mut [u64], frames: &mut Vec<u64>| {
                unwinder.walk_noting(registers, &space, memory, addresses, |_, sp| frames.push(sp))
            };
            if let Some((longer, inferred)) = deep.complete(&mut sample, walk, walk_over) {
                walk = longer;
                self.inferred = Some(inferred);
            }
        }
        let cut = match walk.end {
            End::Root => None,
            End::OutOfStack | End::OutOfRoom => Some(Flaw::TooDeep),
            End::NoTables => Some(Flaw::NoTables),
            End::BadTables => Some(Flaw::BadTables),
        };
        (walk.len, cut, walk.guessed_at)
    }

    /// The kernel follows frame pointers blindly. This keeps the addresses up to the first that is
    /// not code, and calls the stack whole only if the last is where a thread starts.
    fn check_chain(&mut self, len: usize, process: &Process) -> (usize, Option<Flaw>, Option<u64>) {
        let is_code = |address: &&u64| process.maps.find(instruction(**address, false)).is_some();
        let len = 1 + self.user[1..len].iter().take_while(is_code).count();
        let outermost = instruction(self.user[len - 1], len == 1);
        if len == 1 && !self.kernel.is_empty() && process.maps.find(outermost).is_none() {
            return (0, None, None);
        }
        let is_whole = self.unwinder.is_root(&process.space(), outermost);
        (len, (!is_whole).then_some(Flaw::NoFramePointer), None)
    }
}
