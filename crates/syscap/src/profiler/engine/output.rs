//! Chooses where a run's capture goes, and harms no earlier one.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use syscap_inproc::sys::{pid, tid};
use syscap_inproc::{address, link};

use super::Settings;
use super::outlet::{Outlet, flock};
use crate::profiler::builder::{Output, variable};

pub enum Destination {
    /// `syscap record`, which reads the rings itself.
    Recorder,
    /// The run's own file, which is locked while it is written.
    File(Outlet),
    /// What all runs of the profiler are added to.
    Descriptor(Outlet),
}

impl Destination {
    /// Returns what a later run goes on with. The last bytes of a writer that failed are tried
    /// again here, so this is for a thread that SIGPIPE and SIGXFSZ cannot reach.
    pub fn close(self, has_failed: bool) -> Option<Outlet> {
        match self {
            Self::Descriptor(outlet) if !has_failed => return Some(outlet),
            Self::Descriptor(outlet) | Self::File(outlet) => outlet.close(),
            Self::Recorder => {}
        }
        None
    }
}

/// What one profiler has written in this process.
#[derive(Default)]
pub struct History {
    pub path: Option<PathBuf>,
    /// What [`Destination::close`] left.
    pub descriptor: Option<Outlet>,
    /// The number in the name of the last file; the first has none, and counts as 1.
    number: u32,
    has_used_descriptor: bool,
}

impl History {
    pub fn open(&mut self, settings: &Settings) -> io::Result<Destination> {
        if let Some(outlet) = self.descriptor.take() {
            return Ok(Destination::Descriptor(outlet));
        }
        match &settings.output {
            Output::File(_) if settings.pid != std::process::id() => Err(io::Error::new(
                ErrorKind::InvalidInput,
                "the profiler's descriptor is the parent process's; make a new profiler after a fork",
            )),
            Output::File(file) => self.add_to(file),
            Output::Path(path) => {
                let path = expand(path, &settings.address);
                let opened = if is_descriptor(&path) {
                    File::options().write(true).open(&path).and_then(|file| self.add_to(&file))
                } else {
                    let path = fs::canonicalize(&path).unwrap_or(path.clone());
                    self.keep_old(&path).and_then(|()| self.create(&path))
                };
                opened.map_err(|error| cannot_create(&path, error))
            }
            Output::Default if has_recorder() => Ok(Destination::Recorder),
            Output::Default => match unused_trace_fd() {
                Some(file) => self.add_to(&file),
                None => {
                    let folder = PathBuf::from(variable("TMPDIR").unwrap_or("/tmp".into()));
                    let path = folder.join(format!("syscap-{}.syscap", pid()));
                    self.create(&path).map_err(|error| cannot_create(&path, error))
                }
            },
        }
    }

    fn add_to(&mut self, file: &File) -> io::Result<Destination> {
        // Opening it again would empty it.
        if std::mem::replace(&mut self.has_used_descriptor, true) {
            return Err(io::Error::other("an earlier run could not write to the descriptor"));
        }
        Outlet::new(file).map(Destination::Descriptor)
    }

    fn keep_old(&self, path: &Path) -> io::Result<()> {
        if self.number > 0 || !File::open(path).is_ok_and(|old| lock(&old)) {
            return Ok(());
        }
        let mut old = path.as_os_str().to_owned();
        old.push(".old");
        fs::rename(path, old)
    }

    /// It only ever makes new files, so a link that someone planted is not followed.
    fn create(&mut self, path: &Path) -> io::Result<Destination> {
        loop {
            let name = numbered(path, self.number + 1);
            match File::options().read(true).write(true).create_new(true).mode(0o600).open(&name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.number += 1,
                Err(error) => return Err(error),
                Ok(file) => {
                    lock(&file);
                    (self.number, self.path) = (self.number + 1, Some(name));
                    return Outlet::new(&file).map(Destination::File);
                }
            }
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.descriptor.take().into_iter().for_each(Outlet::close);
    }
}

fn cannot_create(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
}

fn is_descriptor(path: &Path) -> bool {
    ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"].iter().any(|it| path.starts_with(it))
        || fs::metadata(path).is_ok_and(|it| !it.is_file())
}

fn has_recorder() -> bool {
    address::learn() && !link::is_absent()
}

/// Children inherit it, and the first process to write there keeps it.
fn unused_trace_fd() -> Option<File> {
    let path = Path::new("/dev/fd").join(variable("SYSPROF_TRACE_FD")?);
    fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() == 0)?;
    File::options().read(true).write(true).open(path).ok()
}

fn lock(file: &File) -> bool {
    flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB)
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
