//! The frames that an interpreter pushes for its own functions, and their place among native ones.
//!
//! Only a stack's own thread and that thread's signal handlers touch it. So its atomics are plain
//! loads and stores, and need no order but the compiler's.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};

use crate::event::cut;

/// How many labels a thread keeps. Deeper ones are only counted.
pub const CAPACITY: usize = 1024;
const LONGEST_FUNCTION: usize = 400;
const LONGEST_FILE: usize = 600;
/// The most that a label's name takes.
pub const LONGEST_NAME: usize = LONGEST_FUNCTION + LONGEST_FILE + 16;

/// What a label says.
#[derive(Clone, Copy, Debug)]
pub struct Label<'a> {
    /// The function's name.
    pub function: &'a [u8],
    /// Empty if it is not known.
    pub file: &'a [u8],
    /// 0 if it is not known.
    pub line: u32,
}

/// `syscap_label` of the C header.
#[repr(C)]
struct CLabel {
    function: *const c_char,
    file: *const c_char,
    line: u32,
}

/// One entry of a [`Stack`].
#[repr(C)]
pub struct Frame {
    /// A C label, or with the low bit set a [`Label`].
    label: AtomicPtr<u8>,
    /// The stack pointer of the function that pushed it.
    sp: AtomicUsize,
    /// A C label's strings when it was pushed. Cancelling a thread runs no cleanup in C, so a label
    /// on its stack may have been overwritten since.
    strings: [AtomicPtr<c_char>; 2],
}

/// One thread's labels. C programs compile this layout in, so it can only grow at its end.
#[repr(C)]
#[derive(Default)]
pub struct Stack {
    /// How many are pushed. It may pass the capacity.
    pub depth: AtomicU32,
    capacity: AtomicU32,
    frames: AtomicPtr<Frame>,
    /// While it is above 0, the thread is not sampled.
    pub pauses: AtomicU32,
}

impl Stack {
    /// One without room.
    pub const fn new() -> Self {
        Self {
            depth: AtomicU32::new(0),
            capacity: AtomicU32::new(0),
            frames: AtomicPtr::new(core::ptr::null_mut()),
            pauses: AtomicU32::new(0),
        }
    }

    /// Whether it was given room.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.capacity.load(Relaxed) != 0
    }

    /// Gives it other room, or with null none, and returns what it had.
    ///
    /// # Safety
    ///
    /// `frames` is null, or [`CAPACITY`] zeroed frames that last until the next call.
    pub unsafe fn replace_room(&self, frames: *mut Frame) -> *mut Frame {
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
            // SAFETY: the promise of `replace_room`.
            len => unsafe { core::slice::from_raw_parts(self.frames.load(Relaxed), len as usize) },
        }
    }

    /// Returns the depth before.
    ///
    /// # Safety
    ///
    /// `label` is null, a C label or the result of [`Label::entry`], and lasts until it is popped.
    #[inline(always)]
    pub unsafe fn push(&self, label: *const u8, sp: usize) -> u32 {
        let depth = self.depth.load(Relaxed);
        if let Some(frame) = self.frames().get(depth as usize) {
            frame.label.store(label.cast_mut(), Relaxed);
            frame.sp.store(sp, Relaxed);
            if label.addr() & 1 == 0 && !label.is_null() {
                // SAFETY: the caller's promise.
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

    /// Pops until at most `depth` are left.
    #[inline(always)]
    pub fn unwind(&self, depth: u32) {
        compiler_fence(SeqCst);
        self.depth.store(depth.min(self.depth.load(Relaxed)), Relaxed);
        compiler_fence(SeqCst);
    }

    /// Does nothing if it is empty.
    #[inline(always)]
    pub fn pop(&self) {
        self.unwind(self.depth.load(Relaxed).saturating_sub(1));
    }

    /// Whether labels are pushed that it had no room for.
    pub fn overflows(&self) -> bool {
        self.depth.load(Relaxed) > self.capacity.load(Relaxed)
    }

    /// The labels with their stack pointers, innermost first.
    ///
    /// # Safety
    ///
    /// They are used only while the stack's thread is interrupted.
    pub unsafe fn labels(&self) -> impl Iterator<Item = (Label<'_>, u64)> {
        let frames = self.frames().iter().take(self.depth.load(Relaxed) as usize).rev();
        frames.filter_map(|frame| {
            // SAFETY: the promise of `push`.
            let label = unsafe { Label::read(frame) }?;
            Some((label, frame.sp.load(Relaxed) as u64))
        })
    }
}

impl Label<'_> {
    /// What stands for it on a stack.
    #[inline(always)]
    pub fn entry(&self) -> *const u8 {
        core::ptr::from_ref(self).cast::<u8>().wrapping_add(1)
    }

    unsafe fn read(frame: &Frame) -> Option<Self> {
        let (entry, strings) = (
            frame.label.load(Relaxed),
            frame.strings.each_ref().map(|it| it.load(Relaxed).cast_const()),
        );
        // SAFETY: the caller passes a frame that `Stack::push` filled.
        let label = unsafe {
            let text = |text: *const c_char| {
                if text.is_null() { &[][..] } else { CStr::from_ptr(text).to_bytes() }
            };
            match entry.addr() & 1 {
                0 => entry
                    .cast::<CLabel>()
                    .as_ref()
                    .filter(|it| [it.function, it.file] == strings)
                    .map(|it| Self {
                        function: text(it.function),
                        file: text(it.file),
                        line: it.line,
                    })?,
                _ => *entry.sub(1).cast::<Self>(),
            }
        };
        let function = if label.function.is_empty() { b"[anonymous]" } else { label.function };
        Some(Self {
            function: cut(function, LONGEST_FUNCTION),
            file: cut(label.file, LONGEST_FILE),
            ..label
        })
    }

    /// What stands for it in a sample. It depends on the text alone, since a label that is freed
    /// may be followed by another at the same place.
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

    /// Writes `function (file:line)`, and returns its length.
    pub fn write_name(&self, room: &mut [u8]) -> usize {
        let places = (0..self.line.checked_ilog10().map_or(0, |last| last + 1)).rev();
        let digits = places.map(|place| b'0' + (self.line / 10u32.pow(place) % 10) as u8);
        let line = (self.line > 0).then_some(b':').into_iter().chain(digits);
        let source = b" (".iter().chain(self.file).copied().chain(line).chain(*b")");
        let name = self.function.iter().copied().chain(source.filter(|_| !self.file.is_empty()));
        room.iter_mut().zip(name).map(|(place, byte)| *place = byte).count()
    }
}

/// Interleaves addresses of native frames and of labels, each innermost first and with its stack
/// pointer. A label comes just inside the native frame that pushed it.
pub fn weave<'a>(
    native: &'a [u64],
    native_sps: &'a [u64],
    labels: &'a [(u64, u64)],
) -> impl Iterator<Item = u64> + 'a {
    let (mut native, mut labels) = (native.iter().enumerate().peekable(), labels.iter().peekable());
    let mut is_first = true;
    core::iter::from_fn(move || {
        // A frame ends where its caller's starts.
        let end = native.peek().map_or(u64::MAX, |&(depth, _)| {
            native_sps.get(depth + 1).or(native_sps.get(depth)).copied().unwrap_or(u64::MAX)
        });
        let was_first = core::mem::replace(&mut is_first, false);
        match labels.next_if(|&&(_, sp)| sp < end) {
            Some(&(label, _)) => Some(label),
            // Every address but a stack's first is read as a return address.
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
        let woven =
            weave(&[10, 20, 30, 40], &[100, 200, 300, 400], &[(1, 100), (2, 300), (3, 300)]);
        assert!(woven.eq([1, 11, 20, 2, 3, 30, 40]));
        let woven = weave(&[10, 20, TRUNCATED], &[100, 200], &[(1, 900)]);
        assert!(woven.eq([10, 20, 1, TRUNCATED]));
    }

    #[test]
    fn a_name_leaves_out_what_is_not_known() {
        for (file, line, name) in
            [("a.js", 120, "f (a.js:120)"), ("a.js", 0, "f (a.js)"), ("", 7, "f")]
        {
            let mut room = [0; 40];
            let len = Label { function: b"f", file: file.as_bytes(), line }.write_name(&mut room);
            assert_eq!(room.split_at(len).0, name.as_bytes());
        }
    }
}
