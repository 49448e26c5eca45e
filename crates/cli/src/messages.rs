//! Prints the messages that syscap's crates log. No other crate writes to the terminal.
//!
//! Errors and warnings always show. `record --quiet` hides the `info` level.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use log::{LevelFilter, Log, Metadata, Record};
use syscap_base::text;

/// The messages that wait while a full-screen view has the terminal, or `None` at other times.
static HELD_BACK: Mutex<Option<Vec<String>>> = Mutex::new(None);

struct StandardError;

impl Log for StandardError {
    /// Dependencies log too, but their messages mean nothing to the user.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("syscap")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let line = format!("syscap: {}\n", text::escape_control(&record.args().to_string()));
            if let Some(lines) = &mut *held_back() {
                return lines.push(line);
            }
            print(&line);
        }
    }

    fn flush(&self) {}
}

/// Installs the logger, which writes to standard error.
pub fn install() {
    log::set_logger(&StandardError).expect("only `main` sets a logger");
    log::set_max_level(LevelFilter::Info);
}

pub fn hide_info() {
    log::set_max_level(LevelFilter::Warn);
}

fn print(line: &str) {
    // A closed standard error is no reason to stop.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

fn held_back() -> MutexGuard<'static, Option<Vec<String>>> {
    HELD_BACK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps all messages off the terminal until [`release`].
pub fn hold_back() {
    held_back().get_or_insert_default();
}

/// Prints the messages that were held back.
pub fn release() {
    let lines = held_back().take();
    print(&lines.unwrap_or_default().concat());
}
