//! Asks a HotSpot JVM to write its perf map, through the attach protocol that `jcmd` uses.
//!
//! A JVM takes commands on the socket `/tmp/.java_pidPID`. It opens that only when it gets SIGQUIT
//! while the file `/tmp/.attach_pidPID` exists. At any other time the signal prints all stacks on the
//! program's output, or kills a JVM that is still starting. So the signal is sent only when all that
//! can be checked says that it will be taken as a request.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use syscap_base::procfs;
use syscap_format::Pid;
use syscap_symbols::{file_contains, open_regular};

use super::perf_data::{self, AttachSupport};
use super::temp_folder::{TempFolder, has_open};
use crate::runtimes::java::{FRAME_POINTER, TOO_OLD};
use crate::runtimes::list_files::{FOLDER, perf_map_name};

const COMMAND: &str = "Compiler.perfmap";
/// The thread that acts on SIGQUIT. A JVM has none under `-Xrs`.
const SIGNAL_THREAD: &str = "Signal Dispatch";
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a JVM may take to start, or to answer another tool's signal.
const START_TIMEOUT_SECONDS: i64 = 10;
const MAX_REPLY_BYTES: u64 = 64 << 10;
const MAX_PERF_DATA_BYTES: u64 = 2 << 20;
const LISTENER_REMEDY: &str = "start it with -XX:+StartAttachListener";

pub(super) struct Jvm {
    pub pid: Pid,
    /// The paths of `libjvm.so` and of the performance counters, as the process sees them.
    pub library: PathBuf,
    pub perf_data: Option<PathBuf>,
    /// The names of the process's threads.
    pub threads: Vec<String>,
}

/// A perf map that a JVM has just written. Dropping this removes the file.
pub(super) struct WrittenMap {
    folder: TempFolder,
    /// The file's name, unless the user had asked for a map before.
    name: Option<String>,
    /// How long the JVM took to write it.
    pub duration: Duration,
    pub warning: Option<String>,
}

impl Drop for WrittenMap {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            self.folder.remove(name);
        }
    }
}

impl Jvm {
    fn outer_path(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.pid, path.display()).into()
    }

    /// The warning for a JVM whose library lacks the command.
    pub fn check_command(&self) -> Result<(), &'static str> {
        let has = |text: &str| file_contains(&self.outer_path(&self.library), text.as_bytes());
        // A library that an upgrade has removed has no text at all. The JVM then answers for itself.
        if has(COMMAND) || !has("JNI_CreateJavaVM") {
            Ok(())
        } else if has("gHotSpotVMStructs") {
            Err(TOO_OLD)
        } else {
            Err(
                "java will not name its methods, because only a HotSpot JVM can be asked for them; \
                 run the program on OpenJDK",
            )
        }
    }

    /// Returns `None` if it is too early to ask. An error is a clause that can follow "because".
    pub fn write_perf_map(&self) -> Result<Option<WrittenMap>> {
        let folder = TempFolder::open(self.pid, FOLDER.as_ref())
            .context("its /tmp cannot be reached; record as its user")?;
        let inner_pid = procfs::inner_pid(self.pid).unwrap_or(self.pid);
        let socket = format!(".java_pid{inner_pid}");
        let user = effective_user(self.pid).context("it has exited")?;
        // Until the JVM has started, a socket may be left over from an earlier process.
        if !self.has_started()
            || (folder.metadata(&socket).is_none()
                && !self.start_listener(&folder, inner_pid, &socket, user)?)
        {
            return Ok(None);
        }

        // A JVM that cannot create its map says so on the program's output.
        let name = perf_map_name(inner_pid);
        let existing = folder.metadata(&name);
        ensure!(
            existing.as_ref().is_none_or(|file| file.is_file() && file.uid() == user),
            "{FOLDER}/{name} belongs to another user; remove that file"
        );
        ensure!(
            existing.is_none() || !has_open(self.pid, &name),
            "an agent in it is writing {FOLDER}/{name}, which a request would overwrite"
        );
        let flag = send(&folder, &socket, "printflag", FRAME_POINTER)?;
        let warning = flag.contains(&format!("-{FRAME_POINTER}")).then(|| {
            format!(
                "java was started without -XX:+{FRAME_POINTER}, so the callers of its compiled \
                 methods are missing or wrong; start it with that option"
            )
        });
        let start = Instant::now();
        // A JVM that exits meanwhile may have written a map all the same.
        if let Err(error) = send(&folder, &socket, "jcmd", COMMAND)
            && folder.metadata(&name).is_none()
        {
            return Err(error);
        }
        let name = existing.is_none().then_some(name);
        Ok(Some(WrittenMap { folder, name, duration: start.elapsed(), warning }))
    }

    fn attach_support(&self) -> Option<AttachSupport> {
        let file = open_regular(&self.outer_path(self.perf_data.as_ref()?))?;
        let mut bytes = Vec::new();
        file.take(MAX_PERF_DATA_BYTES).read_to_end(&mut bytes).ok()?;
        perf_data::attach_support(&bytes)
    }

    fn has_started(&self) -> bool {
        match self.attach_support() {
            Some(support) => support != AttachSupport::Unknown,
            // Without the counters no signal is sent, so this need not be certain.
            None => self.has_thread("Common-Cleaner") || self.is_past_start_timeout(),
        }
    }

    fn has_thread(&self, name: &str) -> bool {
        self.threads.iter().any(|thread| thread == name)
    }

    fn is_past_start_timeout(&self) -> bool {
        procfs::start_time(self.pid).is_none_or(|time| unix_time() - time > START_TIMEOUT_SECONDS)
    }

    /// Checks that the JVM would take SIGQUIT as a request to listen.
    fn check_signal_is_safe(&self) -> Result<()> {
        match self.attach_support() {
            Some(AttachSupport::Enabled) => {}
            Some(_) => bail!("it takes no requests; start it without -XX:+DisableAttachMechanism"),
            None => {
                bail!("it has no hsperfdata file to show that it takes requests; {LISTENER_REMEDY}")
            }
        }
        let caught = procfs::status(self.pid, "SigCgt");
        let caught = caught.and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
        ensure!(
            caught & (1 << (libc::SIGQUIT - 1)) != 0 && self.has_thread(SIGNAL_THREAD),
            "it does not handle the signal that starts a request; {LISTENER_REMEDY}"
        );
        // The JDK has `bin/java` beside `lib/server/libjvm.so`.
        let executable = procfs::executable(self.pid).unwrap_or_default();
        ensure!(
            executable.ancestors().nth(2) == self.library.ancestors().nth(3),
            "it is embedded in a program that may handle signals itself; {LISTENER_REMEDY}"
        );
        Ok(())
    }

    /// Makes the JVM open `socket`. Returns false if that has to wait.
    fn start_listener(
        &self,
        folder: &TempFolder,
        inner_pid: Pid,
        socket: &str,
        user: u32,
    ) -> Result<bool> {
        self.check_signal_is_safe()?;
        // A stopped JVM might get the signal only after the recording.
        if matches!(procfs::thread_state(self.pid, self.pid.into()), Some(b'T' | b't')) {
            return Ok(false);
        }
        // The file is also a lock: once the JVM listens, a second signal would print its stacks.
        let trigger = format!(".attach_pid{inner_pid}");
        let options = File::options().write(true).create_new(true).mode(0o600).clone();
        let file = match options.open(folder.path(&trigger)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let age = folder.metadata(&trigger).map_or(0, |file| unix_time() - file.mtime());
                ensure!(
                    age < START_TIMEOUT_SECONDS,
                    "an earlier request has left {FOLDER}/{trigger} behind; remove that file"
                );
                return Ok(false);
            }
            opened => opened.context("its /tmp is not writable")?,
        };
        let result = self.signal_and_wait(&file, folder, socket, user);
        folder.remove(&trigger);
        result.map(|()| true)
    }

    fn signal_and_wait(
        &self,
        trigger: &File,
        folder: &TempFolder,
        socket: &str,
        user: u32,
    ) -> Result<()> {
        // The JVM ignores a file that is not its user's.
        if trigger.metadata()?.uid() != user {
            fchown(trigger, Some(user), None).context("it belongs to another user")?;
        }
        if folder.metadata(socket).is_some() {
            return Ok(());
        }
        let pid = rustix::process::Pid::from_raw(self.pid.0).context("it has no process id")?;
        rustix::process::kill_process(pid, Signal::QUIT).context("it cannot be signalled")?;
        // There is no time limit, because the file must be there whenever the JVM gets to look.
        while folder.metadata(socket).is_none() {
            ensure!(procfs::is_running(self.pid), "it has exited");
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

/// Runs one operation of version 1 of the protocol, which takes three arguments. Returns its output.
fn send(folder: &TempFolder, socket: &str, operation: &str, argument: &str) -> Result<String> {
    let exchange = || {
        let mut stream = folder.connect(socket, REPLY_TIMEOUT)?;
        stream.write_all(format!("1\0{operation}\0{argument}\0\0\0").as_bytes())?;
        let mut reply = Vec::new();
        stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply)?;
        io::Result::Ok(String::from_utf8_lossy(&reply).into_owned())
    };
    const CLOSED: &str = "it did not take a request; record with its user and group";
    let reply = exchange().map_err(|error| anyhow::anyhow!("{CLOSED} ({error})"))?;
    match reply.split_once('\n') {
        Some(("0", output)) => Ok(output.into()),
        Some((_, output)) => bail!("it answered \"{}\"", output.lines().next().unwrap_or_default()),
        None => bail!(CLOSED),
    }
}

fn effective_user(pid: Pid) -> Option<u32> {
    procfs::status(pid, "Uid")?.split_whitespace().nth(1)?.parse().ok()
}

fn unix_time() -> i64 {
    jiff::Timestamp::now().as_second()
}
