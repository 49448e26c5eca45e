//! Prints the messages that syscap's crates log. No other crate writes to the terminal.
//!
//! Errors and warnings always show. `record --quiet` hides the `info` level.

use std::io::Write;

use log::{LevelFilter, Log, Metadata, Record};
use syscap_base::text;

struct StandardError;

impl Log for StandardError {
    /// Dependencies log too, but their messages mean nothing to the user.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("syscap")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let line = format!("syscap: {}\n", text::escape_control(&record.args().to_string()));
            // A closed standard error is no reason to stop.
            let _ = std::io::stderr().write_all(line.as_bytes());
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
