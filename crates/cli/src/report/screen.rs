//! The size of the output, and its few styles.

use std::os::fd::AsFd;

use anstyle::{AnsiColor, Style};

#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    pub height: usize,
}

impl Screen {
    /// A terminal's size, or else `COLUMNS` and `LINES`, or else that of a roomy window.
    pub fn of(output: impl AsFd) -> Self {
        let size = rustix::termios::tcgetwinsize(output).ok();
        let measure = |known: Option<u16>, variable, usual| {
            let set = || std::env::var(variable).ok()?.parse().ok();
            usize::from(
                known.filter(|&it| it > 0).or_else(set).filter(|&it| it > 0).unwrap_or(usual),
            )
        };
        Self {
            width: measure(size.map(|it| it.ws_col), "COLUMNS", 120).max(50),
            height: measure(size.map(|it| it.ws_row), "LINES", 24),
        }
    }
}

fn styled(style: Style, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{style}{text}{style:#}") }
}

pub fn bold(text: &str) -> String {
    styled(Style::new().bold(), text)
}

pub fn faint(text: &str) -> String {
    styled(Style::new().dimmed(), text)
}

pub fn alarming(text: &str) -> String {
    styled(AnsiColor::Yellow.on_default(), text)
}
