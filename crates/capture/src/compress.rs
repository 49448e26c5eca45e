//! Compresses and decompresses captures with gzip or zstd.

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
    /// The compression that the extension of an output file asks for.
    pub fn for_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "gz" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Detects the compression of an input from its first bytes.
    pub fn of_content(start: &[u8]) -> Option<Self> {
        match start {
            [0x1F, 0x8B, ..] => Some(Self::Gzip),
            // The second pattern is a skippable zstd frame, with which `pzstd` starts its files.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn decoder<'a>(
        self,
        source: impl BufRead + Send + 'a,
    ) -> io::Result<impl Read + Send + 'a> {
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

/// Reports corrupt data as `InvalidData`, which the capture reader treats as a damaged end of file.
struct Decoder<'a>(Box<dyn Read + Send + 'a>);

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None if error.to_string().contains("too much memory") => io::Error::other(
                "its zstd window is larger than 128 MiB; unpack it with `zstd -d --long=31`",
            ),
            None if error.to_string().contains("not enough memory") => {
                syscap_base::out_of_memory::exhausted();
                io::ErrorKind::OutOfMemory.into()
            }
            None => {
                let cause = format!("its compressed data is cut short or corrupt ({error})");
                io::Error::new(io::ErrorKind::InvalidData, cause)
            }
        })
    }
}

/// Compresses each write independently. Both formats read concatenated streams as one, so the file is
/// valid between any two writes. The capture writer buffers, so each write is large.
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

/// The largest decompressed file that is held in memory.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
pub const TOO_LARGE: &str = "it is larger than 1 GiB";

/// Reads all of `source`. Also returns the error that ended the data early, if there was one.
pub fn read_whole(source: impl Read) -> Result<(Vec<u8>, Option<io::Error>)> {
    let (mut source, mut bytes) = (source.take(MAX_FILE_BYTES + 1), Vec::new());
    let damage = syscap_base::out_of_memory::fallibly(|| source.read_to_end(&mut bytes)).err();
    let lacks_memory = damage.as_ref().is_some_and(|it| it.kind() == io::ErrorKind::OutOfMemory);
    if lacks_memory {
        // Read on, to learn whether the input is over the limit and more memory would not help.
        let _ = io::copy(&mut source, &mut io::sink());
    }
    ensure!(source.limit() > 0, TOO_LARGE);
    ensure!(!lacks_memory, "there is not enough memory for it");
    Ok((bytes, damage))
}
