//! Finds the size of the terminal.

use std::os::fd::AsFd;

const DEFAULT_WIDTH: u16 = 120;
const DEFAULT_HEIGHT: u16 = 24;
const MIN_WIDTH: usize = 50;

/// A size in character cells.
#[derive(Clone, Copy)]
pub struct TerminalSize {
    pub width: usize,
    pub height: usize,
}

impl TerminalSize {
    /// Uses the size of `output` if it is a terminal, then `COLUMNS` and `LINES`, then a default.
    pub fn of(output: impl AsFd) -> Self {
        let size = rustix::termios::tcgetwinsize(output).ok();
        let width = dimension(size.map(|size| size.ws_col), "COLUMNS", DEFAULT_WIDTH);
        let height = dimension(size.map(|size| size.ws_row), "LINES", DEFAULT_HEIGHT);
        Self { width: width.max(MIN_WIDTH), height }
    }
}

fn dimension(from_terminal: Option<u16>, variable: &str, default: u16) -> usize {
    from_terminal
        .filter(|&cells| cells > 0)
        .or_else(|| std::env::var(variable).ok()?.parse().ok())
        .filter(|&cells| cells > 0)
        .unwrap_or(default)
        .into()
}
