//! Opens a capture for reading. Compression is detected from the content, not from the file name.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail};
use syscap_format::{Header, Reader};

use crate::compress::Compression;

/// `x.syscap.zst.gz` happens; much deeper nesting is not a capture.
const MAX_LAYERS: usize = 3;

pub struct Input {
    /// The name of the input in messages.
    pub name: String,
    /// Whether a recorder had the file locked when it was opened.
    pub is_being_written: bool,
    file: File,
    /// The bytes that were read to detect the format. They are kept because a pipe cannot rewind.
    peeked: RefCell<Vec<u8>>,
}

impl Input {
    /// Opens `path`, or standard input if the path is `-`.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            if io::stdin().is_terminal() {
                bail!("standard input is a terminal, not a capture");
            }
            let file = io::stdin().as_fd().try_clone_to_owned()?.into();
            return Ok(Self::from_file(file, "standard input".into()));
        }
        let name = path.display().to_string();
        match File::open(path) {
            Ok(file) => {
                let is_being_written = path.is_file() && syscap_base::files::is_locked(path);
                Ok(Self { is_being_written, ..Self::from_file(file, name) })
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!("there is no file {name}; `syscap record -- COMMAND` makes a capture")
            }
            Err(error) => Err(error).with_context(|| format!("cannot open {name}")),
        }
    }

    pub fn from_file(file: File, name: String) -> Self {
        Self { name, is_being_written: false, file, peeked: RefCell::default() }
    }

    pub fn reader(&self) -> Result<Reader<Box<dyn Read + Send + '_>>> {
        let open = || Ok(Reader::new(self.contents()?)?);
        open().map_err(|error: anyhow::Error| error.context(self.cannot_read()))
    }

    /// The size of the input, if it is a regular file.
    pub(crate) fn file_size(&self) -> Option<u64> {
        self.file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len())
    }

    /// Returns a reader that can rewind, and a description of any damage that was removed from the end.
    /// Compressed or piped input is first copied to a temporary file.
    pub fn rewindable_reader(&self) -> Result<(Reader<File>, Option<String>)> {
        let (file, damage) = self.plain_file()?;
        Ok((Reader::new(file).with_context(|| self.cannot_read())?, damage))
    }

    /// Returns the same capture in a form that can be read several times, and a description of any
    /// damage that was removed from its end.
    pub fn repeatable(self) -> Result<(Self, Option<String>)> {
        let (file, damage) = self.plain_file()?;
        Ok((Self::from_file(file, self.name), damage))
    }

    fn plain_file(&self) -> Result<(File, Option<String>)> {
        let open = || {
            let (mut file, mut damage) = (self.file.try_clone()?, None);
            let mut magic = [0; 4];
            let is_plain = std::os::unix::fs::FileExt::read_exact_at(&file, &mut magic, 0).is_ok()
                && magic == Header::MAGIC;
            if !is_plain {
                file = tempfile::tempfile().context("cannot make a temporary file")?;
                let mut reader = Reader::new(Tee(self.contents()?, &file))?;
                while reader.next_frame()?.is_some() {}
                if let Some(found) = reader.damage() {
                    file.set_len(found.offset())?;
                    damage = Some(found.to_string());
                }
                drop(reader);
            }
            file.rewind()?;
            Ok((file, damage))
        };
        open().map_err(|error: anyhow::Error| error.context(self.cannot_read()))
    }

    pub fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name)
    }

    /// Returns the decompressed bytes as a seekable file, and any error that ended them early.
    pub fn seekable(&self) -> Result<(File, Option<io::Error>)> {
        let mut start = [0; 8];
        let is_plain = std::os::unix::fs::FileExt::read_exact_at(&self.file, &mut start, 0).is_ok();
        if is_plain && Compression::of_content(&start).is_none() {
            return Ok((self.file.try_clone()?, None));
        }
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        match io::copy(&mut self.contents()?, &mut &file) {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => Err(error.into()),
            copied => Ok((file, copied.err())),
        }
    }

    /// Whether the input is a regular file that was opened at its start.
    pub fn can_rewind(&self) -> bool {
        let position = (&self.file).stream_position().ok();
        self.modified().is_some() && position == Some(self.peeked.borrow().len() as u64)
    }

    /// Goes back to the start of the input.
    pub fn rewind(&self) -> io::Result<()> {
        self.peeked.take();
        (&self.file).rewind()
    }

    /// The modification time of the file, in seconds since 1970.
    pub fn modified(&self) -> Option<i64> {
        self.file
            .metadata()
            .ok()
            .filter(|it| it.is_file())
            .map(|it| std::os::unix::fs::MetadataExt::mtime(&it))
    }

    /// Returns up to `len` of the first decompressed bytes, without consuming them.
    pub fn peek(&self, len: usize) -> Result<Vec<u8>> {
        let (mut raw, mut start) = (self.peeked.take(), Vec::new());
        let mut peek = || {
            let source = io::Cursor::new(raw.clone()).chain(Tee(&self.file, &mut raw));
            // The real read covers these bytes again, and reports any damage then.
            let _ = Self::decompressed(Box::new(source))?.take(len as u64).read_to_end(&mut start);
            anyhow::Ok(())
        };
        peek().with_context(|| self.cannot_read())?;
        self.peeked.replace(raw);
        Ok(start)
    }

    /// Returns the decompressed bytes. They can be read only once.
    pub fn contents(&self) -> Result<Box<dyn Read + Send + '_>> {
        Self::decompressed(Box::new(io::Cursor::new(self.peeked.take()).chain(&self.file)))
    }

    fn decompressed<'a>(
        mut source: Box<dyn Read + Send + 'a>,
    ) -> Result<Box<dyn Read + Send + 'a>> {
        for _ in 0..=MAX_LAYERS {
            let mut start = Vec::new();
            (&mut source).take(8).read_to_end(&mut start)?;
            if let Some(advice) = other_format(&start) {
                bail!(advice);
            }
            let compression = Compression::of_content(&start);
            source = Box::new(io::Cursor::new(start).chain(source));
            let Some(compression) = compression else { return Ok(source) };
            source = Box::new(compression.decoder(BufReader::with_capacity(128 << 10, source))?);
        }
        bail!("it is compressed more than {MAX_LAYERS} times over")
    }
}

fn other_format(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0xFD, b'7', b'z', b'X', b'Z', ..] => "it is compressed with xz; unpack it with `unxz`",
        [b'B', b'Z', b'h', ..] => "it is compressed with bzip2; unpack it with `bunzip2`",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; unpack it with `unzip`",
        [0x7F, b'E', b'L', b'F', ..] => "it is a program; `syscap record` runs one",
        _ => return None,
    })
}

/// A reader that copies all that it reads to a writer.
struct Tee<R, W>(R, W);

impl<R: Read, W: io::Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.write_all(&buffer[..len])?;
        Ok(len)
    }
}
