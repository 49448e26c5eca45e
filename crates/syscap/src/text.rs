//! Messages, formatted into fixed room.

use std::fmt::{self, Write};

/// Text that is ready, or still to be formatted.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    /// Bytes without a NUL at their end.
    Ready(&'a [u8]),
    /// Formatted only once there is room for it.
    Format(fmt::Arguments<'a>),
}

impl<'a> From<fmt::Arguments<'a>> for Message<'a> {
    #[inline(always)]
    fn from(arguments: fmt::Arguments<'a>) -> Self {
        arguments.as_str().map_or(Self::Format(arguments), |text| Self::Ready(text.as_bytes()))
    }
}

/// Formats as much as fits in `room`, in whole characters, and returns its length.
pub fn format_into(room: &mut [u8], arguments: fmt::Arguments<'_>) -> usize {
    let mut filling = Filling { room, len: 0 };
    // An error only says that the room is full, or that a value would not print the rest.
    let _ = filling.write_fmt(arguments);
    filling.len
}

struct Filling<'a> {
    room: &'a mut [u8],
    len: usize,
}

impl Write for Filling<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let free = &mut self.room[self.len..];
        let fits =
            (0..=free.len().min(text.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        free[..fits].copy_from_slice(&text.as_bytes()[..fits]);
        self.len += fits;
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_is_cut_between_characters() {
        let mut room = [0; 6];
        let len = super::format_into(&mut room, format_args!("{}{}{}", 1, "ééé", 2));
        assert_eq!(&room[..len], "1éé".as_bytes());
    }
}
