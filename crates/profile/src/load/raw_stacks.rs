//! Interns the stacks of a capture while they are still unresolved words.
//!
//! A stack's key is 96 bits from two hashes with random seeds. A collision is so unlikely that the
//! words are never compared, which spares a cache miss for each sample.

use std::convert::Infallible;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::RandomState;
use syscap_capture::{FrameNames, Stack};
use syscap_format::Pid;

use super::interner::{BatchInterner, Key};

/// Equal words are the same stack only within one scope, since addresses depend on the process.
#[derive(Clone, Copy, Hash)]
pub struct StackScope {
    pub pid: Pid,
    pub part: usize,
    /// Whether the stack belongs to a sample that the program took of itself.
    pub is_program_sample: bool,
}

/// An index into the raw stacks.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RawStackId(pub u32);

struct RawStack {
    scope: StackScope,
    words: Range<usize>,
}

#[derive(Default)]
pub struct RawStacks {
    stacks: Vec<RawStack>,
    /// The words of all of `stacks`.
    words: Vec<u64>,
    ids: BatchInterner,
    hashers: [RandomState; 2],
    queued: Vec<(Key, RawStack)>,
    /// The words of all of `queued`.
    queued_words: Vec<u64>,
}

impl RawStacks {
    pub fn count(&self) -> usize {
        self.stacks.len()
    }

    #[inline]
    pub fn scope(&self, id: RawStackId) -> StackScope {
        self.stacks[id.0 as usize].scope
    }

    pub fn words(&self, id: RawStackId) -> &[u64] {
        &self.words[self.stacks[id.0 as usize].words.clone()]
    }

    /// Interns one stack at once. `names` gives words to its script frames and markers.
    pub fn intern(
        &mut self,
        scope: StackScope,
        stack: Stack<'_>,
        names: &mut FrameNames,
    ) -> RawStackId {
        let (key, stack) = self.stage(scope, stack, names);
        let start = stack.words.start;
        let id = self.insert(key, stack);
        self.queued_words.truncate(start);
        id
    }

    /// Queues a stack for [`intern_queued`](Self::intern_queued), which is faster for many stacks.
    #[inline]
    pub fn enqueue(&mut self, scope: StackScope, stack: Stack<'_>, names: &mut FrameNames) {
        let staged = self.stage(scope, stack, names);
        self.queued.push(staged);
    }

    /// Interns the queued stacks, and visits their ids in the order of the queue.
    pub fn intern_queued(&mut self, mut visit: impl FnMut(RawStackId)) {
        let mut queued = std::mem::take(&mut self.queued);
        self.ids.prefetch(queued.iter().map(|(key, _)| *key));
        for (key, stack) in queued.drain(..) {
            visit(self.insert(key, stack));
        }
        self.queued = queued;
        self.queued_words.clear();
    }

    /// Appends the stack's words to `queued_words`, and hashes them.
    #[inline]
    fn stage(
        &mut self,
        scope: StackScope,
        stack: Stack<'_>,
        names: &mut FrameNames,
    ) -> (Key, RawStack) {
        let start = self.queued_words.len();
        let Ok(()) = stack.encode(&mut self.queued_words, false, |frame| {
            Ok::<_, Infallible>(names.intern(frame))
        });
        let identity = (scope, &self.queued_words[start..]);
        let [first, second] = self.hashers.each_ref().map(|hasher| hasher.hash_one(identity));
        let key = [first as u32, (first >> 32) as u32, second as u32];
        (key, RawStack { scope, words: start..self.queued_words.len() })
    }

    #[inline]
    fn insert(&mut self, key: Key, staged: RawStack) -> RawStackId {
        let id = self.ids.intern(key);
        if id as usize == self.stacks.len() {
            let start = self.words.len();
            self.words.extend_from_slice(&self.queued_words[staged.words]);
            self.stacks.push(RawStack { scope: staged.scope, words: start..self.words.len() });
        }
        RawStackId(id)
    }
}
