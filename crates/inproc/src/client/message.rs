//! Formats the messages of marks and logs into fixed buffers.

use std::fmt::{self, Write};

use syscap_rt::event;

const MAX_MESSAGE_BYTES: usize = 4000;

/// The message of a mark or a log.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    /// Finished text, without a terminating NUL.
    Bytes(&'a [u8]),
    /// Text that is formatted only once the ring has space for it.
    Format(fmt::Arguments<'a>),
}

impl<'a> From<fmt::Arguments<'a>> for Message<'a> {
    #[inline(always)]
    fn from(arguments: fmt::Arguments<'a>) -> Self {
        arguments.as_str().map_or(Self::Format(arguments), |text| Self::Bytes(text.as_bytes()))
    }
}

impl Message<'_> {
    /// The most bytes that the message takes in a capture frame, with its NUL and padding.
    #[inline(always)]
    pub(super) fn max_size(&self) -> usize {
        8 + match self {
            Self::Bytes(text) => text.len().min(MAX_MESSAGE_BYTES),
            Self::Format(_) => MAX_MESSAGE_BYTES,
        }
    }

    /// Writes the message at `offset`, and returns its length.
    #[inline(always)]
    pub(super) fn write_at(self, buffer: &mut [u8], offset: usize) -> usize {
        match self {
            Self::Bytes(text) => {
                let text = event::truncate_utf8(text, MAX_MESSAGE_BYTES);
                event::put_text(buffer, offset, text);
                text.len()
            }
            Self::Format(arguments) => {
                format_into(&mut buffer[offset..offset + MAX_MESSAGE_BYTES], arguments)
            }
        }
    }
}

/// Formats as many whole characters as fit in `buffer`, and returns their length in bytes.
#[inline]
pub fn format_into(buffer: &mut [u8], arguments: fmt::Arguments<'_>) -> usize {
    let mut writer = TruncatingWriter { buffer, len: 0 };
    // An error only means that the buffer is full, or that a value failed to format itself.
    let _ = writer.write_fmt(arguments);
    writer.len
}

struct TruncatingWriter<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl Write for TruncatingWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let free = &mut self.buffer[self.len..];
        let len =
            (0..=free.len().min(text.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        free[..len].copy_from_slice(&text.as_bytes()[..len]);
        self.len += len;
        if len == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_is_truncated_between_characters() {
        let mut buffer = [0; 6];
        let len = super::format_into(&mut buffer, format_args!("{}{}{}", 1, "ééé", 2));
        assert_eq!(&buffer[..len], "1éé".as_bytes());
    }
}
