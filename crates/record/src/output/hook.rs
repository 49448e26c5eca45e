//! Runs the user's command on each finished file of a rotation, one file at a time.
//!
//! A hidden marker lies beside each file until the command has succeeded for it. `--keep` spares a file
//! that has a marker, and the next recorder in the folder runs its command on that file.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::inherited::InheritedState;
use crate::signals::is_stop_pending;

const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// After this long, the recorder says why it has not exited yet.
const QUIET_WAIT_POLLS: u32 = 100;

pub struct RotationHook {
    files: Sender<PathBuf>,
    thread: JoinHandle<()>,
}

fn marker_of(file: &Path) -> PathBuf {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    file.with_file_name(format!(".{name}.pending"))
}

pub fn mark_pending(file: &Path) -> io::Result<()> {
    File::create(marker_of(file)).map(drop)
}

pub fn is_pending(file: &Path) -> bool {
    marker_of(file).exists()
}

impl RotationHook {
    /// Call this before any perf event is opened, so that the commands do not inherit it.
    pub fn start(command: OsString, inherited: InheritedState) -> Result<Self> {
        let (files, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("syscap-hook".into())
            .spawn(move || run_all(command, inherited, receiver))
            .context("cannot start the thread for --on-rotate")?;
        Ok(Self { files, thread })
    }

    pub fn enqueue(&self, file: PathBuf) {
        // A thread that panicked has printed why, and the file keeps its marker.
        let _ = self.files.send(file);
    }

    /// Waits for the commands that remain, unless a signal asks the recorder to stop.
    pub fn finish(self) {
        drop(self.files);
        for poll in 0.. {
            if self.thread.is_finished() || is_stop_pending() {
                break;
            }
            if poll == QUIET_WAIT_POLLS {
                log::info!(
                    "waiting for --on-rotate; after Ctrl-C, the next recording runs it on the rest"
                );
            }
            std::thread::sleep(EXIT_POLL_INTERVAL);
        }
    }
}

/// Each new file is tried at once. If that works, the files that failed earlier are tried again.
fn run_all(mut script: OsString, inherited: InheritedState, files: Receiver<PathBuf>) {
    // The path is an argument of the shell, so the shell never reads it as code.
    script.push(r#" "$1""#);
    let mut failed = VecDeque::new();
    let succeeds = |file: &Path| {
        let result = if file.exists() { run(&script, file, inherited) } else { Ok(()) };
        match &result {
            Ok(()) => drop(fs::remove_file(marker_of(file))),
            Err(error) => log::warn!(
                "--on-rotate failed for {}: {error}; the file is kept, and will be tried again",
                file.display()
            ),
        }
        result.is_ok()
    };
    for file in files {
        if succeeds(&file) {
            failed.retain(|earlier: &PathBuf| !succeeds(earlier));
        } else {
            failed.push_back(file);
        }
    }
}

fn run(script: &OsString, file: &Path, inherited: InheritedState) -> Result<()> {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script).arg("sh").arg(std::path::absolute(file)?);
    // In a process group of its own, the command is out of the reach of Ctrl-C.
    command.stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
    inherited.with_open_streams().restore_in(&mut command);
    let status = command.status()?;
    anyhow::ensure!(status.success(), "{status}");
    Ok(())
}
