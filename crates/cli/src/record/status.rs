//! The live status line.
//!
//! The command writes to the same terminal, so the line gets the bottom row to itself, outside the
//! region that scrolls.

use std::io::{self, IsTerminal, Write};

use rustix::stdio::stderr;
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

pub struct StatusLine {
    is_wanted: bool,
    /// The row that it holds.
    row: Option<u16>,
}

impl StatusLine {
    pub fn new(is_wanted: bool) -> Self {
        let can_draw =
            io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|it| it != "dumb");
        Self { is_wanted: is_wanted && can_draw, row: None }
    }

    pub fn show(&mut self, text: impl FnOnce() -> String) {
        let Some((rows, columns)) = self.is_wanted.then(free_terminal).flatten() else {
            return self.clear();
        };
        let mut out = String::new();
        if self.row != Some(rows) {
            self.clear();
            self.row = Some(rows);
            // Down and up again scrolls if the cursor is on the last row, and keeps its column.
            out = format!("\x1bD\x1b[A{SAVE_CURSOR}\x1b[1;{}r{RESTORE_CURSOR}", rows - 1);
        }
        let text = crate::text::fit(&text(), usize::from(columns) - 1);
        out += &format!("{SAVE_CURSOR}\x1b[{rows};1H\x1b[0;7m{text}\x1b[0m\x1b[K{RESTORE_CURSOR}");
        draw(&out);
    }

    pub fn clear(&mut self) {
        if self.row.take().is_some() {
            // Wherever a change of size has moved it, it is below the cursor.
            draw(&format!("{SAVE_CURSOR}\x1b[r{RESTORE_CURSOR}\x1b[J"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}

/// The terminal's rows and columns, unless the recorder is in the background or a program such as
/// an editor has taken the screen.
fn free_terminal() -> Option<(u16, u16)> {
    let is_ours = tcgetpgrp(stderr()).ok()? == rustix::process::getpgrp()
        && tcgetattr(stderr()).ok()?.local_modes.contains(LocalModes::ICANON);
    let size = tcgetwinsize(stderr()).ok()?;
    (is_ours && size.ws_row > 3 && size.ws_col > 20).then_some((size.ws_row, size.ws_col))
}

/// Leaves the line out rather than wait for a terminal that is paused or gone.
fn draw(sequence: &str) {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let terminal = stderr();
    let mut ready = [PollFd::new(&terminal, PollFlags::OUT)];
    if poll(&mut ready, Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 })) == Ok(1) {
        let _ = io::stderr().write_all(sequence.as_bytes());
    }
}
