//! Chooses where a run's capture goes, and harms no earlier one.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use syscap_format::Writer;
use syscap_rt::ring::Header;

use super::Settings;
use crate::collector::process::{pid, tid};
use crate::collector::{address, link};
use crate::profiler::builder::{Output, variable};

pub enum Destination {
    /// `syscap record`, which reads the rings itself.
    Recorder,
    /// The run's own file, which is locked while it is written.
    File(Writer, File),
    /// What all runs of the profiler are added to.
    Descriptor(Writer),
}

impl Destination {
    /// Returns the writer that a later run goes on with. The last bytes of one that failed are
    /// tried again here, so this is for a thread that SIGPIPE and SIGXFSZ cannot reach.
    pub fn close(self, has_failed: bool) -> Option<Writer> {
        match self {
            Self::Descriptor(writer) if !has_failed => return Some(writer),
            // A child of `fork` shares the lock, and would keep it.
            Self::File(_, file) => drop(flock(&file, libc::LOCK_UN)),
            _ => {}
        }
        None
    }
}

/// What one profiler has written in this process.
#[derive(Default)]
pub struct History {
    pub path: Option<PathBuf>,
    /// The number in the name of the last file; the first has none, and counts as 1.
    number: u32,
    descriptor: Option<Writer>,
    has_used_file: bool,
}

impl History {
    pub fn open(&mut self, settings: &Settings) -> io::Result<Destination> {
        if let Some(writer) = self.descriptor.take() {
            return Ok(Destination::Descriptor(writer));
        }
        match &settings.output {
            Output::File(_) if settings.pid != std::process::id() => Err(io::Error::new(
                ErrorKind::InvalidInput,
                "the profiler's descriptor is the parent process's; make a new profiler after a fork",
            )),
            Output::File(_) if std::mem::replace(&mut self.has_used_file, true) => {
                Err(io::Error::other("an earlier run could not write to the profiler's descriptor"))
            }
            Output::File(file) => Ok(Destination::Descriptor(
                Writer::from_file(file.try_clone()?).map_err(described)?,
            )),
            Output::Path(path) => self.create(&expand(path, &settings.address), true),
            Output::Default if has_recorder() => Ok(Destination::Recorder),
            Output::Default => match unused_trace_fd()? {
                Some(writer) => Ok(Destination::Descriptor(writer)),
                None => {
                    let folder = PathBuf::from(variable("TMPDIR").unwrap_or("/tmp".into()));
                    self.create(&folder.join(format!("syscap-{}.syscap", pid())), false)
                }
            },
        }
    }

    /// Takes what [`Destination::close`] left.
    pub fn keep(&mut self, descriptor: Option<Writer>) {
        self.descriptor = descriptor;
    }

    /// It only ever makes new files, so a link that someone planted is not followed.
    fn create(&mut self, path: &Path, is_chosen: bool) -> io::Result<Destination> {
        let failed = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
        };
        if is_chosen && fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            let device = File::options().write(true).open(path).map_err(failed)?;
            return Ok(Destination::Descriptor(Writer::from_stream(device)));
        }
        let is_unused = |old: File| flock(&old, libc::LOCK_EX | libc::LOCK_NB);
        if is_chosen && self.number == 0 && File::open(path).is_ok_and(is_unused) {
            let mut old = path.as_os_str().to_owned();
            old.push(".old");
            fs::rename(path, old).map_err(failed)?;
        }
        loop {
            let name = numbered(path, self.number + 1);
            match File::options().read(true).write(true).create_new(true).mode(0o600).open(&name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.number += 1,
                Err(error) => return Err(failed(error)),
                Ok(file) => {
                    flock(&file, libc::LOCK_EX | libc::LOCK_NB);
                    (self.number, self.path) = (self.number + 1, Some(name));
                    return Ok(Destination::File(
                        Writer::from_file(file.try_clone()?).map_err(described)?,
                        file,
                    ));
                }
            }
        }
    }
}

/// With its cause in the text, since that is all that a C program gets.
pub fn described(error: syscap_format::Error) -> io::Error {
    let cause =
        std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>());
    match cause {
        Some(cause) => io::Error::new(cause.kind(), format!("{error}: {cause}")),
        None => io::Error::other(error.to_string()),
    }
}

fn has_recorder() -> bool {
    address::learn() && link::offer(tid(), 4096, Header::SYSCAP).is_ok()
}

/// Children inherit it, and the first process to write there keeps it.
fn unused_trace_fd() -> io::Result<Option<Writer>> {
    let Some(fd) = variable("SYSPROF_TRACE_FD") else { return Ok(None) };
    match fs::metadata(Path::new("/dev/fd").join(fd)) {
        Ok(file) if file.is_file() && file.len() == 0 => Writer::from_env().map_err(described),
        _ => Ok(None),
    }
}

fn flock(file: &File, operation: i32) -> bool {
    // SAFETY: it takes integers.
    unsafe { libc::flock(file.as_raw_fd(), operation) == 0 }
}

fn expand(pattern: &Path, address: &str) -> PathBuf {
    let values =
        [("%PID%", pid().to_string()), ("%TID%", tid().to_string()), ("%ADDRESS%", address.into())];
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    while let [first, ..] = rest {
        let (len, text) = match values.iter().find(|(name, _)| rest.starts_with(name.as_bytes())) {
            Some((name, value)) => (name.len(), value.as_bytes()),
            None => (1, std::slice::from_ref(first)),
        };
        path.extend(text);
        rest = &rest[len..];
    }
    OsString::from_vec(path).into()
}

/// `a.syscap`, `a.2.syscap`, and so on.
fn numbered(path: &Path, number: u32) -> PathBuf {
    if number == 1 {
        return path.to_owned();
    }
    let mut extension = OsString::from(number.to_string());
    extension.extend(path.extension().into_iter().flat_map(|old| [OsStr::new("."), old]));
    path.with_extension(extension)
}
