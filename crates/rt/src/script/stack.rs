//! Collects script frames, and finds their places among the native frames.
//!
//! One native call of an interpreter's evaluation loop runs one or more script frames, which form a
//! *group*. A walker ends each group with an *anchor*, which identifies that native frame.

use core::ops::Range;

use super::text::Text;
use crate::label::{self, Label, MAX_FILE_LEN, MAX_FUNCTION_LEN};
use crate::unwind::{AddressSpace, CodeInfo};

/// The name of the frame that stands for script frames which could not be read.
pub const NOT_READ: &str = "[script not read]";
/// The name of the frame that stands for the outer frames of a script stack that is too deep.
const TOO_DEEP: &str = "[more script frames]";
const MAX_FRAMES: usize = 2048;
/// The place of frames whose native frame was not found, which is outside all native frames.
const OUTERMOST: u64 = u64::MAX - 1;

/// What the anchors of a stack are.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Anchors {
    /// Each anchor is an address on the native stack, inside the group's native frame.
    StackAddresses,
    /// Each anchor is the number of its group, and each group has one native frame of the function that
    /// contains this address.
    CallsOf(u64),
    /// Each anchor is the address of the C function that called the group.
    Callers,
}

/// The script frames of one thread, innermost first. Zeroed memory is a valid, empty stack.
pub struct ScriptStack {
    /// The word of each frame, and its anchor. [`merge`](Self::merge) turns anchors into stack addresses.
    frames: [(u64, u64); MAX_FRAMES],
    len: usize,
    anchors: Anchors,
    groups: usize,
    is_whole: bool,
}

/// A native stack, leaf first.
pub struct NativeStack<'a> {
    /// The addresses, which may end with the marker of truncation.
    pub addresses: &'a [u64],
    /// The stack pointer of each frame. The marker of truncation has none.
    pub stack_pointers: &'a [u64],
    /// Whether the outermost frame is the one in which the thread started.
    pub reaches_root: bool,
}

impl NativeStack<'_> {
    /// An address inside the current instruction of each frame, and the frame's stack pointer.
    fn frames(&self) -> impl Iterator<Item = (u64, u64)> + Clone {
        let frames = self.addresses.iter().zip(self.stack_pointers).enumerate();
        frames.map(|(depth, (address, &sp))| (address.wrapping_sub((depth > 0).into()), sp))
    }
}

impl Default for ScriptStack {
    fn default() -> Self {
        Self::new()
    }
}

impl ScriptStack {
    /// The most frames that a stack has.
    pub const CAPACITY: usize = MAX_FRAMES;

    /// Creates an empty stack.
    pub const fn new() -> Self {
        Self {
            frames: [(0, 0); MAX_FRAMES],
            len: 0,
            anchors: Anchors::StackAddresses,
            groups: 0,
            is_whole: false,
        }
    }

    /// The number of frames.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the thread runs no script.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the words of the native and the script frames in one order, leaf first. `segment_at` gives
    /// the mapping of code that contains an address.
    pub fn merge<'a>(
        &'a mut self,
        native: &NativeStack<'a>,
        space: &impl AddressSpace,
        segment_at: impl FnOnce(u64) -> Option<Range<u64>>,
    ) -> impl Iterator<Item = u64> + 'a {
        match core::mem::replace(&mut self.anchors, Anchors::StackAddresses) {
            Anchors::StackAddresses => {}
            Anchors::CallsOf(address) => {
                let interpreter = segment_at(address).unwrap_or_default();
                self.place_in_calls(native, function_at(space, address), interpreter);
            }
            Anchors::Callers => self.place_in_callers(native, space),
        }
        let frames = self.frames.get(..self.len).unwrap_or_default();
        label::interleave(native.addresses, native.stack_pointers, frames)
    }

    /// Pairs the groups with the native frames of `evaluator`. The innermost call may lack its group for
    /// a moment, or the reverse. So they are paired from the root, if both stacks reach it.
    fn place_in_calls(
        &mut self,
        native: &NativeStack<'_>,
        evaluator: Range<u64>,
        interpreter: Range<u64>,
    ) {
        let mut calls = native.frames().filter(|(address, _)| evaluator.contains(address));
        let call_count = calls.clone().count();
        let reaches_root = self.is_whole && native.reaches_root;
        let paired = if reaches_root && call_count > 0 { call_count } else { self.groups };
        let mut calls = calls.by_ref().skip(paired.saturating_sub(self.groups));
        let groups_without_call = self.groups.saturating_sub(paired) as u64;
        let innermost = native.frames().find(|(address, _)| interpreter.contains(address));
        self.place_groups(|group| {
            if group < groups_without_call { innermost } else { calls.next() }.map(|(_, sp)| sp)
        });
    }

    fn place_in_callers(&mut self, native: &NativeStack<'_>, space: &impl AddressSpace) {
        let mut outer_frames = native.frames();
        self.place_groups(|caller| {
            let caller = function_at(space, caller);
            let mut rest = outer_frames.clone();
            let (_, sp) = rest.find(|(address, _)| caller.contains(address))?;
            outer_frames = rest;
            Some(sp)
        });
    }

    /// Replaces each group's anchor with the stack address that `place` gives. A group without one joins
    /// the next outer group.
    fn place_groups(&mut self, mut place: impl FnMut(u64) -> Option<u64>) {
        let frames = self.frames.get_mut(..self.len).unwrap_or_default();
        for group in frames.chunk_by_mut(|a, b| a.1 == b.1) {
            let anchor = group.first().map(|frame| frame.1).filter(|&anchor| anchor != OUTERMOST);
            let sp = anchor.and_then(&mut place).unwrap_or(OUTERMOST);
            for frame in group {
                frame.1 = sp;
            }
        }
        let mut outer = OUTERMOST;
        for (_, sp) in frames.iter_mut().rev() {
            outer = outer.min(*sp);
            *sp = outer;
        }
    }
}

/// The addresses of the function that contains `address`, by its unwind entry.
fn function_at(space: &impl AddressSpace, address: u64) -> Range<u64> {
    let CodeInfo::HasEntry(entry, linked) = space.place(address) else { return 0..0 };
    let Range { start, end } = entry.addresses();
    let bias = address.wrapping_sub(linked);
    start.wrapping_add(bias)..end.wrapping_add(bias)
}

/// Receives the frames that a walker finds, innermost first.
pub(super) struct FrameSink<'a> {
    /// The name and the file of the next frame, which the walker fills in.
    pub function: Text<MAX_FUNCTION_LEN>,
    pub file: Text<MAX_FILE_LEN>,
    stack: &'a mut ScriptStack,
    intern: &'a mut dyn FnMut(&Label<'_>) -> u64,
    group_start: usize,
}

impl<'a> FrameSink<'a> {
    /// The most frames of any kind that a walker follows. Only a cycle is longer.
    pub const MAX_STEPS: usize = 4 * MAX_FRAMES;

    pub fn new(stack: &'a mut ScriptStack, intern: &'a mut dyn FnMut(&Label<'_>) -> u64) -> Self {
        let mut sink =
            Self { function: Text::new(), file: Text::new(), stack, intern, group_start: 0 };
        sink.clear();
        sink
    }

    pub fn clear(&mut self) {
        self.function.clear();
        self.file.clear();
        self.group_start = 0;
        self.stack.len = 0;
        self.stack.groups = 0;
        self.stack.anchors = Anchors::StackAddresses;
    }

    pub fn set_anchors(&mut self, anchors: Anchors) {
        self.stack.anchors = anchors;
    }

    pub fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    /// Whether only the slot for the marker of a deep stack is left.
    pub fn is_full(&self) -> bool {
        self.stack.len + 1 >= MAX_FRAMES
    }

    /// Adds the frame that `function` and `file` describe. Returns `None` if no more fit.
    pub fn add_frame(&mut self, line: u32) -> Option<()> {
        if self.is_full() {
            return None;
        }
        let label = Label { function: self.function.as_bytes(), file: self.file.as_bytes(), line };
        let word = (self.intern)(&label);
        self.function.clear();
        self.file.clear();
        self.add_word(word)
    }

    fn add_word(&mut self, word: u64) -> Option<()> {
        *self.stack.frames.get_mut(self.stack.len)? = (word, OUTERMOST);
        self.stack.len += 1;
        Some(())
    }

    /// Gives `anchor` to the frames since the last group, if there are any.
    pub fn end_group(&mut self, anchor: u64) {
        let frames =
            self.stack.frames.get_mut(self.group_start..self.stack.len).unwrap_or_default();
        self.stack.groups += usize::from(!frames.is_empty());
        for frame in frames {
            frame.1 = anchor.min(OUTERMOST);
        }
        self.group_start = self.stack.len;
    }

    /// Ends a group whose anchor is its number.
    pub fn end_numbered_group(&mut self) {
        self.end_group(self.stack.groups as u64);
    }

    /// Completes the stack, and marks what is missing from it.
    pub fn finish(mut self, is_whole: bool) {
        self.stack.is_whole = is_whole;
        if is_whole {
            return;
        }
        let marker = if self.is_full() { TOO_DEEP } else { NOT_READ };
        if marker == NOT_READ {
            self.clear();
        }
        let word = (self.intern)(&Label { function: marker.as_bytes(), file: b"", line: 0 });
        self.add_word(word);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;
    use crate::event::TRUNCATED;

    const EVALUATOR: Range<u64> = 100..200;
    const INTERPRETER: Range<u64> = 100..300;

    /// Merges groups of one frame each, whose words count from 1, with native frames.
    fn merged(groups: u32, addresses: &[u64]) -> Vec<u64> {
        let mut stack = ScriptStack::new();
        let mut intern = |label: &Label<'_>| label.line.into();
        let mut sink = FrameSink::new(&mut stack, &mut intern);
        for line in 1..=groups {
            sink.add_frame(line);
            sink.end_numbered_group();
        }
        sink.finish(true);
        let frames = addresses.iter().filter(|&&address| address != TRUNCATED);
        let stack_pointers: Vec<u64> = (1..).zip(frames).map(|(depth, _)| depth * 64).collect();
        let native = NativeStack {
            addresses,
            stack_pointers: &stack_pointers,
            reaches_root: !addresses.contains(&TRUNCATED),
        };
        stack.place_in_calls(&native, EVALUATOR, INTERPRETER);
        let frames = stack.frames.get(..stack.len).unwrap_or_default();
        label::interleave(addresses, &stack_pointers, frames).collect()
    }

    #[test]
    fn each_group_comes_just_inside_its_call_of_the_evaluator() {
        assert_eq!(merged(2, &[250, 150, 900, 150, 50]), [250, 1, 150, 900, 2, 150, 50]);
    }

    #[test]
    fn an_extension_keeps_its_place_while_it_enters_or_leaves_a_callback() {
        assert_eq!(merged(1, &[150, 900, 150, 50]), [150, 900, 1, 150, 50]);
        assert_eq!(merged(2, &[800, 250, 900, 150, 50]), [800, 1, 250, 900, 2, 150, 50]);
    }

    #[test]
    fn a_truncated_native_stack_is_paired_from_the_leaf() {
        assert_eq!(merged(3, &[250, 150, 900, TRUNCATED]), [250, 1, 150, 900, 2, 3, TRUNCATED]);
    }
}
