//! The two compressions that captures come in.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// What an output's name asks for.
    pub fn for_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "gz" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// What an input that starts with these bytes has.
    pub fn of_content(start: &[u8]) -> Option<Self> {
        match start {
            [0x1F, 0x8B, ..] => Some(Self::Gzip),
            // The second is a skippable frame, with which `pzstd` starts.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn decoder<'a>(self, source: impl BufRead + 'a) -> io::Result<impl Read + 'a> {
        Ok(Decoder(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(source)?),
        }))
    }

    pub fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let level = flate2::Compression::new(3);
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(bytes)?;
                encoder.finish()
            }
            Self::Zstd => zstd_at(3, bytes),
        }
    }
}

pub fn zstd_at(level: i32, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::bulk::Compressor::new(level)?;
    encoder.include_checksum(true)?;
    encoder.compress(bytes)
}

/// Reports corrupt data by the one kind of error that the reader takes for a damaged tail.
struct Decoder<'a>(Box<dyn Read + 'a>);

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None if error.to_string().contains("too much memory") => io::Error::other(
                "its zstd window is larger than 128 MiB; unpack it with `zstd -d --long=31`",
            ),
            None if error.to_string().contains("not enough memory") => {
                crate::memory::exhausted();
                io::ErrorKind::OutOfMemory.into()
            }
            None => {
                let cause = format!("its compressed data is cut short or corrupt ({error})");
                io::Error::new(io::ErrorKind::InvalidData, cause)
            }
        })
    }
}

/// Compresses each write as a whole of its own. Both formats read such pieces as one file, so the
/// file is valid between any two writes. The capture's writer hands over large pieces.
pub struct Compressor {
    pub compression: Compression,
    pub file: File,
}

impl Write for Compressor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(&self.compression.compress(bytes)?)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The most that is held in memory of one file, once it is decompressed.
pub const LARGEST_WHOLE: u64 = 1 << 30;
pub const TOO_LARGE: &str = "it is larger than 1 GiB";

/// All of `source`, and the damage that ended it early.
pub fn read_whole(source: impl Read) -> Result<(Vec<u8>, Option<io::Error>)> {
    let (mut source, mut bytes) = (source.take(LARGEST_WHOLE + 1), Vec::new());
    let damage = crate::memory::fallibly(|| source.read_to_end(&mut bytes)).err();
    let lacks_memory = damage.as_ref().is_some_and(|it| it.kind() == io::ErrorKind::OutOfMemory);
    if lacks_memory {
        // Only to learn whether more memory would help.
        let _ = io::copy(&mut source, &mut io::sink());
    }
    ensure!(source.limit() > 0, TOO_LARGE);
    ensure!(!lacks_memory, "there is not enough memory for it");
    Ok((bytes, damage))
}
