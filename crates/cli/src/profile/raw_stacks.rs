//! The distinct stacks of a capture, as addresses.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::RandomState;
use syscap_format::Pid;

use super::numbering::{Key, Numbering};

/// Addresses mean something only within a process and a part, so those belong to a stack's identity.
pub struct RawStack {
    pub pid: Pid,
    pub part: usize,
    /// Whether the program took it of itself, while syscap recorded.
    pub is_own: bool,
    addresses: Range<usize>,
}

#[derive(Default)]
pub struct RawStacks {
    pub all: Vec<RawStack>,
    addresses: Vec<u64>,
    /// By 96 bits of two hashes with random seeds, which spares a look at the stack itself.
    numbers: Numbering,
    hashers: [RandomState; 2],
    queued: Vec<(Key, RawStack)>,
    queued_addresses: Vec<u64>,
}

impl RawStacks {
    pub fn addresses(&self, stack: &RawStack) -> &[u64] {
        &self.addresses[stack.addresses.clone()]
    }

    pub fn intern(
        &mut self,
        pid: Pid,
        part: usize,
        is_own: bool,
        stack: impl Iterator<Item = u64>,
    ) -> u32 {
        let (key, stack) = self.stage(pid, part, is_own, stack);
        let start = stack.addresses.start;
        let number = self.number(key, stack);
        self.queued_addresses.truncate(start);
        number
    }

    /// As [`intern`](Self::intern), but faster. The number comes from [`settle`](Self::settle).
    #[inline]
    pub fn queue(&mut self, pid: Pid, part: usize, is_own: bool, stack: impl Iterator<Item = u64>) {
        let staged = self.stage(pid, part, is_own, stack);
        self.queued.push(staged);
    }

    /// Tells the number of each queued stack, in order.
    pub fn settle(&mut self, mut tell: impl FnMut(u32)) {
        let mut queued = std::mem::take(&mut self.queued);
        self.numbers.fetch(queued.iter().map(|(key, _)| *key));
        queued.drain(..).for_each(|(key, stack)| tell(self.number(key, stack)));
        self.queued = queued;
        self.queued_addresses.clear();
    }

    #[inline]
    fn stage(
        &mut self,
        pid: Pid,
        part: usize,
        is_own: bool,
        stack: impl Iterator<Item = u64>,
    ) -> (Key, RawStack) {
        let start = self.queued_addresses.len();
        self.queued_addresses.extend(stack);
        let identity = (pid, part, is_own, &self.queued_addresses[start..]);
        let [first, second] = self.hashers.each_ref().map(|hasher| hasher.hash_one(identity));
        let key = [first as u32, (first >> 32) as u32, second as u32];
        (key, RawStack { pid, part, is_own, addresses: start..self.queued_addresses.len() })
    }

    #[inline]
    fn number(&mut self, key: Key, stack: RawStack) -> u32 {
        let number = self.numbers.number(key);
        if number as usize == self.all.len() {
            let start = self.addresses.len();
            self.addresses.extend_from_slice(&self.queued_addresses[stack.addresses]);
            self.all.push(RawStack { addresses: start..self.addresses.len(), ..stack });
        }
        number
    }
}
