//! Looks up the text of source lines, in files that exist on this machine.

use std::io::Read;
use std::path::Path;

use foldhash::HashMap;
use syscap_base::text::decode;
use syscap_profile::CaptureInfo;
use syscap_symbols::open_regular;

const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// Source files by path. A file that cannot be read is `None`.
pub struct SourceFiles<'a>(HashMap<&'a str, Option<SourceFile>>);

pub struct SourceFile {
    /// The lines, with their indentation.
    pub lines: Vec<String>,
    /// When the file was last written, in nanoseconds since 1970.
    pub modified_at: i64,
    /// Whether that was after the recording began.
    pub is_modified: bool,
}

#[derive(Clone, Copy)]
pub struct SourceLine<'a> {
    pub text: &'a str,
    /// Whether the file was modified after the recording began, so that this may be the wrong line.
    pub is_modified: bool,
}

impl<'a> SourceFiles<'a> {
    pub fn read(info: &CaptureInfo, paths: impl Iterator<Item = &'a str>) -> Self {
        let recording_start = info.start_unix_nanos();
        let mut files = HashMap::default();
        for path in paths {
            files.entry(path).or_insert_with(|| SourceFile::read(Path::new(path), recording_start));
        }
        Self(files)
    }

    pub fn file(&self, path: &str) -> Option<&SourceFile> {
        self.0.get(path)?.as_ref()
    }

    /// Line numbers start at 1.
    pub fn line(&self, path: &str, number: u32) -> Option<SourceLine<'_>> {
        let file = self.file(path)?;
        let text = file.lines.get((number as usize).checked_sub(1)?)?.trim();
        Some(SourceLine { text, is_modified: file.is_modified })
    }
}

impl SourceFile {
    /// `recording_start` is in nanoseconds since 1970.
    fn read(path: &Path, recording_start: Option<i64>) -> Option<Self> {
        let file = open_regular(path)?;
        let stat = file.metadata().ok()?;
        // Reading no more than the stated size skips files in /proc and /sys that claim to be empty.
        let mut bytes = Vec::new();
        file.take(stat.len().min(MAX_SOURCE_BYTES)).read_to_end(&mut bytes).ok()?;
        let lines =
            decode(&bytes).lines().map(|line| line.trim_end().replace('\t', "    ")).collect();
        let modified_at = syscap_base::clock::modified_nanos(&stat);
        let is_modified = recording_start.is_some_and(|start| modified_at > start);
        Some(Self { lines, modified_at, is_modified })
    }
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn source_is_utf8_unless_a_byte_order_mark_says_otherwise() {
        let saved: [&[u8]; 4] =
            [b"\xC3\xA9;", b"\xEF\xBB\xBF\xC3\xA9;", b"\xFF\xFE\xE9\0;\0", b"\xFE\xFF\0\xE9\0;"];
        assert_eq!(saved.map(decode), ["é;"; 4]);
        assert_eq!(decode(b"\xE9;"), "\u{FFFD};");
    }
}
