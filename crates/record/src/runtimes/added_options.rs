//! The changes that the recorder makes to a runtime's command line and environment.

use std::ffi::OsString;
use std::path::PathBuf;

use super::list_files::ListFile;

#[derive(Default)]
pub(super) struct AddedOptions {
    pub options: Vec<OsString>,
    /// Whether the options go after the first argument, and not before all of them.
    pub follows_subcommand: bool,
    /// Variables for this process alone, which only the launcher library can add.
    pub variables: Vec<(&'static str, &'static str)>,
    /// A file that the options make the runtime load.
    pub script: Option<PathBuf>,
    /// The file that the options make the runtime write.
    pub list_file: Option<ListFile>,
    /// A message for the user about the limits of these options.
    pub note: Option<String>,
}
