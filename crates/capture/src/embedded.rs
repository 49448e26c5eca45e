//! Reads and writes embedded files, which a capture stores in chunks.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use syscap_format::{Stamp, Writer};

use crate::compress::{Compression, MAX_FILE_BYTES, TOO_LARGE, read_whole};

#[derive(Default)]
pub struct EmbeddedFiles {
    unfinished: HashMap<String, Vec<u8>>,
}

impl EmbeddedFiles {
    /// Adds a chunk. After the last chunk of a file, returns the whole file, decompressed.
    pub fn add(
        &mut self,
        path: &str,
        is_last: bool,
        data: &[u8],
    ) -> Option<Result<Vec<u8>, String>> {
        let mut bytes = self.unfinished.remove(path).unwrap_or_default();
        if bytes.len() as u64 <= MAX_FILE_BYTES {
            bytes.extend_from_slice(data);
        }
        if !is_last {
            self.unfinished.insert(path.to_owned(), bytes);
            return None;
        }
        // `__symbols__` starts with an address, which could look like a compression header.
        let may_be_compressed = path.ends_with(".gz") || path.ends_with(".zst");
        let whole = unpack(bytes, may_be_compressed);
        Some(whole.map_err(|cause| format!("the embedded file {path} was skipped: {cause}")))
    }
}

fn unpack(stored: Vec<u8>, may_be_compressed: bool) -> Result<Vec<u8>> {
    ensure!(stored.len() as u64 <= MAX_FILE_BYTES, TOO_LARGE);
    let Some(compression) = Compression::of_content(&stored).filter(|_| may_be_compressed) else {
        return Ok(stored);
    };
    let (bytes, damage) = read_whole(compression.decoder(&stored[..])?)?;
    damage.map_or(Ok(bytes), |error| Err(error.into()))
}

/// Writes an embedded file. When Sysprof 3.46 searches for one file, it skips the capture frame after
/// each chunk of any other file. So a timestamp, which is safe to skip, precedes each file.
pub fn embed(
    writer: &mut Writer,
    stamp: Stamp,
    path: &str,
    bytes: &[u8],
) -> syscap_format::Result<()> {
    writer.timestamp(stamp)?;
    writer.file(stamp, path, bytes)
}
