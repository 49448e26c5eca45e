//! The levels of log messages.

/// How serious a log message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// An operation failed.
    Error,
    /// Something looks wrong.
    Warning,
    /// Routine information.
    Info,
    /// Information for developers.
    Debug,
}

impl Level {
    /// Returns the GLib log level, which is what captures store.
    #[doc(hidden)]
    #[inline]
    pub fn __severity(self) -> u16 {
        match self {
            Self::Error => 4,
            Self::Warning => 16,
            Self::Info => 64,
            Self::Debug => 128,
        }
    }
}
