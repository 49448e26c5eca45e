//! Creates a capture file without harming an existing file of that name.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use syscap_base::files::{self, Destination, NameLock, StagedFile};
use syscap_format::Writer;

use crate::Input;
use crate::compress::{Compression, Compressor};

const IN_USE: &str = "another process is writing a capture there; wait for it, or give another -o";

/// A new capture. Until it is published it has no name, and goes away when dropped. No other
/// `Output` can have the same path while this one exists.
pub struct Output {
    /// The path as the user gave it.
    pub path: PathBuf,
    file: File,
    unpublished: Option<StagedFile>,
    _name_lock: Option<NameLock>,
}

impl Output {
    pub fn create(path: &Path) -> Result<(Self, Writer)> {
        let create = || {
            let output = Self::open(path)?;
            let file = output.file.try_clone()?;
            let writer = match Compression::for_name(path) {
                Some(compression) => Writer::from_stream(Compressor { compression, file }),
                None => Writer::from_file(file)?,
            };
            Ok((output, writer))
        };
        create().map_err(|error: anyhow::Error| {
            anyhow::anyhow!("cannot create {}: {}", path.display(), error.root_cause())
        })
    }

    fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            bail!("a capture does not go to standard output; name a file");
        }
        let Destination::File(target) = Destination::of(path)? else {
            let file = File::options().write(true).open(path)?;
            ensure!(!file.metadata()?.is_file() || files::lock_file(&file), IN_USE);
            return Ok(Self { path: path.to_owned(), file, unpublished: None, _name_lock: None });
        };
        let name = target.file_name().context("it is not the name of a file")?;
        let lock = NameLock::acquire(files::folder_of(&target), name).context(IN_USE)?;
        ensure!(!files::is_locked(&target), IN_USE);
        let staged = StagedFile::create(&target, 0o600)?;
        let file = staged.file().try_clone()?;
        files::lock_file(&file);
        Ok(Self { path: path.to_owned(), file, unpublished: Some(staged), _name_lock: Some(lock) })
    }

    /// Gives the capture its name. With `keeps_old`, a file that had the name is renamed to `NAME.old`.
    pub fn publish(&mut self, keeps_old: bool) -> Result<()> {
        let Some(staged) = self.unpublished.take() else { return Ok(()) };
        let mut old = staged.target().as_os_str().to_owned();
        old.push(".old");
        let published =
            if keeps_old { staged.commit_with_backup(old.as_ref()) } else { staged.commit() };
        published.with_context(|| format!("cannot create {}", self.path.display()))
    }

    /// Whether the capture is a regular file that has a name.
    pub fn is_on_disk(&self) -> bool {
        self.unpublished.is_none()
            && self.file.metadata().is_ok_and(|it| it.is_file() && it.nlink() > 0)
    }

    /// The number of bytes that have been written to the file.
    pub fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Opens the finished capture, even if it was renamed. Returns `None` for a pipe or a device.
    pub fn read_back(mut self) -> Option<Input> {
        let mode = rustix::fs::fcntl_getfl(&self.file).ok()?;
        self.file.rewind().ok().filter(|()| mode.contains(rustix::fs::OFlags::RDWR))?;
        Some(Input::from_file(self.file, self.path.display().to_string()))
    }
}
