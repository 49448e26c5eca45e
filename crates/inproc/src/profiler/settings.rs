//! The settings of a self-profiler. `syscap::ProfilerBuilder` documents them for the user.

use std::fs::File;
use std::path::PathBuf;

/// Where the user wants the capture.
#[derive(Debug)]
pub enum Output {
    /// The recorder, or else `SYSPROF_TRACE_FD`, or else a file in the temporary folder.
    Default,
    /// A path that may contain placeholders such as `%PID%`.
    Path(PathBuf),
    File(File),
}

#[derive(Debug)]
pub struct Settings {
    /// A number that distinguishes this profiler from the others in the process.
    pub id: u64,
    /// The process that made the settings.
    pub pid: u32,
    /// Samples per second for each thread.
    pub rate: u32,
    /// Whether the rate is in CPU time, and not in real time.
    pub is_cpu_time: bool,
    pub has_native_frames: bool,
    pub has_labels: bool,
    pub output: Output,
    /// The text that replaces `%ADDRESS%` in the path.
    pub address: String,
    /// Whether only the threads that add themselves are sampled.
    pub only_chosen_threads: bool,
    pub toggle_by_sigusr2: bool,
    /// Whether the program installs the signal handlers, and chains to the profiler from them.
    pub host_owns_signals: bool,
}
