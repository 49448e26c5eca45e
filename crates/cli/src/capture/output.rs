//! Creates a capture without harming the one that was there.

use std::fs::{self, File};
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use syscap_format::Writer;
use tempfile::TempPath;

use super::Input;
use super::compress::{Compression, Compressor};

/// A new capture. It has a temporary name, and goes away when dropped, until it is published.
pub struct Output {
    /// As the user gave it.
    pub path: PathBuf,
    file: File,
    /// The temporary name, and the final one with links followed.
    unpublished: Option<(TempPath, PathBuf)>,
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
        let is_descriptor =
            ["/dev/fd", "/dev/stdout", "/proc"].iter().any(|it| path.starts_with(it));
        if is_descriptor || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            let file = File::options().write(true).open(path)?;
            return Ok(Self { path: path.to_owned(), file, unpublished: None });
        }
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().context("it has no folder")?;
        // Made by hand, because the crate's own errors would name the temporary file.
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".syscap-")
            .make_in(folder, |name| {
                let mut options = File::options();
                std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
                options.read(true).write(true).create_new(true).open(name)
            })?
            .into_parts();
        Ok(Self { path: path.to_owned(), file, unpublished: Some((temporary, target)) })
    }

    /// Gives the capture its name. A file that had the name may be kept, with `.old` added.
    pub fn publish(&mut self, keeps_old: bool) -> Result<()> {
        let Some((temporary, target)) = self.unpublished.take() else { return Ok(()) };
        let mut old = target.clone().into_os_string();
        old.push(".old");
        match if keeps_old { fs::rename(&target, &old) } else { Ok(()) } {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error)
                .with_context(|| format!("cannot keep {} as {}", target.display(), old.display())),
            _ => temporary
                .persist(&target)
                .map_err(|failure| failure.error)
                .with_context(|| format!("cannot create {}", self.path.display())),
        }
    }

    /// Bytes on disk so far.
    pub fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// The finished capture, whatever has become of its name. `None` for a pipe or a device.
    pub fn read_back(mut self) -> Option<Input> {
        let mode = rustix::fs::fcntl_getfl(&self.file).ok()?;
        self.file.rewind().ok().filter(|()| mode.contains(rustix::fs::OFlags::RDWR))?;
        Some(Input::from_file(self.file, self.path.display().to_string()))
    }
}
