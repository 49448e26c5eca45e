//! Labels: the stack frames that an interpreter pushes for its own functions, and how they are
//! merged with native frames.
//!
//! A label stack is accessed only by its own thread and by that thread's signal handlers. So its
//! atomics are plain loads and stores, and compiler fences are enough to order them.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};

use crate::agent::{LABEL_NAME_OFFSET, finish_label_name};
use crate::event::{Origin, truncate_utf8};

/// The number of labels that a thread can store. Deeper labels are only counted.
pub const CAPACITY: usize = 1024;
pub(crate) const MAX_FUNCTION_LEN: usize = 400;
pub(crate) const MAX_FILE_LEN: usize = 600;
/// The maximum length of a label's formatted name.
pub const MAX_NAME_LEN: usize = MAX_FUNCTION_LEN + MAX_FILE_LEN + 16;

/// The maximum length of the capture frame that names a label.
pub const MAX_NAME_FRAME_LEN: usize = LABEL_NAME_OFFSET + MAX_NAME_LEN + 8;

/// The function and source location that a label stands for.
#[derive(Clone, Copy, Debug)]
pub struct Label<'a> {
    /// The function's name.
    pub function: &'a [u8],
    /// The source file, or empty if it is unknown.
    pub file: &'a [u8],
    /// The line number, or 0 if it is unknown.
    pub line: u32,
}

/// The C header's `syscap_label`.
#[repr(C)]
struct CLabel {
    function: *const c_char,
    file: *const c_char,
    line: u32,
}

/// One entry of a [`Stack`].
#[repr(C)]
pub struct Frame {
    /// A pointer to a C label or, if the low bit is set, to a [`Label`].
    label: AtomicPtr<u8>,
    /// The stack pointer of the function that pushed the label.
    sp: AtomicUsize,
    /// The string pointers that a C label had when it was pushed. They detect a label that has been
    /// overwritten: cancelling a thread runs no cleanup in C, so a label on that thread's stack may
    /// never be popped.
    strings: [AtomicPtr<c_char>; 2],
}

/// One thread's labels. C programs compile this layout in, so it can only grow at its end.
#[repr(C)]
#[derive(Default)]
pub struct Stack {
    /// The number of labels that are pushed, which may exceed the capacity.
    pub depth: AtomicU32,
    capacity: AtomicU32,
    frames: AtomicPtr<Frame>,
    /// The number of nested pauses. The thread is sampled only while this is 0.
    pub pause_count: AtomicU32,
}

impl Stack {
    /// Creates a stack that has no storage for labels yet.
    pub const fn new() -> Self {
        Self {
            depth: AtomicU32::new(0),
            capacity: AtomicU32::new(0),
            frames: AtomicPtr::new(core::ptr::null_mut()),
            pause_count: AtomicU32::new(0),
        }
    }

    /// Whether the stack has storage for labels.
    #[inline(always)]
    pub fn has_storage(&self) -> bool {
        self.capacity.load(Relaxed) != 0
    }

    /// Replaces the storage, or removes it if `frames` is null. Returns the old storage.
    ///
    /// # Safety
    ///
    /// `frames` is null, or points to [`CAPACITY`] zeroed frames that stay valid until the next
    /// call.
    pub unsafe fn replace_storage(&self, frames: *mut Frame) -> *mut Frame {
        self.capacity.store(0, Relaxed);
        compiler_fence(SeqCst);
        let old = self.frames.swap(frames, Relaxed);
        compiler_fence(SeqCst);
        self.capacity.store(if frames.is_null() { 0 } else { CAPACITY as u32 }, Relaxed);
        old
    }

    #[inline(always)]
    fn frames(&self) -> &[Frame] {
        match self.capacity.load(Relaxed) {
            0 => &[],
            // SAFETY: the caller of `replace_storage` guarantees that `len` frames are valid.
            len => unsafe { core::slice::from_raw_parts(self.frames.load(Relaxed), len as usize) },
        }
    }

    /// Pushes a label, and returns the previous depth.
    ///
    /// # Safety
    ///
    /// `label` is null, a C label or the result of [`Label::as_entry`], and stays valid until it is
    /// popped.
    #[inline(always)]
    pub unsafe fn push(&self, label: *const u8, sp: usize) -> u32 {
        let depth = self.depth.load(Relaxed);
        if let Some(frame) = self.frames().get(depth as usize) {
            frame.label.store(label.cast_mut(), Relaxed);
            frame.sp.store(sp, Relaxed);
            if label.addr() & 1 == 0 && !label.is_null() {
                // SAFETY: the caller guarantees that an untagged, non-null pointer is a C label.
                let CLabel { function, file, .. } = unsafe { label.cast::<CLabel>().read() };
                frame.strings[0].store(function.cast_mut(), Relaxed);
                frame.strings[1].store(file.cast_mut(), Relaxed);
            }
        }
        compiler_fence(SeqCst);
        self.depth.store(depth.wrapping_add(1), Relaxed);
        compiler_fence(SeqCst);
        depth
    }

    /// Pops labels until at most `depth` are left.
    #[inline(always)]
    pub fn unwind(&self, depth: u32) {
        compiler_fence(SeqCst);
        self.depth.store(depth.min(self.depth.load(Relaxed)), Relaxed);
        compiler_fence(SeqCst);
    }

    /// Pops the innermost label, if there is one.
    #[inline(always)]
    pub fn pop(&self) {
        self.unwind(self.depth.load(Relaxed).saturating_sub(1));
    }

    /// Whether more labels are pushed than the stack can store.
    pub fn has_overflowed(&self) -> bool {
        self.depth.load(Relaxed) > self.capacity.load(Relaxed)
    }

    /// The labels with their stack pointers, innermost first.
    ///
    /// # Safety
    ///
    /// The labels may be used only while the stack's thread is interrupted.
    pub unsafe fn labels(&self) -> impl Iterator<Item = (Label<'_>, u64)> {
        let frames = self.frames().iter().take(self.depth.load(Relaxed) as usize).rev();
        frames.filter_map(|frame| {
            // SAFETY: the caller of `push` guarantees that the label is valid until it is popped.
            let label = unsafe { Label::read(frame) }?;
            Some((label, frame.sp.load(Relaxed) as u64))
        })
    }
}

impl Label<'_> {
    /// The tagged pointer that represents this label in a [`Stack`].
    #[inline(always)]
    pub fn as_entry(&self) -> *const u8 {
        core::ptr::from_ref(self).cast::<u8>().wrapping_add(1)
    }

    unsafe fn read(frame: &Frame) -> Option<Self> {
        let entry = frame.label.load(Relaxed);
        let strings = frame.strings.each_ref().map(|text| text.load(Relaxed).cast_const());
        // SAFETY: the caller passes a frame that `Stack::push` filled.
        let label = unsafe {
            let text = |text: *const c_char| {
                if text.is_null() { &[][..] } else { CStr::from_ptr(text).to_bytes() }
            };
            match entry.addr() & 1 {
                0 => entry
                    .cast::<CLabel>()
                    .as_ref()
                    .filter(|label| [label.function, label.file] == strings)
                    .map(|label| Self {
                        function: text(label.function),
                        file: text(label.file),
                        line: label.line,
                    })?,
                _ => *entry.sub(1).cast::<Self>(),
            }
        };
        let function = if label.function.is_empty() { b"[anonymous]" } else { label.function };
        Some(Self {
            function: truncate_utf8(function, MAX_FUNCTION_LEN),
            file: truncate_utf8(label.file, MAX_FILE_LEN),
            ..label
        })
    }

    /// The synthetic address that represents this label in a sample. It is a hash of the contents,
    /// because a freed label's memory may be reused for another label.
    pub fn address(&self) -> u64 {
        let mix = |hash: u64, word: u64| {
            let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
            product as u64 ^ (product >> 64) as u64
        };
        let hash =
            [self.function, self.file].iter().fold(mix(1 << 63, self.line.into()), |hash, text| {
                let (words, rest) = text.as_chunks();
                let last = rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte));
                words.iter().map(|&word| u64::from_ne_bytes(word)).chain([last]).fold(hash, mix)
            });
        0xE1 << 56 | hash >> 8
    }

    /// Encodes the capture frame that names this label's `address`, and returns its length.
    pub fn encode_name(&self, buffer: &mut [u8], origin: Origin, address: u64) -> usize {
        let room = buffer.get_mut(LABEL_NAME_OFFSET..LABEL_NAME_OFFSET + MAX_NAME_LEN);
        let len = self.write_name(room.unwrap_or_default());
        finish_label_name(buffer, origin, address, len)
    }

    /// Writes the name as `function (file:line)`, and returns its length.
    pub fn write_name(&self, buffer: &mut [u8]) -> usize {
        let powers = (0..self.line.checked_ilog10().map_or(0, |last| last + 1)).rev();
        let digits = powers.map(|power| b'0' + (self.line / 10u32.pow(power) % 10) as u8);
        let line = (self.line > 0).then_some(b':').into_iter().chain(digits);
        let source = b" (".iter().chain(self.file).copied().chain(line).chain(*b")");
        let name = self.function.iter().copied().chain(source.filter(|_| !self.file.is_empty()));
        buffer.iter_mut().zip(name).map(|(slot, byte)| *slot = byte).count()
    }
}

/// Merges the addresses of native frames and of labels into one stack. Both inputs are innermost
/// first and come with stack pointers. A label is placed just inside the native frame that pushed
/// it.
pub fn interleave<'a>(
    native: &'a [u64],
    native_sps: &'a [u64],
    labels: &'a [(u64, u64)],
) -> impl Iterator<Item = u64> + 'a {
    let mut native = native.iter().enumerate().peekable();
    let mut labels = labels.iter().peekable();
    let mut is_first = true;
    core::iter::from_fn(move || {
        // A frame ends where its caller's starts.
        let end = native.peek().map_or(u64::MAX, |&(depth, _)| {
            native_sps.get(depth + 1).or(native_sps.get(depth)).copied().unwrap_or(u64::MAX)
        });
        let was_first = core::mem::replace(&mut is_first, false);
        match labels.next_if(|&&(_, sp)| sp < end) {
            Some(&(label, _)) => Some(label),
            // Readers treat every address but the first as a return address. So the leaf's address
            // is incremented when a label precedes it.
            None => {
                native.next().map(|(depth, &address)| address + u64::from(depth == 0 && !was_first))
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::TRUNCATED;

    #[test]
    fn a_label_comes_just_inside_the_frame_that_pushed_it() {
        let merged =
            interleave(&[10, 20, 30, 40], &[100, 200, 300, 400], &[(1, 100), (2, 300), (3, 300)]);
        assert!(merged.eq([1, 11, 20, 2, 3, 30, 40]));
        let merged = interleave(&[10, 20, TRUNCATED], &[100, 200], &[(1, 900)]);
        assert!(merged.eq([10, 20, 1, TRUNCATED]));
    }

    #[test]
    fn a_name_leaves_out_what_is_not_known() {
        for (file, line, name) in
            [("a.js", 120, "f (a.js:120)"), ("a.js", 0, "f (a.js)"), ("", 7, "f")]
        {
            let mut buffer = [0; 40];
            let len = Label { function: b"f", file: file.as_bytes(), line }.write_name(&mut buffer);
            assert_eq!(buffer.split_at(len).0, name.as_bytes());
        }
    }
}
