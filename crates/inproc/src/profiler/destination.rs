//! Chooses where a run's capture goes, without overwriting an earlier capture.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::capture_file::{CaptureFile, try_lock};
use super::settings::{Output, Settings};
use crate::secure_env::secure_variable;
use crate::sys::{pid, tid};
use crate::{address, link};

pub enum Destination {
    /// `syscap record`, which reads the rings itself.
    Recorder,
    /// A file for this run alone, which is locked while it is written.
    File(CaptureFile),
    /// A descriptor that every run of the profiler appends to.
    Descriptor(CaptureFile),
}

impl Destination {
    /// Ends a run's output, and returns the file if a later run can append to it.
    ///
    /// A writer that has failed retries its last bytes here, so the calling thread must block
    /// SIGPIPE and SIGXFSZ.
    pub fn close(self, has_failed: bool) -> Option<CaptureFile> {
        match self {
            Self::Descriptor(file) if !has_failed => return Some(file),
            Self::Descriptor(file) | Self::File(file) => file.close(),
            Self::Recorder => {}
        }
        None
    }
}

/// What one profiler has written in this process.
#[derive(Default)]
pub struct OutputHistory {
    /// The file that the profiler created last.
    pub last_path: Option<PathBuf>,
    /// The file that [`Destination::close`] returned after the last run.
    pub reusable_file: Option<CaptureFile>,
    /// The number in the last file's name. The first file has none, and counts as 1.
    last_number: u32,
    has_used_descriptor: bool,
}

impl OutputHistory {
    /// Opens the destination of the next run.
    pub fn open(&mut self, settings: &Settings) -> io::Result<Destination> {
        if let Some(file) = self.reusable_file.take() {
            return Ok(Destination::Descriptor(file));
        }
        match &settings.output {
            Output::File(_) if settings.pid != std::process::id() => Err(io::Error::new(
                ErrorKind::InvalidInput,
                "the profiler's descriptor belongs to the parent process; make a new profiler \
                 after a fork",
            )),
            Output::File(file) => self.use_descriptor(file),
            Output::Path(pattern) => {
                let path = expand_placeholders(pattern, &settings.address);
                self.open_path(&path).map_err(|error| cannot_create(&path, error))
            }
            Output::Default if has_recorder() => Ok(Destination::Recorder),
            Output::Default => match unused_trace_fd() {
                Some(file) => self.use_descriptor(&file),
                None => {
                    let folder = PathBuf::from(secure_variable("TMPDIR").unwrap_or("/tmp".into()));
                    let path = folder.join(format!("syscap-{}.syscap", pid()));
                    self.create(&path).map_err(|error| cannot_create(&path, error))
                }
            },
        }
    }

    fn open_path(&mut self, path: &Path) -> io::Result<Destination> {
        if is_descriptor_or_special(path) {
            return self.use_descriptor(&File::options().write(true).open(path)?);
        }
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        self.back_up_existing(&path)?;
        self.create(&path)
    }

    fn use_descriptor(&mut self, file: &File) -> io::Result<Destination> {
        // A second writer would truncate the file.
        if self.has_used_descriptor {
            return Err(io::Error::other("an earlier run could not write to the descriptor"));
        }
        self.has_used_descriptor = true;
        CaptureFile::new(file).map(Destination::Descriptor)
    }

    /// Before the first run, renames a file at `path` to `PATH.old`, unless it is being written.
    fn back_up_existing(&self, path: &Path) -> io::Result<()> {
        if self.last_number > 0 || !File::open(path).is_ok_and(|existing| try_lock(&existing)) {
            return Ok(());
        }
        let mut backup = path.as_os_str().to_owned();
        backup.push(".old");
        fs::rename(path, backup)
    }

    /// Creates the first numbered variant of `path` that does not exist. The file is always new, so
    /// a symbolic link that an attacker planted is not followed.
    fn create(&mut self, path: &Path) -> io::Result<Destination> {
        loop {
            let name = numbered(path, self.last_number + 1);
            match File::options().read(true).write(true).create_new(true).mode(0o600).open(&name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.last_number += 1,
                Err(error) => return Err(error),
                Ok(file) => {
                    try_lock(&file);
                    self.last_number += 1;
                    self.last_path = Some(name);
                    return CaptureFile::new(&file).map(Destination::File);
                }
            }
        }
    }
}

impl Drop for OutputHistory {
    fn drop(&mut self) {
        if let Some(file) = self.reusable_file.take() {
            file.close();
        }
    }
}

fn cannot_create(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
}

/// Whether `path` names an open descriptor, or anything else that is not a regular file.
fn is_descriptor_or_special(path: &Path) -> bool {
    ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"].iter().any(|prefix| path.starts_with(prefix))
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

fn has_recorder() -> bool {
    address::load() && !link::is_recorder_absent()
}

/// Opens the file behind `SYSPROF_TRACE_FD` if it is still empty. Child processes inherit the
/// descriptor, and the first process that writes to the file keeps it.
fn unused_trace_fd() -> Option<File> {
    let path = Path::new("/dev/fd").join(secure_variable("SYSPROF_TRACE_FD")?);
    fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() == 0)?;
    File::options().read(true).write(true).open(path).ok()
}

fn expand_placeholders(pattern: &Path, address: &str) -> PathBuf {
    let values =
        [("%PID%", pid().to_string()), ("%TID%", tid().to_string()), ("%ADDRESS%", address.into())];
    let mut rest = pattern.as_os_str().as_bytes();
    let mut path = Vec::new();
    while let [first, after_first @ ..] = rest {
        if let Some((name, value)) =
            values.iter().find(|(name, _)| rest.starts_with(name.as_bytes()))
        {
            path.extend(value.as_bytes());
            rest = &rest[name.len()..];
        } else {
            path.push(*first);
            rest = after_first;
        }
    }
    OsString::from_vec(path).into()
}

/// Returns `a.syscap` for number 1, `a.2.syscap` for number 2, and so on.
fn numbered(path: &Path, number: u32) -> PathBuf {
    if number == 1 {
        return path.to_owned();
    }
    let mut extension = OsString::from(number.to_string());
    if let Some(original) = path.extension() {
        extension.push(".");
        extension.push(original);
    }
    path.with_extension(extension)
}
