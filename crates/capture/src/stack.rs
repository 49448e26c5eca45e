//! The stack type that CPU samples, waits and programs' own allocations share.
//!
//! A source builds a stack from typed [`Frame`]s. A capture stores it as 64-bit *words*: context
//! markers, addresses of code, and made-up addresses that stand for script frames and markers. The name
//! of such an address may come later in the file than its first use. So a stack that is read back stays
//! in words until the whole capture is known, and [`FrameNames`] then types each distinct word once.

use std::fmt;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use syscap_format::Context;

/// The marker that ends a stack which does not reach the root of its thread.
pub const TRUNCATED: &str = "[truncated]";

/// A marker for time in the kernel, for a user who may not sample the kernel's own functions. It displays
/// as `[kernel: CALL]`, or as `[kernel: CALL on TARGET]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelMarker<'a> {
    /// The name of the system call, or one of the constants.
    pub call: &'a str,
    /// The file, socket or pipe.
    pub target: Option<&'a str>,
}

impl<'a> KernelMarker<'a> {
    pub const UNKNOWN_CALL: &'static str = "system call";
    pub const NO_CALL: &'static str = "page fault or interrupt";

    pub fn parse(name: &'a str) -> Option<Self> {
        let text = name.strip_prefix("[kernel: ")?.strip_suffix(']')?;
        Some(match text.split_once(" on ") {
            Some((call, target)) => Self { call, target: Some(target) },
            None => Self { call: text, target: None },
        })
    }
}

impl fmt::Display for KernelMarker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.target {
            Some(target) => write!(f, "[kernel: {} on {target}]", self.call),
            None => write!(f, "[kernel: {}]", self.call),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// Machine code. Its module is whatever the process had mapped at `address` at the time. The
    /// first frame of each context has the address of an instruction, and the others return addresses.
    Native { context: Context, address: u64 },
    /// A function that a runtime or a label named.
    Script(Arc<ScriptFrame>),
    /// A note about the stack, such as `[truncated]`, which stands for no code.
    Marker(Arc<str>),
}

impl Frame {
    pub fn user(address: u64) -> Self {
        Self::Native { context: Context::User, address }
    }

    pub fn kernel(address: u64) -> Self {
        Self::Native { context: Context::Kernel, address }
    }

    pub fn truncated() -> Self {
        static NAME: LazyLock<Arc<str>> = LazyLock::new(|| TRUNCATED.into());
        Self::Marker(NAME.clone())
    }

    pub fn is_truncated(&self) -> bool {
        matches!(self, Self::Marker(name) if &**name == TRUNCATED)
    }

    /// Types a name from a capture or from a program's ring. This is the only parser of such names.
    pub fn from_name(name: &str) -> Self {
        match ScriptFrame::parse(name) {
            Some(script) => Self::Script(Arc::new(script)),
            None if name.starts_with('[') => Self::Marker(name.into()),
            None => Self::Script(Arc::new(ScriptFrame::without_source(name))),
        }
    }

    /// The name under which a capture stores the frame. Native frames are stored by address instead.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Native { .. } => None,
            Self::Script(script) => Some(script.to_string()),
            Self::Marker(name) => Some(name.to_string()),
        }
    }

    fn context(&self) -> Context {
        match self {
            Self::Native { context, .. } => *context,
            Self::Script(_) | Self::Marker(_) => Context::User,
        }
    }
}

/// A function of a script. It displays as `function (file:line:column)`, which is how GJS writes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScriptFrame {
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub column: Option<u32>,
}

impl ScriptFrame {
    pub fn without_source(function: &str) -> Self {
        Self { function: function.into(), file: None, line: None, column: None }
    }

    /// `source` is `file`, `file:line` or `file:line:column`.
    pub fn new(function: &str, source: &str) -> Self {
        fn split_number(text: &str) -> Option<(&str, u32)> {
            let (before, digits) = text.rsplit_once(':')?;
            Some((before, digits.parse().ok()?))
        }
        let (file, line, column) = match split_number(source) {
            None => (source, None, None),
            Some((before, last)) => match split_number(before) {
                None => (before, Some(last), None),
                Some((file, line)) => (file, Some(line), Some(last)),
            },
        };
        Self { function: function.into(), file: Some(file.into()), line, column }
    }

    /// Returns `None` unless the brackets hold something like a source position, since a name such
    /// as `draw (slow path)` has none.
    fn parse(name: &str) -> Option<Self> {
        let name = name.strip_suffix(')')?;
        // Both the function and the file may have brackets of their own, as in `<top (required)>`.
        let splits = || name.match_indices(" (").map(|(at, _)| (&name[..at], &name[at + 2..]));
        let closes_no_bracket = |(_, source): &(&str, &str)| {
            let depth_after = |depth: u32, character| match character {
                '(' => Some(depth + 1),
                ')' => depth.checked_sub(1),
                _ => Some(depth),
            };
            source.chars().try_fold(0, depth_after).is_some()
        };
        let (function, source) = splits().find(closes_no_bracket).or_else(|| splits().next())?;
        let frame = Self::new(function, source);
        let file = frame.file.as_ref()?;
        // node calls its own modules `node:fs`, and code from its command line `[eval]`.
        let is_source = frame.line > Some(0)
            || file.contains(['.', '/'])
            || ["node:", "[eval", "[stdin", "[worker"].iter().any(|start| file.starts_with(start));
        (!function.is_empty() && is_source).then_some(frame)
    }
}

impl fmt::Display for ScriptFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        let Some(file) = &self.file else { return Ok(()) };
        write!(f, " ({file}")?;
        for number in self.line.iter().chain(&self.column) {
            write!(f, ":{number}")?;
        }
        f.write_str(")")
    }
}

/// A borrowed stack, leaf first.
#[derive(Clone, Copy, Debug)]
pub enum Stack<'a> {
    /// As a source builds it.
    Frames(&'a [Frame]),
    /// As words, which is also the form of the kernel's own call chains.
    Words(&'a [u64]),
    /// As words that still lie in a capture frame.
    Stored(syscap_format::Stack<'a>),
}

impl Stack<'_> {
    /// Appends the stack to `words`. `intern` gives the word that stands for a script frame or a
    /// marker. A reader takes a stack to start in user code, so a first marker for that context is
    /// written only if `marks_first_context` is set.
    #[inline]
    pub fn encode<E>(
        self,
        words: &mut Vec<u64>,
        marks_first_context: bool,
        mut intern: impl FnMut(&Frame) -> Result<u64, E>,
    ) -> Result<(), E> {
        match self {
            Self::Stored(stored) => words.extend(stored.iter()),
            Self::Words(ready) => words.extend_from_slice(ready),
            Self::Frames(frames) => {
                let mut context = (!marks_first_context).then_some(Context::User);
                for frame in frames {
                    if context.replace(frame.context()) != Some(frame.context()) {
                        words.push(frame.context().marker());
                    }
                    words.push(match frame {
                        Frame::Native { address, .. } => *address,
                        Frame::Script(_) | Frame::Marker(_) => intern(frame)?,
                    });
                }
            }
        }
        Ok(())
    }
}

/// An owned [`Stack`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StackBuf {
    Frames(Vec<Frame>),
    Words(Vec<u64>),
}

impl StackBuf {
    pub fn as_stack(&self) -> Stack<'_> {
        match self {
            Self::Frames(frames) => Stack::Frames(frames),
            Self::Words(words) => Stack::Words(words),
        }
    }

    pub fn is_truncated(&self) -> bool {
        match self {
            Self::Frames(frames) => frames.last().is_some_and(Frame::is_truncated),
            Self::Words(words) => words.last() == Some(&syscap_rt::event::TRUNCATED),
        }
    }
}

/// The script frames and markers that words stand for.
pub struct FrameNames {
    frames: HashMap<u64, Frame>,
    interned: HashMap<Frame, u64>,
}

impl Default for FrameNames {
    fn default() -> Self {
        let frames = [(syscap_rt::event::TRUNCATED, Frame::truncated())].into_iter().collect();
        Self { frames, interned: HashMap::default() }
    }
}

impl FrameNames {
    /// Takes in an [`Event::FrameName`](crate::Event::FrameName).
    pub fn define(&mut self, word: u64, frame: Frame) {
        if word != syscap_rt::event::TRUNCATED {
            self.frames.insert(word, frame);
        }
    }

    /// Gives `frame` a word that no capture uses, for [`Stack::encode`].
    pub fn intern(&mut self, frame: &Frame) -> u64 {
        const FIRST_WORD: u64 = 0xE100_0000_0000_0000;
        if let Some(&word) = self.interned.get(frame) {
            return word;
        }
        let word = FIRST_WORD + self.interned.len() as u64;
        self.interned.insert(frame.clone(), word);
        self.frames.insert(word, frame.clone());
        word
    }

    /// The frame for a word that follows a marker for `context`.
    pub fn frame(&self, context: Context, word: u64) -> Frame {
        self.frames.get(&word).cloned().unwrap_or(Frame::Native { context, address: word })
    }
}

/// An address inside the instruction that a native frame stands for. A return address lies just past
/// its call, and may already belong to the next line or function.
pub fn instruction_address(address: u64, is_leaf: bool) -> u64 {
    address.wrapping_sub(u64::from(!is_leaf))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[test]
    fn names_become_typed_frames_and_come_back_unchanged() {
        let script = |function: &str, file: Option<&str>, line, column| {
            let file = file.map(Arc::from);
            Frame::Script(Arc::new(ScriptFrame { function: function.into(), file, line, column }))
        };
        for (name, frame) in [
            ("draw (/a b.js:3:13)", script("draw", Some("/a b.js"), Some(3), Some(13))),
            ("draw (main:7)", script("draw", Some("main"), Some(7), None)),
            (
                "block (2 levels) in f (/a (1)/b.rb:3)",
                script("block (2 levels) in f", Some("/a (1)/b.rb"), Some(3), None),
            ),
            ("scan (/a.py)", script("scan", Some("/a.py"), None, None)),
            ("draw (slow path)", script("draw (slow path)", None, None, None)),
            ("[truncated]", Frame::truncated()),
        ] {
            assert_eq!(Frame::from_name(name), frame);
            assert_eq!(frame.name().unwrap(), name);
        }
    }

    #[test]
    fn each_context_gets_one_marker() {
        let mut names = FrameNames::default();
        let mut encode = |frames: &[Frame], marks_first_context| {
            let mut words = Vec::new();
            let intern = |frame: &Frame| Ok::<_, Infallible>(names.intern(frame));
            Stack::Frames(frames).encode(&mut words, marks_first_context, intern).unwrap();
            words
        };
        let [kernel, user] = [Context::Kernel, Context::User].map(Context::marker);
        assert_eq!(encode(&[Frame::user(1), Frame::user(2)], false), [1, 2]);
        assert_eq!(encode(&[Frame::user(1), Frame::user(2)], true), [user, 1, 2]);
        let words = encode(&[Frame::kernel(9), Frame::truncated()], false);
        assert_eq!(words[..3], [kernel, 9, user]);
        assert_eq!(names.frame(Context::User, words[3]), Frame::truncated());
    }
}
