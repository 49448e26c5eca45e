//! The options that the recorder adds to a runtime's command line.

use std::ffi::OsString;

/// The options to put before the user's own arguments.
#[derive(Default)]
pub(super) struct AddedOptions {
    pub options: Vec<OsString>,
    /// Whether the options make the runtime write a perf map.
    pub writes_perf_map: bool,
    /// A message for the user about the limits of these options.
    pub note: Option<String>,
}
