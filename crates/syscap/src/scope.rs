//! A mark that lasts as long as a value.

use std::fmt;

use crate::text::{Message, format_into};
use crate::{Time, collector};

/// Ends its mark when it is dropped. [`scope!`](crate::scope!) makes one.
#[must_use = "the mark ends when this is dropped; bind it to a name such as `_scope`"]
pub struct Scope(Option<Started>);

/// It owns its text, so that it borrows nothing from the code that it measures.
struct Started {
    start: Time,
    group: Kept<23>,
    name: Kept<39>,
    message: Kept<200>,
}

struct Kept<const SIZE: usize> {
    bytes: [u8; SIZE],
    len: u8,
}

impl<const SIZE: usize> Kept<SIZE> {
    #[inline]
    fn new(text: fmt::Arguments<'_>) -> Self {
        let mut bytes = [0; SIZE];
        Self { len: format_into(&mut bytes, text) as u8, bytes }
    }

    fn text(&self) -> &[u8] {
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
        let (group, name) = (Kept::new(format_args!("{group}")), Kept::new(format_args!("{name}")));
        Self(Some(Started { group, name, message: Kept::new(message), start: Time::now() }))
    }
}

impl Started {
    #[inline(never)]
    fn end(&self) {
        let message = Message::Ready(self.message.text());
        collector::mark(self.group.text(), self.name.text(), self.start..Time::now(), message);
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(started) = &self.0 {
            started.end();
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("start", &self.0.as_ref().map(|started| started.start))
            .finish()
    }
}
