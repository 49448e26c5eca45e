//! Draws the status line of a running recording.
//!
//! The command writes to the same terminal, so the line gets the bottom row to itself, outside the
//! region that scrolls.

use std::io::{self, IsTerminal, Write};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::stderr;
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};
use syscap_base::text;
use syscap_record::{Progress, Status, StatusDisplay};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

pub struct StatusLine {
    is_enabled: bool,
    /// The terminal row that is reserved for the line.
    row: Option<u16>,
}

impl StatusLine {
    pub fn new(is_enabled: bool) -> Self {
        let can_draw =
            io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        Self { is_enabled: is_enabled && can_draw, row: None }
    }
}

impl StatusDisplay for StatusLine {
    fn show(&mut self, status: Status) {
        let Some((rows, columns)) = self.is_enabled.then(available_size).flatten() else {
            return self.clear();
        };
        let mut out = String::new();
        if self.row != Some(rows) {
            self.clear();
            self.row = Some(rows);
            // Moving down and up scrolls if the cursor is on the last row, and keeps its column.
            out = format!("\x1bD\x1b[A{SAVE_CURSOR}\x1b[1;{}r{RESTORE_CURSOR}", rows - 1);
        }
        let text = text::truncate(&format_status(status), usize::from(columns) - 1);
        out += &format!("{SAVE_CURSOR}\x1b[{rows};1H\x1b[0;7m{text}\x1b[0m\x1b[K{RESTORE_CURSOR}");
        draw(&out);
    }

    fn clear(&mut self) {
        if self.row.take().is_some() {
            // A resize may have moved the line, but the line is always below the cursor.
            draw(&format!("{SAVE_CURSOR}\x1b[r{RESTORE_CURSOR}\x1b[J"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}

fn format_status(status: Status) -> String {
    match status {
        Status::Recording(progress) => format_progress(progress),
        Status::ResolvingSymbols => " syscap: resolving symbols; Ctrl-C skips the rest ".into(),
    }
}

fn format_progress(progress: Progress) -> String {
    let seconds = progress.elapsed.as_secs();
    let samples = text::pluralize(progress.samples, "sample");
    let marks = match progress.marks {
        0 => String::new(),
        count => format!("{}, ", text::pluralize(count, "mark")),
    };
    let lost = text::count(progress.lost);
    let size = text::bytes(progress.bytes);
    let hint = if progress.is_stop_requested { "; Ctrl-C again stops recording" } else { "" };
    format!(" syscap: {seconds} s, {samples}, {marks}{lost} lost, {size}{hint} ")
}

/// The terminal's rows and columns, unless the recorder is in the background or a program such as
/// an editor has taken the screen.
fn available_size() -> Option<(u16, u16)> {
    let is_available = tcgetpgrp(stderr()).ok()? == rustix::process::getpgrp()
        && tcgetattr(stderr()).ok()?.local_modes.contains(LocalModes::ICANON);
    let size = tcgetwinsize(stderr()).ok()?;
    (is_available && size.ws_row > 3 && size.ws_col > 20).then_some((size.ws_row, size.ws_col))
}

/// Writes `sequence`, or drops it if the terminal is paused or gone.
fn draw(sequence: &str) {
    let terminal = stderr();
    let mut ready = [PollFd::new(&terminal, PollFlags::OUT)];
    if poll(&mut ready, Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 })) == Ok(1) {
        let _ = io::stderr().write_all(sequence.as_bytes());
    }
}
