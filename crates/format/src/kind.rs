//! The kinds of frame, and counts of them.

macro_rules! kinds {
    ($($kind:ident = $code:literal, $name:literal;)*) => {
        /// The kind of a frame. [`Body`](crate::Body) describes each kind.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FrameKind {
            $(#[doc = concat!("Type ", $code, ", named `", $name, "`.")] $kind = $code,)*
        }

        impl FrameKind {
            const ALL: &[Self] = &[$(Self::$kind),*];

            /// The kind's name in `snake_case`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            #[inline]
            pub(crate) const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$kind),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    Timestamp = 1, "timestamp";
    Sample = 2, "sample";
    Map = 3, "map";
    Process = 4, "process";
    Fork = 5, "fork";
    Exit = 6, "exit";
    Jitmap = 7, "jitmap";
    CounterDefinitions = 8, "counter_definitions";
    CounterValues = 9, "counter_values";
    Mark = 10, "mark";
    Metadata = 11, "metadata";
    Log = 12, "log";
    FileChunk = 13, "file_chunk";
    Allocation = 14, "allocation";
    Overlay = 15, "overlay";
    Trace = 16, "trace";
    DbusMessage = 17, "dbus_message";
}

/// How many frames of each kind were written or read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FrameCounts([u64; FrameKind::ALL.len()]);

impl FrameCounts {
    /// The count of one kind.
    pub fn get(&self, kind: FrameKind) -> u64 {
        self.0[kind as usize - 1]
    }

    /// Every kind with its count, zero or not.
    pub fn iter(&self) -> impl Iterator<Item = (FrameKind, u64)> + '_ {
        FrameKind::ALL.iter().map(|&kind| (kind, self.get(kind)))
    }

    #[inline]
    pub(crate) fn add(&mut self, kind: FrameKind) {
        self.0[kind as usize - 1] += 1;
    }
}
