//! Reads keys from the terminal. crossterm's own reader is not used, because it spins for ever once the
//! terminal has hung up.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use ratatui::crossterm::event::KeyCode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Returns the keys that arrive within `timeout`, or `None` if the terminal has hung up.
pub fn read(mut terminal: &File, timeout: Duration) -> io::Result<Option<Vec<KeyCode>>> {
    let timeout = Timespec::try_from(timeout).ok();
    if poll(&mut [PollFd::new(terminal, PollFlags::IN)], timeout.as_ref()).unwrap_or(0) == 0 {
        return Ok(Some(Vec::new()));
    }
    let mut bytes = [0; 256];
    match terminal.read(&mut bytes) {
        Ok(0) => Ok(None),
        Ok(len) => Ok(Some(parse(&String::from_utf8_lossy(&bytes[..len])))),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Some(Vec::new())),
        Err(error) => Err(error),
    }
}

/// Leaves out the keys that the view has no use for.
fn parse(input: &str) -> Vec<KeyCode> {
    let mut keys = Vec::new();
    let mut characters = input.chars().peekable();
    while let Some(character) = characters.next() {
        keys.extend(match character {
            '\x1b' if characters.next_if(|next| matches!(next, '[' | 'O')).is_some() => {
                let parameters: String =
                    std::iter::from_fn(|| characters.next_if(|&it| it < '@')).collect();
                match (&*parameters, characters.next()) {
                    (_, Some('A')) => Some(KeyCode::Up),
                    (_, Some('B')) => Some(KeyCode::Down),
                    (_, Some('H')) | ("1" | "7", Some('~')) => Some(KeyCode::Home),
                    ("5", Some('~')) => Some(KeyCode::PageUp),
                    ("6", Some('~')) => Some(KeyCode::PageDown),
                    _ => None,
                }
            }
            '\x1b' => Some(KeyCode::Esc),
            '\r' | '\n' => Some(KeyCode::Enter),
            '\x08' | '\x7f' => Some(KeyCode::Backspace),
            _ => (!character.is_control()).then_some(KeyCode::Char(character)),
        });
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::KeyCode::{Backspace, Char, Down, Enter, Esc, PageUp, Up};

    #[test]
    fn sequences_become_single_keys() {
        let keys = super::parse("é\x1b[A\x1bOB\x1b[5~\x1b[1;5C\x7f\x1bq\r");
        assert_eq!(keys, [Char('é'), Up, Down, PageUp, Backspace, Esc, Char('q'), Enter]);
    }
}
