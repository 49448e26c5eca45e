//! Forwards the records of the `log` crate.

use log::{LevelFilter, Log, Metadata, Record, SetLoggerError};

use crate::Level;

/// Sends every record of the `log` crate to the recorder. Without a recorder, `log`'s macros stay
/// disabled.
///
/// This fails if the program already has a logger. Use [`Logger`] to keep both.
pub fn init_log() -> Result<(), SetLoggerError> {
    log::set_boxed_logger(Box::new(Logger(None)))?;
    log::set_max_level(if crate::is_active() { LevelFilter::Trace } else { LevelFilter::Off });
    Ok(())
}

/// A logger that sends each record to the recorder, and then to another logger.
pub struct Logger(Option<Box<dyn Log>>);

impl Logger {
    /// Wraps `other`. Install the result with `log::set_boxed_logger`. The recorder gets every level
    /// that `log::set_max_level` allows.
    pub fn before(other: impl Log + 'static) -> Self {
        Self(Some(Box::new(other)))
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        crate::is_active() || self.0.as_ref().is_some_and(|other| other.enabled(metadata))
    }

    fn log(&self, record: &Record<'_>) {
        let level = match record.level() {
            log::Level::Error => Level::Error,
            log::Level::Warn => Level::Warning,
            log::Level::Info => Level::Info,
            log::Level::Debug | log::Level::Trace => Level::Debug,
        };
        crate::log!(level, record.target(), "{}", record.args());
        if let Some(other) = &self.0 {
            other.log(record);
        }
    }

    fn flush(&self) {
        if let Some(other) = &self.0 {
            other.flush();
        }
    }
}

impl std::fmt::Debug for Logger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Logger").finish_non_exhaustive()
    }
}
