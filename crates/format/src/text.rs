//! Strings as captures hold them: usually UTF-8, but not always.

use std::borrow::Cow;
use std::fmt;

/// A string borrowed from a frame. It need not be UTF-8, and it may hold control characters.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Text<'a>(pub(crate) &'a [u8]);

impl<'a> Text<'a> {
    /// The bytes, without the final NUL.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// The string, with U+FFFD in place of invalid UTF-8.
    pub fn to_string_lossy(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0)
    }
}

impl<'a> From<&'a str> for Text<'a> {
    /// The string up to its first NUL, to put in a frame that is being edited.
    fn from(text: &'a str) -> Self {
        Self(until_nul(text.as_bytes()))
    }
}

impl AsRef<[u8]> for Text<'_> {
    fn as_ref(&self) -> &[u8] {
        self.0
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.0 == other.as_bytes()
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string_lossy().fmt(f)
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}

/// The part of `bytes` that a C reader would see.
#[inline]
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, |text| text.to_bytes())
}

/// Truncates `text` to at most `limit` bytes, without splitting a UTF-8 character.
#[inline]
pub(crate) fn truncate(text: &[u8], limit: usize) -> &[u8] {
    let text = until_nul(text);
    if text.len() <= limit {
        return text;
    }
    let starts_character = |at: &usize| text[*at] & 0xC0 != 0x80;
    let end = (limit.saturating_sub(3)..=limit).rev().find(starts_character);
    &text[..end.unwrap_or(limit)]
}
