//! A mark that ends when a guard is dropped.

use std::fmt;

use crate::Time;
use crate::client::{self, Message, format_into};

/// A guard that ends its mark when it is dropped. [`scope!`](crate::scope!) creates it.
#[must_use = "the mark ends when this is dropped; bind it to a name such as `_scope`"]
pub struct Scope(Option<OpenMark>);

/// A started mark. It owns its text, so that it borrows nothing from the code that it measures.
struct OpenMark {
    start: Time,
    group: InlineText<23>,
    name: InlineText<39>,
    message: InlineText<200>,
}

/// Text that is stored inline, and truncated to `SIZE` bytes.
struct InlineText<const SIZE: usize> {
    bytes: [u8; SIZE],
    len: u8,
}

impl<const SIZE: usize> InlineText<SIZE> {
    #[inline]
    fn new(text: fmt::Arguments<'_>) -> Self {
        let mut bytes = [0; SIZE];
        Self { len: format_into(&mut bytes, text) as u8, bytes }
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl Scope {
    #[doc(hidden)]
    #[inline(always)]
    pub fn __inactive() -> Self {
        Self(None)
    }

    #[doc(hidden)]
    pub fn __start(group: &str, name: &str, message: fmt::Arguments<'_>) -> Self {
        Self(Some(OpenMark {
            group: InlineText::new(format_args!("{group}")),
            name: InlineText::new(format_args!("{name}")),
            message: InlineText::new(message),
            start: Time::now(),
        }))
    }
}

impl OpenMark {
    #[inline(never)]
    fn end(&self) {
        let message = Message::Bytes(self.message.as_bytes());
        let span = self.start.as_nanos()..Time::now().as_nanos();
        client::mark(self.group.as_bytes(), self.name.as_bytes(), span, message);
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(mark) = &self.0 {
            mark.end();
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("start", &self.0.as_ref().map(|mark| mark.start)).finish()
    }
}
